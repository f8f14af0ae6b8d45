"""Samples a node's processes in turn, from one thread, and rests for as long as its budget asks."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

from omnistat_lite.errors import describe
from omnistat_lite.journal.profile import NATIVE, PYTHON, Row
from omnistat_lite.process import in_background, set_name, uptime
from omnistat_lite.profiling import access, perf
from omnistat_lite.profiling.budget import Budget
from omnistat_lite.profiling.native import Observation
from omnistat_lite.profiling.python_turns import PythonTurns
from omnistat_lite.profiling.rings import Lease
from omnistat_lite.profiling.spins import Look, Spins
from omnistat_lite.profiling.store import ProfileStore
from omnistat_lite.profiling.symbols import CodeMap, Symbols
from omnistat_lite.profiling.targets import Target, Targets
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.tree import TreeUsage

_PYTHON_HERTZ = 20
_SAMPLE_SECONDS = 4e-6  # what the kernel's interrupt takes from the application
_MOST_ASKED = 128  # processes that `omnistat-lite stacks` is told of
_SPIN_SLOT_SECONDS = 2
_SPARE_TURNS = 10

_Task = Iterator[float]  # it yields the seconds after which it wants to go on


class Profiler:
    """The thread that samples a node's stacks within a budget of CPU time."""

    def __init__(
        self,
        context: Context,
        tree: TreeUsage,
        spins: Spins,
        store: ProfileStore,
        shortage: Callable[[], str | None],
    ) -> None:
        """`shortage` tells why no memory can be spared for another process."""
        self._context, self._spins, self._store, self._shortage = context, spins, store, shortage
        self._targets, self._symbols = Targets(tree), Symbols()
        self._hertz = 0 if context.settings.stacks == "auto" else int(context.settings.stacks)
        self._budget = Budget(uptime())
        self._stopping = threading.Event()
        self._maps: dict[int, CodeMap] = {}  # of the processes that have been observed
        self._saw_work = True  # in the last round
        self._others_cpu = 0.0  # seconds that py-spy and the kernel have spent for the task in hand
        self._thread = in_background(self._run)

    def stop(self) -> None:
        self._stopping.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        try:
            set_name("omnistat-stacks", "thread-self")
            self._no_native, self._counting = access.why_no_native(), access.has_counters()
            self._python = PythonTurns(
                self._context, self._targets, self._store, self._stopping, self._shortage, self._spins.joins
            )
            with contextlib.suppress(OSError):  # or each first event would have the kernel patch its code
                perf.open_event(perf.DUMMY, 0)
            rounds: dict[str, Callable[[], _Task]] = {
                "native": self._native_round,
                # Workers have turns of their own, so that many of them do not crowd out the main process.
                "python": partial(self._python_round, workers=False),
                "workers": partial(self._python_round, workers=True),
            }
            paced = [self._paced(*each) for each in rounds.items()]
            self._interleave([*paced, self._spin_looks(), self._answers()])
        except Exception as error:
            self._context.note("stacks", f"sampling stopped: {describe(error)}")
        self._store.flush()

    def _interleave(self, tasks: Sequence[_Task]) -> None:
        """Once we are stopping, each task runs to its end without a pause."""
        due = [(0.0, place) for place in range(len(tasks))]
        while due:
            at, place = heapq.heappop(due)
            self._resting_from = time.thread_time()
            self._stopping.wait(max(at - uptime(), 0))
            if (pause := next(tasks[place], None)) is not None:
                heapq.heappush(due, (uptime() + (0 if self._stopping.is_set() else pause), place))

    @property
    def _eager(self) -> bool:
        return bool(self._hertz) or self._budget.is_early(uptime())

    def _paying(self, name: str, steps: _Task) -> Generator[float, None, float]:
        """Runs one round, and returns the time by which all that it cost has been paid for."""
        began, cost, idle = uptime(), 0.0, True
        while True:
            self._others_cpu = 0
            pause = next(steps, None)
            self._store.tend(self._eager)
            cost += time.thread_time() - self._resting_from + self._others_cpu
            if pause is None:
                break
            idle = False
            yield pause
        paid_at = began if self._hertz else self._budget.paid_at(name, began, cost, idle)
        return max(paid_at, began + (0.25 if self._eager else 2))

    def _paced(self, name: str, round_of: Callable[[], _Task]) -> _Task:
        while not self._stopping.is_set():
            paid_at = yield from self._paying(name, round_of())
            yield max(paid_at - uptime(), 0)

    def _native_round(self) -> _Task:
        yield from self._observe(self._targets.next_up(NATIVE, 16 if self._eager else 4), 1)

    def _observe(self, targets: list[Target], seconds: float) -> _Task:
        """Observes these processes for a while. Those that find no free ring keep their place in the line."""
        pids = [each.pid for each in targets]
        why_not = self._no_native or access.why_no_rings(pids)
        with contextlib.closing(Lease(0 if why_not else len(targets), pids)) as lease:
            watches, began_ms = [], self._context.clock.now_ms()
            for target in targets if why_not else targets[: lease.rings]:
                with contextlib.suppress(OSError):
                    watches.append(Observation(target, self._symbols, not why_not, self._counting))
            if not watches:
                return
            if why_not:
                self._context.note(access.NATIVE_SOURCE, why_not)
            glanced = [each for each in watches if each.may_block]
            glances = (8 if self._eager else 2) if glanced else 1
            for _ in range(glances):  # at uneven times, or they could keep step with the program
                yield seconds / glances * random.uniform(0.5, 1.5)
                for observation in glanced:
                    observation.glance()
            self._finish(watches, (began_ms + self._context.clock.now_ms()) // 2)

    def _finish(self, watches: list[Observation], time_ms: int) -> None:
        suspects = self._spins.suspects
        self._maps = {pid: self._maps[pid] for pid in self._maps.keys() & suspects.values()}
        for observation in watches:
            with contextlib.suppress(OSError):
                found, ns = observation.finish(), self._targets.take_ns(observation.target, NATIVE)
                who = observation.target.who
                self._store.add(
                    Row(time_ms, who, stack, count, int(ns * share)) for stack, count, share in found
                )
                self._others_cpu += _SAMPLE_SECONDS * sum(
                    n for stack, n, _ in found if stack.source == NATIVE
                )
                self._maps[who.pid] = observation.code
        working = [each.thread for each in watches if each.saw_work and each.thread in suspects]
        if any(each.target.pid in suspects.values() for each in watches):
            self._saw_work = bool(working)
        for thread in working:
            self._spins.note_work(thread)

    def _spin_looks(self) -> _Task:
        """Looks at the threads that may spin, for as long as the usual rounds find none of them at work."""
        slot = _SPIN_SLOT_SECONDS
        while not self._stopping.is_set():
            # Slots are powers of two on the job's clock, so all nodes look in the same second.
            yield slot - self._context.clock.now_ms() / 1000 % slot
            wanted = self._spins.suspects and not (
                self._saw_work or self._no_native or self._stopping.is_set()
            )
            look, began = Look(self._spins.suspects if wanted else {}, self._symbols), uptime()
            paid_at = yield from self._paying("spins", self._look(look))
            slot = 2 ** math.ceil(math.log2(max(paid_at - began, _SPIN_SLOT_SECONDS)))
            self._spins.settle(look, valid_until=paid_at + 2 * slot)
            yield max(paid_at - uptime() - _SPIN_SLOT_SECONDS / 4, 0)

    def _look(self, look: Look) -> _Task:
        yield from look.run(self._maps)
        self._others_cpu += _SAMPLE_SECONDS * look.samples

    def _python_round(self, workers: bool) -> _Task:
        most, python = 4 if self._hertz else 1, self._python
        targets = self._targets.next_up(PYTHON, most, lambda t: t.worker == workers and python.can_read(t))
        hertz = self._hertz or _PYTHON_HERTZ // (2 if workers or not self._eager else 1)
        cpu_seconds = yield from python.sample(targets, hertz, min(2, 200 / hertz))
        self._others_cpu += cpu_seconds

    def _answers(self) -> _Task:
        """Looks at every process once, when `omnistat-lite stacks` asks."""
        while not self._stopping.is_set():
            if self._store.is_asked():
                self._store.mark_answer()
                targets = sorted(self._targets.current(), key=lambda each: each.worker)[:_MOST_ASKED]
                yield from self._observe_all(targets)
                pythons = filter(self._python.can_read, targets)
                while (some := list(itertools.islice(pythons, 4))) and not self._stopping.is_set():
                    yield from self._python.sample(some, _PYTHON_HERTZ, 0.4)
                self._store.mark_answer()
                self._store.flush()
            yield self._store.poll_seconds

    def _observe_all(self, targets: list[Target]) -> _Task:
        """Observes every one of these processes.

        Where rings are scarce that takes several turns, and some wait for the usual round to end.
        """
        began = uptime()
        for _ in range(len(targets) + _SPARE_TURNS):
            if not (targets := [each for each in targets if each.seen_at.get(NATIVE, 0) < began]):
                return
            yield from self._observe(targets, 0.3)
            yield 0.05
