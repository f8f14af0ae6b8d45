"""Many runs with a row for each, as in a sweep: in order, as a table and as CSV."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TextIO, Union

from omnistat_lite.analysis.arrays import NOTICEABLE
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.units import Quantity, as_time
from omnistat_lite.errors import UsageError
from omnistat_lite.report.query_result import inert
from omnistat_lite.report.tables import Cell, Row, Section, Table

_SIZES = ("nodes", "cores", "gpus")
_MERIT = "merit_"  # begins the column of a figure of merit, whose own name may be that of another column
_MOST_MERITS, _LONGEST_NAME = 200, 14
_Value = Union[str, float, None]


def outcome(job: ListedJob) -> str:
    ending, code = job.figures.ending, job.job.exit_code
    if ending == "failed" and code:
        return f"exit {code}"
    if ending not in (None, "unknown", "completed"):
        return str(ending)
    return "diverged" if job.figures.diverged and job.figures.state == "finished" else job.figures.state


def _merit_names(jobs: Sequence[ListedJob]) -> list[str]:
    """Those that stopped being numbers come first, and then those that most jobs have."""
    counts = Counter(name for job in jobs for name in job.figures.merits)
    broken = {name for job in jobs for name, value in job.figures.merits.items() if value is None}
    return sorted(counts, key=lambda name: (name not in broken, -counts[name], name))[:_MOST_MERITS]


def _record(job: ListedJob, merits: Sequence[str]) -> dict[str, _Value]:
    figures = job.figures
    last = {name: math.nan if value is None else value for name, value in figures.merits.items()}
    return {
        "id": job.id,
        "name": job.job.name,
        "start": as_time(job.start_ms).isoformat(timespec="seconds"),
        "state": figures.state,
        "ending": figures.ending,
        "exit_code": job.job.exit_code,
        "cause": figures.cause,
        "finding": figures.finding_rule,
        **{key: getattr(figures, key) for key in (*_SIZES, *NOTICEABLE, "rate", "rate_unit")},
        **{_MERIT + name: last.get(name) for name in merits},
    }


def write_csv(jobs: Sequence[ListedJob], file: TextIO) -> None:
    merits, writer = _merit_names(jobs), csv.writer(file, lineterminator="\n")
    records = [_record(job, merits) for job in jobs]
    writer.writerow(map(inert, records[0]))
    for record in records:
        writer.writerow(inert(each) if isinstance(each, str) else each for each in record.values())


def _natural(text: str) -> list[tuple[str, int]]:
    return [(words, int(digits or -1)) for words, digits in re.findall(r"(\D*)(\d{0,18})", text)]


def in_order(jobs: Sequence[ListedJob], key: str, reverse: bool) -> list[ListedJob]:
    """The jobs by one of the columns of the CSV. Those that have no number there come last."""
    merits = _merit_names(jobs)
    records = [_record(job, merits) for job in jobs]
    column = _MERIT + key if key in merits else {"duration": "seconds"}.get(key, key)
    if column not in records[0]:
        known = ", ".join(name.removeprefix(_MERIT) for name in list(records[0])[:40])
        raise UsageError(f"there is no column {key} to sort by. Give --sort one of: {known}")
    values = [(record[column], job) for record, job in zip(records, jobs)]
    known_values = [
        (_natural(v) if isinstance(v, str) else v, job) for v, job in values if v is not None and v == v
    ]
    ordered = [job for _, job in sorted(known_values, key=lambda each: each[0], reverse=reverse)]
    return ordered + [job for value, job in values if value is None or value != value]


def run_section(title: str, noun: str, jobs: Sequence[ListedJob], width: int, first: str = "") -> Section:
    """The table of the runs. It has as many figures of merit as fit into `width`, beginning with `first`."""
    every = [job.figures for job in jobs]
    columns: dict[tuple[str, str], list[Cell]] = {("", noun): [job.id for job in jobs]}
    columns["", "Ending"] = [outcome(job) for job in jobs]
    for key, name in zip(_SIZES, ("Nodes", "Cores", "GPUs")):
        if len({getattr(each, key) for each in every} - {None}) > 1:
            columns["", name] = [Quantity(getattr(each, key), "count") for each in every]
    columns["", "Duration"] = [each.quantity("seconds") for each in every]
    for unit in sorted({each.rate_unit for each in every if each.rate and each.rate_unit}):
        columns[unit.capitalize(), "a second"] = [
            Quantity(each.rate if each.rate_unit == unit else None, "rate") for each in every
        ]
    findings: list[Cell] = [each.finding_rule or "" for each in every]
    last = {("Worst", "finding"): findings} if any(findings) else {}
    names, shown = sorted(_merit_names(jobs), key=lambda name: name != first), 0
    for name in names:
        cells: list[Cell] = [
            "NaN" if each.merits.get(name, 0) is None else Quantity(each.merits.get(name), "merit")
            for each in every
        ]
        column = {
            (
                f"Last{' ' * shown}",
                name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...",
            ): cells
        }
        if shown and _width({**columns, **column, **last}) > width:
            break
        columns, shown = {**columns, **column}, shown + 1
    columns |= last
    rows = [Row(list(cells), remark=each.cause or "") for each, *cells in zip(every, *columns.values())]
    lines = [f"There are {len(names) - shown:,} more figures of merit. 'jobs --csv' has them all."] * (
        shown < len(names)
    )
    return Section(title, Table([(upper.strip(), lower) for upper, lower in columns], rows), lines)


def _width(columns: dict[tuple[str, str], list[Cell]]) -> int:
    return sum(
        2 + max(len(str(each).strip()) for each in (*heading, *cells)) for heading, cells in columns.items()
    )
