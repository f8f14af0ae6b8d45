"""Sums the nodes' rows of files into each rank's I/O, and the files and folders that took most."""

from __future__ import annotations

import functools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from omnistat_lite.analysis.io_summary import (
    METADATA,
    OTHER,
    READING,
    SYNCING,
    WRITING,
    FileUsage,
    Io,
    IoTime,
    RankIo,
    per_call,
)
from omnistat_lite.analysis.io_time import io_line, io_times
from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.window import Window
from omnistat_lite.demangling import short_name
from omnistat_lite.journal.file_use import EVERYTHING, NO_FILE, UNNAMED, FileRow, FileUse
from omnistat_lite.journal.profile import Frame
from omnistat_lite.path_patterns import PathPatterns

MOST_FILES = 50  # by bytes, and as many by time
_MOST_KEPT, _MOST_WITH_LINES = 2000, 5  # of the job, and of one node
_EDGE_MS = 300  # a stretch ends a moment after its phase
_MOSTLY, _LEAST_WAITS = 2 / 3, 3

_Key = tuple[str, str]  # a path, and its file system if it has no name


@dataclass
class _File:
    """What is known of one file or pattern so far."""

    file_system: str = ""
    use: FileUse = field(default_factory=FileUse)
    seconds: float | None = None
    ranks: set[int | None] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    lines: Counter[Frame] = field(default_factory=Counter)  # each with the file's seconds where it was found

    def add(self, other: _File) -> None:
        self.file_system, self.use = self.file_system or other.file_system, self.use.plus(other.use)
        self.seconds = self.seconds if other.seconds is None else (self.seconds or 0) + other.seconds
        self.ranks |= other.ranks
        self.nodes |= other.nodes
        self.lines.update(other.lines)


class FileTally:
    """The job's I/O by rank and by file. It takes one node's rows at a time, and keeps only sums."""

    def __init__(self) -> None:
        self._patterns = PathPatterns()
        self._files: dict[_Key, _File] = {}
        self._ranks: list[RankIo] = []
        self._by_file_system: dict[str, FileUse] = defaultdict(FileUse)
        self._pipes = FileUse()

    def add(
        self, node: str, rows: Iterable[FileRow], stacks: NodeStacks, window: Window, has_gpus: bool
    ) -> None:
        if not (rows := _inside(list(rows), window)):
            return
        is_led = has_gpus or any(who.mpi for who in stacks.whos)
        times = io_times(stacks, window.seconds, is_led) if stacks.has_accounts else {}
        totals = _sums(row for row in rows if row.name.path == EVERYTHING)
        for rank in {*totals, *(rank for rank, _ in times)}:
            self._ranks.append(_rank_io(rank, node, totals.get(rank, FileUse()), times))
        self._pipes = _total([self._pipes, *(row.use for row in rows if row.name.path == NO_FILE)])
        on_files = [row for row in rows if row.name.path not in (EVERYTHING, NO_FILE)]
        paths = dict.fromkeys(row.name.path for row in on_files)
        for _ in range(2):  # the later paths may turn the earlier ones into a pattern
            folded = {path: self._patterns.fold(path) for path in paths}
        by_file: dict[_Key, list[FileRow]] = defaultdict(list)
        for row in on_files:
            path, kind = row.name[:2]
            by_file[folded[path], kind if path == UNNAMED else ""].append(row)
            self._by_file_system[kind] = self._by_file_system[kind].plus(row.use)
        placed = _sums(on_files)
        files = {key: _file(node, own, totals, placed, times) for key, own in by_file.items()}
        for key in sorted(files, key=lambda key: -(files[key].seconds or 0))[:_MOST_WITH_LINES]:
            if (seconds := files[key].seconds) and (frame := _line(by_file[key], rows, stacks)):
                files[key].lines[frame] = seconds  # type: ignore[assignment]
        for key, file in files.items():
            self._files.setdefault(key, _File()).add(file)
        if len(self._files) > 2 * _MOST_KEPT:
            self._files = dict(_heaviest(self._joined(self._patterns.fold), _MOST_KEPT // 2))

    def _joined(self, path_of: Callable[[str], str]) -> dict[_Key, _File]:
        joined: dict[_Key, _File] = defaultdict(_File)
        for (path, kind), file in self._files.items():
            joined[path if path == UNNAMED else path_of(path), kind].add(file)
        return joined

    def fill(self, summary: Summary) -> None:
        if not self._ranks:
            return
        fold, whole = self._patterns.fold, sum(each.read_bytes + each.written_bytes for each in self._ranks)
        summary.files = list(_usages(self._joined(fold)))
        summary.folders = list(_usages(self._joined(lambda path: posixpath.dirname(fold(path)))))
        placed = _total(self._by_file_system.values()).moved_bytes
        counted = (summary.totals.read_bytes or 0) + (summary.totals.written_bytes or 0)  # rows may be lost
        whole = max(whole, counted, placed + self._pipes.moved_bytes, 1)
        summary.io = Io(
            100 * placed / whole,
            100 * self._pipes.moved_bytes / whole,
            sorted(self._ranks, key=lambda each: (each.rank is None, each.rank, each.node)),
            self._pipes,
            dict(self._by_file_system),
        )


def _inside(rows: list[FileRow], window: Window) -> list[FileRow]:
    """In a part of the job, all the time for which a row stands must be inside."""
    if not rows or not window.part:
        return [row for row in rows if row.time_ms >= window.spans.starts[0]]
    ends, spans = np.array([row[:2] for row in rows], float).T
    edges = np.minimum(spans / 2, _EDGE_MS)
    return [row for row, holds in zip(rows, window.holds(ends - spans + edges, ends - edges)) if holds]


def _total(uses: Iterable[FileUse]) -> FileUse:
    return functools.reduce(FileUse.plus, uses, FileUse())


def _sums(rows: Iterable[FileRow]) -> dict[int | None, FileUse]:
    by_rank = defaultdict(list)
    for row in rows:
        by_rank[row.name.rank].append(row.use)
    return {
        rank: FileUse(*np.sum(uses, axis=0).tolist())._replace(extent=max(use.extent for use in uses))
        for rank, uses in by_rank.items()
    }


def _rank_io(
    rank: int | None, node: str, use: FileUse, times: Mapping[tuple[int | None, bool], IoTime]
) -> RankIo:
    time = times.get((rank, False))
    return RankIo(
        rank,
        node,
        use.read_bytes,
        use.written_bytes,
        use.read_calls,
        use.write_calls,
        per_call(use.read_bytes, use.read_calls),
        per_call(use.written_bytes, use.write_calls),
        100 * time.share if time else None,
        time or IoTime(),
        times.get((rank, True), IoTime()),
    )


def _file(
    node: str,
    rows: list[FileRow],
    totals: Mapping[int | None, FileUse],
    placed: Mapping[int | None, FileUse],
    times: Mapping[tuple[int | None, bool], IoTime],
) -> _File:
    """A rank's running time goes to its files by their bytes and opens, and its waits by those seen."""

    def share(part: float, whole: float) -> float:
        return min(part / whole, 1) if whole else 0

    by_rank = _sums(rows)
    kind = next((row.name.file_system for row in rows if row.name.file_system), "")
    file = _File(kind, _total(by_rank.values()), 0 if times else None, set(by_rank), {node})
    for (rank, _), time in times.items() if file.seconds is not None else ():
        if use := by_rank.get(rank):
            total, blocked = totals.get(rank, FileUse()), sum(time.blocked.values())
            # One chance sighting of a file among many says nothing of its time.
            waited = use.waited_seconds * (file.use.waits >= _LEAST_WAITS)
            file.seconds = (
                (file.seconds or 0)
                + time.running[READING] * share(use.read_bytes, total.read_bytes)
                + (time.running[WRITING] + time.running[SYNCING])
                * share(use.written_bytes, total.written_bytes)
                + time.running[OTHER] * share(use.moved_bytes, total.moved_bytes)
                + time.running[METADATA] * share(use.opens, max(placed[rank].opens, 10))
                # Waits that no look could place, such as those for a mapped file, are nobody's.
                + blocked * share(waited, max(placed[rank].waited_seconds, blocked / 2))
            )
    return file


def _line(own: list[FileRow], rows: list[FileRow], stacks: NodeStacks) -> Frame | None:
    """The line that did most of the I/O while the file was in use, if most of that was on this file."""
    first, last = min(row.time_ms - row.span_ms for row in own), max(row.time_ms for row in own)
    users, use = {(row.name.rank, row.name.program) for row in own}, _total(_sums(own).values())
    ranks = {rank for rank, _ in users}
    meanwhile = [row for row in rows if first < row.time_ms <= last and row.name.rank in ranks]
    total = _total(_sums(row for row in meanwhile if row.name.path == EVERYTHING).values())
    reads = use.read_bytes >= use.written_bytes
    part, whole = (use.read_bytes, total.read_bytes) if reads else (use.written_bytes, total.written_bytes)
    if part < _MOSTLY * whole:
        return None
    theirs = stacks.whose(lambda who: (who.rank, who.program) in users)
    theirs &= (first <= stacks.times) & (stacks.times - stacks.span_ms <= last)
    kinds = {READING, METADATA} if reads else {WRITING, SYNCING, METADATA}
    workers = stacks.whose(lambda who: who.worker)
    found = [io_line(stacks.only(theirs & each), kinds) for each in (workers, ~workers)]
    return max(filter(None, found), default=(0, None))[1]


def _heaviest(files: Mapping[_Key, _File], count: int) -> list[tuple[_Key, _File]]:
    by_bytes = sorted(files, key=lambda key: (-files[key].use.moved_bytes, key))
    by_time = sorted(by_bytes, key=lambda key: -(files[key].seconds or files[key].use.waited_seconds))
    kept = {*by_bytes[:count], *by_time[:count]}
    return [(key, files[key]) for key in by_bytes if key in kept]


def _usages(files: Mapping[_Key, _File]) -> Iterator[FileUsage]:
    for (path, _), file in _heaviest(files, MOST_FILES):
        use = file.use
        if not use.moved_bytes and not use.waited_seconds:
            continue
        usage = FileUsage(
            None if path == UNNAMED else path,
            file.file_system or None,
            round(use.read_bytes),
            round(use.written_bytes),
            use.estimated_bytes > 0.1 * use.moved_bytes,
            file.seconds,
            sorted(rank for rank in file.ranks if rank is not None),
            use=use,
            nodes=file.nodes,
        )
        for frame, seconds in file.lines.most_common(1):
            if seconds >= (file.seconds or 0) / 2:
                usage.function, usage.file, usage.line = (
                    short_name(frame.function),
                    frame.file,
                    frame.line or None,
                )
        yield usage
