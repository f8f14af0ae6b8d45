"""A query's result, which is Prometheus's own `data` object, as a table or CSV."""

from __future__ import annotations

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TextIO

from rich.cells import cell_len

from omnistat_lite.analysis.units import as_time
from omnistat_lite.errors import printable
from omnistat_lite.report.terminal import Terminal, encodable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]Inf", re.IGNORECASE)


@dataclass
class Series:
    """One series of a query's result."""

    labels: dict[str, str]
    points: list[tuple[float, str]]


def series_of(data: Mapping[str, Any]) -> list[Series]:
    """Turn any type of result into a list of series, with node2 before node10."""
    if data["resultType"] in ("scalar", "string"):
        return [Series({}, [data["result"]])]
    found = [Series(r["metric"], r["values"] if "values" in r else [r["value"]]) for r in data["result"]]
    names = label_names(found)

    def order(series: Series) -> list[str]:
        return [re.sub(r"\d+", lambda m: m[0].zfill(20), series.labels.get(name, "")) for name in names]

    return sorted(found, key=order)


def label_names(found: list[Series]) -> list[str]:
    names = {name for series in found for name in series.labels}
    return sorted(names, key=lambda name: (name != "__name__", name != "instance", name))


def shared_labels(found: list[Series]) -> dict[str, str]:
    """Return the labels that tell no series from another."""
    values = {name: {series.labels.get(name, "") for series in found} for name in label_names(found)}
    return {name: seen.pop() for name, seen in values.items() if len(seen) == 1}


def describe_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(value if name == "__name__" else f"{name}={value}" for name, value in labels.items())


def _rows(found: list[Series], names: list[str]) -> list[list[str]]:
    times = {time for series in found for time, _ in series.points}
    iso = {time: as_time(round(1000 * time)).isoformat(timespec="milliseconds") for time in times}
    return [
        [*(series.labels.get(name, "") for name in names), iso[time], value]
        for series in found
        for time, value in series.points
    ]


def print_table(data: Mapping[str, Any], file: TextIO) -> None:
    """Print one line a sample, however wide, so that grep and sort work. Shared labels stand once, above."""
    out, found = Terminal(file), series_of(data)
    if not found:
        out.line(out.text("No series match."))
        return
    shared = shared_labels(found)
    if shared:
        out.paragraph(describe_labels(shared), "dim")
    names = [name for name in label_names(found) if name not in shared]
    rows = [[*names, "time", "value"], *_rows(found, names)]
    rows = [[encodable(printable(cell), file) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    heading, *lines = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths)).rstrip()
        for row in rows
    )
    out.line(out.text(heading, "bold"))
    file.writelines(line + "\n" for line in lines)


def inert(cell: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, so that no spreadsheet runs it."""
    cell = printable(cell)
    return (
        f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell) else cell
    )


def print_csv(data: Mapping[str, Any], file: TextIO) -> None:
    found = series_of(data)
    names = label_names(found)
    rows = [[*names, "time", "value"], *_rows(found, names)]
    csv.writer(file, lineterminator="\n").writerows([encodable(inert(c), file) for c in row] for row in rows)
