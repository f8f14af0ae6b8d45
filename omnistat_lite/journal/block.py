"""One block of the journal, as bytes and as Prometheus text."""

from __future__ import annotations

import json
import struct
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError

FORMAT = 1
MAGIC = b"\x89OLJ"
MAX_PAYLOAD_BYTES = 16 << 20  # packed or unpacked
UNINDEXED = "#"  # begins the series of a table that only the journal keeps
UPTIME = f"{UNINDEXED}uptime"  # seconds since the node booted, which is how profilers tell the time
HEADER = struct.Struct("<4sIBQqI")  # magic, CRC-32 of all that follows, format, writer, stamp, length
_CHECKED_FROM = 8
# What decoding raises for a block whose checksum holds, but that no release wrote
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error, zlib.error)


@dataclass
class Table:
    """Series that were sampled together. An event is a table of one series."""

    series: tuple[str, ...]
    times: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)  # row after row

    @property
    def indexed(self) -> bool:
        return not (self.series and self.series[0].startswith(UNINDEXED))


class Block(NamedTuple):
    """A block as stored. `writer` and `stamp` name it, whichever file or pipe it came through."""

    writer: int
    stamp: int  # its newest sample's time, raised where needed to pass the writer's previous block
    data: bytes

    @classmethod
    def pack(cls, writer: int, stamp: int, labels: dict[str, str], tables: list[Table]) -> Block:
        contents = {"labels": labels, "tables": [[table.series, len(table.times)] for table in tables]}
        parts = [json.dumps(contents, separators=(",", ":")).encode(), b"\n"]
        for table in tables:
            parts.append(
                struct.pack(f"<{len(table.times)}q{len(table.values)}d", *table.times, *table.values)
            )
        payload = zlib.compress(b"".join(parts), 3)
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

    def unpack(self) -> tuple[dict[str, str], list[Table]]:
        payload = zlib.decompressobj().decompress(self.data[HEADER.size :], MAX_PAYLOAD_BYTES)
        offset = payload.index(b"\n") + 1
        contents = json.loads(payload[:offset])
        tables = []
        for series, rows in contents["tables"]:
            numbers = struct.unpack_from(f"<{rows}q{rows * len(series)}d", payload, offset)
            offset += 8 * len(numbers)
            tables.append(Table(tuple(series), list(numbers[:rows]), list(numbers[rows:])))
        return contents["labels"], tables

    def exposition(self) -> str:
        """Every sample with its time, then a receipt, by which an index knows that it holds this block.

        Scrapes and imports both use this, so they yield the very same series. It is written out here
        because prometheus_client is twenty times dearer and can shift a timestamp by a millisecond.
        """
        labels, tables = self.unpack()
        shared = metrics.label_text(labels)
        lines = []
        for table in tables:
            if not table.indexed:
                continue
            width = len(table.series)
            for column, series in enumerate(table.series):
                name = f"{series[:-1]},{shared}}}" if series.endswith("}") else f"{series}{{{shared}}}"
                values = table.values[column::width]
                lines += [f"{name} {value!r} {time}\n" for value, time in zip(values, table.times)]
        receipt = metrics.RECEIPT.series(**labels, segment=f"{self.writer:x}")
        lines.append(f"{receipt} {len(lines)} {self.stamp}\n")
        return "".join(lines)


class Packer:
    """Makes one writer's blocks."""

    def __init__(self, writer: int) -> None:
        self._writer = writer
        self._stamp = 0

    def pack(self, labels: dict[str, str], tables: list[Table]) -> Block:
        self._stamp = max(self._stamp + 1, *(table.times[-1] for table in tables))
        return Block.pack(self._writer, self._stamp, labels, tables)
