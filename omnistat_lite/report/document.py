"""A report on pages. fpdf2 lays out the text and tables, and leaves room for matplotlib's plots."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fpdf import FPDF, FontFace, XPos, YPos
from fpdf.enums import WrapMode

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.report import fonts, style
from omnistat_lite.report.content import MARKS, Content
from omnistat_lite.report.fonts import Type
from omnistat_lite.report.style import ACCENT, ALERT, INK, MUTED, RULE, WASH
from omnistat_lite.report.tables import Row, Section, Table
from omnistat_lite.report.tiles import Tile

WIDTH, HEIGHT = 595.0, 842.0  # A4, in points
LEFT, RIGHT = 40.0, WIDTH - 40
ROOM = RIGHT - LEFT
ENDLESS = 14_000.0  # points: about the longest page that PDF allows
HEADING, BODY, STRONG = Type(10.5, ACCENT, bold=True), Type(8), Type(8, bold=True)
QUIET, SMALL = Type(8, MUTED), Type(7, MUTED)
_ROW, _BAR = 12.0, 3.5
_MOST_ROWS = 56  # on a page


class Document(FPDF):
    """A report's pages."""

    def __init__(self, content: Content, height: float = HEIGHT) -> None:
        super().__init__(unit="pt", format=(WIDTH, height))
        self._content = content
        self._fallbacks: list[str] = []
        self.add_font("text", "", fonts.own_file(bold=False))
        self.add_font("text", "B", fonts.own_file(bold=True))
        self.set_title(fonts.drawable(content.title))
        self.set_creator("omnistat-lite")
        self.alias_nb_pages(None)  # type: ignore[arg-type]  # a user's {nb} would be replaced
        self.set_margins(LEFT, 38)
        self.set_auto_page_break(True, 44)
        self.c_margin = 0
        self.add_page()

    def footer(self) -> None:
        words = "  ·  ".join(filter(None, (self._content.title, self._content.name)))
        self.set_draw_color(RULE)
        self.set_line_width(0.5)
        self.line(LEFT, self.h - 34, RIGHT, self.h - 34)
        self._label(LEFT, self.h - 30, ROOM - 140, words, SMALL)
        self._label(RIGHT - 130, self.h - 30, 130, f"omnistat-lite  ·  page {self.page}", SMALL, "R")

    def add_summary(self, picture_height: float = 0) -> float:
        """Leaves room for a picture on the first page, and returns its distance from the top."""
        content = self._content
        self._banner()
        for sentence in content.lead:
            self._paragraph(sentence, Type(9.5, bold=True))
        picture_top, self.y = self.y + 4, self.y + picture_height
        if verdict := content.verdict:
            colour = ALERT if verdict.alarming else INK
            self._paragraph(verdict.ending, Type(9.5, colour, bold=True))
            self._paragraph(verdict.efficiency, Type(9.5, bold=True))
            self.ln(3)
            for finding in content.findings:
                self._finding(finding)
            for line in filter(None, (verdict.checked, verdict.not_checked)):
                self._paragraph(line, SMALL)
        if content.next_time:
            self._heading("Next time", _ROW * (len(content.next_time.lines) + 1))
            self._use(BODY, "")
            self.set_font("courier", size=9)
            self.set_fill_color(WASH)
            lines = "\n".join(content.next_time.lines)
            self.multi_cell(0, 11, lines, fill=True, padding=4, new_x=XPos.LMARGIN)
            self.ln(2)
            self._paragraph(content.next_time.saving, BODY)
        self.ln(6)
        for first in range(0, len(content.tiles), 4):
            self._tiles(content.tiles[first : first + 4])
        self._facts(content.facts)
        for section in content.sections:
            if content.verdict and self.page == 1 and self.h == HEIGHT and not section.is_brief:
                self.add_page()
            self._section(section)
        return picture_top

    def leave_room_for_plots(self, heights: Sequence[float], left_out: str) -> list[tuple[int, float]]:
        """Returns where each row of plots goes, as a page's index and the distance from its top."""
        if not heights and not left_out:
            return []
        self._heading("Over time", 48 + (heights[0] if heights else 0))
        guide = "Time runs from the job's start. Shading spans the lowest to the highest sample. "
        self._paragraph(guide + left_out if heights else left_out, SMALL)
        places = []
        for height in heights:
            self._keep_together(height)
            places.append((self.page - 1, self.y))
            self.y += height
        return places

    def _use(self, type_: Type, text: str) -> str:
        """Sets the type, and returns the text as it can be drawn."""
        text = fonts.drawable(text)
        for file in {fonts.fallback_for(letter) for letter in text if not letter.isascii()}:
            if file and file.lower() not in self._fallbacks:
                self.add_font(file, "", file)
                self._fallbacks.append(file.lower())
                self.set_fallback_fonts(self._fallbacks, exact_match=False)
        self.set_font("text", "B" if type_.bold else "", type_.size)
        self.set_text_color(type_.colour)
        return text

    def _label(self, x: float, y: float, width: float, text: str, type_: Type, align: str = "L") -> None:
        """Draw one line at a given place."""
        place = self.x, self.y
        self.set_xy(x, y)
        self.cell(width, type_.size * 1.3, self._use(type_, type_.shorten(text, width)), align=align)
        self.set_xy(*place)

    def _paragraph(self, text: str, type_: Type, indent: float = 0) -> None:
        self.set_x(LEFT + indent)
        words = self._use(type_, text)
        self.multi_cell(
            0, type_.size * 1.4, words, align="L", new_x=XPos.LMARGIN, new_y=YPos.NEXT, wrapmode=WrapMode.WORD
        )
        self.ln(1)

    def _box(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        with self.local_context(fill_color=colour):
            self.rect(x, y, width, height, "F")

    def _bar(self, x: float, y: float, width: float, share: float, colour: str = ACCENT) -> None:
        self._box(x, y, width, _BAR, RULE)
        self._box(x, y, width * min(max(share, 0), 1), _BAR, colour)

    def _keep_together(self, height: float) -> None:
        if self.will_page_break(height) and self.y > self.t_margin:
            self.add_page()

    def _heading(self, title: str, room: float) -> None:
        self._keep_together(22 + room)
        self.ln(6)
        self._paragraph(title, HEADING)

    def _banner(self) -> None:
        height = 62 if self._content.name else 52
        self._box(0, 0, WIDTH, height, INK)
        self._box(0, height, WIDTH, 2.5, ACCENT)
        self._label(LEFT, 16, ROOM - 90, self._content.title, Type(19, style.WHITE, bold=True))
        self._label(RIGHT - 90, 26, 90, "omnistat-lite", Type(9, style.PALE), "R")
        self._label(LEFT, 42, ROOM, self._content.name, Type(10, style.PALE))
        self.set_y(height + 12)

    def _finding(self, finding: Finding) -> None:
        colour = style.SEVERITY_COLOURS[finding.severity]
        self._keep_together(56)
        top, page = self.y, self.page
        title = f"{MARKS[finding.severity]} {finding.severity.capitalize()}: {finding.rule}"
        self._paragraph(title, Type(8.5, colour, bold=True), 9)
        self._paragraph(finding.message, BODY, 9)
        self._paragraph(f"→ {finding.advice}", STRONG, 9)
        top = top if page == self.page else self.t_margin
        self._box(LEFT, top, 2.5, self.y - top - 1, colour)
        self.ln(5)

    def _tiles(self, tiles: Sequence[Tile]) -> None:
        self._keep_together(56)
        pitch = (ROOM + 8) / len(tiles)
        room = pitch - 22
        for place, tile in enumerate(tiles):
            x, y, colour = LEFT + place * pitch + 7, self.y, ALERT if tile.caveat else ACCENT
            self._box(x - 7, y, pitch - 8, 52, style.ALERT_WASH if tile.caveat else WASH)
            self._label(x, y + 4, room, tile.label, QUIET)
            detail = (
                (f"{MARKS['warning']} {tile.caveat}", Type(7, ALERT, True))
                if tile.caveat
                else (tile.detail, SMALL)
            )
            for top, (words, type_) in ((14, (str(tile.value), Type(14, bold=True))), (33, detail)):
                self._label(x, y + top, room, words, type_.fitted(words, room))
            if tile.bar is not None:
                self._bar(x, y + 44, room, tile.bar, colour)
        self.y += 58

    def _facts(self, facts: Sequence[tuple[str, str]]) -> None:
        pitch = ROOM / 3
        long = [fact for fact in facts if BODY.width(fact[1]) > pitch - 58]
        short = [fact for fact in facts if fact not in long]
        rows = math.ceil(len(short) / 3)
        self._keep_together(11 * rows)
        for place, (label, value) in enumerate(short):
            x, y = LEFT + place // rows * pitch, self.y + 11 * (place % rows)
            self._label(x, y + 1, 54, label, SMALL)
            self._label(x + 54, y, pitch - 58, value, BODY)
        self.y += 11 * rows
        for label, value in long:
            self._keep_together(11)
            self._label(LEFT, self.y + 1, 54, label, SMALL)
            self._paragraph(BODY.shorten(value, 2 * ROOM), BODY, 54)

    def _section(self, section: Section) -> None:
        rows = len(section.table.rows) + 2 if section.table else 0
        self._heading(section.title, _ROW * min(rows, _MOST_ROWS + 2) + 10 * min(len(section.lines), 2))
        if table := section.table:
            for first in range(0, len(table.rows), _MOST_ROWS):
                self._table(Table(table.headings, table.rows[first : first + _MOST_ROWS]))
            for row in (row for row in table.rows if row.remark):
                self._paragraph(f"{row.cells[0]}: {row.remark}", SMALL)
        for line in section.lines:
            self._paragraph(line, SMALL if section.table else BODY)

    def _table(self, table: Table) -> None:
        """A table is shorter than a page and its rows are equally high, so its bars can be drawn over it."""
        names, *widths = (
            10 + max(*map(SMALL.width, heading), *(STRONG.width(str(row.cells[i])) for row in table.rows))
            for i, heading in enumerate(table.headings)
        )
        has_bars = any(row.bar is not None for row in table.rows)
        bars = 130 if table.rows[0].parts else 50 if has_bars else 0
        names = min(max(names, 60), ROOM - bars - sum(widths))
        widths = [width + (ROOM - names - bars - sum(widths)) / len(widths) for width in widths]
        widths[0] += bars
        heading = ["\n".join(self._use(SMALL, line) for line in lines).strip() for lines in table.headings]
        cells = [
            [self._use(BODY, each) for each in (STRONG.shorten(name, names - 8), *figures)]
            for name, *figures in (row.texts for row in table.rows)
        ]
        self._keep_together(_ROW * (len(cells) + 2))
        self.set_draw_color(RULE)
        self.set_fill_color(style.WHITE)
        self.set_line_width(0.5)
        with self.table(
            col_widths=(names, *widths),
            line_height=_ROW - 2,
            padding=(1, 3),
            text_align=("LEFT", *["RIGHT"] * len(widths)),
            v_align="BOTTOM",
            borders_layout="HORIZONTAL_LINES",
            headings_style=FontFace(size_pt=SMALL.size, color=MUTED),
        ) as drawn:
            drawn.row(heading)
            for row, own in zip(table.rows, cells):
                drawn.row(own, style=FontFace(emphasis="BOLD", fill_color=WASH) if row.strong else None)
        top = self.y - _ROW * len(cells)
        for place, row in enumerate(table.rows):
            self._bars(row, LEFT + names, top + _ROW * place, bars)
        for place, colour in enumerate(table.rows[0].parts):
            right = LEFT + names + sum(widths[: place + 1]) - 3
            self._box(right - 30, top - 2, 30, 3, style.STATE_COLOURS[colour])
        self.ln(2)

    def _bars(self, row: Row, left: float, top: float, width: float) -> None:
        if row.bar is not None:
            self._bar(left, top + (_ROW - _BAR) / 2, width, row.bar)
        for colour, share in row.parts.items():
            self._box(left, top + 2.5, share * width, 7, style.STATE_COLOURS[colour])
            left += share * width
