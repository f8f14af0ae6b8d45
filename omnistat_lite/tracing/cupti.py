"""The library that traces NVIDIA's kernels: how it is built, where it lies, and what makes CUDA load it."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from omnistat_lite.config.places import program_folders
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.folder import replacing
from omnistat_lite.store.binary import cache_folder
from omnistat_lite.tracing.cupti_copies import cupti_copies

SOURCES = Path(__file__).with_name("injection")
FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"),
    *("-shared", "-fPIC", "-pthread", "-Wl,-z,nodelete"),
)
# Before glibc 2.34, these hold functions that are now in libc.
_LIBRARIES = ("-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0")
_INJECTION = "CUDA_INJECTION64_PATH"
_PROFILERS = ("nsys", "ncu", "nvprof", "compute-sanitizer", "cuda-gdb")
_BUILD_SECONDS = 120


def library_name() -> str:
    """The name of the library's file.

    Each version of the sources, and each kind of processor, has a file of its own.
    """
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))))
    return f"libomnistat-cupti-{digest.hexdigest()[:8]}-{os.uname().machine}.so"


def find_library(environ: Mapping[str, str]) -> Path | None:
    """The built library, from a site's installation or else from the user's cache."""
    prefixes = [*(Path(folder).parent for folder in program_folders()), Path(sys.prefix)]
    folders, name = [*(prefix / "lib" for prefix in prefixes), cache_folder(environ)], library_name()
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def build_library(folder: Path, environ: Mapping[str, str], more_flags: Sequence[str] = ()) -> Path:
    # A cluster's `cc` may be a wrapper that links MPI into everything.
    compiler = next(
        filter(None, (shutil.which(name, path=environ.get("PATH")) for name in ("gcc", "clang", "cc"))), None
    )
    if not compiler:
        raise OmnistatError("there is no C compiler. Put gcc or clang on the PATH")
    library = folder / library_name()
    folder.mkdir(parents=True, exist_ok=True)
    sources = map(str, sorted(SOURCES.glob("*.c")))
    try:
        with replacing(library) as draft:
            command = [compiler, *FLAGS, *more_flags, *sources, "-o", str(draft), *_LIBRARIES]
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=_BUILD_SECONDS)
    except subprocess.SubprocessError as error:
        said = (line for line in str(getattr(error, "stderr", "")).splitlines() if "error" in line)
        raise OmnistatError(f"{shlex.quote(compiler)} failed: {next(said, 'it gave no reason')}") from None
    return library


def injection_variables(collector: str, command: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that make CUDA load the library.

    `collector` is how the address of this node's collector begins.
    """
    other = environ.get(_INJECTION, "")
    if other and not os.path.basename(other).startswith("libomnistat-cupti-"):
        raise OmnistatError(f"{_INJECTION} already names another tool, {other}")
    if (program := os.path.basename(command[0])) in _PROFILERS:
        raise OmnistatError(f"{program} needs CUPTI for itself")
    if not (library := find_library(environ)):
        raise OmnistatError(
            "the library for NVIDIA's GPUs was not found. Run 'omnistat-lite doctor --install'"
        )
    try:
        ctypes.CDLL(str(library))  # the driver would pass over it in silence
    except OSError as error:
        raise OmnistatError(f"{error}. Remove it, and run 'omnistat-lite doctor --install' here") from None
    return {
        _INJECTION: str(library),
        "OMNISTAT_TRACE_COLLECTOR": collector,
        "OMNISTAT_TRACE_CUPTI_PATH": ":".join(cupti_copies(command[0], environ)),
    }
