"""The GPUs of the latest sample, alike for every vendor."""

from __future__ import annotations

from dataclasses import dataclass, field

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.sources.base import Reading
from omnistat_lite.sources.gpu.device import GpuProcess, GpuReading, Temperature
from omnistat_lite.sources.gpu.source import plain_figures

VENDOR_METRICS = {
    metric.name: (vendor, metric) for vendor, names in metrics.GPU.items() for metric in vars(names).values()
} | {metric.name: ("amd", metric) for metric in metrics.RAS_ERRORS.values()}
_PLAIN = {
    metric: figure
    for names in metrics.GPU.values()
    for figure, metric in plain_figures(names).items()
    if metric != names.memory_used_percent  # a reading works it out
}


@dataclass
class GpuView(GpuReading):
    """A reading, and whose it is. Text that the GPU did not give is empty."""

    vendor: str = ""  # "amd" or "nvidia"
    card: str = ""  # as the label: "0", or "0/1" for a MIG slice. Each vendor counts from 0
    model: str = ""
    uuid: str = ""
    pci: str = ""
    serial: str = ""
    driver_version: str = ""
    vbios: str = ""
    processes: dict[int, GpuProcess] = field(default_factory=dict)  # by pid, as the driver counts them


def latest_gpus(collector: Collector) -> list[GpuView]:
    """The GPUs' newest readings, by vendor and then card.

    One that does not answer is left out, so a place in the list is no index.
    """
    return gpus_in(collector.recorder.latest())


def gpus_in(reading: Reading) -> list[GpuView]:
    views: dict[tuple[str, str], GpuView] = {}
    answering = []
    for series, value in reading.items():
        vendor, metric = VENDOR_METRICS.get(series.partition("{")[0], ("", None))
        if metric and "card" in (labels := metrics.split_series(series)[1]):
            key = vendor, labels["card"]
            view = views.get(key) or views.setdefault(key, GpuView(vendor=vendor, card=labels["card"]))
            _fill(view, metric, labels, value)
            if metric == metrics.GPU[vendor].info:
                answering.append(key)
    # Shorter first, so that card 10 follows card 9.
    order = sorted(answering, key=lambda key: (key[0], len(key[1].partition("/")[0]), key[1]))
    return [views[key] for key in order]


def _fill(view: GpuView, metric: metrics.Metric, labels: dict[str, str], value: float) -> None:
    names = metrics.GPU[view.vendor]
    if metric in _PLAIN:
        setattr(view, _PLAIN[metric], value)
    elif metric == names.info:
        view.model, view.uuid, view.pci, view.serial, view.driver_version, view.vbios = (
            labels.get(key, "") for key in ("type", "uuid", "pci", "serial", "driver_ver", "vbios")
        )
    elif metric == names.temperature:
        view.temperature = Temperature(labels["location"], value)
    elif metric == names.memory_temperature:
        view.memory_temperature = Temperature(labels["location"], value)
    elif metric == names.throttled:
        view.throttled[labels["reason"]] = value
    elif metric == names.ecc_errors:
        view.ecc_errors[labels["kind"]] = value
    elif metric == names.pcie:
        view.pcie_bytes_per_second[labels["direction"]] = value
    elif metric == names.process_unmeasured:
        view.processes.setdefault(int(labels["pid"]), GpuProcess(int(labels["pid"])))
    elif metric in (names.process_memory, names.process_utilization):
        pid = int(labels["pid"])
        process = view.processes.get(pid, GpuProcess(pid))
        view.processes[pid] = (
            process._replace(memory_bytes=value)
            if metric == names.process_memory
            else process._replace(utilization_percent=value)
        )
