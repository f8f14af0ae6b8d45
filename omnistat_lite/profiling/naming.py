"""Gathers copies of stacks and bare addresses, and has a child unwind and name them all at once."""

from __future__ import annotations

import contextlib
import marshal
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import NamedTuple

from omnistat_lite.journal.profile import Frame
from omnistat_lite.libraries import INTERPRETER, LIBDW, SYSTEM_LIBRARY, is_runtime
from omnistat_lite.process import BOOT_FILE, uptime
from omnistat_lite.profiling import unwinding
from omnistat_lite.profiling.child import Child
from omnistat_lite.profiling.code_map import CodeFile, CodeMap
from omnistat_lite.profiling.perf import StackCopy
from omnistat_lite.profiling.unwinding import SLOT_BITS, Answer, Copy, FileFacts, Names

NO_LIBDW = "elfutils' libdw is missing"
LACKING = "so compiled code shows only by its file, without functions, lines or MPI calls"
LEAST_ROOM_BYTES = 128 << 20  # of the job's memory limit, without which the child does not run
_LIBRARY = "libdw.so.1"
_PATIENCE_SECONDS, _LAST_PATIENCE_SECONDS = 20, 1.5
_CLOCKS_DIFFER_SECONDS = 1.0
_EVERY_FRAME = 1000


class Site(NamedTuple):
    """One address of a stack."""

    symbol: Frame  # its function, and the program or library
    lines: tuple[Frame, ...] = ()  # from the debug data, with the inlined functions last


_GENERATED = Site(Frame("code generated at run time"))


class Batch:
    """What is to be named by one child. The copies wait in memory, and are never stored."""

    def __init__(self) -> None:
        self.spooled = 0
        self._spool: int | None = None
        self._layouts: dict[CodeMap, int] = {}
        self._copies: list[Copy] = []
        self._addresses: set[int] = set()
        self._files: dict[int, CodeFile] = {}
        self._answer: Answer = [], {}, {}
        self._sites: dict[int, Site] = {}

    def __bool__(self) -> bool:
        return bool(self._copies or self._addresses)

    @property
    def copies(self) -> int:
        return len(self._copies)

    @property
    def spool(self) -> int:
        if self._spool is None:
            self._spool = os.memfd_create("stacks")
        return self._spool

    def _layout(self, code: CodeMap) -> int:
        return self._layouts.setdefault(code, len(self._layouts))

    def add_copy(self, code: CodeMap, copy: StackCopy, python_frames: int | None) -> int:
        """Returns the copy's number.

        In a Python program only the frames inside the interpreter matter, and `python_frames` says how many
        of those are worth a slow search for their names.
        """
        interpreter = None if python_frames is None else code.interpreter
        size = os.pwrite(self.spool, copy.stack, self.spooled)
        limits = (
            interpreter.slot if interpreter else 0,
            _EVERY_FRAME if python_frames is None else python_frames,
        )
        self._copies.append((self._layout(code), *copy[:3], self.spooled, size, *limits))
        self.spooled += size + -size % 8
        return len(self._copies) - 1

    def add_address(self, code: CodeMap, address: int) -> None:
        file, in_slot = code.locate(address)
        if file:
            self._layout(code)
            self._addresses.add(in_slot)

    def request(self) -> bytes:
        facts: dict[int, FileFacts] = {}
        for code in self._layouts:
            lives = os.path.exists(f"/proc/{code.pid}/exe")
            for file in code.files:
                if lives or file.slot not in facts:
                    self._files[file.slot] = file
                    # Once a program has ended, another may have been written in its place.
                    latest = math.inf if lives else file.seen_at + _CLOCKS_DIFFER_SECONDS
                    facts[file.slot] = (
                        file.paths(code.pid),
                        file.inode,
                        latest,
                        _lines_of(file, code),
                        file.memo,
                    )
        layouts = [(bytes(code.starts), bytes(code.ends), bytes(code.shifts)) for code in self._layouts]
        return marshal.dumps((facts, layouts, self._copies, list(self._addresses)))

    def take(self, answer: Answer, has_lines: bool) -> None:
        self._answer = answer
        for slot, memo in answer[2].items():
            self._files[slot].memo = memo
        for address in () if has_lines else answer[1]:
            self._files[address >> SLOT_BITS].has_lines = False

    def close(self) -> None:
        if self._spool is not None:
            os.close(self._spool)
        self._spool = None

    def stack(self, number: int) -> tuple[tuple[Site, ...], bool]:
        """Returns a copy's sites with the innermost first, and whether they reach the start of its thread."""
        chains = self._answer[0]
        addresses, is_whole = chains[number] if chains else ((), False)
        return tuple([self._site(self._files[each >> SLOT_BITS], each) for each in addresses]), is_whole

    def site_at(self, code: CodeMap, address: int) -> Site:
        file, in_slot = code.locate(address)
        return self._site(file, in_slot) if file else _GENERATED

    def _site(self, file: CodeFile, address: int) -> Site:
        return self._sites.get(address) or self._sites.setdefault(address, self._new_site(file, address))

    def _new_site(self, file: CodeFile, address: int) -> Site:
        names: Names = self._answer[1].get(address) or (("", "", 0),)
        function = names[0][0]
        if SYSTEM_LIBRARY.match(file.name):  # its functions have several names
            function = function.lstrip("_").removeprefix("libc_")
        return Site(Frame(function, file.path), tuple([Frame(*each) for each in names if each[2]]))


def _lines_of(file: CodeFile, code: CodeMap) -> int:
    """A library is the user's own if its source is here. Installed ones often have debug data too."""
    if not file.has_lines or is_runtime(file.path) or INTERPRETER.match(file.name):
        return unwinding.NO_LINES
    return unwinding.ALL_LINES if file is code.program else unwinding.LINES_WITH_SOURCE


class Namer:
    """Runs the children that name batches, for as long as the job has memory to spare."""

    def __init__(
        self,
        libdw: str | None,
        environ: Mapping[str, str],
        room: Callable[[], float] = lambda: math.inf,
        note: Callable[[str, str], None] = lambda source, reason: None,
        stopping: threading.Event | None = None,
    ) -> None:
        """`libdw` is the user's setting, and `room` tells how much of the job's memory limit is left."""
        prefixes = filter(None, (sys.prefix, environ.get("CONDA_PREFIX")))
        self._libraries = [libdw] if libdw else [_LIBRARY, *(f"{each}/lib/{_LIBRARY}" for each in prefixes)]
        self._environ = {name: environ[name] for name in ("LD_LIBRARY_PATH",) if name in environ}
        self._room, self._note = room, note
        self.has_libdw = True  # until a child has found that it has not
        self.has_run = False
        self._stopping = stopping or threading.Event()

    def can_name(self) -> bool:
        if self.has_libdw and self._room() < LEAST_ROOM_BYTES:
            self._note(
                LIBDW,
                f"less than {LEAST_ROOM_BYTES >> 20} MiB of the memory limit was left at times, {LACKING}",
            )
            return False
        return self.has_libdw

    def name(self, batch: Batch, search_seconds: float) -> Generator[float, None, float]:
        """Yields the seconds after which it wants to go on, and returns the child's CPU time.

        Up to `search_seconds` of that go into new names. The next child takes up those that are left.
        """
        with (
            contextlib.closing(batch),
            contextlib.suppress(OSError),
        ):  # the job may have used up its processes
            if (batch or not self.has_run) and self.can_name():
                return (yield from self._run(batch, search_seconds))
        return 0

    def _run(self, batch: Batch, search_seconds: float) -> Generator[float, None, float]:
        command = [sys.executable, "-I", "-S", BOOT_FILE, "profiling.unwinding.child"]
        command += [str(batch.spool), str(search_seconds), *self._libraries]
        with (
            open(os.memfd_create("request"), "w+b") as request,
            open(os.memfd_create("names"), "rb") as output,
        ):
            request.write(batch.request())
            request.seek(0)
            child = Child(command, request.fileno(), output.fileno(), batch.spool, self._environ)
            yield from self._waits(child)
            cut_short = not child.has_ended()
            child.kill()
            output.seek(0)
            answers: list[Answer] = []
            with contextlib.suppress(EOFError, ValueError, TypeError):
                while True:
                    answers = [*answers[-1:], marshal.load(output)]
        self.has_run = True
        if answers:
            batch.take(answers[-1], has_lines=len(answers) > 1 or cut_short)
        if child.status == unwinding.NO_LIBRARY:
            self.has_libdw = False
            self._note(LIBDW, f"{NO_LIBDW}, {LACKING}. 'omnistat-lite doctor' says how to get it")
        elif len(answers) < 2 and not cut_short:
            lacking = "source lines" if answers else "names"
            self._note(
                LIBDW, f"a program was too large for it, or damaged, so some stacks lack their {lacking}"
            )
        return child.cpu_seconds

    def _waits(self, child: Child) -> Iterator[float]:
        deadline, pause = uptime() + _PATIENCE_SECONDS, 0.02
        while not child.has_ended() and uptime() < deadline and self.can_name():
            if self._stopping.is_set():  # the profiler makes no more pauses
                deadline = min(deadline, uptime() + _LAST_PATIENCE_SECONDS)
                time.sleep(0.005)
            yield (pause := min(1.5 * pause, 0.1))


def has_libdw(libdw: str | None, environ: Mapping[str, str]) -> bool:
    namer = Namer(libdw, environ)
    for pause in namer.name(Batch(), 0):
        time.sleep(pause)
    return namer.has_libdw
