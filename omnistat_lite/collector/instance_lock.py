"""Keeps a job to one collector a node. An earlier one lives on if it hangs, or only its launch was killed."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
import zlib

from omnistat_lite.peers import peer_of

_PATIENCE_SECONDS = 3.0


def take_lock(job_key: str, node: str) -> socket.socket:
    """Ends the collector that holds it. The lock is ours for as long as the result is open."""
    name = f"\0omnistat-lite-node/{os.geteuid()}/{job_key[-16:]}/{zlib.crc32(node.encode())}"
    lock = socket.socket(socket.AF_UNIX)
    for number in (signal.SIGINT, signal.SIGKILL):
        if _bind(lock, name, 0) or not _signal_holder(name, number) or _bind(lock, name, _PATIENCE_SECONDS):
            return lock
    return lock


def _bind(lock: socket.socket, name: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(OSError):
            lock.bind(name)
            lock.listen()
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


def _signal_holder(name: str, number: int) -> bool:
    """Signal the lock's holder, or return False if it is something that is not ours to end."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        probe.connect(name)
        pid, ours = peer_of(probe)
        if not ours or pid <= 0:  # 0: it is in another pid namespace
            return False
        os.kill(pid, number)
        os.kill(pid, signal.SIGCONT)  # one that was stopped can still save what it has
    return True
