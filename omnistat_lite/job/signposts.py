"""Signposts, by which a job's folder names the fallback folders that hold the rest of its record."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

FALLBACK_PREFIX = "omnistat-data-"  # of a fallback folder's name
_PREFIX = "elsewhere"


class Signpost(NamedTuple):
    """Where one fallback folder is. It is an empty file, which even a full disk takes."""

    host: str
    path: str
    segment: str  # the name of its journal's file, which shows that a copy has been brought along

    @property
    def name(self) -> str:
        return ",".join([_PREFIX, *(quote(each, safe="", errors="surrogateescape") for each in self)])

    def put_up(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            (folder / self.name).touch()

    def take_down(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            (folder / self.name).unlink()


def signposts_in(folder: Path) -> list[Signpost]:
    names = sorted(path.name.split(",")[1:] for path in folder.glob(f"{_PREFIX},*"))
    return [Signpost(*map(unquote, words)) for words in names if len(words) == len(Signpost._fields)]
