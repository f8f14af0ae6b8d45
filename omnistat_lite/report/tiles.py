"""The report's tiles: the few figures that it shows large."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from omnistat_lite.analysis.summary import Summary, Totals, WholeNode
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.analysis.units import NOT_MEASURED, counted, show
from omnistat_lite.report.sections.gpus import estimated
from omnistat_lite.report.sections.words import share

_KEYS = {
    "GPU busy, mean": "gpu_utilization_percent",
    "GPU memory, peak": "max_gpu_memory_bytes",
    "CPU cores, mean": "cpu_cores_mean",
    "Memory, peak": "max_memory_bytes",
}


@dataclass
class Tile:
    """One figure that is shown large, with its detail or its caveat."""

    label: str
    value: str
    detail: str = ""
    bar: float | None = None  # the value as a share of what it could have been
    caveat: str = ""  # shown in place of the detail


def tiles(summary: Summary) -> list[Tile]:
    made = _gpu_tiles(summary) + _host_tiles(summary)
    for tile in made:
        caveats = (
            each.caveats.get(_KEYS.get(tile.label, ""))
            for each in summary.findings
            if each.severity != "info"
        )
        tile.caveat = next(filter(None, caveats), "")
    return made


def _against(label: str, value: float | None, unit: str, whole: float | None, whole_is: str) -> Tile:
    part = share(value, whole)
    detail = "" if part is None else f"{show(100 * part, 'percent')} of {show(whole, unit)} {whole_is}"
    return Tile(label, show(value, unit), detail, part)


def _gpu_tiles(summary: Summary) -> list[Tile]:
    if not summary.gpus:
        return []
    totals = summary.totals
    busy, joules = totals.gpu_utilization_percent, totals.gpu_energy_joules
    measured = sum(gpu.utilization_percent is not None for gpu in summary.gpus)
    over = f"over {counted(measured, 'GPU')}" if measured else ""
    energy = Tile("GPU energy", show(joules, "joules as Wh"))
    if joules is not None:
        energy.detail = show(joules, "joules")
        if any(map(estimated, summary.gpus)):
            energy.value, energy.detail = f"~{energy.value}", f"{energy.detail}, an estimate"
    watts = [gpu.power_watts for gpu in summary.gpus if gpu.power_watts]
    power = Tile("GPU power, mean", show(fmean(w.mean for w in watts) if watts else None, "watts"))
    if watts:
        power.detail = f"per GPU, peak {show(max(w.max for w in watts), 'watts')}"
    memory, fitted = totals.max_gpu_memory_bytes, totals.gpu_memory_total_bytes
    return [
        Tile("GPU busy, mean", show(busy, "percent"), over, share(busy, 100)),
        _against("GPU memory, peak", memory, "bytes", fitted, "on one GPU"),
        power,
        energy,
    ]


def _whole_node_tiles(nodes: list[WholeNode]) -> list[Tile]:
    def moved(label: str, out: Iterable[float | None], back: Iterable[float | None], word: str) -> Tile:
        return Tile(label, show(known_sum(out), "bytes"), f"and {show(known_sum(back), 'bytes')} {word}")

    busy = known_sum(node.cpu_cores.mean for node in nodes if node.cpu_cores)
    cores = known_sum(node.logical_cores for node in nodes if node.cpu_cores)
    peaks = [(n.memory_used_bytes.max, n.memory_total_bytes) for n in nodes if n.memory_used_bytes]
    peak, fitted = max(peaks) if peaks else (None, None)
    return [
        _against("Node cores, mean", busy, "cores", cores, "in all"),
        _against("Node memory, peak", peak, "bytes", fitted, "on one node"),
        moved(
            "Node disks, written",
            (n.disk_written_bytes for n in nodes),
            (n.disk_read_bytes for n in nodes),
            "read",
        ),
        moved(
            "Node network, sent",
            (n.network_sent_bytes for n in nodes),
            (n.network_received_bytes for n in nodes),
            "received",
        ),
    ]


def _host_tiles(summary: Summary) -> list[Tile]:
    if summary.job.whole_nodes_only:
        return _whole_node_tiles([node.whole_node for node in summary.nodes])
    totals = summary.totals
    granted = "on one node" if len(summary.nodes) > 1 else "granted"
    cores = _against("CPU cores, mean", totals.cpu_cores_mean, "cores", totals.cpu_cores_allocated, "granted")
    time = Tile("CPU time", show(totals.cpu_seconds, "seconds"), "over all cores")
    if nodes_short_of_cpu_time(summary):
        cores, time = _at_least(cores), _at_least(time)
    return [
        cores,
        _against("Memory, peak", totals.max_memory_bytes, "bytes", totals.memory_allocated_bytes, granted),
        time,
        _written(totals),
    ]


def _at_least(tile: Tile) -> Tile:
    if tile.value == NOT_MEASURED:
        return tile
    return Tile(tile.label, f">= {tile.value}", "a lower bound: see Not available")


def _written(totals: Totals) -> Tile:
    if totals.storage_written_bytes is not None:
        read = show(totals.storage_read_bytes, "bytes")
        return Tile("Written to storage", show(totals.storage_written_bytes, "bytes"), f"and {read} read")
    detail = f"and {show(totals.read_bytes, 'bytes')} in, with pipes and sockets"
    return Tile("Written or sent", show(totals.written_bytes, "bytes"), detail)
