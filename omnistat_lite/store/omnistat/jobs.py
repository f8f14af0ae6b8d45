"""Finds the jobs in Omnistat's database, where only `rmsjob_info` tells which one had a node, and when."""

from __future__ import annotations

import bisect
import contextlib
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.job.facts import END_OF_TIME_MS, Allocation, Job
from omnistat_lite.job.folder import NO_FOLDER, Recording
from omnistat_lite.store.client import Client
from omnistat_lite.store.omnistat.database import numbers

_RERUN_MS = 15 * 60_000  # a shorter silence is a gap: Omnistat loses five minutes with each failed push
_NO_END = (
    "Omnistat does not record whether or how a job ended, so this one is taken to end at its last sample."
)


class _Run(NamedTuple):
    """Unbroken samples of one series."""

    start_ms: int
    end_ms: int
    samples: int
    pace_ms: float
    labels: dict[str, str]

    @property
    def owner(self) -> tuple[str, str]:
        return self.labels["jobid"], self.labels.get("user", "")


class Stay(NamedTuple):
    """A job's time on one node."""

    instance: str
    start_ms: int
    end_ms: int
    next_job_ms: int


@dataclass
class OmnistatRecording(Recording):
    """One job in a database that Omnistat wrote."""

    database: Path
    source: Client
    stays: list[Stay]


def node_name(instance: str) -> str:
    return re.sub(r":\d+$", "", instance)


def omnistat_recordings(source: Client, database: Path) -> list[OmnistatRecording]:
    """The recordings of the jobs in the database, oldest first."""
    runs = sorted(_runs(source), key=lambda run: run.start_ms)
    by_node: dict[str, list[_Run]] = defaultdict(list)
    attempts: list[list[_Run]] = []
    latest: dict[tuple[str, str], tuple[list[_Run], int]] = {}  # each job's last attempt, and its end
    for run in runs:
        here = by_node[run.labels["instance"]]
        attempt, end_ms = latest.get(run.owner, ([], 0))
        displaced = bool(here) and here[-1].owner != run.owner and end_ms < here[-1].start_ms
        if not attempt or displaced or run.start_ms - end_ms > max(_RERUN_MS, 2.5 * run.pace_ms):
            attempts.append(attempt := [])
        attempt.append(run)
        here.append(run)
        latest[run.owner] = attempt, max(end_ms, run.end_ms)
    shared = {pair for here in by_node.values() for pair in _overlapping(here)}
    starts = {instance: [run.start_ms for run in here] for instance, here in by_node.items()}
    found = []
    for attempt in attempts:
        stays = _stays(attempt, starts)
        crowded = {run.labels["instance"] for run in attempt if id(run) in shared}
        found.append(
            OmnistatRecording(NO_FOLDER, _job(source, attempt, stays, crowded), database, source, stays)
        )
    return found


def _runs(source: Client) -> list[_Run]:
    runs = []
    for labels, times, _ in numbers(source, f'__name__="{metrics.JOB_INFO.name}",jobid!="",instance!=""'):
        spacings = [later - earlier for earlier, later in zip(times, times[1:])]
        pace = statistics.median_low(spacings) if spacings else 0
        longest = max(2.5 * pace, 1000)
        edges = [0, *(index for index, each in enumerate(spacings, 1) if each > longest), len(times)]
        runs += [_Run(times[i], times[j - 1], j - i, pace, labels) for i, j in zip(edges, edges[1:])]
    return runs


def _overlapping(runs: list[_Run]) -> set[int]:
    """The ids of those runs of one node, oldest first, during which it had another job too."""
    found: set[int] = set()
    going: list[_Run] = []
    for run in runs:
        going = [each for each in going if each.end_ms > run.start_ms]
        found.update(id(one) for each in going if each.owner != run.owner for one in (each, run))
        going.append(run)
    return found


def _stays(runs: list[_Run], starts: dict[str, list[int]]) -> list[Stay]:
    spans: dict[str, tuple[int, int]] = {}
    for run in runs:
        first, last = spans.get(run.labels["instance"], (run.start_ms, 0))
        spans[run.labels["instance"]] = first, max(last, run.end_ms)
    stays = []
    for instance, (first, last) in sorted(spans.items()):
        index = bisect.bisect_right(starts[instance], last)
        stays.append(
            Stay(instance, first, last, (starts[instance][index : index + 1] or [END_OF_TIME_MS])[0])
        )
    return stays


def _job(source: Client, runs: list[_Run], stays: list[Stay], crowded: set[str]) -> Job:
    longest = max(runs, key=lambda run: run.samples)
    labels, start_ms = runs[0].labels, runs[0].start_ms
    job = Job(
        *longest.owner,
        scheduler=labels.get("type", "slurm"),  # the label came with the second scheduler
        # Beside another job, none of a node's GPUs can be taken for this one's.
        nodes={node_name(s.instance): Allocation(gpus=[] if s.instance in crowded else None) for s in stays},
        partition=None if labels.get("partition") == "N/A" else labels.get("partition"),
        batch=labels.get("batchflag") != "0",
        interval_seconds=_interval_seconds(source, longest),
        launched_ms=start_ms,
        start_ms=start_ms,
        end_ms=max(start_ms + 1, *(stay.end_ms for stay in stays)),
        state="finished",
        notes=[_NO_END],
        recorded_by="omnistat",
    )
    granted = labels.get("nodes", "")
    if granted.isdecimal() and int(granted) > len(job.nodes):
        job.notes.append(
            f"The job had {granted} nodes, but the database holds only {len(job.nodes)} of them."
        )
    if crowded:
        job.notes.append("Another job ran on its nodes at the same time, so their GPUs are not judged.")
    return job


def _interval_seconds(source: Client, run: _Run) -> float:
    """The interval that was asked for, unless that is unknown or was far from kept."""
    pace = run.pace_ms / 1000
    matcher = f'__name__="{metrics.HEARTBEAT.name}",instance={metrics.quote(run.labels["instance"])}'
    for labels, _, _ in numbers(source, matcher, run.start_ms, run.start_ms + 1):
        with contextlib.suppress(KeyError, ValueError):
            if pace <= 1.5 * (asked := float(labels["interval_secs"])):
                pace = asked
    return min(max(pace or 1.0, 0.001), 3600)
