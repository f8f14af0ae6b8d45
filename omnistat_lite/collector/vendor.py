"""Keeps a vendor's library, which may hang or crash, in a child process."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import subprocess
import threading
import time
from dataclasses import asdict, replace

from omnistat_lite.collector.sampler import Sink, Tick
from omnistat_lite.errors import describe
from omnistat_lite.process import in_background, our_command, tied_to_us
from omnistat_lite.sources.base import Context

SILENCE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 300.0
log = logging.getLogger(__name__)


class VendorProcess:
    """The child has no clock: it reads when it is sent a tick, so its samples line up with the host's."""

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
        self._answered = threading.Event()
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
        assert self._process.stdin
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        left_out = [source for source, crashes in self._crashes.items() if crashes >= 2]
        self._send({**self._orders, "trail": self._trail, "left_out": left_out})
        self._unanswered_since: float | None = None
        self._awaited_ms = 0
        self._ready = self._dead = False
        self._reader = in_background(self._listen, self._process)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # it is gone or not listening, which `sample` will see
            os.write(self._input.fileno(), json.dumps(message).encode() + b"\n")

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        layouts: dict[str, list[str]] = {}
        for line in process.stdout or ():
            if not line.endswith(b"\n"):
                break
            time_ms, readings, failures = json.loads(line)
            for source, read_ms, series, values in readings:
                if series is not None:
                    layouts[source] = series
                self._sink.record(source, read_ms, dict(zip(layouts[source], values)))
            for source, reason, whole in failures:
                (self._sink.fail if whole else self._sink.note)(source, reason)
            self._ready, self._unanswered_since = True, None
            if time_ms >= self._awaited_ms:
                self._answered.set()
        self._dead = True
        self._answered.set()

    def wait(self, seconds: float) -> None:
        """For the child to be ready, or to answer the last tick."""
        if not self._dead:
            self._answered.wait(max(seconds, 0))

    def sample(self, tick: Tick) -> None:
        now = time.monotonic()
        if self._dead or not self._process:
            self._recover(now)
        elif self._unanswered_since and now - self._unanswered_since > SILENCE_SECONDS:
            self._sink.fail(self._name, f"the vendor's library did not answer for {SILENCE_SECONDS:g} s")
            self._process.kill()
        else:
            self._unanswered_since = self._unanswered_since or now
            if self._ready:
                self._awaited_ms = tick.time_ms
                self._answered.clear()
                self._send([*tick, now])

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
