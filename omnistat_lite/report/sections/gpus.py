"""The sections on GPUs and energy."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.summary import GpuUsage, Summary
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.units import ABOUT, number, show
from omnistat_lite.report.sections.words import mean, peak, share, some
from omnistat_lite.report.tables import Column, Section, column_of, tabulate

ENERGY_PARTS = {"gpu": "GPUs", "cpu": "processors", "memory": "main memory", "node": "whole nodes"}
POWER_SCOPES = {
    "shared": "Dies or slices of one device share one power reading, which is shown with the first of them.",
    "apu": "These GPUs share a chip with the CPU: their power covers both, and their memory is the host's.",
}


def by_gpu(summary: Summary) -> Section | None:
    if not summary.gpus:
        return None
    whole = summary.job.whole_nodes_only
    columns: list[Column[GpuUsage]] = [
        column_of(FIGURES["gpu_utilization_percent"]),
        Column(("Busy", "peak"), "percent", lambda g: peak(g.utilization_percent)),
        column_of(FIGURES["max_gpu_memory_bytes"]),
        column_of(FIGURES["gpu_power_watts"]),
        column_of(FIGURES["max_gpu_power_watts"]),
        Column(("Temp.", "peak"), "celsius", lambda g: peak(g.temperature_celsius)),
        Column(("Clock", "mean"), "mhz", lambda g: mean(g.clock_mhz)),
        replace(column_of(FIGURES["gpu_energy_joules"]), mark=_energy_mark),
    ]
    section = tabulate(
        "Each GPU of the job's nodes" if whole else "The job's use of each GPU",
        "GPU",
        summary.gpus,
        lambda g: g.name,
        columns,
        bar=lambda g: share(mean(g.utilization_percent), 100),
        longest=16,
    )
    models = Counter((g.model or f"{g.vendor.upper()} GPU", g.memory_total_bytes) for g in summary.gpus)
    kinds = [
        f"{count:,} x {model}" + (f" with {show(size, 'bytes')}" if size else "")
        for (model, size), count in models.items()
    ]
    section.lines.insert(0, "; ".join(kinds) + ".")
    if any(map(estimated, summary.gpus)):
        section.lines.append(
            "~ marks energy estimated from power readings, as the GPU has no working energy counter."
        )
    scopes = {g.power_scope for g in summary.gpus}
    section.lines += [line for scope, line in POWER_SCOPES.items() if scope in scopes]
    if spun := [g.name for g in summary.gpus if (g.spinning_seconds or 0) >= 0.01 * g.seconds > 0]:
        section.lines.append(
            f"Busy is the driver's figure. It includes the time in which {some(spun)} only spun."
        )
    if idle := [g.name for g in summary.gpus if peak(g.utilization_percent) == 0]:
        section.lines.append(f"{'Idle' if whole else 'Held but idle'} at every sample: {some(idle)}.")
    return section


def gpu_details(summary: Summary) -> Section | None:
    throttled = {name for found in summary.findings if found.slows_gpus for name in found.gpus}

    def seconds_slowed(gpu: GpuUsage) -> float | None:
        return gpu.throttled_seconds if gpu.name in throttled else gpu.faulty_seconds

    columns: list[Column[GpuUsage]] = [
        Column(("Time", "slowed"), "seconds", seconds_slowed),
        Column(("Power", "cap"), "watts", lambda g: g.power_cap_watts),
        Column(("ECC", "errors"), "count", lambda g: known_sum([g.ecc_corrected, g.ecc_uncorrected])),
        # For NVIDIA's, the table of hardware activity has the same figure.
        Column(
            ("Compute units", "in use"),
            "percent",
            lambda g: None if "sm" in g.activity_percent else mean(g.occupancy_percent),
        ),
        Column(("PCIe", "mean"), "bytes/s", lambda g: mean(g.pcie_bytes_per_second)),
        Column(
            ("GPU links", "total"), "bytes", lambda g: known_sum([g.link_received_bytes, g.link_sent_bytes])
        ),
    ]
    columns = [column for column in columns if any(column.value(gpu) is not None for gpu in summary.gpus)]
    if not columns:
        return None
    section = tabulate(
        "Limits, errors and traffic of each GPU", "GPU", summary.gpus, lambda g: g.name, columns
    )
    slowed: dict[str, float] = defaultdict(float)
    for gpu in summary.gpus:
        for reason, seconds in gpu.throttled_seconds_by_reason.items():
            if reason != "power" or gpu.name in throttled:
                slowed[reason] += seconds
    if causes := [
        f"{reason} for {show(seconds, 'seconds')}" for reason, seconds in slowed.items() if seconds
    ]:
        section.lines.append(f"Slowed by limits, over all GPUs: {', '.join(causes)}.")
    if any(g.throttled_seconds_by_reason.get("power") and g.name not in throttled for g in summary.gpus):
        section.lines.append("The GPUs reached their power cap, which is normal at full load.")
    if broken := [gpu.name for gpu in summary.gpus if gpu.ecc_uncorrected]:
        section.lines.append(f"Errors that ECC could not correct: {some(broken)}.")
    for engine, stats in (
        ("decoders", [gpu.decoder_percent for gpu in summary.gpus]),
        ("encoders", [gpu.encoder_percent for gpu in summary.gpus]),
    ):
        if busiest := max((stat.mean for stat in stats if stat), default=0):
            section.lines.append(f"Video {engine}: {show(busiest, 'percent')} busy on the busiest GPU.")
    return section


def estimated(gpu: GpuUsage) -> bool:
    return gpu.energy_estimated and gpu.energy_joules is not None


def _energy_mark(gpu: GpuUsage) -> str:
    return ABOUT if estimated(gpu) else ""


def energy(summary: Summary) -> Section | None:
    totals = summary.totals
    measured = {
        ENERGY_PARTS["cpu"]: known_sum(n.whole_node.cpu_energy_joules for n in summary.nodes),
        ENERGY_PARTS["memory"]: known_sum(n.whole_node.memory_energy_joules for n in summary.nodes),
        ENERGY_PARTS["node"]: known_sum(n.whole_node.energy_joules for n in summary.nodes),
    }
    parts = [
        f"{part} {show(joules, 'joules as Wh')}" for part, joules in measured.items() if joules is not None
    ]
    if not parts and totals.co2_grams is None and totals.cost is None:
        return None  # the GPUs' headline says it all
    lines = []
    if totals.energy_joules is not None:
        counted_in = " and ".join(ENERGY_PARTS[part] for part in totals.energy_parts)
        whose = "nodes'" if summary.job.whole_nodes_only else "job's"
        lines.append(
            f"The {whose} total is {show(totals.energy_joules, 'joules as Wh')}, counting {counted_in}."
        )
    if totals.co2_grams is not None:
        lines.append(f"At the site's factor that is {number(totals.co2_grams)} g of CO2.")
    if totals.cost is not None:
        lines.append(
            f"At the site's price that costs {number(totals.cost)} {totals.currency or ''}".rstrip() + "."
        )
    if parts:
        lines.append(f"Measured for whole nodes, including other jobs: {', '.join(parts)}.")
    return Section("Energy", lines=lines)
