"""The copies of CUPTI on this machine, for a traced program that has none of its own."""

from __future__ import annotations

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping

_FILES = ("libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8")  # injection/finding.c has the same names
_ASK_VERSION = """
import ctypes, sys
version = ctypes.c_uint32()
ctypes.CDLL(sys.argv[1]).cuptiGetVersion(ctypes.byref(version))
print(version.value)
"""
_ASK_SECONDS = 10


def cupti_copies(program: str, environ: Mapping[str, str]) -> Iterator[str]:
    """Yields each release's copies, the newest first. A bare name stands for the one on the linker's path."""
    folders = list(_folders(program, environ))
    for file in _FILES:
        paths = (os.path.join(folder, file) for folder in folders)
        copies = {os.path.realpath(path): path for path in paths if os.path.isfile(path)}
        if not copies:
            yield file
            continue
        versions = {path: _version(path, environ) for path in (file, *copies.values())}
        if versions[file] is None:
            yield file  # if the program finds it there after all, then its own script has chosen it
        usable = {path: version for path, version in versions.items() if version is not None}
        yield from sorted(usable, key=usable.__getitem__, reverse=True)


def _version(path: str, environ: Mapping[str, str]) -> int | None:
    """Asks in a process of its own, since one process gets only one library of each name."""
    command = [sys.executable, "-I", "-S", "-c", _ASK_VERSION, path]
    try:
        return int(
            subprocess.check_output(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_ASK_SECONDS,
            )
        )
    except subprocess.CalledProcessError:
        return None
    except subprocess.TimeoutExpired:
        return 0


def _folders(program: str, environ: Mapping[str, str]) -> Iterator[str]:
    def prefix_of(name: str) -> str | None:
        path = shutil.which(name, path=environ.get("PATH"))
        return os.path.dirname(os.path.dirname(os.path.abspath(path))) if path else None

    packages = [os.path.abspath(each) for each in environ.get("PYTHONPATH", "").split(":") if each]
    user_base = environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    for prefix in filter(None, (prefix_of(program), prefix_of("python3"), user_base)):
        packages += sorted(glob.glob(f"{glob.escape(prefix)}/lib*/python*/*-packages"))
    for folder in packages:
        yield from (f"{folder}/nvidia/{wheel}/lib" for wheel in ("cuda_cupti", "cu13"))
    named = (environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"))
    for toolkit in filter(None, (*named, prefix_of("nvcc"), "/usr/local/cuda")):
        yield from (f"{toolkit}/{folder}" for folder in ("extras/CUPTI/lib64", "lib64", "lib"))
