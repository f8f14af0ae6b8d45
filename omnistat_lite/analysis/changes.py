"""What changed from one run to another: its findings, and the time of its lines of code."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from omnistat_lite.analysis.summary import Hotspot, Summary

_LEAST_SAMPLES = 20
_LEAST_SHARE = 0.03  # of the longer run. Less may be chance
MOST_LINES = 3  # that gained, and that lost

_Function = tuple[str, str]  # its name and its file's


@dataclass
class LineChange:
    """The part of each run's duration that one line took, or one function whose lines have moved."""

    function: str | None
    file: str | None
    line: int | None
    before_seconds: float
    after_seconds: float


@dataclass
class Changes:
    """The rules whose findings went away or came, and the lines whose time changed most."""

    findings_gone: list[str]
    findings_new: list[str]
    findings_unchecked: list[str]  # found in one run, and not checked in the other
    lines: list[LineChange]  # the largest gain first, and the largest loss last


def changes(before: Summary, after: Summary) -> Changes:
    first, second = (dict.fromkeys(each.rule for each in run.findings) for run in (before, after))
    unchecked = {
        each.rule
        for run in (before, after)
        for each in run.checks
        if each.result == "skipped" and each.applies
    }
    gone, new = [each for each in first if each not in second], [each for each in second if each not in first]
    least = _LEAST_SHARE * max(before.job.run_seconds, after.job.run_seconds)
    lines = sorted(_lines(before, after), key=lambda each: each.after_seconds - each.before_seconds)
    return Changes(
        [each for each in gone if each not in unchecked],
        [each for each in new if each not in unchecked],
        [each for each in gone + new if each in unchecked],
        [each for each in lines[:MOST_LINES] if each.before_seconds - each.after_seconds >= least]
        + [each for each in lines[-MOST_LINES:] if each.after_seconds - each.before_seconds >= least],
    )


def leading_spots(summary: Summary) -> list[Hotspot]:
    """The hot spots of the processes that do the job's work."""
    return [each for each in summary.hotspots if each.worker == summary.workers_lead]


def _by_function(summary: Summary) -> dict[_Function, dict[int | None, float]]:
    seconds: dict[_Function, dict[int | None, float]] = defaultdict(lambda: defaultdict(float))
    for spot in leading_spots(summary):
        key = spot.function or "", os.path.basename(spot.file or "")
        seconds[key][spot.line] += spot.percent / 100 * summary.job.run_seconds
    return seconds


def _lines(before: Summary, after: Summary) -> Iterator[LineChange]:
    if any(sum(spot.samples for spot in leading_spots(run)) < _LEAST_SAMPLES for run in (before, after)):
        return
    first, second = _by_function(before), _by_function(after)
    for key in dict.fromkeys([*first, *second]):
        then, now, names = first[key], second[key], (key[0] or None, key[1] or None)
        # An edit moves lines, and then only the function as a whole can be compared.
        if (
            then
            and now
            and max(then, key=then.__getitem__) not in now
            and max(now, key=now.__getitem__) not in then
        ):
            yield LineChange(*names, None, sum(then.values()), sum(now.values()))
        else:
            yield from (LineChange(*names, line, then[line], now[line]) for line in {**then, **now})
