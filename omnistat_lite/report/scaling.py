"""A scaling study in words and as a table."""

from __future__ import annotations

from omnistat_lite.analysis.scaling import (
    DURATION,
    EFFICIENT_PERCENT,
    MERIT,
    PROGRESS,
    WORK,
    Growth,
    Size,
    Study,
)
from omnistat_lite.analysis.units import show
from omnistat_lite.journal.profile import CORE, GPU, IO, MPI, THREAD
from omnistat_lite.report.tables import Column, Section, tabulate

NOUNS = {"gpus": "GPU", "cores": "core", "nodes": "node", "workers": "busy core"}
_WAITS = {
    MPI: "Time in MPI",
    THREAD: "Waiting between threads",
    IO: "I/O",
    GPU: "Waiting for the GPU",
    CORE: "Waiting for a core",
}


def size_words(study: Study, size: int) -> str:
    return f"{size:,} {NOUNS[study.measure]}{'s' * (size != 1)}"


def heading(study: Study) -> str:
    noun = NOUNS[study.measure]
    return f"{noun[0].upper()}{noun[1:]}s"


def basis_words(study: Study) -> str:
    speed = {
        PROGRESS: f"the rate of {study.basis_name}",
        WORK: f"the rate of {study.basis_name}, over their number",
        MERIT: f"the mean of {study.basis_name}",
        DURATION: "the duration",
    }[study.basis]
    return f"{'Weak' if study.weak else 'Strong'} scaling, by {speed}."


def verdict(study: Study) -> list[str]:
    best = next(each for each in study.sizes if each.size == study.largest_efficient)
    smallest, beyond = size_words(study, study.sizes[0].size), study.beyond
    if best is study.sizes[0]:
        first = f"No size beyond {smallest} is {EFFICIENT_PERCENT}% efficient."
    else:
        gain = "gets through {} times as much work" if study.weak else "is {} times as fast"
        first = (
            f"The largest size that is still {EFFICIENT_PERCENT}% efficient is {size_words(study, best.size)}"
            f"{'' if beyond else ', the largest that was run'}. It"
            f" {gain.format(show(best.speedup, 'rate'))} as"
            f" {smallest}, at {show(best.efficiency_percent, 'percent')} efficiency."
        )
    if not beyond:
        return [first]
    causes = " ".join(map(_growth_words, study.grew)) or "The runs' stacks do not show why."
    falls = (
        f"At {size_words(study, beyond.size)} the efficiency is {show(beyond.efficiency_percent, 'percent')}."
    )
    return [first, f"{falls} {causes}"]


def _growth_words(growth: Growth) -> str:
    now, then = show(growth.percent, "percent"), show(growth.smallest_percent, "percent")
    if growth.is_line:
        return f"{growth.name} did not shrink with the rest, and takes {now} of the time."
    return f"{_WAITS[growth.name]} grew from {then} to {now} of the time."


def section(study: Study) -> Section:
    def median(name: str, upper: str, lower: str, unit: str) -> Column[Size]:
        return Column((upper, lower), unit, lambda size: size.median_of(name))

    has_repeats = any(len(each.runs) > 1 for each in study.sizes)
    spread: list[Column[Size]] = [
        Column(("", "Lowest"), "rate", lambda size: size.min_speedup),
        Column(("", "Highest"), "rate", lambda size: size.max_speedup),
        Column(("", "Runs"), "count", lambda size: len(size.runs)),
    ]
    costs = [
        median("seconds", "", "Duration", "seconds"),
        median("core_hours", "Core-", "hours", "hours"),
        median("gpu_hours", "GPU-", "hours", "hours"),
    ]
    lines = [
        basis_words(study),
        "The work is taken to grow with the size."
        if study.weak
        else "Every run is taken to do the same work. If it grows with the size, give --weak.",
    ]
    if len({tuple(run.figures.energy_parts) for run in study.runs}) == 1:
        costs.append(median("energy_joules", "", "Energy", "joules as Wh"))
    else:
        lines.append("The energies do not compare, since they cover different parts of the nodes.")
    columns: list[Column[Size]] = [
        Column(("", "Efficiency"), "percent", lambda size: size.efficiency_percent),
        Column(("Speed-", "up"), "rate", lambda size: size.speedup),
        *(spread if has_repeats else ()),
        *(each for each in costs if any(map(each.value, study.sizes))),
    ]
    lines += ["Each figure is the median of that size's runs."] * has_repeats
    if study.basis != DURATION and not study.is_equal_work:
        lines.append("The costs are those of whole runs, which counted to different ends.")
    if study.basis == DURATION and any(run.figures.merit_means for run in study.runs):
        lines.append("If a figure of merit tells the speed, name it with --merit.")
    found = tabulate(
        "Scaling",
        heading(study),
        study.sizes,
        lambda size: f"{size.size:,}",
        columns,
        bar=lambda size: size.efficiency_percent / 100,
        longest=len(study.sizes),
    )
    found.lines = [" ".join(lines)]
    return found
