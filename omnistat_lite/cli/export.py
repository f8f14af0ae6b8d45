"""The command `export`, which prints a job's samples, kernels or stacks."""

from __future__ import annotations

import sys
from collections.abc import Callable

import click

from omnistat_lite import metrics
from omnistat_lite.analysis.listing import state_of
from omnistat_lite.cli import options
from omnistat_lite.errors import warn
from omnistat_lite.job.folder import Recording
from omnistat_lite.journal.losses import Loss
from omnistat_lite.reading.choice import choose_attempts, choose_job
from omnistat_lite.reading.opening import opened_job
from omnistat_lite.store.fallback import journals_of, profiles_of


def _warn_of_losses(kind: str, chosen: list[Recording], losses: Callable[[str], list[Loss]]) -> bool:
    """A running job's newest blocks may still be on their way."""
    ended = (each for each in chosen if state_of(each) != "running")
    nodes = [node for node in dict.fromkeys(n for each in ended for n in each.job.nodes) if losses(node)]
    if nodes:
        warn(f"some {kind} of {', '.join(nodes)} were lost, so these are only the rest. The report says when")
    return bool(nodes)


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
    if stacks:
        from omnistat_lite.report.folded_stacks import write_stacks

        chosen = choose_attempts(choose_job(settings, job_id, bool(data)), attempt)
        profiles, nodes = profiles_of(chosen), dict.fromkeys(n for c in chosen for n in c.job.nodes)
        lost = _warn_of_losses("stacks", chosen, profiles.lost_stacks)
        if not write_stacks(profiles, nodes, sys.stdout) and not lost:
            warn(f"job {chosen[-1].job.id} has no stacks: it was too short, or they were off")
        return
    if kernels:
        from omnistat_lite.report.kernels_csv import write_kernels

        chosen = choose_attempts(choose_job(settings, job_id, bool(data)), attempt)
        journals = [journal for each in chosen for journal in journals_of(each)]
        kept = profiles_of(chosen)
        _warn_of_losses("kernels", chosen, lambda node: kept.lost_kernels(node, {}))
        write_kernels(journals, dict.fromkeys(n for each in chosen for n in each.job.nodes), sys.stdout)
        return
    from omnistat_lite.report.samples_csv import write_samples

    with opened_job(settings, job_id, attempt, data_given=bool(data)) as (client, recordings):
        # Without the index's own bookkeeping.
        wanted = (
            f'__name__!~"up|scrape_.*|{metrics.RECEIPT.name}",jobid={metrics.quote(recordings[0].job.id)}'
        )
        nodes = dict.fromkeys(node for each in recordings for node in each.job.nodes)
        by_node = (client.export([f"{wanted},instance={metrics.quote(node)}"]) for node in nodes)
        write_samples((series for node in by_node for series in node), sys.stdout)
