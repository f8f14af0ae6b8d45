"""Picks the line that caused a failure from the lines that only followed from it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from omnistat_lite.journal.profile import Frame
from omnistat_lite.logs import kinds
from omnistat_lite.logs.kinds import Role, Row
from omnistat_lite.logs.lines import decoded, tidy
from omnistat_lite.logs.masking import quotable
from omnistat_lite.logs.record import MAX_TEXT_CHARACTERS, Cause

_PREFIX = re.compile(
    r"(?: *(\d{1,7}): )?(?:\[rank(\d{1,7})\]: ?|\[\d+,(\d{1,7})\]<std\w+>: ?|\[(\d{1,7})\] "
    r"|\[\w+\d\]:)?(?: +\| (?= ?\S))?"
)
_AFTER_A_BAR = re.compile(r".*\d \[\d+:\d\d[^]]*(?:/s|s/\w+)[^]]*\](?=\S)")
_RANK = re.compile(r"(?i)(?:\brank[ :=]*|\btask |on proc |local_rank: )(\d{1,7})\b(?![-,]\d)")
_PYTHON_FRAME = re.compile(r' +File "(.{1,400})", line (\d{1,9})(?: in |, in |$)')
_EXCEPTION = re.compile(r"(?:[A-Za-z_][\w.]*\.)?[A-Za-z_]\w*(?::( |$)|$)")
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
_BUFFER_CHARACTERS = 8192  # of output that a dying program may still flush after its error
_NEAR_LINES, _BACKTRACE_LINES, _MOST_CLUES = 25, 30, 2000
_CAUSES = (Role.SPECIFIC, Role.GENERAL, Role.SYMPTOM)
_SIGNALS = range(129, 160)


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
    _places: dict[int | None, Frame | None] = field(default_factory=dict)  # of the ranks in a traceback
    _continued: Clue | None = None
    _unplaced: tuple[Clue, int] | None = None  # with how many more lines may give its place
    _header: str = ""  # of the traceback
    _is_ignored: bool = False  # the traceback is one that Python goes on after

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
            place = (
                Frame("", frame[1], int(frame[2]))
                if frame.re is _PYTHON_FRAME
                else Frame("", frame[2], int(frame[1]))
            )
            self._places[rank] = place if place.is_own and "<" not in place.file else self._places.get(rank)
            self._note_place(self._places[rank] if "recent call first" in self._header else None)
        elif not (rank in self._places and line.startswith("  ")):  # or it is a line of source
            self._judge(line, rank)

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
        if line.startswith(("Traceback (most", "Exception ignored", "Current thread 0x")):
            self._is_ignored = line.startswith("Exception ignored") or self._header.startswith(
                "Exception ignored"
            )
            self._header = line
            self._places.pop(rank, None)
            return
        self._header = ""
        closes = rank in self._places and bool(_EXCEPTION.match(line) or line.startswith("Fortran runtime"))
        place = self._places.pop(rank) if closes else None
        if closes and self._is_ignored:
            self._is_ignored = False
        elif clue := self._clue(line, rank, closes):
            self._add(clue, line, place)
        else:
            self._pass(line)

    def _clue(self, line: str, rank: int | None, closes: bool) -> Clue | None:
        def clue(kind: str, role: Role | None, match_at: int = 0) -> Clue:
            return Clue(Cause(line, kind, rank), role, self._number, self._progress, match_at)

        is_harmless = not closes and re.search(kinds.HARMLESS, line)
        for row, pattern in _table(self.custom):
            if (found := pattern.search(line)) and not (
                is_harmless and row.role in _CAUSES and row.kind != kinds.CUSTOM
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
        if clue.role in _CAUSES:
            self._unplaced = clue, _BACKTRACE_LINES
            self._note_place(place or _place_in(line))

    def _pass(self, line: str) -> None:
        """Takes a line that is no clue."""
        if re.search(kinds.HANDLED, line):
            while self.clues and self.clues[-1].number >= self._number - _NEAR_LINES // 2:
                self.clues.pop()
        if self._unplaced and (clue := self._unplaced[0]) and self._unplaced[1]:
            self._unplaced = clue, self._unplaced[1] - 1
            self._note_place(_place_in(line))
        if _STEP.search(line):
            self._progress += len(line)
        self._number += not line.startswith(("\t", "#", "frame #"))

    def _note_place(self, place: Frame | None) -> None:
        if place and self._unplaced:
            cause, self._unplaced = self._unplaced[0].cause, None
            cause.file, cause.line = place.file, place.line

    def finish(self) -> list[Clue]:
        """Returns the clues. A line that only sounds like an error must lie close to a death or the end."""
        ends = [each.number for each in self.clues if each.role is Role.DEATH] + [self._number]
        for clue in self.clues:
            clue.progress_after = self._progress - clue.progress
        return [
            each
            for each in self.clues
            if each.role
            or any(0 <= end - each.number <= (2 if each.is_faint else _NEAR_LINES) for end in ends)
        ]


def _place_in(line: str) -> Frame | None:
    found = next(filter(None, (each.search(line) for each in _PLACES)), None)
    place = Frame("", found["file"], int(found["line"])) if found else None
    return place if place and place.is_own else None


def choose(
    files: Sequence[list[Clue]], exit_code: int | None, was_ended: bool, before: Iterable[Clue] = ()
) -> Cause | None:
    """Picks the cause among each file's clues. The file that fell silent first comes first.

    `was_ended` is for a job that its user or the scheduler ended, and `before` has the clues of its script.
    """
    clues = [clue for own in files for clue in _trusted(own, exit_code)]
    deaths = [clue for clue in clues if clue.role is Role.DEATH]
    verdict = next((clue for clue in clues if clue.role is Role.SCHEDULER), None)
    # An error may have been harmless, unless a process died of it and left the others to wait.
    died_first = deaths and (not verdict or clues.index(deaths[0]) < clues.index(verdict))
    culprit = _culprit(clues) if died_first or not (verdict or was_ended) else None
    if not (culprit := culprit if culprit and (culprit.role in _CAUSES or not verdict) else verdict):
        return None
    if culprit.cause.kind in kinds.MISSING:
        culprit = next(
            (
                each
                for each in (*before, *(c for own in files for c in own))
                if each.cause.kind in kinds.SET_UP
            ),
            culprit,
        )
    cause = culprit.cause
    if cause.kind == kinds.GPU_ASSERTION and not cause.file:  # its kernel runs apart from its caller
        caller = next((each.cause for each in clues if each.cause.file), cause)
        cause.rank, cause.file, cause.line = caller.rank, caller.file, caller.line
    ranks = [culprit.rank_named] if culprit.role is Role.DEATH else [cause.rank, culprit.rank_named]
    ranks += [_first_to_die(deaths) if culprit.role in (*_CAUSES, None) else cause.rank]
    rank = (
        None if culprit.role is Role.SCHEDULER else next((each for each in ranks if each is not None), None)
    )
    file = cause.file and quotable(cause.file[-MAX_TEXT_CHARACTERS:])
    return Cause(quotable(cause.text, culprit.match_at), cause.kind, rank, file, cause.line)


def _trusted(clues: list[Clue], exit_code: int | None) -> list[Clue]:
    """Leaves out the errors that the job went on after."""
    causes = [each for each in clues if each.role in _CAUSES]
    last_progress = causes[-1].progress if causes else 0
    # A little may come from other ranks or from a buffer, but not in a program that a signal then ends.
    was_signalled = exit_code in _SIGNALS and exit_code != 128 + 6

    def is_outlived(clue: Clue) -> bool:
        if clue.role is None or (
            was_signalled and clue.role is not Role.SYMPTOM and clue.rank_named is clue.cause.rank is None
        ):
            return clue.progress_after > 0
        is_repeated_later = clue.progress < last_progress and not any(
            each.role is Role.DEATH and each.progress == clue.progress for each in clues
        )
        return is_repeated_later or clue.progress_after > _BUFFER_CHARACTERS

    return [each for each in clues if each.role is Role.SCHEDULER or not is_outlived(each)]


def _culprit(clues: list[Clue]) -> Clue | None:
    def first(*roles: Role | None, faint: bool = False) -> Clue | None:
        return next((c for c in clues if c.role in roles and c.cause.kind and c.is_faint == faint), None)

    earliest = first(*_CAUSES)
    if earliest and earliest.role is Role.SYMPTOM:
        return first(Role.SPECIFIC) or earliest
    is_kill = (death := first(Role.DEATH)) and death.cause.kind == kinds.KILLED
    return (
        earliest
        or first(None)
        or (death if is_kill else None)
        or first(None, faint=True)
        or death
        or first(Role.VICTIM)
    )


def _first_to_die(deaths: list[Clue]) -> int | None:
    """Returns the rank of a launcher's first notice, if it gave no such notice of another."""
    ranks = {
        each.rank_named
        for each in deaths
        if each.cause.kind == deaths[0].cause.kind and each.cause.text[:3] == deaths[0].cause.text[:3]
    }
    return ranks.pop() if len(ranks) == 1 else None
