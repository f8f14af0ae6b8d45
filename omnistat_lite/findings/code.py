"""Gathers evidence from a node's stacks: where its code was, and when its ranks made no progress."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.ranks import calling_threads
from omnistat_lite.analysis.readings import Mask, Readings
from omnistat_lite.analysis.stacks import Place, own_frame, whereabouts
from omnistat_lite.analysis.time_use import gpu_idling
from omnistat_lite.findings.life import Stretch
from omnistat_lite.findings.pauses import Pause
from omnistat_lite.findings.rhythm import ONE_CORE
from omnistat_lite.journal.profile import MPI, PYTHON, THREAD, Who
from omnistat_lite.sources.usage.naming import is_launcher

_KEPT_PLACES, _KEPT_STRETCHES = 10, 4
_MOMENT_MS = 300


@dataclass
class Tally:
    """The seconds that were spent at each of the few heaviest places."""

    places: Counter[Place] = field(default_factory=Counter)
    seconds: Counter[bool] = field(default_factory=Counter)  # in all, of workers and of the others
    samples: float = 0

    def add(self, other: Tally) -> None:
        self.places.update(other.places)
        self.seconds.update(other.seconds)
        self.samples += other.samples


class Sight(NamedTuple):
    """Where a program was seen, and at how many seconds into the job."""

    program: str
    is_python: bool
    place: str
    seconds: float


@dataclass
class Code:
    """What a node's stacks tell the rules."""

    sampled: bool = False
    steady: Tally = field(default_factory=Tally)
    idling: Tally = field(default_factory=Tally)  # the steady time in which the GPUs idled
    start: Tally = field(default_factory=Tally)
    serial: Tally = field(default_factory=Tally)  # the time in which it kept one core busy
    idle_in_mpi: float = 0  # the share of the ranks' time that was in MPI while the GPUs idled
    has_ranks: bool = False
    last_sight: Sight | None = None
    standstills: list[Stretch] = field(default_factory=list)  # in which none of its ranks got on
    # Where each process was during those, and during pauses
    waiting: dict[Stretch, dict[Who, str]] = field(default_factory=dict)


def gather_code(stacks: NodeStacks, readings: Readings, paused: Mask, pauses: list[Pause]) -> Code:
    code = Code(sampled=len(stacks) > 0)
    if not code.sampled:
        return code
    telling, ranks = stacks.most_telling(), stacks.ranks_only()
    elapsed = readings.window.elapsed(telling.times)
    steady = telling.only(np.interp(telling.times, readings.times, paused) < 0.5)
    code.steady, code.idling = _tally(steady), _tally(steady, readings)
    serial = np.interp(steady.times, readings.times, readings.of_node("cpu") <= ONE_CORE) > 0.5
    code.serial = code.steady if serial.all() else _tally(steady.only(serial))
    code.last_sight = _last_sight(telling, readings)
    if starts := [pause for pause in pauses if pause.kind == "start"]:
        code.start = _tally(telling.only((starts[-1].start <= elapsed) & (elapsed <= starts[-1].end)))
    if ranks.seconds.sum() > 0:
        callers = calling_threads(ranks)
        waits = callers.only(callers.where(lambda stack: stack.state == MPI))
        code.idle_in_mpi = float(waits.seconds @ gpu_idling(waits, readings) / callers.seconds.sum())
        code.has_ranks, code.standstills = True, _standstills(ranks, readings)
    rests = sorted((p for p in pauses if p.kind != "start"), key=lambda pause: -pause.seconds)
    for start, end in [*code.standstills, *((p.start, p.end) for p in rests[:_KEPT_STRETCHES])]:
        code.waiting[start, end] = _whereabouts(telling.only((start <= elapsed) & (elapsed <= end)))
    return code


def _tally(stacks: NodeStacks, while_idle: Readings | None = None) -> Tally:
    weights = gpu_idling(stacks, while_idle) if while_idle else 1
    tally = Tally()
    for who, stack, (seconds, samples) in stacks.sums(stacks.seconds * weights, stacks.samples * weights):
        tally.seconds[who.worker] += seconds  # type: ignore[assignment]
        tally.samples += samples
        if (frame := own_frame(stack)).function and stack.state not in (MPI, THREAD):
            tally.places[Place(frame, who.worker)] += seconds  # type: ignore[assignment]
    heaviest = [place for place, _ in tally.places.most_common()]
    kept = [p for worker in (False, True) for p in [p for p in heaviest if p.worker == worker][:_KEPT_PLACES]]
    tally.places = Counter({place: tally.places[place] for place in kept})
    return tally


def _is_a_program(who: Who) -> bool:
    return not who.worker and not is_launcher(who.program)


def _last_sight(stacks: NodeStacks, readings: Readings) -> Sight | None:
    sampled = stacks.only((stacks.samples > 0) & stacks.whose(_is_a_program))
    if not len(sampled):
        return None
    last = sampled.only(sampled.times >= sampled.times[-1] - _MOMENT_MS)
    who, stack, _ = max(last.sums(last.seconds), key=lambda each: each[2])
    seconds = float(readings.window.elapsed(last.times[-1]))
    return Sight(who.program, stack.source == PYTHON, whereabouts(stack), seconds)


def _whereabouts(stacks: NodeStacks) -> dict[Who, str]:
    """Returns for each main process the place that has most of its time, if one has."""
    places: dict[Who, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    sums = list(stacks.sums(stacks.seconds))
    has_ranks = any(who.rank is not None for who, _, _ in sums)  # then the others are their launchers
    for who, stack, (seconds,) in sums:
        if (
            not who.worker
            and (who.rank is not None) == has_ranks
            and (stack.frames[-1].file or stack.state == MPI)
        ):
            # The others of a team wait for the one that is stuck.
            places[who.process][whereabouts(stack)] += seconds * (1e-6 if stack.state == THREAD else 1)
    return {
        who: place
        for who, own in places.items()
        for place, seconds in own.items()
        if seconds > 0.5 * sum(own.values())
    }


def _standstills(ranks: NodeStacks, readings: Readings) -> list[Stretch]:
    """Returns the longest stretches in which every rank was seen, and none got on."""
    moments, moment = np.unique(ranks.times, return_inverse=True)
    stirs = np.bincount(moment, ranks.where(lambda stack: not stack.still)) > 0
    flags = np.r_[False, ~stirs, False]
    edges = np.flatnonzero(flags[1:] != flags[:-1])
    elapsed = readings.window.elapsed(moments)
    # What was last seen holds to the end, unless the stacks have ceased.
    heard = min(
        readings.window.elapsed(readings.times[-1]), elapsed[-1] + 60 + np.diff(elapsed).max(initial=0)
    )
    bounds = np.r_[elapsed[0], (elapsed[1:] + elapsed[:-1]) / 2, heard]
    pids = np.array([who.pid for who in ranks.whos])[ranks.who]
    found = []
    for first, beyond in sorted(
        zip(edges[::2], edges[1::2]), key=lambda run: bounds[run[0]] - bounds[run[1]]
    ):
        start, end = float(bounds[first]), float(bounds[beyond])
        alive = set(pids[moment < beyond].tolist()) & set(pids[moment >= first].tolist())
        seen = set(pids[(first <= moment) & (moment < beyond)].tolist())
        found.append((start, end) if beyond - first >= 3 and alive <= seen else None)
        if len(found) == _KEPT_STRETCHES:
            break
    return sorted(filter(None, found))
