"""Tells a watchdog's heartbeat from a job's slow progress.

A heartbeat is faint, and it beat at the same pace while the job still worked. Whatever is new, faster or
stronger is progress.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

FAINT_CORES, FAINT_BYTES = 0.02, 500  # a second
FAINT_PAGES_BYTES = 8192  # likewise; touching a file writes a whole page
_LEEWAY = 2  # times its earlier pace
_LONGEST_BEAT_SECONDS = 120


class Count(NamedTuple):
    """A total of one thread or socket, such as its CPU time."""

    total: float
    since: float  # seconds after boot
    faint: float  # the highest pace that a heartbeat has


class Heartbeats:
    """The pace of each count while the job worked, and how much of it each has left to spend."""

    def __init__(self, counts: Mapping[Hashable, Count], read_at: float) -> None:
        """Starts from `counts` that were read while the job worked."""
        self._counts, self._read_at = counts, read_at
        self._credits: dict[Hashable, tuple[float, float]] = {}  # each with the time at which it was left

    def is_faint(self, key: Hashable) -> bool:
        return key in self._counts and self._pace(key) <= self._counts[key].faint

    def is_strong(self, key: Hashable) -> bool:
        return key in self._counts and not self.is_faint(key)

    def explains(self, key: Hashable, growth: float, now: float) -> bool:
        """Whether this growth of a count is no more than its heartbeat."""
        if not self.is_faint(key):
            return False
        pace = _LEEWAY * self._pace(key)
        most = min(pace * _LONGEST_BEAT_SECONDS, _LEEWAY * self._counts[key].total)
        credit, left_at = self._credits.get(key, (most, now))
        credit = min(credit + pace * (now - left_at), most) - growth
        self._credits[key] = max(credit, 0), now
        return credit >= 0

    def _pace(self, key: Hashable) -> float:
        count = self._counts[key]
        return count.total / max(self._read_at - count.since, 0.01)
