"""Picks the line that caused a failure from the lines that only followed from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from omnistat_lite.logs import kinds
from omnistat_lite.logs.clues import Clue
from omnistat_lite.logs.kinds import CAUSES, Role
from omnistat_lite.logs.masking import quotable
from omnistat_lite.logs.record import MAX_TEXT_CHARACTERS, Cause

_BUFFER_CHARACTERS = 8192  # of output that a dying program may still flush after its error
_SIGNALS = range(129, 160)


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
    if not (culprit := culprit if culprit and (culprit.role in CAUSES or not verdict) else verdict):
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
    if not cause.file and (caller := _caller(culprit, clues)):
        cause.rank, cause.file, cause.line = caller.rank, caller.file, caller.line
    ranks = [culprit.rank_named] if culprit.role is Role.DEATH else [cause.rank, culprit.rank_named]
    ranks += [_first_to_die(deaths) if culprit.role in (*CAUSES, None) else cause.rank]
    rank = (
        None if culprit.role is Role.SCHEDULER else next((each for each in ranks if each is not None), None)
    )
    file = cause.file and quotable(cause.file[-MAX_TEXT_CHARACTERS:])
    return Cause(quotable(cause.text, culprit.match_at), cause.kind, rank, file, cause.line)


def _caller(culprit: Clue, clues: list[Clue]) -> Cause | None:
    """A GPU's kernel and a loader's worker run apart from the user's line, which another traceback has."""
    if culprit.cause.kind == kinds.GPU_ASSERTION:
        return next((each.cause for each in clues if each.cause.file), None)
    wrappers = (each for each in clues if each.cause.file and "Caught " in each.cause.text)
    return next((each.cause for each in wrappers if each.cause.rank == culprit.cause.rank), None)


def _trusted(clues: list[Clue], exit_code: int | None) -> list[Clue]:
    """Leaves out the errors that the job went on after."""
    causes = [each for each in clues if each.role in CAUSES]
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

    earliest = first(*CAUSES)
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
