"""Samples a node's processes in turn, from one thread, and rests for as long as its budget asks."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

from omnistat_lite.errors import describe
from omnistat_lite.journal.profile import IDLE, NATIVE, PYTHON
from omnistat_lite.process import in_background, set_name, uptime
from omnistat_lite.profiling import perf
from omnistat_lite.profiling.bookkeeper import Bookkeeper
from omnistat_lite.profiling.budget import Budget
from omnistat_lite.profiling.naming import Namer
from omnistat_lite.profiling.native_turns import NativeTurns, Pace
from omnistat_lite.profiling.python_turns import PythonTurns
from omnistat_lite.profiling.spin_looks import Look
from omnistat_lite.profiling.spins import Spins
from omnistat_lite.profiling.store import ProfileStore
from omnistat_lite.profiling.targets import Target, Targets
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.tree import TreeUsage

_PYTHON_HERTZ = 20
_MOST_ASKED = 128  # processes that `omnistat-lite stacks` is told of
_SPIN_SLOT_SECONDS = 2
_SPARE_TURNS = 10
_EAGER, _THRIFTY, _ASKED = Pace(1, 16, 8, 56), Pace(1, 8, 2, 12), Pace(0.3, 16, 4, 32)
_EAGER_SEARCH_SECONDS, _THRIFTY_SEARCH_SECONDS = 0.4, 0.1
_WEIGHTS = {"native": 1, "naming": 1, "python": 2, "workers": 2, "spins": 2}
# What may wait for its names
_SPOOL_BYTES, _SMALL_SPOOL_BYTES, _WAITING_THREADS = 4 << 20, 1 << 19, 256

_Task = Iterator[float]  # it yields the seconds after which it wants to go on
_Round = Generator[float, None, float]  # likewise, and it returns the CPU time that others spent for it


class Profiler:
    """The thread that samples a node's stacks within a budget of CPU time."""

    def __init__(
        self,
        context: Context,
        tree: TreeUsage,
        spins: Spins,
        store: ProfileStore,
        shortage: Callable[[], str | None],
        room: Callable[[], float],
    ) -> None:
        """`shortage` tells why memory is scarce, and `room` how much of the job's limit is left."""
        self._context, self._spins, self._store, self._shortage = context, spins, store, shortage
        self._targets = Targets(tree)
        self._hertz = 0 if context.settings.stacks == "auto" else int(context.settings.stacks)
        self._budget = Budget(uptime(), context.clock)
        self._stopping = threading.Event()
        self._namer = Namer(context.settings.libdw, context.environ, room, context.note, self._stopping)
        self._keeper = Bookkeeper(context.clock, self._targets, self._namer, store, spins)
        self._in_line: list[object] = []  # the first has the floor
        self._thread = in_background(self._run)

    def stop(self) -> None:
        self._stopping.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        try:
            set_name("omnistat-stacks", "thread-self")
            self._native = NativeTurns(self._context, self._targets, self._namer, self._keeper)
            self._python = PythonTurns(
                self._context, self._targets, self._store, self._stopping, self._shortage, self._spins.joins
            )
            with contextlib.suppress(OSError):  # or each first event would have the kernel patch its code
                perf.open_event(perf.DUMMY, 0)
            rounds: dict[str, Callable[[], _Round]] = {
                # Workers have turns of their own, so that many of them do not crowd out the main process.
                "python": partial(self._python_round, workers=False),
                "workers": partial(self._python_round, workers=True),
            }
            paced = [self._paced(*each) for each in rounds.items()]
            self._interleave([self._native_rounds(), *paced, self._spin_looks(), self._answers()])
            self._interleave([self._keeper.settle(_EAGER_SEARCH_SECONDS, for_good=True)])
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

    def _paying(self, name: str, steps: _Round) -> Generator[float, None, float]:
        """Runs one round, and returns the time by which all that it cost has been paid for."""
        began, cost, idle, pause = uptime(), 0.0, True, None
        while True:
            try:
                pause = next(steps)
            except StopIteration as end:
                cost, pause = cost + end.value, None
            self._store.tend(self._eager)
            cost += time.thread_time() - self._resting_from
            self._resting_from = time.thread_time()
            if pause is None:
                break
            idle = False
            yield pause
        paid_at = began if self._hertz else self._budget.paid_at(name, began, cost, idle, _WEIGHTS[name])
        return max(paid_at, began + (0.25 if self._eager else 2))

    def _paced(self, name: str, round_of: Callable[[], _Round]) -> _Task:
        while not self._stopping.is_set():
            paid_at = yield from self._paying(name, round_of())
            yield max(paid_at - uptime(), 0)

    def _take_the_floor(self) -> _Task:
        """Only one task at a time may observe threads, or have their stacks named."""
        self._in_line.append(ticket := object())
        while self._in_line[0] is not ticket:
            yield 0.1

    def _native_rounds(self) -> _Task:
        named_at = due_at = uptime()
        while not self._stopping.is_set():
            yield from self._take_the_floor()
            paid_at = yield from self._paying("native", self._native_round(named_at, due_at))
            if uptime() >= due_at and not self._stopping.is_set():
                seconds = _EAGER_SEARCH_SECONDS if self._eager else _THRIFTY_SEARCH_SECONDS
                named_at, due_at = uptime(), (yield from self._paying("naming", self._keeper.settle(seconds)))
            del self._in_line[0]
            yield max(paid_at - uptime(), 0)

    def _native_round(self, named_at: float, due_at: float) -> _Round:
        """Copies stacks no faster than fills the spool by the time that it can next be named."""
        pace, keeper = _EAGER if self._eager else _THRIFTY, self._keeper
        full_at = max(due_at, named_at + pace.seconds)
        passed = self._budget.part_earned(named_at, uptime() + pace.seconds, full_at)
        if keeper.waiting_threads > passed * _WAITING_THREADS:
            return 0
        room = passed * (_SMALL_SPOOL_BYTES if self._shortage() else _SPOOL_BYTES) - keeper.batch.spooled
        pace = pace._replace(copies=max(min(pace.copies, int(room / keeper.copy_bytes)), 0))
        return (yield from self._native.observe(self._targets.next_up(NATIVE), pace))

    def _spin_looks(self) -> _Task:
        """Looks at the threads that may spin, for as long as the usual rounds find none of them at work."""
        slot = _SPIN_SLOT_SECONDS
        while not self._stopping.is_set():
            # Slots are powers of two on the job's clock, so all nodes look in the same second.
            yield slot - self._context.clock.now_ms() / 1000 % slot
            wanted = not (self._keeper.saw_work or self._native.why_not or self._stopping.is_set())
            suspects = self._spins.suspects if wanted else {}
            look, began = Look(suspects, self._spins.nappers, self._namer), uptime()
            pids = set(suspects.values())
            targets = [each for each in self._targets.current() if each.pid in pids] if pids else []
            maps = {each.pid: each.read_code(self._targets.files) for each in targets}
            paid_at = yield from self._paying("spins", look.run(maps))
            slot = 2 ** math.ceil(math.log2(max(paid_at - began, _SPIN_SLOT_SECONDS)))
            self._spins.settle(look, valid_until=paid_at + 2 * slot)
            yield max(paid_at - uptime() - _SPIN_SLOT_SECONDS / 4, 0)

    def _python_round(self, workers: bool) -> _Round:
        most, python = 4 if self._hertz else 1, self._python
        targets = self._targets.next_up(PYTHON, lambda t: t.worker == workers and python.can_read(t))[:most]
        hertz = self._hertz or _PYTHON_HERTZ // (2 if workers or not self._eager else 1)
        return (yield from python.sample(targets, hertz, min(2, 200 / hertz)))

    def _answers(self) -> _Task:
        """Looks at every process once, when `omnistat-lite stacks` asks."""
        while not self._stopping.is_set():
            if self._store.is_asked():
                self._store.mark_answer()
                living = (each for each in self._targets.current() if each.process.stat.state != "Z")
                targets = [each for each in living if not each.waits_for_child()]
                targets = sorted(targets, key=lambda each: (each.stance == IDLE, each.worker))[:_MOST_ASKED]
                yield from self._observe_all(targets)
                pythons = filter(self._python.can_read, targets)
                while (some := list(itertools.islice(pythons, 4))) and not self._stopping.is_set():
                    yield from self._python.sample(some, _PYTHON_HERTZ, 0.4, asked=True)
                self._store.mark_answer()
                self._store.flush()
            yield self._store.poll_seconds

    def _observe_all(self, targets: list[Target]) -> _Task:
        """Observes every one of these processes. Where rings are scarce, that takes several turns."""
        yield from self._take_the_floor()
        began = uptime()
        for _ in range(len(targets) + _SPARE_TURNS):
            targets = [each for each in targets if each.seen_at.get(NATIVE, 0) < began]
            if not targets or self._stopping.is_set():
                break
            yield from self._native.observe(targets, _ASKED, asked=True)
            if self._keeper.batch.spooled > _SMALL_SPOOL_BYTES:
                yield from self._keeper.settle(_EAGER_SEARCH_SECONDS)
            yield 0.05
        yield from self._keeper.settle(_EAGER_SEARCH_SECONDS)
        del self._in_line[0]
