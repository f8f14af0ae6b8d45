"""Turns the bytes of a log into lines of bounded length, without colours and without our own messages."""

from __future__ import annotations

import os
import re
import stat
from typing import BinaryIO

MAX_LINE_BYTES = 1200
_CONTROL = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_BREAKS = bytes.maketrans(b"\r\x08\0", b"\n\n\n")
# Each begins on a fresh line, behind srun's label if there is one, and goes on in indented ones.
_OURS = re.compile(rb"(?m)^( *\d+: )?omnistat-lite[:,] .*(\n(?(1) *\d+: )  .*)*")


def open_log(path: str) -> BinaryIO:
    """Raises OSError for all but a plain file. Reading a pipe or a terminal would take the job's text."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "it is not a plain file")
    return open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def tidy(data: bytes) -> bytes:
    """Ends a line wherever a progress bar has gone back to draw itself again."""
    data = _OURS.sub(b"", data) if b"omnistat-lite" in data else data
    return (_CONTROL.sub(b"", data) if b"\x1b" in data else data).translate(_BREAKS)


def decoded(line: bytes) -> str:
    """Keeps both ends of a very long line, since an error may be glued to anything."""
    half = MAX_LINE_BYTES // 2
    return (line if len(line) <= MAX_LINE_BYTES else line[:half] + b" ... " + line[-half:]).decode(
        errors="replace"
    )
