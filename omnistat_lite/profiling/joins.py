"""What Python's stacks say of a main thread that sleeps on a lock, which the kernel cannot tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from omnistat_lite.journal.profile import Frame

THREAD_WAITS = ("/threading.py", "/concurrent/futures/_base.py")


class Join(NamedTuple):
    """Whether a main thread waited for another thread. That holds until it has had another slice."""

    slices: int
    waits: bool


def waits_for_thread(stacks: Sequence[Sequence[Frame]]) -> bool:
    return any(stack[-1].file.endswith(THREAD_WAITS) for stack in stacks)
