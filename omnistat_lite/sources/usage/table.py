"""The process table: which processes on this node are the job's, and which are ours."""

from __future__ import annotations

import enum
import operator
import os
import re
import resource
import sys
from collections import deque
from dataclasses import dataclass

from omnistat_lite.cgroup import groups_of
from omnistat_lite.files import Folder
from omnistat_lite.process import (
    BOOT_FILE,
    Stat,
    newest_thread,
    parse_stat,
    read_environ,
    read_small,
    read_stat,
    read_strings,
    uptime,
)
from omnistat_lite.signals import WITNESS, WITNESS_VARIABLE
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage.naming import is_launcher, rank_in, script_in
from omnistat_lite.sources.usage.new_pids import NewPids

_AFFINITY = re.compile(rb"Cpus_allowed:\s*([0-9a-f][0-9a-f,]*)")
_RESIDENT = re.compile(rb"\n(VmHWM|RssAnon|RssFile|RssShmem|VmPTE|VmSwap|HugetlbPages):\s*(\d+)")
_SETTLING_SECONDS = 3.0  # a scheduler's new task takes its user and environment a moment after its pid
_WRAPPERS = (b"run", b"trace", b"supervisor.waiter")


class Role(enum.IntEnum):
    """Whose a process is."""

    JOB = enum.auto()
    TOOL = enum.auto()
    RUN = enum.auto()  # ours, but its children are the job's
    DAEMON = enum.auto()  # the scheduler's, but its children are the job's


@dataclass(eq=False)
class Process:
    """One row of the process table."""

    stat: Stat
    role: Role
    ours_by_descent: bool = False
    stat_line: bytes = b""  # as last read
    io_table: bytes = b""
    read_at: float = 0
    at_work: bool = True  # between the last two readings
    in_exec: bool = False  # it has its new name, but no arguments or environment yet
    # Bytes through read and write calls, and then from and to storage, and then the numbers of those calls.
    # Reaped children's are included.
    io: tuple[int, ...] = (0,) * 6
    # Resident bytes
    anonymous: int = 0
    shared: int = 0
    mapped: int = 0
    peak: int = 0  # without mapped files
    whole_peak: int = 0
    most_mapped: int = 0
    # Bytes that it holds beyond those
    huge: int = 0
    swapped: int = 0
    page_tables: int = 0
    recent_cores: float = 0
    affinity: int = 0  # a bit for each hardware thread that it may run on
    step: str | None = None
    step_name: str | None = None
    rank: int | None = None
    rank_variable: bytes = b""
    script: str | None = None  # of a Python program
    spawned: bool = False  # by Python's multiprocessing


def _our_role(arguments: list[bytes]) -> Role | None:
    """The role of a command of this very installation that the job has called. Its name proves nothing."""
    if arguments[:2] != [os.fsencode(sys.executable), b"-I"]:
        return None
    file, word, *_ = *(each for each in arguments[2:5] if each != b"-S"), b"", b""
    if file != os.fsencode(BOOT_FILE) and not file.endswith(b"/omnistat-lite-main"):
        return None
    return Role.RUN if word in _WRAPPERS else Role.TOOL


class ProcessTable:
    """The node's processes, and whose each one is.

    A process is the job's by descent, cgroup or environment, and then stays so until it ends.
    """

    def __init__(self, context: Context, job_groups: dict[str, os.PathLike[str]]) -> None:
        self._job_groups = job_groups
        self._tasks = context.tasks
        self._proc = context.proc
        marks = context.job.process_marks if context.job else {}
        self._marks = {
            os.fsencode(f"{name}={value.replace('{node}', context.node)}") for name, value in marks.items()
        }
        self.processes: dict[int, Process] = {}  # parents before their children
        self.lately_ended: deque[int] = deque(maxlen=1000)
        self.strangers: set[int] = set()
        self.io_readable = os.path.exists(self._proc / "self/io")
        self._unsettled: set[int] = set()  # seen, but neither in the table nor strangers yet
        self._new_pids = NewPids(context.proc)
        self._files: dict[int, Folder] = {}
        # Open files may take half our descriptors, and select() needs low numbers free.
        self._max_kept = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024) // 2
        self._turn = 0

    def read_known(self, most: int | None, ours_too: bool) -> tuple[list[Process], list[Process]]:
        """Read the known processes, and return those whose figures changed and those that have ended.

        Each is asked for its I/O, which also shows that it lives. In turn, `most` are read whole.
        """
        now, changed, ended, count = uptime(), [], [], len(self.processes) or 1
        # Parents first: a child that is read alive is then not yet in its parent's totals.
        for place, process in enumerate(self.processes.values()):
            if ours_too or not process.ours_by_descent:
                whole = most is None or process.role is not Role.JOB or (place - self._turn) % count < most
                try:
                    if self._read(process, now, whole):
                        changed.append(process)
                except OSError:
                    ended.append(process)
        self._turn = (self._turn + (most or 0)) % count
        for process in ended:
            del self.processes[process.stat.pid], self._files[process.stat.pid]
            self.lately_ended.append(process.stat.pid)
        return changed, ended

    def _read(self, process: Process, now: float, whole: bool) -> bool:
        """Whether anything changed. Raises OSError if it has ended."""
        files, before = self._files[process.stat.pid], process.stat
        did_io = self._read_io(process, files) if process.role is Role.JOB else None
        if not whole and did_io is not None:
            return did_io
        # The line counts page faults too, so while it stands, so does the memory.
        line = files.read("stat")
        if changed := line != process.stat_line:
            stat = parse_stat(before.pid, line)
            if not stat or stat.started != before.started:
                raise ProcessLookupError
            process.stat, process.stat_line = stat, line
            if process.in_exec or (stat.forked, stat.name) != (before.forked, before.name):
                self._identify(process)
            self._read_details(process, files)
        if now - process.read_at >= 0.04:  # less is mostly rounding
            process.recent_cores = (process.stat.cpu_seconds - before.cpu_seconds) / (now - process.read_at)
            process.at_work = changed
        process.read_at, process.at_work = now, process.at_work or changed
        return changed or bool(did_io)

    def _read_details(self, process: Process, files: Folder) -> None:
        if process.role is Role.DAEMON:
            return
        if not process.ours_by_descent and process.role is not Role.JOB:
            self._read_io(process, files)  # it passes to a parent that is the job's
        try:
            status = files.read("status")
            if b"VmHWM" not in status and b"(zombie)" in status and process.stat.state != "Z":
                status = read_small(f"{newest_thread(process.stat.pid, self._proc)}/status")
        except OSError:
            return  # it is ending, and its last figures stand
        kibibytes = dict(_RESIDENT.findall(status))
        process.anonymous, process.shared, process.mapped, peak = (
            1024 * int(kibibytes.get(key, 0)) for key in (b"RssAnon", b"RssShmem", b"RssFile", b"VmHWM")
        )
        # The kernel's peak includes mapped files. It starts anew with each program.
        process.most_mapped = max(process.most_mapped if peak >= process.whole_peak else 0, process.mapped)
        process.whole_peak, process.peak = (
            peak,
            max(peak - process.most_mapped, process.anonymous + process.shared),
        )
        process.huge, process.swapped, process.page_tables = (
            1024 * int(kibibytes.get(key, 0)) for key in (b"HugetlbPages", b"VmSwap", b"VmPTE")
        )
        if process.stat.state == "R" and (mask := _AFFINITY.search(status)):
            process.affinity = int(mask[1].replace(b",", b""), 16)

    def _read_io(self, process: Process, files: Folder) -> bool | None:
        """Whether it changed. None if it cannot be read: the process has ended, or made itself private."""
        try:
            table = files.read("io", keep=len(self._files) < 0.6 * self._max_kept)
            if table == process.io_table:
                return False
            io = _io(table)
            if process.role is Role.RUN:  # only its children's I/O is the job's
                io = tuple(map(operator.sub, io, _io(files.read(f"task/{process.stat.pid}/io"))))
        except OSError:
            return None
        process.io, process.io_table = io, table
        return True

    def admit_new(self) -> list[Process]:
        """Add the processes that have begun, and return them."""
        pids, whole = self._new_pids.since_last()
        if whole:
            self.strangers &= pids
        pids, self._unsettled, known = pids | self._unsettled, set(), len(self.processes)
        unknown = (pids - self.strangers).difference(self.processes)
        if not unknown:
            return []
        stats = filter(None, [read_stat(pid, self._proc) for pid in unknown])
        for stat in sorted(stats, key=lambda stat: (stat.started, stat.pid)):
            if stat.pid not in self.processes:
                self._consider(stat)
        return list(self.processes.values())[known:]

    def _consider(self, stat: Stat) -> None:
        parent = self.processes.get(stat.parent)
        if stat.pid == os.getpid() or stat.pid in self._tasks.ours or (parent and parent.role is Role.TOOL):
            self._admit(Process(stat, Role.TOOL, ours_by_descent=True))
        elif parent or stat.pid == self._tasks.root:
            self._admit(Process(stat, Role.JOB))
        elif self._belongs(stat):
            # A step's daemon ends up with the totals of the tasks that end between two scans.
            daemon = read_stat(stat.parent, self._proc)
            if daemon and self._tasks.is_daemon(daemon, read_strings(daemon.pid, "cmdline", self._proc)):
                self._admit(Process(daemon, Role.DAEMON))
            self._admit(Process(stat, Role.JOB))
        else:
            # When the pids come round, a child can be considered before its parent.
            may_change = self._marks or stat.parent > stat.pid
            settling = may_change and 0 <= uptime() - stat.started < _SETTLING_SECONDS
            (self._unsettled if settling else self.strangers).add(stat.pid)

    def _belongs(self, stat: Stat) -> bool:
        groups = groups_of(self._proc, stat.pid) if self._job_groups else {}
        if any(
            groups[name].is_relative_to(path) for name, path in self._job_groups.items() if name in groups
        ):
            return True
        if self._marks and self._marks.issubset(read_strings(stat.pid, "environ", self._proc)):
            return True
        return self._tasks.is_unmarked_task(stat)

    def _admit(self, process: Process) -> None:
        pid, process.read_at = process.stat.pid, uptime()
        self._files[pid] = files = Folder(f"{self._proc}/{pid}", keep=len(self._files) < self._max_kept / 8)
        self.processes[pid] = process
        process.recent_cores = process.stat.cpu_seconds / max(process.read_at - process.stat.started, 0.04)
        self._identify(process)
        self._read_details(process, files)
        if process.role is Role.JOB:
            self._read_io(process, files)

    def _identify(self, process: Process) -> None:
        """Tell whose a process is by its arguments and environment, which each exec replaces."""
        if process.ours_by_descent:
            return
        arguments = read_strings(process.stat.pid, "cmdline", self._proc)
        process.in_exec, parent = not arguments, self.processes.get(process.stat.parent)
        if self._tasks.is_daemon(process.stat, arguments) and process.stat.state != "Z":
            process.role = Role.DAEMON
        elif arguments:
            may_witness = parent and parent.role is Role.RUN and arguments == [WITNESS.encode()]
            is_witness = may_witness and WITNESS_VARIABLE in read_environ(process.stat.pid, self._proc)
            process.role = Role.TOOL if is_witness else _our_role(arguments) or Role.JOB
            if process.role is Role.JOB:
                self._name(process, arguments, parent)
        if process.step is not None or process.role is Role.DAEMON:
            return
        if parent and parent.role is not Role.DAEMON and parent.step is not None:
            process.step = parent.step
        elif step := self._tasks.step_of(process.stat):
            process.step, process.step_name = step
            if parent and parent.role is Role.DAEMON:
                parent.step = process.step

    def _name(self, process: Process, arguments: list[bytes], parent: Process | None) -> None:
        process.spawned = any(each.startswith(b"from multiprocessing") for each in arguments[1:6])
        if parent and (process.stat.forked or process.spawned) and parent.role is Role.JOB:
            process.rank, process.rank_variable = parent.rank, parent.rank_variable
            process.script = parent.script
            return
        process.rank, process.script = (
            None,
            script_in(arguments, os.fsencode(self._proc / f"{process.stat.pid}/cwd")),
        )
        if not is_launcher(process.stat.name):
            environ = read_strings(process.stat.pid, "environ", self._proc)
            process.rank, process.rank_variable = rank_in(environ)
        # Whoever gives a child a rank of its own is a launcher, though it may have been started as a task.
        given = process.rank, process.rank_variable
        while process.rank is not None and parent and parent.role is Role.JOB:
            if (parent.rank, parent.rank_variable) != given:
                parent.rank = None
            parent = self.processes.get(parent.stat.parent)


def _io(table: bytes) -> tuple[int, ...]:
    words = table.split()  # rchar: N wchar: N syscr: N syscw: N read_bytes: N write_bytes: N ...
    words += [b"0"] * (12 - len(words))
    return tuple([int(words[place]) for place in (1, 3, 9, 11, 5, 7)])
