"""The report's sections. Each is a function of the summary, listed in SECTIONS; None leaves it out."""

from __future__ import annotations

from collections.abc import Callable

from omnistat_lite.analysis.summary import Summary
from omnistat_lite.report.sections import (
    caveats,
    files,
    gpus,
    history,
    hosts,
    kernels,
    parallel,
    progress,
    time_use,
)
from omnistat_lite.report.tables import Section

SECTIONS: list[Callable[[Summary], Section | None]] = [
    time_use.split,
    time_use.while_gpus_idled,
    time_use.hot_lines,
    time_use.inside_the_hottest_line,
    time_use.other_hot_lines,
    parallel.mpi_calls,
    parallel.ranks,
    parallel.threads,
    parallel.efficiency,
    hosts.by_node,
    files.by_rank,
    files.files,
    files.folders,
    gpus.by_gpu,
    kernels.activity,
    kernels.gpu_time,
    kernels.top_kernels,
    kernels.copies,
    kernels.achieved,
    progress.phases,
    progress.phases_io,
    progress.merits,
    gpus.gpu_details,
    history.attempts,
    history.steps,
    hosts.processes,
    gpus.energy,
    hosts.whole_nodes,
    files.servers,
    caveats.notes,
    caveats.unavailable,
    caveats.coverage,
    caveats.measurement,
]
