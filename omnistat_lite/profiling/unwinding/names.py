"""Names the addresses of one file, and remembers them for the next child."""

from __future__ import annotations

import bisect
import ctypes
import functools
import marshal
import zlib
from ctypes import byref, c_uint64

from omnistat_lite.profiling.unwinding import LINES_WITH_SOURCE, Names
from omnistat_lite.profiling.unwinding.lines import DebugData, text

_LARGE_TABLE = 50_000  # symbols; libdw goes through all of them for each address, at 30 nanoseconds each
_MOST_REMEMBERED = 3000


class FileNames:
    """The functions and lines of one file. `version` is None for a file that can no longer be read."""

    def __init__(self, dw: ctypes.CDLL, module: int, version: int | None, lines: int, memo: bytes) -> None:
        self._dw, self._module, self._readable, self._wanted_lines = dw, module, version is not None, lines
        self._functions: list[tuple[int, int, str]] = []  # starts, ends and names
        self._lines: dict[int, Names] = {}
        self._version, self.has_news = version, False
        if memo and version in (None, (known := marshal.loads(zlib.decompress(memo)))[0]):
            self._version, self._functions, self._lines = known

    def memo(self) -> bytes:
        if len(self._functions) + len(self._lines) > _MOST_REMEMBERED:
            return b""
        return zlib.compress(marshal.dumps((self._version, self._functions, self._lines)), 1)

    def names(self, address: int) -> Names:
        return self._lines.get(address) or ((self._function(address) or "", "", 0),)

    def _function(self, address: int) -> str | None:
        place = bisect.bisect_left(self._functions, (address + 1,)) - 1
        return self._functions[place][2] if place >= 0 and address < self._functions[place][1] else None

    def find_function(self, address: int, however_slow: bool) -> None:
        if not self._readable or self._function(address) is not None:
            return
        if however_slow or self._dw.dwfl_module_getsymtab(self._module) < _LARGE_TABLE:
            offset, symbol = c_uint64(), (c_uint64 * 3)()
            name = self._dw.dwfl_module_addrinfo(
                self._module, address, byref(offset), symbol, None, None, None
            )
            start, size = address - offset.value, symbol[2]
            found = name and offset.value < size
            entry = (
                (start, start + size, text(name.partition(b"@")[0])) if found else (address, address + 1, "")
            )
            bisect.insort(self._functions, entry)
            self.has_news = True

    @functools.cached_property
    def _debug_data(self) -> DebugData:
        return DebugData(self._dw, self._module)

    def find_lines(self, address: int) -> None:
        if self._readable and self._wanted_lines and address not in self._lines and self._debug_data:
            self._lines[address] = self._debug_data.names_at(address, self._wanted_lines == LINES_WITH_SOURCE)
            self.has_news = True
