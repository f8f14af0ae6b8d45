"""Keeps a vendor's library, which may hang or crash, in a child process."""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import subprocess
from dataclasses import asdict, replace

from omnistat_lite import metrics
from omnistat_lite.cgroup import KILLED_FOR_MEMORY, MemoryLimit, OomWatch
from omnistat_lite.collector.frames import FrameReader, frame
from omnistat_lite.collector.recorder import Recorder
from omnistat_lite.errors import describe
from omnistat_lite.process import our_command, uptime
from omnistat_lite.sources.base import Context, Source
from omnistat_lite.sources.gpu import Vendor

SILENCE_SECONDS = 30.0  # beyond the time between two batches
_LAST_CHANCE_SECONDS = 5.0  # of those; the whole job may have been suspended
_LONGEST_PAUSE_SECONDS = 300.0


class VendorProcess(Source):
    """The collector's side of a vendor's child.

    The child samples by the same clock, and sends its rows in batches. This source has none of its own.
    """

    period = 3600.0

    def __init__(
        self, vendor: Vendor, context: Context, interval: float, flush_seconds: float, recorder: Recorder
    ) -> None:
        self.name = vendor.name
        self.wakers: select.epoll = select.epoll()
        self._context, self._recorder = context, recorder
        job = replace(context.job, nodes={context.node: context.allocation}) if context.job else None
        # The child notes here which devices it is reading, so that a crash is laid at the right door.
        self._crash_marker = os.memfd_create("omnistat-crash-marker")
        self._orders = {
            "vendor": vendor[:2],
            "times": (context.clock.offset_ms, interval, flush_seconds),
            "settings": asdict(context.settings),
            "node": context.node,
            "job": asdict(job) if job else None,
            "roots": [str(context.proc), str(context.sys), str(context.dev)],
            "crash_marker": self._crash_marker,
        }
        self._patience = interval + flush_seconds + SILENCE_SECONDS - _LAST_CHANCE_SECONDS
        self._oom = OomWatch(MemoryLimit.find(context.proc, context.sys))
        self._crashes: dict[str, int] = {}  # by the source that was being read
        self._pause = 0.5
        self._begun = self._stopping = False
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def _start(self) -> None:
        self._batch_ms, self._awaited_ms, self._overdue = -1, 0, False  # its greeting is a batch of time 0
        lifeline, our_end = os.pipe()
        try:
            os.ftruncate(self._crash_marker, 0)
            process = self._process = subprocess.Popen(
                our_command("collector.vendor_child"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._context.environ,
                pass_fds=[self._crash_marker, lifeline],
                bufsize=0,
            )
        except (OSError, subprocess.SubprocessError) as error:  # the job may have used up its processes
            os.close(our_end)
            self._recorder.fail(
                self.name, f"cannot start a process for the vendor's library ({describe(error)})"
            )
            self._restart_later()
            return
        finally:
            os.close(lifeline)
        assert process.stdin and process.stdout
        self._input, self._output, self._lifeline = process.stdin.fileno(), process.stdout.fileno(), our_end
        for descriptor in (self._input, self._output):
            os.set_blocking(descriptor, False)
        self._batches = FrameReader(self._output)
        self.wakers.register(self._output, select.EPOLLIN)
        self.tend_at = uptime() + SILENCE_SECONDS - _LAST_CHANCE_SECONDS
        left_out = [source for source, crashes in self._crashes.items() if crashes >= 2]
        self._send(json.dumps({**self._orders, "lifeline": lifeline, "left_out": left_out}))
        if self._begun:
            self.order("begin", 0)
        self._silent_at = self.tend_at

    def _restart_later(self) -> None:
        self._silent_at = self.tend_at = uptime() + self._pause
        self._pause = min(self._pause * 2, _LONGEST_PAUSE_SECONDS)

    def _send(self, message: object) -> None:
        if self._process:
            with contextlib.suppress(OSError):  # it is gone or not listening, which `tend` will see
                os.write(self._input, frame(message))

    def order(self, word: str, time_ms: int) -> None:
        """Send the child an order, in one of the words that `vendor_child` obeys."""
        self._begun, self._stopping = True, self._stopping or word == "stop"
        if self._batch_ms >= 0:  # one that is still starting is not waited for
            self._awaited_ms = 2**62 if self._stopping else time_ms
        self._send((word, time_ms))

    def owes(self, batch_ms: int) -> bool:
        return self._process is not None and 0 <= self._batch_ms < batch_ms

    def wait(self, deadline: float) -> None:
        """Wait for the child's greeting, or for what it was last ordered to send."""
        while (
            self._process and self._batch_ms < self._awaited_ms and (self._batch_ms >= 0 or not self._begun)
        ):
            if not self.wakers.poll(max(deadline - uptime(), 0)):
                return
            self.tend()

    def tend(self) -> None:
        try:
            while self._process:
                for batch_ms, tables, rows, reasons in self._batches.read():
                    self._recorder.merge(tables, rows)
                    for source, reason, whole in reasons:
                        (self._recorder.fail if whole else self._recorder.note)(source, reason)
                    self._batch_ms, self._silent_at, self._overdue = (
                        batch_ms,
                        uptime() + self._patience,
                        False,
                    )
        except EOFError:
            self._bury()
        except BlockingIOError:
            pass
        if uptime() >= self._silent_at and not self._stopping:
            if not self._process:
                self._start()
            elif self._overdue:
                self._recorder.fail(
                    self.name, f"the vendor's library did not answer for {SILENCE_SECONDS:g} s"
                )
                self._end()
                self._restart_later()
            else:
                self._silent_at, self._overdue = uptime() + _LAST_CHANCE_SECONDS, True
        self.tend_at = self._silent_at

    def _bury(self) -> None:
        """Deal with a child that has closed its output, because it crashed or has nothing more to read."""
        status, self._silent_at = self._end(grace=0.2), math.inf
        if status == -signal.SIGKILL and self._oom.explains_a_kill():
            reason = f"our process that reads the vendor's library {KILLED_FOR_MEMORY}"
            self._recorder.event(
                metrics.UNAVAILABLE.series(source=self.name, reason=reason), self._context.clock.now_ms()
            )
            self._restart_later()
        elif status:
            under_way = os.pread(self._crash_marker, 1 << 20, 0).decode().split("\n")
            culprit = max(under_way).partition(" ")[2] or self.name  # the read that began last
            self._crashes[culprit] = self._crashes.get(culprit, 0) + 1
            cause = {-each.value: each.name for each in signal.Signals}.get(status, f"exit status {status}")
            self._recorder.fail(culprit, f"the process that reads the vendor's library ended with {cause}")
            if culprit == self.name:
                self._restart_later()
            else:
                self._silent_at = 0

    def _end(self, grace: float = 0) -> int | None:
        """End the child, and return its exit status if it ended by itself."""
        process, self._process = self._process, None
        assert process and process.stdin and process.stdout
        status = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(grace)
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver, where no signal reaches
            process.wait(0.2)
        self.wakers.unregister(self._output)
        process.stdin.close()
        process.stdout.close()
        os.close(self._lifeline)
        return status

    def close(self) -> None:
        if self._process:
            if self._batch_ms < 0:
                self._recorder.fail(
                    self.name, "the vendor's library had not finished starting when the job ended"
                )
            self._end()
