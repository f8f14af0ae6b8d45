"""The command `compare`, which sets two jobs side by side."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from omnistat_lite.cli import completion, options
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import tell
from omnistat_lite.job.folder import NoSuchJob, is_job_folder
from omnistat_lite.reading.opening import opened_job
from omnistat_lite.report.progress import progress_bar
from omnistat_lite.store.omnistat.database import holds_database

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

    # With --data, a bare 17 is a job in there, even if the working directory has a folder of that name.
    folders = {run for run in (a, b) if _holds_a_job(Path(run)) and (os.sep in run or not data)}
    # Two folders need no data folder, whose setting may name a variable that only a job has.
    settings = options.settings(config, a if folders == {a, b} else data)
    try:
        first, first_plots = _read(a, a in folders, settings)
        second, second_plots = _read(b, b in folders, settings)
    except NoSuchJob as error:  # this command has no --job
        raise NoSuchJob(str(error).replace("Give --job", "Give")) from None
    try:
        print_comparison(first, second, sys.stdout)
        sys.stdout.flush()
    finally:  # the file is wanted even if nobody reads the text
        if pdf:
            with progress_bar("Drawing the PDF") as progress:
                from omnistat_lite.report.comparison_pdf import write_comparison_pdf

                write_comparison_pdf((first, second), (first_plots, second_plots), pdf, progress)
            tell(f"the PDF is {pdf}")


def _holds_a_job(folder: Path) -> bool:
    return is_job_folder(folder) or holds_database(folder)


def _read(run: str, is_folder: bool, settings: Settings) -> tuple[Summary, Timeline]:
    if is_folder:
        settings = replace(settings, victoria_datadir=os.path.abspath(run))
    with opened_job(settings, None if is_folder else run) as job, progress_bar("Summing up") as progress:
        return job.review(progress=progress)
