"""The node's mounts, kept up to date as file systems come and go."""

from __future__ import annotations

import select
from pathlib import Path

from omnistat_lite.files import KeptFile
from omnistat_lite.mounts import Mount, is_shared, mounts_in


class MountTable:
    """The mounts of shared file systems. The kernel tells when any mount has changed, so asking is cheap."""

    def __init__(self, proc: Path) -> None:
        self.mounts: list[Mount] = []
        self._file = KeptFile(proc / "self/mountinfo")
        self._changes = select.poll()
        self._changes.register(self._file.descriptor, select.POLLPRI)
        self._is_read = False

    def refresh(self) -> bool:
        """Returns whether it was read anew."""
        if self._is_read and not self._changes.poll(0):
            return False
        self._is_read = True
        self.mounts = [each for each in mounts_in(self._file.read()).values() if is_shared(each.kind)]
        return True
