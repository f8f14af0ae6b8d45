"""Finds the disks that a failed job has left full. On a full one, its log cannot even say so."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from omnistat_lite.job.facts import Job
from omnistat_lite.logs.record import Record

_LEAST_BYTES, _LEAST_SHARE = 1 << 20, 0.01


def full_disks(job: Job, record: Record, data: Path) -> list[str]:
    """Names each by the first of the job's folders that lies on it."""
    folders = {
        "the working folder": job.working_folder,
        "the output": record.logs and os.path.dirname(record.logs[0].path),
        "the data folder": data,
        "the temporary folder": os.environ.get("TMPDIR", "/tmp"),
        "/dev/shm": "/dev/shm",
    }
    full: dict[int, str] = {}
    for name, path in folders.items():
        with contextlib.suppress(OSError):
            if path and _is_full(os.statvfs(path)):
                full.setdefault(os.stat(path).st_dev, name)
    return list(full.values())


def _is_full(disk: os.statvfs_result) -> bool:
    """A read-only disk, such as a container's image, has no room either, but cannot have filled up."""
    has_no_room = disk.f_bavail < min(_LEAST_BYTES / max(disk.f_frsize, 1), _LEAST_SHARE * disk.f_blocks)
    return not disk.f_flag & os.ST_RDONLY and (has_no_room or (disk.f_files > 0 and not disk.f_favail))
