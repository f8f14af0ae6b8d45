"""Each rank's time in MPI, and the calls in which the ranks spent it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from omnistat_lite.analysis.profile import MAX_STACKS, NodeStacks
from omnistat_lite.analysis.stacks import mpi_site, own_frame
from omnistat_lite.analysis.summary import MpiCall, RankUsage, Summary, Team
from omnistat_lite.demangling import short_name
from omnistat_lite.journal.profile import MPI, NOWHERE, PYTHON, THREAD, UNKNOWN, Frame

MOST_CALLS = 20
_KEPT_PLACES = 5
_ALL_ALONG = 0.8  # of its process's time

Site = tuple[str, "Frame | None"]  # a call, and where it was made


def calling_threads(ranks: NodeStacks) -> NodeStacks:
    """Keeps of each process the thread that spends most time in MPI, among those that are there all along."""
    in_mpi = ranks.seconds * ranks.where(lambda stack: stack.state == MPI)
    sums = ranks.sums_by(lambda who, _: (who.pid, who.thread), ranks.seconds, in_mpi)
    threads: dict[int, list[int]] = defaultdict(list)
    for pid, thread in sums:
        threads[pid].append(thread)
    chosen = set()
    for pid, own in threads.items():
        longest = max(sums[pid, thread][0] for thread in own)
        lasting = (thread for thread in own if sums[pid, thread][0] >= _ALL_ALONG * longest)
        chosen.add((pid, max(lasting, key=lambda thread: (sums[pid, thread][1], thread == pid))))
    return ranks.only(ranks.whose(lambda who: (who.pid, who.thread) in chosen))


class Ranks:
    """The job's ranks. It takes one node's stacks at a time, and keeps only sums."""

    def __init__(self) -> None:
        self._ranks: list[RankUsage] = []
        self._calls: dict[Site, float] = defaultdict(float)

    def add(self, ranks: NodeStacks, telling: NodeStacks, teams: Mapping[int, Team]) -> None:
        """`ranks` has the native rows of the ranks, and `telling` the most telling ones of all processes."""
        if not len(ranks):
            return
        callers = calling_threads(ranks)
        numbers, group = callers.groups(lambda who, _: who.rank)
        places, python_sites = _places(telling, {who.pid for who in ranks.whos if who.mpi})
        for place, number in enumerate(numbers):
            own = callers.only(group == place)
            if usage := _usage(number, own):
                if (team := teams.get(usage.pid)) and team.cores:
                    usage.threads, usage.cores = team.threads, team.core_count
                usage.places = places[usage.pid]
                self._ranks.append(usage)
                self._add_calls(
                    own,
                    {site: share * usage.sampled_seconds for site, share in python_sites[usage.pid].items()},
                )

    def _add_calls(self, rank: NodeStacks, in_python: Mapping[Site, float]) -> None:
        """The compiled stacks say how long a rank was in MPI. Python's tell its own lines, where they can."""
        waits = rank.only(rank.where(lambda stack: stack.state == MPI))
        native = waits.sums_by(lambda _, stack: mpi_site(stack), waits.seconds)
        if not (whole := float(waits.seconds.sum())):
            return
        placed = min(sum(in_python.values()), whole)
        sites = [(site, each * placed / sum(in_python.values())) for site, each in in_python.items() if each]
        sites += [(site, seconds * (1 - placed / whole)) for site, (seconds,) in native.items() if site]
        for (name, caller), seconds in sites:
            # In a Python program the compiled caller is only a binding.
            is_users = caller and (caller.line or "-packages/" not in caller.file)
            self._calls[name, caller if is_users and len(self._calls) < MAX_STACKS else None] += seconds

    def fill(self, summary: Summary) -> None:
        summary.ranks = sorted(self._ranks, key=lambda each: (each.rank is None, each.rank, each.node))
        whole = sum(rank.sampled_seconds for rank in self._ranks)
        for name, caller in sorted(self._calls, key=lambda site: -self._calls[site])[:MOST_CALLS]:
            frame, percent = caller or NOWHERE, 100 * self._calls[name, caller] / whole
            if percent >= 0.05:
                file = frame.file if frame.line else None
                summary.mpi_calls.append(
                    MpiCall(name, file, frame.line or None, percent, short_name(frame.function) or None)
                )


def call_text(call: MpiCall) -> str:
    """Names a call as in "MPI_Allreduce, from solver.f90:212"."""
    site = f"{os.path.basename(call.file)}:{call.line}" if call.file else call.caller
    return f"{call.function}, from {site}" if site else call.function


def _places(
    telling: NodeStacks, pids: set[int]
) -> tuple[dict[int, dict[Frame, float]], dict[int, dict[Site, float]]]:
    """Returns each process's largest shares of time outside MPI, and its shares at Python's calls of MPI."""
    places: dict[int, dict[Frame, float]] = defaultdict(lambda: defaultdict(float))
    sites: dict[int, dict[Site, float]] = defaultdict(lambda: defaultdict(float))
    own = telling.only(telling.whose(lambda who: who.pid in pids))
    wholes = own.sums_by(lambda who, _: who.pid, own.seconds)
    for who, stack, (seconds,) in own.sums(own.seconds):
        share, site = seconds / (wholes[who.pid][0] or 1), mpi_site(stack)
        if site and stack.source == PYTHON:
            sites[who.pid][site] += share
        elif stack.state not in (MPI, THREAD) and (frame := own_frame(stack)).file:
            places[who.pid][frame] += share
    for pid, shares in places.items():
        places[pid] = dict(sorted(shares.items(), key=lambda each: -each[1])[:_KEPT_PLACES])
    return places, sites


def _usage(rank: int | None, own: NodeStacks) -> RankUsage | None:
    """Returns a rank's share of time in MPI, and how much that varies from one moment to the next."""
    moments = np.unique(own.times, return_inverse=True)[1]
    seconds = np.bincount(moments, own.seconds)
    waited = np.bincount(moments, own.seconds * own.where(lambda stack: stack.state == MPI))
    if not (whole := float(seconds.sum())) > 0:
        return None
    share = float(waited.sum()) / whole
    variance = float(seconds @ (waited / np.maximum(seconds, 1e-9) - share) ** 2) / whole
    percent = None if own.where(lambda stack: stack.state == UNKNOWN).any() else 100 * share
    pid = own.whos[int(np.bincount(own.who, own.seconds).argmax())].pid
    moments_worth = whole**2 / float(seconds @ seconds)
    return RankUsage(rank, own.node, pid, percent, int(own.samples.sum()), whole, moments_worth, variance)
