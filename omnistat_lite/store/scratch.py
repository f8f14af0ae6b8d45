"""A private folder on this machine's own disk, for a VictoriaMetrics to work in."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import zlib
from pathlib import Path

from omnistat_lite.errors import OmnistatError
from omnistat_lite.process import is_alive, pid_space, read_stat

_MIN_FREE_BYTES = 128 << 20  # below 100 MB VictoriaMetrics refuses samples
_SHARED_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "panfs", "cifs", "wekafs", "dvs")


def temporary_folders() -> list[str]:
    """The temporary folders, best first.

    Sites often point TMPDIR at a shared file system, which then comes last.
    """
    named = [os.environ["TMPDIR"]] if os.path.isabs(os.environ.get("TMPDIR", "")) else []
    return sorted([*named, "/tmp", "/var/tmp", "/dev/shm"], key=_is_shared)


def _is_shared(path: str) -> bool:
    try:
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text(errors="replace").splitlines()]
    except OSError:
        return False
    above = [(len(point), kind) for point, kind in mounts if f"{path}/".startswith(point.rstrip("/") + "/")]
    return bool(above) and max(above)[1] in _SHARED_FILE_SYSTEMS


def make_scratch() -> Path:
    """A new scratch folder.

    Its name tells who made it, so those that killed processes left are removed here too.
    """
    stem, me = _stem(), read_stat(os.getpid())
    for parent in temporary_folders():
        with contextlib.suppress(OSError):
            _sweep(Path(parent), stem)
            if shutil.disk_usage(parent).free >= _MIN_FREE_BYTES:
                folder = Path(
                    tempfile.mkdtemp(prefix=f"{stem}-{os.getpid()}-{me.started if me else 0}-", dir=parent)
                )
                if _can_lock(folder):
                    return folder
                shutil.rmtree(folder)
    raise OmnistatError(
        "no temporary folder has 128 MiB free and working locks. Point TMPDIR at one that has."
    )


def _stem() -> str:
    return f"omnistat-lite-{zlib.crc32(pid_space().encode()):08x}"


def sweep() -> None:
    """Remove the folders whose makers have been killed."""
    for parent in temporary_folders():
        with contextlib.suppress(OSError):
            _sweep(Path(parent), _stem())


def _can_lock(folder: Path) -> bool:
    try:
        with (folder / "lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _sweep(parent: Path, stem: str) -> None:
    for folder in parent.glob(f"{stem}-*"):
        with contextlib.suppress(OSError, ValueError):
            pid, started = folder.name.split("-")[3:5]
            if folder.lstat().st_uid == os.geteuid() and not is_alive(int(pid), float(started)):
                shutil.rmtree(folder)  # which refuses a link
