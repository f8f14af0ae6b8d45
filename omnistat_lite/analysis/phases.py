"""The phases that the application marked, and the figures of each."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.analysis.attempts import Attempt
from omnistat_lite.analysis.curves import Curve
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.summary import PhaseUsage
from omnistat_lite.analysis.units import as_time
from omnistat_lite.analysis.window import Spans, Window
from omnistat_lite.errors import OmnistatError, warn
from omnistat_lite.store.reader import SampleReader, Selector

_STRAGGLE_MS = 2000  # ranks that mark one round this far apart still mark the same phase
_SOLID = 0.85
# The fields of PhaseUsage that grow with time, each with the key of its curve
_AMOUNTS = {
    "cpu_seconds": "cpu",
    "energy_joules": "gpu_energy",
    "read_bytes": "read",
    "written_bytes": "write",
    "read_operations": "read_operations",
    "write_operations": "write_operations",
    "processes_started": "processes_started",
}


class Phase(NamedTuple):
    """One round of a phase, or one second of rounds that were summed."""

    start_ms: int
    end_ms: int
    name: str
    rounds: int = 1  # more, where they came too fast to be listed
    filled: float = 1  # the share of its time that those took

    @property
    def is_solid(self) -> bool:
        """Whether the samples within it can stand for it."""
        return self.filled >= _SOLID


def find_phases(reader: SampleReader, attempt: Attempt) -> list[Phase]:
    """Return the phases in order. One that was never ended lasts to the end of the job."""
    wanted = (metrics.PHASE_BEGIN, metrics.PHASE_END, metrics.ANNOTATION)
    edges: dict[tuple[str, float], dict[str, list[tuple[int, bool]]]] = defaultdict(lambda: defaultdict(list))
    annotations = []
    for labels, times, values in reader.read(Selector(attempt.job.id, wanted, bounds=attempt.bounds)):
        name, kind = labels.get("name", ""), labels["__name__"]
        for time_ms, occurrence in zip(times.astype(int).tolist(), values.tolist()):
            if kind == metrics.ANNOTATION.name:
                annotations.append((time_ms, name, occurrence))
            else:
                edges[name, occurrence][labels["instance"]].append((time_ms, kind == metrics.PHASE_END.name))

    phases = _annotated(sorted(annotations), attempt.end_ms)
    sums = _summed(reader, attempt)
    phases += [each for _, stretches in sums.values() for each in stretches]
    for (name, _), by_node in edges.items():
        if name in sums:  # each node has listed other rounds, so one speaks for all
            by_node = {sums[name][0]: by_node[sums[name][0]]}
        spans = [span for marks in by_node.values() for span in _paired(sorted(marks), attempt.end_ms)]
        phases += [Phase(start, end, name) for start, end in merged(spans, _STRAGGLE_MS)]
    first, last = attempt.span
    cut = [
        each._replace(start_ms=max(each.start_ms, first), end_ms=min(each.end_ms, last)) for each in phases
    ]
    return sorted(
        (each for each in cut if each.start_ms <= each.end_ms), key=lambda each: (each.start_ms, -each.end_ms)
    )


def _summed(reader: SampleReader, attempt: Attempt) -> dict[str, tuple[str, list[Phase]]]:
    """Return for each name the node that has summed most rounds, and its stretches of them."""
    stats: dict[tuple[str, str], dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for labels, times, values in reader.read(
        Selector(attempt.job.id, [metrics.PHASE_SUMMED], bounds=attempt.bounds)
    ):
        for time_ms, value in zip(times.astype(int).tolist(), values.tolist()):
            stats[labels.get("name", ""), labels["instance"]][time_ms][labels["stat"]] = value
    by_node = {
        (name, node): [
            Phase(
                end - (span := max(round(1000 * own["span"]), 1)),
                end,
                name,
                int(own["count"]),
                1000 * own["sum"] / span,
            )
            for end, own in by_time.items()
            if len(own) == 3
        ]
        for (name, node), by_time in sorted(stats.items())
    }
    fewest_first = sorted(by_node, key=lambda key: sum(each.rounds for each in by_node[key]))
    return {name: (node, by_node[name, node]) for name, node in fewest_first}


def _paired(marks: list[tuple[int, bool]], job_end_ms: int) -> list[tuple[int, int]]:
    following = [*marks[1:], (job_end_ms, True)]
    return [(start, end) for (start, is_end), (end, _) in zip(marks, following) if not is_end]


def _annotated(marks: list[tuple[int, str, float]], job_end_ms: int) -> list[Phase]:
    """Make each mark a phase that lasts until the next. Where ranks repeat it, the lowest counts."""
    by_name: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for time_ms, name, rank in marks:
        by_name[name].append((time_ms, rank))
    kept = []
    for name, given in by_name.items():
        times, ranks = np.array(given).T
        firsts, beyonds = np.searchsorted(times, [times - 5 * _STRAGGLE_MS, times + 5 * _STRAGGLE_MS])
        kept += [(mark[0], name) for mark, i, j in zip(given, firsts, beyonds) if mark[1] <= ranks[i:j].min()]
    changes = [next(same) for _, same in itertools.groupby(sorted(kept), key=lambda mark: mark[1])]
    ends = [*(time_ms for time_ms, _ in changes[1:]), job_end_ms]
    return [Phase(start, end, name) for (start, name), end in zip(changes, ends) if name]


def merged(spans: Sequence[tuple[int, int]], slack_ms: int = 0) -> list[tuple[int, int]]:
    result: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1] + slack_ms:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result


def spans_of(phases: Sequence[Phase], name: str, job_id: str) -> list[tuple[int, int]]:
    chosen = [
        (each.start_ms, max(each.end_ms, each.start_ms + 1))
        for each in phases
        if each.name == metrics.clean_label(name) and each.is_solid
    ]
    if any(each.name == metrics.clean_label(name) and not each.is_solid for each in phases):
        warn(f"rounds of {name} that were too brief and scattered to have samples are left out")
    if not chosen:
        known = ", ".join(list(dict.fromkeys(each.name for each in phases))[:20])
        fix = f"Give --phase one of: {known}" if known else "Mark one with 'omnistat-lite annotate'."
        raise OmnistatError(f"job {job_id} has no phase called {name}. {fix}")
    return merged(chosen)


class PhaseTally:
    """The sums behind each phase's figures.

    It takes each node's and GPU's curves, and keeps only their sums over each phase.
    """

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._phases, self.any = phases, bool(phases)
        self._order = sorted(range(len(phases)), key=lambda index: phases[index].name)
        by_name = [phases[index] for index in self._order]
        kinds = np.cumsum([True, *(a.name != b.name for a, b in zip(by_name, by_name[1:]))])
        self._spans = Spans.of([each[:2] for each in by_name], kinds)
        self._sums = {key: np.zeros((2, len(phases))) for key in ("gpu_utilization", *_AMOUNTS.values())}
        self._memory_peaks = np.full(len(phases), np.nan)

    def add(self, key: str, curve: Curve) -> None:
        if not self._phases or key not in (*self._sums, "memory"):
            return
        own, spans = curve.own(self._spans)
        values, seconds = np.atleast_2d(own.values), (own.ends - own.starts) / 1000
        if key == "memory":
            firsts = np.flatnonzero(np.diff(spans, prepend=-1))
            peaks = np.maximum.reduceat(values.max(axis=0), firsts)
            self._memory_peaks[spans[firsts]] = np.fmax(self._memory_peaks[spans[firsts]], peaks)
        else:
            for sums, weights in zip(self._sums[key], (values.sum(axis=0) * seconds, len(values) * seconds)):
                sums += np.bincount(spans, weights, len(sums))

    def usages(self, running: Window | None) -> list[PhaseUsage]:
        """Return each phase's figures. `running` leaves out the time for which the job was suspended."""

        def known(amounts: Array, seconds: Array) -> Array:
            return np.where(seconds > 0, amounts, np.nan)

        (busy, measured), spans = self._sums["gpu_utilization"], self._spans
        lengths = (
            running.elapsed(spans.ends) - running.elapsed(spans.starts)
            if running
            else (spans.ends - spans.starts) / 1000
        )
        amounts = {field: known(*self._sums[key]) for field, key in _AMOUNTS.items()}
        levels = {
            "max_memory_bytes": self._memory_peaks,
            "gpu_utilization_percent": known(busy / np.maximum(measured, 1e-9), measured),
        }
        rows = np.column_stack([lengths, *amounts.values(), *levels.values()])[np.argsort(self._order)]
        usages = []
        for phase, (seconds, *row) in zip(self._phases, rows.tolist()):
            times = as_time(phase.start_ms), as_time(phase.end_ms)
            usage = PhaseUsage(phase.name, *times, seconds * phase.filled, rounds=phase.rounds)
            for field, value in zip([*amounts, *levels], row):
                if phase.is_solid and not math.isnan(value):
                    setattr(usage, field, value * phase.filled if field in amounts else value)
            usages.append(usage)
        return usages
