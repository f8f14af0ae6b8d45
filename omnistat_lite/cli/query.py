from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from omnistat_lite.analysis.promql import evaluate
from omnistat_lite.cli import options
from omnistat_lite.cli.reading import opened_job
from omnistat_lite.errors import tell


@click.command()
@click.argument("promql")
@click.option("--format", "style", type=click.Choice(["table", "csv", "json"]), help="[default: table]")
@click.option("--range", "over_span", is_flag=True, help="Over the whole job, not only at its last sample.")
@click.option(
    "--plot",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the range as PNG, PDF or SVG.",
)
@options.data
@options.job
@options.attempt
@options.config
def query(
    promql: str,
    style: str | None,
    over_span: bool,
    plot: Path | None,
    data: str | None,
    job_id: str | None,
    attempt: int | None,
    config: str | None,
) -> None:
    """Ask a question in PromQL. $span stands for the job's duration.

    \b
    Example:
      omnistat-lite query 'max_over_time(omnistat_job_memory_bytes[$span])'
    """
    with opened_job(data, job_id, attempt, config) as (client, recordings):
        result = evaluate(client, [each.job for each in recordings], promql, over_span or bool(plot))
    if style == "json":
        print(json.dumps(result))
    elif style or not plot:
        from omnistat_lite.report.query_result import print_csv, print_table

        (print_csv if style == "csv" else print_table)(result, sys.stdout)
    if plot:
        from omnistat_lite.report.query_plot import write_plot

        write_plot(result, promql, plot)
        tell(f"the plot is {plot}")
