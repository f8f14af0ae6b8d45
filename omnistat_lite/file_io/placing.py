"""Divides the bytes that the kernel counts for a process among its files.

A file whose position has advanced gets that many. The rest is an estimate, and goes only to files that were
seen at work again and again: opened, closed, rewound, changed or waited for.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence

from omnistat_lite.file_io.descriptors import Change, OpenFile
from omnistat_lite.file_io.waits import READ, WRITE
from omnistat_lite.journal.file_use import FileUse

_LEAST_SIGHTINGS, _KEPT_SIGHTINGS = 3, 24
_KEPT_LOOKS = 8  # for which bytes wait to be placed
_MOST_ENDS = 256

Book = Callable[[OpenFile, FileUse], None]


class _Unplaced:
    """One process's bytes in one direction that no position has explained."""

    def __init__(self) -> None:
        self.by_look: deque[float] = deque(maxlen=_KEPT_LOOKS)
        self.sightings: deque[tuple[int, OpenFile]] = deque(maxlen=_KEPT_SIGHTINGS)  # each with its look
        self.owed: dict[OpenFile, float] = {}  # to files that have not yet been seen often enough

    def take(self, wanted: float) -> float:
        """Takes as much of that as there is. A position may lag its bytes, if it was not read each time."""
        left = wanted
        for place in reversed(range(len(self.by_look))):
            part = min(left, self.by_look[place])
            self.by_look[place] -= part
            left -= part
        return wanted - left


class Placer:
    """The placing of one process's bytes."""

    def __init__(self, fold: Callable[[str], str], ends: dict[str, float], book: Book) -> None:
        """`ends` has how far each file's writing has been booked on this node, by any process."""
        self._fold, self._ends, self._book = fold, ends, book
        self._unplaced, self._look = (_Unplaced(), _Unplaced()), 0

    def place(
        self,
        moved: Sequence[float],
        changes: Sequence[Change],
        awaited: Sequence[tuple[OpenFile, int]],
        is_own: bool,
    ) -> None:
        """Takes one look's bytes. Unless they are `is_own`, some are those of children that have ended."""
        self._look += 1
        for unplaced, amount in zip(self._unplaced, moved):
            unplaced.by_look.append(amount)
        at_work = list(awaited)
        advances = []
        for before, now in changes:
            if before and now and now.position > before.position:
                advances.append((before.position, now, now.modified_ns != before.modified_ns))
            elif before and now and now.modified_ns != before.modified_ns:
                at_work.append((now, WRITE))
            elif file := now or before:
                # One that is open both ways and has not moved is likely to be mapped.
                if file.position or file.flags & os.O_ACCMODE != os.O_RDWR:
                    at_work.append((file, self._direction(file, file.position)))
                if not before and not file.flags & os.O_APPEND:
                    advances.append((0, file, False))
        # The smallest come first, since a seek may claim all that is left.
        for start, file, was_modified in sorted(advances, key=lambda each: each[1].position - each[0]):
            self._advance(start, file, was_modified)
        for unplaced in self._unplaced if not is_own else ():
            unplaced.by_look.clear()
        files: tuple[dict[str, OpenFile], ...] = {}, {}
        for file, direction in at_work:
            files[direction][file.path] = file
        for direction in (READ, WRITE):
            if files[direction]:
                self._estimate(direction, list(files[direction].values()))

    def finish(self) -> None:
        """Gives the last bytes of a process to the files that it was last seen to work on."""
        for direction, unplaced in enumerate(self._unplaced):
            last = max((look for look, _ in unplaced.sightings), default=-_KEPT_LOOKS)
            if last > self._look - _KEPT_LOOKS and any(unplaced.by_look):
                self._look = last
                self._estimate(direction, [file for look, file in unplaced.sightings if look == last])

    def _direction(self, file: OpenFile, amount: float) -> int:
        """A file that is open both ways, as all of Fortran's are, takes the way that fits its bytes best."""
        if (mode := file.flags & os.O_ACCMODE) != os.O_RDWR:
            return READ if mode == os.O_RDONLY else WRITE
        read, written = (each.by_look[-1] if each.by_look else 0 for each in self._unplaced)
        if amount and min(read, written) >= amount:
            return READ if read < written else WRITE
        return READ if read > written else WRITE

    def _advance(self, start: float, file: OpenFile, was_modified: bool) -> None:
        direction = WRITE if was_modified else self._direction(file, file.position - start)
        # Processes that have inherited a file share its position.
        if direction == WRITE and start < (end := self._ends.pop(file.path, 0)) <= file.position:
            start = end
        amount = self._unplaced[direction].take(file.position - start)
        if direction == WRITE:
            self._ends[file.path] = start + amount
            if len(self._ends) > _MOST_ENDS:
                del self._ends[next(iter(self._ends))]
        if amount:
            self._book(file, _use(file, direction, amount))

    def _estimate(self, direction: int, files: list[OpenFile]) -> None:
        unplaced = self._unplaced[direction]
        # What came before the first sighting is some other file's.
        waiting = list(unplaced.by_look)[0 if unplaced.sightings else -1 :]
        unplaced.by_look.clear()
        for file in files:
            unplaced.sightings.append((self._look, file))
            unplaced.owed[file] = unplaced.owed.get(file, 0) + sum(waiting) / len(files)
        if not any(unplaced.owed.values()):
            unplaced.owed.clear()
            return
        patterns = {path: self._fold(path) for path in {file.path for _, file in unplaced.sightings}}
        looks: dict[str, set[int]] = {pattern: set() for pattern in patterns.values()}
        for look, file in unplaced.sightings:
            looks[patterns[file.path]].add(look)
        for file, amount in list(unplaced.owed.items()):
            if file.path not in patterns:
                del unplaced.owed[file]
            elif len(looks[patterns[file.path]]) >= _LEAST_SIGHTINGS:
                self._book(file, _use(file, direction, amount)._replace(estimated_bytes=amount))
                del unplaced.owed[file]


def _use(file: OpenFile, direction: int, amount: float) -> FileUse:
    return FileUse(
        read_bytes=amount * (direction == READ),
        written_bytes=amount * (direction == WRITE),
        unbuffered_bytes=amount * bool(file.flags & os.O_DIRECT),
        synced_bytes=amount * bool(file.flags & os.O_DSYNC and direction == WRITE),
        extent=file.position,
    )
