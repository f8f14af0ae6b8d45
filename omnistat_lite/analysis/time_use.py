"""Sums the nodes' stacks into the split of time, the hot lines and the ranks' waits."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from omnistat_lite.analysis.breakdown import parts_of
from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.phases import Phase, merged
from omnistat_lite.analysis.profile import MAX_STACKS, NodeStacks
from omnistat_lite.analysis.ranks import Ranks
from omnistat_lite.analysis.readings import Readings
from omnistat_lite.analysis.stacks import Place, called_frames, frame_text, hot_spot
from omnistat_lite.analysis.summary import Hotspot, Summary, Team, TimeSplit
from omnistat_lite.analysis.teams import efficiency_of, teams_of
from omnistat_lite.analysis.window import Spans
from omnistat_lite.demangling import short_name
from omnistat_lite.journal.profile import (
    BESIDE,
    COMPUTE,
    COUNTER,
    GPU,
    IDLE,
    MPI,
    NATIVE,
    OTHER,
    RUNNING,
    STATES,
    THREAD,
    UNKNOWN,
    Frame,
    Stack,
    Who,
)
from omnistat_lite.libraries import LIBDW, is_runtime

MOST_HOTSPOTS, MOST_PHASES = 20, 50
_SOME_IDLING = 0.05  # of the time: with less, where the code was meanwhile is chance
_MOST, _NEGLIGIBLE = 0.4, 0.02
_NOT_THE_USERS = re.compile(r"^/(usr|s?bin|lib\w*)/|-packages/|/(lib)?python[0-9]")
_ADD_DEBUG_DATA = (
    "Compiled code is shown by its functions. Compile it with -g, which costs no speed, to get its lines."
)

Flame = dict[tuple[str, ...], float]  # seconds by stack, outermost frame first


def gpu_idling(stacks: NodeStacks, readings: Readings) -> Array:
    """Returns for each row the share of the node's GPUs that was idle then, or 0 where that is not known."""
    busy = readings.of_gpus("busy")
    working = busy[np.fmax.reduce(busy, axis=1, initial=0) >= 1]
    if not working.size:
        return np.zeros(len(stacks))
    heard = (working == working).sum(axis=0)
    idle = np.nansum(1 - working / 100, axis=0) / np.maximum(heard, 1)
    return np.asarray(np.interp(stacks.times, readings.times, idle))


@dataclass
class _Spent:
    """The time that was spent at one place."""

    seconds: float = 0
    idle_seconds: float = 0  # in which the GPUs idled
    samples: float = 0
    calls: dict[Frame | None, float] = field(default_factory=lambda: defaultdict(float))  # their seconds


class TimeUse:
    """The job's split of time, hot lines and ranks.

    It takes one node's stacks at a time, and keeps only sums.
    """

    def __init__(self, phases: Sequence[Phase], is_part: bool) -> None:
        """`is_part` is for a report on one step or phase."""
        rounds, lengths = defaultdict(list), Counter[str]()
        for phase in (each for each in phases if each.is_solid):
            rounds[phase.name].append(phase[:2])
            lengths[phase.name] += phase.end_ms - phase.start_ms
        longest = dict(lengths.most_common(MOST_PHASES))
        self._phases = {name: Spans.of(merged(spans)) for name, spans in rounds.items() if name in longest}
        # Seconds and samples, by phase and then by state or hardware counter. The phase None is the job.
        self._splits: dict[str | None, dict[str, Array]] = defaultdict(
            lambda: defaultdict(lambda: np.zeros(2))
        )
        self._places: dict[Place, _Spent] = defaultdict(_Spent)
        self._called: dict[tuple[Place, tuple[Frame, ...]], float] = defaultdict(float)
        self._ranks, self._teams, self._is_part = Ranks(), list[Team](), is_part
        self._running = {False: 0.0, True: 0.0}  # by whether it is the workers'
        self._has_accounts = self._is_led = False
        self.flame: Flame = defaultdict(float)

    def add(self, stacks: NodeStacks, readings: Readings, can_be_judged: bool) -> None:
        if not len(stacks):
            return
        telling = stacks.most_telling()
        if can_be_judged:
            teams = teams_of(stacks, self._is_part, has_gpus=bool(readings.gpu_count))
            self._teams += teams.values()
            self._ranks.add(stacks.ranks_only(), telling, teams)
        # Where the main processes drive a GPU or talk to each other, workers that rest cost nothing.
        led = readings.gpu_count or any(who.mpi for who in stacks.whos)
        self._is_led, self._has_accounts = (
            self._is_led or bool(led),
            self._has_accounts or stacks.has_accounts,
        )
        left_out = (
            stacks.whose(lambda who: who.worker)
            if led
            else stacks.where(lambda stack: stack.account == BESIDE)
        )
        self._add_splits(stacks.only(~left_out & stacks.where(lambda stack: stack.account != IDLE)))
        running = stacks.seconds * stacks.where(lambda stack: stack.account == RUNNING)
        for worker, (seconds,) in stacks.sums_by(lambda who, _: who.worker, running).items():
            self._running[worker] += seconds
        self._add_places(telling, readings)
        for path, (seconds,) in telling.sums_by(_flame_path, telling.seconds).items():
            fits = path in self.flame or len(self.flame) < MAX_STACKS
            self.flame[path if fits else (path[0], OTHER.function)] += seconds

    def _add_splits(self, stacks: NodeStacks) -> None:
        stacks = stacks.only(stacks.where(lambda stack: stack.source in (NATIVE, COUNTER)))
        keys, group = stacks.groups(lambda _, stack: stack.state or stack.frames[0].function)
        for name, spans in ((None, None), *self._phases.items()):
            inside = np.ones(len(stacks), bool)
            if spans:
                latest = spans.latest(stacks.times)
                inside = (spans.starts[latest] <= stacks.times - stacks.span_ms) & (
                    stacks.times <= spans.ends[latest]
                )
            seconds = np.bincount(group[inside], stacks.seconds[inside], len(keys))
            samples = np.bincount(group[inside], stacks.samples[inside], len(keys))
            for key, sums in zip(keys, zip(seconds, samples)):
                self._splits[name][key] += sums

    def _add_places(self, stacks: NodeStacks, readings: Readings) -> None:
        weights = stacks.seconds, stacks.seconds * gpu_idling(stacks, readings), stacks.samples
        for who, stack, (seconds, idle_seconds, samples) in stacks.sums(*weights):
            frame, call = hot_spot(stack)
            fits = Place(frame, who.worker) in self._places or len(self._places) < MAX_STACKS
            spent = self._places[Place(frame if fits else OTHER, who.worker)]
            spent.seconds += seconds
            spent.idle_seconds += idle_seconds
            spent.samples += samples
            spent.calls[call] += seconds
            below = tuple(each._replace(line=0) for each in called_frames(stack)) if call else ()
            fits = (Place(frame, who.worker), below) in self._called or len(self._called) < MAX_STACKS
            self._called[Place(frame, who.worker), below if fits else ()] += seconds

    def fill(self, summary: Summary) -> None:
        splits = (_split(name, sums, self._has_accounts) for name, sums in self._splits.items())
        summary.time_splits = [each for each in splits if each]
        summary.time_split = next((each.percent for each in summary.time_splits if each.phase is None), None)
        self._ranks.fill(summary)
        summary.workers_lead = not self._is_led and self._running[True] > self._running[False]
        summary.teams = [] if summary.workers_lead else self._teams
        summary.efficiency = efficiency_of(summary.teams)
        for worker in (summary.workers_lead, not summary.workers_lead):
            places = {place: spent for place, spent in self._places.items() if place.worker == worker}
            # A parent that only started its workers has nothing to show.
            if (
                worker
                or not summary.workers_lead
                or sum(s.seconds for s in places.values()) >= _NEGLIGIBLE * summary.job.seconds
            ):
                summary.hotspots += _hotspots(places, self._called)
        has_names = not any(each.source == LIBDW for each in summary.unavailable)
        if has_names and sum(spot.percent for spot in summary.hotspots if _lacks_lines(spot)) >= 25:
            summary.notes.append(_ADD_DEBUG_DATA)


def _flame_path(who: Who, stack: Stack) -> tuple[str, ...]:
    root = f"{who.program}, workers" if who.worker else who.program
    return (root, *filter(None, [stack.state]), *map(frame_text, stack.frames))


def _hotspots(
    places: dict[Place, _Spent], called: dict[tuple[Place, tuple[Frame, ...]], float]
) -> Iterator[Hotspot]:
    """Yields the places with the largest shares of all the time, or of that in which the GPUs idled."""
    seconds = sum(spent.seconds for spent in places.values())
    idle = sum(spent.idle_seconds for spent in places.values())
    idled = idle > 0 and idle >= _SOME_IDLING * seconds

    def weight(place: Place) -> float:
        return max(places[place].seconds / seconds, places[place].idle_seconds / idle if idled else 0)

    heaviest = sorted((place for place in places if places[place].seconds > 0), key=weight, reverse=True)
    for place in sorted(heaviest[:MOST_HOTSPOTS], key=lambda place: -places[place].seconds):
        frame, spent = place.frame, places[place]
        call = max(spent.calls, key=spent.calls.__getitem__)
        is_most = spent.seconds >= _MOST * seconds
        paths = (
            {path: 100 * each / seconds for (own, path), each in called.items() if own == place}
            if is_most
            else {}
        )
        yield Hotspot(
            short_name(frame.function) or None,
            frame.file or None,
            frame.line or None,
            place.worker,
            100 * spent.seconds / seconds,
            100 * spent.idle_seconds / idle if idled else None,
            int(spent.samples),
            frame_text(call._replace(line=0)) if call else None,
            parts_of(paths),
        )


def _split(phase: str | None, sums: dict[str, Array], has_accounts: bool) -> TimeSplit | None:
    seconds = {state: float(sums[state][0]) for state in STATES}
    if not (whole := sum(seconds.values())):
        return None
    percents: dict[str, float | None] = {state: 100 * each / whole for state, each in seconds.items()}
    if not has_accounts:  # only one thread of each process was seen
        percents[THREAD] = None
    if percents[UNKNOWN]:  # what was seen of these would be only a part
        percents[UNKNOWN] = sum(percents[state] or 0 for state in (UNKNOWN, COMPUTE, MPI, THREAD, GPU))
        percents.update(dict.fromkeys((COMPUTE, MPI, THREAD, GPU)))
    samples = sum(int(sums[state][1]) for state in STATES)
    cycles, instructions = float(sums["cycles"][1]), float(sums["instructions"][1])
    return TimeSplit(phase, samples, percents, instructions / cycles if cycles else None)


def _lacks_lines(spot: Hotspot) -> bool:
    """Tells whether it is compiled code that its user could build with debug data."""
    is_users = spot.file and spot.file.startswith("/") and not _NOT_THE_USERS.search(spot.file)
    return bool(is_users) and not spot.line and not is_runtime(spot.file or "")
