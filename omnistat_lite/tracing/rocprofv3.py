"""The rocprofv3 command line that an application runs under."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from omnistat_lite.errors import OmnistatError
from omnistat_lite.process import read_small, through_shell
from omnistat_lite.sources.gpu.amd.rocm import STANDARD_PARENT

_TRIAL_SECONDS = 30


def find_profiler(rocm_path: str | None) -> str:
    """The path of rocprofv3.

    That on the PATH comes first, since it belongs to the ROCm that the application uses.
    """
    roots = (os.environ.get("ROCM_PATH"), os.environ.get("ROCM_HOME"), rocm_path, STANDARD_PARENT / "rocm")
    folders = [*os.get_exec_path(), *(f"{root}/bin" for root in roots if root)]
    if found := shutil.which("rocprofv3", path=os.pathsep.join(folders)):
        return found
    raise OmnistatError("rocprofv3 was not found. Put ROCm's bin folder on the PATH")


def profiled(profiler: str, counters: Sequence[str], output: Path, command: Sequence[str]) -> list[str]:
    """The command under the profiler.

    It is tried on a command that does nothing, since the application can be started only once.
    """
    # Some releases would otherwise spool their records into the application's working folder, despite -d.
    spool = os.environ.get("ROCPROF_TMPDIR") or output.parent
    words = ["/usr/bin/env", f"ROCPROF_TMPDIR={spool}", profiler]
    words += ["--kernel-trace", *(("--pmc", *counters) if counters else ())]
    words += ["--output-format", "csv", "-d"]
    with tempfile.TemporaryDirectory(dir=output.parent) as trial, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.call(
                [*words, trial, "--", "/bin/true"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                timeout=_TRIAL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OmnistatError(f"{profiler} did not start within {_TRIAL_SECONDS} s") from None
        if status:
            errors.seek(max(errors.seek(0, 2) - 300, 0))
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OmnistatError(f"{profiler} fails with status {status}: {said or 'it gives no reason'}")
    with contextlib.suppress(OSError):
        if not read_small(shutil.which(command[0]) or "", 4).startswith((b"#!", b"\x7fELF")):
            command = through_shell(command)
    return [*words, str(output), "--", *command]
