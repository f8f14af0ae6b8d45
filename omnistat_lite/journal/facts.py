"""The block that keeps a copy of a job's facts in its journal."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from omnistat_lite.journal.block import MALFORMED, UNINDEXED, Block, Table
from omnistat_lite.journal.segment import new_writer_id

_FACTS_WRITER = 1 << 59  # a bit of a writer's id, so that a reader need not unpack other blocks
_FACTS = f"{UNINDEXED}facts"


def pack_facts(labels: dict[str, str], time_ms: int, text: str) -> Block:
    table = Table((_FACTS, UNINDEXED + text), [time_ms], [0, 0])
    return Block.pack(new_writer_id() | _FACTS_WRITER, time_ms, labels, [table])


def facts_in(blocks: Iterable[Block]) -> list[str]:
    """The texts of those that hold facts, newest first."""
    texts = []
    for block in sorted((each for each in blocks if each.writer & _FACTS_WRITER), key=lambda b: -b.stamp):
        with contextlib.suppress(*MALFORMED):
            _, (table,) = block.unpack()
            texts.append(table.series[1].removeprefix(UNINDEXED))
    return texts
