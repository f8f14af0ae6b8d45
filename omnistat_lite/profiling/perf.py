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

_SYSCALLS = {"x86_64": 298, "aarch64": 241, "ppc64le": 319, "riscv64": 241}
HARDWARE, SOFTWARE = 0, 1
CYCLES, INSTRUCTIONS = (HARDWARE, 0), (HARDWARE, 1)
CPU_CLOCK, DUMMY = (SOFTWARE, 0), (SOFTWARE, 9)
_DISABLED, _USER_ONLY, _BY_FREQUENCY = 1, 1 << 5 | 1 << 6, 1 << 10
_ENABLE = 0x20002400 if os.uname().machine == "ppc64le" else 0x2400
_SAMPLE_IP, _RECORD_SAMPLE, _CLOSE_ON_EXEC = 1, 9, 8
_HEAD_OFFSET = 1024
RING_BYTES = mmap.PAGESIZE + max(8192, mmap.PAGESIZE)  # the first page is its header

_libc = ctypes.CDLL(None, use_errno=True)


def open_event(event: tuple[int, int], thread: int, hertz: int = 0, leader: int = -1, flags: int = 0) -> int:
    if not (number := _SYSCALLS.get(os.uname().machine)):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    flags |= _USER_ONLY
    sampling = (hertz, _SAMPLE_IP, 0, flags | _BY_FREQUENCY) if hertz else (0, 0, 0, flags)
    attributes = struct.pack("=IIQQQQQ80x", event[0], 128, event[1], *sampling)
    arguments = map(ctypes.c_long, (thread, -1, leader, _CLOSE_ON_EXEC))
    descriptor: int = _libc.syscall(number, ctypes.create_string_buffer(attributes), *arguments)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class AddressSampler:
    """Notes where a thread is, `hertz` times for each second that it runs, up to 512 times."""

    def __init__(self, thread: int, hertz: int) -> None:
        descriptor = open_event(CPU_CLOCK, thread, hertz)
        try:
            self._ring = mmap.mmap(descriptor, RING_BYTES)
        finally:
            os.close(descriptor)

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
