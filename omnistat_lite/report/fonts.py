"""Which font draws a letter: the one that comes with matplotlib, or else one that this machine has."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from omnistat_lite.errors import printable
from omnistat_lite.report.quiet_import import quiet_import
from omnistat_lite.report.style import INK

with quiet_import():
    import matplotlib
    from matplotlib.font_manager import FontEntry, findSystemFonts, fontManager
    from matplotlib.ft2font import FT2Font


def own_file(bold: bool) -> str:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", name))


@functools.lru_cache(8)
def _face(file: str) -> FT2Font:
    return FT2Font(file)


@functools.cache
def _system_fonts() -> list[str]:
    """This machine's fonts, plain sans-serif ones first. Those of coloured pictures cannot be embedded."""
    files = (file for file in findSystemFonts() if "color" not in file.lower())
    return sorted(
        files, key=lambda file: (*(word not in os.path.basename(file) for word in ("Sans", "Regular")), file)
    )


def _is_own(letter: str) -> bool:
    return all(_face(own_file(bold)).get_char_index(ord(letter)) for bold in (False, True))


@functools.cache
def fallback_for(letter: str) -> str | None:
    """The font file that draws a letter which our own font lacks, if there is one."""
    for file in () if _is_own(letter) else _system_fonts():
        with contextlib.suppress(OSError, RuntimeError):
            if _face(file).get_char_index(ord(letter)):
                return file
    return None


def drawable(text: str) -> str:
    """`text` with escapes for the letters that no font has, which would all be the same box."""
    return "".join(
        c if c.isascii() or _is_own(c) or fallback_for(c) else ascii(c)[1:-1] for c in printable(text)
    )


def families(text: str) -> list[str]:
    """The font families that matplotlib needs for `text`, in the order in which to try them."""
    return ["DejaVu Sans", *map(_family, sorted(filter(None, set(map(fallback_for, set(drawable(text)))))))]


@functools.cache
def _family(file: str) -> str:
    """Makes the file a family of its own, since others of its real family may lack its letters."""
    for weight in (400, 700):
        fontManager.ttflist.append(FontEntry(fname=file, name=file, weight=weight, size="scalable"))
    return file


@functools.cache
def _advance(letter: str, bold: bool) -> float:
    """A letter's width in ems."""
    face = _face(fallback_for(letter) or own_file(bold))
    face.set_size(100, 72)
    # matplotlib's own scale varies by version, and shows in the width of a known digit.
    known = _face(own_file(False))
    known.set_size(100, 72)
    return 0.636 * face.load_char(ord(letter)).linearHoriAdvance / known.load_char(ord("0")).linearHoriAdvance


@dataclass(frozen=True)
class Type:
    """The weight, size and colour of some text."""

    size: float
    colour: str = INK
    bold: bool = False

    def width(self, text: str) -> float:
        return self.size * sum(_advance(letter, self.bold) for letter in drawable(text))

    def fitted(self, text: str, width: float) -> Type:
        """This type, or a smaller one in which the text fits."""
        return replace(self, size=self.size * width / max(width, self.width(text)))

    def wrap(self, parts: Iterable[str], separator: str, width: float) -> list[str]:
        """The parts joined into lines, each with as many as fit in the width."""
        lines: list[str] = []
        for part in parts:
            if lines and self.width(joined := lines[-1] + separator + part) <= width:
                lines[-1] = joined
            else:
                lines.append(part)
        return lines

    def shorten(self, text: str, width: float) -> str:
        """The text cut to a width. It loses its middle, since names tend to differ at their ends."""
        short, kept = text, min(len(text) // 2, int(width / self.size * 2))
        while self.width(short) > width + 0.01 and kept > 0:
            short, kept = f"{text[:kept]}…{text[-kept:]}", kept - 1
        return short
