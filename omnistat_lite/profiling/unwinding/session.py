"""One session of libdw, which knows every file in its slot, and unwinds copies of stacks."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import mmap
import os
import stat
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_int, c_uint64, c_void_p

from omnistat_lite.profiling.unwinding import SLOT_BITS, VDSO, Chain, Copy, FileFacts, Layout

_MOST_FRAMES = 100
_STACK_POINTERS = {"x86_64": 7, "aarch64": 31}  # their numbers in DWARF
_UNSIGNED = (1 << 48) - 1  # Arm may sign a return address in the bits above these
_READ_BY_MAPPING, _VDSO_ADDRESS, _VDSO_BYTES = 8, 33, 1 << 20
_NO_DESCRIPTOR = -1
_P = c_void_p


class _Callbacks:
    """A C structure of callbacks. It holds on to them, since libdw does not."""

    def __init__(self, *callbacks: ctypes._CData) -> None:
        self._callbacks = callbacks
        self.table = (_P * 6)(*(ctypes.cast(each, _P) for each in callbacks))


class Session:
    """The files of some processes, which libdw opens when it first needs them."""

    def __init__(self, dw: ctypes.CDLL, files: dict[int, FileFacts], machine: str) -> None:
        self._dw, self._files, self._stack_pointer = dw, files, _STACK_POINTERS.get(machine, 0)
        self._opened: dict[int, tuple[int, int] | None] = {}
        find_elf = CFUNCTYPE(c_int, _P, _P, _P, c_uint64, _P, POINTER(_P))(self._find_elf)
        # Separate debug files are the system's, or on a server. Neither has the user's own lines.
        self._finders = _Callbacks(find_elf, CFUNCTYPE(c_int)(lambda: _NO_DESCRIPTOR))
        self._dwfl = dw.dwfl_begin(self._finders.table)
        self.modules: dict[int, int] = {
            slot: dw.dwfl_report_module(self._dwfl, b"", slot << SLOT_BITS, (slot + 1 << SLOT_BITS) - 1)
            for slot in files
        }
        dw.dwfl_report_end(self._dwfl, None, None)
        self._readers = _Callbacks(
            CFUNCTYPE(c_int)(lambda: 0),  # there is no next thread,
            CFUNCTYPE(c_bool)(lambda: True),  # and the one that is asked for is there
            CFUNCTYPE(c_bool, _P, c_uint64, POINTER(c_uint64))(self._read_word),
            CFUNCTYPE(c_bool, _P)(self._set_registers),
        )
        self._on_frame = CFUNCTYPE(c_int, _P)(self._take_frame)
        self._attached = False
        self._pc = c_uint64()

    def version_of(self, slot: int) -> int | None:
        """When the file was last written, or None if it is gone or has been replaced."""
        if slot not in self._opened:
            self._opened[slot] = self._open(*self._files[slot][:3])
        opened = self._opened[slot]
        return opened[1] if opened else None

    def _open(self, paths: list[str], inode: int, latest: float) -> tuple[int, int] | None:
        if paths == [VDSO]:  # ours is the same
            locate = ctypes.CDLL(None).getauxval
            locate.restype = _P
            return self._dw.elf_memory(locate(_VDSO_ADDRESS), _VDSO_BYTES), 0
        for path in paths:
            with contextlib.suppress(OSError):
                found = os.stat(path)
                # An overlay file system adds high bits to the number of an inode.
                is_same = (found.st_ino - inode) % (1 << 32) == 0 and found.st_mtime <= latest
                if is_same and stat.S_ISREG(found.st_mode):
                    elf = self._dw.elf_begin(os.open(path, os.O_RDONLY), _READ_BY_MAPPING, None)
                    return elf, found.st_mtime_ns
        return None

    def _find_elf(self, _: int, __: int, ___: int, base: int, ____: int, elf: ctypes._Pointer[_P]) -> int:
        self.version_of(base >> SLOT_BITS)
        if opened := self._opened[base >> SLOT_BITS]:
            elf[0] = opened[0]
        return _NO_DESCRIPTOR

    def unwind(self, copy: Copy, layout: Layout, spool: mmap.mmap | bytes) -> Chain:
        _, pc, self._sp, self._registers, offset, size, self._last_slot, _ = copy
        self._starts, self._ends, self._shifts = (memoryview(each).cast("Q") for each in layout)
        self._words = memoryview(spool)[offset : offset + size - size % 8].cast("Q")
        self._first, self._chain = self._in_slot(pc), list[int]()
        if self._first >> SLOT_BITS not in self.modules:
            return (), False
        if not self._attached:  # libdw takes the architecture from the first file that it can open
            self._attached = self._dw.dwfl_attach_state(self._dwfl, None, 1, self._readers.table, None)
        is_whole = self._dw.dwfl_getthread_frames(self._dwfl, 1, self._on_frame, None) == 0
        return tuple(self._chain or [self._first]), is_whole and len(self._chain) > 1

    def _in_slot(self, word: int) -> int:
        """Moves an address of code to its file's slot, and leaves any other word as it is."""
        address = word & _UNSIGNED
        place = bisect.bisect_right(self._starts, address) - 1
        return address + self._shifts[place] if place >= 0 and address < self._ends[place] else word

    def _read_word(self, _: int, address: int, result: ctypes._Pointer[c_uint64]) -> bool:
        place = (address - self._sp) >> 3
        if 0 <= place < len(self._words):
            result[0] = self._in_slot(self._words[place])
        else:
            result[0] = 0
        # An epilogue has left its saved registers below the stack, and their values are seldom needed.
        return -16 <= place < len(self._words)

    def _set_registers(self, thread: int) -> bool:
        first, values = (0, self._registers) if self._registers else (self._stack_pointer, (self._sp,))
        self._dw.dwfl_thread_state_register_pc(thread, self._first)
        words = (c_uint64 * len(values))(*map(self._in_slot, values))
        return bool(self._dw.dwfl_thread_state_registers(thread, first, len(values), words))

    def _take_frame(self, frame: int) -> int:
        """Returns 1 to stop."""
        self._dw.dwfl_frame_pc(frame, byref(self._pc), None)
        slot = self._pc.value >> SLOT_BITS
        if slot not in self.modules:
            return 1
        self._chain.append(self._pc.value - bool(self._chain))  # a return address lies after its call
        return slot == self._last_slot or len(self._chain) >= _MOST_FRAMES
