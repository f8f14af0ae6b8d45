"""The user's steps, as seen from their processes. That needs no scheduler's accounts, and no call to it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from omnistat_lite import metrics
from omnistat_lite.process import uptime
from omnistat_lite.sources.base import Context, Reading
from omnistat_lite.sources.usage.table import Process, Role

MAX_STEPS = 2000  # on one node
_LAUNCH_SECONDS = 1.0  # from finding a step's launcher to finding its task


@dataclass
class _Seen:
    """What has been seen of one step."""

    name: str
    started: float
    blind_seconds: float  # before it or its launcher was found, in which nothing looked for new processes
    last_seen: float = 0
    cpu_seconds: float = 0
    fresh: bool = True  # it has changed since the last reading


class Steps:
    """The steps that have run on this node."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._steps: dict[str, _Seen] = {}
        self._updated = 0.0
        self._blind_seconds = self._blind_until = 0.0  # the longest such pause of late
        self.last_end = 0.0
        self.unseen_cpu = 0.0  # an estimate for the steps that came and went between two scans

    def update(
        self, running: Iterable[Process], cpu_seconds: dict[str, float], on_exit: bool, blind_seconds: float
    ) -> None:
        """Note which steps run.

        `on_exit` says that a task's end set off this scan, which then gives the time of that end.
        `blind_seconds` have passed since new processes were last looked for.
        """
        now = uptime()
        if blind_seconds >= self._blind_seconds or now - self._blind_until > _LAUNCH_SECONDS:
            self._blind_seconds, self._blind_until = blind_seconds, now
        blind_seconds = self._blind_seconds
        firsts: dict[str, Process] = {}
        for process in running:
            if process.step is not None and process.role in (Role.JOB, Role.RUN):
                firsts.setdefault(process.step, process)
        if firsts.keys() - self._steps.keys():
            self._blind_seconds = 0
        for step, first in firsts.items():
            if step not in self._steps and len(self._steps) >= MAX_STEPS:
                self._context.note("steps", f"only a node's first {MAX_STEPS} steps are followed")
                continue
            seen = self._steps.setdefault(step, _Seen(first.stat.name, first.stat.started, blind_seconds))
            if first.stat.started <= seen.started + 0.1:  # the task itself, which may have called exec since
                seen.name = first.step_name or first.stat.name
            seen.last_seen, seen.fresh = now, True
        for step, seen in self._steps.items():
            if seen.last_seen == self._updated and step not in firsts:
                seen.last_seen, seen.fresh = (now if on_exit else (now + self._updated) / 2) - 1e-6, True
                self.last_end = now
                # A step that fits n times between two scans is seen once in n, so it stands for n - 1 more.
                fits = seen.blind_seconds / max(seen.last_seen - seen.started, 0.01)
                self.unseen_cpu += max(fits - 1, 0) * cpu_seconds.get(step, 0)
            if seen.cpu_seconds != cpu_seconds.get(step, 0):
                seen.cpu_seconds, seen.fresh = cpu_seconds[step], True
        self._updated = now

    def read(self) -> Reading:
        reading: Reading = {}
        for step, seen in self._steps.items():
            if seen.fresh:
                seen.fresh = False
                labels = {"step": step, "name": seen.name}
                reading[metrics.STEP_START.series(**labels)] = self._context.clock.at_ms(seen.started)
                reading[metrics.STEP_END.series(**labels)] = self._context.clock.at_ms(seen.last_seen)
                reading[metrics.STEP_CPU_SECONDS.series(**labels)] = round(seen.cpu_seconds, 3)
        return reading
