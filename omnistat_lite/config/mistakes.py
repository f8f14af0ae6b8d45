"""What can be wrong with a line of configuration, and which commands go on in spite of it."""

from __future__ import annotations

import difflib
import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass

from omnistat_lite.config.ini import Line, excerpt, is_meant_as_section
from omnistat_lite.config.settings import KEYS
from omnistat_lite.text import is_undecoded

NOT_UTF8 = "this line is not in UTF-8; save the file as UTF-8"


@dataclass(frozen=True)
class Mistake:
    """Something that could not be taken as it was written."""

    message: str  # the place, the fault and the fix
    keys: frozenset[str] = frozenset()  # the settings that it may have been meant to set
    consequence: str = "Going on without this line"
    refusable: bool = True  # an unknown key is not, since it may be a later release's


class Tolerance(enum.Enum):
    """Which mistakes a command goes on after, with a warning."""

    NONE = enum.auto()
    IF_DATA_FOLDER_KNOWN = enum.auto()  # a reader that guessed the folder could show another job
    ALL = enum.auto()

    def refuses(self, mistake: Mistake) -> bool:
        if self is Tolerance.ALL or not mistake.refusable:
            return False
        return self is Tolerance.NONE or "victoria_datadir" in mistake.keys


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100], list(known), n=1, cutoff=cutoff)), None)


def keys_meant_by(text: str) -> frozenset[str]:
    """The settings that a line names, or whose name it may misspell."""
    name = re.split("[=:]", text.lower())[0].strip()
    words = {name, *re.findall(r"[\w-]+", text.lower())[:20]}
    meant = frozenset(filter(None, (nearest(word, KEYS, cutoff=0.55) for word in words)))
    illegible = is_undecoded(name) and not meant and not is_meant_as_section(text)
    return frozenset(KEYS) if illegible else meant


def why_unreadable(line: Line) -> str:
    form = "[omnistat.collectors]" if is_meant_as_section(line.text) else "name = value"
    fault = f"cannot read {excerpt(line.text)}; write it like {form}, or put # before it"
    return f"{line.where}: {NOT_UTF8 if is_undecoded(line.text) else fault}"
