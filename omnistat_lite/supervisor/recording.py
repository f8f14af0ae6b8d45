"""A job's collectors, database and folder, from the first sample to the saved facts."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import selectors
import shlex
import signal
from dataclasses import replace
from pathlib import Path

from omnistat_lite import __version__, metrics, rms
from omnistat_lite.cgroup import KILLED_FOR_MEMORY, MemoryLimit, OomWatch
from omnistat_lite.collector.headroom import why_lean
from omnistat_lite.collector.plan import Plan
from omnistat_lite.collector.sender import Sender
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import STALLED_EXIT_CODE, OmnistatError
from omnistat_lite.job.ending import ending_of
from omnistat_lite.job.output import say
from omnistat_lite.process import Clock, is_alive, pid_space
from omnistat_lite.supervisor import named_task
from omnistat_lite.supervisor.collectors import Collectors
from omnistat_lite.supervisor.control import Orders, Release, Task
from omnistat_lite.supervisor.database import Database
from omnistat_lite.supervisor.folder_writer import FolderWriter
from omnistat_lite.supervisor.interval import auto_interval, overload_warning
from omnistat_lite.supervisor.limits import why_no_server
from omnistat_lite.supervisor.naming import step_name
from omnistat_lite.supervisor.notices import Notices
from omnistat_lite.supervisor.output_watch import OutputWatch
from omnistat_lite.supervisor.stop_conditions import check_joining, check_recording
from omnistat_lite.supervisor.stopping import Stopping
from omnistat_lite.supervisor.watchdog_rounds import WatchdogRounds

MAX_TOLD_STEPS = 2000
_CLOSING_SECONDS = 20.0  # with less than this left before the time limit, only the record is saved
log = logging.getLogger(__name__)


def _some(nodes: list[str]) -> str:
    return nodes[0] + (f" and {len(nodes) - 1} more" if nodes[1:] else "")


class Recording:
    """What the supervisor does as it passes from one state to the next. None of it waits for an event."""

    def __init__(self, orders: Orders, process: tuple[int, float], selector: selectors.BaseSelector) -> None:
        self._orders, self._clock = orders, Clock()
        self._settings = settings = Settings(**orders.settings)
        self.scheduler = rms.named(orders.scheduler, os.environ)
        self.warnings: list[str] = []
        self._sender: Sender | None = None
        self._yield_told = False
        job = self.job = self.scheduler.describe()
        job.id, job.name = orders.job_id or job.id, job.name or orders.name
        job.program, job.working_folder, job.version = orders.name, orders.working_folder, __version__
        job.adopt(settings)
        job.interval_seconds = round(settings.interval or auto_interval(job), 3)
        job.launched_ms = job.start_ms = self._clock.now_ms()
        job.script_ms = self._clock.at_ms(orders.script_started)
        if not job.shared_by:
            job.supervisor = (pid_space(), *process)
        self._node = self.scheduler.this_node(job)
        if orders.task:
            task = Task(*orders.task)
            job.name, job.named = task.name, True
            if task.alone:
                named_task.narrow(job, orders.root, self._node, task.marked, os.environ)
        self.writer = FolderWriter(job, settings, self._node, self.warnings.append)
        self.notices = Notices(
            job, self.scheduler, self.writer.folder.notices, self._clock, self._tell_of_time_limit
        )
        self.callers = [orders.root[0]]  # the script that called `start`, and the `run` commands under way
        limit = MemoryLimit.find()
        self.oom, self._shortage = OomWatch(limit), why_lean(limit) or why_no_server()
        self.database: Database | None = None
        self._open_database()
        plan = Plan(
            replace(job, notes=[], working_folder=None),
            replace(settings, on_finding=None),  # it may hold a secret
            str(self.writer.folder.path),
            orders.recording_key,
            os.uname().nodename,
            self._node,
            process,
            orders.root,
            scraped=bool(self.database),
            config_file=orders.config_file,
        )
        self.collectors = Collectors(plan, self.scheduler, self.writer, self._clock, selector, self.oom)
        self.watchdog = WatchdogRounds(job, settings, orders.output, orders.working_folder)
        self.stopping = Stopping(
            job, self.watchdog, self.writer, self._clock, self.collectors.end_tasks, self._node in job.nodes
        )
        self._output, self._hurried_ms = self._watch_output(selector), 0

    def _watch_output(self, selector: selectors.BaseSelector) -> OutputWatch | None:
        """Of several nodes that share a folder, the first reads the output."""
        if self._settings.log == "off" or not self.writer.closes_folder:
            return None
        return OutputWatch(
            self._orders,
            self.job,
            self.scheduler,
            self.writer,
            self._clock,
            selector,
            lambda: self.callers,
            self._take_progress,
        )

    def _take_progress(self, earliest_finish_ms: float | None) -> None:
        """A job that cannot finish must hear of it before the usual round, which may come too late."""
        self.stopping.doubt()
        now_ms, left = self._clock.now_ms(), self.notices.seconds_left()
        is_doomed = earliest_finish_ms and left and earliest_finish_ms > now_ms + 1000 * left
        if is_doomed and now_ms - self.job.start_ms > 2 * self._hurried_ms:
            self._hurried_ms = now_ms - self.job.start_ms
            self.watchdog.hurry()

    def _open_database(self) -> None:
        orders, job = self._orders, self.job
        # Where each node has a supervisor, they know nothing of each other's collectors.
        if orders.binary and not job.shared_by and not self._shortage:
            self.database = Database(
                Path(orders.binary),
                job,
                self._settings,
                self.writer.folder.log,
                self.warnings.append,
            )

    def begin(self) -> None:
        """Begin the job's record, once the collectors are ready or have been waited for long enough."""
        job, collectors = self.job, self.collectors
        self.tend_database()
        if self._output:
            self._output.await_start()
        job.start_ms = self._clock.now_ms()
        self.warnings += collectors.warnings[:1]
        late = "the collector had not started when the application did"
        absent = {
            node: collectors.problems.get(node, late)
            for node in collectors.nodes
            if node not in collectors.ready
        }
        for node, reason in absent.items():
            self.writer.event(node, metrics.GAP.series(reason=reason), job.start_ms + 1)
        if absent:
            self.warnings.append(f"no samples yet from {_some(list(absent))}: {next(iter(absent.values()))}")
        if self.database and (overload := overload_warning(len(job.nodes), job.interval_seconds)):
            self.warnings.append(overload)
        if self._settings.external_victoria:
            # The collectors send their own samples. The job's facts and our events go from here.
            self._sender = None if self._shortage else Sender(self._settings, job, self.writer.segment.path)
            if self._sender and self.writer.closes_folder:
                self._sender.add_facts(job)
        elif not self._orders.binary and self.writer.closes_folder:
            self.warnings.append(
                f"{self._orders.binary_problem}. The job is recorded in its journals all the same. "
                "For its report, run 'omnistat-lite doctor --install' where there is a network"
            )
        self.writer.save()

    def tend_database(self) -> None:
        """Keep the server scraping, for as long as the job can spare the memory and is not told to end."""
        yielded = self.collectors.yielded
        self._shortage = self._shortage or yielded.get(self._node or "")
        if self._shortage or self.notices.told_to_end:
            self.end_database(hurry=True)
        if (self._shortage or yielded) and not self._yield_told:
            self._yield_told = True
            lost = ["a live server"] if self._shortage else []
            if yielded:
                lost.append("HTTP (/metrics, /fom and /kernel_trace)")
            node, reason = (self._node, self._shortage) if self._shortage else next(iter(yielded.items()))
            text = f"{reason} on {node or 'this host'}, so omnistat-lite does without {' and '.join(lost)}"
            self.warnings.append(f"{text}. Every sample still goes to the journal")
            self.job.notes.append(f"{text[0].upper()}{text[1:]}. Every sample still goes to the journal.")
            log.warning("%s", text)
            if self.job.start_ms > self.job.launched_ms:
                self.writer.save()
        if self.database:
            if self.database.was_killed() and self.oom.explains_a_kill():
                self._shortage = reason = f"our VictoriaMetrics {KILLED_FOR_MEMORY}"
                event = metrics.UNAVAILABLE.series(source="live queries", reason=reason)
                self.writer.event(self._node or self.collectors.nodes[0], event, self._clock.now_ms())
                return self.tend_database()
            self.database.tend({node: target for node, target in self.collectors.ready.items() if target})
        return None

    def allow_stopping(self, caller: int, wait_seconds: float, first: bool) -> None:
        """Arm --stop-on for a caller, or raise StopRefused."""
        if not self.stopping.armed:
            task = self._orders.task and Task(*self._orders.task)
            check_recording(self.job, self.writer.shared, marked=not task or not task.alone or task.marked)
        check_joining(first or self.stopping.armed, wait_seconds == self._settings.warn_after)
        self.stopping.arm(caller)

    def tend_watchdog(self) -> float:
        if not self.callers or self.job.signal:
            self.stopping.doubt()
            return math.inf
        return self.stopping.tend(self.callers)

    def take_signal(self, number: int, script_ran: bool = False) -> None:
        if number == signal.SIGCONT:  # the job has been suspended
            self.stopping.doubt()
        else:
            if self._output and self.job.end_ms is None:  # we may be killed next
                self._output.flush()
            self.notices.take(number, script_ran or is_alive(*self._orders.root))

    def tend_notices(self) -> float:
        told = self.notices.told_to_end
        seconds = self.notices.tend()
        if told and not self.notices.told_to_end:
            self._open_database()
        return seconds

    def note_end_of_script(self) -> None:
        """Ask the scheduler why, since a signal that ended the script may reach us too late, or never."""
        if not self.job.signal and self.job.exit_code is None and self.job.end_ms is None:
            self.notices.ask_why(None, script_ran=False)

    def _tell_of_time_limit(self) -> None:
        """Print the verdict on the time limit at once.

        The application may take all the time that is left, and a review more than that.
        """
        from omnistat_lite.analysis.more_time import time_limit_verdict

        if not self.writer.shared or self.writer.shared.claim("time-limit"):
            caller, output = (self.callers or self._orders.root)[0], self._orders.output
            text = time_limit_verdict(self.job, self.writer.folder, self._clock.now_ms())
            say(f"/proc/{caller}/fd/2" if output is None else output, text)

    def hurried(self) -> bool:
        """Whether the job is about to be ended, so that the time that is left belongs to the application."""
        left = self.notices.seconds_left()
        return self.notices.told_to_end or (left is not None and left < _CLOSING_SECONDS)

    def note_command(self, caller: int, release: Release, sets_exit_code: bool) -> None:
        if sets_exit_code and not self.job.exit_code:  # of several commands, the first failure
            self.job.exit_code = STALLED_EXIT_CODE if caller in self.stopping.ended else release.exit_code
        self.notices.take_exit_code(release.exit_code)
        if release.peak_bytes and self._node and self.job.end_ms is None:
            self.writer.event(self._node, metrics.COMMAND_PEAK.name, self._clock.now_ms(), release.peak_bytes)

    def stop_collectors(self) -> None:
        self.job.end_ms = max(self._clock.now_ms(), self.job.start_ms + 1)
        self.collectors.stop()
        if self._output:
            self._output.stop(self.job.end_ms)
        self.watchdog.close()

    def unfinished(self) -> list[str]:
        return [node for node in self.collectors.nodes if node not in self.collectors.stopped]

    def finish(self, interruption: str | None) -> None:
        """Save the job's final facts, once the collectors are gone."""
        job, stopped = self.job, self.collectors.stopped.values()
        self.notices.settle(orderly=interruption is None)
        if not self.hurried():
            self._note_steps()
            if unfinished := self.unfinished():
                self.warnings.append(f"no last sample from {_some(unfinished)}. The report lists the gap")
        job.interruption = f"the job got {job.signal}" if job.signal else interruption
        job.state = "interrupted" if job.interruption else "finished"
        job.ending = ending_of(job, sum(each.oom_kills or 0 for each in stopped) > self.oom.explained)
        log.info("the job is %s: %s", job.state, job.ending)
        if self._output:
            self._output.finish()
        self.writer.finish()
        if self._output:
            self._output.settle(self.hurried())
        if self._settings.external_victoria:
            if self._sender and self.writer.closes_folder:
                self._sender.add_facts(job)
            problem = self._sender.close() if self._sender else self._shortage
            if problem := problem or next(filter(None, (each.unsent for each in stopped)), None):
                self.warnings.append(
                    f"the external server lacks part of this job: {problem}. "
                    f"To send the rest: omnistat-lite push --data {shlex.quote(str(self.writer.folder.path))}"
                )

    def _note_steps(self) -> None:
        now = self._clock.now_ms()
        by_node: dict[str, dict[str, float]] = {}
        with contextlib.suppress(OmnistatError):
            for step in self.scheduler.steps(self.job)[-MAX_TOLD_STEPS:]:
                name = step_name(step, self.job)
                labels = {"step": step.id, "name": name, "told": "scheduler"}
                times = {metrics.STEP_START: step.start_ms, metrics.STEP_END: step.end_ms or now}
                for node in step.nodes:
                    by_node.setdefault(node, {}).update({m.series(**labels): at for m, at in times.items()})
        for node, values in by_node.items():
            self.writer.events(node, now, values)

    def end_database(self, hurry: bool = False) -> None:
        database, self.database = self.database, None
        if database and (hurry or self.hurried()):
            database.close(None)
        elif database:
            database.fill(self.writer.journals)
            database.close(self.writer.folder.index)
