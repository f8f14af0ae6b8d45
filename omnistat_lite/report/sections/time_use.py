"""The sections on where the time went."""

from __future__ import annotations

from dataclasses import replace

from omnistat_lite.analysis.lost_profiles import STACKS, has_lost
from omnistat_lite.analysis.summary import Hotspot, Part, Summary
from omnistat_lite.analysis.units import Quantity, counted, number
from omnistat_lite.journal.profile import STATES
from omnistat_lite.report.sections.words import whole_percents
from omnistat_lite.report.tables import Column, Row, Section, Table, tabulate

HEADINGS = (
    ("", "Compute"),
    ("", "MPI"),
    ("Wait for", "threads"),
    ("", "I/O"),
    ("Wait for", "the GPU"),
    ("Wait for", "a core"),
    ("", "Sleep"),
    ("Running,", "unseen"),
)
MOST_PHASES, MOST_LINES = 12, 5
FEW_SAMPLES = 100
_LONGEST_NAME = 56  # characters; beyond it, the file of what was called is left out
_PARTLY_LOST = "Some stacks were lost, so this covers only the rest of the job. The notes say more."


def split(summary: Summary) -> Section | None:
    splits = summary.time_splits[: 1 + MOST_PHASES]
    if not splits:
        return None
    # The job's own parts: one that it never was in would be a column of zeros.
    shown = [i for i, state in enumerate(STATES) if any((each.percent[state] or 0) >= 0.5 for each in splits)]
    rows, whole = [], "What is left" if has_lost(summary, STACKS) else "Whole job"
    for each in splits:
        percents = [each.percent[state] for state in STATES]
        rounded = whole_percents(percents)
        cells = [*(Quantity(rounded[i], "percent") for i in shown), Quantity(each.samples, "count")]
        parts = {i: (percents[i] or 0) / 100 for i in shown}
        rows.append(Row([whole if each.phase is None else each.phase, *cells], parts=parts))
    table = Table([("", ""), *(HEADINGS[i] for i in shown), ("Thread", "samples")], rows)
    lines = ["These are shares of the threads' time. What only slept while others worked is left out."]
    if per_cycle := splits[0].instructions_per_cycle:
        lines.append(f"The cores carried out {number(per_cycle)} instructions a cycle.")
    return _qualified(summary, Section("Where the time went", table, lines, is_brief=True))


def _qualified(summary: Summary, section: Section) -> Section:
    if has_lost(summary, STACKS):
        section.lines.append(_PARTLY_LOST)
    return section


def _name(spot: Hotspot) -> str:
    place = spot.place
    if not spot.calls:
        return place
    fits = len(place) + len(spot.calls) <= _LONGEST_NAME
    return f"{place} > {spot.calls if fits else spot.calls.partition(' (')[0]}"


def _lines(summary: Summary, title: str, spots: list[Hotspot], column: Column[Hotspot]) -> Section | None:
    ranked = sorted(spots, key=lambda spot: -(column.value(spot) or 0))
    shown = [spot for spot in ranked[:MOST_LINES] if (column.value(spot) or 0) >= 1]
    if not shown:
        return None
    rounded = dict(zip(map(id, shown), whole_percents([column.value(spot) for spot in shown])))
    columns = [
        replace(column, value=lambda spot: rounded[id(spot)]),
        Column(("Stacks", "sampled"), "count", lambda spot: spot.samples),
    ]
    noun = "line, and what it called" if any(spot.calls for spot in shown) else "place"
    section = tabulate(title, noun, shown, _name, columns, bar=lambda spot: (column.value(spot) or 0) / 100)
    if not (samples := sum(spot.samples for spot in spots)):
        return None
    if samples < FEW_SAMPLES:
        section.lines.append(
            f"With only {counted(samples, 'stack')}, these are rough. --stacks 20 gives more."
        )
    return _qualified(summary, replace(section, is_brief=True))


_TIME: Column[Hotspot] = Column(("Share of", "the time"), "percent", lambda spot: spot.percent)


def while_gpus_idled(summary: Summary) -> Section | None:
    column: Column[Hotspot] = Column(
        ("Share of the", "idle time"), "percent", lambda spot: spot.gpu_idle_percent
    )
    return _lines(
        summary,
        "Where the code was while the GPU idled",
        [s for s in summary.hotspots if not s.worker],
        column,
    )


def _of_main_processes(summary: Summary) -> Section | None:
    section = _lines(
        summary, "Where the code was", [spot for spot in summary.hotspots if not spot.worker], _TIME
    )
    if section and _of_workers(summary):
        section.lines.append("This leaves out the workers, but includes any waiting for them.")
    return section


def _of_workers(summary: Summary) -> Section | None:
    return _lines(
        summary, "Where the worker processes were", [spot for spot in summary.hotspots if spot.worker], _TIME
    )


def hot_lines(summary: Summary) -> Section | None:
    """Shows those who do the job's work, which may be its worker processes."""
    return (_of_workers if summary.workers_lead else _of_main_processes)(summary)


def other_hot_lines(summary: Summary) -> Section | None:
    return (_of_main_processes if summary.workers_lead else _of_workers)(summary)


def inside_the_hottest_line(summary: Summary) -> Section | None:
    spot = next(
        (each for each in summary.hotspots if each.parts and each.worker == summary.workers_lead), None
    )
    if not spot:
        return None
    rounded = dict(zip(map(id, spot.parts), whole_percents([part.percent for part in spot.parts])))
    column: Column[Part] = Column(_TIME.heading, "percent", lambda part: rounded[id(part)])
    title = f"Inside {_name(replace(spot, calls=None))}"
    return tabulate(
        title,
        "what it called",
        spot.parts,
        lambda part: part.name,
        [column],
        bar=lambda part: part.percent / 100,
    )
