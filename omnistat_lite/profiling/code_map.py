"""Where each process has its code, and the files that it came from."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import re
import time
from array import array
from collections.abc import Iterable

from omnistat_lite.libraries import INTERPRETER, is_runtime
from omnistat_lite.process import read_small, uptime
from omnistat_lite.profiling.unwinding import FIRST_SLOT, SLOT_BITS, VDSO

# Code, and the first page of a file, from which its addresses count
_MAPPING = re.compile(
    rb"(?m)^(\w+)-(\w+) (?:..(x). (\w+)|.... (0+)) (\S+ [1-9]\d*|00:00 0(?= +\[vdso)) +(.*)$"
)
# On these, a file that we hold open keeps nobody from deleting its folder, as it would on NFS.
_MAY_HOLD = re.compile(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (?:ext\d|xfs|btrfs|zfs|tmpfs|overlay|lustre|gpfs) ")
_INSTALLED = re.compile(r"/(usr|lib\w*)/|.*/(site|dist)-packages/|.*/lib/python")
_MOST_HELD = 32
_RECHECK_SECONDS = 0.5


class CodeFile:
    """One program or library, for as long as some process has it loaded."""

    __slots__ = ("_held", "has_lines", "inode", "memo", "path", "seen_at", "slot")
    held_in_all = 0

    def __init__(self, path: str, inode: int, slot: int) -> None:
        self.path, self.inode, self.slot, self.seen_at = path, inode, slot, time.time()
        self.memo = b""  # the names that have been found in it
        self.has_lines = True  # until its debug data has proved too much
        self._held: int | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def hold(self, seen_as: str) -> None:
        """Keeps the file within reach, should it be deleted or built anew."""
        with contextlib.suppress(OSError):
            if CodeFile.held_in_all < _MOST_HELD:
                self._held = os.open(seen_as, os.O_PATH)
                CodeFile.held_in_all += 1

    def __del__(self) -> None:
        if self._held is not None:
            os.close(self._held)
            CodeFile.held_in_all -= 1

    def paths(self, pid: int) -> list[str]:
        """The ways to it. The process may be in a container, and may have ended."""
        if self.path == VDSO:
            return [VDSO]
        held = [] if self._held is None else [f"/proc/{os.getpid()}/fd/{self._held}"]
        return [*held, f"/proc/{pid}/root{self.path}", f"/proc/{pid}/exe", self.path]


class CodeMap:
    """Where one process has its code."""

    def __init__(self, pid: int) -> None:
        self.pid, self.read_at = pid, uptime()
        self.starts, self.ends, self.shifts = array("Q"), array("Q"), array("Q")
        self.interpreter: CodeFile | None = None
        self.files: list[CodeFile] = []
        self.program: CodeFile | None = None
        self.stack_start = 0  # of its main thread, above which lie its arguments and environment

    def locate(self, address: int) -> tuple[CodeFile | None, int]:
        """The file at an address, and the same place in that file's slot. Generated code has no file."""
        place = bisect.bisect_right(self.starts, address) - 1
        if place < 0 or address >= self.ends[place]:
            return None, 0
        return self.files[place], address + self.shifts[place]

    def is_stale(self, addresses: Iterable[int]) -> bool:
        is_old = uptime() - self.read_at > _RECHECK_SECONDS
        return is_old and not all(self.locate(address)[0] for address in addresses)

    def find(self, kind: re.Pattern[str]) -> CodeFile | None:
        """The last file with such a name. So a library is preferred to the program that loads it."""
        return next((file for file in reversed(self.files) if kind.match(file.name)), None)


class CodeFiles:
    """The files of the living processes."""

    def __init__(self) -> None:
        self._files: dict[tuple[bytes, bytes], CodeFile] = {}  # by device and inode, and path
        self._slots = itertools.count(FIRST_SLOT)
        self._holdable = set[bytes]()
        with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
            self._holdable = {b"%02x:%02x" % (int(a), int(b)) for a, b in _MAY_HOLD.findall(mounts.read())}

    def keep_only(self, maps: Iterable[CodeMap]) -> None:
        """Forgets the other files, since a program that is built anew may get its old inode."""
        loaded = {file for code in maps for file in code.files}
        self._files = {key: file for key, file in self._files.items() if file in loaded}

    def map_of(self, pid: int) -> CodeMap:
        code, base, last = CodeMap(pid), 0, b""
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            program = os.readlink(b"/proc/%d/exe" % pid)
            code.stack_start = int(read_small(f"/proc/{pid}/stat").rpartition(b")")[2].split()[25])
            while lines := maps.readlines(1 << 16):
                for start, end, is_code, offset, _, identity, path in _MAPPING.findall(b"".join(lines)):
                    if identity != last:
                        base, last = int(start, 16) - int(offset or b"0", 16), identity
                    if is_code:
                        code.files.append(file := self._file(pid, identity, path))
                        code.starts.append(int(start, 16))
                        code.ends.append(int(end, 16))
                        code.shifts.append((file.slot << SLOT_BITS) - base)
                        code.program = file if path == program else code.program
        code.interpreter = code.find(INTERPRETER)
        return code

    def _file(self, pid: int, identity: bytes, path: bytes) -> CodeFile:
        key = identity, path.removesuffix(b" (deleted)")
        if not (file := self._files.get(key)):
            device, inode = identity.split()
            file = self._files[key] = CodeFile(os.fsdecode(key[1]), int(inode), next(self._slots))
            if device in self._holdable and not (_INSTALLED.match(file.path) or is_runtime(file.path)):
                file.hold(f"/proc/{pid}/root{file.path}")
        return file
