from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from omnistat_lite.cli import completion, options
from omnistat_lite.cli.reading import opened_job, progress_bar
from omnistat_lite.errors import tell
from omnistat_lite.job.folder import JobFolder, NoSuchJob
from omnistat_lite.store.old.database import holds_database

if TYPE_CHECKING:
    from omnistat_lite.analysis.summary import Summary
    from omnistat_lite.analysis.timeline import Timeline


@click.command()
@click.argument("a", shell_complete=completion.job_ids_or_folders)
@click.argument("b", shell_complete=completion.job_ids_or_folders)
@options.pdf
@options.data
@options.config
def compare(a: str, b: str, pdf: Path | None, data: str | None, config: str | None) -> None:
    """Set two runs side by side. Each is a job's id or its folder.

    \b
    Example:
      omnistat-lite compare 1234 1240 --pdf change.pdf
    """
    from omnistat_lite.report.comparison import print_comparison

    try:
        (first, first_plots), (second, second_plots) = _read(a, data, config), _read(b, data, config)
    except NoSuchJob as error:  # this command has no --job
        raise NoSuchJob(str(error).replace("Give --job", "Give")) from None
    print_comparison(first, second, sys.stdout)
    sys.stdout.flush()
    if pdf:
        with progress_bar("Drawing the PDF") as progress:
            from omnistat_lite.report.comparison_pdf import write_comparison_pdf

            write_comparison_pdf((first, second), (first_plots, second_plots), pdf, progress)
        tell(f"the PDF is {pdf}")


def _read(run: str, data: str | None, config: str | None) -> tuple[Summary, Timeline]:
    from omnistat_lite.analysis.summarize import summarize

    # With --data, a bare 17 is a job in there, even if the working directory has a folder of that name.
    holds_a_job = os.path.exists(JobFolder(Path(run)).facts) or holds_database(Path(run))
    is_folder = holds_a_job and (os.sep in run or not data)
    with (
        opened_job(run if is_folder else data, None if is_folder else run, None, config) as (client, found),
        progress_bar("Summing up") as progress,
    ):
        jobs, thresholds = [each.job for each in found], options.thresholds(config, data)
        return summarize(client, jobs, thresholds=thresholds, progress=progress)
