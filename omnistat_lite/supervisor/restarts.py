"""When a node gets a new collector. Each launch costs the job a step, and the scheduler some work."""

from __future__ import annotations

from collections import Counter

PAUSES = (0, 1, 2, 4, 8, 15, 30, 30, 30, 120, 600, 3600)  # seconds before each of a node's restarts in a row
HEALTHY_SECONDS = 300  # a collector that has run this long ends such a row
MAX_LAUNCHES = 100  # restarts in the whole job; nodes that are due together share one
CHECK_SECONDS = 5.0
_SILENT_CHECKS, _STARTING_CHECKS = 6, 60


class RestartPolicy:
    """Decides when a node gets a new collector.

    The decisions alone. The caller tells it the time, and launches what is due.
    """

    def __init__(self, nodes: list[str]) -> None:
        self._start_at: dict[str, float] = dict.fromkeys(nodes, 0)
        self._ready_at: dict[str, float] = {}
        self._failures: Counter[str] = Counter()
        self._checks_left: dict[str, int] = {}  # for each node that has a collector, until it counts as hung
        self._suspended: set[str] = set()
        self._launches = 0

    def next_start(self) -> float:
        return min(self._start_at.values(), default=float("inf"))

    def take_due(self, now: float) -> list[str]:
        """The nodes whose collector is to be launched now."""
        due = [node for node, at in self._start_at.items() if at <= now]
        for node in due:
            del self._start_at[node]
            self._checks_left[node] = _STARTING_CHECKS
        self._launches += bool(due)
        return due

    def ready(self, node: str, now: float) -> None:
        self._ready_at[node] = now
        self.heard(node)

    def heard(self, node: str) -> None:
        if node in self._ready_at:
            self._checks_left[node] = _SILENT_CHECKS

    def suspended(self, node: str, is_suspended: bool) -> None:
        (self._suspended.add if is_suspended else self._suspended.discard)(node)

    def silent(self) -> list[str]:
        """The nodes that have been silent for half the time after which they count as hung."""
        return [node for node, left in self._checks_left.items() if left <= _SILENT_CHECKS // 2]

    def take_hung(self) -> list[str]:
        """The nodes that have been silent for too many calls, which come every CHECK_SECONDS.

        Calls are counted rather than seconds, since the supervisor may itself have been suspended.
        """
        for node in self._checks_left.keys() - self._suspended:
            self._checks_left[node] -= 1
        return [node for node, left in self._checks_left.items() if left <= 0]

    def lost(self, node: str, now: float) -> bool:
        """Note that a node has lost its collector, and return whether it will get another."""
        self._checks_left.pop(node, None)
        self._suspended.discard(node)
        if now - self._ready_at.pop(node, now) >= HEALTHY_SECONDS:
            self._failures[node] = 0
        if self._failures[node] >= len(PAUSES) or self._launches > MAX_LAUNCHES:
            return False
        self._start_at[node] = now + PAUSES[self._failures[node]]
        self._failures[node] += 1
        return True
