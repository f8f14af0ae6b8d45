"""How the speed of several runs of one program grows with their size."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from omnistat_lite.analysis.headline import Figures
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.publishing import INTERNAL
from omnistat_lite.errors import OmnistatError
from omnistat_lite.journal.profile import CORE, GPU, IO, MPI, THREAD

EFFICIENT_PERCENT = 70
PROGRESS, WORK, MERIT, DURATION = "progress", "work", "merit", "duration"  # what tells a run's speed
_MEASURES = ("gpus", "cores", "nodes", "workers")  # the first in which the runs differ is their size
_SPEED = re.compile(
    r"(?i)throughput|flop|speed|bandwidth|/ ?(s|sec|day)\b|per.?(s|sec|second|day)$|(^|[\W_])(fps"
    r"|[mg]?lups)$|^(rate|fom)$"
)
_TIME = re.compile(r"(?i)(wall|run|step|solve|elapsed).?(time|seconds)$|(time|seconds).?per|^elapsed$")
_FINISHED = 0.9  # of its count's goal
_SOME_OF_THE_LOSS = 0.25


@dataclass
class ScaledRun:
    """One run against the smallest size."""

    job: str
    nodes: int | None
    cores: int | None
    gpus: int | None
    speedup: float
    efficiency_percent: float
    seconds: float | None
    core_hours: float | None
    gpu_hours: float | None
    energy_joules: float | None
    figures: Figures = field(metadata=INTERNAL)


@dataclass
class Size:
    """The runs of one size. Its figures are their medians."""

    size: int
    jobs: list[str]
    speedup: float
    min_speedup: float
    max_speedup: float
    ideal_speedup: float
    efficiency_percent: float
    runs: list[ScaledRun] = field(metadata=INTERNAL)

    def median_of(self, name: str) -> float | None:
        values = [getattr(run, name) for run in self.runs]
        return None if None in values else float(median(values))


@dataclass
class Growth:
    """A kind of wait, or a line, whose share of the time grew with the size."""

    name: str  # a key of `time_split`, or a line
    is_line: bool
    percent: float
    smallest_percent: float  # at most, for a line


@dataclass
class Study:
    """A scaling study."""

    measure: str  # of size
    basis: str  # of speed
    basis_name: str | None  # the unit of progress, or the figure of merit
    weak: bool
    sizes: list[Size]  # smallest first
    largest_efficient: int
    grew: list[Growth]  # at the next size beyond that
    is_equal_work: bool = field(metadata=INTERNAL)  # as far as the runs' counts tell

    @property
    def runs(self) -> list[ScaledRun]:
        return [run for size in self.sizes for run in size.runs]

    @property
    def beyond(self) -> Size | None:
        return next((each for each in self.sizes if each.size > self.largest_efficient), None)


class _Speed(NamedTuple):
    """A way to tell how fast a run was."""

    basis: str
    name: str | None
    of: Callable[[Figures], float | None]
    is_throughput: bool = False  # so it grows with the size even where the work does


def why_left_out(run: ListedJob) -> str | None:
    """Why a run's speed cannot be trusted."""
    figures = run.figures
    if figures.state == "running":
        return "it is still running"
    if run.failed or figures.state != "finished":
        return f"it did not complete ({figures.ending or figures.state})"
    if figures.diverged:
        return "it diverged"
    return None if run.summarised else "it could not be summed up"


def study(runs: Sequence[ListedJob], weak: bool, merit: str | None) -> tuple[Study | None, dict[str, str]]:
    """The study, if the runs differ in size, and why each run is left out that is."""
    left_out = {run.id: why for run in runs if (why := why_left_out(run))}
    sound = [run for run in runs if run.id not in left_out]
    if not (measure := _measure(sound)):
        return None, left_out
    speed = _speed(sound, measure, merit)
    if speed.basis == DURATION:
        left_out |= {run.id: why for run in sound if (why := _why_cut_short(run))}
        sound = [run for run in sound if run.id not in left_out]
    by_size: dict[int, list[ListedJob]] = defaultdict(list)
    for run in sorted(sound, key=lambda run: getattr(run.figures, measure)):
        by_size[getattr(run.figures, measure)].append(run)
    if len(by_size) < 2:
        return None, left_out
    smallest = min(by_size)
    base = median(speed.of(run.figures) or 0 for run in by_size[smallest])
    sizes = []
    for size, own in by_size.items():
        ideal = size / smallest
        gain = ideal if weak and not speed.is_throughput else 1
        scaled = [_scaled(run, gain * (speed.of(run.figures) or 0) / base, ideal) for run in own]
        speedups = [run.speedup for run in scaled]
        middle, jobs = median(speedups), [run.job for run in scaled]
        sizes.append(
            Size(size, jobs, middle, min(speedups), max(speedups), ideal, 100 * middle / ideal, scaled)
        )
    largest = max(each.size for each in sizes if round(each.efficiency_percent) >= EFFICIENT_PERCENT)
    is_equal_work = speed.basis == WORK or len({run.figures.progress_done for run in sound}) == 1
    found = Study(measure, speed.basis, speed.name, weak, sizes, largest, [], is_equal_work)
    if found.beyond:
        found.grew = list(_grew(sizes[0], found.beyond))
    return found, left_out


def _measure(runs: Sequence[ListedJob]) -> str | None:
    if len({bool(run.figures.gpus) for run in runs}) > 1:  # a core is no measure for a GPU
        return None
    for measure in _MEASURES:
        sizes = {getattr(run.figures, measure) for run in runs}
        if len(sizes) > 1 and all(sizes):
            return measure
    return None


def _why_cut_short(run: ListedJob) -> str | None:
    done, total = run.figures.progress_done, run.figures.progress_total
    if done is not None and total and done < _FINISHED * total:
        return "it stopped before the end of its count"
    return "it took several attempts" if len(run.recordings) > 1 else None


def _speed(runs: Sequence[ListedJob], measure: str, merit: str | None) -> _Speed:
    every = [run.figures for run in runs]
    common = [
        name for name in every[0].merit_means if all((each.merit_means.get(name) or 0) > 0 for each in every)
    ]
    if merit and merit not in common:
        known = f"Give --merit one of: {', '.join(common[:20])}" if common else "Leave out --merit"
        raise OmnistatError(f"not every run has a figure of merit called {merit} that is above zero. {known}")
    # Many figures, such as a loss, say nothing of speed.
    if name := merit or next((each for each in common if _SPEED.search(each) or _TIME.search(each)), None):
        power = -1 if _TIME.search(name) else 1
        return _Speed(MERIT, name, lambda figures: (figures.merit_means[name] or 0) ** power, power > 0)
    if all(each.rate and each.mean_rate for each in every) and len({each.rate_unit for each in every}) == 1:
        # Where twice the GPUs take half the steps, as in data-parallel training, the steps are not alike.
        works = [(each.progress_total or 0) * getattr(each, measure) for each in every]
        if max(works) < 1.1 * min(works) and len({each.progress_total for each in every}) > 1:
            return _Speed(
                WORK,
                every[0].rate_unit,
                lambda each: (each.mean_rate or 0) / (each.progress_total or 1),
                True,
            )
        return _Speed(PROGRESS, every[0].rate_unit, lambda figures: figures.mean_rate)
    return _Speed(DURATION, None, lambda figures: 1 / (figures.run_seconds or 1e-3))


def _scaled(run: ListedJob, speedup: float, ideal: float) -> ScaledRun:
    figures = run.figures
    cores, hours = figures.cores or figures.workers, (figures.run_seconds or 0) / 3600
    return ScaledRun(
        run.id,
        figures.nodes,
        cores,
        figures.gpus,
        speedup,
        100 * speedup / ideal,
        figures.run_seconds,
        cores * hours if cores else None,
        figures.gpus * hours if figures.gpus else None,
        figures.energy_joules,
        figures,
    )


def _grew(smallest: Size, large: Size) -> Iterator[Growth]:
    """Yields the wait and the line that explain most of the loss, where one explains a fair part."""
    efficiency = large.efficiency_percent / 100

    def usual(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return median(known) if known else None

    def of_line(figures: Figures, line: str) -> float | None:
        return figures.lines.get(line, min(figures.lines.values(), default=None))

    waits = {
        state: [usual(run.figures.time_split.get(state) for run in size.runs) for size in (large, smallest)]
        for state in (MPI, THREAD, IO, GPU, CORE)
    }
    lines = {
        line: [
            usual(run.figures.lines.get(line, 0) for run in large.runs),
            usual(of_line(run.figures, line) for run in smallest.runs),
        ]
        for run in large.runs
        for line in run.figures.lines
    }
    for shares in (waits, lines):
        known = [
            Growth(name, shares is lines, now, then)
            for name, (now, then) in shares.items()
            if now and then is not None
        ]
        # What shrinks as it should keeps its share times the efficiency.
        most = max(known, key=lambda each: each.percent - efficiency * each.smallest_percent, default=None)
        if most and most.percent - efficiency * most.smallest_percent >= _SOME_OF_THE_LOSS * 100 * (
            1 - efficiency
        ):
            yield most
