"""What `--stop-on` asks of a supervisor: to end the job's work once it has stalled."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable, Collection

from omnistat_lite.job.facts import Job
from omnistat_lite.process import Clock, within
from omnistat_lite.supervisor.folder_writer import FolderWriter
from omnistat_lite.supervisor.termination import Termination, descendants
from omnistat_lite.supervisor.watchdog_rounds import Answer, WatchdogRounds

_ORDER_SECONDS = 2.0  # how often the nodes of a step look for the order to stop
_PATIENCE_SECONDS = 2.0
log = logging.getLogger(__name__)


class Stopping:
    """Has the job judged, and ends its work on a verdict that still holds when it arrives.

    Of supervisors that share a folder, one judges all the nodes, and each ends its own tasks.
    """

    def __init__(
        self,
        job: Job,
        rounds: WatchdogRounds,
        writer: FolderWriter,
        clock: Clock,
        end_tasks: Callable[[], None],
        monitored_here: bool,
    ) -> None:
        self._job, self._rounds, self._writer, self._clock = job, rounds, writer, clock
        self._end_tasks, self._monitored_here = end_tasks, monitored_here
        self._askers: set[int] = set()  # the callers that gave --stop-on
        self._nodes = list(job.nodes)  # those that are judged
        self._local_cpu: dict[int, float] = {}
        self._doubted = False  # since the last round began
        self._termination: Termination | None = None
        self._order_due = 0.0
        self.ended: set[int] = set()  # the callers whose work has been ended

    @property
    def armed(self) -> bool:
        return bool(self._askers)

    def arm(self, caller: int) -> None:
        self._askers.add(caller)

    def held_up_by(self, callers: Collection[int]) -> bool:
        """Whether a stop would hit a command that neither asked for it, nor runs under one that did."""
        if not self._askers:
            return False
        others = set(callers) - self._askers
        return bool(others and others - {each.pid for each in descendants(self._askers & set(callers))})

    def doubt(self) -> None:
        """Begin the wait for a stop anew, since something has happened that no sample may show."""
        self._doubted = True

    def tend_termination(self) -> float:
        """The seconds after which to call it again, which are infinite unless work is being ended."""
        if not self._termination:
            return math.inf
        seconds = min(self._termination.tend(), self._rounds.tend_hook())
        if seconds == math.inf:  # a script goes on to its next line, which may stall too
            self._termination = None
            self._rounds.postpone()
            self.doubt()
        return seconds

    def tend(self, callers: list[int]) -> float:
        """Have the job judged when that is due, and act on the verdict.

        `callers` are the script that called `start`, and the `run` commands that are under way.
        """
        if self._rounds.is_due():
            self._begin_round(callers)
        answer = self._rounds.take_answer()
        if answer and answer.stalled_seconds and self._still_holds(callers):
            self._carry_out(answer, answer.stalled_seconds, callers)
        elif self._writer.shared and self._askers and time.monotonic() >= self._order_due:
            self.follow_order(callers)
        if self._termination:
            return 0
        return min(self._rounds.pause(), _ORDER_SECONDS if self._writer.shared and self._askers else math.inf)

    def follow_order(self, callers: list[int]) -> None:
        """Take part in a stop that another node has decided."""
        self._order_due = time.monotonic() + _ORDER_SECONDS
        if (shared := self._writer.shared) and self._askers and not self.ended:
            with contextlib.suppress(OSError):
                if stalled_seconds := within(_PATIENCE_SECONDS, shared.stop_order):
                    self._end_work(stalled_seconds, callers)

    def _begin_round(self, callers: list[int]) -> None:
        nodes = self._nodes_to_judge()
        if nodes and nodes != self._nodes:  # those that have left were at work until then
            self._nodes, nodes = nodes, []
            self.doubt()
        if not nodes:
            self._rounds.postpone()
            return
        armed = bool(self._askers) and self._still_holds(callers)
        self._doubted = False
        folder, journals = self._writer.folder.path, self._writer.journals
        self._rounds.start(folder, journals, nodes, callers[0], self._clock.now_ms(), armed)

    def _nodes_to_judge(self) -> list[str]:
        """The nodes that this supervisor judges, which are none where another node's is the judge."""
        if not (shared := self._writer.shared):
            return self._nodes if self._writer.closes_folder else []
        with contextlib.suppress(OSError):
            return within(_PATIENCE_SECONDS, lambda: shared.nodes_to_judge(list(self._job.nodes)))
        return []

    def _still_holds(self, callers: list[int]) -> bool:
        """What the supervisor can see for itself, and later than any sample."""
        processes = descendants(callers, with_roots=True)
        if any(each.state == "T" for each in processes) or self.held_up_by(callers):
            self.doubt()
        if not self._monitored_here:  # a login host, whose work is in no journal
            before, self._local_cpu = self._local_cpu, {each.pid: each.cpu_seconds for each in processes}
            if before != self._local_cpu:
                self.doubt()
        return not self._doubted

    def _carry_out(self, answer: Answer, stalled_seconds: float, callers: list[int]) -> None:
        if shared := self._writer.shared:
            try:
                within(_PATIENCE_SECONDS, lambda: shared.order_stop(stalled_seconds))
            except OSError as error:  # the next round tries again
                log.warning("the other nodes cannot be told to stop: %s", error)
                return
        self._rounds.announce(answer)
        self._end_work(stalled_seconds, callers)

    def _end_work(self, stalled_seconds: float, callers: list[int]) -> None:
        log.warning("the job has stalled, and is ended on request")
        self._job.stalled_seconds = stalled_seconds
        self.ended.update(callers)
        self._writer.save()
        since = (self._job.launched_ms - self._clock.offset_ms) / 1000
        self._termination = Termination(callers, since, self._end_tasks)
