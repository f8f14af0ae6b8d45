"""The local socket at which the job's processes hand in phases, figures of merit and sums of kernels."""

from __future__ import annotations

import contextlib
import math
import os
import select
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

from omnistat_lite import marks, metrics
from omnistat_lite.peers import peer_of
from omnistat_lite.process import read_stat, uptime
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.mark_sums import MarkSums
from omnistat_lite.sources.usage.table import Role
from omnistat_lite.sources.usage.tree import TreeUsage

MAX_NAMES = 1000
_MAX_SILENT = 256
_AT_ONCE = 1000
_MESSAGE_BYTES = 1 << 16
_LOST = "some marks were lost, since they came faster than they could be taken in"
_SUM_SECONDS = 1.0


@dataclass
class _Round:
    """One round of a phase that is still open, and the processes in it."""

    began: float
    pids: set[int]  # of the processes that are in it
    listed: bool


class Inbox(Source):
    """The source that takes marks from the local socket."""

    name = "marks"
    period = 1.0

    def __init__(self, context: Context, tree: TreeUsage, tag: str = "") -> None:
        self.take_kernels: Callable[[bytes], None] = lambda batch: None
        self._context = context
        self._tree = tree
        self.phase_edge_at = -math.inf  # when a phase last began or ended
        self._silent: dict[int, socket.socket] = {}  # connections whose message has yet to come
        self._tracers: dict[int, socket.socket] = {}  # those that stay open, and bring kernels
        self._lock = threading.Lock()  # figures also come from the web server's thread
        self._inside: dict[tuple[str, float], _Round] = {}  # by name and number
        self._names: set[str] = set()
        self.annotation: tuple[str, int] | None = None  # the one in force here, and its start in Unix time
        self._began = uptime()
        self._sums, self._sums_due_at = MarkSums(self._began), math.inf
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.bind(os.fsencode(f"\0{marks.SOCKET_PREFIX}{marks.job_key()}/{tag}{os.urandom(8).hex()}"))
        self._socket.listen(4096)
        self._socket.setblocking(False)
        self.wakers: select.epoll = select.epoll()
        self.wakers.register(self._socket, select.EPOLLIN)

    def read(self) -> Row:
        """Close the phases of the processes that have died. Marks are events, so there is no row."""
        if not self._inside and not self._sums.pending:
            return ()
        self.tend()
        with self._lock:
            known, proc = self._tree.table.processes, self._context.proc
            ended = [
                (*key, pid)
                for key, own in self._inside.items()
                for pid in own.pids
                if pid not in known and not read_stat(pid, proc)
            ]
        self.tend()  # its last marks may have come meanwhile
        with self._lock:
            for name, number, pid in ended:
                self._take("end", name, number, pid, uptime())
        return ()

    def flush(self) -> None:
        """Take in what is waiting, and record all that has been summed."""
        self.tend()
        with self._lock:
            self._record_sums(uptime())

    def take_fom(self, name: str, value: float) -> bool:
        """Take a figure of merit that came another way. Returns False if it is past a limit."""
        with self._lock:
            return self._take("fom", name, value, 0, uptime())

    def tend(self) -> None:
        ready = self.wakers.poll(0)
        if uptime() >= self._sums_due_at:
            with self._lock:
                self._record_sums(uptime() - _SUM_SECONDS)
        for descriptor, _ in ready:
            if descriptor in self._silent:
                self.wakers.unregister(descriptor)
                self._hear(self._silent.pop(descriptor))
            elif descriptor in self._tracers:
                self._hear_tracer(self._tracers[descriptor])
        self.tend_at = uptime()  # more may be waiting, but so may a sample be
        for _ in range(_AT_ONCE):
            try:
                self._hear(self._socket.accept()[0])
            except OSError:
                self.tend_at = self._sums_due_at
                return

    def _hear(self, line: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError):
            pid, ours = peer_of(line)
            try:
                message = line.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT) if ours else b""
            except BlockingIOError:
                if len(self._silent) < _MAX_SILENT:
                    self.wakers.register(line, select.EPOLLIN)
                    self._silent[line.fileno()] = line
                    return
                if not select.select([line], [], [], 0.2)[0]:
                    self._context.note(self.name, _LOST)
                message = line.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)
            if message.startswith(b"kernels"):
                self.take_kernels(message)
                self.wakers.register(line, select.EPOLLIN)
                self._tracers[line.fileno()] = line
                self._hear_tracer(line)
                return
            kind, when, own_pid, parent, value, name = message.decode().split(" ", 5)
            # In a container's own numbering, the parent's pid would mean nothing here.
            if self._is_the_jobs(pid, int(parent) if int(own_pid) == pid else None, kind):
                # A container may keep a time of its own.
                sent = float(when) if self._began <= float(when) <= uptime() else uptime()
                with self._lock:
                    self._take(kind, name, float(value), pid, sent)
        line.close()

    def _hear_tracer(self, line: socket.socket) -> None:
        try:
            for _ in range(_AT_ONCE):
                if not (batch := line.recv(_MESSAGE_BYTES, socket.MSG_DONTWAIT)):
                    raise ConnectionError
                self.take_kernels(batch)
        except BlockingIOError:
            return
        except (OSError, ValueError):
            self.wakers.unregister(line)
            self._tracers.pop(line.fileno()).close()

    def _is_the_jobs(self, pid: int, parent: int | None, kind: str) -> bool:
        table = self._tree.table
        sender = table.processes.get(pid)
        # One of our commands waits for this scan, or the rest of its CPU time would pass to the job's.
        if sender.role is not Role.JOB if sender else pid not in table.strangers:
            self._tree.scan(ours_too=False)
        if kind == "ours" and pid in table.processes:  # a wrapper whose command has ended
            table.processes[pid].role = Role.TOOL
        return any(each in table.processes or each in table.lately_ended for each in (pid, parent))

    def _take(self, kind: str, name: str, value: float, pid: int, when: float) -> bool:
        """Take a mark. Returns False if it is past a limit."""
        if kind == "lost":
            self._context.note(self.name, _LOST)
        elif kind == "end":
            self._leave(name, value, pid, when)
        elif kind in ("begin", "annotate", "fom") and self._admit(name):
            if kind == "fom":
                self._take_figure(name, value, when)
            elif math.isfinite(value):
                (self._enter if kind == "begin" else self._annotate)(name, value, pid, when)
            if self._sums.pending and self._sums_due_at == math.inf:
                self.tend_at = self._sums_due_at = uptime() + _SUM_SECONDS
            return True
        return False

    def _admit(self, name: str) -> bool:
        if name not in self._names and len(self._names) >= MAX_NAMES:
            self._context.note(self.name, f"only the first {MAX_NAMES} names of phases and figures are kept")
            return False
        self._names.add(name)
        return True

    def _enter(self, name: str, number: float, pid: int, when: float) -> None:
        # A round begins when the first process here enters it, and ends when the last leaves.
        if own := self._inside.get((name, number)):
            own.pids.add(pid)
            return
        own = self._inside[name, number] = _Round(when, {pid}, self._sums.may_list("phase", name, when))
        if own.listed:
            self._edge(metrics.PHASE_BEGIN, name, number, when)

    def _leave(self, name: str, number: float, pid: int, when: float) -> None:
        if not (own := self._inside.get((name, number))):
            return
        own.pids.discard(pid)
        if not own.pids:
            del self._inside[name, number]
            if own.listed:
                self._edge(metrics.PHASE_END, name, number, when)
            else:
                self._sums.add("phase", name, max(when - own.began, 0), own.began, when)

    def _annotate(self, name: str, rank: float, pid: int, when: float) -> None:
        if not self._sums.may_list("annotate", name, when):
            self._context.note(self.name, "annotations beyond 100 a second on one node are dropped")
            return
        if not (self.annotation and self.annotation[0] == name):
            self.annotation = (name, self._context.clock.at_ms(when) // 1000) if name else None
        self._edge(metrics.ANNOTATION, name, rank, when)

    def _take_figure(self, name: str, value: float, when: float) -> None:
        finite = math.isfinite(value)
        kind, metric = ("fom", metrics.FOM) if finite else ("not-finite", metrics.FOM_NOT_FINITE)
        if self._sums.may_list(kind, name, when):
            self._context.event(
                metric.series(name=name), self._context.clock.at_ms(when), value if finite else 1
            )
        else:
            self._sums.add(kind, name, value if finite else 0, when, when)

    def _edge(self, metric: metrics.Metric, name: str, value: float, when: float) -> None:
        self.phase_edge_at = max(when, self.phase_edge_at)
        self._context.event(metric.series(name=name), self._context.clock.at_ms(when), value)

    def _record_sums(self, long_since: float) -> None:
        """Record the sums.

        A round that has been open since `long_since` is listed after all, since it may never end.
        """
        for series, when, value in self._sums.take():
            self._context.event(series, self._context.clock.at_ms(when), value)
        for (name, number), own in self._inside.items():
            if not own.listed and own.began <= long_since:
                own.listed = True
                self._edge(metrics.PHASE_BEGIN, name, number, own.began)
        waiting = self._sums.pending or not all(own.listed for own in self._inside.values())
        self._sums_due_at = uptime() + _SUM_SECONDS if waiting else math.inf
