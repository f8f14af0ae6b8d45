"""Keeps one collector running on each of the job's nodes."""

from __future__ import annotations

import base64
import contextlib
import logging
import math
import os
import re
import selectors
import signal
import subprocess
import time
from dataclasses import dataclass, field, replace
from functools import partial

from omnistat_lite import metrics
from omnistat_lite.cgroup import KILLED_FOR_MEMORY, OomWatch
from omnistat_lite.collector import messages
from omnistat_lite.collector.plan import END_TASKS, PLAN_VARIABLE, TIME_SIGNAL_SECONDS, Plan
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.segment import sizes_by_node
from omnistat_lite.process import Clock, our_command, read_stat, within
from omnistat_lite.rms.base import Launch, RemoteCommand, Scheduler
from omnistat_lite.rms.redaction import redact
from omnistat_lite.supervisor.folder_writer import FolderWriter
from omnistat_lite.supervisor.restarts import CHECK_SECONDS, RestartPolicy

_TIME_SIGNALS_SECONDS = 200  # for so long a launch is told the time, while a collector of its is not ready
_SILENT = f"{messages.HUNG}, or its node was out of reach"
_MAX_LINE_BYTES = 1 << 16
_LAST_WORDS_SECONDS = 1.0  # word of a task's end can overtake its output
log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Run:
    """One launch of collectors, while it lasts."""

    launch: Launch
    process: subprocess.Popen[bytes]
    nodes: set[str]  # those whose collector is starting or running
    began: float = field(default_factory=time.monotonic)
    any_ready: bool = False
    output: bytes | None = b""  # the line so far; None once the output has ended
    last_words: str = ""
    ended: dict[str, tuple[float, str]] = field(
        default_factory=dict
    )  # by node: when the scheduler said so, and how
    words_about: dict[str, str] = field(default_factory=dict)  # by node, the last line that named it
    pieces: dict[str, list[str]] = field(default_factory=dict)


class Collectors:
    """All of a job's collectors, as the supervisor sees them."""

    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler,
        writer: FolderWriter,
        clock: Clock,
        selector: selectors.BaseSelector,
        oom: OomWatch,
    ) -> None:
        self._plan, self._scheduler, self._writer = plan, scheduler, writer
        self._clock, self._selector, self._oom = clock, selector, oom
        self.nodes = (
            [plan.supervisor_node] if plan.job.shared_by and plan.supervisor_node else list(plan.job.nodes)
        )
        self._policy = RestartPolicy(self.nodes)
        self._runs: list[_Run] = []
        self._check_at = time.monotonic() + CHECK_SECONDS
        self._stopping = False
        self.may_restart = True
        self._journal_sizes: dict[str, int] = {}  # of the nodes that have been silent for a while
        self._resumed_ms = 0  # when the supervisor was last told to continue
        signal.signal(signal.SIGCONT, lambda *_: setattr(self, "_resumed_ms", clock.now_ms()))
        self.ready: dict[str, messages.Target | None] = {}  # by node, where to scrape its collector
        self.stopped: dict[str, messages.Stopped] = {}  # the nodes whose collector has taken a last sample
        self.problems: dict[str, str] = {}  # why a node has none
        self.yielded: dict[str, str] = {}  # why a node's serves no HTTP
        self.warnings: list[str] = []
        self.signals: set[int] = set()  # that the scheduler sent to the job's steps

    @property
    def gone(self) -> bool:
        return not self._runs

    def tend(self) -> float:
        """Returns the seconds until it is next needed, if no launch has anything to say before."""
        now, soonest = time.monotonic(), math.inf
        for run in list(self._runs):
            if run.output is None and run.process.poll() is not None:
                self._on_end(run)
            for node, (at, line) in list(run.ended.items()):
                if run.last_words or node in self.ready or now >= at + _LAST_WORDS_SECONDS:
                    self._lost(run, node, run.last_words or line, self._scheduler.tells_of_oom(line))
        if now >= self._check_at:
            self._check_at = now + CHECK_SECONDS
            self._replace_hung()
        restarts = self.may_restart and not self._stopping
        if restarts and (due := self._policy.take_due(now)):
            plan = replace(self._plan, sent_ms=self._clock.now_ms()).encode()
            remote = RemoteCommand(
                our_command("collector.node"), {PLAN_VARIABLE: plan}, self._writer.folder.path
            )
            for launch in self._scheduler.launches(self._plan.job, due, remote):
                self._start(launch)
        for run in self._runs:
            starting = now < run.began + _TIME_SIGNALS_SECONDS and not run.nodes <= self.ready.keys()
            if starting and run.process.stdin and not run.process.stdin.closed:
                with contextlib.suppress(OSError):
                    os.write(run.process.stdin.fileno(), b"%d\n" % self._clock.now_ms())
            if starting or run.ended or run.output is None:
                soonest = TIME_SIGNAL_SECONDS
        return min(soonest, self._check_at - now, self._policy.next_start() - now if restarts else math.inf)

    def _script_is_stopped(self) -> bool:
        script = read_stat(self._plan.root[0])
        return script is not None and script.state == "T"

    def _replace_hung(self) -> None:
        """Give each node whose collector hangs a new one, which ends the old one."""
        if not self._script_is_stopped():  # or the job is suspended
            self._hear_journals()
            for node in self._policy.take_hung():
                for run in [each for each in self._runs if node in each.nodes]:
                    self._lost(run, node, "it gave no sign of life", hung=True)

    def _hear_journals(self) -> None:
        """Take a journal that grows as a sign of life, since only the way to its collector may be cut."""
        before, self._journal_sizes = self._journal_sizes, {}
        if silent := self._policy.silent():
            with contextlib.suppress(OSError):
                self._journal_sizes = within(1, partial(sizes_by_node, self._writer.folder.journal, silent))
        for node, size in self._journal_sizes.items():
            if size > before.get(node, size):
                self._policy.heard(node)

    def _start(self, launch: Launch) -> None:
        log.info("starting collectors: %s", " ".join(launch.commands[0])[:500])
        try:
            process = subprocess.Popen(
                launch.commands[0],
                env=launch.environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                bufsize=0,
            )
        except OSError as error:
            for node in launch.nodes:
                self._lost(None, node, describe(error))
            return
        assert process.stdin and process.stdout
        os.set_blocking(process.stdin.fileno(), False)
        self._runs.append(run := _Run(launch, process, set(launch.nodes)))
        self._selector.register(process.stdout, selectors.EVENT_READ, partial(self._read, run))

    def _read(self, run: _Run) -> None:
        assert run.process.stdout and run.output is not None
        data = run.process.stdout.read(_MAX_LINE_BYTES)
        *lines, rest = (run.output + (data or b"\n")).split(b"\n")
        run.output = rest[:_MAX_LINE_BYTES] if data else None
        if not data:
            self._selector.unregister(run.process.stdout)
            run.process.stdout.close()
        for line in lines:
            if parsed := messages.parse_message(line.decode(errors="replace")):
                self._on_message(run, *parsed)
            elif text := redact(line).decode(errors="replace").rstrip():  # it may be a garbled Ready
                self._on_other_line(run, text)

    def _on_other_line(self, run: _Run, line: str) -> None:
        log.warning("%s", line)
        with contextlib.suppress(OmnistatError):
            if ended := self._scheduler.ended_nodes(line):
                if (
                    run.any_ready or not run.launch.commands[1:]
                ):  # or the launch's end may try the next command
                    run.ended.update(dict.fromkeys(run.nodes.intersection(ended), (time.monotonic(), line)))
            elif not self._scheduler.is_aside(line):
                run.last_words = line
                run.words_about.update(dict.fromkeys(run.nodes & {*re.split("[ :]", line)}, line))

    def _on_message(self, run: _Run, node: str, message: messages.Message) -> None:
        if isinstance(message, messages.BlockPiece):
            pieces = run.pieces[node] = [] if message.first else run.pieces.get(node, [])
            pieces.append(message.text)
            if message.last and (block := Block.verify(base64.b64decode("".join(run.pieces.pop(node))))):
                self._writer.journal.put(block)
        elif isinstance(message, messages.Logged):
            log.warning("%s: %s", node, message.text)
        if node not in run.nodes:  # it has been replaced
            return
        self._policy.heard(node)
        if isinstance(message, messages.Ready):
            address = message.target.address if message.target else "no address"
            log.info("%s: collector %s is ready at %s", node, message.pid, address)
            run.any_ready, self.ready[node] = True, message.target
            self._policy.ready(node, time.monotonic())
            self.stopped.pop(node, None)
            self.problems.pop(node, None)
            self.warnings += filter(None, [message.warning])
        elif isinstance(message, messages.Resumed):
            too = self._resumed_ms >= message.missed_from_ms or self._script_is_stopped()
            reason = metrics.SUSPENDED if too else "the collector was stopped, while the job ran on"
            self._writer.event(node, metrics.GAP.series(reason=reason), message.missed_from_ms)
        elif isinstance(message, messages.Yielded):
            self.yielded[node] = message.reason
            if node in self.ready:
                self.ready[node] = None
        elif isinstance(message, messages.Signalled):
            log.info("%s: got signal %s", node, message.number)
            if message.number in (signal.SIGTSTP, signal.SIGCONT):  # SLURM warns of a suspension
                self._policy.suspended(node, message.number == signal.SIGTSTP)
            else:
                self.signals.add(message.number)
        elif isinstance(message, messages.Stopped):
            self.stopped[node] = message
            self._lost(run, node, message.failure or "it was told to stop")

    def _on_end(self, run: _Run) -> None:
        self._runs.remove(run)
        _close_input(run)
        if not run.any_ready and run.nodes and run.launch.commands[1:] and not self._stopping:
            self._start(replace(run.launch, nodes=sorted(run.nodes), commands=run.launch.commands[1:]))
            return
        status = run.process.returncode
        oom = bool(run.nodes) and status == -signal.SIGKILL and self._oom.explains_a_kill()
        for node in list(run.nodes):
            notice = run.ended.get(node, (0, ""))[1]
            cause = run.words_about.get(node) or run.last_words or notice or f"exit status {status}"
            self._lost(run, node, cause, oom or self._scheduler.tells_of_oom(notice))

    def _lost(self, run: _Run | None, node: str, cause: str, oom: bool = False, hung: bool = False) -> None:
        if run:
            run.nodes.remove(node)
            run.ended.pop(node, None)
        if self._stopping or (not self.may_restart and node in self.stopped):  # the job has left it
            return
        reason = f"the collector did not start: {cause}"
        if self.ready.pop(node, False) is not False:
            reason = _SILENT if hung else "the collector ended unexpectedly"
        reason = f"our collector {KILLED_FOR_MEMORY}" if oom else reason
        if not self._policy.lost(node, time.monotonic()):
            reason += ", and had failed too often to be started again"
        log.warning("%s: %s", node, reason)
        self.problems[node] = reason
        self._writer.event(node, metrics.GAP.series(reason=reason), self._clock.now_ms())

    def stop(self) -> None:
        """End the collectors' input, at which each takes its last sample."""
        self._stopping = True
        for run in self._runs:
            _close_input(run)

    def end_tasks(self) -> None:
        """Have each collector send TERM to the tasks of the job's steps on its node."""
        for run in self._runs:
            with contextlib.suppress(OSError, ValueError):
                if run.process.stdin:
                    os.write(run.process.stdin.fileno(), END_TASKS)

    def end(self, number: int) -> None:
        for run in self._runs:
            run.process.send_signal(number)


def _close_input(run: _Run) -> None:
    if run.process.stdin:
        run.process.stdin.close()
