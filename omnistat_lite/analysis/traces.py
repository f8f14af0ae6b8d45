"""Sums one node's kernel traces from the profile table, a block at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.profile import Profile
from omnistat_lite.analysis.readings import Mask, Values
from omnistat_lite.analysis.window import Window
from omnistat_lite.journal.block import MALFORMED
from omnistat_lite.journal.profile import ANYTHING, BUSY, COMPUTING, LAUNCHING, TRACED, WORKING, Gpu

MOST_NAMES = 1000
_UNIONS = (COMPUTING, WORKING, ANYTHING, LAUNCHING, TRACED)
_SLACK_MS = 10  # a GPU's clock is only translated to the host's


@dataclass
class Runs:
    """The count and the time of what ran under one name."""

    count: float = 0
    seconds: float = 0
    at_least: bool = False  # more of it ran at the edge of the report's time, or lies in "other"

    def add(self, other: Runs) -> None:
        self.count += other.count
        self.seconds += other.seconds
        self.at_least |= other.at_least


class NamedRuns(dict[tuple[str, str], Runs]):
    """Runs by kind and name. Past a limit the lightest are summed under the empty name."""

    _overflowed = False

    def add(self, kind: str, name: str, runs: Runs) -> None:
        self.setdefault((kind, name), Runs(at_least=self._overflowed and bool(name))).add(runs)
        if len(self) > 2 * MOST_NAMES:
            self.keep_heaviest()

    def keep_heaviest(self) -> None:
        for key in sorted((key for key in self if key[1]), key=lambda key: -self[key].seconds)[MOST_NAMES:]:
            self._overflowed = True
            light = self.pop(key)
            self.setdefault((key[0], ""), Runs()).add(Runs(light.count, light.seconds))

    def of_kind(self, kind: str) -> Runs:
        total = Runs()
        for runs in (runs for key, runs in self.items() if key[0] == kind):
            total.add(runs)
        return total

    def heaviest(self, kind: str) -> tuple[str, Runs] | None:
        named = [(name, runs) for (own, name), runs in self.items() if own == kind and name]
        return max(named, key=lambda each: each[1].seconds, default=None)


@dataclass
class GpuTrace:
    """All that was traced on one GPU, by however many processes."""

    first_second: int  # in Unix time
    unions: Values  # for each of _UNIONS and each second, the seconds that it covered
    cut: Mask  # the seconds of which a part lies outside the report
    runs: NamedRuns = field(default_factory=NamedRuns)

    def seconds_of(self, union: str) -> Array:
        """Returns how much of each second a union covered. Processes that share a GPU are added up."""
        covered = self.unions[_UNIONS.index(union)].astype(float)
        return np.where(self.cut, 0, np.clip(covered, 0, np.clip(self.unions[-1], 0, 1)))

    @property
    def times(self) -> Array:
        """Returns the middle of each second, in milliseconds."""
        return 1000.0 * (self.first_second + np.arange(len(self.cut))) + 500


class NodeTraces:
    """The sums of all kernel traces on one node, by GPU."""

    def __init__(self, window: Window, tables: Iterable[Profile[Gpu]]) -> None:
        self.gpus: dict[str, GpuTrace] = {}
        self.traces: set[str] = set()
        self.unmatched = False  # some rows have no times
        self.at_edges = 0  # runs that cannot be told to lie inside the report's time or outside it
        self._window = window
        for table in tables:
            with contextlib.suppress(*MALFORMED):
                self._add(table)

    def _add(self, table: Profile[Gpu]) -> None:
        for gpu in table.whos:
            self._note(gpu)
        busy = table.where(lambda stack: stack.state == BUSY)
        self._add_unions(table.only(busy))
        self._add_runs(table.only(~busy))

    def _add_runs(self, table: Profile[Gpu]) -> None:
        inside, outside = self._place(table)
        weights = (
            np.where(inside, table.samples, 0),
            np.where(inside, table.seconds, 0),
            np.where(inside | outside, 0, table.samples),
        )
        for gpu, what, (count, seconds, unsure) in table.sums(*weights):
            if (count or unsure) and (gpu.timed or not self._window.part):
                runs = Runs(count, seconds, unsure > 0)
                self.gpus[_card(gpu)].runs.add(what.state, what.frames[0].function, runs)
                self.at_edges += round(unsure)

    def _add_unions(self, table: Profile[Gpu]) -> None:
        inside, _ = self._place(table)
        keys, group = table.groups(lambda gpu, what: (_card(gpu), what.frames[0].function))
        for place, (card, union) in enumerate(keys):
            trace = self.gpus[card]
            seconds = (table.times // 1000).astype(int) - trace.first_second
            own = (group == place) & (seconds >= 0) & (seconds < len(trace.cut))
            np.add.at(trace.unions[_UNIONS.index(union)], seconds[own], table.seconds[own])
            trace.cut[seconds[own & ~inside]] = True

    def _place(self, table: Profile[Gpu]) -> tuple[Mask, Mask]:
        """Tells which rows lie wholly inside the report's time, and which wholly outside it."""
        starts, ends = table.times - table.span_ms, table.times + 1
        if not self._window.part:
            return np.ones(len(ends), bool), np.zeros(len(ends), bool)
        within_ms = 1000 * (self._window.elapsed(ends) - self._window.elapsed(starts))
        mostly = within_ms > (ends - starts) / 2
        return mostly & (ends - starts - within_ms <= _SLACK_MS), ~mostly & (within_ms <= _SLACK_MS)

    def _note(self, gpu: Gpu) -> None:
        self.traces.add(gpu.trace)
        self.unmatched |= not gpu.timed
        if (card := _card(gpu)) not in self.gpus:
            spans = self._window.spans
            first, last = int(spans.starts[0] // 1000), int(spans.ends[-1] // 1000)
            unions = np.zeros((len(_UNIONS), last - first + 1), np.float32)
            self.gpus[card] = GpuTrace(first, unions, np.zeros(last - first + 1, bool))


def _card(gpu: Gpu) -> str:
    return gpu.card or "?"
