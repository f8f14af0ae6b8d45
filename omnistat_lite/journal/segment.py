"""A segment: one file of blocks, with one writer."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from omnistat_lite import metrics
from omnistat_lite.journal.block import HEADER, MAGIC, MALFORMED, MAX_PAYLOAD_BYTES, Block, Table

SUFFIX = ".journal"
FORWARDED = ("supervisor.", "fallback.")  # these begin the names of files that hold many writers' blocks
DAMAGED = "a block of the journal is damaged"
_NOTE_WRITER = 1 << 63  # a bit that no real writer's id has
_SEARCH_BYTES = 1 << 16


def new_writer_id() -> int:
    return int.from_bytes(os.urandom(6), "big")


def file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:64]


class SegmentWriter:
    """The writer of one segment.

    It creates its file with the first block. The folder must exist: where it does not, it is not shared.
    """

    def __init__(self, folder: Path, name: str, writer: int) -> None:
        self.path = folder / f"{file_name(name)}.{writer:012x}{SUFFIX}"
        self._descriptor: int | None = None
        self._size = 0

    def append(self, block: Block) -> None:
        """Write a block. After an OSError part of the block may be there. Readers step over it."""
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        data = block.data
        while data:
            written = os.write(self._descriptor, data)
            self._size, data = self._size + written, data[written:]

    def confirm(self) -> None:
        """Raises if the file system has refused anything that it had seemed to accept."""
        if self._descriptor is None:
            return
        try:
            confirm(self._descriptor)
        finally:
            expected, self._size = self._size, os.fstat(self._descriptor).st_size
        # A refusal may be told only once, and so to a child of ours that closed the file as it started.
        if self._size < expected:
            raise OSError(errno.EIO, "the file is shorter than what was written to it")

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)  # which is when NFS shows the rest to other hosts


def confirm(descriptor: int) -> None:
    """Has the file system store what was written. Some tell of a failure at fsync, and some at any close."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # it has no fsync
            raise
    os.close(os.dup(descriptor))


def list_segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if path.is_file())


def sizes_by_node(folder: Path, nodes: list[str]) -> dict[str, int]:
    """The bytes that these nodes' collectors have written themselves."""
    by_name, sizes = {file_name(node): node for node in nodes}, dict.fromkeys(nodes, 0)
    for path in folder.glob(f"*{SUFFIX}"):
        if node := by_name.get(path.stem.rpartition(".")[0]):
            with path.open("rb") as file:  # at which NFS asks its server, as it need not for a stat
                sizes[node] += os.fstat(file.fileno()).st_size
    return sizes


def read_segment(path: Path, read_up_to: dict[Path, int] | None = None) -> Iterator[Block | None]:
    """The blocks in order, with one None for each stretch of bytes that is not a whole block.

    With `read_up_to`, it goes on from the last block that was taken, and notes there how far it has come.
    """
    read_up_to = {} if read_up_to is None else read_up_to
    with path.open("rb") as file:
        file.seek(read_up_to.get(path, 0))
        for block in read_blocks(file):
            yield block
            if block:
                read_up_to[path] = file.tell()


def read_blocks(file: BinaryIO) -> Iterator[Block | None]:
    """The blocks from where `file` stands. After each whole block it stands at that block's end."""
    damaged = False
    while data := file.read(HEADER.size):
        start = file.tell() - len(data)
        if len(data) == HEADER.size and data.startswith(MAGIC):
            length = HEADER.unpack(data)[-1]
            data += file.read(length if length <= MAX_PAYLOAD_BYTES else 0)
        block = Block.verify(data)
        if block or not damaged:
            yield block
        damaged = block is None
        if damaged:
            _seek_magic(file, start + 1)


def read_with_damage_noted(segment: Path, read_up_to: dict[Path, int] | None = None) -> Iterator[Block]:
    """A segment's blocks. Damage becomes a block with one event, so that the gap has its reason."""
    previous: Block | None = None
    damaged = False
    for block in read_segment(segment, read_up_to):
        if block:
            if damaged:
                yield from _damage_note(previous or block, after=previous is not None)
            yield block
        previous, damaged = block or previous, block is None
    if damaged and previous:
        yield from _damage_note(previous, after=True)


def _damage_note(neighbour: Block, after: bool) -> Iterator[Block]:
    with contextlib.suppress(*MALFORMED):
        labels, tables = neighbour.unpack()
        time_ms = neighbour.stamp + 1 if after else min(table.times[0] for table in tables)
        event = Table((metrics.GAP.series(reason=DAMAGED),), [time_ms], [1])
        if any(table.indexed for table in tables):  # other blocks lack labels that a sample needs
            yield Block.pack(neighbour.writer | _NOTE_WRITER, time_ms, labels, [event])


def _seek_magic(file: BinaryIO, position: int) -> None:
    while True:
        file.seek(position)
        chunk = file.read(_SEARCH_BYTES)
        found = chunk.find(MAGIC)
        if found >= 0:
            file.seek(position + found)
        if found >= 0 or len(chunk) < _SEARCH_BYTES:
            return
        position += len(chunk) - len(MAGIC)
