"""The one table of a job's figures. The totals, tables, tiles, `jobs`, `compare` and keys.md draw on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from omnistat_lite import metrics
from omnistat_lite.analysis.summary import GpuUsage, NodeUsage, Summary
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.analysis.units import AT_LEAST, Quantity

# The ways of summing a figure over nodes or GPUs, in the words of the manual
SUM = "The sum of {}"
HIGHEST = "The highest of {}"
MEAN = "The mean of {}, weighted by time"
AT_ONCE = "The sum of {}, each for the share of the job's time that it was held"


@dataclass(frozen=True)
class Figure:
    """One figure of a job. It is among the JSON's `totals` if `Totals` has a field of its key."""

    key: str
    label: str
    unit: str
    path: str  # to its values in a summary, as in the JSON
    summing: str | None = None  # None: it is not summed, or it is summed as another figure's limit
    heading: str = ""  # of its column. A figure of the nodes that has one is in their table
    metric: metrics.Metric | None = None  # from which the node's field is filled
    limit: str | None = None  # the key of the figure that says how high this one could have been
    compared: bool = True
    from_cpu_time: bool = False  # it is a lower bound where some CPU time could not be counted

    @property
    def scope(self) -> str:
        """The part of a summary that holds the figure, such as "nodes" or "gpus"."""
        return self.path.partition(".")[0]

    def part(self, holder: object) -> float | None:
        """Return the value of one node or GPU."""
        found: Any = holder
        for name in self.path.split(".")[1:]:
            found = None if found is None else getattr(found, name)
        value: float | None = found
        return value

    def summed(
        self, holders: Sequence[NodeUsage | GpuUsage], seconds: float
    ) -> tuple[float | None, float | None]:
        """Return the job's value and its limit.

        Use is set against the limit only where it was measured, since a silent node is not an idle one.
        """
        measured = [each for each in holders if self.part(each) is not None]
        if measured and self.summing == HIGHEST:
            measured = [max(measured, key=lambda each: self.part(each) or 0)]

        def total(figure: Figure) -> float | None:
            parts = [(value, each.seconds) for each in measured if (value := figure.part(each)) is not None]
            if not parts or len(parts) < len(measured):
                return None
            if self.summing == MEAN:
                weight = sum(held for _, held in parts)
                return sum(value * held for value, held in parts) / weight if weight else None
            if self.summing == AT_ONCE:
                return sum(value * (held / seconds) for value, held in parts)
            return sum(value for value, _ in parts)

        return total(self), total(FIGURES[self.limit]) if self.limit else None

    def of(self, summary: Summary) -> Quantity:
        """Return the figure of a whole job."""
        holder = getattr(summary, self.scope)
        if hasattr(summary.totals, self.key):
            value = getattr(summary.totals, self.key)
        else:
            value = self.summed(holder, summary.job.run_seconds)[0] if self.summing else self.part(holder)
        return self.quantity(value, self.from_cpu_time and bool(nodes_short_of_cpu_time(summary)))

    def quantity(self, value: float | None, short_of_cpu_time: bool = False) -> Quantity:
        return Quantity(value, self.unit, AT_LEAST if self.from_cpu_time and short_of_cpu_time else "")


# `compare` and the table of nodes keep this order.
_TABLE = [
    Figure("seconds", "Duration", "seconds", "job.seconds", heading="Duration"),
    Figure("energy_joules", "Energy", "joules as Wh", "totals.energy_joules", heading="Energy"),
    Figure("gpu_energy_joules", "GPU energy", "joules as Wh", "gpus.energy_joules", SUM, "Energy total"),
    Figure(
        "gpu_utilization_percent",
        "GPU busy, mean",
        "percent",
        "gpus.utilization_percent.mean",
        MEAN,
        "Busy mean",
    ),
    Figure("gpu_power_watts", "GPU power, mean", "watts", "gpus.power_watts.mean", MEAN, "Power mean"),
    Figure(
        "max_gpu_power_watts",
        "GPU power, peak",
        "watts",
        "gpus.power_watts.max",
        HIGHEST,
        "Power peak",
        compared=False,
    ),
    Figure(
        "max_gpu_memory_bytes",
        "GPU memory, peak",
        "bytes",
        "gpus.memory_bytes.max",
        HIGHEST,
        "Memory peak",
        limit="gpu_memory_total_bytes",
    ),
    Figure("gpu_memory_total_bytes", "GPU memory, total", "bytes", "gpus.memory_total_bytes", compared=False),
    Figure("gpu_hours_held", "GPU-hours held", "hours", "totals.gpu_hours_held"),
    Figure(
        "cpu_cores_mean",
        "CPU cores, mean",
        "cores",
        "nodes.cpu_cores.mean",
        AT_ONCE,
        "Cores mean",
        limit="cpu_cores_allocated",
        from_cpu_time=True,
    ),
    Figure(
        "max_cpu_cores",
        "CPU cores, peak",
        "cores",
        "nodes.cpu_cores.max",
        HIGHEST,
        "Cores peak",
        compared=False,
        from_cpu_time=True,
    ),
    Figure(
        "cpu_cores_allocated",
        "CPU cores, granted",
        "count",
        "nodes.cpu_cores_allocated",
        heading="Cores granted",
        compared=False,
    ),
    Figure("cpu_seconds", "CPU time", "seconds", "nodes.cpu_seconds", SUM, from_cpu_time=True),
    Figure(
        "memory_bytes",
        "Memory, mean",
        "bytes",
        "nodes.memory_bytes.mean",
        heading="Memory mean",
        compared=False,
    ),
    Figure(
        "max_memory_bytes",
        "Memory, peak",
        "bytes",
        "nodes.memory_bytes.max",
        HIGHEST,
        "Memory peak",
        limit="memory_allocated_bytes",
    ),
    Figure(
        "memory_allocated_bytes",
        "Memory, granted",
        "bytes",
        "nodes.memory_allocated_bytes",
        heading="Memory granted",
        compared=False,
    ),
    Figure("read_bytes", "I/O read", "bytes", "nodes.read_bytes", SUM, "I/O read", metrics.JOB_READ),
    Figure(
        "written_bytes",
        "I/O written",
        "bytes",
        "nodes.written_bytes",
        SUM,
        "I/O written",
        metrics.JOB_WRITTEN,
    ),
    Figure(
        "storage_read_bytes",
        "Read from storage",
        "bytes",
        "nodes.storage_read_bytes",
        SUM,
        "Storage read",
        metrics.JOB_STORAGE_READ,
        compared=False,
    ),
    Figure(
        "storage_written_bytes",
        "Written to storage",
        "bytes",
        "nodes.storage_written_bytes",
        SUM,
        "Storage written",
        metrics.JOB_STORAGE_WRITTEN,
        compared=False,
    ),
    Figure(
        "read_operations",
        "Read calls",
        "count",
        "nodes.read_operations",
        SUM,
        metric=metrics.JOB_READ_OPERATIONS,
        compared=False,
    ),
    Figure(
        "write_operations",
        "Write calls",
        "count",
        "nodes.write_operations",
        SUM,
        metric=metrics.JOB_WRITE_OPERATIONS,
        compared=False,
    ),
]
FIGURES = {figure.key: figure for figure in _TABLE}
