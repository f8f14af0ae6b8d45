"""Finds the lines of a log that may say why its job failed, each with its rank and place."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field

from omnistat_lite.journal.profile import Frame
from omnistat_lite.logs import kinds
from omnistat_lite.logs.kinds import CAUSES, Role, Row
from omnistat_lite.logs.lines import decoded, tidy
from omnistat_lite.logs.record import Cause

_PREFIX = re.compile(
    r"(?: *(\d{1,7}): )?(?:\[rank(\d{1,7})\]: ?|\[\d+,(\d{1,7})\]<std\w+>: ?|\[(\d{1,7})\] "
    r"|\[\w+\d\]:)?(?: +\| (?= ?\S))?"
)
_AFTER_A_BAR = re.compile(r".*\d \[\d+:\d\d[^]]*(?:/s|s/\w+)[^]]*\](?=\S)")
_RANK = re.compile(r"(?i)(?:\brank[ :=]*|\btask |on proc |local_rank: )(\d{1,7})\b(?![-,]\d)")
_PYTHON_FRAME = re.compile(r' +File "(?P<file>.{1,400})", line (?P<line>\d{1,9})(?: in |, in |$)')
_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w.]*\.)?[A-Za-z_]\w*(?::( |$)|$)")
_CHAINS = ("During handling of the above", "The above exception was")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner")
_LOG_RECORD = re.compile(r"\bERROR\b")  # as logging.exception writes it
_NAMED_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:Error|Exception): ")
_FORTRAN_PLACE = re.compile(r"At line (?P<line>\d{1,9}) of file (?P<file>\S+)")
_PLACES = [  # in the line of an error, or in a backtrace below it
    re.compile(each)
    for each in (
        r"(?:^\s+at |panicked at |^\S+: )(?P<file>[^\s:()]+\.(?:[fF]\d*|cc?|cpp|cxx|h|hpp"
        r"|rs)):(?P<line>\d{1,9})",
        r"^\s+at (?!java|jdk|sun|scala)\S+\((?P<file>\w+\.\w+):(?P<line>\d{1,9})\)",
        r"^\S+ +[0-9A-F]{16} +\S+ +(?P<line>\d{1,9}) +(?P<file>\S+\.[fF]\w*)",
    )
]
_STEP = re.compile(
    r"(?i)\b(?:step|epoch|iter(?:ation)?|batch|cycle)\b[ :=#\[]*\d|\d ?(?:/|of) ?\d+ (?:\[|steps|done)"
)
_RULER = re.compile(r"[\W_]*")
_NEAR_LINES, _BACKTRACE_LINES, _MOST_CLUES, _LONGEST_CHAIN = 25, 30, 2000, 8


@dataclass(eq=False)
class Clue:
    """One line that may be the cause."""

    cause: Cause
    role: Role | None  # None: it merely sounds like an error
    number: int  # of ordinary lines before it
    progress: int  # how many characters of progress came before it
    match_at: int = 0
    is_faint: bool = False
    rank_named: int | None = None  # which in a launcher's line need not be the rank that wrote it
    progress_after: int = 0
    is_caught: bool = False  # the program printed this exception itself, and may have gone on


@dataclass
class _Traceback:
    """One rank's traceback, as far as it has been printed."""

    is_caught: bool = False
    is_ignored: bool = False  # Python itself goes on after it
    has_frames: bool = False
    place: Frame | None = None  # the innermost of the user's own
    earlier: list[Clue] = field(default_factory=list)  # the exceptions that led to it


@functools.cache
def _table(custom: str | None) -> list[tuple[Row, re.Pattern[str]]]:
    rows = (*([Row(kinds.CUSTOM, Role.SPECIFIC, custom)] if custom else []), *kinds.TABLE)
    return [(row, re.compile(row.pattern)) for row in rows]


@dataclass
class Scan:
    """The clues in one file, which is fed to it in order."""

    custom: str | None = None  # the user's own pattern
    rank: int | None = None  # whose file it is
    clues: list[Clue] = field(default_factory=list)
    _number: int = 0
    _progress: int = 0
    _tracebacks: dict[int | None, _Traceback] = field(default_factory=dict)  # by rank
    _chains: dict[int | None, list[Clue]] = field(default_factory=dict)  # each rank's last exceptions
    _continued: Clue | None = None
    _unplaced: list[Clue] = field(default_factory=list)  # a backtrace may follow
    _lines_left: int = 0  # in which that may come
    _before: str = ""  # the last line that was no part of a traceback

    def feed(self, data: bytes) -> None:
        for raw in tidy(data).split(b"\n"):
            if raw.strip():
                self._take(decoded(raw).rstrip())

    def _take(self, line: str) -> None:
        if bar := _AFTER_A_BAR.match(line) if "]" in line else None:
            self._progress += bar.end()
            line = line[bar.end() :]
        prefix = _PREFIX.match(line)
        assert prefix
        rank = next((int(each) for each in reversed(prefix.groups()) if each), self.rank)
        if _RULER.fullmatch(line := line[prefix.end() :]):
            return
        if clue := self._continued:
            self._continue(clue, line)
        elif frame := _PYTHON_FRAME.match(line) or _FORTRAN_PLACE.match(line):
            self._take_frame(Frame("", frame["file"], int(frame["line"])), line, rank)
        elif line.startswith("Traceback (most"):
            is_chained = self._before.startswith(_CHAINS)
            self._tracebacks[rank] = _Traceback(
                is_caught=bool(_LOG_RECORD.search(self._before)),
                is_ignored=self._before.startswith("Exception ignored"),
                earlier=self._chains.get(rank, [])[:_LONGEST_CHAIN] if is_chained else [],
            )
            self._before = ""
        elif not (rank in self._tracebacks and line.startswith("  ")):  # or it is a line of source
            self._before = line
            self._judge(line, rank)

    def _take_frame(self, frame: Frame, line: str, rank: int | None) -> None:
        own = frame if frame.is_own and "<" not in frame.file else None
        if "recent call first" in self._before:  # faulthandler's, which follows its signal
            self._note_place(own)
            return
        traceback = self._tracebacks.setdefault(rank, _Traceback())
        # An exception that nobody caught has passed through the first frame of its thread.
        traceback.is_caught |= not traceback.has_frames and ", in " in line and not line.endswith(_OUTERMOST)
        traceback.has_frames, traceback.place = True, own or traceback.place

    def _continue(self, clue: Clue, line: str) -> None:
        """The second line of a message may make it one of a known kind, or be the same from another rank."""
        self._continued, text = None, f"{clue.cause.text} {line.strip()}"
        if line == clue.cause.text:
            self._continued = clue
        elif not line.startswith(("srun: ", "slurmstepd", "/var/spool/")):
            row = next(
                row
                for row, pattern in _table(self.custom)
                if pattern.search(text) or pattern.search(clue.cause.text)
            )
            clue.cause.text, clue.cause.kind, clue.role = text, row.kind, row.role

    def _judge(self, line: str, rank: int | None) -> None:
        closes = rank in self._tracebacks and bool(
            _EXCEPTION.match(line) or line.startswith("Fortran runtime")
        )
        traceback = self._tracebacks.pop(rank) if closes else _Traceback()
        if traceback.is_ignored:
            return
        if not (clue := self._clue(line, rank, closes)):
            self._pass(line)
            return
        self._add(clue, line, traceback.place)
        if closes:
            self._chains[rank] = [*traceback.earlier, clue]
            for each in self._chains[rank]:
                each.is_caught, each.number = traceback.is_caught, clue.number

    def _clue(self, line: str, rank: int | None, closes: bool) -> Clue | None:
        def clue(kind: str, role: Role | None, match_at: int = 0) -> Clue:
            return Clue(Cause(line, kind, rank), role, self._number, self._progress, match_at)

        is_harmless = not closes and re.search(kinds.HARMLESS, line)
        for row, pattern in _table(self.custom):
            if (found := pattern.search(line)) and not (
                is_harmless and row.role in CAUSES and row.kind != kinds.CUSTOM
            ):
                made = clue(row.kind, row.role, found.start())
                self._continued = made if row.continued else None
                return made
        if closes or (_NAMED_EXCEPTION.match(line) and not is_harmless):
            return clue(kinds.PYTHON if closes else "exception", Role.GENERAL)
        if not is_harmless and (
            (loud := re.search(kinds.ERROR_WORD, line)) or re.search(kinds.COMPLAINT, line)
        ):
            made = clue(kinds.ERROR, None)
            made.is_faint = not loud
            return made
        return None

    def _add(self, clue: Clue, line: str, place: Frame | None) -> None:
        clue.rank_named = int(named[1]) if (named := _RANK.search(line)) else None
        if clue.role is None:
            self._number += 1
            self.clues = [
                each for each in self.clues if each.role or each.number >= self._number - 4 * _NEAR_LINES
            ]
        if len(self.clues) >= _MOST_CLUES:  # the first and the last of a cascade tell most
            del self.clues[_MOST_CLUES // 2 : -_MOST_CLUES // 4]
        self.clues.append(clue)
        if place := place or _place_in(line):
            clue.cause.file, clue.cause.line = place.file, place.line
        elif clue.role in CAUSES:  # several ranks may crash alike before the first backtrace comes
            alike = [each for each in self._unplaced[:1] if self._lines_left and each.cause.text == line]
            self._unplaced, self._lines_left = [*alike, clue], _BACKTRACE_LINES

    def _pass(self, line: str) -> None:
        """Takes a line that is no clue."""
        if re.search(kinds.HANDLED, line):
            while self.clues and self.clues[-1].number >= self._number - _NEAR_LINES // 2:
                self.clues.pop()
        if self._lines_left:
            self._note_place(_place_in(line))
            self._lines_left = max(self._lines_left - 1, 0)
        if _STEP.search(line):
            self._progress += len(line)
        self._number += not line.startswith(("\t", "#", "frame #"))

    def _note_place(self, place: Frame | None) -> None:
        if place and self._lines_left:
            self._lines_left = 0
            for each in self._unplaced:
                each.cause.file, each.cause.line = place.file, place.line

    def finish(self) -> list[Clue]:
        """Returns the clues. A line that only sounds like an error must lie close to a death or the end."""
        ends = [each.number for each in self.clues if each.role is Role.DEATH] + [self._number]
        fatal = [
            each for each in self.clues if each.role in (Role.SPECIFIC, Role.GENERAL) and not each.is_caught
        ]

        def counts(clue: Clue) -> bool:
            if clue.is_caught and fatal and fatal[-1].number > clue.number:
                return False
            reach = 2 if clue.is_faint else _NEAR_LINES
            return bool(clue.role and not clue.is_caught) or any(
                0 <= end - clue.number <= reach for end in ends
            )

        for clue in self.clues:
            clue.progress_after = self._progress - clue.progress
        return list(filter(counts, self.clues))


def _place_in(line: str) -> Frame | None:
    found = next(filter(None, (each.search(line) for each in _PLACES)), None)
    place = Frame("", found["file"], int(found["line"])) if found else None
    return place if place and place.is_own else None
