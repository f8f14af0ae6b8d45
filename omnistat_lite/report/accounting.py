"""A job as one line of key=value pairs, for an epilogue or a ledger."""

from __future__ import annotations

from collections.abc import Callable
from urllib.parse import quote

from omnistat_lite.analysis.summary import GpuUsage, Stat, Summary
from omnistat_lite.analysis.totals import known_sum

UNKNOWN = "NA"
_SPREADS: dict[str, Callable[[GpuUsage], Stat | None]] = {
    "gpu_utilization_percent": lambda gpu: gpu.utilization_percent,
    "gpu_memory_busy_percent": lambda gpu: gpu.memory_busy_percent,
    "gpu_power_watts": lambda gpu: gpu.power_watts,
    "gpu_clock_mhz": lambda gpu: gpu.clock_mhz,
    "gpu_memory_clock_mhz": lambda gpu: gpu.memory_clock_mhz,
    "gpu_pcie_bytes_per_second": lambda gpu: gpu.pcie_bytes_per_second,
}


def accounting_line(summary: Summary) -> str:
    """Write the line. Its keys are always the same, and no value holds anything that a shell would obey."""
    job, totals, gpus = summary.job, summary.totals, summary.gpus
    pairs: dict[str, str | float | None] = {
        "jobid": job.id,
        "user": job.user,
        "name": job.name,
        "state": job.state,
        "exit_code": job.exit_code,
        "start": job.start.isoformat(timespec="seconds"),
        "end": job.end.isoformat(timespec="seconds"),
        "seconds": job.seconds,
        "nodes": len(summary.nodes),
        "cpu_seconds": totals.cpu_seconds,
        "max_memory_bytes": totals.max_memory_bytes,
        "energy_joules": totals.energy_joules,
        "gpus": len(gpus),
        "gpu_hours_held": totals.gpu_hours_held,
        "gpu_hours_used": totals.gpu_hours_used,
        "gpu_energy_joules": totals.gpu_energy_joules,
        "gpu_energy_estimated": int(any(gpu.energy_estimated for gpu in gpus)),
        "max_gpu_memory_bytes": totals.max_gpu_memory_bytes,
    }
    for key, stat_of in _SPREADS.items():
        stats = [(stat, gpu.seconds) for gpu in gpus if (stat := stat_of(gpu))]
        weight = sum(seconds for _, seconds in stats)
        pairs[f"{key}_mean"] = (
            sum(stat.mean * seconds for stat, seconds in stats) / weight if weight else None
        )
        pairs[f"{key}_min"] = min((stat.min for stat, _ in stats if stat.min is not None), default=None)
        pairs[f"{key}_max"] = max((stat.max for stat, _ in stats), default=None)
    pairs["ecc_corrected"] = known_sum(gpu.ecc_corrected for gpu in gpus)
    pairs["ecc_uncorrected"] = known_sum(gpu.ecc_uncorrected for gpu in gpus)
    pairs["throttled_seconds"] = known_sum(gpu.throttled_seconds for gpu in gpus)
    for reason in ("power", "thermal", "hardware"):
        pairs[f"throttled_{reason}_seconds"] = known_sum(
            gpu.throttled_seconds_by_reason.get(reason) for gpu in gpus
        )
    pairs["samples_stored"] = summary.coverage.stored_samples
    pairs["samples_expected"] = summary.coverage.expected_samples
    return " ".join(f"{key}={_word(value)}" for key, value in pairs.items())


def _word(value: str | float | None) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, str):
        return quote(value, safe=":+", errors="replace")
    return f"{value:.6f}".rstrip("0").rstrip(".")
