"""The rules on the count in a job's output: whether it will get to its end, and whether it has slowed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from omnistat_lite.analysis.geometry import Array
from omnistat_lite.analysis.more_time import minutes_to_ask
from omnistat_lite.analysis.summary import Progress
from omnistat_lite.analysis.timeline import Panel
from omnistat_lite.analysis.units import as_time, rate_words, show
from omnistat_lite.findings.evidence import PART_OF_THE_JOB, Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, Ongoing
from omnistat_lite.findings.pausing import into_the_job
from omnistat_lite.findings.rule import Live, Rule

HEADING = "Progress"
_PARTS = 3  # of the time before a fall, and of that after it
_LEAST_POINTS = 2 * _PARTS
# By the timeline's key: the words, and the share and the amount by which it must change to be worth naming
_COMPANIONS = {
    "gpu_clock": ("clock", 0.07, 0),
    "gpu_temperature": ("temperature", 0.1, 0),
    "gpu_utilization": ("utilisation", 0.15, 5),
    "cpu": ("busy cores", 0.2, 0.1),
    "memory": ("memory", 0.3, 256 << 20),
    "read": ("reading", 0.5, 1 << 20),
    "write": ("writing", 0.5, 1 << 20),
}
_MOST_COMPANIONS = 3


def _progress(seen: Evidence) -> Progress:
    if not seen.whole:
        raise NotApplicable(PART_OF_THE_JOB)
    if not (progress := seen.summary.progress) or not progress.is_even:
        raise NotApplicable("its output counts no steps")
    return progress


class WillNotFinish(Rule):
    """The job is still running, and even at its best recent [rate](output.md#how-far-it-got) it would pass
    its time limit. Example: "At 2.1 steps a second this job needs 7 h 40 min, and has 4 h." Have it write a
    checkpoint in time, or submit it again with the suggested time. Ignore it if the job is meant to run to
    its limit, or will stop early.
    """

    name = "will-not-finish"
    topic = "finishing in time"
    about_efficiency = False
    is_grave = True
    live = Live.WHILE_FOUND

    def check(self, seen: Evidence) -> Found | None:
        job = seen.summary.job
        if job.ending or job.seconds_to_limit is None:
            raise NotApplicable("it has ended" if job.ending else "no scheduler set a limit")
        progress = _progress(seen)
        if progress.seconds_left is None or not progress.per_second:
            raise NotChecked("its output gives no total, or too few counts")
        if (left := progress.seconds_left - progress.age_seconds) <= job.seconds_to_limit:
            return None
        if (progress.least_seconds_left or 0) - progress.age_seconds <= max(job.seconds_to_limit, 0):
            raise NotChecked("its rate is not steady enough to tell")
        needs, has = (show(job.used_seconds + each, "seconds") for each in (left, job.seconds_to_limit))
        found = Found("critical", ongoing=Ongoing(0)).say(
            f"At {rate_words(progress.per_second, progress.unit)} this job needs {needs}, and has {has}."
            f" It has done {progress.count_words()}.",
            "Have it write a checkpoint before the limit, or cancel it now.",
        )
        return found.ask_for("minutes", minutes_to_ask(job.used_seconds + left), "Next time, ask for {}.")


class _Fall(NamedTuple):
    """A lasting fall of the rate. Times are seconds into the job."""

    start: float
    at: float
    end: float
    before: float
    after: float


class Slowdown(Rule):
    """The [rate](output.md#how-far-it-got) fell by {slowdown_percent}, and stayed down for {wait_percent} of
    the time. Example: "After 2 h the rate fell from 2.1 to 1.2 steps a second, and stayed down." Look at what
    else changed then. Ignore it if your later steps have more work in them.
    """

    name = "slowdown"
    topic = "slowing down"
    live = Live.UNTIL_THE_END

    def check(self, seen: Evidence) -> Found | None:
        progress = _progress(seen)
        seconds, counts = np.array([progress.seconds, progress.counts])[:, 1:]
        if len(seconds) <= 2 * _LEAST_POINTS or seconds[-1] - seconds[0] < 2 * seen.needed_seconds:
            raise NotApplicable("its output has too few counts")
        least = max(seen.needed_seconds, seen.limits.wait_percent / 100 * (seconds[-1] - seconds[0]))
        if not (fall := _fall(seconds, counts, least, 1 - seen.limits.slowdown_percent / 100)):
            return None
        lost = (fall.end - fall.at) * (1 - fall.after / fall.before)
        found = Found("warning", lost_seconds=lost, ongoing=Ongoing(fall.end - fall.at)).say(
            f"After {into_the_job(seen, fall.at)} the rate fell from"
            f" {rate_words(fall.before, progress.unit)} to"
            f" {rate_words(fall.after, progress.unit)}, and stayed down. That cost {show(lost, 'seconds')}."
        )
        if changes := list(_changes(seen, fall))[:_MOST_COMPANIONS]:
            return found.say(
                f"At that time {'; '.join(changes)}.", "See whether that is the cause or its effect."
            )
        return found.say(
            "Nothing else that was measured changed then.",
            "Check whether the later steps have more work in them.",
        )


def _fall(seconds: Array, counts: Array, least: float, share: float) -> _Fall | None:
    """The rate changes most where the count lies furthest above a straight line from its start to its end."""
    line = np.interp(seconds, seconds[[0, -1]], counts[[0, -1]])
    knee = int((counts - line).argmax())
    if min(knee, len(seconds) - 1 - knee) < _LEAST_POINTS:
        return None
    start, at, end = map(float, seconds[[0, knee, -1]])
    if min(at - start, end - at) < least:
        return None
    before, after = (
        np.diff(np.interp(edges, seconds, counts)) / np.diff(edges)
        for edges in (np.linspace(start, at, _PARTS + 1), np.linspace(at, end, _PARTS + 1))
    )
    # A pause for a checkpoint slows one part, and a burst at the start speeds up one.
    usual = float(np.median(before))
    return _Fall(start, at, end, usual, float(after.mean())) if after.max() <= share * usual else None


def _changes(seen: Evidence, fall: _Fall) -> Iterator[str]:
    moment = as_time(seen.nodes[0].time_ms(fall.at)) if seen.nodes else None
    near = 0.05 * (fall.end - fall.start)
    for phase in seen.summary.phases:
        if moment and abs((phase.start - moment).total_seconds()) <= near < phase.seconds / 2:
            yield f'the phase "{phase.name}" began'
            break
    panels = {panel.key: panel for panel in seen.timeline.panels}
    for key, (words, share, amount) in _COMPANIONS.items():
        if not (panel := panels.get(key)):
            continue
        before, after = _means(panel, fall.start, fall.at), _means(panel, fall.at, fall.end)
        change = abs(after - before)
        change = np.where(
            change >= np.maximum(share * np.maximum(before, after), max(amount, 1e-9)), change, 0
        )
        place = int(change.argmax())
        if change[place]:
            yield (
                f"{panel.columns[place]}'s {words} went from {show(float(before[place]), panel.unit)} to"
                f" {show(float(after[place]), panel.unit)}"
            )


def _means(panel: Panel, start: float, end: float) -> Array:
    rows = panel.mean[(start <= panel.middles) & (panel.middles <= end)]
    known = (rows == rows).sum(axis=0)
    return np.asarray(np.nansum(rows, axis=0) / np.where(known, known, np.nan))
