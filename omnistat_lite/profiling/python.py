"""Python stacks, which py-spy reads from a process without stopping it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
from typing import Any

from omnistat_lite.journal.profile import Frame
from omnistat_lite.profiling.callers import shortened
from omnistat_lite.profiling.child import Child

_MAX_OUTPUT_BYTES = 2 << 20
_MACHINERY = ("<frozen importlib", "<frozen runpy")
_THREAD_ID = re.compile(r"Thread (0x[0-9A-Fa-f]+|[0-9]+)")

Frames = tuple[Frame, ...]
# Each thread's stacks in order. From Python 3.11 on, the key is its id, and before that its pthread_t.
Threads = dict[int, list[Frames]]


def find_py_spy() -> str | None:
    folders = [os.path.dirname(sys.executable), os.path.expanduser("~/.local/bin"), *os.get_exec_path()]
    paths = (os.path.join(folder, "py-spy") for folder in folders if os.path.isabs(folder))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


class Burst(Child):
    """One run of py-spy on one process: a single look, or `hertz` a second.

    It ends by itself after twice `seconds`, should we die.
    """

    def __init__(
        self, py_spy: str, pid: int, hertz: int = 0, seconds: float = 0, idle_too: bool = True
    ) -> None:
        self.frames = 0.0  # that py-spy had to read for each sample, over all threads
        self.idle_too, self._hertz, self._output = idle_too or not hertz, hertz, os.memfd_create("stacks")
        command = [py_spy, "dump", "--json"]
        if hertz:
            command = [
                py_spy,
                "record",
                *["--idle"] * idle_too,
                "--format",
                "speedscope",
                "--rate",
                str(hertz),
            ]
            command += ["--duration", str(int(2 * seconds) + 1), "--output", f"/proc/self/fd/{self._output}"]
        command += ["--nonblocking", "--full-filenames", "--pid", str(pid)]
        try:
            super().__init__(
                command, subprocess.DEVNULL, subprocess.DEVNULL if hertz else self._output, self._output, {}
            )
        except OSError:
            os.close(self._output)
            raise

    def take(self) -> Threads:
        self.kill()
        with open(self._output, "rb") as file, contextlib.suppress(ValueError, LookupError, TypeError):
            file.seek(0)
            threads = (_recorded if self._hertz else _dumped)(json.loads(file.read(_MAX_OUTPUT_BYTES)))
            samples = max(map(len, threads.values()), default=1)
            self.frames = sum(len(each) for stacks in threads.values() for each in stacks) / max(samples, 1)
            kept = {key: [_trimmed(each) for each in stacks if each] for key, stacks in threads.items()}
            return {key: stacks for key, stacks in kept.items() if stacks}
        return {}


def _frame(name: str, file: str | None, line: int | None) -> Frame:
    return Frame(name[:200], (file or "")[-400:], line or 0)


def _recorded(speedscope: Any) -> Threads:
    frames = [_frame(each["name"], each["file"], each["line"]) for each in speedscope["shared"]["frames"]]
    return {
        int(named[1], 0): [tuple(frames[i] for i in each) for each in thread["samples"]]
        for thread in speedscope["profiles"]
        if (named := _THREAD_ID.match(thread["name"]))
    }


def _dumped(threads: Any) -> Threads:
    return {
        thread["os_thread_id"] or thread["thread_id"]: [
            tuple(_frame(each["name"], each["filename"], each["line"]) for each in reversed(thread["frames"]))
        ]
        for thread in threads
    }


def _trimmed(stack: Frames) -> Frames:
    """A forked worker still has the frames in which its parent started it."""
    starts = (i for i, frame in enumerate(stack) if frame.file.endswith("/multiprocessing/process.py"))
    start = next((i for i in starts if stack[i].function.endswith("_bootstrap")), 0)
    return shortened(
        [frame for frame in stack[start:] if not frame.file.startswith(_MACHINERY)] or [stack[-1]]
    )
