"""Errors meant for the user: each message names the cause and the fix, and no traceback is shown."""

from __future__ import annotations

import contextlib
import os
import stat
import sys

STALLED_EXIT_CODE = 75  # EX_TEMPFAIL: it is worth trying again
_shared = False  # whether the job may have written to our standard error since we last did


class OmnistatError(Exception):
    """An error whose message is meant for the user."""

    exit_code = 1


class UsageError(OmnistatError):
    """A wrong flag, setting or query."""

    exit_code = 2


class StopRefused(UsageError):
    """The error that `--stop-on` was given where it cannot work. The job does not run without it."""


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def describe(error: BaseException) -> str:
    """One line on what went wrong, without Python's decorations where the message stands alone."""
    if isinstance(error, OmnistatError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def hold_standard_streams() -> None:
    """Fill the standard streams that are closed, or the next file that we open would take their place.

    A command still finds them closed.
    """
    for number in (0, 1, 2):
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, os.O_RDWR)


def line_break(descriptor: int, shared: bool) -> str:
    """What must be written there so that a new line begins.

    A file shows how it ends. A pipe or a terminal does not, so it gets a break if it is `shared` with a job.
    """
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            with open(
                f"/proc/self/fd/{descriptor}", "rb", buffering=0
            ) as file:  # ours may be for writing only
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                return "" if file.read(1) in (b"", b"\n") else "\n"
    return "\n" if shared else ""


def share_output() -> None:
    """Note that the job may have left a line of our standard error unfinished, as a progress bar does."""
    global _shared
    _shared = True


def typed_at_prompt() -> bool:
    """Whether this command was typed at a prompt, so that Enter has ended the line."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(2) == os.getpid() != os.getsid(0)
    return False


def share_output_with_script() -> None:
    """Call `share_output` if a script has called us that writes there too."""
    for number in (1, 2):
        with contextlib.suppress(OSError):
            if (
                os.path.samefile(f"/proc/{os.getppid()}/fd/{number}", "/proc/self/fd/2")
                and not typed_at_prompt()
            ):
                share_output()


def begin_line(text: str = "") -> None:
    """Write on a fresh line of our standard error. A closed or full one is no reason to fail a job."""
    global _shared
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(line_break(2, _shared) + text)
            sys.stderr.flush()
    _shared = False


def tell(message: str) -> None:
    """Say one line to the user."""
    begin_line(f"omnistat-lite: {printable(message)}\n")


def warn(message: str) -> None:
    tell(f"warning: {message}")
