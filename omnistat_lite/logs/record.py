"""What a job's folder keeps of its output: which files it was, and one line that says why the job failed."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from omnistat_lite.job.folder import JobFolder, replacing
from omnistat_lite.process import read_small

FORMAT = 1
MAX_TEXT_CHARACTERS = 240
_MOST_BYTES = 4 << 20
_PRINT_BYTES = 256


@dataclass
class Cause:
    """The line that says why a job failed. `file` and `line` are a place in the user's own code."""

    text: str
    kind: str
    rank: int | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = self.file and os.path.basename(self.file) + (f":{self.line}" if self.line else "")
        where = ", ".join(filter(None, ("" if self.rank is None else f"rank {self.rank}", place)))
        return f'"{self.text}"' + (f" ({where})" if where else "")


@dataclass
class Log:
    """One file of output. The offsets are in bytes."""

    path: str
    inode: int = 0
    start: int = 0  # of what this recording wrote
    seen: int = 0  # how far it has been followed
    fingerprint: int = 0  # of the bytes before `seen`, by which a file that was written anew is told
    outlived: int = 0  # the job made progress well after it wrote what lies before this
    rank: int | None = None
    is_scripts: bool = False  # the job's script writes there too, and so do its other tasks

    def print_of(self, file: BinaryIO) -> int:
        first = max(self.seen - _PRINT_BYTES, 0)
        return zlib.crc32(os.pread(file.fileno(), self.seen - first, first))


@dataclass
class Record:
    """The contents of output.json."""

    logs: list[Log] = field(default_factory=list)
    unread: str | None = None  # why some or all of the output was not read
    cause: Cause | None = None
    is_settled: bool = False  # the logs were searched for a cause once the job had ended
    finish_ms: float | None = None  # when the job would have finished, by its last rate
    full_disks: list[str] = field(default_factory=list)
    failure_pattern: str | None = None
    seal: list[int] = field(default_factory=list)

    def save(self, folder: JobFolder) -> None:
        if not self.seal or self.seal != _seal_of(folder):
            _seal_path(folder).touch(0o644)
            self.seal = _seal_of(folder)
        with replacing(folder.output) as draft:
            descriptor = os.open(
                draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644
            )  # whatever the umask allows
            with open(descriptor, "w", encoding="ascii") as file:
                json.dump({"format": FORMAT, **asdict(self)}, file, indent=1)

    @classmethod
    def load(cls, folder: JobFolder) -> Record | None:
        """The record may be a stranger's. Then it is believed as text, and its files are left out."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if not folder.output.is_file():
                return None
            stored = json.loads(read_small(folder.output, _MOST_BYTES))
            if stored["format"] != FORMAT:
                return None
            record = cls(unread=_text(stored["unread"]), is_settled=bool(stored["is_settled"]))
            record.finish_ms = _whole(stored["finish_ms"] and int(stored["finish_ms"]))
            record.full_disks = list(filter(None, map(_text, stored["full_disks"][:8])))
            if (cause := stored["cause"]) and (text := _text(cause["text"])):
                record.cause = Cause(
                    text,
                    _text(cause["kind"]) or "",
                    _whole(cause["rank"]),
                    _text(cause["file"]),
                    _whole(cause["line"]),
                )
            if _is_our_own(folder, stored["seal"]):
                record.logs, record.seal = [Log(**each) for each in stored["logs"]], stored["seal"]
                record.failure_pattern = stored["failure_pattern"]
            return record
        return None


def _text(value: Any) -> str | None:
    return value[:MAX_TEXT_CHARACTERS] if isinstance(value, str) else None


def _whole(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**50 else None


def _seal_path(folder: JobFolder) -> Path:
    return folder.output.with_suffix(".seal")


def _seal_of(folder: JobFolder) -> list[int]:
    """An empty file's inode and time of change, which no copy or archive can bring along."""
    with contextlib.suppress(OSError):
        found = os.lstat(_seal_path(folder))
        return [found.st_ino, found.st_ctime_ns]
    return []


def _is_our_own(folder: JobFolder, seal: object) -> bool:
    found = os.lstat(folder.output)
    return (
        found.st_uid == os.geteuid() and not found.st_mode & 0o022 and bool(seal) and seal == _seal_of(folder)
    )
