"""What Python's stacks say of a main thread that sleeps on a lock, which the kernel cannot tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from omnistat_lite.profiling.python import Frames

_THREADING = "/threading.py"


class Join(NamedTuple):
    """Whether a main thread waited for another thread. That holds until it has had another slice."""

    slices: int
    waits: bool


def waits_for_thread(stacks: Sequence[Frames]) -> bool:
    """The stacks of a main thread that waits are its own, or those of other threads in their place."""
    return any(frame.file.endswith(_THREADING) for stack in stacks for frame in (stack[0], stack[-1]))
