"""Per-process figures, for a number of processes that stays small however many the job starts."""

from __future__ import annotations

from dataclasses import dataclass

from omnistat_lite import metrics
from omnistat_lite.sources.base import Reading
from omnistat_lite.sources.usage.table import Process, Role

# Any process gets one of the first places. After those the bar doubles every few places, so a heavy
# process is always listed, and even a year's CPU time cannot fill more than some 500.
_FREE_PLACES = 64
_PLACES_PER_DOUBLING = 16
_FIRST_BAR = 0.5
_SECONDS_PER_BYTE = 10 / 2**30  # what memory weighs beside CPU time


@dataclass
class _Entry:
    """One process's figures, and whether it is listed."""

    cpu_before: float
    cpu_seconds: float = 0
    peak_bytes: int = 0
    command: str = ""
    listed: bool = False
    ended: bool = False

    @property
    def weight(self) -> float:
        return self.cpu_seconds + self.peak_bytes * _SECONDS_PER_BYTE


class TopProcesses:
    """The heaviest processes, by program, rank and script only. The rest may hold secrets."""

    def __init__(self, running_before: list[Process]) -> None:
        self._entries = {
            process: _Entry(process.stat.cpu_seconds)
            for process in running_before
            if process.stat.state != "Z"
        }
        self._places = 0
        self.update(running_before, {})

    def update(self, changed: list[Process], ended: dict[Process, float]) -> None:
        """Take the processes' new figures.

        `ended` gives the CPU time that each used after it was last seen.
        """
        for process in changed:
            if process.stat.state == "Z" and not process.stat.cpu_seconds and process not in self._entries:
                continue  # it was never seen alive, and did nothing
            entry = self._entries.get(process) or self._entries.setdefault(process, _Entry(0))
            entry.cpu_seconds = process.stat.cpu_seconds - entry.cpu_before
            entry.peak_bytes = max(entry.peak_bytes, process.peak)
            entry.command = process.stat.name
        for process, unseen_cpu in ended.items():
            if last := self._entries.get(process):
                last.cpu_seconds += unseen_cpu
                last.ended = True

    def _bar(self) -> float:
        beyond = self._places - _FREE_PLACES
        return 0 if beyond < 0 else _FIRST_BAR * 2 ** (beyond / _PLACES_PER_DOUBLING)

    def read(self) -> Reading:
        reading: Reading = {}
        # One may have been seen before it had become one of ours.
        self._entries = {each: entry for each, entry in self._entries.items() if each.role is Role.JOB}
        for process, entry in sorted(self._entries.items(), key=lambda item: -item[1].weight):
            if not entry.listed and entry.weight >= self._bar():
                entry.listed = True
                self._places += 1
            if entry.listed:
                labels = {
                    "pid": process.stat.pid,
                    "started": process.stat.started,
                    "command": entry.command,
                    "step": process.step or "",
                    "rank": "" if process.rank is None else process.rank,
                    "script": process.script or "",
                }
                reading[metrics.PROCESS_CPU_SECONDS.series(**labels)] = round(entry.cpu_seconds, 3)
                if entry.peak_bytes:
                    reading[metrics.PROCESS_MEMORY_PEAK.series(**labels)] = entry.peak_bytes
            if entry.ended:
                del self._entries[process]
        return reading
