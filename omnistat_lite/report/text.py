"""The report as text."""

from __future__ import annotations

from itertools import accumulate, chain
from typing import NamedTuple, TextIO

from rich.cells import cell_len
from rich.text import Text

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import counted
from omnistat_lite.report.content import Content, compose
from omnistat_lite.report.tables import Section, Table
from omnistat_lite.report.terminal import LOG_WIDTH, Terminal
from omnistat_lite.report.tiles import Tile

INDENT = "  "
_MARKS, _BAR_WIDTH = "#=~+*:.?", 16
_SCREEN_LINES = 23  # the line that names the PDF makes it 24


class Paragraph(NamedTuple):
    """Words to be wrapped, with their style and indentation."""

    words: str
    style: str = ""
    lead: str = ""
    hang: int = 0


_BLANK = Paragraph("")


def print_summary(summary: Summary, file: TextIO) -> None:
    content, out = compose(summary), Terminal(file)
    assert content.verdict
    checks = [
        Paragraph(line, lead=INDENT, hang=2)
        for line in (content.verdict.checked, content.verdict.not_checked)
        if line
    ]
    findings = [each for finding in content.findings for each in _finding(finding)]
    _print(out, _opening(content))
    if findings or checks:
        _print(out, [_BLANK, Paragraph("Findings", "bold cyan"), *findings, *checks])
    _print(out, [*_next_time(content), _BLANK])
    _print_tiles(out, content.tiles)
    out.line()
    width = max(len(label) for label, _ in content.facts) + 2
    for label, value in content.facts:
        out.paragraph(value, lead=Text(f"{INDENT}{label:<{width}}", "dim"))
    print_sections(out, content.sections)


def print_brief(summary: Summary, command: str, file: TextIO) -> None:
    """Print the one screen with which a job ends. `command` is what gives the whole report."""
    content, out = compose(summary), Terminal(file)
    assert content.verdict
    figures = "; ".join(
        f"{tile.label.replace(',', '')} {tile.value}" + (f" ({tile.caveat})" if tile.caveat else "")
        for tile in content.tiles
        if tile.is_main and tile.value.is_measured
    )
    command_line = Paragraph(command, lead=INDENT)
    opening = _opening(content)
    findings = [_finding(finding) for finding in content.findings]
    notes = [[Paragraph(note, lead=INDENT, hang=2)] for note in summary.notes]
    gaps, missing = len(summary.coverage.gaps), len({each.reason for each in summary.unavailable})

    def closing(more_findings: int, more_notes: int) -> list[Paragraph]:
        rest = {"more finding": more_findings, "note": more_notes + missing}
        extras = " and ".join(counted(count, noun) for noun, count in rest.items() if count)
        coverage = f"The recording has {counted(gaps, 'gap') if gaps else 'no gaps'}."
        if summary.coverage.lost_on:
            coverage = "The recording is not whole."
        return [
            Paragraph(f"{figures}." if figures else ""),
            Paragraph(f"{coverage} The whole report{extras and f', with {extras}'}:"),
        ]

    def height(paragraphs: list[Paragraph]) -> int:
        return sum(out.height(each.words, len(each.lead) + each.hang) for each in paragraphs)

    room = _SCREEN_LINES - height([*opening, *closing(len(findings), len(notes)), command_line])

    def what_fits(parts: list[list[Paragraph]], at_least: int = 0) -> list[list[Paragraph]]:
        nonlocal room
        kept: list[list[Paragraph]] = []
        for part in parts:
            if len(kept) >= at_least and height(part) > room:
                break
            kept.append(part)
            room -= height(part)
        return kept

    # The room goes to the parts in the order of their worth, which is not the order of printing.
    shown = what_fits(findings[:1], at_least=1)
    advice = what_fits([_next_time(content)])
    shown += what_fits(findings[1:])
    noted = what_fits(notes)
    unchecked = what_fits(
        [[Paragraph(words, lead=INDENT, hang=2)] for words in [content.verdict.not_checked] if words],
        at_least=0 if findings else 1,
    )
    ending = closing(len(findings) - len(shown), len(notes) - len(noted))
    _print(out, [*opening, *chain(*shown, *unchecked, *noted, *advice), *ending])
    out.line(out.text(INDENT + command))  # unbroken, so that it can be pasted


def _print(out: Terminal, paragraphs: list[Paragraph]) -> None:
    for each in paragraphs:
        out.paragraph(each.words, each.style, Text(each.lead, each.style), each.hang)


def _opening(content: Content) -> list[Paragraph]:
    verdict = content.verdict
    assert verdict
    return [
        Paragraph(content.title + (f": {content.name}" if content.name else ""), "bold"),
        Paragraph("=" * LOG_WIDTH, "dim"),
        Paragraph(verdict.ending, "bold yellow", "!! ") if verdict.alarming else Paragraph(verdict.ending),
        Paragraph(verdict.efficiency),
    ]


def _finding(finding: Finding) -> list[Paragraph]:
    words = f"{finding.severity.capitalize()}, {finding.rule}: {finding.message}"
    return [Paragraph(words, "bold", INDENT, 2), Paragraph(finding.advice, lead=f"{INDENT}  -> ")]


def _next_time(content: Content) -> list[Paragraph]:
    """Give the better request. Its lines are not indented, since a scheduler would then pass over them."""
    if not content.next_time:
        return []
    lines = [*map(Paragraph, content.next_time.lines), Paragraph(content.next_time.saving, lead=INDENT)]
    return [_BLANK, Paragraph("Next time", "bold cyan"), *lines]


def print_sections(out: Terminal, sections: list[Section]) -> None:
    for section in sections:
        out.line()
        out.paragraph(section.title, "bold cyan")
        if section.table:
            print_table(out, section.table)
        for line in section.lines:
            out.paragraph(line, "dim" if section.table else "", Text(INDENT), hang=2)


def _print_tiles(out: Terminal, tiles: list[Tile]) -> None:
    for tile, line in zip(tiles, out.aligned([(each.label, str(each.value)) for each in tiles], out.width)):
        lead = Text.assemble(INDENT, tile.label, (line[len(tile.label) :], "bold"), "  ")
        out.paragraph(
            f"!! {tile.caveat}" if tile.caveat else tile.detail, "yellow" if tile.caveat else "dim", lead
        )


def print_table(out: Terminal, table: Table) -> None:
    upper, lower = map(list, zip(*table.headings))
    body = [row.texts for row in table.rows]
    if table.rows and table.rows[0].parts:
        for place, colour in enumerate(table.rows[0].parts, 1):
            lower[place] += f" {_MARKS[colour]}"
        for cells, bar in zip([upper, lower, *body], ["", "", *(_stacked(row.parts) for row in table.rows)]):
            cells.insert(1, bar)
    headings = [upper, lower] if any(upper) else [lower]
    rows = headings + body
    styles = ["dim" for _ in headings] + ["bold" if row.strong else "" for row in table.rows]
    room, names = out.width - len(INDENT), [out.text(row[0]).cell_len for row in rows]
    lines = out.aligned(rows, room)
    fitting = max(4, max(names) - (cell_len(lines[0]) - room))
    if max(names) > fitting:  # a long name gets a line of its own, so that the figures keep theirs
        shortened = [[" " * fitting if n > fitting else row[0], *row[1:]] for n, row in zip(names, rows)]
        lines = out.aligned(shortened, room)
    remarks = ["" for _ in headings] + [row.remark for row in table.rows]
    for row, name, line, style, remark in zip(rows, names, lines, styles, remarks):
        if name > fitting:
            out.paragraph(row[0], lead=Text(INDENT))
        out.line(Text(INDENT + line, style))
        if remark:
            out.paragraph(remark, "yellow", Text(2 * INDENT), hang=2)


def _stacked(parts: dict[int, float]) -> str:
    edges = [round(_BAR_WIDTH * edge) for edge in accumulate(parts.values(), initial=0.0)]
    return "".join(_MARKS[colour] * (end - start) for colour, start, end in zip(parts, edges, edges[1:]))
