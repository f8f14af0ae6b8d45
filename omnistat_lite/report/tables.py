"""A report's tables, whose cells hold numbers and units. One that is too long to read is summed up."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar, Union

from omnistat_lite.analysis.figures import Figure
from omnistat_lite.analysis.units import Quantity

T = TypeVar("T")
Cell = Union[str, Quantity]


@dataclass
class Row:
    """One row of a table."""

    cells: list[Cell]  # a name, then figures
    bar: float | None = None  # the first figure as a share of what it could have been
    strong: bool = False
    parts: dict[int, float] = field(default_factory=dict)  # of a stacked bar: each figure's colour and share
    owners: list[str] = field(default_factory=list)  # in a row of extremes, whose each figure is
    remark: str = ""  # a line beneath it

    @property
    def texts(self) -> list[str]:
        return [str(cell) for cell in self.cells]


@dataclass
class Table:
    """A table's headings and rows."""

    headings: list[tuple[str, str]]  # two lines each
    rows: list[Row]


@dataclass
class Section:
    """A titled part of a report, with a table, some lines, or both."""

    title: str
    table: Table | None = None
    lines: list[str] = field(default_factory=list)  # sentences beneath the table
    is_brief: bool = False  # it may share the first page with the verdict


@dataclass
class Column(Generic[T]):
    """One column of a table, with the way to get its cell for an item."""

    heading: tuple[str, str]
    unit: str
    value: Callable[[T], float | None]
    mark: Callable[[T], str] = lambda item: ""

    def cell(self, item: T) -> Quantity:
        return Quantity(self.value(item), self.unit, self.mark(item))


def two_lines(heading: str) -> tuple[str, str]:
    upper, _, lower = heading.rpartition(" ")
    return upper, lower


def column_of(figure: Figure) -> Column[Any]:
    """Make the column that gives a figure for each node or GPU."""
    return Column(two_lines(figure.heading), figure.unit, figure.part)


def tabulate(
    title: str,
    noun: str,
    items: Sequence[T],
    name: Callable[[T], str],
    columns: Sequence[Column[T]],
    *,
    bar: Callable[[T], float | None] = lambda item: None,
    longest: int = 8,
) -> Section:
    """Give each item a row. Beyond `longest`, give the spread and the extremes of the first column."""

    def row(item: T) -> Row:
        return Row([name(item), *(column.cell(item) for column in columns)], bar(item))

    headings = [("", noun[0].upper() + noun[1:]), *(column.heading for column in columns)]
    if len(items) <= longest:
        return Section(title, Table(headings, [row(item) for item in items]))

    rank = columns[0].value
    ranked = sorted([i for i in items if rank(i) is not None] or items, key=lambda item: rank(item) or 0)
    each = max(3, longest // 4)
    extremes = ranked[:each] + ranked[each:][-each:]
    line = (
        f"The first rows sum up all {len(items):,} {noun}s. The others are the lowest and highest"
        " by the first column. --json lists every one."
    )
    return Section(title, Table(headings, _spread(items, name, columns) + [row(i) for i in extremes]), [line])


def _spread(items: Sequence[T], name: Callable[[T], str], columns: Sequence[Column[T]]) -> list[Row]:
    rows = [Row([label], strong=True) for label in ("Lowest", "Median", "Highest")]
    for column in columns:
        known = [(value, name(item)) for item in items if (value := column.value(item)) is not None]
        low, high = (pick(known, key=lambda each: each[0], default=(None, "")) for pick in (min, max))
        median = statistics.median(value for value, _ in known) if known else None
        for row, (value, owner) in zip(rows, (low, (median, ""), high)):
            row.cells.append(Quantity(value, column.unit, max(map(column.mark, items))))
            row.owners.append(owner if low[0] != high[0] else "")
    return rows


def _is_unmeasured(cell: Cell) -> bool:
    return isinstance(cell, Quantity) and not cell.is_measured


def _is_zero(cell: Cell) -> bool:
    return isinstance(cell, Quantity) and cell.is_zero


def without_blank_columns(table: Table) -> Table:
    """Leave out, without a word, each figure that the first row lacks."""
    return _only(
        table, [i for i, cell in enumerate(table.rows[0].cells) if i < 2 or not _is_unmeasured(cell)]
    )


def _only(table: Table, columns: Sequence[int]) -> Table:
    rows = [
        replace(
            row,
            cells=[row.cells[i] for i in columns],
            owners=row.owners and [row.owners[i - 1] for i in columns[1:]],
        )
        for row in table.rows
    ]
    return Table([table.headings[i] for i in columns], rows)


class _Blank(NamedTuple):
    """A column or row that is left out of a table."""

    why: str
    name: str
    title: str  # of its section


def _why_blank(cells: Sequence[Cell]) -> str | None:
    return (
        "Zero" if all(map(_is_zero, cells)) else "Not measured" if all(map(_is_unmeasured, cells)) else None
    )


def _names(table: Table) -> list[str]:
    return [" ".join(filter(None, heading)).replace("- ", "") for heading in table.headings]


def _trimmed(section: Section) -> tuple[Section, list[_Blank]]:
    table = section.table
    if not table or not table.rows or table.rows[0].parts:
        return section, []
    blanks, columns, rows = [], [], []
    for place, name in enumerate(_names(table)):
        why = _why_blank([row.cells[place] for row in table.rows])
        # A first column of zeros is what the reader is looking for.
        if why and not (place == 1 and why == "Zero" and table.rows[0].bar is not None):
            blanks.append(_Blank(why, name, section.title))
        else:
            columns.append(place)
    table = _only(table, columns)
    for row in table.rows if len(columns) > 1 else ():
        if (why := _why_blank(row.cells[1:])) and not row.strong and row.bar is None:
            blanks.append(_Blank(why, str(row.cells[0]), section.title))
        else:
            rows.append(row)
    return replace(section, table=replace(table, rows=rows) if rows else None), blanks


def without_blanks(sections: Sequence[Section], in_tiles: Iterable[str]) -> list[Section]:
    """Leave out the columns and rows that are all zero or all unknown, and add one line that names them.

    A name that a tile or another table does show is given with the table that lacks it.
    """
    trimmed = [_trimmed(section) for section in sections]
    kept = [section for section, _ in trimmed if section.table or section.lines]
    shown = {*in_tiles, *(name for section in kept if section.table for name in _names(section.table))}
    left_out: dict[str, dict[str, None]] = {"Zero": {}, "Not measured": {}}
    for _, blanks in trimmed:
        for why, name, title in blanks:
            left_out[why][f'{name} in "{title}"' if name in shown else name] = None
    if parts := [f"{why}: {', '.join(names)}." for why, names in left_out.items() if names]:
        kept.append(Section("Left out of the tables", lines=[" ".join(parts)]))
    return kept
