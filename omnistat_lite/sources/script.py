"""One run of a user's program, which leaves no process behind."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
from collections.abc import Mapping

from omnistat_lite.process import tied_to_us
from omnistat_lite.signals import NOTICES
from omnistat_lite.sources.base import Unavailable

MAX_OUTPUT_BYTES = 1 << 20
# If we are killed, the kernel ends only our own child. This leader of the script's process group then sees
# its input end, and takes the script's children with it.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")


def _lead_group() -> None:
    os.setpgid(0, 0)
    for number in NOTICES:
        signal.signal(number, signal.SIG_IGN)


class ScriptRun:
    """One run of the user's script. One thread calls `finish`, and any other may call `kill`."""

    def __init__(self, command: list[str], folder: str | None, environ: Mapping[str, str]) -> None:
        self._command, self._folder, self._environ = command, folder, environ
        self._lock = threading.Lock()
        self._unreaped: list[int] = []  # only these ids are sure to be ours still
        self._killed = False
        self.over = False

    def finish(self) -> tuple[int, bytes]:
        """The exit status and the output."""
        try:
            with contextlib.ExitStack() as stack:
                guard = self._start_guard()
                self._adopt(stack, guard)
                script = self._start_script(guard.pid)
                self._adopt(stack, script)
                output = self._read(script)
            if self._killed:
                raise Unavailable("the script was still running when the collector stopped")
            return script.returncode, output
        finally:
            self.over = True

    def kill(self) -> None:
        self._killed = True
        self._kill_groups()

    def _kill_groups(self, forget: bool = False) -> None:
        with self._lock:
            for pid in self._unreaped:
                for send in (os.killpg, os.kill):  # the script may have made a group of its own
                    with contextlib.suppress(OSError):
                        send(pid, signal.SIGKILL)
            if forget:
                self._unreaped.clear()

    def _adopt(self, stack: contextlib.ExitStack, process: subprocess.Popen[bytes]) -> None:
        stack.enter_context(process)
        stack.callback(self._kill_groups, forget=True)
        with self._lock:
            self._unreaped.append(process.pid)

    def _start_guard(self) -> subprocess.Popen[bytes]:
        null = subprocess.DEVNULL
        return subprocess.Popen(
            _GUARD, stdin=subprocess.PIPE, stdout=null, stderr=null, preexec_fn=_lead_group
        )

    def _start_script(self, group: int) -> subprocess.Popen[bytes]:
        tie = tied_to_us()

        def prepare() -> None:
            os.setpgid(0, group)
            tie()
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

        return subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._folder,
            env=self._environ,
            preexec_fn=prepare,
        )

    def _read(self, script: subprocess.Popen[bytes]) -> bytes:
        """The script's output until it exits. A child of its own may hold the pipe open for longer."""
        assert script.stdout
        output = bytearray()
        pipes, pause = [script.stdout], 0.05
        while not self._killed:
            exited = os.waitid(os.P_PID, script.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if select.select(pipes, [], [], 0 if exited else pause)[0]:
                chunk = os.read(script.stdout.fileno(), 65536)
                output += chunk
                if len(output) > MAX_OUTPUT_BYTES:
                    raise Unavailable(f"the script printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
                if not chunk:
                    pipes, pause = [], 0.001
            elif exited:
                break
            else:
                pause = min(2 * pause, 0.05)
        return bytes(output)
