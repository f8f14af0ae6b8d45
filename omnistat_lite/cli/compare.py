"""The command `compare`, which sets runs side by side."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from omnistat_lite.cli import completion, options
from omnistat_lite.errors import tell
from omnistat_lite.reading.listing import catch_up, reviewed
from omnistat_lite.reading.runs import find_runs, holds_a_job
from omnistat_lite.report.progress import progress_bar

if TYPE_CHECKING:
    from omnistat_lite.report.comparison import Comparison


@click.command()
@click.argument("runs", nargs=-1, required=True, shell_complete=completion.job_ids_or_folders)
@click.option(
    "--weak", is_flag=True, help="Take the work to grow with the size. [default: it stays the same]"
)
@click.option("--merit", metavar="NAME", help="The figure of merit that tells a run's speed.")
@options.as_json
@options.pdf
@options.png
@options.html
@options.data
@options.config
def compare(
    runs: tuple[str, ...],
    weak: bool,
    merit: str | None,
    as_json: bool,
    pdf: Path | None,
    png: Path | None,
    html: Path | None,
    data: str | None,
    config: str | None,
) -> None:
    """Set runs side by side, and show how they scale. Each is a job's id or folder, an array or a name.

    \b
    Examples:
      omnistat-lite compare 1234 1240 --pdf change.pdf
      omnistat-lite compare 1234 1235 1236 1237 --png plots
    """
    from omnistat_lite.report.comparison import MOST_ABREAST, Comparison, print_comparison

    # With --data, a bare 17 is a job in there, even if the working directory has a folder of that name.
    folders = {run for run in runs if holds_a_job(Path(run)) and (os.sep in run or not data)}
    # Folders need no data folder, whose setting may name a variable that only a job has.
    settings = options.settings(config, runs[0] if folders == set(runs) else data)
    with contextlib.ExitStack() as stack:
        found = find_runs(runs, folders, settings, stack)
        reviews = [reviewed(*run) for run in found] if len(found) <= MOST_ABREAST else []
        catch_up(found, math.inf)
    comparison = Comparison.of([run.listed for run in found], reviews, weak, merit)
    try:
        if as_json:
            print(json.dumps(comparison.to_json(), indent=2))
        else:
            print_comparison(comparison, sys.stdout)
        sys.stdout.flush()
    finally:  # the files are wanted even if nobody reads the text
        if pdf or png or html:
            _draw(comparison, pdf, png, html)


def _draw(comparison: Comparison, pdf: Path | None, png: Path | None, html: Path | None) -> None:
    from omnistat_lite.report import comparison_files

    if pdf:
        with progress_bar("Drawing the PDF") as progress:
            comparison_files.write_pdf(comparison, pdf, progress)
        tell(f"the PDF is {pdf}")
    if png:
        comparison_files.write_pngs(comparison, png)
        tell(f"the pictures are in {png}")
    if html:
        comparison_files.write_html(comparison, html)
        tell(f"the web page is {html}")
