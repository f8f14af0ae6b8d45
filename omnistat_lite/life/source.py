"""The source that counts a job's signs of life on this node."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter, deque

from omnistat_lite import metrics
from omnistat_lite.errors import describe
from omnistat_lite.life.sockets import opened_as
from omnistat_lite.life.watch import Watch
from omnistat_lite.process import in_background, set_name
from omnistat_lite.profiling.spins import Spins
from omnistat_lite.sources.base import Context, Reading, Row, Source
from omnistat_lite.sources.usage.tree import TreeUsage

_SCANS_A_WAIT, _SHARE_OF_AGE = 20, 0.1
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_FIRST_SECONDS, _FIRST_SHARE, _SHARE = 60, 0.01, 0.001  # of one core


class Life(Source):
    """The source of the signs of life. It scans in a thread of its own, so that no sample has to wait."""

    name = "life"
    period = 0.25

    def __init__(self, context: Context, tree: TreeUsage, interval: float) -> None:
        self.spins = Spins()
        self._context, self._tree = context, tree
        wait = context.settings.warn_after
        self._shortest = max(interval, _SHORTEST_PAUSE)
        self._longest = min(wait / _SCANS_A_WAIT, _LONGEST_PAUSE) if wait else _LONGEST_PAUSE
        self._scans: deque[tuple[int, Reading]] = deque()
        self._closed = threading.Event()
        try:
            in_background(self._run)
        except RuntimeError as error:  # the job may have used up its threads
            self._give_up(error)

    def read(self) -> Row:
        """Stores the totals as events and returns no row, since a scan has a time of its own."""
        while self._scans:
            time_ms, totals = self._scans.popleft()
            for series, total in totals.items():
                self._context.event(series, time_ms, round(total, 3))
        return ()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        try:
            set_name("omnistat-life", "thread-self")
            os.stat("/proc/self/schedstat")
            self._watch()
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._context.note(self.name, f"{describe(error)}, so --stop-on will not end the job")

    def _watch(self) -> None:
        watch, pause, root = Watch(self._pids()), self._shortest, self._context.tasks.root
        began, signs = watch.last.time, Counter[str]()
        spin_seconds = unknown_seconds = 0.0
        while True:
            totals: Reading = {metrics.LIFE_SIGNS.series(sign=each): signs[each] for each in metrics.SIGNS}
            totals[metrics.SPIN_SECONDS.series(seen="yes")] = spin_seconds
            totals[metrics.SPIN_SECONDS.series(seen="no")] = unknown_seconds
            self._scans.append((self._context.clock.at_ms(watch.last.time), totals))
            if self._closed.wait(pause):
                return
            cpu_before = time.thread_time()
            stretch = watch.scan(self._pids(), self.spins.take(), opened_as(root, 2) if root else "")
            signs.update(stretch.signs(self.spins.joins))
            spin_seconds += stretch.spin_seconds
            unknown_seconds += stretch.unknown_seconds
            self.spins.suspects, age = stretch.suspects, watch.last.time - began
            paid = (time.thread_time() - cpu_before) / (_FIRST_SHARE if age < _FIRST_SECONDS else _SHARE)
            pause = max(min(_SHARE_OF_AGE * age, self._longest), self._shortest, paid)
            if pause == self._longest:  # then all nodes scan at once, and ranks that keep step wait only once
                late = (self._context.clock.now_ms() / 1000 + pause / 4) % pause - pause / 4
                pause -= late

    def _pids(self) -> list[int]:
        with self._tree.lock:
            return [each.stat.pid for each in self._tree.job_processes() if each.stat.state != "Z"]
