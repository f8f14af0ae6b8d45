"""Keeps a vendor's library, which may hang or crash, in a child process."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from dataclasses import asdict, replace
from typing import Any

from omnistat_lite.collector.frames import FrameReader, frame
from omnistat_lite.collector.sampler import Sink, Tick
from omnistat_lite.errors import describe
from omnistat_lite.process import our_command, tied_to_us
from omnistat_lite.sources.base import Context

SILENCE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 300.0
_COLLECT_SECONDS = 0.1  # at shorter intervals, several answers are taken from the pipe at once


class VendorProcess:
    """The child has no clock: it reads when it is sent a tick, so its samples line up with the host's.

    Its answers wait in their pipe until `collect`, which spares a thread and its waking at every tick.
    """

    def __init__(self, name: str, module: str, context: Context, interval: float, sink: Sink) -> None:
        self._name = name
        self._sink = sink
        job = replace(context.job, nodes={context.node: context.allocation}) if context.job else None
        self._orders = {
            "name": name,
            "module": module,
            "interval": interval,
            "settings": asdict(context.settings),
            "node": context.node,
            "job": asdict(job) if job else None,
            "roots": [str(context.proc), str(context.sys), str(context.dev)],
        }
        self._environ = dict(context.environ)
        self._crashes: dict[str, int] = {}  # by the source that was being read
        self._lock = threading.Lock()  # /metrics collects too
        self._collected_at = 0.0
        self._pause = 0.5
        self._restart_at: float | None = None
        # The child notes here which devices it is reading, so that a crash is laid at the right door.
        self._trail = os.memfd_create("omnistat-trail")
        self._process: subprocess.Popen[bytes] | None = None
        self._ready, self._dead = False, True
        self._start()

    def _start(self) -> None:
        self._restart_at = None
        try:
            self._spawn()
        except (OSError, subprocess.SubprocessError) as error:  # the job may have used up its processes
            self._sink.fail(
                self._name, f"cannot start a process for the vendor's library ({describe(error)})"
            )
            self._restart_later()

    def _restart_later(self) -> None:
        self._restart_at = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS)

    def _spawn(self) -> None:
        os.ftruncate(self._trail, 0)
        self._process = subprocess.Popen(
            our_command("collector.vendor_child"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environ,
            pass_fds=[self._trail],
            preexec_fn=tied_to_us(),
        )
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        left_out = [source for source, crashes in self._crashes.items() if crashes >= 2]
        self._send(json.dumps({**self._orders, "trail": self._trail, "left_out": left_out}))
        self._answers = FrameReader(self._process.stdout.fileno())
        self._arrivals = select.poll()
        self._arrivals.register(self._process.stdout, select.POLLIN)
        self._layouts: dict[str, list[str]] = {}
        self._unanswered_since: float | None = None
        self._awaited_ms, self._answered_ms = 0, -1
        self._ready = self._dead = False

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # it is gone or not listening, which `sample` will see
            os.write(self._input.fileno(), frame(message))

    def collect(self, seconds: float = 0) -> None:
        """Record its answers. Waits up to `seconds` for it to be ready, or to answer the last tick."""
        with self._lock:
            self._collected_at = time.monotonic()
            while not self._dead:
                owed = self._answered_ms < self._awaited_ms
                patience = self._collected_at + seconds - time.monotonic() if owed else 0
                # An answer that is larger than the pipe comes in pieces.
                if not self._arrivals.poll(max(1000 * patience, 20 if self._answers.unfinished else 0)):
                    return
                try:
                    for answer in self._answers.read():
                        self._record(*answer)
                except EOFError:
                    self._dead = True

    def _record(self, time_ms: int, readings: list[Any], failures: list[tuple[str, str, bool]]) -> None:
        for source, read_ms, series, values in readings:
            if series is not None:
                self._layouts[source] = series
            self._sink.record(source, read_ms, dict(zip(self._layouts[source], values)))
        for source, reason, whole in failures:
            (self._sink.fail if whole else self._sink.note)(source, reason)
        self._ready, self._unanswered_since, self._answered_ms = True, None, time_ms

    def sample(self, tick: Tick) -> None:
        now = time.monotonic()
        if tick.edge or not self._ready or now - self._collected_at >= _COLLECT_SECONDS:
            self.collect()
        if self._dead or not self._process:
            self._recover(now)
        elif self._unanswered_since and now - self._unanswered_since > SILENCE_SECONDS:
            self._sink.fail(self._name, f"the vendor's library did not answer for {SILENCE_SECONDS:g} s")
            self._process.kill()
        else:
            self._unanswered_since = self._unanswered_since or now
            if self._ready:
                self._awaited_ms = tick.time_ms
                self._send((*tick, now))

    def _recover(self, now: float) -> None:
        if self._restart_at is None and (culprit := self._note_crash()):
            with contextlib.suppress(OSError):
                self._input.close()
            if culprit == self._name:
                self._restart_later()
            else:
                self._restart_at = now
        if self._restart_at is not None and now >= self._restart_at:
            self._start()

    def _note_crash(self) -> str | None:
        """The source to blame. None if the child found nothing to read, or is not quite gone yet."""
        status = self._process.poll() if self._process else None
        if not status:
            return None
        under_way = os.pread(self._trail, 1 << 20, 0).decode().split("\n")
        culprit = max(under_way).partition(" ")[2] or self._name  # the read that began last
        self._crashes[culprit] = self._crashes.get(culprit, 0) + 1
        cause = {-each.value: each.name for each in signal.Signals}.get(status, f"exit status {status}")
        self._sink.fail(culprit, f"the process that reads the vendor's library ended with {cause}")
        return culprit

    def close(self) -> None:
        if not self._ready and not self._dead:
            self._sink.fail(self._name, "the vendor's library had not finished starting when the job ended")
        if not self._process:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._dead and self._restart_at is None:  # at the last sample, with no tick left to notice
                self._process.wait(0.2)
                self._note_crash()
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver, where no signal reaches
            self._process.wait(1)
