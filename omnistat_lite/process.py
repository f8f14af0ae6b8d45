"""Naming, starting and recognising processes, and keeping time steadily."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

BOOT_FILE = str(Path(__file__).with_name("_boot.py"))

_PR_SET_PDEATHSIG = 1
_PR_SET_THP_DISABLE = 41
_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_PF_FORKNOEXEC = 0x40
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Stat(NamedTuple):
    """One reading of /proc/PID/stat. `pid` and `started` together name a process for good."""

    pid: int
    name: str
    state: str
    parent: int
    forked: bool  # it has not called exec, so it began with its parent's memory
    cpu_seconds: float
    children_cpu_seconds: float  # of the children that it has reaped
    started: float  # seconds after boot
    faults: int = 0  # minor ones


def read_small(path: str | Path, limit: int = 16384) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def read_stat(pid: int, proc: str | Path = "/proc") -> Stat | None:
    try:
        return parse_stat(pid, read_small(f"{proc}/{pid}/stat"))
    except OSError:
        return None


def parse_stat(pid: int, line: bytes) -> Stat | None:
    try:
        head, _, tail = line.rpartition(b")")
        fields = tail.split(None, 20)
        # It is being reaped: its totals pass to its parent, and the line may show neither any longer.
        if fields[0] == b"X" or fields[17] == b"0":
            return None
        return Stat(
            pid,
            head.partition(b"(")[2].decode(errors="replace"),
            # A process whose main thread has ended shows as a zombie, although its other threads work on.
            "S" if fields[0] == b"Z" and int(fields[17]) > 1 else fields[0].decode(),
            int(fields[1]),
            bool(int(fields[6]) & _PF_FORKNOEXEC),
            (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND,
            (int(fields[13]) + int(fields[14])) / TICKS_PER_SECOND,
            int(fields[19]) / TICKS_PER_SECOND,
            int(fields[7]),
        )
    except (IndexError, ValueError):
        return None


def read_strings(pid: int, what: str, proc: str | Path = "/proc") -> list[bytes]:
    """A process's `cmdline` or `environ`; empty if it is gone or someone else's."""
    with contextlib.suppress(OSError):
        if text := Path(f"{proc}/{pid}/{what}").read_bytes():
            return text.split(b"\0")[:-1]
    with contextlib.suppress(OSError):
        return Path(newest_thread(pid, proc), what).read_bytes().split(b"\0")[:-1]
    return []


def newest_thread(pid: int, proc: str | Path = "/proc") -> str:
    """The folder of a process's newest thread, which shows its memory even when the main thread has ended."""
    tasks = f"{proc}/{pid}/task"
    return f"{tasks}/{(os.listdir(tasks) or [str(pid)])[-1]}"


def read_environ(pid: int, proc: str | Path = "/proc") -> dict[str, str]:
    return dict(os.fsdecode(entry).partition("=")[::2] for entry in read_strings(pid, "environ", proc))


def is_alive(pid: int, started: float) -> bool:
    stat = read_stat(pid)
    return stat is not None and stat.started == started and stat.state != "Z"


def ancestors() -> Iterator[Stat]:
    stat = read_stat(os.getppid())
    while stat:
        yield stat
        stat = read_stat(stat.parent)


def written_files(pid: int) -> list[str]:
    """The files that a process has open for writing alone."""
    paths = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mode & 0o600 == 0o200 and entry.is_file():
                    paths.append(os.readlink(entry.path))
    return paths


def pid_space() -> str:
    """A name for this space of pids. Two processes with the same answer mean the same by a pid."""
    try:
        boot = read_small("/proc/sys/kernel/random/boot_id").decode().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return os.uname().nodename


def short_hostname() -> str:
    return os.uname().nodename.split(".")[0]


def set_name(name: str, of: str = "self") -> None:
    with contextlib.suppress(OSError):
        Path(f"/proc/{of}/comm").write_text(name)


def our_command(module: str) -> list[str]:
    """The command that runs `main()` of one of our modules, whatever PATH and PYTHONPATH say."""
    return [sys.executable, "-I", BOOT_FILE, module]


def through_shell(command: Sequence[str]) -> list[str]:
    """The command as a shell runs it, since only a shell can start a script that has no #! line."""
    return ["/bin/sh", "-c", '"$0" "$@"', *command]


def _prctl() -> Callable[..., int]:
    import ctypes  # some Pythons are built without it, and can still draw a report

    return ctypes.CDLL(None).prctl


def refuse_huge_pages() -> None:
    """Keep huge pages from this process and all that it starts.

    The kernel may else give each thread's stack or heap 2 MiB.
    """
    _prctl()(_PR_SET_THP_DISABLE, 1, 0, 0, 0)


def share_one_heap() -> None:
    """Have all of this process's threads allocate from one heap, where glibc would give each its own."""
    import ctypes

    with contextlib.suppress(AttributeError):  # not every C library can
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def tied_to_us(number: int = signal.SIGKILL) -> Callable[[], None]:
    """A `preexec_fn` by which the kernel signals the child when the thread that started it ends."""
    prctl, parent = _prctl(), os.getpid()

    def tie() -> None:
        prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return tie


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that can be read once the process has ended. None before Linux 5.3."""
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):
        return None


def why_not_on(core: int | None, setting: str) -> str | None:
    """The warning for a core that the job does not hold. It may be another job's, so it is left alone."""
    if core is None or core in os.sched_getaffinity(0):
        return None
    return f"{setting} is ignored: core {core} is not one of this job's"


def adopt_orphans() -> None:
    _prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def within(seconds: float, work: Callable[[], T]) -> T:
    """Do what may block for good, such as touching a stalled file system, and give up in time."""
    results: list[T] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    in_background(attempt).join(seconds)
    if errors:
        raise errors[0]
    if not results:
        raise TimeoutError(0, f"no answer within {seconds:g} s")
    return results[0]


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    """Unix time that is set once and then runs on, so that a step of the system's clock changes nothing."""

    def __init__(self, now_ms: float | None = None) -> None:
        self.offset_ms = (time.time() * 1000 if now_ms is None else now_ms) - uptime() * 1000

    def at_ms(self, seconds_after_boot: float) -> int:
        return int(seconds_after_boot * 1000 + self.offset_ms)

    def now_ms(self) -> int:
        return self.at_ms(uptime())
