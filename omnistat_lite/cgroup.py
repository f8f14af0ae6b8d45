"""Control groups of either version, and the memory limit that they put on this process."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from omnistat_lite.files import Folder, number_after, read_text

V2 = ""  # its line in /proc/PID/cgroup names no controller
SMALL_LIMIT_BYTES = 1 << 30  # up to here we hold as little as we can from the start
KILLED_FOR_MEMORY = "was killed for want of memory"  # ends the reason, wherever that befalls one of ours
_KERNEL_KEYS = (b"pagetables ", b"kernel_stack ", b"slab_unreclaimable ", b"sock ", b"percpu ", b"vmalloc ")
_OUR_KERNEL_BYTES = 4 << 20  # at most, for our processes and the scheduler's
_UNLIMITED_BYTES = 1 << 60  # v1 has no word for it


def groups_of(proc: Path, pid: int | str = "self") -> dict[str, PurePosixPath]:
    """A process's group under each controller."""
    rows = (line.split(":", 2) for line in (read_text(proc / f"{pid}/cgroup") or "").splitlines())
    return {name: PurePosixPath(row[2]) for row in rows if len(row) == 3 for name in row[1].split(",")}


class Group:
    """One group under one controller. Its files stay open."""

    def __init__(self, sys: Path, controller: str, path: PurePosixPath) -> None:
        self.is_v2 = controller == V2
        self._folder = Path(sys, "fs/cgroup", controller, *path.parts[1:])
        self._files = Folder(str(self._folder), keep=True)
        self._kills: dict[str, int] = {}  # by group, since a step's goes when the step ends
        self.mapped_bytes = 0  # of files, as of the last `memory_bytes`

    def read(self, name: str) -> bytes:
        """A file's content, which is empty if there is no such file."""
        try:
            return self._files.read(name)
        except OSError:
            return b""

    def has(self, name: str) -> bool:
        return name in self._files.kept or os.path.exists(self._folder / name)

    def number(self, name: str) -> int | None:
        text = self.read(name).strip()
        return int(text) if text.isdigit() and int(text) < _UNLIMITED_BYTES else None

    def memory_bytes(self) -> tuple[int, int] | None:
        """What its processes need, and the file cache that the kernel can take back from them."""
        keys = (
            (b"anon ", b"file ", b"shmem ")
            if self.is_v2
            else (b"total_rss ", b"total_cache ", b"total_shmem ")
        )
        table = self.read("memory.stat")
        anonymous, files, shared = (number_after(table, key) for key in keys)
        if anonymous is None or files is None or shared is None:
            return None
        # The kernel files shared memory under cache. It cannot take back what is locked, or its own tables.
        locked = max(
            (number_after(table, b"unevictable " if self.is_v2 else b"total_unevictable ") or 0)
            - anonymous
            - shared,
            0,
        )
        mapped = number_after(table, b"file_mapped " if self.is_v2 else b"total_mapped_file ") or 0
        self.mapped_bytes = max(mapped - shared - locked, 0)
        kernel = sum([number_after(table, key) or 0 for key in _KERNEL_KEYS]) if self.is_v2 else 0
        return anonymous + shared + locked + max(kernel - _OUR_KERNEL_BYTES, 0), max(
            files - shared - locked, 0
        )

    @functools.cached_property
    def _huge_files(self) -> list[str]:
        names = (path.name for path in self._folder.glob("hugetlb.*"))
        return [name for name in names if re.fullmatch(r"hugetlb\.\w+\.(current|usage_in_bytes)", name)]

    def huge_bytes(self) -> int:
        """The bytes of the group's huge pages.

        Where that controller is on, it also counts files of huge pages that no process has mapped.
        """
        return sum([self.number(name) or 0 for name in self._huge_files])

    def oom_kills(self) -> int | None:
        """The group's kills for want of memory.

        On v1 a kill counts only in the victim's own group, so those beneath this one are added.
        """
        if self.is_v2:
            return number_after(self.read("memory.events"), b"oom_kill ")
        for folder, _, _ in os.walk(self._folder):
            table = (read_text(Path(folder, "memory.oom_control")) or "").encode()
            if (kills := number_after(table, b"oom_kill ")) is not None:
                self._kills[folder] = kills
        return sum(self._kills.values()) if self._kills else None


def groups_around(controller: str, proc: Path = Path("/proc"), sys: Path = Path("/sys")) -> list[Group]:
    """This process's group and all those above it, outermost first."""
    own = groups_of(proc)
    controller = controller if controller in own else V2
    paths = [*reversed(own[controller].parents), own[controller]] if controller in own else []
    return [Group(sys, controller, path) for path in paths]


class MemoryLimit(NamedTuple):
    """The tightest limit that the kernel enforces on this process."""

    size: int
    group: Group

    @classmethod
    def find(cls, proc: Path = Path("/proc"), sys: Path = Path("/sys")) -> MemoryLimit | None:
        """The tightest limit, and of equal ones the outermost, which a job's steps all share."""
        limits = [
            cls(size, group)
            for group in groups_around("memory", proc, sys)
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
            if (size := group.number(name))
        ]
        return min(limits, key=lambda limit: limit.size, default=None)

    def headroom(self) -> int:
        return self.size - (self.group.memory_bytes() or (0, 0))[0]


class OomWatch:
    """Tells whether the kernel is what killed a process of ours."""

    def __init__(self, limit: MemoryLimit | None, kills: int | None = None) -> None:
        """`kills` is an earlier count to go on from."""
        self._limit = limit
        self.kills = self._count() if kills is None else kills
        self.explained = 0

    def _count(self) -> int:
        return (self._limit.group.oom_kills() or 0) if self._limit else 0

    def explains_a_kill(self) -> bool:
        """Whether the kernel has killed for memory since the last call.

        Ask once for each process that a SIGKILL ended unexpectedly.
        """
        explains = self._count() > self.kills
        self.kills, self.explained = self.kills + explains, self.explained + explains
        return explains
