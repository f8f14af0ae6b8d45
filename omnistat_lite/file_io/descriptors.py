"""One process's open files and their positions, from /proc alone. No look reads more than a few of them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from omnistat_lite.mounts import is_local
from omnistat_lite.process import read_small

_MOST_LISTED, _MOST_NEW, _MOST_FILES, _MOST_OTHERS = 1024, 48, 24, 3  # descriptors in one look
_NO_FILE = re.compile(r"(?!/)|/dev/(?!shm/)|/proc/|/sys/|/memfd:")


class OpenFile(NamedTuple):
    """One reading of a descriptor."""

    path: str
    file_system: str
    flags: int
    position: int
    modified_ns: int = 0  # known only for a file that is being written on the node's own disk


class Change(NamedTuple):
    """A descriptor's last two readings. One that has no `before` was opened, and one with no `now` closed."""

    before: OpenFile | None
    now: OpenFile | None


def path_of(pid: int, descriptor: int) -> str | None:
    """The file that it is open on, or None for a pipe, a socket or a device. Raises OSError once closed."""
    path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return None if _NO_FILE.match(path) else path.removesuffix(" (deleted)")


class Descriptors:
    """The descriptors of one process, as they were last read."""

    def __init__(self, pid: int, is_new: bool, file_system: Callable[[int, int], str]) -> None:
        """`is_new` is for a process that began after we did. `file_system` names a process's mount."""
        self._pid, self._file_system = pid, file_system
        self._knows_all = is_new  # so that a descriptor that is not known has just been opened
        # Those that are read next come first.
        self._files: dict[int, OpenFile] = {}
        self._others: dict[int, None] = {}
        self._listing: Iterator[os.DirEntry[str]] | None = None

    def look(self, most_kept: int) -> list[Change]:
        """What has changed. Raises OSError if the process has ended, or has made itself private."""
        knew_all, changes = self._knows_all, []
        stirring: dict[int, OpenFile] = {}
        known = [*itertools.islice(self._files, _MOST_FILES), *itertools.islice(self._others, _MOST_OTHERS)]
        for number in [*known, *self._unknown()]:
            is_first = number not in self._files and number not in self._others
            before, _ = self._files.pop(number, None), self._others.pop(number, None)
            try:
                now = self.read(number)
            except FileNotFoundError:
                changes += [Change(before, None)] if before else []
                continue
            if not now:
                self._others[number] = None
            else:
                stirs = now != before and (before or knew_all or now.position)
                (stirring if stirs else self._files)[number] = now
            if before and now and before.path != now.path:
                changes += [Change(before, None), Change(None, now)]
            elif now != before and (knew_all or not is_first):
                changes.append(Change(before, now))
        # Half of each look goes to the files that stirred, and the rest to all files in turn.
        self._files = {
            **dict(itertools.islice(stirring.items(), _MOST_FILES // 2)),
            **self._files,
            **stirring,
        }
        for kept in (self._files, self._others):
            while len(kept) > most_kept:
                kept.popitem()
                self._knows_all = False
        return changes

    def sole_unmoved(self, mode: int) -> OpenFile | None:
        """The only file that can be read or written without a sign, if all descriptors are known."""
        files = {
            file.path: file
            for number, file in self._files.items()
            if number > 2 and not file.position and file.flags & os.O_ACCMODE in (mode, os.O_RDWR)
        }
        return next(iter(files.values())) if len(files) == 1 and self._knows_all else None

    def _unknown(self) -> list[int]:
        """The next descriptors that are not known. A long table is listed over many looks."""
        from_start, found = not self._listing, []
        self._listing = self._listing or os.scandir(f"/proc/{self._pid}/fd")
        for count, entry in enumerate(self._listing):
            if (number := int(entry.name)) not in self._files and number not in self._others:
                found.append(number)
            if len(found) >= _MOST_NEW or count >= _MOST_LISTED:
                self._knows_all = False
                return found
        self._listing, self._knows_all = None, from_start
        return found

    def read(self, number: int) -> OpenFile | None:
        if not (path := path_of(self._pid, number)):
            return None
        words = read_small(f"/proc/{self._pid}/fdinfo/{number}", 128).split()
        position, flags = int(words[1]), int(words[3], 8)
        # The number may have passed to another file meanwhile, and a folder's position is no count of bytes.
        if path_of(self._pid, number) != path or flags & (os.O_DIRECTORY | os.O_PATH):
            raise FileNotFoundError
        kind, modified_ns = self._file_system(self._pid, int(words[5])), 0
        if flags & os.O_ACCMODE != os.O_RDONLY and is_local(kind):
            modified_ns = os.stat(f"/proc/{self._pid}/fd/{number}").st_mtime_ns
        return OpenFile(path, kind, flags, position, modified_ns)
