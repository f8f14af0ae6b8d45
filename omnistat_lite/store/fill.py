"""Gives a VictoriaMetrics the journal blocks that it lacks, whatever made it miss them."""

from __future__ import annotations

import bisect
import contextlib
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.journal.block import MALFORMED, Block
from omnistat_lite.journal.segment import list_segments, read_with_damage_noted
from omnistat_lite.store.client import Client

_REQUEST_CHARACTERS = 4 << 20
_VISIBLE_SECONDS = 20.0

Progress = Callable[[int, int], None]


class NotStored(OmnistatError):
    """The server took an import, and does not show it."""


class Receipts:
    """Which blocks a server holds."""

    def __init__(self, client: Client, writers: Iterable[int] = ()) -> None:
        client.flush()
        self._stamps: dict[int, array[int]] = defaultdict(lambda: array("q"))
        name = f'__name__="{metrics.RECEIPT.name}"'
        for samples in client.export([f'{name},segment="{writer:x}"' for writer in writers] or [name]):
            writer = int(samples.labels["segment"], 16)
            self._stamps[writer] = array("q", sorted([*self._stamps[writer], *samples.times]))

    def cover(self, writer: int, stamp: int) -> bool:
        stamps = self._stamps[writer]
        index = bisect.bisect_left(stamps, stamp)
        return index < len(stamps) and stamps[index] == stamp


def fill(
    client: Client,
    journals: Sequence[Path],
    seconds: float = 1e9,
    progress: Progress | None = None,
    also: Sequence[Block] = (),
) -> int:
    """Import the blocks that the server lacks, and return how many.

    It stops after `seconds`, and a later call does the rest.
    """
    deadline = time.monotonic() + seconds
    receipts = Receipts(client)
    segments = [segment for journal in journals for segment in list_segments(journal)]
    newest: dict[int, int] = {}
    texts: list[str] = []
    missing = size = 0
    for done, segment in enumerate(segments, 1):
        for block, text in _missing(segment, receipts):
            missing += 1
            newest[block.writer] = block.stamp
            texts.append(text)
            size += len(text)
            if size > _REQUEST_CHARACTERS:
                client.import_text("".join(texts))
                texts, size = [], 0
                if time.monotonic() > deadline:
                    return missing
        if time.monotonic() > deadline:
            break
        if progress:
            progress(done, len(segments))
    for block in also:
        if not receipts.cover(block.writer, block.stamp):
            missing += 1
            newest[block.writer] = block.stamp
            texts.append(block.exposition())
    if texts:
        client.import_text("".join(texts))
    if newest:
        await_visible(client, newest)
    return missing


def lacks_blocks(client: Client, journals: Sequence[Path], also: Sequence[Block]) -> bool:
    receipts = Receipts(client)
    return not all(receipts.cover(block.writer, block.stamp) for block in also) or any(
        any(_missing(segment, receipts)) for journal in journals for segment in list_segments(journal)
    )


def _missing(segment: Path, receipts: Receipts) -> Iterator[tuple[Block, str]]:
    try:
        for block in read_with_damage_noted(segment):
            if not receipts.cover(block.writer, block.stamp):
                with contextlib.suppress(*MALFORMED):
                    if text := block.exposition():
                        yield block, text
    except OSError as error:
        raise OmnistatError(
            f"cannot read the journal ({describe(error)}). Ask its owner for access."
        ) from None


def await_visible(client: Client, newest: dict[int, int]) -> None:
    """Wait until the server shows these blocks.

    An import is acknowledged before it is stored, and even when it is dropped.
    """
    deadline = time.monotonic() + _VISIBLE_SECONDS
    while True:
        receipts = Receipts(client)
        if all(receipts.cover(writer, stamp) for writer, stamp in newest.items()):
            return
        if time.monotonic() > deadline:
            raise NotStored(
                "VictoriaMetrics did not store the journal's samples. "
                "It drops those over two days ahead, so check this machine's clock."
            )
        time.sleep(client.poll_seconds)
