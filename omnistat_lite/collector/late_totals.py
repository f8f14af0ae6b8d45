"""Matches a running total to the time of its sample, although it was read a moment later."""

from __future__ import annotations

from omnistat_lite.sources.base import Row


class LateTotal:
    """One running total, such as a GPU's energy.

    A sample carries the time at which it was due. On a busy node the reading comes later, and what the
    total grew in between would count for the wrong stretch of time.
    """

    def __init__(self) -> None:
        self._before: tuple[int, float] | None = None

    def sample(self, due_ms: int, read_ms: int, row: Row) -> tuple[int, Row]:
        """Gives the total at `due_ms` if that lies between two readings, and else the reading's own time."""
        if not row or (total := row[0]) is None:
            return due_ms, row
        before, self._before = self._before, (read_ms, total)
        if before is None or not before[0] < due_ms <= read_ms or total < before[1]:
            return max(due_ms, read_ms), row
        return due_ms, [total - (total - before[1]) * (read_ms - due_ms) / (read_ms - before[0])]
