"""Chooses a job on a central server, and gives a view of that job alone."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from omnistat_lite import rms
from omnistat_lite.analysis.listing import state_of
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import END_OF_TIME_MS
from omnistat_lite.job.folder import NO_FOLDER, Recording
from omnistat_lite.rms.base import user_name
from omnistat_lite.store.audit import audit
from omnistat_lite.store.external import ExternalClient
from omnistat_lite.store.fill import Progress
from omnistat_lite.store.job_facts import stored_jobs
from omnistat_lite.store.upload import upload

_LAST_SAMPLE_MS = 60_000  # it may follow the job's end by this much


class View(NamedTuple):
    """A central server's view of one job, and what is wrong with it."""

    client: ExternalClient
    short: list[str]  # the nodes of which it has lost samples
    repeats: bool  # it holds some sample twice


def stored_recordings(server: ExternalClient, job_id: str | None) -> list[Recording]:
    """One job's recordings on the server, oldest first.

    It is the job with that id, yours before another user's, or else the surrounding job or your newest.
    """
    wanted = job_id or rms.detect(os.environ).job_id()
    spellings = rms.spellings(wanted) if wanted else set()
    named = [job for text in spellings for job in stored_jobs(server, jobid=text)]
    found = [job for job in named if job.user == user_name()]
    if not found:
        own = stored_jobs(server, user=user_name())
        found = [job for job in own if spellings.intersection(job.aliases)] or (named if job_id else own)
    if not found:
        what = f"job {job_id}" if job_id else "a job of yours"
        raise OmnistatError(
            f"neither the data folder nor {server.url} holds {what}. "
            "Name its folder with --data; 'omnistat-lite jobs' lists what there is."
        )
    found.sort(key=lambda job: job.launched_ms)
    return [
        Recording(NO_FOLDER, job) for job in found if (job.id, job.user) == (found[-1].id, found[-1].user)
    ]


def with_stored(settings: Settings, at_hand: list[Recording], job_id: str | None) -> list[Recording]:
    """The recordings `at_hand`, and those of your jobs that only the server holds."""
    server = ExternalClient(settings)
    jobs = stored_jobs(server, user=user_name())
    if job_id and not any(rms.spellings(job_id) & {job.id, *job.aliases} for job in jobs):
        with contextlib.suppress(OmnistatError):
            jobs += [each.job for each in stored_recordings(server, job_id)]
    known = {each.job.id for each in at_hand}
    stored = [Recording(NO_FOLDER, job) for job in jobs if job.id not in known]
    return sorted([*at_hand, *stored], key=lambda each: each.job.start_ms)


def view_of(
    server: ExternalClient, chosen: list[Recording], every: list[Recording], progress: Progress | None
) -> View:
    """A view of the chosen recordings, among all that have their id.

    The server first gets what it lacks of them, unless their collectors are still sending.
    """
    short: set[str] = set()
    repeats = False
    for each in chosen:
        if each.folder == NO_FOLDER:
            found = audit(server, each.job)
            short.update(found.short)
            repeats |= found.repeats
        elif state_of(each) != "running":
            repeats |= upload(server, each, progress).repeats
    first, last = chosen[0].job, chosen[-1].job
    later = [
        each.job.launched_ms - 1 for each in every if each.job.launched_ms > (last.end_ms or last.launched_ms)
    ]
    end_ms = min([(last.end_ms or END_OF_TIME_MS) + _LAST_SAMPLE_MS, *later])
    return View(server.about(last, (first.launched_ms, end_ms)), sorted(short), repeats)
