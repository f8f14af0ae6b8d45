"""A job's headline figures, saved in its folder so that a listing needs no database."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from omnistat_lite.analysis.changes import leading_spots
from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import SEVERITIES, Summary
from omnistat_lite.analysis.title import title_of
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.analysis.units import Quantity
from omnistat_lite.job.ending import ending_of
from omnistat_lite.job.folder import Recording, replacing

FORMAT = 1
_MAX_BYTES = 1 << 20
_MOST_MERITS = 100


@dataclass
class Figures:
    """What a listing needs of a job. A field that is named after a key of FIGURES holds that figure."""

    state: str  # as in the summary, or "unknown"
    seconds: float | None = None
    longest_attempt_seconds: float | None = None
    gpu_utilization_percent: float | None = None
    cpu_cores_mean: float | None = None
    max_memory_bytes: float | None = None
    memory_allocated_bytes: float | None = None
    energy_joules: float | None = None
    finding_rule: str | None = None
    finding_severity: str | None = None
    finding_message: str | None = None
    ending: str | None = None
    uncounted_memory: str | None = None
    max_cpu_cores: float | None = None  # on one node
    max_gpu_memory_bytes: float | None = None
    wasted_gpu_hours: float | None = None  # by the finding that wastes most, since findings may overlap
    wasted_core_hours: float | None = None
    short_of_cpu_time: bool = False
    title: str | None = None
    gpu_spinning_percent: float | None = None
    max_mapped_bytes: float | None = None
    cause: str | None = None  # its line, with its place
    cause_kind: str | None = None
    diverged: bool = False
    # Its size. `workers` are its ranks times their OpenMP threads
    nodes: int | None = None
    cores: int | None = None
    gpus: int | None = None
    workers: int | None = None
    run_seconds: float | None = None
    energy_parts: list[str] = field(default_factory=list)
    rate: float | None = None  # of its progress
    rate_unit: str | None = None
    mean_rate: float | None = None  # from its first count to its last
    progress_done: float | None = None
    progress_total: float | None = None
    merits: dict[str, float | None] = field(default_factory=dict)  # their last values. None: it was no number
    merit_means: dict[str, float | None] = field(default_factory=dict)
    time_split: dict[str, float | None] = field(default_factory=dict)
    lines: dict[str, float] = field(default_factory=dict)  # the shares of its hottest, outside MPI

    @classmethod
    def of(cls, summary: Summary) -> Figures:
        job, findings = summary.job, summary.findings
        keys = (each.name for each in fields(cls) if each.name in FIGURES)
        values: dict[str, Any] = {key: FIGURES[key].of(summary).value for key in keys}
        if summary.coverage.lost_on:  # a table of runs has no place to say that they may be too low
            values = {key: value if key == "seconds" else None for key, value in values.items()}
        for key in ("wasted_gpu_hours", "wasted_core_hours"):
            wasted = (getattr(each, key) or 0 for each in findings)
            values[key] = max(wasted, default=0 if summary.judged else None)
        # What says that the results are wrong or missing comes before any waste.
        worst = min(
            findings,
            key=lambda each: (
                each.about_efficiency or each.severity == "info",
                SEVERITIES.index(each.severity),
            ),
            default=None,
        )
        for key in ("rule", "severity", "message"):
            values[f"finding_{key}"] = getattr(worst, key, None)
        figures = cls(job.state, ending=job.ending, title=title_of(summary), **values)
        if job.cause:
            figures.cause, figures.cause_kind = str(job.cause), job.cause.kind
        figures.gpu_spinning_percent = summary.totals.gpu_spinning_percent
        figures.max_mapped_bytes = max((node.max_mapped_bytes or 0 for node in summary.nodes), default=None)
        figures.uncounted_memory = summary.uncounted_memory
        figures.longest_attempt_seconds = max((a.seconds for a in summary.attempts), default=job.seconds)
        if nodes_short_of_cpu_time(summary):
            figures.short_of_cpu_time, figures.max_cpu_cores = True, None
        elif figures.max_cpu_cores is None:  # a task shorter than the interval has only its CPU time
            timed = (
                n.cpu_seconds / n.seconds for n in summary.nodes if n.cpu_seconds is not None and n.seconds
            )
            figures.max_cpu_cores = max(timed, default=None)
        figures._add_size(summary)
        figures._add_results(summary)
        return figures

    def _add_size(self, summary: Summary) -> None:
        totals, seconds = summary.totals, summary.job.run_seconds
        self.nodes, self.cores, self.run_seconds = len(summary.nodes), totals.cpu_cores_allocated, seconds
        self.gpus = round(3600 * (totals.gpu_hours_held or 0) / seconds) if seconds else len(summary.gpus)
        ranks = len({each.rank for each in summary.processes} - {None})
        threads = max((team.most_threads for team in summary.teams if team.uses_openmp), default=1)
        self.workers = max(ranks, 1) * threads if ranks or summary.teams else None
        self.energy_parts = sorted(totals.energy_parts)

    def _add_results(self, summary: Summary) -> None:
        if progress := summary.progress:
            self.rate, self.rate_unit = progress.per_second, progress.unit
            self.progress_done, self.progress_total = progress.done, progress.total
            counts, seconds = progress.counts[1:], progress.seconds[1:]  # a resumed run begins with a jump
            is_rising = len(counts) > 1 and counts == sorted(counts) and seconds[-1] > seconds[0]
            self.mean_rate = (counts[-1] - counts[0]) / (seconds[-1] - seconds[0]) if is_rising else self.rate
        every = summary.figures_of_merit
        merits = sorted(every, key=lambda each: each.last is not None)[:_MOST_MERITS]
        self.diverged = any(each.last is None and each.not_finite for each in every)
        self.merits = {each.name: each.last for each in merits}
        self.merit_means = {each.name: each.mean for each in merits if math.isfinite(each.mean or 0)}
        self.time_split = summary.time_split or {}
        self.lines = {
            spot.place: spot.percent
            for spot in leading_spots(summary)
            if spot.file and not (spot.calls or "").startswith("MPI_")
        }

    def quantity(self, key: str) -> Quantity:
        return FIGURES[key].quantity(getattr(self, key), self.short_of_cpu_time)


def save_headline(recordings: Sequence[Recording], summary: Summary) -> bool:
    """Save the figures in the last attempt's folder. They can be made again, so failing loses nothing."""
    folder = recordings[-1].folder
    with contextlib.suppress(OSError, ValueError):
        if summary.job.state == "running" or folder.path.stat().st_uid != os.geteuid():
            return False
        covers, before = _covered(recordings), _read(recordings[-1]).get("covers")
        if isinstance(before, list) and len(before) > len(covers) and before[-len(covers) :] == covers:
            return False  # the whole job's figures are not to give way to one attempt's
        record = {"format": FORMAT, "covers": covers, **asdict(Figures.of(summary))}
        with replacing(folder.headline) as draft:
            draft.write_text(json.dumps(record, indent=1, allow_nan=False) + "\n", encoding="ascii")
        return True
    return False


def load_headline(recordings: Sequence[Recording]) -> Figures | None:
    """Return the saved figures, if they are whole and sum up just these recordings as they are now."""
    record = _read(recordings[-1])
    with contextlib.suppress(OSError, KeyError):
        if not any(journal_files(each) for each in recordings):  # nothing is left to make it anew from
            record = {**asdict(Figures("unknown", ending=ending_of(recordings[-1].job))), **record}
        saved = {each.name: record[each.name] for each in fields(Figures)}
        sound = all(_fits(saved[each.name], str(each.type)) for each in fields(Figures))
        if sound and record["covers"] == _covered(recordings):
            return Figures(**saved)
    return None


def journal_files(recording: Recording) -> list[os.stat_result]:
    folders = (recording.folder, *(recording.other_parts or ()))
    return [path.stat() for folder in folders for path in folder.journal.glob("*.journal")]


def _covered(recordings: Sequence[Recording]) -> list[list[int]]:
    """Return each recording's start and end, by which saved figures are known to be current.

    One with no end may only have fallen silent, so its size stands in. One that was summed up with other
    folders has their number too, since they are not in sight everywhere.
    """
    return [
        [each.job.start_ms, each.job.end_ms or sum(file.st_size for file in journal_files(each))]
        + ([len(each.other_parts)] if each.other_parts else [])
        for each in recordings
    ]


def _read(recording: Recording) -> dict[str, Any]:
    path = recording.folder.headline
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            record = json.loads(path.read_bytes())
            if isinstance(record, dict) and record.get("format") == FORMAT:
                return record
    return {}


def _fits(value: Any, annotation: str) -> bool:
    if value is None:
        return annotation.endswith("None")
    if annotation == "bool":
        return isinstance(value, bool)
    if annotation.startswith("list"):
        return isinstance(value, list) and all(isinstance(each, str) for each in value)
    if annotation.startswith("dict"):
        numbers = (
            [each for each in value.values() if each is not None or "None" not in annotation]
            if isinstance(value, dict)
            else [None]
        )
        return all(isinstance(each, (int, float)) and abs(each) < math.inf for each in numbers)
    if annotation.startswith("str"):
        return isinstance(value, str)
    return type(value) in (int, float) and 0 <= value <= 2**64  # which NaN is not
