"""Puts a collector on the supervisor's clock if its node's own is wrong, so that all nodes line up."""

from __future__ import annotations

import logging
import os
import select
import time

from omnistat_lite.process import Clock

_TOLERANCE_MS = 500


def job_clock(sent_ms: int) -> Clock:
    """The clock by which this collector stamps its samples.

    `sent_ms` is when the supervisor sent for this collector, which cannot be later than now.
    """
    clock = Clock()
    told = _newest_time(0)
    if told is not None and abs(clock.now_ms() - told) <= _TOLERANCE_MS:
        return clock
    told = _newest_time(1.0) and _newest_time(1.0)  # what was waiting may have been long on its way
    error_ms = clock.now_ms() - told if told else min(clock.now_ms() - sent_ms, 0)
    if abs(error_ms) <= _TOLERANCE_MS:
        return clock
    logging.warning("this node's clock is off by %+.1f s, so the supervisor's is used", error_ms / 1000)
    return Clock(time.time() * 1000 - error_ms)


def _newest_time(seconds: float) -> int | None:
    data = b""
    while select.select([0], [], [], 0 if data else seconds)[0] and (more := os.read(0, 65536)):
        data += more
    lines = data.split(b"\n")[:-1]
    return int(lines[-1]) if lines and len(lines[-1]) == 13 and lines[-1].isdigit() else None
