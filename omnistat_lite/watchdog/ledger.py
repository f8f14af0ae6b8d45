"""Remembers from round to round what has been found and said, and decides what is to be said next."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistat_lite.watchdog.judging import WINDOWS, Current, Judgement

_ROUNDS_PER_WAIT = 2.5
_LEAST_PROOF = 0.25  # of a wait, or doubts that come now and then would each announce the stop anew


class Event(NamedTuple):
    """The beginning or end of a warning, or a step in ending the job."""

    kind: str  # "began", "ended", "stopping" or "stopped"
    current: Current


@dataclass
class Ledger:
    """The findings that are known and the warnings that stand."""

    wait_ms: float
    warned: dict[str, Current] = field(default_factory=dict)  # by rule
    brewing: list[Current] = field(default_factory=list)
    paused_ms: float | None = None
    stop_at_ms: float | None = None
    dead_at_ms: float = 0  # the last moment that had been seen when the stop was announced

    def first_ms(self, now_ms: int) -> int:
        """The time at which the next judging begins, which keeps in sight the work before a pause."""
        paused_ms = math.inf if self.paused_ms is None else self.paused_ms
        return round(min(now_ms - self.wait_ms, paused_ms) - (WINDOWS - 1) * self.wait_ms)

    def next_ms(self, now_ms: int) -> float:
        dues = [each.due_ms for each in self.brewing] + [self.stop_at_ms or math.inf]
        usual = now_ms + self.wait_ms / _ROUNDS_PER_WAIT
        return max(min(usual, *dues), now_ms + self.wait_ms / 20)

    def take(self, judgement: Judgement, now_ms: int, stop_on_stall: bool) -> list[Event]:
        ended = [rule for rule in self.warned if rule in judgement.cleared]
        events = [Event("ended", self.warned.pop(rule)) for rule in ended]
        self.brewing, self.paused_ms = [], judgement.paused_ms
        for current in judgement.current:
            if (rule := current.finding.rule) in self.warned:
                since_ms = current.since_ms if current.is_pause else self.warned[rule].since_ms
                self.warned[rule] = current._replace(since_ms=since_ms)
            elif current.due_ms <= now_ms:
                self.warned[rule] = current
                events.append(Event("began", current))
            else:
                self.brewing.append(current)
        return events + (self._count_down(judgement, now_ms) if stop_on_stall else [])

    def _count_down(self, judgement: Judgement, now_ms: int) -> list[Event]:
        """The events on the way to ending the job.

        A rule can only say that the job looks stalled. It is ended on proof that it is dead.
        """
        due = (each for each in judgement.current if each.due_ms <= now_ms)
        stall = next((each for each in due if each.rule.allows_stop), None)
        since_ms, until_ms = judgement.dead_ms or (math.inf, 0)
        if not stall or since_ms > self.dead_at_ms or until_ms < now_ms - self.wait_ms:
            self.stop_at_ms = None  # any sign of life, or any doubt, starts the wait anew
        if not stall or until_ms < now_ms - self.wait_ms:
            return []
        if self.stop_at_ms is None:
            if until_ms - since_ms < _LEAST_PROOF * self.wait_ms:
                return []
            self.stop_at_ms, self.dead_at_ms = now_ms + self.wait_ms, until_ms
            return [Event("stopping", stall)]
        return [Event("stopped", stall)] if until_ms >= self.stop_at_ms else []
