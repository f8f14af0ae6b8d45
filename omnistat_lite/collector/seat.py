"""Keeps a job to one collector a node. An earlier one lives on if only its launch was killed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import socket
import time

from omnistat_lite.process import peer_of

_PATIENCE_SECONDS = 3.0


def take_seat(key: str) -> socket.socket:
    """Ends the collector that has the seat for `key`. The seat is ours for as long as the result is open."""
    name = f"\0omnistat-lite-node/{os.geteuid()}/{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    seat = socket.socket(socket.AF_UNIX)
    for number in (signal.SIGINT, signal.SIGKILL):
        if _sit(seat, name, 0) or not _signal_holder(name, number) or _sit(seat, name, _PATIENCE_SECONDS):
            return seat
    return seat


def _sit(seat: socket.socket, name: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(OSError):
            seat.bind(name)
            seat.listen()
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


def _signal_holder(name: str, number: int) -> bool:
    """False if the name is held by something that is not ours to end."""
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        probe.connect(name)
        pid, ours = peer_of(probe)
        if not ours or pid <= 0:  # 0: it is in another pid namespace
            return False
        os.kill(pid, number)
    return True
