"""The command `report`, which draws a job's summary in each format."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from omnistat_lite.analysis.headline import save_headline
from omnistat_lite.cli import options
from omnistat_lite.errors import tell
from omnistat_lite.reading.opening import opened_job
from omnistat_lite.report.progress import progress_bar

if TYPE_CHECKING:
    from omnistat_lite.analysis.summary import Summary
    from omnistat_lite.analysis.timeline import Timeline


@click.command()
@options.as_json
@click.option("--accounting", is_flag=True, help="Print one line of key=value pairs instead, for a ledger.")
@options.pdf
@options.png
@options.html
@options.data
@options.job
@options.attempt
@click.option("--step", metavar="ID", help="Only the time and nodes of one srun or flux run.")
@click.option("--phase", metavar="NAME", help="Only the time of one phase, in all its rounds.")
@options.config
def report(
    as_json: bool,
    accounting: bool,
    pdf: Path | None,
    png: Path | None,
    html: Path | None,
    data: str | None,
    job_id: str | None,
    attempt: int | None,
    step: str | None,
    phase: str | None,
    config: str | None,
) -> None:
    """Report on a running, finished or killed job.

    \b
    Example:
      omnistat-lite report --job 1234 --pdf 1234.pdf
    """
    if as_json and accounting:
        raise click.UsageError("give --json or --accounting, not both")
    if step and phase:
        raise click.UsageError("give --step or --phase, not both")
    settings = options.settings(config, data)
    with (
        opened_job(settings, job_id, attempt, data_given=bool(data)) as job,
        progress_bar("Summing up") as progress,
    ):
        summary, timeline = job.review(step, phase, progress)
    if not attempt and not step and phase is None:
        save_headline(job.recordings, summary)
    try:
        _print(summary, as_json, accounting)
    finally:  # the files are wanted even if nobody reads the text
        draw(summary, timeline, pdf, png, html)


def _print(summary: Summary, as_json: bool, accounting: bool) -> None:
    if as_json:
        print(json.dumps(summary.to_json(), indent=2))
    elif accounting:
        from omnistat_lite.report.accounting import accounting_line

        print(accounting_line(summary))
    else:
        from omnistat_lite.report.text import print_summary

        print_summary(summary, sys.stdout)
    sys.stdout.flush()


def draw(
    summary: Summary,
    timeline: Timeline,
    pdf: Path | None = None,
    png: Path | None = None,
    html: Path | None = None,
) -> None:
    if pdf:
        with progress_bar("Drawing the PDF") as progress:
            from omnistat_lite.report.pdf import write_pdf

            write_pdf(summary, timeline, pdf, progress)
        tell(f"the PDF is {pdf}")
    if png:
        with progress_bar("Drawing the pictures") as progress:
            from omnistat_lite.report.png import write_pngs

            count = len(write_pngs(summary, timeline, png, progress))
        tell(f"{count} pictures are in {png}")
    if html:
        from omnistat_lite.report.html.page import write_html

        write_html(summary, timeline, html)
        tell(f"the web page is {html}")
