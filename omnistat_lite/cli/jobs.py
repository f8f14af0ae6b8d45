"""The command `jobs`, which lists a data folder's jobs."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import click

from omnistat_lite import rms
from omnistat_lite.analysis.headline import Figures, save_headline
from omnistat_lite.analysis.listing import ListedJob, list_jobs
from omnistat_lite.analysis.units import counted
from omnistat_lite.cli import options
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe, tell, warn
from omnistat_lite.job.folder import NO_FOLDER, Recording, not_found, survey
from omnistat_lite.reading.central import with_stored
from omnistat_lite.reading.choice import OmnistatData, choose_job
from omnistat_lite.reading.opening import opened_job
from omnistat_lite.store.fallback import with_all_parts

MOST_WARNINGS = 3


@click.command()
@options.as_json
@click.option(
    "--by", type=click.Choice(["name"]), help="Sum up the jobs of each name, and say what to request."
)
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=20,
    metavar="S",
    help="Seconds to spend on jobs that have no saved figures yet; inf for all. [default: 20]",
)
@options.data
@options.job_option("One job, or the tasks of one array. [default: all]")
@options.config
def jobs(
    as_json: bool, by: str | None, wait: float, data: str | None, job_id: str | None, config: str | None
) -> None:
    """List the jobs in a data folder, or sum up many at once.

    \b
    Examples:
      omnistat-lite jobs
      omnistat-lite jobs --job 1234 --json
      omnistat-lite jobs --by name
    """
    from omnistat_lite.report.groups import groups_json, print_groups
    from omnistat_lite.report.listing import listing_json, print_array, print_listing

    settings = options.settings(config, data)
    folder = Path(settings.victoria_datadir)
    recordings, damaged = survey(folder)
    _warn_of([str(error) for error in damaged])
    recordings = with_all_parts(folder, recordings)
    omnistat = click.get_current_context().with_resource(OmnistatData(settings))
    recordings = _with_omnistats(recordings, omnistat, job_id)
    if settings.external_victoria:
        try:
            recordings = with_stored(settings, recordings, job_id)
        except OmnistatError as error:
            if not recordings:
                raise
            warn(f"{error}. Listing only the data folder")
    listed = list_jobs(recordings)
    tasks = [each for each in listed if job_id and each.array == job_id.partition("[]")[0]]
    if tasks:
        listed = tasks
    elif named := [
        each
        for each in listed
        if each.job.named and job_id and each.job.scheduler_id in rms.spellings(job_id)
    ]:
        listed = named
    elif job_id and (stored := _stored_as(job_id, listed)):
        listed = stored
    elif job_id:
        wanted = choose_job(settings, job_id, bool(data), omnistat)[0].job.id
        listed = [each for each in listed if each.job.id == wanted]
    elif not listed:
        raise not_found(folder, "")
    _catch_up(listed, wait, settings)
    if by and as_json:
        print(json.dumps(groups_json(listed), indent=2))
    elif by:
        print_groups(listed, sys.stdout)
    elif as_json:
        print(json.dumps(listing_json(listed, settings, fold_arrays=bool(tasks) or not job_id), indent=2))
    elif tasks:
        print_array(tasks, settings, sys.stdout)
    else:
        print_listing(listed, sys.stdout, fold_arrays=not job_id)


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


def _stored_as(job_id: str, listed: list[ListedJob]) -> list[ListedJob]:
    stored = [each for each in listed if each.recordings[-1].folder == NO_FOLDER]
    return [each for each in stored if rms.spellings(job_id) & {each.job.id, *each.job.aliases}]


def _catch_up(listed: list[ListedJob], seconds: float, settings: Settings) -> None:
    """Sum up the ended jobs that have no saved figures, newest first, for as long as there is time."""
    waiting = [each for each in reversed(listed) if not each.summarised and each.figures.state != "running"]
    if waiting and seconds:
        limit = "" if seconds == float("inf") else f", for up to {seconds:g} s"
        tell(f"summing up {counted(len(waiting), 'job')} with no saved figures{limit}")
    began = told = time.monotonic()
    tried, unsaved, problems = 0, 0, []
    for each in waiting:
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
        in_vain = unsaved or any(each.job.whole_nodes_only for each in waiting[:tried])
        again = "" if in_vain else ", or run this again"
        tell(f"{counted(left, 'job')} not summed up yet. To go on, add --wait inf{again}")


def _sum_up(listed: ListedJob, settings: Settings) -> bool:
    """Give the job its figures, and return False if the work will have to be done again."""
    which = (
        listed.recordings if listed.job.whole_nodes_only else listed.job.id
    )  # that database is open already
    with opened_job(settings, which, meant=listed.job) as job:
        summary, _ = job.review()
    listed.figures, listed.summarised = Figures.of(summary), True
    nothing_to_save = summary.job.state == "running" or listed.recordings[-1].folder == NO_FOLDER
    return nothing_to_save or save_headline(listed.recordings, summary)


def _warn_of(problems: list[str]) -> None:
    for problem in problems[:MOST_WARNINGS]:
        warn(problem)
    if len(problems) > MOST_WARNINGS:
        warn(f"and {len(problems) - MOST_WARNINGS:,} more like that")
