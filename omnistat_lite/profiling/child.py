"""A brief child process of the profiler, whose CPU time is paid for from the budget."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from omnistat_lite.profiling.threads import cpu_seconds_of


class Child:
    """One running command. `shared` is a descriptor that it inherits."""

    def __init__(
        self, command: Sequence[str], source: int, output: int, shared: int, environ: Mapping[str, str]
    ) -> None:
        self._cpu_seconds = 0.0
        self._process = subprocess.Popen(
            command, stdin=source, stdout=output, stderr=subprocess.DEVNULL, pass_fds=[shared], env=environ
        )

    @property
    def status(self) -> int | None:
        return self._process.returncode

    @property
    def cpu_seconds(self) -> float:
        return self._cpu_seconds if self.has_ended() else cpu_seconds_of(self._process.pid)

    def interrupt(self, number: int = signal.SIGINT) -> None:
        if not self.has_ended():
            os.kill(self._process.pid, number)

    def kill(self) -> None:
        self.interrupt(signal.SIGKILL)
        self.has_ended(0)

    def has_ended(self, options: int = os.WNOHANG) -> bool:
        if self._process.returncode is None:
            pid, status, usage = os.wait4(self._process.pid, options)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self._cpu_seconds = usage.ru_utime + usage.ru_stime
        return self._process.returncode is not None
