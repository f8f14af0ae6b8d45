"""The sampling loop, which reads the sources on the clock and gets a new thread when one blocks."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from omnistat_lite.collector.recorder import Recorder
from omnistat_lite.errors import describe
from omnistat_lite.process import Clock, in_background, uptime
from omnistat_lite.sources.base import Context, Source

STUCK_SECONDS = 2.0
_ON_TIME = 0.25  # of an interval; a later sample carries its real time
_LAST_READS_SECONDS = 0.5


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


class _Alarm:
    """A timer of the kernel's, so that the watchdog sleeps for as long as all is well."""

    def __init__(self, seconds: float) -> None:
        libc = ctypes.PyDLL(None)  # the calls return at once
        self.descriptor: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        nanoseconds, set_time = (
            round(seconds * 1e9),
            functools.partial(libc.timerfd_settime, self.descriptor, 0),
        )
        self.set = functools.partial(set_time, (ctypes.c_long * 4)(0, nanoseconds, 0, nanoseconds), None)
        self.ring = functools.partial(set_time, (ctypes.c_long * 4)(0, 0, 0, 1), None)
        self.clear = functools.partial(set_time, (ctypes.c_long * 4)(), None)


class Sampler:
    """The loop that reads the sources. A source that fails or blocks costs only its own metrics."""

    def __init__(
        self, sources: list[Source], recorder: Recorder, clock: Clock, interval: float, flush_seconds: float
    ) -> None:
        self.sources = sources
        self.flush_seconds = flush_seconds  # how long a sample may wait for the end of its batch
        self.last_ms = self._tick_ms = 0  # of any reading, and of the last sample
        self.batch_ms = 0  # when the last whole batch ended. Samplers that share a clock agree on these times
        self.missed_from_ms: int | None = None  # for the caller to take, once ticks have been missed
        self._recorder = recorder
        self._clock = clock
        self._interval_ms = round(interval * 1000)
        self._patience = min(max(interval / 4, 0.1), 0.5)
        self._due_ms = dict.fromkeys(sources, 0)
        self._next_due_ms = 0  # the earliest of those, apart from the sources that are read at every tick
        self._periodic = {each for each in sources if each.period > interval}
        self._every_tick = [each for each in sources if each.period <= interval]
        self._tended = [each for each in sources if type(each).tend is not Source.tend]
        self._calls: deque[tuple[Source, int | None]] = deque()  # to read for that time, or else to tend
        self._current: tuple[Source, int | None] | None = None  # the call that the loop is in
        self._apart: dict[Source, float] = {}  # those that another thread is in, and since when
        self._blocking = {each for each in sources if each.slow}
        self._unanswered = set(sources)  # of those that block, the ones that have never returned
        self._takeover = threading.Lock()
        self._stopping = False
        self._outcome: list[BaseException | None] = []
        self._poll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        for source in sources:
            if source.wakers:  # only at each new event, since the source may be busy in another thread
                tend = functools.partial(self._calls.append, (source, None))
                self.watch(source.wakers.fileno(), tend, select.EPOLLIN | select.EPOLLET)

    def watch(self, descriptor: int, handler: Callable[[], None], events: int = select.EPOLLIN) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def sample_edge(self, time_ms: int = 0) -> None:
        """Take the first or last sample, which no source sits out."""
        self._advance(max(time_ms or self._clock.now_ms(), self.last_ms + 1))
        self._queue(self.sources, self.last_ms)
        self.batch_ms = self.last_ms

    def read_out_of_turn(self, sources: list[Source], time_ms: int, ends_batch: bool = True) -> None:
        """Read these sources now. One that is read seldom is then spared its next turn, if that is near."""
        if self._stopping:  # the last sample reads every source, and nothing may come after it
            return
        self.last_ms = max(time_ms, self.last_ms + 1)
        self.batch_ms = self.last_ms if ends_batch else self.batch_ms
        self._queue(sources, self.last_ms, spared=0.5)

    def stop(self, time_ms: int = 0) -> None:
        if not self._stopping:
            self._stopping = True
            self.sample_edge(time_ms)

    def run(self, after_round: Callable[[], float]) -> None:
        """Sample until `stop`. `after_round` follows each waking, and returns the longest time to sleep.

        The calling thread is the watchdog. It also takes the signals, which a blocked thread could not.
        """
        self._alarm, before = _Alarm(self._patience / 2), None
        in_background(self._loop, after_round)
        while os.read(self._alarm.descriptor, 8) and not self._outcome:
            with self._takeover, contextlib.suppress(RuntimeError):  # the job may have used up its threads
                if before and before is self._current:  # it has been in one call from ring to ring
                    in_background(self._loop, after_round)  # which waits for the lock
                    self._current, self._apart[before[0]] = None, uptime()
                before = self._current
        os.close(self._alarm.descriptor)
        if error := self._outcome[0]:
            raise error
        deadline = uptime() + _LAST_READS_SECONDS
        while self._apart and uptime() < deadline:
            time.sleep(0.005)
        for source in self._unanswered.intersection(self._apart.copy()):
            self._recorder.note(source.name, "its read had not returned when the job ended")

    def _loop(self, after_round: Callable[[], float]) -> None:
        with self._takeover:
            pass
        try:
            while True:
                if self._calls and not self._work_off():
                    return
                if self._stopping:
                    break
                self._sleep(after_round())
            self._outcome.append(None)
        except BaseException as error:
            self._outcome.append(error)
        self._alarm.ring()

    def _sleep(self, seconds: float) -> None:
        """Sleep until there is something to do, which is then in `_calls`."""
        if self._calls:
            return
        interval_ms, now = self._interval_ms, uptime()
        tick_ms = (self._tick_ms // interval_ms + 1) * interval_ms
        tend_at = min([each.tend_at for each in self._tended], default=math.inf)
        seconds = min(seconds, (tick_ms - self._clock.at_ms(now)) / 1000, tend_at - now)
        for descriptor, _ in self._poll.poll(max(seconds, 0), 8):
            self._handlers[descriptor]()
        now = uptime()
        if (
            now_ms := self._clock.at_ms(now)
        ) // interval_ms > self._tick_ms // interval_ms and not self._stopping:
            self._tick(now_ms)
        if now >= tend_at:
            for source in [each for each in self._tended if each.tend_at <= now]:
                source.tend_at = now + 1  # should it fail, or be busy
                self._calls.append((source, None))

    def _tick(self, now_ms: int) -> None:
        interval_ms, before = self._interval_ms, self._tick_ms // self._interval_ms
        tick, late = divmod(now_ms, interval_ms)
        time_ms = now_ms - late if late <= max(_ON_TIME * interval_ms, 5) else now_ms
        self._advance(max(time_ms, self.last_ms + 1))
        if self.last_ms >= self._next_due_ms:
            self._queue(
                [each for each, due_ms in self._due_ms.items() if due_ms <= self.last_ms], self.last_ms
            )
        else:
            self._calls.extend([(source, self.last_ms) for source in self._every_tick])
        ticks_a_batch = int(1000 * self.flush_seconds // interval_ms) + 1
        if (tick + 1) // ticks_a_batch > (before + 1) // ticks_a_batch:
            self.batch_ms = max(tick * interval_ms, self.batch_ms + 1)
        for source, since in self._apart.copy().items() if self._apart else ():
            if not source.slow and uptime() - since > STUCK_SECONDS:
                self._recorder.fail(source.name, f"a read did not return within {STUCK_SECONDS:g} s")

    def _advance(self, time_ms: int) -> None:
        if self.last_ms and time_ms // self._interval_ms > self._tick_ms // self._interval_ms + 1:
            self.missed_from_ms = self._tick_ms + 1
        self.last_ms = self._tick_ms = time_ms

    def _queue(self, sources: list[Source], time_ms: int, spared: float = 0) -> None:
        for source in sources:
            self._calls.append((source, time_ms))
            if source in self._periodic:
                period_ms = round(1000 * source.period)  # it may have changed its own
                self._due_ms[source] = int(time_ms / period_ms + spared + 1) * period_ms
        self._next_due_ms = min(filter(None, self._due_ms.values()), default=2**62)

    def _work_off(self) -> bool:
        """Make the waiting calls. Returns False if another thread has taken the loop over meanwhile."""
        self._alarm.set()
        while self._calls:
            source, time_ms = call = self._calls.popleft()
            if source in self._apart:
                continue
            if source in self._blocking:
                self._apart[source] = uptime()
                try:
                    in_background(self._call_apart, source, time_ms)
                    continue
                except RuntimeError:
                    del self._apart[source]
            self._current = call
            self._call(source, time_ms)
            with self._takeover:
                if self._current is not call:
                    self._blocking.add(source)
                    del self._apart[source]
                    return False
                self._current = None
        self._alarm.clear()
        return True

    def _call_apart(self, source: Source, time_ms: int | None) -> None:
        self._call(source, time_ms)
        self._unanswered.discard(source)
        if not source.slow and uptime() - self._apart[source] < self._patience / 2:
            self._blocking.discard(source)
        del self._apart[source]

    def _call(self, source: Source, time_ms: int | None) -> None:
        try:
            if time_ms is None:
                source.tend()
            else:
                self._recorder.record(source, time_ms, source.read())
        except Exception as error:
            self._recorder.fail(source.name, describe(error))
