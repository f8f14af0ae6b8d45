"""One block of the journal, as bytes and as Prometheus text."""

from __future__ import annotations

import functools
import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError

FORMAT = 1
MAGIC = b"\x89OLJ"
MAX_PAYLOAD_BYTES = 16 << 20  # packed or unpacked
UNINDEXED = "#"  # begins the series of a table that only the journal keeps
UPTIME = f"{UNINDEXED}uptime"  # seconds since the node booted, which is how profilers tell the time
HEADER = struct.Struct("<4sIBQqI")  # magic, CRC-32 of all that follows, format, writer, stamp, length
_CHECKED_FROM = 8
_ZLIB_HEADER = b"\x78\x9c"
_REMEMBERED_TABLES = 64
_PIECE_CHARACTERS = 1 << 16
_LONG_HEAD_BYTES = 1 << 17  # no longer one is remembered
# What decoding raises for a block whose checksum holds, but that no release wrote
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error, zlib.error)

Labels = tuple[tuple[str, str], ...]  # those that all of a block's series have


@dataclass
class Table:
    """Series that were sampled together. An event is a table of one series."""

    series: tuple[str, ...]
    times: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)  # row after row

    @property
    def indexed(self) -> bool:
        return not (self.series and self.series[0].startswith(UNINDEXED))

    def names_as_json(self) -> bytes:
        """The series' names as JSON.

        The names of an unindexed table may be huge and never come again, so those are not remembered.
        """
        return (names_as_json if self.indexed else names_as_json.__wrapped__)(self.series)


class Block(NamedTuple):
    """A block as stored. `writer` and `stamp` name it, whichever file or pipe it came through."""

    writer: int
    stamp: int  # its newest sample's time, raised where needed to pass the writer's previous block
    data: bytes

    @classmethod
    def pack(cls, writer: int, stamp: int, labels: dict[str, str], tables: list[Table]) -> Block:
        described = b",".join([b"[%s,%d]" % (table.names_as_json(), len(table.times)) for table in tables])
        head = b'{"labels":%s,"tables":[%s]}\n' % (_labels_as_json(tuple(labels.items())), described)
        numbers = b"".join(
            [
                struct.pack(f"<{len(each.times)}q{len(each.values)}d", *each.times, *each.values)
                for each in tables
            ]
        )
        payload = _compressed(head, numbers)
        checked = HEADER.pack(MAGIC, 0, FORMAT, writer, stamp, len(payload))[_CHECKED_FROM:] + payload
        return cls(writer, stamp, MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked)

    @classmethod
    def verify(cls, data: bytes) -> Block | None:
        """The block that `data` is, or None if it is damaged."""
        if len(data) < HEADER.size:
            return None
        magic, checksum, version, writer, stamp, length = HEADER.unpack_from(data)
        if (
            magic != MAGIC
            or len(data) != HEADER.size + length
            or zlib.crc32(data[_CHECKED_FROM:]) != checksum
        ):
            return None
        if version > FORMAT:
            raise OmnistatError(
                f"this journal has format {version}, from a later release. Upgrade omnistat-lite."
            )
        return cls(writer, stamp, data)

    def packed_tables(self) -> tuple[Labels, list[tuple[tuple[str, ...], bytes, bytes]]]:
        """The block's labels, and each table's series, times and values, which stay as they are stored."""
        payload = zlib.decompressobj().decompress(self.data[HEADER.size :], MAX_PAYLOAD_BYTES)
        offset = payload.index(b"\n") + 1
        parse = _parsed_head if offset < _LONG_HEAD_BYTES else _parsed_head.__wrapped__
        labels, shapes = parse(payload[:offset])
        tables = []
        for series, rows in shapes:
            middle, end = offset + 8 * rows, offset + 8 * rows * (1 + len(series))
            if not offset <= end <= len(payload):
                raise ValueError("the block is shorter than its head says")
            tables.append((series, payload[offset:middle], payload[middle:end]))
            offset = end
        return labels, tables

    def opening(self, size: int) -> bytes:
        """The first bytes of its payload."""
        return zlib.decompressobj().decompress(self.data[HEADER.size :], size)

    def unpack(self) -> tuple[dict[str, str], list[Table]]:
        labels, tables = self.packed_tables()
        return dict(labels), [
            Table(series, _unpacked("q", times), _unpacked("d", values)) for series, times, values in tables
        ]

    def exposition(self) -> str:
        """The block as Prometheus text: every sample with its time, and then a receipt.

        By the receipt an index knows that it holds this block.
        Scrapes and imports both use this, so they yield the very same series. It is written out here
        because prometheus_client is twenty times dearer and can shift a timestamp by a millisecond.
        A block that only the journal keeps has no text.
        """
        return "".join(self.exposition_pieces())

    def exposition_pieces(self) -> Iterator[str]:
        """That text in pieces of whole lines. At short intervals the whole is many megabytes."""
        labels, tables = self.unpack()
        if not any(table.indexed for table in tables):
            return
        shared = metrics.label_text(labels)
        texts, size, count = [], 0, 0
        for table in tables:
            if table.indexed and (width := len(table.series)):
                form, values = _row_form(table.series, shared), tuple(table.values)
                count += len(values)
                for row, time in enumerate(table.times):
                    texts.append((form % values[row * width : (row + 1) * width]).replace("\n", f" {time}\n"))
                    if (size := size + len(texts[-1])) > _PIECE_CHARACTERS:
                        yield "".join(texts)
                        texts, size = [], 0
        receipt = metrics.RECEIPT.series(**labels, segment=f"{self.writer:x}")
        yield "".join([*texts, f"{receipt} {count} {self.stamp}\n"])


@functools.lru_cache(8)
def _parsed_head(head: bytes) -> tuple[Labels, list[tuple[tuple[str, ...], int]]]:
    contents = json.loads(head)
    labels = tuple((key, str(value)) for key, value in contents["labels"].items())
    return labels, [(tuple(map(str, series)), rows) for series, rows in contents["tables"]]


def _unpacked(kind: str, numbers: bytes) -> list[Any]:
    return list(struct.unpack(f"<{len(numbers) // 8}{kind}", numbers))


@functools.lru_cache(_REMEMBERED_TABLES)
def _row_form(series: tuple[str, ...], shared: str) -> str:
    names = (f"{each[:-1]},{shared}}}" if each.endswith("}") else f"{each}{{{shared}}}" for each in series)
    return "".join(f"{name.replace('%', '%%')} %r\n" for name in names)


@functools.lru_cache(_REMEMBERED_TABLES)
def names_as_json(series: tuple[str, ...]) -> bytes:
    return json.dumps(series, separators=(",", ":")).encode()


@functools.lru_cache(4)
def _labels_as_json(labels: Labels) -> bytes:
    return json.dumps(dict(labels), separators=(",", ":")).encode()


@functools.lru_cache(8)
def _deflated_head(head: bytes) -> tuple[bytes, int]:
    packer = zlib.compressobj(6, wbits=-15)
    return packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH), zlib.adler32(head)


def _compressed(head: bytes, numbers: bytes) -> bytes:
    """A block's payload as one zlib stream.

    The head is most of a block and seldom changes, so it is deflated once.
    """
    deflated, checksum = (_deflated_head if len(head) < _LONG_HEAD_BYTES else _deflated_head.__wrapped__)(
        head
    )
    packer = zlib.compressobj(3, wbits=-12, memLevel=4)  # larger tables would cost more to clear than to use
    ending = struct.pack(">I", zlib.adler32(numbers, checksum))
    return b"".join([_ZLIB_HEADER, deflated, packer.compress(numbers), packer.flush(), ending])


class Packer:
    """Makes one writer's blocks."""

    def __init__(self, writer: int) -> None:
        self._writer = writer
        self._stamp = 0

    def pack(self, labels: dict[str, str], tables: list[Table]) -> Block:
        self._stamp = max(self._stamp + 1, *(table.times[-1] for table in tables))
        return Block.pack(self._writer, self._stamp, labels, tables)
