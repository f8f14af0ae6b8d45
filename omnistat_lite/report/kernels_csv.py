"""Every kernel's totals as CSV, from the journals' ledgers."""

from __future__ import annotations

import contextlib
import csv
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from omnistat_lite.errors import OmnistatError, warn
from omnistat_lite.journal.block import MALFORMED
from omnistat_lite.journal.kernels import ledger_entries
from omnistat_lite.journal.segment import list_segments, read_segment
from omnistat_lite.report.query_result import inert


def write_kernels(journals: Iterable[Path], file: TextIO) -> None:
    """Heaviest first. SQLite sums them in a temporary file, since there may be any number."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(("instance", "card", "kernel", "dispatches", "duration_ns"))
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("create table ledger (node, card, kernel, count, ns)")
            database.executemany("insert into ledger values (?, ?, ?, ?, ?)", _entries(journals))
            for *texts, count, duration_ns in database.execute(
                "select node, card, kernel, sum(count), sum(ns) from ledger "
                "group by 1, 2, 3 order by 5 desc, 1, 2, 3"
            ):
                writer.writerow((*map(inert, texts), count, duration_ns))
    except (sqlite3.Error, OverflowError) as error:
        raise OmnistatError(f"cannot sum the kernels ({error}). Check that $TMPDIR has room.") from None


def _entries(journals: Iterable[Path]) -> Iterator[tuple[str, str, str, int, int]]:
    seen: set[tuple[int, int]] = set()  # a block may have come two ways
    for segment in (segment for journal in journals for segment in list_segments(journal)):
        damaged = False
        for block in read_segment(segment):
            damaged = damaged or block is None
            if block and (block.writer, block.stamp) not in seen:
                with contextlib.suppress(*MALFORMED):
                    labels, tables = block.unpack()
                    for card, kernel, count, duration_ns in ledger_entries(tables):
                        seen.add((block.writer, block.stamp))
                        name = kernel.encode(errors="backslashreplace").decode()
                        yield str(labels["instance"]), card, name, count, duration_ns
        if damaged:
            warn(f"{segment} is damaged, so kernels may be missing")
