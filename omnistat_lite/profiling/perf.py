"""The kernel's perf events, for one thread's user-mode code. They send no signal, and stop nothing."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_SYSCALLS = {"x86_64": 298, "aarch64": 241, "ppc64le": 319, "riscv64": 241}
HARDWARE, SOFTWARE = 0, 1
CYCLES, INSTRUCTIONS = (HARDWARE, 0), (HARDWARE, 1)
CPU_CLOCK, DUMMY = (SOFTWARE, 0), (SOFTWARE, 9)
_DISABLED, _USER_ONLY = 1, 1 << 5 | 1 << 6
_ENABLE = 0x20002400 if os.uname().machine == "ppc64le" else 0x2400
_SAMPLE_IP, _SAMPLE_STACK, _RECORD_SAMPLE, _CLOSE_ON_EXEC = 1, 1 << 12 | 1 << 13, 9, 8
_HEAD_OFFSET, _TAIL_OFFSET, _ABI_64 = 1024, 1032, 2
RING_BYTES = mmap.PAGESIZE + max(8192, mmap.PAGESIZE)  # the first page is its header
COPY_BYTES = 60 << 10  # a record can hold little more, and GROMACS's stacks need that much
COPIES_A_RING = 4


class _Registers(NamedTuple):
    """The registers that unwinding needs on one kind of machine. The numbers are places in a sample."""

    mask: int
    pc: int
    sp: int
    in_dwarf_order: tuple[int, ...]


REGISTERS = {
    "x86_64": _Registers(0xFF01FF, 8, 7, (0, 3, 2, 1, 4, 5, 6, 7, *range(9, 17), 8)),
    "aarch64": _Registers((1 << 33) - 1, 32, 31, tuple(range(32))),
}.get(os.uname().machine)

_libc = ctypes.CDLL(None, use_errno=True)


def open_event(
    event: tuple[int, int],
    thread: int,
    hertz: float = 0,
    leader: int = -1,
    flags: int = 0,
    copy_bytes: int = 0,
) -> int:
    if not (number := _SYSCALLS.get(os.uname().machine)):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    sampling = (int(1e9 / hertz), _SAMPLE_STACK if copy_bytes else _SAMPLE_IP) if hertz else (0, 0)
    copying = (REGISTERS.mask if copy_bytes and REGISTERS else 0, copy_bytes)
    attributes = struct.pack(
        "=IIQQQ8xQ32xQI36x", event[0], 128, event[1], *sampling, flags | _USER_ONLY, *copying
    )
    arguments = map(ctypes.c_long, (thread, -1, leader, _CLOSE_ON_EXEC))
    descriptor: int = _libc.syscall(number, ctypes.create_string_buffer(attributes), *arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _ring(thread: int, hertz: float, size: int, copy_bytes: int = 0) -> mmap.mmap:
    descriptor = open_event(CPU_CLOCK, thread, hertz, copy_bytes=copy_bytes)
    try:
        return mmap.mmap(descriptor, size)
    finally:
        os.close(descriptor)


class AddressSampler:
    """Notes where a thread is, `hertz` times for each second that it runs, up to 512 times."""

    def __init__(self, thread: int, hertz: float) -> None:
        self._ring = _ring(thread, hertz, RING_BYTES)

    def finish(self) -> Counter[int]:
        with self._ring as ring:
            (head,) = struct.unpack_from("=Q", ring, _HEAD_OFFSET)
            data = ring[mmap.PAGESIZE : mmap.PAGESIZE + head]
        addresses: Counter[int] = Counter()
        offset = 0
        while offset + 16 <= len(data):
            kind, _, size, address = struct.unpack_from("=IHHQ", data, offset)
            if kind == _RECORD_SAMPLE:
                addresses[address] += 1
            offset += size or len(data)
        return addresses


class StackCopy(NamedTuple):
    """A thread's registers, and the top of its stack."""

    pc: int
    sp: int
    registers: tuple[int, ...]  # in DWARF's order, or none if they are not known
    stack: bytes


def stack_ring_bytes(copy_bytes: int) -> int:
    return mmap.PAGESIZE + max(1 << (COPIES_A_RING * copy_bytes).bit_length(), mmap.PAGESIZE)


class StackSampler:
    """Has the kernel copy a thread's stack, `hertz` times for each second that it runs."""

    def __init__(self, thread: int, hertz: float, copy_bytes: int) -> None:
        self._ring = _ring(thread, hertz, stack_ring_bytes(copy_bytes), copy_bytes)

    def take(self) -> Iterator[StackCopy]:
        """Yields the new copies, and makes room for more."""
        head, tail = struct.unpack_from("=QQ", self._ring, _HEAD_OFFSET)
        while REGISTERS and tail < head:
            kind, _, size, abi = struct.unpack("=IHHQ", self._read(tail, 16))
            if kind == _RECORD_SAMPLE and abi == _ABI_64:
                count = bin(REGISTERS.mask).count("1")
                *values, room = struct.unpack(f"={count + 1}Q", self._read(tail + 16, 8 * count + 8))
                (filled,) = struct.unpack("=Q", self._read(tail + size - 8, 8)) if room else (0,)
                ordered = tuple([values[place] for place in REGISTERS.in_dwarf_order])
                stack = self._read(tail + 8 * count + 24, filled)
                yield StackCopy(values[REGISTERS.pc], values[REGISTERS.sp], ordered, stack)
            tail += size or head
        struct.pack_into("=Q", self._ring, _TAIL_OFFSET, head)

    def _read(self, position: int, size: int) -> bytes:
        start = mmap.PAGESIZE + position % (len(self._ring) - mmap.PAGESIZE)
        first = self._ring[start : start + size]
        return first + self._ring[mmap.PAGESIZE : mmap.PAGESIZE + size - len(first)]

    def close(self) -> None:
        self._ring.close()


class CounterPair:
    """Two counters that run at the same times, so that their ratio holds."""

    def __init__(self, thread: int, first: tuple[int, int], second: tuple[int, int]) -> None:
        with contextlib.ExitStack() as stack:
            # One that joins a running group may not count until the thread is next switched in.
            self._descriptors = [open_event(first, thread, flags=_DISABLED)]
            stack.callback(os.close, self._descriptors[0])
            self._descriptors.append(open_event(second, thread, leader=self._descriptors[0]))
            stack.callback(os.close, self._descriptors[1])
            fcntl.ioctl(self._descriptors[0], _ENABLE, 0)
            self._opened = stack.pop_all()

    def finish(self) -> list[int]:
        with self._opened:
            return [struct.unpack("=Q", os.read(each, 8))[0] for each in self._descriptors]
