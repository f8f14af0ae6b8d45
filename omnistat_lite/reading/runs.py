"""Finds the runs that the words of `compare` mean: folders, jobs, arrays and names."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.analysis.listing import ListedJob, list_jobs
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.folder import NoSuchJob, is_job_folder
from omnistat_lite.reading.choice import OmnistatData, choose_attempts, choose_job
from omnistat_lite.reading.listing import array_tasks, known_jobs, named_tasks, with_id
from omnistat_lite.store.omnistat.database import holds_database


class Run(NamedTuple):
    """A job, and the settings that name its data folder."""

    listed: ListedJob
    settings: Settings


def holds_a_job(folder: Path) -> bool:
    return is_job_folder(folder) or holds_database(folder)


def find_runs(
    words: Sequence[str], folders: set[str], settings: Settings, stack: contextlib.ExitStack
) -> list[Run]:
    """The runs in the order given. They can be read for as long as `stack` lasts."""
    omnistat = stack.enter_context(OmnistatData(settings))
    # A central server is asked for one job at a time, unless a name must be looked for.
    known = functools.cache(lambda job_id: known_jobs(settings, omnistat, job_id))
    runs: list[Run] = []
    for word in words:
        if word in folders:
            own = replace(settings, victoria_datadir=os.path.abspath(word))
            recordings = choose_job(own, None, True, stack.enter_context(OmnistatData(own)))
            runs.append(Run(list_jobs(choose_attempts(recordings, None))[-1], own))
            continue
        listed = known(word if settings.external_victoria else None)
        found = array_tasks(listed, word) or (named_tasks(listed, word) if len(words) == 1 else [])
        found = (
            found or _one_of(with_id(listed, word)) or [each for each in known(None) if each.job.name == word]
        )
        try:
            found = found or list_jobs(choose_attempts(choose_job(settings, word, True, omnistat), None))
        except NoSuchJob as error:  # this command has no --job
            raise NoSuchJob(str(error).replace("Give --job", "Give")) from None
        runs += [Run(each, settings) for each in found]
    if len(runs) < 2:
        raise OmnistatError(
            f"{words[0]} is only one run. Give another job, or an array or a name that has several"
        )
    return (
        runs if len(runs) == 2 else list({(run.listed.id, run.listed.start_ms): run for run in runs}.values())
    )


def _one_of(namesakes: list[ListedJob]) -> list[ListedJob]:
    """Unrelated jobs may have one id. The one that `report` would read is meant."""
    if len(namesakes) < 2:
        return namesakes
    recordings = sorted(
        (each for job in namesakes for each in job.recordings), key=lambda each: each.job.start_ms
    )
    return list_jobs(choose_attempts(recordings, None))
