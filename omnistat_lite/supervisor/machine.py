"""The supervisor: the one process that owns a job's monitoring, as a state machine in one thread."""

from __future__ import annotations

import contextlib
import enum
import json
import logging
import math
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque
from functools import partial

from omnistat_lite.errors import StopRefused, describe
from omnistat_lite.job.ending import SCRIPT_ENDED
from omnistat_lite.process import exit_descriptor, is_alive, read_stat, set_name, short_hostname
from omnistat_lite.signals import NOTICES, signal_pipe
from omnistat_lite.supervisor import control
from omnistat_lite.supervisor.control import Line, Orders, Status
from omnistat_lite.supervisor.recording import Recording

READY_SECONDS = 20.0  # then the application starts, and late collectors join
GATHER_SECONDS = 5.0
ALL_NODES_SECONDS = 20.0  # for --stop-on, which is refused unless every node of the step has come
LAST_SAMPLE_SECONDS = 8.0
log = logging.getLogger(__name__)


class State(enum.Enum):
    """The states of a supervisor, in the order in which it passes them."""

    STARTING = "waiting for the collectors"
    GATHERING = "waiting for the other tasks of a parallel step"
    COLLECTING = "sampling"
    STOPPING = "waiting for the collectors' last samples"
    SERVING = "only answering queries"
    DONE = "done"


class Supervisor:
    """The state machine. Each state has a method, which returns how long to wait for the next event."""

    def __init__(self, orders: Orders, listener: socket.socket) -> None:
        self._orders, self._listener = orders, listener
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ, self._accept)
        signals = signal_pipe(*NOTICES, signal.SIGCHLD)
        self._selector.register(signals, selectors.EVENT_READ, partial(self._take_signals, signals))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        me = read_stat(os.getpid())
        assert me
        self._process = me.pid, me.started
        self._recording = Recording(orders, self._process, self._selector)
        self._requests: deque[tuple[Line, control.Request | None]] = deque()  # None: the caller has hung up
        self._runs: dict[Line, int] = {}  # the `run` commands that are under way, with their pids
        self._script: tuple[int, float] | None = None  # the process that called `start`
        self._held, self._script_pause = False, math.inf
        self._interruption: str | None = None
        self._signals_left = [(signal.SIGTERM, 2), (signal.SIGKILL, 1)]  # for launches that do not end
        self._enter(State.STARTING, READY_SECONDS)

    def _enter(self, state: State, seconds: float = math.inf) -> float:
        log.info("%s", state.value)
        self._state, self._deadline = state, time.monotonic() + seconds
        return 0

    def run(self) -> None:
        recording = self._recording
        try:
            while self._state is not State.DONE:
                recording.collectors.may_restart = not recording.notices.nodes_are_gone
                seconds = recording.collectors.tend()
                while recording.collectors.signals:
                    recording.take_signal(recording.collectors.signals.pop())
                seconds = min(seconds, getattr(self, f"_{self._state.name.lower()}")())
                seconds = min(seconds, recording.writer.journal.tend(), self._deadline - time.monotonic())
                for key, _ in self._selector.select(max(seconds, 0)):
                    key.data()
        except Exception as error:
            log.exception("the supervisor failed")
            for line, _ in self._requests:
                line.send(control.Failure(describe(error)))
        finally:
            recording.end_database(hurry=True)
            recording.watchdog.close()
            recording.writer.close()

    # Events

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            line = Line(self._listener.accept()[0])
            self._selector.register(line, selectors.EVENT_READ, partial(self._listen, line))

    def _listen(self, line: Line) -> None:
        try:
            requests = line.read()
        except (OSError, EOFError):
            self._selector.unregister(line)
            self._requests.append((line, None))
            return
        for request in requests:
            if isinstance(request, control.AskStatus):
                line.send(self._status())
            elif isinstance(request, control.Signalled):
                self._recording.take_signal(request.number, script_ran=True)
            elif isinstance(request, control.Neighbour):
                self._note_neighbour()
            else:
                self._requests.append((line, request))

    def _note_neighbour(self) -> None:
        job = self._recording.job
        if job.own_processes_only and job.end_ms is None and not job.shares_allocation:
            job.shares_allocation = True
            self._recording.writer.save()

    def _take_signals(self, descriptor: int) -> None:
        for number in set(os.read(descriptor, 256)) - {signal.SIGCHLD}:
            self._recording.take_signal(number)

    # States

    def _starting(self) -> float:
        collectors = self._recording.collectors
        settled = len(collectors.ready) + len(collectors.problems) >= len(collectors.nodes)
        if settled or self._recording.job.signal or time.monotonic() >= self._deadline:
            stops = any(isinstance(each, control.Hold) and each.stop_after for _, each in self._requests)
            patient = stops and self._recording.writer.shared
            return self._enter(State.GATHERING, ALL_NODES_SECONDS if patient else GATHER_SECONDS)
        return math.inf

    def _gathering(self) -> float:
        """Wait for the step's other nodes, so that a task that ends at once does not close the recording."""
        recording, (_, tasks) = self._recording, self._recording.scheduler.task_of() or (None, 0)
        shared, nodes = recording.writer.shared, len(recording.job.nodes)
        callers = sum(isinstance(request, control.Hold) for _, request in self._requests)
        if (callers < tasks or (shared and shared.count() < nodes)) and time.monotonic() < self._deadline:
            return 0.05 + nodes / 500
        recording.begin()
        return self._enter(State.COLLECTING)

    def _collecting(self) -> float:
        recording = self._recording
        until_survived = recording.tend_notices()
        recording.tend_database()
        # Another node's stop may have brought this node's tasks down, before it had looked for the order.
        if self._requests and isinstance(self._requests[0][1], control.Release):
            recording.stopping.follow_order(recording.callers)
        # A shell dies of TERM at once, but the program that it started is still owed its grace.
        if (seconds := recording.stopping.tend_termination()) < math.inf:
            return seconds
        if self._requests:
            line, request = self._requests[0]
            last_run = self._runs.keys() == {line} and not self._script
            if last_run and (request is None or isinstance(request, control.Release)):
                self._note_end_of_run(line, request)
                return self._stop(None if request else "'omnistat-lite run' was killed")
            if isinstance(request, control.Stop) and request.collectors:
                return self._stop(None)
        elif self._is_abandoned():
            self._recording.note_end_of_script()
            return self._stop(SCRIPT_ENDED)
        seconds = self._answer_next()
        recording.callers = [*(self._script or ())[:1], *self._runs.values()]
        # No stop is decided while a caller may be waiting to join or to leave.
        return min(seconds, until_survived, recording.tend_watchdog() if seconds else 0)

    def _stop(self, interruption: str | None) -> float:
        """Begin to stop. The request that led here is answered afterwards."""
        self._interruption = interruption
        self._recording.stop_collectors()
        return self._enter(State.STOPPING, LAST_SAMPLE_SECONDS)

    def _stopping(self) -> float:
        late = time.monotonic() >= self._deadline
        if self._recording.collectors.gone or (late and not self._signals_left):
            self._recording.finish(self._interruption)
            return self._enter(State.SERVING)
        if late:
            number, seconds = self._signals_left.pop(0)
            self._recording.collectors.end(number)
            self._deadline = time.monotonic() + seconds
        return math.inf

    def _serving(self) -> float:
        return self._answer_next() if self._requests or not self._is_abandoned() else self._enter(State.DONE)

    # Requests

    def _is_abandoned(self) -> bool:
        if self._script and not is_alive(*self._script):
            self._script = None
        # The first caller may have been killed before it could ask for anything.
        return not self._script and not self._runs and (self._held or not is_alive(*self._orders.root))

    def _answer_next(self) -> float:
        if not self._requests:
            return self._script_pause
        recording, (line, request) = self._recording, self._requests.popleft()
        collecting, over = self._state is State.COLLECTING, False
        stalled = bool(recording.job.stalled_seconds)
        if isinstance(request, control.Hold):
            if not collecting:  # the caller then starts anew
                recording.end_database()
                return self._enter(State.DONE)
            try:
                self._hold(line, request)
            except StopRefused as refusal:
                line.send(control.Failure(str(refusal), stop_refused=True))
                return 0
        elif isinstance(request, control.Stop):
            if request.server:
                recording.end_database()
            if not collecting and not recording.database:
                self._script, over = None, not self._runs
        elif line in self._runs and not isinstance(request, control.AskServer):
            self._note_end_of_run(line, request)
            stalled = self._runs.pop(line) in recording.stopping.ended
            if over := not self._runs and not self._script:
                recording.end_database(hurry=request is None)
        if request is None:
            line.close()
        elif isinstance(request, control.AskServer):
            line.send(
                control.ServerAddress(*(recording.database and recording.database.address()) or ("", ""))
            )
        else:
            line.send(
                self._status()._replace(
                    warnings=recording.warnings[:],
                    stalled=stalled,
                    closed=over and recording.writer.closes_folder,
                    over=over,
                )
            )
            recording.warnings.clear()
        return self._enter(State.DONE) if over else 0

    def _hold(self, line: Line, request: control.Hold) -> None:
        recording, first, self._held = self._recording, not self._held, True
        if request.stop_after:
            recording.allow_stopping(request.owner[0], request.stop_after, first)
        elif recording.stopping.held_up_by([*recording.callers, request.owner[0]]):
            recording.warnings.append(
                "this command joins monitoring that has --stop-on. Since it did not ask for that itself, "
                "nothing is stopped while it runs"
            )
        if not request.lasting:
            self._runs[line] = request.owner[0]
        elif not self._script:
            self._script = request.owner[0], request.owner[1]
            if descriptor := exit_descriptor(request.owner[0]):
                self._selector.register(
                    descriptor, selectors.EVENT_READ, partial(self._selector.unregister, descriptor)
                )
            else:
                self._script_pause = 1.0

    def _note_end_of_run(self, line: Line, request: control.Request | None) -> None:
        if isinstance(request, control.Release):
            self._recording.note_command(self._runs[line], request, sets_exit_code=not self._script)

    def _status(self) -> Status:
        recording, orders = self._recording, self._orders
        collectors, external = recording.collectors, bool(orders.settings["external_victoria"])
        return Status(
            process=self._process,
            host=short_hostname(),
            data=orders.settings["victoria_datadir"],
            job=recording.job.id,
            scope=recording.scheduler.scope(),
            root=orders.root[0],
            script=self._script and self._script[0],
            folder=str(recording.writer.folder.path),
            binary=orders.binary,
            external=external,
            oom_kills=recording.oom.kills,
            whole=bool(orders.binary or external) and len(collectors.ready) == len(collectors.nodes),
            partial=self._state is State.SERVING and bool(recording.unfinished()),
            hurry=recording.notices.told_to_end,
            warnings=[],
            named=recording.job.named,
            seconds_left=recording.notices.seconds_left(),
        )


def main() -> None:
    set_name("omnistat-watch")
    orders = Orders(**json.load(sys.stdin))
    if os.fork():  # so it is nobody's child, and a script's bare `wait` does not wait for it
        os._exit(0)
    os.chdir("/")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    listener = socket.socket(fileno=orders.listener)
    listener.set_inheritable(False)
    if orders.output is not None:
        os.set_inheritable(orders.output, False)
    try:
        supervisor = Supervisor(orders, listener)
    except Exception as error:
        with contextlib.suppress(OSError):
            Line(listener.accept()[0]).send(control.Failure(describe(error)))
    else:
        supervisor.run()
    os._exit(0)  # a thread may be stuck on a stalled file system
