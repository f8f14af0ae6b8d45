"""What this machine lets a user see of their own processes. A refusal is the site's policy, and stands."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from omnistat_lite.profiling import perf
from omnistat_lite.profiling.python import find_py_spy
from omnistat_lite.profiling.rings import most_rings

PYTHON_SOURCE, NATIVE_SOURCE = "python-stacks", "native-stacks"
_CAP_SYS_PTRACE = 1 << 19


def why_no_python(proc: Path = Path("/proc")) -> str | None:
    scope = _setting(proc / "sys/kernel/yama/ptrace_scope") or 0
    if scope >= 3 or (scope and not _may_trace_all(proc)):
        return f"this site does not let one process read another (kernel.yama.ptrace_scope is {scope})"
    return None if find_py_spy() else "py-spy is not installed"


def why_no_native(proc: Path = Path("/proc")) -> str | None:
    try:
        os.close(perf.open_event(perf.CPU_CLOCK, 0, 1))
    except OSError as error:
        level = _setting(proc / "sys/kernel/perf_event_paranoid")
        if isinstance(error, PermissionError) and level and level > 2:
            return f"this site forbids sampling (kernel.perf_event_paranoid is {level})"
        return f"this machine refuses perf_event_open ({error.strerror})"
    return why_no_rings()


def why_no_rings(pids: Iterable[int] = ()) -> str | None:
    return None if most_rings(pids) else "ulimit -l leaves no locked memory for the samples"


def has_counters() -> bool:
    with contextlib.suppress(OSError):
        os.close(perf.open_event(perf.INSTRUCTIONS, 0))
        return True
    return False


def _setting(path: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(path.read_text())
    return None


def _may_trace_all(proc: Path) -> bool:
    capabilities = re.search(rb"CapEff:\s*(\w+)", (proc / "self/status").read_bytes())
    return bool(capabilities and int(capabilities[1], 16) & _CAP_SYS_PTRACE)
