"""Lists the jobs of a data folder, and sums up those that have no saved figures yet."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite import rms
from omnistat_lite.analysis.headline import Figures, journal_files, save_headline
from omnistat_lite.analysis.listing import ListedJob, list_jobs
from omnistat_lite.analysis.units import counted
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe, tell, warn
from omnistat_lite.job.folder import NO_FOLDER, Recording, survey
from omnistat_lite.reading.central import with_stored
from omnistat_lite.reading.choice import OmnistatData
from omnistat_lite.reading.opening import Source, opened_job
from omnistat_lite.store.fallback import with_all_parts

if TYPE_CHECKING:
    from omnistat_lite.analysis.summary import Summary
    from omnistat_lite.analysis.timeline import Timeline

MOST_WARNINGS = 3
_SMALL_BYTES = 4 << 20  # of journals, which are read sooner than a server starts


def known_jobs(settings: Settings, omnistat: OmnistatData, job_id: str | None) -> list[ListedJob]:
    """The data folder's jobs and the central server's. `job_id` spares looking for others than that."""
    folder = Path(settings.victoria_datadir)
    recordings, damaged = survey(folder)
    _warn_of([str(error) for error in damaged])
    recordings = _with_omnistats(with_all_parts(folder, recordings), omnistat, job_id)
    if settings.external_victoria:
        try:
            recordings = with_stored(settings, recordings, job_id)
        except OmnistatError as error:
            if not recordings:
                raise
            warn(f"{error}. Listing only the data folder")
    return list_jobs(recordings)


def array_tasks(listed: list[ListedJob], array: str) -> list[ListedJob]:
    return [each for each in listed if each.array == array.partition("[]")[0]]


def named_tasks(listed: list[ListedJob], job_id: str) -> list[ListedJob]:
    """The recordings that were given a name within one job of the scheduler's."""
    spellings = rms.spellings(job_id)
    return [each for each in listed if each.job.named and each.job.scheduler_id in spellings]


def with_id(listed: list[ListedJob], job_id: str) -> list[ListedJob]:
    spellings = rms.spellings(job_id)
    return [each for each in listed if spellings & {each.job.id, *each.job.aliases}]


def _with_omnistats(own: list[Recording], omnistat: OmnistatData, job_id: str | None) -> list[Recording]:
    """The recordings in `own`, and those in Omnistat's database."""
    known = {each.job.id for each in own}
    try:
        found = [] if job_id in known else omnistat.recordings()
    except OmnistatError as error:
        if not own:
            raise
        warn(f"Omnistat's jobs are not listed: {error}")
        return own
    hidden = sorted(known.intersection(each.job.id for each in found))
    _warn_of(
        [f"a folder hides Omnistat's job {each}. Move that folder elsewhere to read it" for each in hidden]
    )
    return sorted(
        [*own, *(each for each in found if each.job.id not in known)], key=lambda each: each.job.start_ms
    )


def catch_up(runs: Sequence[tuple[ListedJob, Settings]], seconds: float) -> None:
    """Sum up the ended jobs that have no saved figures, newest first, for as long as there is time."""
    waiting = [run for run in reversed(runs) if not run[0].summarised and run[0].figures.state != "running"]
    if waiting and seconds:
        limit = "" if seconds == float("inf") else f", for up to {seconds:g} s"
        tell(f"summing up {counted(len(waiting), 'job')} with no saved figures{limit}")
    began = told = time.monotonic()
    tried, unsaved, problems = 0, 0, []
    for each, settings in waiting:
        if time.monotonic() - began >= seconds:
            break
        tried += 1
        try:
            unsaved += not _sum_up(each, settings)
        except (OmnistatError, OSError) as error:
            problems.append(f"job {each.id} has no figures: {describe(error)}")
        if time.monotonic() - told >= 5:  # as lines, since each job draws a progress bar of its own
            told = time.monotonic()
            tell(f"{tried:,} of {len(waiting):,} done")
    _warn_of(problems)
    if unsaved:
        tell(
            f"the figures of {counted(unsaved, 'job')} could not be saved, so the next listing is no faster. "
            "That takes a folder that you own and may write, such as a copy"
        )
    if left := len(waiting) - tried:
        in_vain = unsaved or any(each.job.whole_nodes_only for each, _ in waiting[:tried])
        again = "" if in_vain else ", or run this again"
        tell(f"{counted(left, 'job')} not summed up yet. To go on, add --wait inf{again}")


def reviewed(listed: ListedJob, settings: Settings) -> tuple[Summary, Timeline]:
    """Sum up the job, and give it its figures."""
    last = listed.recordings[-1]
    is_own = not listed.job.whole_nodes_only and last.folder != NO_FOLDER
    sizes = [file.st_size for each in listed.recordings for file in journal_files(each)] if is_own else []
    is_small = 0 < sum(sizes) <= _SMALL_BYTES and listed.job.end_ms is not None
    # Omnistat's database is open already, and finding a job anew takes a survey of the whole folder.
    which = listed.recordings if is_small or listed.job.whole_nodes_only else listed.job.id
    with opened_job(
        settings, which, sources=Source.JOURNALS if is_small else Source.ANY, meant=listed.job
    ) as job:
        summary, timeline = job.review()
    listed.figures, listed.summarised = Figures.of(summary), True
    return summary, timeline


def _sum_up(listed: ListedJob, settings: Settings) -> bool:
    """Give the job its figures, and return False if the work will have to be done again."""
    summary, _ = reviewed(listed, settings)
    nothing_to_save = summary.job.state == "running" or listed.recordings[-1].folder == NO_FOLDER
    return nothing_to_save or save_headline(listed.recordings, summary)


def _warn_of(problems: list[str]) -> None:
    for problem in problems[:MOST_WARNINGS]:
        warn(problem)
    if len(problems) > MOST_WARNINGS:
        warn(f"and {len(problems) - MOST_WARNINGS:,} more like that")
