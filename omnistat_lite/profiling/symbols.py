"""Names the library and function at an address of a process, from its map and the ELF symbol tables.

The libraries for reading ELF take more memory than the whole collector may hold.
"""

from __future__ import annotations

import bisect
import contextlib
import os
import re
import struct
from array import array
from collections.abc import Iterator
from typing import BinaryIO

from omnistat_lite.journal.profile import Frame
from omnistat_lite.process import uptime

MAX_SYMBOLS_PER_FILE, MAX_SYMBOLS = 60_000, 200_000
_MAX_NAMES, _NAME_BYTES = 2000, 400
_CODE = re.compile(rb"(?m)^(\w+)-(\w+) ..x. (\w+) (\S+ \d+) *(.*)$")
_SYMBOL = struct.Struct("<IBBHQQ")
_SECTION, _SEGMENT = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IIQQQQQQ")
_SYMTAB, _DYNSYM, _LOAD, _FUNCTION = 2, 11, 1, 2
_INDEX_BITS = 20
_RECHECK_SECONDS = 0.5


class SymbolTable:
    """The function names of one file.

    Only the functions' addresses are held, and each name is read when it is first wanted.
    """

    def __init__(self, path: str, room: int) -> None:
        self.keys = array("Q")  # each function's address, and then its place in the table
        with contextlib.suppress(OSError, struct.error, LookupError, OverflowError), open(path, "rb") as file:
            self._version = _version(file)
            self._load(file, min(room, MAX_SYMBOLS_PER_FILE))

    def _load(self, file: BinaryIO, room: int) -> None:
        head = file.read(64)
        if not head.startswith(b"\x7fELF\x02\x01"):
            return
        segments_at, sections_at, segments, sections = struct.unpack("<32xQQ8xH2xH2x", head)
        self._loads = [each for each in _records(file, _SEGMENT, segments_at, segments) if each[0] == _LOAD]
        headers = list(_records(file, _SECTION, sections_at, sections))
        tables = [h for h in headers if h[1] in (_SYMTAB, _DYNSYM) and h[5] // _SYMBOL.size <= room]
        if table := min(tables, key=lambda header: header[1], default=None):
            self._table_at, self._names_at = table[4], headers[table[6]][4]
            symbols = enumerate(_records(file, _SYMBOL, table[4], table[5] // _SYMBOL.size))
            self.keys = array(
                "Q", sorted(s[4] << _INDEX_BITS | i for i, s in symbols if s[1] & 15 == _FUNCTION and s[5])
            )

    def candidate(self, offset: int) -> tuple[int, int] | None:
        """The last function that begins before this place in the file, and how far before."""
        for _, _, start, address, _, size, _, _ in self._loads if self.keys else ():
            if start <= offset < start + size:
                address += offset - start
                if place := bisect.bisect_left(self.keys, (address + 1) << _INDEX_BITS):
                    return place - 1, address - (self.keys[place - 1] >> _INDEX_BITS)
        return None

    def function(self, path: str, place: int) -> tuple[str, int]:
        """The plainest name of the function at this place, and its size."""
        address, found = self.keys[place] >> _INDEX_BITS, []
        with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
            for key in self.keys[max(place - 7, 0) : place + 1] if _version(file) == self._version else ():
                if key >> _INDEX_BITS == address:
                    at = self._table_at + _SYMBOL.size * (key % (1 << _INDEX_BITS))
                    name_at, *_, size = _SYMBOL.unpack(os.pread(file.fileno(), _SYMBOL.size, at))
                    name = os.pread(file.fileno(), _NAME_BYTES, self._names_at + name_at)
                    found.append((re.split(b"[\0@]", name)[0].decode(errors="replace"), size))
        return min(found, key=lambda each: len(each[0]), default=("", 0))


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_mtime_ns


def _records(file: BinaryIO, form: struct.Struct, start: int, count: int) -> Iterator[tuple[int, ...]]:
    file.seek(start)
    for done in range(0, count, 1024):
        yield from form.iter_unpack(file.read(form.size * min(count - done, 1024)))


class CodeMap:
    """Where one process has its code."""

    def __init__(self, pid: int, files: list[tuple[bytes, str]]) -> None:
        self.pid, self.read_at = pid, uptime()
        self.starts, self.ends, self.offsets, self.files = array("Q"), array("Q"), array("Q"), array("I")
        numbers = {file: number for number, file in enumerate(files)}
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            while lines := maps.readlines(1 << 16):
                for start, end, offset, identity, path in _CODE.findall(b"".join(lines)):
                    if (file := (identity, os.fsdecode(path))) not in numbers:
                        numbers[file] = len(files)
                        files.append(file)
                    for column, value in ((self.starts, start), (self.ends, end), (self.offsets, offset)):
                        column.append(int(value, 16))
                    self.files.append(numbers[file])

    def place_of(self, address: int) -> int | None:
        place = bisect.bisect_right(self.starts, address) - 1
        return place if place >= 0 and address < self.ends[place] else None


class Symbols:
    """What is known of all the processes' files, in bounded memory."""

    def __init__(self) -> None:
        self._files: list[tuple[bytes, str]] = []  # each one's device and inode, and its path
        self._tables: dict[int, SymbolTable] = {}
        self._functions: dict[tuple[int, int], tuple[str, int]] = {}

    def map_of(self, pid: int) -> CodeMap:
        return CodeMap(pid, self._files)

    def libraries(self, code: CodeMap) -> list[str]:
        return [os.path.basename(self._files[number][1]) for number in code.files]

    def is_stale(self, code: CodeMap, addresses: list[int]) -> bool:
        return uptime() - code.read_at > _RECHECK_SECONDS and None in map(code.place_of, addresses)

    def frame(self, code: CodeMap, address: int) -> Frame:
        if (place := code.place_of(address)) is None:
            return Frame("")
        number = code.files[place]
        path = self._files[number][1]
        if not path.startswith("/"):
            return Frame("", path)
        seen_as = f"/proc/{code.pid}/root{path}"  # it may be in a container
        if number not in self._tables:
            loaded = sum(len(table.keys) for table in self._tables.values())
            self._tables[number] = SymbolTable(seen_as, MAX_SYMBOLS - loaded)
        table = self._tables[number]
        if not (candidate := table.candidate(address - code.starts[place] + code.offsets[place])):
            return Frame("", path)
        if (key := (number, candidate[0])) not in self._functions:
            if len(self._functions) >= _MAX_NAMES:
                self._functions.clear()
            self._functions[key] = table.function(seen_as, candidate[0])
        name, size = self._functions[key]
        return Frame(name if candidate[1] < size else "", path)
