"""Reads sources so that one that fails or blocks costs only its own metrics."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from omnistat_lite.errors import describe
from omnistat_lite.process import in_background
from omnistat_lite.sources.base import Context, Reading, Source

STUCK_SECONDS = 2.0


class Tick(NamedTuple):
    time_ms: int
    edge: bool = False  # the first or last sample, which no source sits out


class Sink(Protocol):
    def record(self, source: str, time_ms: int, reading: Reading) -> None: ...

    def fail(self, source: str, reason: str) -> None: ...

    def note(self, source: str, reason: str) -> None: ...


def discover(
    finders: Iterable[tuple[str, Callable[[Context], list[Source]]]], context: Context
) -> list[Source]:
    sources = []
    for name, find in finders:
        try:
            sources += find(context)
        except Exception as error:
            context.note(name, describe(error))
    return sources


class _Lane:
    """A thread that reads its sources in turn. Bare locks wake it at a fraction of a Condition's cost."""

    def __init__(self, sources: list[Source], read: Callable[[Source, Tick], None]) -> None:
        self.sources = sources
        self.current: tuple[Source, float] | None = None  # the one being read, and since when
        self.busy = threading.Lock()  # held from a tick's arrival until its last source is read
        self._read = read
        self._ticks: queue.SimpleQueue[Tick] = queue.SimpleQueue()
        self._waiting: list[Source] = []
        self._lock = threading.Lock()
        in_background(self._work)

    def give(self, tick: Tick, sources: list[Source]) -> None:
        """Only while it is not busy."""
        if sources:
            self.busy.acquire()
            self._waiting = sources
            self._ticks.put(tick)

    def wait(self, seconds: float) -> bool:
        if done := self.busy.acquire(timeout=max(seconds, 0)):
            self.busy.release()
        return done

    def split(self, tick: Tick, patience: float) -> _Lane | None:
        """Keep only the source that is blocking, and hand the others to a new lane."""
        with self._lock:
            if not self.current or time.monotonic() - self.current[1] < patience:
                return None
            stuck = self.current[0]
            rest = _Lane([source for source in self.sources if source is not stuck], self._read)
            rest.give(tick, self._waiting)
            self.sources, self._waiting = [stuck], []
            return rest

    def _work(self) -> None:
        while True:
            tick = self._ticks.get()
            while True:
                with self._lock:
                    self.current = (self._waiting.pop(0), time.monotonic()) if self._waiting else None
                if not self.current:
                    break
                self._read(self.current[0], tick)
            self.busy.release()


class Sampler:
    """One thread serves all sources, which is cheapest, until one blocks. That one then keeps the thread."""

    def __init__(self, sources: list[Source], sink: Sink, interval: float) -> None:
        self._sources = sources
        self._sink = sink
        self._patience = min(max(interval / 4, 0.1), 0.5)
        self._periods_ms = {source: round(source.period * 1000) or 1 for source in sources}
        self._due_ms = dict.fromkeys(sources, 0)
        self._answered: set[str] = set()
        self._instant = [source for source in sources if source.instant]
        self._main = _Lane(
            [source for source in sources if not source.slow and not source.instant], self._read
        )
        self._apart = [_Lane([source], self._read) for source in sources if source.slow]

    def sample(self, tick: Tick) -> None:
        """Returns when every source that is not known to block has been read."""
        for source in self._due(self._instant, tick):
            self._read(source, tick)
        for lane in self._apart:
            if not lane.busy.locked():
                lane.give(tick, self._due(lane.sources, tick))
        self._main.give(tick, self._due(self._main.sources, tick))
        while self._main.busy.locked() and not self._main.wait(self._patience):
            if rest := self._main.split(tick, self._patience / 2):
                self._apart.append(self._main)
                self._main = rest
        if tick.edge:
            deadline = time.monotonic() + 0.5
            for lane in self._apart:
                lane.wait(deadline - time.monotonic())
        for lane in self._apart:
            current = lane.current
            if current and not current[0].slow and time.monotonic() - current[1] > STUCK_SECONDS:
                self._sink.fail(current[0].name, f"a read did not return within {STUCK_SECONDS:g} s")

    def note_unfinished(self) -> None:
        """At the end, of the sources that have not answered once."""
        for lane in self._apart:
            if (current := lane.current) and current[0].name not in self._answered:
                self._sink.note(current[0].name, "its first read had not returned when the job ended")

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def _due(self, sources: list[Source], tick: Tick) -> list[Source]:
        time_ms, edge = tick
        return [source for source in sources if edge or time_ms >= self._due_ms[source]]

    def _read(self, source: Source, tick: Tick) -> None:
        period_ms = self._periods_ms[source]
        self._due_ms[source] = (tick.time_ms // period_ms + 1) * period_ms
        try:
            self._sink.record(source.name, tick.time_ms, source.read())
        except Exception as error:
            self._sink.fail(source.name, describe(error))
        self._answered.add(source.name)
