"""The jobs in a data folder, with what is known of each without a database."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from omnistat_lite import rms
from omnistat_lite.analysis.headline import Figures, journal_files, load_headline
from omnistat_lite.job.ending import ending_of, may_still_run
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import Recording
from omnistat_lite.job.identity import distinct_jobs


@dataclass
class ListedJob:
    """One entry of a listing: a job's recordings, and its figures if they are known."""

    recordings: list[Recording]  # its attempts, oldest first
    figures: Figures
    summarised: bool
    id: str  # as users know it: an array's task is 17_3
    array: str | None

    @property
    def job(self) -> Job:
        return self.recordings[-1].job

    @property
    def title(self) -> str | None:
        return self.figures.title or self.job.name

    @property
    def start_ms(self) -> int:
        return self.recordings[0].job.start_ms

    @property
    def failed(self) -> bool:
        ended_badly = self.figures.ending not in (None, "completed", "unknown")
        return ended_badly or self.figures.state == "interrupted" or bool(self.job.exit_code)


def list_jobs(recordings: Iterable[Recording]) -> list[ListedJob]:
    listed = []
    for own in distinct_jobs(recordings):
        saved = load_headline(own)
        listed.append(ListedJob(own, saved or _from_facts(own), bool(saved), *_names(own[-1].job)))
    return listed


def _names(job: Job) -> tuple[str, str | None]:
    if pattern := rms.recorded_as(job.scheduler).array_task:
        for name in (job.id, *job.aliases):
            if task := pattern.fullmatch(name):
                return name, task[1]
    return job.id, None


def _from_facts(recordings: Sequence[Recording]) -> Figures:
    spans = [(each.job.end_ms - each.job.start_ms) / 1000 for each in recordings if each.job.end_ms]
    state = state_of(recordings[-1])
    ending = ending_of(replace(recordings[-1].job, state=state))
    return Figures(state, sum(spans) if len(spans) == len(recordings) else None, ending=ending)


def state_of(recording: Recording) -> str:
    job = recording.job
    if job.end_ms:
        return job.state
    if (alive := job.supervisor_alive()) is not None:
        return "running" if alive else "interrupted"
    with contextlib.suppress(OSError):
        written = max([job.start_ms / 1000, *(file.st_mtime for file in journal_files(recording))])
        if may_still_run(job, written):
            return "running"
    return "unknown"
