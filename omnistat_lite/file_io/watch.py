"""Looks at the files of a node's processes, and sums what it sees until that is written."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from pathlib import Path

from omnistat_lite.file_io.descriptors import Change, Descriptors, OpenFile
from omnistat_lite.file_io.placing import Placer
from omnistat_lite.file_io.waits import READ, WRITE, wait_of
from omnistat_lite.journal.file_use import NO_FILE, UNNAMED, FileName, FileUse
from omnistat_lite.mounts import mounts_in
from omnistat_lite.path_patterns import PathPatterns
from omnistat_lite.process import TICKS_PER_SECOND, read_small, uptime
from omnistat_lite.sources.usage.table import Process

_KEPT_DESCRIPTORS, _LEAST_KEPT = 2048, 64  # on the node, and for one process
_MOST_THREADS = 6  # whose calls one look reads
_MOST_NAMES = 512  # between two writes
_MOST_REMEMBERED = 1024  # paths, by which a second reading is told
_CALM_LOOKS, _MUCH_IN_KERNEL = 3, 0.3
_LEAST_TICKS = 2  # any call, however brief, may be charged with one
_NO_POSITION = 1 << 50
_FASTEST = 10e9  # bytes a second, which is about what a core can copy
_PIPES = OpenFile(NO_FILE, "", os.O_RDWR, 0)


class NodeFiles:
    """What the processes of one node have in common: the patterns, the mounts and the sums."""

    def __init__(self, stores_paths: bool) -> None:
        self.began, self.patterns = uptime(), PathPatterns()
        self.ends: dict[str, float] = {}
        self.uses: dict[FileName, FileUse] = {}
        self._first_seen: dict[FileName, float] = {}  # since the sums were taken
        self._stores_paths, self._taken_at = stores_paths, self.began
        self._kinds: dict[int, str] = {}
        self._readers: dict[int, tuple[int | None, float]] = {}  # by a path's hash: who last opened it, when
        self._rarity = 0  # only hashes with these bits clear are remembered

    def file_system(self, pid: int, mount: int) -> str:
        if mount not in self._kinds:  # a container's mounts have ids of their own
            mounts = mounts_in(Path(f"/proc/{pid}/mountinfo").read_bytes())
            self._kinds.update({mount: "", **{number: each.kind for number, each in mounts.items()}})
        return self._kinds[mount]

    def take(self, edge_at: float = -math.inf) -> dict[FileName, FileUse]:
        """The sums since the last call. `edge_at` is when a phase last began or ended.

        The look for an edge comes a little after it. A file that was first seen open only then is kept for
        the next call, unless it has had more bytes than could have been moved since.
        """
        uses, self.uses = self.uses, {}
        possible = (uptime() - edge_at) * _FASTEST
        for name, seen_at in self._first_seen.items() if edge_at > self._taken_at else ():
            if seen_at > edge_at and uses[name].opens and uses[name].moved_bytes <= possible:
                self.uses[name] = uses.pop(name)
        self._first_seen.clear()
        self._taken_at = uptime()
        self._kinds.clear()  # an id may pass to another mount
        return uses

    def book(self, process: Process, file: OpenFile, use: FileUse) -> None:
        program = process.script or process.stat.name
        name = FileName(self.patterns.fold(file.path), file.file_system, process.rank, program)
        if file is not _PIPES and not (
            self._stores_paths and (name in self.uses or len(self.uses) < _MOST_NAMES)
        ):
            name = name._replace(path=UNNAMED)
        if name in self.uses:
            self.uses[name] = use.plus(self.uses[name])
        else:
            self.uses[name], self._first_seen[name] = use, uptime()

    def was_read_before(self, process: Process, path: str, since: float) -> bool:
        """Whether the same rank was seen to open it before then. Of very many paths it follows a sample."""
        key = hash(path)
        if key & self._rarity:
            return False
        rank, opened_at = self._readers.get(key, (process.rank, since))
        self._readers[key] = process.rank, uptime()
        if len(self._readers) > _MOST_REMEMBERED:
            self._rarity = self._rarity << 1 | 1
            self._readers = {key: each for key, each in self._readers.items() if not key & self._rarity}
        return rank == process.rank and opened_at < since


class ProcessFiles:
    """One process, from one look to the next."""

    def __init__(self, process: Process, node: NodeFiles) -> None:
        self._process, self._node, self._pid = process, node, process.stat.pid
        is_new = process.stat.started >= node.began - 0.02
        self._descriptors = Descriptors(self._pid, is_new, node.file_system)
        self._placer = Placer(node.patterns.fold, node.ends, self._book)
        self._counts: tuple[int, ...] | None = (0, 0, 0) if is_new else None
        self._looked_at = max(process.stat.started, node.began)
        self._waiters: list[int] = []  # the threads that were last seen to wait for a file
        self._turn = self._calm_looks = self._system_ticks = 0

    def _book(self, file: OpenFile, use: FileUse) -> None:
        self._node.book(self._process, file, use)

    def look(self, processes: int) -> None:
        """Raises OSError if the process has ended, or has made itself private."""
        since, self._looked_at = self._looked_at, uptime()
        fields = read_small(f"/proc/{self._pid}/stat").rpartition(b")")[2].split(None, 18)
        awaited = self._waits(fields[0], int(fields[17]), self._looked_at - since)
        if self._read_counts(fields) == self._counts and not awaited:
            return
        changes = self._descriptors.look(max(_KEPT_DESCRIPTORS // processes, _LEAST_KEPT))
        counts = self._read_counts(fields)  # after the positions, so that none is ahead of its bytes
        before, self._counts = self._counts or counts, counts
        changes = [each for each in changes if not self._is_folder(each)]
        for change in changes:
            self._note(change, since)
        moved = counts[0] - before[0], counts[1] - before[1]
        comes_or_goes = any(not all(each) for each in changes) or any(file is _PIPES for file, _ in awaited)
        self._calm_looks = 0 if comes_or_goes else self._calm_looks + 1
        in_kernel, self._system_ticks = (
            (int(fields[12]) - self._system_ticks) / TICKS_PER_SECOND,
            int(fields[12]),
        )
        # If it spent so long in calls on other files, some look would have met one.
        much = max(_MUCH_IN_KERNEL * (self._looked_at - since), _LEAST_TICKS / TICKS_PER_SECOND)
        if self._calm_looks >= _CALM_LOOKS and in_kernel >= much:
            direction = READ if moved[READ] > moved[WRITE] else WRITE
            if file := self._descriptors.sole_unmoved(os.O_RDONLY if direction == READ else os.O_WRONLY):
                awaited.append((file, direction))
        self._placer.place(moved, changes, awaited, is_own=counts[2] == before[2])

    def _is_folder(self, change: Change) -> bool:
        """Not every program says so when it opens a folder, whose position is often a hash."""
        return any(
            file.position >= _NO_POSITION or (not all(change) and self._node.patterns.is_folder(file.path))
            for file in change
            if file
        )

    def finish(self) -> None:
        self._placer.finish()

    def _read_counts(self, fields: list[bytes]) -> tuple[int, ...]:
        """Its bytes in and out, and the faults of its children, which grow whenever one is reaped."""
        words = read_small(f"/proc/{self._pid}/io", 128).split()
        return int(words[1]), int(words[3]), int(fields[8])

    def _note(self, change: Change, since: float) -> None:
        before, now = change
        if now and not before:
            is_input = now.flags & os.O_ACCMODE == os.O_RDONLY
            again = is_input and self._node.was_read_before(self._process, now.path, since)
            self._book(now, FileUse(opens=1, rereads=again, extent=now.position))

    def _waits(self, state: bytes, threads: int, seconds: float) -> list[tuple[OpenFile, int]]:
        """The files on which some of its threads are blocked. Their waits are booked."""
        tids = [self._pid] if state != b"R" else []
        if threads > 1:
            others = [tid for tid in map(int, os.listdir(f"/proc/{self._pid}/task")) if tid != self._pid]
            self._turn = (self._turn + _MOST_THREADS // 2) % max(len(others), 1)
            in_turn = itertools.chain(self._waiters[: _MOST_THREADS // 2], others[self._turn :], others)
            tids = list(dict.fromkeys([*tids, *itertools.islice(in_turn, _MOST_THREADS)]))
        awaited: list[tuple[OpenFile, int]] = []
        for tid in tids:
            with contextlib.suppress(OSError, ValueError, OverflowError):
                if not (wait := wait_of(self._pid, tid)):
                    continue
                if wait.descriptor is None:
                    file: OpenFile | None = OpenFile(sys.intern(wait.path), "", os.O_RDWR, 0)
                else:
                    file = self._descriptors.read(wait.descriptor)
                if file:
                    is_new = wait.descriptor is None
                    again = is_new and self._node.was_read_before(
                        self._process, file.path, self._looked_at - 1.5 * seconds
                    )
                    self._book(
                        file,
                        FileUse(
                            waited_seconds=seconds,
                            waits=1,
                            opens=is_new,
                            rereads=again and wait.direction == READ,
                            extent=max(wait.offset, file.position),
                        ),
                    )
                    self._waiters = [tid, *(each for each in self._waiters[:_MOST_THREADS] if each != tid)]
                # A helper thread may wait on a pipe all day.
                if wait.direction is not None and (file or tid == self._pid):
                    awaited.append((file or _PIPES, wait.direction))
        return awaited
