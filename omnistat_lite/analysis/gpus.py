"""Each GPU's figures, alike for every vendor."""

from __future__ import annotations

from omnistat_lite import metrics
from omnistat_lite.analysis.curves import Curve, Window
from omnistat_lite.analysis.energy import energy
from omnistat_lite.analysis.fetch import NodeSamples
from omnistat_lite.analysis.summary import GpuUsage, Stat
from omnistat_lite.analysis.timeline import TimelineBuilder
from omnistat_lite.metrics import Metric


def gpu_usages(samples: NodeSamples, window: Window, plots: TimelineBuilder) -> list[GpuUsage]:
    usages = []
    for vendor, names in metrics.GPU.items():
        cards = {trace.labels["card"] for trace in samples.all(names.info)}
        for card in sorted(cards, key=lambda card: (len(card.partition("/")[0]), card)):
            usages.append(_gpu_usage(samples, vendor, card, window, plots))
    return usages


def _gpu_usage(
    samples: NodeSamples, vendor: str, card: str, window: Window, plots: TimelineBuilder
) -> GpuUsage:
    names = metrics.GPU[vendor]

    def curve(metric: Metric) -> Curve | None:
        trace = samples.one(metric, card=card)
        return Curve.of_gauge(trace, window) if trace else None

    def plotted(metric: Metric, panel: str, limit: float | None = None) -> Stat | None:
        found = curve(metric)
        plots.add(panel, f"{samples.node} GPU {card}", found, limit)
        return found.stat(window) if found else None

    identity = samples.all(names.info, card=card)[-1].labels
    memory_total = samples.highest(names.memory_total, card=card)
    joules, estimated = energy(samples.one(names.energy, card=card), curve(names.power), window)
    return GpuUsage(
        samples.node,
        card,
        vendor,
        model=identity.get("type"),
        uuid=identity.get("uuid"),
        utilization_percent=plotted(names.utilization, "gpu_utilization"),
        memory_bytes=plotted(names.memory_used, "gpu_memory", memory_total),
        memory_total_bytes=memory_total,
        power_watts=plotted(names.power, "gpu_power"),
        temperature_celsius=plotted(names.temperature, "gpu_temperature"),
        clock_mhz=plotted(names.clock, "gpu_clock"),
        energy_joules=joules,
        energy_estimated=estimated,
    )
