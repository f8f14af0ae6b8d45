"""Finds and follows all of a job's output, and turns its progress into samples. Any call here may block."""

from __future__ import annotations

import contextlib
import glob
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from omnistat_lite import metrics
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job
from omnistat_lite.logs import discovery, lammps
from omnistat_lite.logs.counts import loss_in
from omnistat_lite.logs.discovery import Pattern, Stream
from omnistat_lite.logs.follower import Follower
from omnistat_lite.logs.lines import open_log
from omnistat_lite.logs.progress import Progress
from omnistat_lite.logs.record import Log, Record
from omnistat_lite.process import Clock, uptime

_MOST_LOGS, _MOST_FOLLOWED, _MOST_PATTERNS = 4096, 8, 16
_READING_SECONDS = 0.2  # of CPU time in one round
_MOST_LOSSES = 10  # in one round
_SHARED = "other tasks wrote to the same file"

Sample = tuple[int, dict[str, float]]  # a time, and the values by series


class Watch:
    """All the files of one recording's output."""

    def __init__(self, job: Job, settings: Settings, clock: Clock) -> None:
        self._job, self._settings, self._clock = job, settings, clock
        self.record = Record(failure_pattern=settings.failure_pattern)
        self.earliest_finish_ms: float | None = None
        self._followers: dict[str, Follower] = {}  # by path
        self._patterns: dict[Pattern, None] = {}
        self._known: set[tuple[int, tuple[str, ...]]] = set()  # the processes, with their command lines
        self._progress, self._began = Progress(uptime()), time.time()
        self._lammps_runs: Sequence[int] = ()
        self._loss_from: Follower | None = None
        self._advances = 0
        self._sampled: tuple[int, float] | None = None  # the main counter's number and count

    @property
    def ways(self) -> dict[str, str]:
        """The ways through /proc to the files that have no name."""
        return {
            path: each.way for path, each in self._followers.items() if each.way and not os.path.exists(path)
        }

    @property
    def changes(self) -> int:
        """A number that differs whenever the record does."""
        return sum(log.seen for log in self.record.logs)

    def begin(
        self,
        root: int,
        script: int | None,
        command: Sequence[str],
        folder: str,
        scheduled: Callable[[], list[str]],
    ) -> None:
        """Notes the files as they are before the command starts. `scheduled` asks for the scheduler's."""
        scripts = discovery.streams_of(script) if script else []
        own = discovery.streams_of(root)
        for stream in (
            *own,
            *(each for pid in discovery.readers_of(root) for each in discovery.streams_of(pid)),
        ):
            self._add(
                stream.path,
                stream.size,
                stream.way,
                is_scripts=stream.inode in {each.inode for each in scripts},
            )
        self._patterns = dict.fromkeys(discovery.patterns_in(command, folder))
        for path in self._own_paths():
            with contextlib.suppress(OSError):
                self._add(path, os.stat(path).st_size)
        if is_terminal := discovery.is_terminal(root):
            self.record.unread = discovery.TERMINAL
        if len(own) < 2 and not is_terminal and not self._job.own_processes_only:
            for path in [each.path for each in scripts] or (scheduled() if script else ()):
                with contextlib.suppress(OSError):
                    self._add(path, os.stat(path).st_size, is_scripts=True)

    def _own_paths(self) -> list[str]:
        path = self._settings.log
        return (
            [] if path == "auto" else [path] if os.path.exists(path) else sorted(glob.glob(path))[:_MOST_LOGS]
        )

    def _add(self, path: str, start: int, way: str | None = None, **facts: Any) -> None:
        if path in self._followers or len(self._followers) >= _MOST_LOGS:
            return
        with contextlib.suppress(OSError), open_log(way or path) as file:
            log = Log(path, os.fstat(file.fileno()).st_ino, start, start, **facts)
            log.fingerprint = log.print_of(file)
            self._followers[path] = Follower(log, way, self._settings.progress_pattern)
            self.record.logs.append(log)

    def look_around(self, callers: Iterable[int]) -> None:
        """Finds the files of the commands that have started since."""
        known, self._known = self._known, set()
        for pid in discovery.descendants(callers):
            words = discovery.command_of(pid)
            self._known.add(key := (pid, tuple(words[:3])))
            if key in known:
                continue
            for stream in discovery.streams_of(pid):
                self._add(stream.path, _start_in(stream, pid), stream.way)
            with contextlib.suppress(OSError):
                self._take_command(pid, words)
        for path in self._own_paths():
            self._add(path, 0)
        for pattern in self._patterns:
            for path, rank in pattern.files(self._job.scheduler_id):
                with contextlib.suppress(OSError):
                    if path not in self._followers and (found := os.stat(path)).st_mtime >= self._began - 1:
                        self._add(path, found.st_size if pattern.appends else 0, rank=rank)
                    elif rank is not None and path in self._followers:
                        self._followers[path].log.rank = rank

    def _take_command(self, pid: int, words: list[str]) -> None:
        folder = os.readlink(f"/proc/{pid}/cwd")
        if len(self._patterns) < _MOST_PATTERNS:
            self._patterns.update(dict.fromkeys(discovery.patterns_in(words, folder)))
        if not self._lammps_runs and (file := lammps.input_of(words)) is not None:
            self._lammps_runs = lammps.runs_in(
                os.path.join(folder, file) if file else f"/proc/{pid}/fd/0", words
            )

    def _followed(self) -> list[Follower]:
        """Of the ranks' own files, those of the first and the last rank have the progress."""
        readable = [
            each
            for each in self._followers.values()
            if not (each.log.is_scripts and self._job.shares_allocation)
        ]
        ranks = [each.log.rank for each in readable if each.log.rank is not None]
        edges = (None, min(ranks, default=None), max(ranks, default=None))
        chosen = [each for each in readable if each.log.rank in edges]
        return chosen if len(chosen) <= _MOST_FOLLOWED else chosen[:2] + chosen[2 - _MOST_FOLLOWED :]

    def read(self, now: float) -> list[Sample]:
        """Reads what is new."""
        deadline, advances = time.thread_time() + _READING_SECONDS, self._advances
        losses: list[float] = []
        for follower in self._followed():
            follower.counts.lammps_runs, before = self._lammps_runs, self._advances
            with contextlib.suppress(OSError):
                for line in follower.catch_up():
                    if time.thread_time() < deadline:
                        losses += self._take_line(follower, line, now)
            if self._advances > before:
                follower.note_advance(now)
        time_ms = self._clock.at_ms(now)
        samples = [
            (time_ms - place, _loss_sample(loss)) for place, loss in enumerate(losses[::-1][:_MOST_LOSSES])
        ][::-1]
        if self._advances > advances:
            samples.append((time_ms, {metrics.OUTPUT_ADVANCES.name: self._advances, **self._main_sample()}))
        return samples

    def _take_line(self, follower: Follower, line: str, now: float) -> list[float]:
        """Returns the loss that the line gives beside a new count. Hugging Face's Trainer prints it apart."""
        counts = list(follower.counts.read(line))
        advanced = [count for count in counts if self._progress.take(count, now)]
        self._advances += bool(advanced)
        is_new = any(count.done and not count.is_side for count in advanced) or "{'loss': " in line
        if not is_new or self._loss_from not in (None, follower) or (loss := loss_in(line)) is None:
            return []
        self._loss_from = follower
        return [loss]

    def _main_sample(self) -> dict[str, float]:
        main = self._progress.main()
        if not main or self._sampled == (main.number, main.done):
            return {}
        self._sampled, pace = (main.number, main.done), main.pace()
        counted_ms = self._clock.at_ms(main.last_seen)
        self.record.finish_ms = counted_ms + 1000 * pace.seconds_left if pace.seconds_left else None
        least_left = pace.least_seconds_left if pace.steady_seconds >= steady_seconds(self._job) else None
        self.earliest_finish_ms = least_left and counted_ms + 1000 * least_left
        values = {
            metrics.PROGRESS_DONE: pace.done,
            metrics.PROGRESS_TOTAL: pace.total,
            metrics.PROGRESS_RATE: pace.per_second,
            metrics.PROGRESS_LEFT: pace.seconds_left,
            metrics.PROGRESS_LEAST_LEFT: least_left,
        }
        labels = {"counter": main.number, "unit": main.unit, "format": main.kind}
        return {metric.series(**labels): value for metric, value in values.items() if value is not None}

    def close(self) -> None:
        """Notes where each file ends, and what could not be read."""
        followed = self._followed()
        for follower in (each for each in self._followers.values() if each not in followed):
            with contextlib.suppress(OSError):
                list(follower.catch_up(skip=True))
        record, own = self.record, self._settings.log
        if own != "auto" and not set(self._own_paths()) & self._followers.keys():
            try:
                open_log(own).close()
            except OSError as error:
                record.unread = f"{own} cannot be read ({error.strerror})"
        elif self._job.shares_allocation and any(each.is_scripts for each in record.logs):
            record.unread = _SHARED
        elif not record.logs:
            record.unread = record.unread or discovery.NO_FILE


def steady_seconds(job: Job) -> float:
    """For how long a rate must have been steady, so that a slow start foretells nothing."""
    return min((job.time_limit_seconds or math.inf) / 8, 600)


def _start_in(stream: Stream, pid: int) -> int:
    return max(stream.size - discovery.written_by(pid), 0) if discovery.appends(stream) else 0


def _loss_sample(loss: float) -> dict[str, float]:
    metric = metrics.FOM if math.isfinite(loss) else metrics.FOM_NOT_FINITE
    return {metric.series(name="loss", source="output"): loss if math.isfinite(loss) else 1}
