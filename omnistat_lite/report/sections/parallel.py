"""The sections on a job's ranks and threads."""

from __future__ import annotations

from omnistat_lite.analysis.ranks import call_text
from omnistat_lite.analysis.summary import MpiCall, RankUsage, Summary, Team
from omnistat_lite.analysis.units import show
from omnistat_lite.report.tables import Column, Section, tabulate

MOST_CALLS = 5
_CORES = "Threads are those that worked, and cores are those on which they were allowed to run."


def mpi_calls(summary: Summary) -> Section | None:
    calls = [call for call in summary.mpi_calls[:MOST_CALLS] if call.percent >= 1]
    column: Column[MpiCall] = Column(("Share of the", "ranks' time"), "percent", lambda call: call.percent)
    return (
        tabulate("MPI calls", "call", calls, call_text, [column], bar=lambda call: call.percent / 100)
        if calls
        else None
    )


def _shows_ranks(summary: Summary) -> bool:
    return sum(rank.mpi_percent is not None for rank in summary.ranks) >= 2


def ranks(summary: Summary) -> Section | None:
    if not _shows_ranks(summary):
        return None
    measured = [rank for rank in summary.ranks if rank.mpi_percent is not None]
    has_threads = any(rank.threads for rank in measured)
    threads: list[Column[RankUsage]] = [
        Column(("", "Threads"), "count", lambda rank: rank.threads),
        Column(("", "Cores"), "count", lambda rank: rank.cores),
    ]
    columns: list[Column[RankUsage]] = [
        Column(("Time", "in MPI"), "percent", lambda rank: rank.mpi_percent),
        *(threads if has_threads else ()),
        Column(("Rank", "samples"), "count", lambda rank: rank.samples),
    ]
    section = tabulate(
        "MPI ranks",
        "rank",
        measured,
        lambda rank: f"{'unnumbered' if rank.rank is None else rank.rank} ({rank.node})",
        columns,
        bar=lambda rank: (rank.mpi_percent or 0) / 100,
    )
    section.lines += [_CORES] * has_threads
    return section


def threads(summary: Summary) -> Section | None:
    """Lists the threaded processes of a job that has no table of ranks."""
    teams = [team for team in summary.teams if team.threads > 1 and team.seconds >= summary.job.seconds / 10]
    if not teams or _shows_ranks(summary):
        return None
    columns: list[Column[Team]] = [
        Column(("", "Threads"), "count", lambda team: team.threads),
        Column(("", "Cores"), "count", lambda team: team.core_count or None),
    ]

    def name(team: Team) -> str:
        return f"{team.program} ({team.node}{'' if team.rank is None else f', rank {team.rank}'})"

    section = tabulate("Threads", "program", teams, name, columns)
    section.lines.append(_CORES)
    return section


def efficiency(summary: Summary) -> Section | None:
    if not (pop := summary.efficiency):
        return None
    parallel, balance, communication = (
        show(each, "percent")
        for each in (pop.parallel_percent, pop.load_balance_percent, pop.communication_percent)
    )
    return Section(
        "Parallel efficiency",
        lines=[
            f"The ranks and threads did useful work for {parallel} of their time. That is a load balance of"
            f" {balance} times a communication efficiency of {communication}. Above 80% is good for each."
        ],
    )
