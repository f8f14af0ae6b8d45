"""Runs py-spy on a node's Python processes, and keeps each run's cost bounded whatever the program."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from omnistat_lite.journal.profile import PYTHON, Row, Stack, Who
from omnistat_lite.process import is_alive, uptime
from omnistat_lite.profiling import access
from omnistat_lite.profiling.joins import Join, waits_for_thread
from omnistat_lite.profiling.mpi4py import MPI4PY, with_mpi_call
from omnistat_lite.profiling.python import Burst, Frames, find_py_spy
from omnistat_lite.profiling.python_threads import PythonThreads
from omnistat_lite.profiling.store import ProfileStore
from omnistat_lite.profiling.targets import Target, Targets
from omnistat_lite.profiling.threads import times_of
from omnistat_lite.sources.base import Context

_USUAL_FRAMES = 50
_FRAMES_A_BURST, _LEAST_SAMPLES = 2000, 4  # py-spy takes about 25 microseconds for a frame
_FIRST_CPU_SECONDS, _MOST_CPU_SECONDS = 0.15, 2.0
_ENDING_SECONDS = 2.0  # that py-spy has for saving its samples
_FAILURES = 3  # in a row, after which it is tried ever more seldom


@dataclass
class Program:
    """What py-spy's runs on one program have shown, by which the next is kept cheap."""

    frames: float | None = None  # in a sample; None until a single look has counted them
    most_cpu_seconds: float = _FIRST_CPU_SECONDS  # after which a run is killed
    failures: int = 0  # in a row
    retry_at: float = 0
    was_read: bool = False

    def affordable_samples(self) -> int:
        """How many one run may take. Too few are not worth a run's start, and a single look serves."""
        samples = int(_FRAMES_A_BURST / self.frames) if self.frames else 0
        return samples if samples >= _LEAST_SAMPLES else 0

    def note_failure(self, too_costly: bool, is_python: bool, now: float) -> None:
        """A single look often fails on a program that makes calls quickly. A longer run tries again."""
        if too_costly and not self.affordable_samples() and self.most_cpu_seconds < _MOST_CPU_SECONDS:
            self.most_cpu_seconds *= 2
            return
        if too_costly:
            self.frames = None
        elif is_python:
            self.frames = self.frames or _USUAL_FRAMES
        self.failures += 1
        if self.failures >= _FAILURES:  # a program that is only linked to Python may yet start it
            self.retry_at = now + 4 ** (self.failures - _FAILURES)


class PythonTurns:
    """Takes the Python stacks of the processes whose turn it is, and stores them."""

    def __init__(
        self,
        context: Context,
        targets: Targets,
        store: ProfileStore,
        stopping: threading.Event,
        shortage: Callable[[], str | None],
        joins: dict[int, Join],
    ) -> None:
        """`joins` is kept up to date for the watch for life."""
        self._context, self._targets, self._store = context, targets, store
        self._stopping, self._shortage, self._joins = stopping, shortage, joins
        self._why_not, self._py_spy = access.why_no_python(), find_py_spy() or ""
        self._programs: dict[str, Program] = defaultdict(Program)

    def can_read(self, target: Target) -> bool:
        if not target.python and not target.runs_python:
            return False
        return self._programs[target.who.program].retry_at <= uptime()

    def sample(
        self, targets: list[Target], hertz: int, seconds: float, asked: bool = False
    ) -> Generator[float, None, float]:
        """Yields the seconds after which it wants to go on, and returns the CPU time to be paid for."""
        if not targets:
            return 0
        if reason := self._why_not or self._shortage():
            self._context.note(access.PYTHON_SOURCE, reason)
            return 0
        programs = [self._programs[each.who.program] for each in targets]
        most_cpu = max(each.most_cpu_seconds for each in programs)
        if self._context.settings.stacks != "auto" and all(each.frames for each in programs):
            most_cpu = math.inf
        elif samples := min(each.affordable_samples() for each in programs):
            seconds = min(seconds, samples / hertz)
        else:
            hertz, seconds = 0, 4 * most_cpu  # a single look, which may have to share its core
        began_ms, bursts, slices = self._context.clock.now_ms(), {}, {}
        for target in targets:
            with contextlib.suppress(OSError):
                slices[target] = times_of(f"/proc/{target.pid}/task/{target.pid}").slices
                idle_too = _threads_of(target).begin(asked)
                bursts[target] = Burst(self._py_spy, target.pid, hertz, seconds, idle_too)
        for pause in _waits(list(bursts.values()), seconds, most_cpu):
            yield pause
            if self._stopping.is_set():
                break
        ended_ms = self._context.clock.now_ms()
        for burst in bursts.values() if hertz else ():
            burst.interrupt()
        for pause in _waits(list(bursts.values()), _ENDING_SECONDS, most_cpu):
            if self._stopping.is_set():  # the profiler makes no more pauses
                time.sleep(0.01)
            yield pause
        cpu_seconds = 0.0
        for target, burst in bursts.items():
            threads = _threads_of(target)
            weighted, seconds = threads.weigh(burst.take(), burst.idle_too), target.mark_seen(PYTHON)
            cpu_seconds += burst.cpu_seconds + self._learn(target, burst, most_cpu)
            for tid, stacks, share in weighted:
                if target.mpi and target.code and target.code.find(MPI4PY):
                    stacks = [with_mpi_call(stack) for stack in stacks]
                self._keep(target.who._replace(thread=tid), stacks, share * seconds, began_ms, ended_ms)
            if threads.main:
                self._joins[target.pid] = Join(slices[target], waits_for_thread(threads.main))
        for pid in [pid for pid in self._joins if not os.path.exists(f"/proc/{pid}")]:
            del self._joins[pid]
        return cpu_seconds

    def _learn(self, target: Target, burst: Burst, most_cpu: float) -> float:
        """Returns how much more the next try may cost, which is paid for beforehand."""
        program, stat = self._programs[target.who.program], target.process.stat
        allowed = program.most_cpu_seconds
        if burst.frames:  # a run that leaves out the idle threads has to read them too
            program.frames = burst.frames if burst.idle_too else max(burst.frames, program.frames or 0)
            program.failures, program.was_read = 0, True
        elif burst.idle_too and is_alive(stat.pid, stat.started) and not self._stopping.is_set():
            is_python = target.runs_python
            program.note_failure(burst.cpu_seconds >= most_cpu, is_python, uptime())
            if is_python and program.failures > _FAILURES and not program.was_read:
                reason = "py-spy could not read a process, or does not know its Python"
                self._context.note(access.PYTHON_SOURCE, reason)
        return program.most_cpu_seconds - allowed

    def _keep(self, who: Who, stacks: list[Frames], seconds: float, began_ms: int, ended_ms: int) -> None:
        # py-spy gives its samples in order, without their times.
        times = (
            began_ms + (ended_ms - began_ms) * (2 * i + 1) // (2 * len(stacks)) for i in range(len(stacks))
        )
        counts = Counter((max(at - at % 100, began_ms), stack) for at, stack in zip(times, stacks))
        self._store.add(
            Row(at, who, Stack(PYTHON, stack), count, int(1e9 * seconds * count / len(stacks)))
            for (at, stack), count in counts.items()
        )


def _threads_of(target: Target) -> PythonThreads:
    threads: PythonThreads = target.memo.get(PYTHON) or target.memo.setdefault(PYTHON, PythonThreads(target))
    return threads


def _waits(bursts: list[Burst], seconds: float, most_cpu: float) -> Iterator[float]:
    """The pauses until each has ended or used up its CPU time, and for no longer than `seconds`."""
    deadline, step = uptime() + seconds, 0.02
    while (now := uptime()) < deadline:
        cpu_left = [most_cpu - each.cpu_seconds for each in bursts if not each.has_ended()]
        for burst in bursts:
            if burst.cpu_seconds >= most_cpu:
                burst.interrupt(signal.SIGKILL)
        if not cpu_left:
            return
        yield min(step, max(min(cpu_left), 0.02), deadline - now)
        step = min(2 * step, seconds)
