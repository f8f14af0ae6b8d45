"""The report's tiles: the few figures that it shows large."""

from __future__ import annotations

from dataclasses import dataclass, replace

from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.units import ABOUT, AT_LEAST, Quantity, counted, show
from omnistat_lite.report.sections.gpus import estimated
from omnistat_lite.report.sections.words import share


@dataclass
class Tile:
    """One figure that is shown large, with its detail or its caveat."""

    label: str
    value: Quantity
    detail: str = ""
    bar: float | None = None  # the value as a share of what it could have been
    caveat: str = ""  # shown in place of the detail
    is_main: bool = False  # the screen with which a job ends gives it too


def tiles(summary: Summary) -> list[Tile]:
    hosts = _whole_node_tiles(summary) if summary.job.whole_nodes_only else _host_tiles(summary)
    return _gpu_tiles(summary) + hosts


def _tile(summary: Summary, key: str, detail: str = "") -> Tile:
    value = FIGURES[key].of(summary)
    if value.mark == AT_LEAST and value.is_measured:
        detail = "a lower bound: see Not available"
    caveats = (each.caveats.get(key) for each in summary.findings if each.severity != "info")
    return Tile(FIGURES[key].label, value, detail, caveat=next(filter(None, caveats), ""))


def _against(tile: Tile, limit: float | None, limit_is: str) -> Tile:
    """Make a main tile that sets its figure against a limit, where both are known."""
    part = share(tile.value.value, limit)
    if part is None or tile.value.mark == AT_LEAST:
        return replace(tile, is_main=True)
    detail = f"{show(100 * part, 'percent')} of {show(limit, tile.value.unit)} {limit_is}"
    return replace(tile, detail=detail, bar=part, is_main=True)


def _gpu_tiles(summary: Summary) -> list[Tile]:
    if not summary.gpus:
        return []
    measured = sum(gpu.utilization_percent is not None for gpu in summary.gpus)
    busy = _tile(summary, "gpu_utilization_percent", f"over {counted(measured, 'GPU')}" if measured else "")
    if (spun := summary.totals.gpu_spinning_percent or 0) >= 1 and busy.value.value:
        words, in_use = f"{busy.value} by the driver", Quantity(max(busy.value.value - spun, 0), "percent")
        busy = Tile("GPU in use, mean", in_use, words, caveat=busy.caveat and f"{busy.caveat}; {words}")
    busy.bar, busy.is_main = share(busy.value.value, 100), True
    memory = _tile(summary, "max_gpu_memory_bytes")
    peak = FIGURES["max_gpu_power_watts"].of(summary)
    power = _tile(summary, "gpu_power_watts", f"per GPU, peak {peak}" if peak.is_measured else "")
    energy = _tile(summary, "gpu_energy_joules")
    if energy.value.is_measured:
        energy.detail = show(energy.value.value, "joules")
        if any(map(estimated, summary.gpus)):
            energy.value, energy.detail = replace(energy.value, mark=ABOUT), f"{energy.detail}, an estimate"
    return [busy, _against(memory, summary.totals.gpu_memory_total_bytes, "on one GPU"), power, energy]


def _host_tiles(summary: Summary) -> list[Tile]:
    totals = summary.totals
    if totals.storage_written_bytes is not None:
        written = _tile(
            summary, "storage_written_bytes", f"and {show(totals.storage_read_bytes, 'bytes')} read"
        )
    else:
        detail = f"and {show(totals.read_bytes, 'bytes')} in, with pipes and sockets"
        written = replace(_tile(summary, "written_bytes", detail), label="Written or sent")
    granted = "on one node" if len(summary.nodes) > 1 else "granted"
    return [
        _against(_tile(summary, "cpu_cores_mean"), totals.cpu_cores_allocated, "granted"),
        _against(_tile(summary, "max_memory_bytes"), totals.memory_allocated_bytes, granted),
        _tile(summary, "cpu_seconds", "over all cores"),
        written,
    ]


def _whole_node_tiles(summary: Summary) -> list[Tile]:
    """Make the tiles that stand in for the job's own figures, which Omnistat does not record."""
    nodes = [node.whole_node for node in summary.nodes]

    def moved(label: str, out: str, back: str, word: str) -> Tile:
        there, here = (known_sum(getattr(node, field) for node in nodes) for field in (out, back))
        return Tile(label, Quantity(there, "bytes"), f"and {show(here, 'bytes')} {word}")

    busy = known_sum(node.cpu_cores.mean for node in nodes if node.cpu_cores)
    cores = known_sum(node.logical_cores for node in nodes if node.cpu_cores)
    peaks = [(n.memory_used_bytes.max, n.memory_total_bytes) for n in nodes if n.memory_used_bytes]
    peak, fitted = max(peaks) if peaks else (None, None)
    return [
        _against(Tile("Node cores, mean", Quantity(busy, "cores")), cores, "in all"),
        _against(Tile("Node memory, peak", Quantity(peak, "bytes")), fitted, "on one node"),
        moved("Node disks, written", "disk_written_bytes", "disk_read_bytes", "read"),
        moved("Node network, sent", "network_sent_bytes", "network_received_bytes", "received"),
    ]
