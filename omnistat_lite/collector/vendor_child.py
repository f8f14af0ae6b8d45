"""The child that loads a vendor's library. It imports no Flask."""

from __future__ import annotations

import contextlib
import importlib
import json
import mmap
import os
import resource
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omnistat_lite.collector.frames import FrameReader, frame
from omnistat_lite.collector.sampler import Sampler, Tick, discover
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job
from omnistat_lite.process import ENDING_SIGNALS, WARNING_SIGNALS, set_name
from omnistat_lite.sources.base import Context, Reading, Source

_TRAIL_LINE_BYTES = 128
_BLANK_LINE = b"\n" * _TRAIL_LINE_BYTES


class _Answers:
    """Collects what the sources say, and sends it to the parent once a tick."""

    def __init__(self, descriptor: int) -> None:
        self._output = os.fdopen(descriptor, "wb")
        self._lock = threading.Lock()
        self._layouts: dict[str, list[str]] = {}
        self._readings: list[Any] = []
        self._failures: list[tuple[str, str, bool]] = []

    def record(self, source: str, time_ms: int, reading: Reading) -> None:
        series = list(reading)
        with self._lock:
            known = self._layouts.get(source) == series
            self._layouts[source] = series
            self._readings.append([source, time_ms, None if known else series, list(reading.values())])

    def fail(self, source: str, reason: str) -> None:
        with self._lock:
            self._failures.append((source, reason, True))

    def note(self, source: str, reason: str) -> None:
        with self._lock:
            self._failures.append((source, reason, False))

    def send(self, time_ms: int) -> None:
        with self._lock:
            answer = frame((time_ms, self._readings, self._failures))
            self._readings, self._failures = [], []
        self._output.write(answer)
        self._output.flush()


class _Trailed(Source):
    """Each has a line of its own in the trail, since one that hangs or is slow is read beside the others."""

    def __init__(self, source: Source, trail: mmap.mmap, line: int) -> None:
        self.name, self.period, self.slow = source.name, source.period, source.slow
        self._source = source
        self._trail = trail
        self._line = slice(line * _TRAIL_LINE_BYTES, (line + 1) * _TRAIL_LINE_BYTES)
        self._mark = b"%020d " + self.name.encode().ljust(_TRAIL_LINE_BYTES - 21, b"\n")

    def read(self) -> Reading:
        self._trail[self._line] = self._mark % time.monotonic_ns()
        try:
            return self._source.read()
        finally:
            self._trail[self._line] = _BLANK_LINE


def _trailed(sources: list[Source], descriptor: int) -> list[Source]:
    os.pwrite(descriptor, _BLANK_LINE * (len(sources) + 1), 0)  # an empty file cannot be mapped
    trail = mmap.mmap(descriptor, 0)
    return [_Trailed(source, trail, line) for line, source in enumerate(sources)]


def _messages() -> Iterator[Any]:
    reader = FrameReader(0)
    with contextlib.suppress(EOFError):
        while True:
            yield from reader.read()


def main() -> None:
    set_name("omnistat-gpu")
    for number in (*ENDING_SIGNALS, *WARNING_SIGNALS, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)  # the parent decides when to stop
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = _Answers(os.dup(1))
    os.dup2(2, 1)  # bindings print
    messages = _messages()
    orders = json.loads(next(messages))
    proc, sysfs, dev = map(Path, orders["roots"])
    job = Job.from_json(orders["job"]) if orders["job"] else None
    settings = Settings(**orders["settings"])
    context = Context(settings, orders["node"], job, dict(os.environ), proc, sysfs, dev, note=answers.note)
    found = discover([(orders["name"], importlib.import_module(orders["module"]).discover)], context)
    # A device's further sources, such as amd:1:details, go with it: each crash costs the others a restart.
    left_out = tuple(f"{name}:" for name in orders["left_out"] if name != orders["name"])
    kept = [each for each in found if not f"{each.name}:".startswith(left_out)]
    sources = _trailed(kept, orders["trail"])
    answers.send(0)
    if sources:
        sampler = Sampler(sources, answers, orders["interval"])
        for time_ms, edge, sent_at in messages:
            # A tick that has waited too long would put today's values under yesterday's time.
            if edge or time.monotonic() - sent_at < max(orders["interval"], 0.05):
                sampler.sample(Tick(time_ms, edge))
            answers.send(time_ms)
    os._exit(0)  # a library's own exit code may hang
