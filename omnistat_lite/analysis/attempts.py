"""The recordings that one report covers, each with a known end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from omnistat_lite.analysis.summary import AttemptFacts
from omnistat_lite.analysis.units import as_time
from omnistat_lite.job.ending import SCRIPT_ENDED, may_still_run
from omnistat_lite.job.facts import END_OF_TIME_MS, Job
from omnistat_lite.store.reader import SampleReader


@dataclass
class Attempt:
    """One recording of a job, with its number and a known end."""

    number: int
    job: Job
    end_ms: int
    bounds: tuple[int, int]  # its samples lie from the first of these up to the second

    @property
    def span(self) -> tuple[int, int]:
        return self.job.start_ms, self.end_ms

    def among(self, spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        return [span for span in spans if self.bounds[0] <= span[0] < self.bounds[1]]

    def facts(self) -> AttemptFacts:
        job = self.job
        seconds = (self.end_ms - job.start_ms) / 1000
        return AttemptFacts(
            self.number,
            as_time(job.start_ms),
            as_time(self.end_ms),
            seconds,
            job.state,
            job.exit_code,
            list(job.nodes),
            job.failed_nodes,
        )


def attempts_of(reader: SampleReader, jobs: Sequence[Job]) -> list[Attempt]:
    edges = [1, *(job.launched_ms for job in jobs[1:]), END_OF_TIME_MS]
    attempts = []
    for number, (job, first, beyond) in enumerate(zip(jobs, edges, edges[1:]), 1):
        if job.end_ms is None:
            job = _with_end(reader, job, None if job is jobs[-1] else beyond)
        assert job.end_ms is not None
        attempts.append(Attempt(number, job, job.end_ms, (first, beyond)))
    return attempts


def _with_end(reader: SampleReader, job: Job, next_attempt_ms: int | None) -> Job:
    """The job with its last sample as its end. It is running, or was killed together with its supervisor."""
    last = max((reader.sample_range(job, next_attempt_ms) or (0, 0))[1], job.start_ms + 1)
    alive = False if next_attempt_ms else job.supervisor_alive()
    if alive or (alive is None and may_still_run(job, last / 1000)):
        return replace(job, end_ms=last)
    cause = f"the job got {job.signal}" if job.signal else "it was killed, or our supervisor was"
    if job.ending in ("completed", "failed", "crashed"):  # the scheduler ended what the script left
        cause = SCRIPT_ENDED
    return replace(job, end_ms=last, state="interrupted", interruption=cause)
