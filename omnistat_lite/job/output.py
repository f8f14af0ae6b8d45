"""The job's standard error, as the processes that run beside the job reach it."""

from __future__ import annotations

import contextlib
import os

from omnistat_lite.errors import line_break


def say(output: int | str, text: str) -> None:
    """Write to the job's standard error on a fresh line, and at once, so as not to mingle with its lines.

    `output` is a descriptor, or the path by which a pipe that we must not hold open is reached.
    """
    with contextlib.suppress(OSError):
        flags = os.O_WRONLY | os.O_NONBLOCK | os.O_APPEND
        descriptor = os.dup(output) if isinstance(output, int) else os.open(output, flags)
        with open(descriptor, "wb", buffering=0) as stream:
            stream.write((line_break(descriptor, shared=True) + text).encode(errors="replace"))
