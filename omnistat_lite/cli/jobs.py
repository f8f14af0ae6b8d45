"""The command `jobs`, which lists a data folder's jobs."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.cli import options
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.folder import NO_FOLDER, not_found
from omnistat_lite.reading.choice import OmnistatData, choose_job
from omnistat_lite.reading.listing import array_tasks, catch_up, known_jobs, named_tasks, with_id


@click.command()
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each job or task, for a spreadsheet.")
@click.option(
    "--by", type=click.Choice(["name"]), help="Sum up the jobs of each name, and say what to request."
)
@click.option("--sort", metavar="COLUMN", help="Order by a figure of merit, or by a column of --csv.")
@click.option("--reverse", is_flag=True, help="Put the highest or newest first.")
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
    as_json: bool,
    as_csv: bool,
    by: str | None,
    sort: str | None,
    reverse: bool,
    wait: float,
    data: str | None,
    job_id: str | None,
    config: str | None,
) -> None:
    """List the jobs in a data folder, or sum up many at once.

    \b
    Examples:
      omnistat-lite jobs
      omnistat-lite jobs --job 1234 --sort loss
      omnistat-lite jobs --by name
    """
    from omnistat_lite.report.groups import groups_json, print_groups
    from omnistat_lite.report.listing import listing_json, print_array, print_listing, print_runs
    from omnistat_lite.report.run_table import in_order, write_csv

    if as_csv and (as_json or by):
        raise click.UsageError("give --csv without --json and --by")
    settings = options.settings(config, data)
    omnistat = click.get_current_context().with_resource(OmnistatData(settings))
    listed = known_jobs(settings, omnistat, job_id)
    tasks = array_tasks(listed, job_id) if job_id else []
    if job_id:
        listed = (
            tasks or named_tasks(listed, job_id) or _one_job(listed, job_id, settings, bool(data), omnistat)
        )
    if not listed:
        raise not_found(Path(settings.victoria_datadir), job_id or "")
    catch_up([(each, settings) for each in listed], wait)
    if sort or tasks or reverse:
        listed = in_order(listed, sort or ("id" if tasks else "start"), reverse)
    fold_arrays = bool(tasks) or not (job_id or sort)
    if as_csv:
        write_csv(listed, sys.stdout)
    elif by and as_json:
        print(json.dumps(groups_json(listed), indent=2))
    elif by:
        print_groups(listed, sys.stdout)
    elif as_json:
        print(json.dumps(listing_json(listed, settings, fold_arrays=fold_arrays), indent=2))
    elif tasks:
        print_array(listed, settings, sys.stdout, sort or "")
    elif sort:
        print_runs(listed, sys.stdout, sort)
    else:
        print_listing(listed, sys.stdout, fold_arrays=fold_arrays)


def _one_job(
    listed: list[ListedJob], job_id: str, settings: Settings, data_given: bool, omnistat: OmnistatData
) -> list[ListedJob]:
    if stored := with_id([each for each in listed if each.recordings[-1].folder == NO_FOLDER], job_id):
        return stored
    wanted = choose_job(settings, job_id, data_given, omnistat)[0].job.id
    return [each for each in listed if each.job.id == wanted]
