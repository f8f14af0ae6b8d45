"""Writes every kernel's totals as CSV."""

from __future__ import annotations

import contextlib
import csv
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from omnistat_lite.analysis.profile import kernel_tables
from omnistat_lite.errors import OmnistatError, warn
from omnistat_lite.journal.block import MALFORMED
from omnistat_lite.journal.kernel_totals import ledger_entries
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.journal.segment import list_segments, read_segment
from omnistat_lite.report.query_result import inert

_Entry = tuple[str, str, str, int, int]  # node, card, kernel, dispatches and nanoseconds


def write_kernels(journals: Sequence[Path], nodes: Iterable[str], file: TextIO) -> None:
    """Writes the heaviest first. SQLite sums them in a temporary file, since there may be any number."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(("instance", "card", "kernel", "dispatches", "duration_ns"))
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("create table ledger (node, card, kernel, count, ns)")
            for node, card, kernel, *figures in itertools.chain(_rows(journals, nodes), _ledgers(journals)):
                name = kernel.encode(errors="backslashreplace").decode()
                database.execute("insert into ledger values (?, ?, ?, ?, ?)", (node, card, name, *figures))
            for *texts, count, duration_ns in database.execute(
                "select node, card, kernel, sum(count), sum(ns) from ledger "
                "group by 1, 2, 3 order by 5 desc, 1, 2, 3"
            ):
                writer.writerow((*map(inert, texts), count, duration_ns))
    except (sqlite3.Error, OverflowError) as error:
        raise OmnistatError(f"cannot sum the kernels ({error}). Check that $TMPDIR has room.") from None


def _rows(journals: Sequence[Path], nodes: Iterable[str]) -> Iterator[_Entry]:
    profiles = ProfileReader(journal.parent for journal in journals)
    for node in nodes:
        for table in kernel_tables(node, profiles.read(node, kernels=True)):
            for gpu, stack, (count, ns) in table.sums(table.samples, table.ns):
                if stack.is_kernel:
                    yield node, gpu.card, stack.frames[0].function, int(count), int(ns)


def _ledgers(journals: Iterable[Path]) -> Iterator[_Entry]:
    """Yields the kernels of an older folder, which has them in its journals."""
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
                        yield str(labels["instance"]), card, kernel, count, duration_ns
        if damaged:
            warn(f"{segment} is damaged, so kernels may be missing")
