"""Puts the report's own rules to the last stretch of a running job, and keeps what a user can act on."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.config.settings import Settings
from omnistat_lite.findings import examine
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found, Ongoing
from omnistat_lite.findings.rule import Live, Rule
from omnistat_lite.findings.rules import RULES
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.store.reader import SampleReader

WINDOWS = 3  # a pause is judged against so many times the wait


class Current(NamedTuple):
    """A finding that holds now, and since when."""

    rule: Rule
    finding: Finding
    since_ms: int
    due_ms: float  # from when it is worth a warning
    is_pause: bool = False


class Judgement(NamedTuple):
    """What one round found, and what it found to be over."""

    current: list[Current]
    cleared: set[str]  # the rules that looked, and found nothing that goes on
    phases: list[str]  # that are open
    paused_ms: float | None  # since when some node has got nothing done
    dead_ms: tuple[float, float] | None  # from and until when the job is proven to have shown no life


def wait_seconds(settings: Settings, job: Job) -> float:
    """How long a finding must last. None rests on fewer samples than a report's would."""
    return max(settings.warn_after or 0, settings.min_samples * job.interval_seconds)


def judge(
    reader: SampleReader,
    profiles: ProfileReader | None,
    job: Job,
    settings: Settings,
    first_ms: int,
    now_ms: int,
) -> Judgement:
    wait = wait_seconds(settings, job)
    # A slow leak gains little in one window. Its forecast is what counts.
    limits = replace(settings, wait_minutes=min(settings.wait_minutes, wait / 150), memory_growth_percent=0)

    def seen_since(start_ms: float) -> Evidence:
        stretch = replace(job, start_ms=max(round(start_ms), job.start_ms), end_ms=now_ms)
        return examine(
            reader,
            [stretch],
            limits,
            profiles=profiles,
            earlier_seconds=(stretch.start_ms - job.start_ms) / 1000,
            is_drawn=False,
        )[0]

    seen, current = seen_since(first_ms), []
    for rule, found, finding in _results(seen):
        if found.ongoing and (due_ms := _due_ms(rule, found.ongoing, job, settings, now_ms)):
            since_ms = round(now_ms - 1000 * found.ongoing.seconds)
            current.append(Current(rule, finding, since_ms, due_ms, found.ongoing.is_pause))
    cleared = {rule.name for rule in _checked(seen) if rule.live in (Live.WHILE_ONGOING, Live.WHILE_FOUND)}
    phases = [each.name for each in seen.summary.phases if each.end.timestamp() * 1000 >= now_ms - 1]
    paused_ms, found_before, dead = _paused_ms(seen, current), set(seen.found), seen.life.proven_dead()
    dead_ms = dead and (seen.nodes[0].time_ms(dead[0]), seen.nodes[0].time_ms(dead[1]))
    del seen  # it grows with the nodes, and so does the next
    # GPUs that wait for a moment now and then must not hide the other findings.
    paused = any(each.is_pause and now_ms - each.since_ms >= 500 * wait for each in current)
    if not paused and now_ms - job.start_ms >= 1000 * wait:
        recent = seen_since(since_ms := round(now_ms - 1000 * wait))
        cleared |= {rule.name for rule in _checked(recent) if rule.live is Live.OVER_THE_WAIT}
        for rule, found, finding in _results(recent):
            if rule.live is not Live.OVER_THE_WAIT or found.ongoing:
                continue
            if not found.may_be_start_up:
                current.append(Current(rule, finding, since_ms, now_ms))
            elif rule.name in found_before:
                current.append(
                    Current(rule, finding, since_ms, job.start_ms + 1000 * _too_long(job, settings))
                )
    return Judgement(current, cleared - {each.rule.name for each in current}, phases, paused_ms, dead_ms)


def _results(seen: Evidence) -> list[tuple[Rule, Found, Finding]]:
    rules = {rule.name: rule for rule in RULES}
    return [(rules[each.rule], seen.found[each.rule], each) for each in seen.summary.findings]


def _checked(seen: Evidence) -> list[Rule]:
    """The rules that could be checked. Where much data is missing none counts, so that it clears nothing."""
    summary = seen.summary
    if summary.coverage.stored_samples < 0.5 * summary.coverage.expected_samples:
        return []
    return [rule for rule, check in zip(RULES, summary.checks) if check.result != "skipped"]


def _paused_ms(seen: Evidence, current: list[Current]) -> float | None:
    final = [(node, pause) for node in seen.nodes for pause in node.pauses if pause.final]
    starts = [node.time_ms(p.start) for node, p in final if p.stalled or p.shared_seconds > p.seconds / 2]
    return min([*starts, *(each.since_ms for each in current if each.is_pause)], default=None)


def _too_long(job: Job, settings: Settings) -> float:
    """The seconds beyond which work on the host alone is no start-up or checkpoint any more."""
    share = settings.wait_percent / 100 * (job.time_limit_seconds or math.inf)
    return max(share, 60 * settings.wait_minutes, wait_seconds(settings, job))


def _due_ms(rule: Rule, ongoing: Ongoing, job: Job, settings: Settings, now_ms: int) -> float | None:
    """When a finding is worth a warning, if it ever will be."""
    if rule.live in (Live.FOR_GOOD, Live.WHILE_FOUND):
        return now_ms
    time_left = (job.time_limit_seconds or math.inf) - (now_ms - job.start_ms) / 1000
    if not ongoing.seconds or (ongoing.fatal_in is not None and not ongoing.fatal_in < time_left):
        return None
    patience = _too_long(job, settings) if ongoing.may_be_a_stage else wait_seconds(settings, job)
    return now_ms + 1000 * max(ongoing.due_in, patience - ongoing.seconds)
