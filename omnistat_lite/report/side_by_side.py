"""Runs side by side, with the change from the first to each of the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product
from string import ascii_uppercase

from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.title import title_of
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.analysis.units import AT_LEAST, Quantity, counted, moment
from omnistat_lite.report.tables import Cell, Row, Section, Table

PROGRESS = "Progress"  # a section's title
MOST_NAMES = 24
_NO_CHANGE_KNOWN = Quantity(None, "")
# Each has a title, a unit and the field that it shows.
_OF_PHASES = (
    ("Phases: duration", "seconds", "seconds"),
    ("Phases: GPU energy", "joules as Wh", "energy_joules"),
    ("Phases: GPU busy, mean", "percent", "gpu_utilization_percent"),
    ("Phases: CPU cores, mean", "cores", "cpu_cores"),
)
_OF_MERITS = (("Figures of merit: last value", "merit", "last"), ("Figures of merit: mean", "merit", "mean"))


def change(before: Quantity, after: Quantity) -> Cell:
    a, b = before.value, after.value
    if a is None or b is None or not math.isfinite(b - a) or AT_LEAST in (before.mark, after.mark):
        return _NO_CHANGE_KNOWN
    if math.isclose(a, b, rel_tol=1e-4):
        return "same"
    if before.unit == "percent":
        return Quantity(b - a, "points more")
    if not a:
        return "from 0"
    relative = (b - a) / abs(a)
    return Quantity(b / a, "times") if abs(relative) >= 9 else Quantity(100 * relative, "percent more")


def _row(name: str, values: Sequence[Quantity]) -> Row:
    return Row([name, *values, *(change(values[0], each) for each in values[1:])])


def _section(title: str, letters: Sequence[str], rows: Sequence[Row]) -> Section:
    changes = [("Change", f"to {letter}") for letter in letters[1:]] if len(letters) > 2 else [("", "Change")]
    headings = [("", ""), *(("", letter) for letter in letters), *changes]
    lines = [f"The first {MOST_NAMES} of {len(rows):,}."] if len(rows) > MOST_NAMES else []
    return Section(title, Table(headings, list(rows[:MOST_NAMES])), lines)


def _totals(runs: Mapping[str, Summary]) -> Section:
    values = {key: [each.of(run) for run in runs.values()] for key, each in FIGURES.items() if each.compared}
    if not any(each.value for each in values["gpu_hours_held"]):
        del values["gpu_hours_held"]
    rows = {
        key: _row(FIGURES[key].label, own) for key, own in values.items() if any(v.is_measured for v in own)
    }
    section = _section("Whole run", list(runs), list(rows.values()))
    first, *others = parts = [sorted(run.totals.energy_parts) for run in runs.values()]
    for place, (letter, own) in enumerate(zip(list(runs)[1:], others), 1 + len(parts)):
        if first and own and first != own:
            rows["energy_joules"].cells[place] = _NO_CHANGE_KNOWN
            section.lines.append(
                f"The energies do not compare: A's covers {', '.join(first)}; {letter}'s {', '.join(own)}."
            )
    for letter, run in runs.items():
        if any(gpu.energy_estimated for gpu in run.gpus):
            section.lines.append(f"{letter}'s GPU energy is an estimate, from power.")
        if nodes_short_of_cpu_time(run):
            section.lines.append(f"{letter}'s cores and CPU time are lower bounds. Its report says why.")
    return section


def _progress(runs: Mapping[str, Summary]) -> Iterator[Section]:
    """Yield the section on the rates of runs that count the same thing."""
    paced = [(run, run.progress) for run in runs.values() if run.progress and run.progress.per_second]
    if len(paced) < len(runs) or len({progress.unit for _, progress in paced}) > 1:
        return
    unit, rates = paced[0][1].unit, [progress.per_second or 0 for _, progress in paced]
    rows = [
        _row(f"{unit.capitalize()} a second", [Quantity(rate, "rate") for rate in rates]),
    ]
    if all(run.job.ending in ("completed", "unknown") for run, _ in paced):
        rows.append(
            Row(["Speed-up", *(Quantity(rate / rates[0], "rate") for rate in rates), *[""] * len(rates[1:])])
        )
    is_alike = len({frozenset(run.totals.energy_parts) for run, _ in paced}) == 1
    energies = [
        Quantity(run.totals.energy_joules / progress.made, "joules")
        for run, progress in paced
        if run.totals.energy_joules and progress.made and len(run.attempts) == 1
    ]
    lines = [f"This takes the {unit} of each run to be the same work."]
    if is_alike and len(energies) == len(runs):
        rows.append(_row(f"Energy for each {unit.removesuffix('s')}", energies))
        lines.append("The energy is the whole run's, its start-up included.")
    section = _section(PROGRESS, list(runs), rows)
    section.lines += lines
    yield section


def _by_name(
    kinds: Sequence[tuple[str, str, str]], runs: Mapping[str, Mapping[str, object]]
) -> Iterator[Section]:
    """Yield a section for each kind of figure, with the phases or figures of merit matched by name."""
    names = dict.fromkeys(name for run in runs.values() for name in run)
    for title, unit, field in kinds:
        rows = []
        for name in names:
            values = [Quantity(getattr(run.get(name), field, None), unit) for run in runs.values()]
            if any(each.is_measured for each in values):
                rows.append(_row(name, values))
        if rows:
            yield _section(title, list(runs), rows)


def _described(letter: str, summary: Summary) -> str:
    job = summary.job
    facts = [
        f"job {job.id}" + (f" ({title_of(summary)})" if job.name else ""),
        counted(len(summary.nodes), "node"),
        counted(len(summary.gpus), "GPU") if summary.gpus else "",
        f"started {moment(job.start)}",
        job.state + ("" if job.state in ("finished", "unknown") else ", so its figures are partial"),
        f"cut short ({job.ending})"
        if job.state == "finished" and job.ending not in (None, "completed", "unknown", "failed")
        else "",
        f"exit code {job.exit_code}" if job.exit_code else "",
        "recorded by Omnistat, so its figures are those of whole nodes" if job.whole_nodes_only else "",
    ]
    return f"{letter}: {', '.join(filter(None, facts))}."


def lettered(summaries: Sequence[Summary]) -> dict[str, Summary]:
    """The runs by the letters that stand for them in tables and plots: A to Z, then AA."""
    letters = ("".join(each) for length in count(1) for each in product(ascii_uppercase, repeat=length))
    return dict(zip(letters, summaries))


def compared(*summaries: Summary) -> list[Section]:
    runs = lettered(summaries)
    phases = {letter: {each.name: each for each in run.phase_totals()} for letter, run in runs.items()}
    merits = {letter: {each.name: each for each in run.figures_of_merit} for letter, run in runs.items()}
    return [
        Section("Runs", lines=[_described(letter, run) for letter, run in runs.items()]),
        _totals(runs),
        *_progress(runs),
        *_by_name(_OF_MERITS, merits),
        *_by_name(_OF_PHASES, phases),
    ]
