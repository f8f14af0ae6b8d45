"""Runs the user's command as if we were not there: its environment, streams, signals and exit status.

`run` waits in here for the whole job, so this imports next to nothing.
"""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import select
import signal
from collections.abc import Callable, Sequence

from omnistat_lite.errors import tell
from omnistat_lite.signals import NOTICES, STOP_SIGNALS, WITNESS, WITNESS_VARIABLE

TYPE_CHECKING = False  # a small memory limit leaves no room for `typing` and all that it imports
if TYPE_CHECKING:
    from typing import NoReturn

_PASSED_ON = {
    *NOTICES,
    signal.SIGURG,
    signal.SIGVTALRM,
    signal.SIGPWR,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_WITNESS_SECONDS = 0.1
_NOTICE_SECONDS = 0.3


def _read(path: str | int) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


class _Witness:
    """A sibling of the application. A signal that reaches it too was sent to the whole job.

    The application then has that signal already, and a second one can cut its checkpoint short.
    It is a `cat` with those signals blocked, which ends when its input does. /proc shows what it was sent.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._start()

    def _start(self) -> None:
        its_input, self._lifeline = os.pipe()
        streams = [(os.POSIX_SPAWN_DUP2, its_input, 0), (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        environ = {**os.environ, WITNESS_VARIABLE: "1"}
        self.pid = os.posix_spawn(WITNESS, [WITNESS], environ, file_actions=streams)
        os.close(its_input)

    def _pending(self, pid: int) -> set[int]:
        mask = int(_read(f"/proc/{pid}/status").partition(b"ShdPnd:")[2][:17] or b"0", 16)
        return {number for number in _PASSED_ON if mask >> (number - 1) & 1}

    def saw(self, number: int) -> bool:
        for _ in range(10):
            if number in self._seen:
                break
            if number in self._pending(self.pid):  # it stays pending, so another witness takes over
                old, lifeline = self.pid, self._lifeline
                self._start()
                self._seen |= self._pending(old)
                os.close(lifeline)
            else:
                select.select([], [], [], _WITNESS_SECONDS / 10)
        seen = number in self._seen
        self._seen.discard(number)
        return seen

    def dismiss(self) -> None:
        os.close(self._lifeline)
        with contextlib.suppress(OSError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:  # or it is reaped, and its pid no longer ours
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


class Application:
    """The user's command under `run`.

    From its making on, signals are held back, so that none is lost while monitoring starts.
    """

    def __init__(self, handed_over: str | None = None) -> None:
        """`handed_over` is what `handover` returned before an exec."""
        self.environ = _original_environment()
        self._ignored = {number for number in _PASSED_ON if signal.getsignal(number) is signal.SIG_IGN}
        self._children_ignored = signal.signal(signal.SIGCHLD, signal.SIG_DFL) is signal.SIG_IGN
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        if handed_over:
            flag, *blocked = map(int, handed_over.split())
            self._children_ignored, self._mask = bool(flag), set(blocked)
        self.on_notice: Callable[[int], None] = lambda number: (
            None
        )  # the job was told to end, or warned of it
        self.status = 0  # negative: the signal that killed it
        self.peak_bytes: int | None = None

    def handover(self) -> str:
        return " ".join(str(int(each)) for each in (self._children_ignored, *self._mask))

    @property
    def exit_code(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    def become(self, command: Sequence[str]) -> NoReturn:
        """Replace this process with the command."""
        for number in {signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ} - self._ignored:
            signal.signal(number, signal.SIG_DFL)
        if self._children_ignored:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        try:
            try:
                os.execvpe(command[0], list(command), self.environ)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # Only a shell can start a script that has no #! line.
                os.execve("/bin/sh", ["/bin/sh", "-c", '"$0" "$@"', *command], self.environ)
        except (OSError, ValueError) as error:
            missing = getattr(error, "errno", errno.ENOENT) == errno.ENOENT
            tell(f"{command[0]}: {'command not found' if missing else getattr(error, 'strerror', '')}")
            os._exit(127 if missing else 126)

    def run(self, command: Sequence[str]) -> None:
        witness = None
        with contextlib.suppress(OSError):
            witness = _Witness()
        # Without us, these would have ended the command before it could do anything.
        if fatal := (signal.sigpending() & set(STOP_SIGNALS)) - self._ignored - self._mask:
            self.status = -min(fatal)
            self.take_signals()
            if witness:
                witness.dismiss()
            return
        child = 0
        with contextlib.suppress(OSError):  # with no process to spare, the command gets this one
            child = os.fork()
        if not child:
            self.become(command)
        peak_kib = self._wait(child, witness)
        if witness:
            witness.dismiss()
        # A child's peak starts from that of the process it was forked from. getrusage's own figure
        # would include the program that this process was before exec.
        own = _read("/proc/self/status").partition(b"VmHWM:")[2].split(None, 1)
        self.peak_bytes = 1024 * peak_kib if own and peak_kib > 1.1 * int(own[0]) else None

    def _wait(self, child: int, witness: _Witness | None) -> int:
        last = None
        while True:
            got = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
            if got.si_signo != signal.SIGCHLD:
                self._note(last := got.si_signo)
                if not _has_it_already(child, got, witness):
                    with contextlib.suppress(OSError):
                        os.kill(child, got.si_signo)
                continue
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    self.status = os.waitstatus_to_exitcode(ended[1])
                    # A scheduler signals one process after another, and may not have come to us yet.
                    if self.exit_code == 128 + signal.SIGTERM and last != signal.SIGTERM:
                        self.take_signals(_NOTICE_SECONDS, [signal.SIGTERM])
                    self.take_signals()
                    return ended[2].ru_maxrss

    def _note(self, number: int) -> None:
        if number in NOTICES and number not in self._ignored:
            self.on_notice(int(number))

    def take_signals(
        self, seconds: float = 0, numbers: Sequence[int] = (*NOTICES, signal.SIGCHLD)
    ) -> set[int]:
        """Take the signals that have come, now that there is no application to pass them to."""
        fresh = set()
        while got := signal.sigtimedwait(set(numbers) - self._ignored, seconds):
            self._note(got.si_signo)
            fresh.add(got.si_signo)
            seconds = 0
        return fresh

    def exit_alike(self) -> NoReturn:
        """End as the application did.

        A caller can tell an exit from a death by signal, and a shell acts on the difference.
        """
        if self.status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours must not replace the application's
            with contextlib.suppress(OSError):
                signal.signal(-self.status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-self.status])
            os.kill(os.getpid(), -self.status)
        os._exit(self.exit_code)


def _has_it_already(child: int, got: signal.struct_siginfo, witness: _Witness | None) -> bool:
    with contextlib.suppress(OSError):
        # A signal to our process group misses an application that has left it. SLURM's reach every process.
        if witness and witness.saw(got.si_signo):
            return os.getpgid(child) == os.getpgrp() or _read(f"/proc/{got.si_pid}/comm") == b"slurmstepd\n"
    return False


def _original_environment() -> dict[bytes, bytes]:
    """The environment as it was before our starter script and Python changed it."""
    descriptor = os.environ.pop("OMNISTAT_LITE_ENVIRON_FD", None)
    entries = _read(int(descriptor) if descriptor else "/proc/self/environ").split(b"\0")
    return (
        dict(entry.partition(b"=")[::2] for entry in entries if b"=" in entry[1:])
        if entries[1:]
        else dict(os.environb)
    )
