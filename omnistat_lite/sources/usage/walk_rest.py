"""When the page tables of processes that share memory are worth walking again."""

from __future__ import annotations

import mmap

from omnistat_lite.sources.usage.table import Process

# While walks tell nothing new, the rest between them doubles, until they take this share of a core.
_STEADY_SHARE, _SHORTEST_SECONDS, _LONGEST_SECONDS = 0.0003, 0.1, 60.0
_NEWS_FRACTION, _LEAST_NEWS_BYTES = 0.02, 8 << 20


class WalkRest:
    """The rest after a walk. It ends early when the processes change size, or take unusually many faults.

    A write to an inherited page changes no size, but is always a fault.
    """

    def __init__(self) -> None:
        self._sizes: dict[Process, tuple[int, int]] = {}  # anonymous and shared, at the last walk
        self._seconds = self._usual_faults_a_second = self._unusual_bytes = 0.0
        self._walked = self._seen = (0.0, 0)  # a time, and the faults until then
        self._is_disturbed = True

    def is_over(self, processes: list[Process], total_bytes: int, now: float) -> bool:
        (before, faults_before), faults = self._seen, sum(each.stat.faults for each in processes)
        usual = 2 * self._usual_faults_a_second * (now - before)
        self._unusual_bytes += max(faults - faults_before - usual, 0) * mmap.PAGESIZE
        self._seen, sizes = (now, faults), _sizes(processes)
        resized = sum(
            abs(size - walked)
            for process in sizes.keys() | self._sizes.keys()
            for size, walked in zip(sizes.get(process, (0, 0)), self._sizes.get(process, (0, 0)))
        )
        self._is_disturbed = resized + self._unusual_bytes >= _news_bytes(total_bytes)
        return self._is_disturbed or now >= self._walked[0] + self._seconds

    def begin(self, processes: list[Process], total_bytes: int, surprise_bytes: int, cost: float) -> None:
        """Notes a walk of all sharers, which took `cost` seconds and changed the total by the surprise."""
        (now, faults), (before, faults_before) = self._seen, self._walked
        self._walked, self._sizes, self._unusual_bytes = self._seen, _sizes(processes), 0
        is_surprise = abs(surprise_bytes) >= _news_bytes(total_bytes) / 2
        # Faults that left the total as it was are the program's usual ones.
        rate = max(faults - faults_before, 0) / max(now - before, _SHORTEST_SECONDS)
        self._usual_faults_a_second = 0 if is_surprise else rate
        longest = min(cost / _STEADY_SHARE, _LONGEST_SECONDS)
        is_steady = not is_surprise and not self._is_disturbed
        self._seconds = min(max(2 * self._seconds, _SHORTEST_SECONDS), longest) if is_steady else 0


def _sizes(processes: list[Process]) -> dict[Process, tuple[int, int]]:
    return {process: (process.anonymous, process.shared) for process in processes}


def _news_bytes(total_bytes: int) -> float:
    return max(_NEWS_FRACTION * total_bytes, _LEAST_NEWS_BYTES)
