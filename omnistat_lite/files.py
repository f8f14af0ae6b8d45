"""Reading the kernel's small files cheaply."""

from __future__ import annotations

import os
from pathlib import Path

from omnistat_lite.process import read_small


class KeptFile:
    """A file that is read at every sample. Keeping it open costs less than half of opening it each time."""

    def __init__(self, path: Path | str) -> None:
        self.descriptor = -1
        self.descriptor = os.open(path, os.O_RDONLY)

    def head(self, size: int) -> bytes:
        return os.pread(self.descriptor, size, 0)

    def read(self) -> bytes:
        data = b""
        # The kernel hands out a long table a page at a time.
        while chunk := os.pread(self.descriptor, 65536, len(data)):
            data += chunk
        return data

    def __del__(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)


class Folder:
    """A folder of the kernel's small files. With `keep`, each stays open from its first read."""

    def __init__(self, path: str, keep: bool) -> None:
        self._path = path
        self._keep = keep
        self.kept: dict[str, KeptFile] = {}

    def read(self, name: str, keep: bool = False) -> bytes:
        if not (file := self.kept.get(name)):
            file = KeptFile(f"{self._path}/{name}")
            if keep or self._keep:
                self.kept[name] = file
        return file.head(16384)


def read_text(path: Path) -> str | None:
    try:
        return read_small(path).decode(errors="replace").strip()
    except OSError:
        return None


def number_after(data: bytes, key: bytes) -> int | None:
    """The number on the line that starts with `key`, in a table such as /proc/meminfo."""
    start = 0 if data.startswith(key) else data.find(b"\n" + key) + 1
    if not data.startswith(key, start):
        return None
    start += len(key)
    return int(data[start : start + 40].split(None, 1)[0])
