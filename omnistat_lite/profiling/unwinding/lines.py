"""Finds the source line of an address, and the calls that were inlined there, in a file's debug data."""

from __future__ import annotations

import bisect
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import CFUNCTYPE, byref, c_int, c_uint64, c_void_p

from omnistat_lite.profiling.unwinding import Names
from omnistat_lite.profiling.unwinding.libdw import Attribute, Die

_INLINED, _BLOCK = 0x1D, 0x0B
_FOLDER, _CALL_FILE, _CALL_LINE, _LINKAGE_NAME, _OLD_LINKAGE_NAME = 0x1B, 0x58, 0x59, 0x6E, 0x2007
_MOST_CHARACTERS = 400

Entry = ctypes.Array[c_void_p]


def text(name: bytes | None) -> str:
    return (name or b"")[:_MOST_CHARACTERS].decode(errors="replace")


class _Spans:
    """Some entries of the debug data, by the addresses of their code."""

    def __init__(self, dw: ctypes.CDLL) -> None:
        self._dw, self._spans = dw, list[tuple[int, int, bytes]]()

    def add(self, entry: int, _: int = 0) -> int:
        base, start, end, place = c_uint64(), c_uint64(), c_uint64(), 0
        while (place := self._dw.dwarf_ranges(entry, place, byref(base), byref(start), byref(end))) > 0:
            if start.value:  # or else the linker has dropped it
                bisect.insort(
                    self._spans, (start.value, end.value, ctypes.string_at(entry, ctypes.sizeof(Die)))
                )
        return 0

    def at(self, address: int) -> Entry | None:
        place = bisect.bisect_left(self._spans, (address + 1,)) - 1
        found = place >= 0 and address < self._spans[place][1]
        return Die.from_buffer_copy(self._spans[place][2]) if found else None


class DebugData:
    """The debug data of one file."""

    def __init__(self, dw: ctypes.CDLL, module: int) -> None:
        self._dw, self._module, self._bias = dw, module, c_uint64()
        self._dwarf = dw.dwfl_module_getdwarf(module, byref(self._bias))
        self._functions: dict[int, _Spans] = {}  # by compile unit

    def __bool__(self) -> bool:
        return bool(self._dwarf)

    @functools.cached_property
    def _units(self) -> _Spans:
        """The compile units, for the compilers that write no index of them, such as Clang."""
        units, unit = _Spans(self._dw), None
        while unit := self._dw.dwfl_module_nextcu(self._module, unit, byref(c_uint64())):
            units.add(unit)
        return units

    def names_at(self, address: int, needs_source: bool) -> Names:
        """Gives nothing where there are no lines, or where a source file is needed and does not exist."""
        dw, address, indexed = self._dw, (address - self._bias.value) % (1 << 64), Die()
        unit = indexed if dw.dwarf_addrdie(self._dwarf, address, indexed) else self._units.at(address)
        if not unit or (needs_source and not os.path.exists(self._path(unit, dw.dwarf_diename(unit)))):
            return ()
        row, line = dw.dwarf_getsrc_die(unit, address), c_int()
        if not row or not (scopes := list(self._scopes(unit, address))):
            return ()
        dw.dwarf_lineno(row, byref(line))
        places = [
            *(self._call_site(unit, each) for each in scopes[1:]),
            (dw.dwarf_linesrc(row, None, None), line.value),
        ]
        names = []
        for scope, (file, number) in zip(scopes, places):
            if not number:  # code that the compiler has merged from several lines
                file, number = (
                    dw.dwarf_decl_file(scope),
                    0 if dw.dwarf_decl_line(scope, byref(line)) else line.value,
                )
            names.append((self._name(scope), self._path(unit, file), number))
        return tuple(names)

    def _scopes(self, unit: Entry, address: int) -> Iterator[Entry]:
        """Yields the function at an address, and then each that is inlined in the one before.

        libdw's own dwarf_getscopes does not look inside namespaces and Fortran's modules.
        """
        dw, key = self._dw, self._dw.dwarf_dieoffset(unit)
        if key not in self._functions:
            self._functions[key] = _Spans(dw)
            dw.dwarf_getfuncs(unit, CFUNCTYPE(c_int, c_void_p, c_void_p)(self._functions[key].add), None, 0)
        scope = self._functions[key].at(address)
        while scope:
            if dw.dwarf_tag(scope) != _BLOCK:
                yield scope
            scope = self._inner_scope(scope, address)

    def _inner_scope(self, scope: Entry, address: int) -> Entry | None:
        dw, child = self._dw, Die()
        failed = dw.dwarf_child(scope, child)
        while not failed:
            if dw.dwarf_tag(child) in (_INLINED, _BLOCK) and dw.dwarf_haspc(child, address) > 0:
                return child
            failed = dw.dwarf_siblingof(child, child)
        return None

    def _call_site(self, unit: Entry, inlined: Entry) -> tuple[bytes | None, int]:
        files, file, line, attribute = c_void_p(), c_uint64(), c_uint64(), Attribute()
        self._dw.dwarf_getsrcfiles(unit, byref(files), None)
        for name, value in ((_CALL_FILE, file), (_CALL_LINE, line)):
            self._dw.dwarf_formudata(self._dw.dwarf_attr_integrate(inlined, name, attribute), byref(value))
        return self._dw.dwarf_filesrc(files, file.value, None, None), line.value

    def _string(self, entry: Entry, name: int) -> bytes | None:
        attribute = Attribute()
        found: bytes | None = self._dw.dwarf_formstring(self._dw.dwarf_attr_integrate(entry, name, attribute))
        return found

    def _name(self, scope: Entry) -> str:
        """C++'s mangled name also tells the class, and gfortran's the module. Others are best left plain."""
        linked = self._string(scope, _LINKAGE_NAME) or self._string(scope, _OLD_LINKAGE_NAME) or b""
        return text(
            linked if linked.startswith(b"_Z") or b"_MOD_" in linked else self._dw.dwarf_diename(scope)
        )

    def _path(self, unit: Entry, file: bytes | None) -> str:
        path = os.path.normpath(os.path.join(self._string(unit, _FOLDER) or b"", file or b"?"))
        return text(path[-_MOST_CHARACTERS:])
