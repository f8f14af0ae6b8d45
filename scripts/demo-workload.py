#!/usr/bin/env python3
"""Twenty seconds of real work to report on: compute, then memory, then disk."""

import hashlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import omnistat_lite

MIB = 1024 * 1024


def compute(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    block = os.urandom(MIB)

    def keep_hashing() -> None:
        while time.monotonic() < deadline:
            hashlib.sha256(block)  # releases the interpreter's lock, so threads fill cores

    cores = min(4, len(os.sched_getaffinity(0)))  # this may be a shared login node
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(cores):
            pool.submit(keep_hashing)


def fill_memory(seconds: float) -> None:
    """Grow to 512 MiB, then hold it."""
    held = []
    for _ in range(16):
        held.append(b"x" * (32 * MIB))
        time.sleep(seconds / 24)
    time.sleep(seconds / 3)


def write_and_read(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    block = os.urandom(16 * MIB)
    # Here, because /tmp is often memory. The file has no name, so not even a kill leaves it behind.
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        while time.monotonic() < deadline:
            os.pwrite(file.fileno(), block, 0)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # or the read would be from cache
            os.pread(file.fileno(), len(block), 0)
            time.sleep(0.2)


if __name__ == "__main__":
    for name, work, seconds in (
        ("compute", compute, 8),
        ("memory", fill_memory, 6),
        ("disk", write_and_read, 6),
    ):
        print(f"{name} for {seconds} s", flush=True)
        with omnistat_lite.phase(name):
            work(seconds)
