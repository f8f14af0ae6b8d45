"""Text for a terminal or a log file: nothing cut off, and nothing in it obeyed."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from omnistat_lite.errors import printable

LOG_WIDTH = 80
_ENDLESS = 1_000_000  # rich cuts off a table that is wider than it is allowed


def encodable(text: str, file: TextIO) -> str:
    """Return `text` with escapes for whatever `file` cannot hold."""
    encoding = codecs.lookup(getattr(file, "encoding", None) or "utf-8").name
    if encoding == "ascii":
        text = text.replace("°", "")
    return text.encode(encoding, "backslashreplace").decode(encoding)


class Terminal:
    """A stream that takes wrapped and styled text."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        # Decided here because FORCE_COLOR and COLUMNS, inherited by a job, do not describe its log file.
        self._console = Console(file=file, force_terminal=file.isatty(), force_jupyter=False)
        self.width = max(LOG_WIDTH, self._console.width) if file.isatty() else LOG_WIDTH

    def _safe(self, words: str) -> str:
        return encodable(printable(words), self._file)

    def text(self, words: str, style: str = "") -> Text:
        return Text(self._safe(words), style)

    def line(self, text: Text | None = None) -> None:
        text = text or Text()
        text.rstrip()
        self._console.print(text, soft_wrap=True)

    def aligned(self, rows: Sequence[Sequence[str]], room: int, words: int = 1) -> list[str]:
        """Lay out a table as one line a row. The first `words` columns stand left, and the others right."""
        # Each column is one cell of many lines, because rich takes long over each cell.
        columns = [Text("\n".join(map(self._safe, column))) for column in zip(*rows)]
        options = self._console.options.update_width(_ENDLESS)
        for gap in (2, 1):
            grid = Table.grid(padding=(0, gap, 0, 0))
            for place in range(len(columns)):
                grid.add_column(justify="left" if place < words else "right", no_wrap=True)
            grid.add_row(*columns)
            if self._console.measure(grid, options=options).maximum <= room:
                break
        lines = self._console.render_lines(grid, options, pad=False)
        return ["".join(part.text for part in line) for line in lines]

    def height(self, words: str, indent: int) -> int:
        return len(self.text(words).wrap(self._console, self.width - indent, overflow="fold"))

    def paragraph(self, words: str, style: str = "", lead: Text | None = None, hang: int = 0) -> None:
        """Print `words`, wrapped to the right of `lead`."""
        lead = lead or Text()
        indent = lead.cell_len + hang
        for line in self.text(words, style).wrap(self._console, self.width - indent, overflow="fold"):
            self.line(Text.assemble(lead, line))
            lead = Text(" " * indent)
