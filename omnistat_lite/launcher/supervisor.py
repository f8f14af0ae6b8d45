"""The one process that owns a job's monitoring, from its first sample to its saved folder."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import queue
import secrets
import shlex
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omnistat_lite import metrics, rms
from omnistat_lite.collector.plan import Plan
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.launcher.control import Line, Message
from omnistat_lite.launcher.fleet import Fleet
from omnistat_lite.launcher.interval import auto_interval, overload_warning
from omnistat_lite.launcher.keeper import Keeper
from omnistat_lite.process import (
    ENDING_SIGNALS,
    WARNING_SIGNALS,
    Clock,
    in_background,
    is_alive,
    pid_space,
    read_stat,
    short_hostname,
    why_not_on,
)

if TYPE_CHECKING:
    from omnistat_lite.collector.sender import Sender
    from omnistat_lite.launcher.database import Database

READY_SECONDS = 20.0  # then the application starts, and late collectors join
GATHER_SECONDS = 5.0
LAST_SAMPLE_SECONDS = 8.0
MAX_TOLD_STEPS = 2000
log = logging.getLogger(__name__)


def _some(nodes: list[str]) -> str:
    return nodes[0] + (f" and {len(nodes) - 1} more" if nodes[1:] else "")


class Supervisor:
    """All decisions are made in one loop. Other threads and signals only post work to it."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._settings = Settings(**orders["settings"])
        self._scheduler = rms.named(orders["scheduler"], os.environ)
        self._listener = socket.socket(fileno=orders["listener"])
        self._listener.set_inheritable(False)
        self._clock = Clock()
        self._token = secrets.token_urlsafe(24)
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._requests: queue.SimpleQueue[tuple[Line, Message | None]] = queue.SimpleQueue()
        me = read_stat(os.getpid())
        assert me
        self._process = (me.pid, me.started)
        self._status: Message = {
            "process": self._process,
            "host": short_hostname(),
            "data": self._settings.victoria_datadir,
            "job": self._scheduler.job_id(),
            "scope": self._scheduler.scope(),
            "root": orders["root_pid"],
            "folder": None,
            "script": None,
        }
        self._warnings: list[str] = []
        self._signals: set[int] = set()
        self._runs: set[Line] = set()  # the `run` commands that are under way
        self._script: tuple[int, float] | None = None  # the process that called `start`
        self._database: Database | None = None
        self._sender: Sender | None = None
        self._wants_database = bool(orders["binary"])
        self._collecting = True
        self._core = self._settings.victoria_corebinding
        if refusal := why_not_on(self._core, "victoria_corebinding"):
            self._warnings.append(refusal)
            self._core = None

    def run(self) -> None:
        for number in (*ENDING_SIGNALS, *WARNING_SIGNALS, signal.SIGINT):
            signal.signal(number, lambda got, _: self._signals.add(got))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        in_background(self._accept)
        try:
            self._begin()
            self._serve()
        except Exception as error:
            log.exception("the supervisor failed")
            with contextlib.suppress(queue.Empty):
                self._requests.get(timeout=1)[0].send({"error": describe(error)})
        finally:
            if self._database:
                self._database.close(None)
            if hasattr(self, "_keeper"):
                self._keeper.close()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                in_background(self._listen, Line(self._listener.accept()[0]))

    def _listen(self, line: Line) -> None:
        with contextlib.suppress(OSError, ValueError):
            while message := line.receive(None):
                if message["request"] == "status":
                    line.send(self._status)
                else:
                    self._requests.put((line, message))
                    self._work.put(lambda: None)
        self._requests.put((line, None))
        self._work.put(lambda: None)

    def _work_until(self, done: Callable[[], bool], seconds: float, pause: float = 0.5) -> bool:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            self._fleet.tend()
            self._keeper.outlet.tend()
            with contextlib.suppress(queue.Empty):
                self._work.get(timeout=max(min(deadline - time.monotonic(), pause), 0))()
        return done()

    def _begin(self) -> None:
        job = self._job = self._scheduler.describe()
        job.id = self._orders["job_id"] or job.id
        job.name = job.name or self._orders["name"]
        job.adopt(self._settings)
        job.interval_seconds = round(self._settings.interval or auto_interval(job), 3)
        job.launched_ms = job.start_ms = self._clock.now_ms()
        self._node = self._scheduler.this_node(job)
        if job.shared_by:  # the nodes' supervisors know nothing of each other's collectors
            self._wants_database = False
        else:
            job.supervisor = (pid_space(), *self._process)
        self._keeper = Keeper(job, self._settings, self._node, self._warnings.append)
        self._status.update(job=job.id, folder=str(self._keeper.folder.path))
        plan = Plan(
            replace(job, notes=[]),
            self._settings,
            str(self._keeper.folder.journal),
            hashlib.sha256(self._token.encode()).hexdigest(),
            os.uname().nodename,
            self._node,
            os.getpid(),
            self._orders["root_pid"],
            config_file=self._orders["config_file"],
        )
        self._fleet = Fleet(plan, self._scheduler, self._keeper, self._clock, self._work.put)
        self._work_until(lambda: self._fleet.settled or self._ending_signal() is not None, READY_SECONDS)
        self._work_until(self._all_tasks_here, GATHER_SECONDS, pause=0.05 + len(job.nodes) / 500)
        job.start_ms = self._clock.now_ms()
        self._warnings += self._fleet.warnings[:1]
        self._note_absent_nodes()
        if self._wants_database and (overload := overload_warning(len(job.nodes), job.interval_seconds)):
            self._warnings.append(overload)
        if self._settings.external_victoria:
            self._begin_sending()
        elif not self._orders["binary"] and self._keeper.closes_folder:
            self._warnings.append(
                f"{self._orders['binary_problem']}. The job is recorded in its journals all the same. "
                "For its report, run 'omnistat-lite doctor --install' where there is a network"
            )
        self._keeper.save()

    def _begin_sending(self) -> None:
        """The collectors send their own samples. The job's facts and our events go from here."""
        from omnistat_lite.collector.sender import Sender

        self._sender = Sender(self._settings, self._job, self._keeper.segment.path)
        if self._keeper.closes_folder:
            self._sender.add_facts(self._job)

    def _end_sending(self, sender: Sender) -> None:
        if self._keeper.closes_folder:
            sender.add_facts(self._job)
        if problem := sender.close() or self._fleet.unsent:
            self._warnings.append(
                f"the external server lacks part of this job: {problem}. "
                f"To send the rest: omnistat-lite push --data {shlex.quote(str(self._keeper.folder.path))}"
            )

    def _all_tasks_here(self) -> bool:
        """In a parallel step, a task that ends at once must not close the recording before the rest begin."""
        _, tasks = self._scheduler.task_of() or (None, 0)
        muster = self._keeper.muster
        return self._requests.qsize() >= tasks and (not muster or muster.count() >= len(self._job.nodes))

    def _note_absent_nodes(self) -> None:
        late = "the collector had not started when the application did"
        absent = {
            n: self._fleet.problems.get(n, late) for n in self._fleet.nodes if n not in self._fleet.targets
        }
        for node, reason in absent.items():
            self._keeper.event(node, metrics.GAP.series(reason=reason), self._job.start_ms + 1)
        if absent:
            reason = next(iter(absent.values()))
            self._warnings.append(f"no samples yet from {_some(list(absent))}: {reason}")

    def _serve(self) -> None:
        line, message = self._requests.get()
        while True:
            if self._answer(line, message):
                return
            while self._requests.empty():
                if self._script and not is_alive(*self._script):
                    self._script = None
                if not self._script and not self._runs:
                    self._end_collecting("the job's script ended without 'omnistat-lite stop'")
                    return
                if self._ending_signal() is None and self._collecting:
                    self._tend_database()
                self._work_until(lambda: not self._requests.empty(), 0.5)
            line, message = self._requests.get()

    def _answer(self, line: Line, message: Message | None) -> bool:
        """Returns whether all is over."""
        request = message["request"] if message else "hang-up"
        details = message or {}
        answer: Message = {}
        over = False
        if request == "hold" and not self._collecting:
            self._end_database()
            return True  # the caller then starts anew
        if request == "hold":
            if details["lasting"]:
                self._script = self._script or tuple(details["owner"])
                self._status["script"] = details["owner"][0]
            else:
                self._runs.add(line)
            binary = self._orders["binary"]
            answer = {
                "binary": binary,
                "external": bool(self._sender),
                "whole": bool(binary or self._sender) and len(self._fleet.targets) == len(self._fleet.nodes),
            }
        elif request in ("release", "hang-up") and line in self._runs:
            self._runs.remove(line)
            self._note_command(details)
            if over := not self._runs and not self._script:
                self._end_collecting(None if message else "'omnistat-lite run' was killed")
                self._end_database(hurry=not message)
        elif request == "stop":
            if details["collectors"]:
                self._end_collecting(None)
                answer = {"partial": bool(self._fleet.unfinished)}
            if details["server"]:
                self._end_database()
            if not self._collecting and not self._wants_database:
                self._script = None
                over = not self._runs
        elif request == "server":
            if self._collecting:
                self._tend_database()
            client = self._database.client if self._database else None
            answer = {"url": client.url, "password": client.password} if client else {}
        if message:
            if request != "server":
                answer["warnings"], self._warnings[:] = list(self._warnings), []
            folder = str(self._keeper.folder.path)
            line.send(
                {
                    **answer,
                    "job": self._job.id,
                    "folder": folder,
                    "over": over,
                    "closed": over and self._keeper.closes_folder,
                    "hurry": self._hurried(),
                }
            )
        else:
            line.close()
        return over

    def _note_command(self, details: Message) -> None:
        self._signals.update(details.get("signals", ()))
        if not self._script and not self._job.exit_code:  # of several commands, the first failure
            self._job.exit_code = details.get("exit_code")
        if details.get("peak_bytes") and self._node and self._collecting:
            self._keeper.event(
                self._node, metrics.COMMAND_PEAK.name, self._clock.now_ms(), details["peak_bytes"]
            )

    def _ending_signal(self) -> int | None:
        return min((self._signals | self._fleet.signals) & {*ENDING_SIGNALS, signal.SIGINT}, default=None)

    def _hurried(self) -> bool:
        """The scheduler has given notice, so the time that is left belongs to the application."""
        return bool((self._signals | self._fleet.signals) - {signal.SIGINT})

    def _tend_database(self) -> None:
        if self._wants_database and not self._database:
            from omnistat_lite.launcher.database import (
                Database,
            )  # slow to import, so not before the job starts

            named = self._settings.victoria_logfile
            log_file = Path(named) if named else self._keeper.folder.log
            try:
                self._database = Database(
                    Path(self._orders["binary"]), self._job, self._token, log_file, bool(named), self._core
                )
            except OmnistatError as error:
                self._warnings.append(f"there were no live queries: {error}")
                self._wants_database = False
        if self._database:
            self._database.tend(self._fleet.targets)

    def _end_collecting(self, interruption: str | None) -> None:
        if not self._collecting:
            return
        self._collecting = False
        job, fleet = self._job, self._fleet
        job.end_ms = max(self._clock.now_ms(), job.start_ms + 1)
        fleet.stop()
        for number, seconds in ((None, LAST_SAMPLE_SECONDS), (signal.SIGTERM, 2), (signal.SIGKILL, 1)):
            if number:
                fleet.end(number)
            if self._work_until(lambda: fleet.gone, seconds):
                break
        if not self._hurried():
            self._note_steps()
            if fleet.unfinished:
                self._warnings.append(
                    f"no last sample from {_some(fleet.unfinished)}. The report lists the gap"
                )
        ending = self._ending_signal()
        job.interruption = f"the job got {signal.Signals(ending).name}" if ending else interruption
        job.state = "interrupted" if job.interruption else "finished"
        log.info("the job is %s", job.state)
        self._keeper.finish()
        if self._sender:
            self._end_sending(self._sender)
        self._status["folder"] = str(self._keeper.folder.path)

    def _note_steps(self) -> None:
        now = self._clock.now_ms()
        by_node: dict[str, dict[str, float]] = {}
        with contextlib.suppress(OmnistatError):
            for step in self._scheduler.steps(self._job)[-MAX_TOLD_STEPS:]:
                labels = {"step": step.id, "name": step.name, "told": "scheduler"}
                times = {metrics.STEP_START: step.start_ms, metrics.STEP_END: step.end_ms or now}
                for node in step.nodes:
                    by_node.setdefault(node, {}).update({m.series(**labels): at for m, at in times.items()})
        for node, values in by_node.items():
            self._keeper.events(node, now, values)

    def _end_database(self, hurry: bool = False) -> None:
        database, self._database, self._wants_database = self._database, None, False
        if database and (hurry or self._hurried()):
            database.close(None)
        elif database:
            database.fill(self._keeper.journals)
            database.close(self._keeper.folder.index)
