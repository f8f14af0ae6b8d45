"""The collector that the launcher starts on each node of a job.

It stops when its standard input ends, which also happens when the launcher dies, or on SIGINT.
The scheduler's other signals make it flush and go on: the application may still be writing a checkpoint.
"""

from __future__ import annotations

import contextlib
import logging
import os
import select
import signal
import socket
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite import rms
from omnistat_lite.collector.core import Collector
from omnistat_lite.collector.plan import PLAN_VARIABLE, Plan
from omnistat_lite.collector.seat import take_seat
from omnistat_lite.collector.timekeeping import job_clock
from omnistat_lite.collector.uplink import Uplink
from omnistat_lite.errors import OmnistatError
from omnistat_lite.journal.block import UPTIME, Packer, Table
from omnistat_lite.journal.outlet import Outlet
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.process import (
    ENDING_SIGNALS,
    WARNING_SIGNALS,
    set_name,
    signal_pipe,
    uptime,
    why_not_on,
    within,
)
from omnistat_lite.sources.base import Context

if TYPE_CHECKING:
    from flask import Flask

    from omnistat_lite.collector.kernel_trace import KernelTrace

_TRACE_PORT = 8001  # where Omnistat's tracing library posts, unless told otherwise
_BUSY = "the node was too busy to sample on time"
_SUSPENDED = "the job was suspended"
_NOTICES = {*ENDING_SIGNALS, *WARNING_SIGNALS}
_LATE_SECONDS = 0.005
_LINGER_SECONDS = 2.0  # after the job is told to end and none of its processes is left here


def _pin(core: int | None) -> str | None:
    refusal = why_not_on(core, "exporter_corebinding")
    if core is not None and not refusal:
        os.sched_setaffinity(0, {core})
    return refusal


class _NodeCollector:
    def __init__(self, plan: Plan, signals: int) -> None:
        self._plan = plan
        self._signals = signals
        self._scheduler = rms.named(plan.job.scheduler, os.environ)
        self._node = self._scheduler.collector_node(plan.job)
        plan.job.process_marks.update(self._scheduler.node_marks(plan.job))
        # Before any thread or child is started, since they inherit it.
        self._unpinned = _pin(plan.settings.exporter_corebinding)
        self._uplink = Uplink(self._node)
        logging.getLogger().addHandler(self._uplink)
        self._clock = job_clock(plan.sent_ms, self._scheduler.carries_input)
        self._beside_launcher = self._node == plan.launcher_node
        environ = self._scheduler.node_environ()
        self._context = context = Context(plan.settings, self._node, plan.job, environ, clock=self._clock)
        if self._beside_launcher:
            context.root_pid, context.launcher_pid = plan.root_pid, plan.launcher_pid
        context.root_pid = self._scheduler.root_process() or context.root_pid
        self._parent = os.getppid()
        self._collector = Collector(context, plan.job.interval_seconds, self._clock, plan.flush_seconds)
        self._writer = writer = new_writer_id()
        self._packer = Packer(writer)
        self._segment = SegmentWriter(Path(plan.journal), self._node, writer)
        self._outlet = Outlet(self._segment, self._uplink.send_block)
        self._writing = threading.Lock()  # posted kernels come from the server's threads
        self._kernels: KernelTrace | None = None
        self._flush_at: float | None = None
        self._ending = False
        self._last_busy = 0.0

    def run(self) -> None:
        # Imported here so that the vendor's child loads its library meanwhile.
        from omnistat_lite.collector.app import Backlog, make_app
        from omnistat_lite.web import access, server

        self._backlog = Backlog()
        listeners, warning = self._listen()
        listener, addresses = listeners[0], [each.getsockname()[0] for each in listeners]
        app = make_app(self._collector, self._backlog)
        access.admit_only_owner(app, listener.getsockname()[1], self._plan.token_sha256, addresses)
        self._seat = take_seat(self._plan.token_sha256 + self._node)
        self._collector.recorder.event(UPTIME, self._clock.at_ms(now := uptime()), now)
        self._collector.start()
        if self._plan.settings.enable_kernel_trace:
            self._accept_kernels(app)
        server.serve_in_background(app, *listeners)
        self._flush()
        self._uplink.send("ready", target=server.authority(listener), warning=warning, pid=os.getpid())
        sender = None
        if self._plan.settings.external_victoria:
            from omnistat_lite.collector.sender import Sender

            sender = Sender(self._plan.settings, self._plan.job, self._segment.path)
        try:
            self._collector.stop(self._sample_until_stopped())
        finally:
            if self._kernels:
                self._kernels.finish(self._collector.last_ms)
            self._flush()
            self._outlet.close()
            unsent = sender.close() if sender else None
            with contextlib.suppress(OSError):
                within(1, self._collector.close)
            self._uplink.send("stopped", unsent=unsent)
            self._uplink.drain(2)

    def _listen(self) -> tuple[list[socket.socket], str | None]:
        """The first is the one to scrape. Also a warning for the user, if there is one."""
        from omnistat_lite.web.server import LOOPBACK, listen

        address = LOOPBACK if self._beside_launcher else self._address_towards_launcher() or LOOPBACK
        warning = self._unpinned and f"{self._unpinned} on {self._node}"
        tracing = self._plan.settings.enable_kernel_trace
        port, listeners = self._plan.settings.port or (_TRACE_PORT if tracing else 0), []
        try:
            listeners.append(listen(address, port))
            if port and address != LOOPBACK:  # an application posts its figures to localhost
                listeners.append(listen(LOOPBACK, port))
        except OmnistatError:
            listeners = listeners or [listen(address, 0)]
            warning = f"port {port} is taken on {self._node}, so /fom is not served at localhost:{port} there"
            if tracing:
                warning += ", nor is /kernel_trace. Set port and OMNISTAT_TRACE_ENDPOINT_PORT to a free one"
        return listeners, warning

    def _accept_kernels(self, app: Flask) -> None:
        from omnistat_lite.collector.kernel_posts import MAX_BYTES
        from omnistat_lite.collector.kernel_trace import KernelTrace

        self._kernels = KernelTrace(self._context, self._collector.recorder, f"{self._writer:x}", self._write)
        self._kernels.sample(self._collector.last_ms)
        app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES
        app.add_url_rule("/kernel_trace", "kernel_trace", self._kernels.post, methods=["POST"])

    def _address_towards_launcher(self) -> str | None:
        def look_up() -> str:
            host = self._scheduler.launcher_address() or self._plan.launcher_host
            family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(target)  # chooses a route, and sends nothing
                return str(probe.getsockname()[0])

        try:
            return within(2, look_up)
        except OSError:
            logging.warning(
                "no route to %s: this node's samples come from its journal", self._plan.launcher_host
            )
            return None

    def _sample_until_stopped(self) -> str:
        watched = [self._signals, 0] if self._scheduler.carries_input else [self._signals]
        excuse = _BUSY
        while True:
            waits = [self._collector.seconds_to_tick(), 0.5 if self._ending else 2]
            if self._flush_at is not None:
                waits.append(self._flush_at - time.monotonic())
            readable = select.select(watched, [], [], max(min(waits), 0))[0]
            # A signal that ends a suspension arrives just after the time-out.
            if not readable and self._collector.seconds_to_tick() < -_LATE_SECONDS:
                readable = select.select(watched, [], [], 0)[0]
            received = set(os.read(self._signals, 256)) if self._signals in readable else set()
            if signal.SIGCONT in received:
                excuse = _SUSPENDED
            if signal.SIGINT in received or (0 in readable and not os.read(0, 256)):
                return excuse
            if os.getppid() != self._parent:  # the scheduler's daemon is gone, and cannot end us any more
                return excuse
            if self._collector.sample_if_due(excuse):
                excuse = _BUSY
                if self._kernels:
                    self._kernels.sample(self._collector.last_ms)
                self._flush_at = self._flush_at or time.monotonic() + (
                    0.05 if self._ending else self._plan.flush_seconds
                )
            warnings = received & _NOTICES
            if warnings or (self._flush_at and time.monotonic() >= self._flush_at):
                self._flush()
            with self._writing:
                self._outlet.tend()
            for number in warnings:
                self._uplink.send("signal", number=number)
            if not self._ending and warnings.intersection(ENDING_SIGNALS):
                self._ending, self._last_busy = True, time.monotonic()
            if self._kernels:
                self._kernels.tend(self._ending)
            if self._ending and self._job_is_over():
                return excuse

    def _job_is_over(self) -> bool:
        """For when the launcher cannot say so: a task that lingers keeps the node from its next job."""
        now = time.monotonic()
        if now - self._last_busy > 0.4 and self._collector.job_has_processes():
            self._last_busy = now
        return now - self._last_busy > _LINGER_SECONDS

    def _flush(self) -> None:
        self._flush_at = None
        self._collector.collect()
        self._write(self._collector.recorder.take())

    def _write(self, blocks: list[list[Table]]) -> None:
        for tables in blocks:
            with self._writing:
                block = self._packer.pack(self._collector.tags.labels(), tables)
                self._outlet.put(block)
                if not self._plan.settings.external_victoria:  # which scrapes nothing
                    self._backlog.add(block)


def main() -> None:
    set_name("omnistat-node")
    os.chdir("/")  # the job's own folder may be on a file system that stalls
    signals = signal_pipe(*ENDING_SIGNALS, *WARNING_SIGNALS, signal.SIGINT, signal.SIGCONT)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    _NodeCollector(Plan.decode(os.environ.pop(PLAN_VARIABLE)), signals).run()
    os._exit(0)  # threads may be stuck in a source
