"""Finds mpi4py's calls, which leave no frame in a Python stack, in the text of the line that makes them."""

from __future__ import annotations

import contextlib
import functools
import re

from omnistat_lite.journal.profile import Frame
from omnistat_lite.process import read_small
from omnistat_lite.profiling.python import Frames

MPI4PY = re.compile(r"MPI\.(\w+\.)?(cpython|abi3)")
_CALL = re.compile(
    rb"(?i)[^#]*(?:comm|world|req|mpi)\w*(?:\[[^]]*\])?\."
    rb"((?:all)?(?:reduce|gatherv?|toall[vw]?)|barrier|bcast|scatterv?|reduce_scatter|scan"
    rb"|[bs]?send|recv|sendrecv|probe|wait(?:all|any|some)?)\("
)
_MOST_BYTES = 1 << 18


def with_mpi_call(stack: Frames) -> Frames:
    name = _call_at(stack[-1].file, stack[-1].line) if stack[-1].is_own else None
    return (*stack, Frame(name, "mpi4py")) if name else stack


@functools.lru_cache(256)
def _call_at(file: str, line: int) -> str | None:
    with contextlib.suppress(OSError, IndexError, ValueError):
        if file.startswith("/") and file.endswith(".py"):
            found = _CALL.match(read_small(file, _MOST_BYTES).splitlines()[line - 1][:200])
            return f"MPI_{found[1].decode().capitalize()}" if found else None
    return None
