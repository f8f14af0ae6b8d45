"""What each process's threads did together, and the efficiencies of a parallel job."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.stacks import mpi_site, own_frame
from omnistat_lite.analysis.summary import Efficiency, Team
from omnistat_lite.journal.profile import (
    IDLE,
    MPI,
    NATIVE,
    OMITTED,
    QUEUED,
    RUNNING,
    THREAD,
    UNKNOWN,
    Frame,
    Stack,
    Who,
)
from omnistat_lite.libraries import INTERPRETER, THREAD_LIBRARY

_WORKING = 0.1  # of the busiest thread's time on a core
_IN_STEP = 0.1  # of their time: threads that wait for each other less than this work independently
_KEPT_PLACES = 4
_REGION = re.compile(
    r"GOMP_parallel|gomp_thread_start|__kmp_invoke_microtask"
)  # where linked into the program


@dataclass(eq=False)
class _Thread:
    """One thread's seconds."""

    alive: float = 0
    running: float = 0
    queued: float = 0
    held_up: float = 0
    in_mpi: float = 0
    own_cpu: float = 0  # outside MPI and waits for other threads
    waiting: float = 0
    useful: float = 0
    cores: int = 0
    uses_openmp: bool = False
    is_hidden: bool = False
    serial: dict[Frame, float] = field(default_factory=lambda: defaultdict(float))
    places: dict[Frame, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, who: Who, stack: Stack, seconds: float) -> None:
        self.alive += seconds
        self.cores |= who.cores
        self.running += seconds * (stack.account == RUNNING)
        self.queued += seconds * (stack.account == QUEUED)
        self.own_cpu += seconds * (stack.account in (RUNNING, QUEUED) and stack.state not in (MPI, THREAD))
        self.uses_openmp |= (in_region := _is_in_openmp(stack))
        self.is_hidden |= stack.state == UNKNOWN
        if stack.state == MPI:
            self.in_mpi += seconds
        elif stack.state == THREAD:
            self.waiting += seconds
        elif stack.account != IDLE:
            self.useful += seconds
            self.held_up += seconds * (stack.account == QUEUED)
            (self.places if in_region or not _shows_all_callers(stack) else self.serial)[
                own_frame(stack)
            ] += seconds


@functools.lru_cache(4096)
def _is_in_openmp(stack: Stack) -> bool:
    return any(
        THREAD_LIBRARY.match(os.path.basename(each.file)) or _REGION.match(each.function)
        for each in stack.frames
    )


def _shows_all_callers(stack: Stack) -> bool:
    """A Python program's compiled stacks end at its interpreter, which no parallel region calls."""
    return OMITTED not in stack.frames or any(
        INTERPRETER.match(os.path.basename(each.file)) for each in stack.frames
    )


def teams_of(stacks: NodeStacks, is_part: bool, has_gpus: bool) -> dict[int, Team]:
    """Returns the team of each process but the workers, by its pid."""
    native = stacks.only(
        stacks.where(lambda stack: stack.source == NATIVE) & stacks.whose(lambda who: bool(who.pid))
    )
    threads: dict[int, dict[int, _Thread]] = defaultdict(lambda: defaultdict(_Thread))
    names: dict[int, Who] = {}
    for who, stack, (seconds,) in native.sums(native.seconds):
        names[who.pid] = who._replace(mpi=who.mpi or names.get(who.pid, who).mpi)
        if not (mpi_site(stack) or ("",))[0].startswith("MPI_Init"):  # POP's figures begin after it
            threads[who.pid][who.thread].add(who, stack, seconds)
    teams = {pid: _team(stacks.node, names[pid], own, is_part, has_gpus) for pid, own in threads.items()}
    return {pid: team for pid, team in teams.items() if team}


def _team(node: str, who: Who, by_id: dict[int, _Thread], is_part: bool, has_gpus: bool) -> Team | None:
    threads = [by_id[tid] for tid in sorted(by_id) if tid or len(by_id) == 1]  # 0 is the sum of brief ones
    if not (seconds := max(each.alive for each in threads)):
        return None
    lead = max(
        (each for each in threads if each.alive >= 0.8 * seconds), key=lambda each: (each.in_mpi, each.useful)
    )
    most = max(each.own_cpu for each in by_id.values())
    working = [
        each
        for each in threads
        if (each is lead and who.mpi)
        or each.own_cpu >= _WORKING * most > 0
        or each.waiting >= _IN_STEP * seconds
    ] or [lead]
    in_step = [each for each in working if each.uses_openmp or each.waiting >= _IN_STEP * seconds]
    in_step = [each for each in working if each is lead or (each in in_step and not has_gpus)] or [lead]
    # Threads that follow one another count as one.
    count = sum(1 if each.alive >= seconds / 2 else each.alive / seconds for each in working)
    # In a part of the job, the threads were not all observed for equally long.
    useful = [each.useful / (each.alive if is_part and each.alive else seconds) for each in in_step]
    team = Team(
        node,
        who.program,
        who.rank,
        who.mpi,
        seconds,
        threads=max(round(count), len(in_step)),
        cores=functools.reduce(int.__or__, (each.cores for each in working)),
        useful=[] if any(each.is_hidden for each in threads) else useful,
        running=sum(each.running for each in working),
        queued=sum(each.queued for each in working),
        held_up=sum(each.held_up for each in in_step),
        waiting=sum(each.waiting for each in in_step),
        in_mpi=lead.in_mpi,
        uses_openmp=any(each.uses_openmp for each in in_step),
        most_threads=len(working),
    )
    if len(in_step) > 1:
        _add_places(team, in_step)
    return team


def _add_places(team: Team, threads: Sequence[_Thread]) -> None:
    """Without OpenMP, nothing marks a parallel region, and so all work counts as inside one."""
    serial: dict[Frame, float] = defaultdict(float)
    for thread in threads:
        for frame, seconds in thread.serial.items():
            (serial if team.uses_openmp else thread.places)[frame] += seconds
    uneven = {}
    for frame in {frame for thread in threads for frame in thread.places}:
        each = [thread.places.get(frame, 0) for thread in threads]
        uneven[frame] = max(each) - fmean(each)
    team.serial, team.uneven = _heaviest(serial), _heaviest(uneven)


def _heaviest(places: dict[Frame, float]) -> dict[Frame, float]:
    """Keeps a few places, and sums the others under an empty frame."""
    kept = {frame: places[frame] for frame in sorted(places, key=lambda frame: -places[frame])[:_KEPT_PLACES]}
    return {**kept, Frame(""): sum(places.values()) - sum(kept.values())}


def efficiency_of(teams: Sequence[Team]) -> Efficiency | None:
    """Takes the threads of the MPI ranks, or in a job without any, those in step that do most of it."""
    ranks = [team for team in teams if team.is_mpi]
    useful: dict[tuple[object, int], float] = defaultdict(float)
    seconds: dict[tuple[object, int], float] = defaultdict(float)
    threaded = [team for team in teams if len(team.useful) > 1]
    if not ranks and 2 * sum(team.running for team in threaded) < sum(team.running for team in teams):
        return None
    for team in ranks or threaded:
        if not team.useful:
            return None
        for place, share in enumerate(team.useful):  # several runs in one job are added up
            key = (team.program if team.rank is None else team.rank), place
            useful[key], seconds[key] = useful[key] + share * team.seconds, seconds[key] + team.seconds
    shares = [min(useful[key] / seconds[key], 1) for key in useful]
    if len(shares) < 2 or not max(shares):
        return None
    return Efficiency(100 * fmean(shares), 100 * fmean(shares) / max(shares), 100 * max(shares))
