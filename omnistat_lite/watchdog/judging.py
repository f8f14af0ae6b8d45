"""Puts the report's own rules to the last stretch of a running job, and keeps what a user can act on."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.config.settings import Settings
from omnistat_lite.findings import examine
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.store.reader import SampleReader

WINDOWS = 3  # a stall is judged against so many times the wait
_STATES = ("idle-node", "idle-gpu", "straggler")  # found over the whole wait, they have lasted for it
_NEARLY_FULL = 0.85  # until then a cache that is filling looks like a leak


class Current(NamedTuple):
    """A finding that holds now, and since when."""

    finding: Finding
    since_ms: int
    due_ms: float  # from when it is worth a warning

    @property
    def is_pause(self) -> bool:
        """Whether it can be told only from the work that came before it."""
        return bool(self.finding.facts.get("paused"))


class Judgement(NamedTuple):
    """What one round found, and what it found to be over."""

    current: list[Current]
    cleared: set[str]  # the rules that looked, and found nothing that goes on
    phases: list[str]  # that are open
    paused_ms: float | None  # since when some node has got nothing done
    dead_ms: tuple[float, float] | None  # from and until when the job is proven to have shown no life


def wait_seconds(settings: Settings, job: Job) -> float:
    """No finding rests on fewer samples than a report's would."""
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
        return examine(reader, [stretch], limits, profiles=profiles)[0]

    seen = seen_since(first_ms)
    summary = seen.summary
    current = [each for found in summary.findings if (each := _lasting(found, job, settings, now_ms))]
    cleared = _checked(summary).difference(_STATES)
    # GPUs that wait for a moment now and then must not hide the other findings.
    paused = any(each.is_pause and now_ms - each.since_ms >= 500 * wait for each in current)
    if not paused and now_ms - job.start_ms >= 1000 * wait:
        recent = seen_since(since_ms := round(now_ms - 1000 * wait)).summary
        cleared |= _checked(recent).intersection(_STATES)
        for found in (
            each for each in recent.findings if each.rule in _STATES and "paused" not in each.facts
        ):
            everywhere = found.facts.get("all_gpus") or found.facts.get("all_nodes")
            if not everywhere:
                current.append(Current(found, since_ms, now_ms))
            elif found.facts.get("all_nodes") or found.rule in (each.rule for each in summary.findings):
                # Unused GPUs beside busy cores may be a long start-up, which only its length gives away.
                due_ms = (
                    now_ms if found.facts["all_nodes"] else job.start_ms + 1000 * _too_long(job, settings)
                )
                current.append(Current(found, since_ms, due_ms))
    phases = [each.name for each in summary.phases if each.end.timestamp() * 1000 >= now_ms - 1]
    dead, time_ms = seen.life.proven_dead(), seen.nodes[0].time_ms
    dead_ms = (time_ms(dead[0]), time_ms(dead[1])) if dead else None
    starts: list[float] = [each.since_ms for each in current if each.is_pause]
    final = (pause for node in seen.nodes for pause in node.pauses if pause.final)
    starts += [
        time_ms(each.start) for each in final if each.stalled or each.shared_seconds > each.seconds / 2
    ]
    cleared -= {each.finding.rule for each in current}
    return Judgement(current, cleared, phases, min(starts, default=None), dead_ms)


def _checked(summary: Summary) -> set[str]:
    """Missing data clears nothing."""
    if summary.coverage.stored_samples < 0.5 * summary.coverage.expected_samples:
        return set()
    return {check.rule for check in summary.checks if check.result != "skipped"}


def _too_long(job: Job, settings: Settings) -> float:
    """The seconds beyond which work on the host alone is no start-up or checkpoint any more."""
    share = settings.wait_percent / 100 * (job.time_limit_seconds or math.inf)
    return max(share, 60 * settings.wait_minutes, wait_seconds(settings, job))


def _lasting(found: Finding, job: Job, settings: Settings, now_ms: int) -> Current | None:
    facts, wait = found.facts, wait_seconds(settings, job)
    if found.rule == "ecc-errors" and found.severity == "critical":
        return Current(found, now_ms, now_ms)
    if "left" in facts:
        time_left = (job.time_limit_seconds or math.inf) - (now_ms - job.start_ms) / 1000
        if not facts["left"] < time_left:
            return None
        until_full = facts["left"] - (1 - _NEARLY_FULL) * facts["limit"] / facts["rate"]
        since_ms = round(now_ms - 1000 * facts["lasted"])
        return Current(found, since_ms, max(now_ms + 1000 * until_full, since_ms + 1000 * wait))
    if not facts.get("lasted"):
        return None
    since_ms = round(now_ms - 1000 * facts["lasted"])
    due_ms = since_ms + 1000 * (_too_long(job, settings) if facts.get("host_works") else wait)
    return Current(found, since_ms, due_ms)
