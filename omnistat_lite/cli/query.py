"""The command `query`, which asks PromQL of one job."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import click

from omnistat_lite.analysis.promql import evaluate
from omnistat_lite.cli import options
from omnistat_lite.errors import UsageError, tell
from omnistat_lite.metrics import CATALOGUE, GPU
from omnistat_lite.reading.opening import OpenedJob, Source, opened_job

_STRING = re.compile(r"""\"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`""")


@click.command()
@click.argument("promql")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json"]),
    help="How to print the result. [default: table]",
)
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
    Examples:
      omnistat-lite query 'max_over_time(omnistat_job_memory_bytes[$span])'
      omnistat-lite query omnistat_job_memory_bytes --plot memory.png
    """
    if "[]" in _STRING.sub("", promql):
        raise UsageError("a window [] is empty. Put the query in single quotes, or the shell removes $span")
    settings = options.settings(config, data)
    with opened_job(settings, job_id, attempt, sources=Source.SERVER, data_given=bool(data)) as job:
        result = evaluate(job.client, job.jobs, promql, over_span or bool(plot))
        vendor = _vendor_of(job) if result["result"] == [] else None
    try:
        if style == "json":
            print(json.dumps(result))
        elif style or not plot:
            from omnistat_lite.report.query_result import print_csv, print_table

            (print_csv if style == "csv" else print_table)(result, sys.stdout)
        if result["result"] == []:
            sys.stdout.flush()
            _suggest_names(promql, vendor)
    finally:  # the file is wanted even if nobody reads the text
        if plot:
            from omnistat_lite.report.query_plot import write_plot

            write_plot(result, promql, plot)
            tell(f"the plot is {plot}")


def _vendor_of(job: OpenedJob) -> str | None:
    """The vendor of the job's GPUs, if they have just one."""
    found = [
        v
        for v, names in GPU.items()
        if evaluate(job.client, job.jobs, f"last_over_time({names.info.name}[$span])", False)["result"]
    ]
    return found[0] if len(found) == 1 else None


def _suggest_names(promql: str, vendor: str | None) -> None:
    """Suggest names for a misspelt metric or another vendor's, which PromQL answers with nothing."""
    import difflib

    own, other, whose = ("nvml_", "rocm_", "NVIDIA") if vendor == "nvidia" else ("rocm_", "nvml_", "AMD")
    if vendor and other in _STRING.sub("", promql):
        tell(f"this job has {whose}'s GPUs, whose metrics begin with {own}. Try:")
        tell(promql.replace(other, own))
    prefixes = tuple({name.partition("_")[0] + "_" for name in CATALOGUE})
    for word in dict.fromkeys(re.findall(r"\w+", _STRING.sub("", promql))):
        unknown = word.startswith(prefixes) and word not in CATALOGUE
        if unknown and (close := difflib.get_close_matches(word, CATALOGUE)):
            tell(f"names like {word}: {', '.join(close)}")
