"""Python stacks, which py-spy reads from a process without stopping it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from typing import Any

from omnistat_lite.journal.profile import Frame
from omnistat_lite.profiling.threads import cpu_seconds_of

MAX_DEPTH = 48
_MAX_OUTPUT_BYTES = 2 << 20
_THREAD_WAITS = ("/threading.py", "/concurrent/futures/_base.py")
_MACHINERY = ("<frozen importlib", "<frozen runpy")

Frames = tuple[Frame, ...]


def find_py_spy() -> str | None:
    folders = [os.path.dirname(sys.executable), os.path.expanduser("~/.local/bin"), *os.get_exec_path()]
    paths = (os.path.join(folder, "py-spy") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


class Burst:
    """One run of py-spy on one process: a single look, or `hertz` a second.

    It ends by itself after twice `seconds`, should we die.
    """

    def __init__(self, py_spy: str, pid: int, hertz: int = 0, seconds: float = 0) -> None:
        self.frames = 0.0  # that py-spy had to read for each sample, over all threads
        self._cpu_seconds, self._hertz = 0.0, hertz
        self._output = os.memfd_create("stacks")
        command = [py_spy, "dump", "--json"]
        if hertz:
            command = [py_spy, "record", "--idle", "--format", "speedscope", "--rate", str(hertz)]
            command += ["--duration", str(int(2 * seconds) + 1), "--output", f"/proc/self/fd/{self._output}"]
        try:
            self._child = subprocess.Popen(
                [*command, "--nonblocking", "--full-filenames", "--pid", str(pid)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if hertz else self._output,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._output],
                env={},
            )
        except OSError:
            os.close(self._output)
            raise

    @property
    def cpu_seconds(self) -> float:
        return self._cpu_seconds if self.has_ended() else cpu_seconds_of(self._child.pid)

    def interrupt(self, number: int = signal.SIGINT) -> None:
        if not self.has_ended():
            os.kill(self._child.pid, number)

    def has_ended(self, options: int = os.WNOHANG) -> bool:
        if self._child.returncode is None:
            pid, status, usage = os.wait4(self._child.pid, options)
            if pid:
                self._child.returncode, self._cpu_seconds = status, usage.ru_utime + usage.ru_stime
        return self._child.returncode is not None

    def take(self) -> list[Frames]:
        """A stack for each of its samples, in order."""
        self.interrupt(signal.SIGKILL)
        self.has_ended(0)
        with open(self._output, "rb") as file, contextlib.suppress(ValueError, LookupError, TypeError):
            file.seek(0)
            threads = (_recorded if self._hertz else _dumped)(json.loads(file.read(_MAX_OUTPUT_BYTES)))
            stacks = stacks_in(threads)
            self.frames = sum(len(each) for thread in threads for each in thread) / max(len(stacks), 1)
            return stacks
        return []


def _frame(name: str, file: str | None, line: int | None) -> Frame:
    return Frame(name[:200], (file or "")[-400:], line or 0)


def _recorded(speedscope: Any) -> list[list[Frames]]:
    frames = [_frame(each["name"], each["file"], each["line"]) for each in speedscope["shared"]["frames"]]
    return [
        [tuple(frames[i] for i in each) for each in thread["samples"]] for thread in speedscope["profiles"]
    ]


def _dumped(threads: Any) -> list[list[Frames]]:
    return [
        [tuple(_frame(each["name"], each["filename"], each["line"]) for each in reversed(thread["frames"]))]
        for thread in threads
    ]


def stacks_in(threads: list[list[Frames]]) -> list[Frames]:
    """The main thread's stacks, or where that only waits for other threads, theirs in turn."""
    threads = [stacks for stacks in ([each for each in thread if each] for thread in threads) if stacks]
    if not threads:
        return []
    main = max(threads, key=lambda stacks: (not stacks[0][0].file.endswith(_THREAD_WAITS), len(stacks)))
    others = [each for each in threads if each is not main]
    chosen = []
    for place, stack in enumerate(main):
        if stack[-1].file.endswith(_THREAD_WAITS):
            meanwhile = (each[place * len(each) // len(main)] for each in others)
            working = [each for each in meanwhile if _works(each)]
            stack = working[place % len(working)] if working else stack
        chosen.append(_trimmed(stack))
    return chosen


def _works(stack: Frames) -> bool:
    return any(frame.is_own for frame in stack) and not stack[-1].file.endswith(_THREAD_WAITS)


def _trimmed(stack: Frames) -> Frames:
    """A forked worker still has the frames in which its parent started it."""
    starts = (i for i, frame in enumerate(stack) if frame.file.endswith("/multiprocessing/process.py"))
    start = next((i for i in starts if stack[i].function.endswith("_bootstrap")), 0)
    kept = [frame for frame in stack[start:] if not frame.file.startswith(_MACHINERY)] or [stack[-1]]
    if len(kept) > MAX_DEPTH:
        kept[MAX_DEPTH // 2 : 1 - MAX_DEPTH // 2] = [Frame("...")]
    return tuple(kept)
