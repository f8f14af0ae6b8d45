"""The child that loads a vendor's library, and samples its GPUs by the collector's clock."""

from __future__ import annotations

import fcntl
import importlib
import json
import math
import mmap
import os
import resource
import signal
import time
from collections import defaultdict
from pathlib import Path

from omnistat_lite.collector.frames import FrameReader, frame
from omnistat_lite.collector.late_totals import LateTotal
from omnistat_lite.collector.recorder import Recorder
from omnistat_lite.collector.sampler import Sampler, discover
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job
from omnistat_lite.process import Clock, set_name
from omnistat_lite.signals import NOTICES
from omnistat_lite.sources.base import Context, Row, Source

_LINE_BYTES = 128
_BLANK_LINE = b"\n" * _LINE_BYTES
_STALE_MS = 100  # an order that has waited longer would put today's values under yesterday's time


class _Batches(Recorder):
    """The child's recorder. It sends its rows to the collector, and leaves the telling of reasons to it."""

    def __init__(self, clock: Clock, interval: float) -> None:
        super().__init__(clock, interval)
        self.sent_ms = -1
        self._output = os.fdopen(os.dup(1), "wb")
        self._untold: dict[tuple[str, str, bool], None] = {}
        self._totals: dict[Source, LateTotal] = defaultdict(LateTotal)

    def record(self, source: Source, time_ms: int, row: Row) -> None:
        if source.is_total:
            time_ms, row = self._totals[source].sample(time_ms, self._clock.now_ms(), row)
        super().record(source, time_ms, row)

    def fail(self, source: str, reason: str) -> None:
        with self._lock:
            self.rows.pop(source, None)
            self._untold[source, reason, True] = None

    def note(self, source: str, reason: str) -> None:
        with self._lock:
            self._untold[source, reason, False] = None

    def send(self, batch_ms: int) -> None:
        with self._lock:
            tables = [(each.series, each.times, each.values) for block in self.take() for each in block]
            # A source that has a row again is no longer failing.
            reasons = [
                (name, reason, whole and name not in self.rows) for name, reason, whole in self._untold
            ]
            batch = frame((batch_ms, tables, self.rows, reasons))
            self.rows, self._untold, self.sent_ms = {}, {}, batch_ms
        self._output.write(batch)
        self._output.flush()


def _mark_reads(source: Source, marker: mmap.mmap, line: int) -> None:
    """Have a source note its reads in the crash marker.

    Each has a line of its own there, since one that blocks is read beside the others.
    """
    read, place = source.read, slice(line * _LINE_BYTES, (line + 1) * _LINE_BYTES)
    mark = b"%020d " + source.name.encode().ljust(_LINE_BYTES - 21, b"\n")

    def marked_read() -> Row:
        marker[place] = mark % time.monotonic_ns()
        try:
            return read()
        finally:
            marker[place] = _BLANK_LINE

    source.read = marked_read  # type: ignore[method-assign]


def _die_with_collector(lifeline: int) -> None:
    # The kernel sends SIGIO, which kills, when the other end closes. That holds even inside a hung call.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _sample(
    sampler: Sampler, batches: _Batches, clock: Clock, orders: FrameReader, waiting: list[tuple[str, int]]
) -> None:
    def obey(words: list[tuple[str, int]]) -> None:
        for word, time_ms in words:
            time_ms = time_ms if clock.now_ms() - time_ms < _STALE_MS else clock.now_ms()
            if word == "begin":
                sampler.sample_edge(time_ms)
            elif word == "stop":
                sampler.stop(time_ms)
            elif word == "hurry":
                sampler.flush_seconds = 0.05
                sampler.read_out_of_turn(sampler.sources, time_ms)
            else:
                sampler.read_out_of_turn(
                    [each for each in sampler.sources if each.at_phases and word == "phase"], time_ms
                )

    def after_round() -> float:
        if sampler.batch_ms != batches.sent_ms:
            batches.send(sampler.batch_ms)
        return math.inf

    obey(waiting or orders.read())
    sampler.watch(0, lambda: obey(orders.read()))
    sampler.run(after_round)
    batches.send(sampler.batch_ms)


def main() -> None:
    set_name("omnistat-gpu")
    for number in (*NOTICES, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)  # the parent decides when to stop
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        orders = FrameReader(0)
        while not (messages := orders.read()):
            pass
        given = json.loads(messages.pop(0))
        _die_with_collector(given["lifeline"])
        (name, module), (offset_ms, interval, flush_seconds) = given["vendor"], given["times"]
        clock = Clock()
        clock.offset_ms = offset_ms
        batches = _Batches(clock, interval)
        os.dup2(2, 1)  # bindings print
        proc, sysfs, dev = map(Path, given["roots"])
        job, settings = given["job"] and Job.from_json(given["job"]), Settings(**given["settings"])
        context = Context(
            settings, given["node"], job, dict(os.environ), proc, sysfs, dev, clock, note=batches.note
        )
        found = discover([(name, importlib.import_module(module).discover)], context)
        # A device's further sources, such as amd:1:details, go with it: each crash costs a restart.
        left_out = tuple(f"{each}:" for each in given["left_out"] if each != name)
        sources = [each for each in found if not f"{each.name}:".startswith(left_out)]
        batches.send(0)
        if sources:
            os.pwrite(given["crash_marker"], _BLANK_LINE * len(sources), 0)
            marker = mmap.mmap(given["crash_marker"], 0)
            for line, source in enumerate(sources):
                _mark_reads(source, marker, line)
            _sample(
                Sampler(sources, batches, clock, interval, flush_seconds), batches, clock, orders, messages
            )
    except (EOFError, BrokenPipeError):  # the collector is gone
        pass
    os._exit(0)  # a library's own exit code may hang
