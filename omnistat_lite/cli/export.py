"""The command `export`, which prints a job's samples, kernels or stacks."""

from __future__ import annotations

import sys
from collections.abc import Callable

import click

from omnistat_lite import metrics
from omnistat_lite.analysis.listing import state_of
from omnistat_lite.cli import options
from omnistat_lite.errors import warn
from omnistat_lite.journal.losses import Loss
from omnistat_lite.reading.opening import OpenedJob, Source, opened_job


@click.command()
@click.option(
    "--kernels", is_flag=True, help="Export each traced kernel's totals instead, under its full name."
)
@click.option("--stacks", is_flag=True, help="Export the stacks instead, folded for flame graph tools.")
@options.data
@options.job
@options.attempt
@options.config
def export(
    kernels: bool, stacks: bool, data: str | None, job_id: str | None, attempt: int | None, config: str | None
) -> None:
    """Print every sample of a job as CSV.

    \b
    Example:
      omnistat-lite export --job 1234 > 1234.csv
    """
    if kernels and stacks:
        raise click.UsageError("give --kernels or --stacks, not both")
    settings = options.settings(config, data)
    sources = Source.JOURNALS if stacks or kernels else Source.SERVER
    with opened_job(settings, job_id, attempt, sources=sources, data_given=bool(data)) as job:
        if stacks:
            _stacks(job)
        elif kernels:
            _kernels(job)
        else:
            _samples(job)


def _samples(job: OpenedJob) -> None:
    from omnistat_lite.report.samples_csv import write_samples

    # Without the index's own bookkeeping.
    wanted = f'__name__!~"up|scrape_.*|{metrics.RECEIPT.name}",jobid={metrics.quote(job.jobs[0].id)}'
    by_node = (job.client.export([f"{wanted},instance={metrics.quote(node)}"]) for node in job.nodes)
    write_samples((series for node in by_node for series in node), sys.stdout)


def _stacks(job: OpenedJob) -> None:
    from omnistat_lite.report.folded_stacks import write_stacks

    profiles = job.profiles()
    lost = _warn_of_losses("stacks", job, profiles.lost_stacks)
    if not write_stacks(profiles, job.nodes, sys.stdout) and not lost:
        warn(f"job {job.jobs[-1].id} has no stacks: it was too short, or they were off")


def _kernels(job: OpenedJob) -> None:
    from omnistat_lite.analysis.lost_profiles import lost_kernels
    from omnistat_lite.report.kernels_csv import write_kernels

    profiles = job.profiles()
    _warn_of_losses("kernels", job, lambda node: lost_kernels(profiles, node, {}))
    write_kernels(job.journals, job.nodes, sys.stdout)


def _warn_of_losses(kind: str, job: OpenedJob, losses: Callable[[str], list[Loss]]) -> bool:
    """Warn of lost rows, and return whether there are any. A running job's may still be on their way."""
    ended = (each for each in job.recordings if state_of(each) != "running")
    nodes = [node for node in dict.fromkeys(n for each in ended for n in each.job.nodes) if losses(node)]
    if nodes:
        warn(f"some {kind} of {', '.join(nodes)} were lost, so these are only the rest. The report says when")
    return bool(nodes)
