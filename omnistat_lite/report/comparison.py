"""Two runs side by side, with the change from the first to the second."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TextIO, TypeVar

from rich.text import Text

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import NOT_MEASURED, counted, moment, number, show
from omnistat_lite.report.tables import Row, Section, Table
from omnistat_lite.report.terminal import LOG_WIDTH, Terminal
from omnistat_lite.report.text import print_sections

T = TypeVar("T")

TITLE = "Two runs compared"
MOST_NAMES = 24


def _gpu_watts(summary: Summary) -> float | None:
    watts = [gpu.power_watts.mean for gpu in summary.gpus if gpu.power_watts]
    return fmean(watts) if watts else None


_TOTALS: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "Duration": ("seconds", lambda s: s.job.seconds),
    "Energy": ("joules as Wh", lambda s: s.totals.energy_joules),
    "GPU energy": ("joules as Wh", lambda s: s.totals.gpu_energy_joules),
    "GPU busy, mean": ("percent", lambda s: s.totals.gpu_utilization_percent),
    "GPU power, mean": ("watts", _gpu_watts),
    "GPU memory, peak": ("bytes", lambda s: s.totals.max_gpu_memory_bytes),
    "GPU-hours held": ("cores", lambda s: s.totals.gpu_hours_held),
    "CPU cores, mean": ("cores", lambda s: s.totals.cpu_cores_mean),
    "CPU time": ("seconds", lambda s: s.totals.cpu_seconds),
    "Memory, peak": ("bytes", lambda s: s.totals.max_memory_bytes),
    "I/O read": ("bytes", lambda s: s.totals.read_bytes),
    "I/O written": ("bytes", lambda s: s.totals.written_bytes),
}
# Each a title, a unit and the field that it shows.
_OF_PHASES = (
    ("Phases: duration", "seconds", "seconds"),
    ("Phases: GPU energy", "joules as Wh", "energy_joules"),
    ("Phases: GPU busy, mean", "percent", "gpu_utilization_percent"),
    ("Phases: CPU cores, mean", "cores", "cpu_cores"),
)
_OF_MERITS = (("Figures of merit: last value", "", "last"), ("Figures of merit: mean", "", "mean"))


def change(a: float | None, b: float | None, unit: str) -> str:
    if a is None or b is None or not math.isfinite(b - a):
        return NOT_MEASURED
    if math.isclose(a, b, rel_tol=1e-4):
        return "same"
    sign = "+" if b > a else "-"
    if unit == "percent":
        return f"{sign}{number(abs(b - a))} points"
    if not a:
        return "from 0"
    relative = abs((b - a) / a)
    return f"{number(b / a)} times" if relative >= 9 else f"{sign}{number(100 * relative)}%"


def _section(title: str, figures: Mapping[str, tuple[float | None, float | None, str]]) -> Section | None:
    """Without the rows that neither run has a figure for."""
    rows = [
        Row([name, show(a, unit), show(b, unit), change(a, b, unit)])
        for name, (a, b, unit) in figures.items()
        if (a, b) != (None, None)
    ]
    if not rows:
        return None
    lines = [f"The first {MOST_NAMES} of {len(rows):,}."] * (len(rows) > MOST_NAMES)
    return Section(title, Table([("", ""), ("", "A"), ("", "B"), ("", "Change")], rows[:MOST_NAMES]), lines)


def _totals(a: Summary, b: Summary) -> Section | None:
    figures = {name: (read(a), read(b), unit) for name, (unit, read) in _TOTALS.items()}
    if not (a.totals.gpu_hours_held or b.totals.gpu_hours_held):
        del figures["GPU-hours held"]
    section = _section("Whole run", figures)
    parts = [sorted(each.totals.energy_parts) for each in (a, b)]
    if section and section.table:
        if all(parts) and parts[0] != parts[1]:
            next(row for row in section.table.rows if row.cells[0] == "Energy").cells[-1] = NOT_MEASURED
            section.lines.append(
                f"The energies do not compare: A's covers {', '.join(parts[0])}; B's {', '.join(parts[1])}."
            )
        for letter, each in zip("AB", (a, b)):
            if any(gpu.energy_estimated for gpu in each.gpus):
                section.lines.append(f"{letter}'s GPU energy is an estimate, from power.")
    return section


def _by_name(
    kinds: tuple[tuple[str, str, str], ...], a: Mapping[str, T], b: Mapping[str, T]
) -> list[Section | None]:
    return [
        _section(
            title,
            {n: (getattr(a.get(n), field, None), getattr(b.get(n), field, None), unit) for n in {**a, **b}},
        )
        for title, unit, field in kinds
    ]


def _described(letter: str, summary: Summary) -> str:
    job = summary.job
    facts = [
        f"job {job.id}" + (f" ({job.name})" if job.name else ""),
        counted(len(summary.nodes), "node"),
        counted(len(summary.gpus), "GPU") if summary.gpus else "",
        f"started {moment(job.start)}",
        job.state + ("" if job.state in ("finished", "unknown") else ", so its figures are partial"),
        f"exit code {job.exit_code}" if job.exit_code else "",
        "recorded by Omnistat, so its figures are those of whole nodes" if job.whole_nodes_only else "",
    ]
    return f"{letter}: {', '.join(filter(None, facts))}."


def compared(a: Summary, b: Summary) -> list[Section]:
    phases = [{each.name: each for each in run.phase_totals()} for run in (a, b)]
    merits = [{each.name: each for each in run.figures_of_merit} for run in (a, b)]
    sections = [
        Section("Runs", lines=[_described("A", a), _described("B", b)]),
        _totals(a, b),
        *_by_name(_OF_MERITS, *merits),
        *_by_name(_OF_PHASES, *phases),
    ]
    return [section for section in sections if section]


def print_comparison(a: Summary, b: Summary, file: TextIO) -> None:
    out = Terminal(file)
    out.paragraph(TITLE, "bold")
    out.line(Text("=" * LOG_WIDTH, "dim"))
    print_sections(out, compared(a, b))
