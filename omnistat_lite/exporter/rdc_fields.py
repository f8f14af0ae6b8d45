"""RDC's fields, from a GPU's latest reading."""

from __future__ import annotations

from omnistat_lite.exporter.gpus import GpuView

_PREFIX = "RDC_FI_"


def field_values(gpu: GpuView, gpu_count: int, raw_units: bool) -> dict[str, int | str | None]:
    """A GPU's fields in whole numbers, as RDC gives them, with None where the GPU gave no value."""

    def scaled(value: float | None, published: float = 1, raw: float | None = None) -> int | None:
        return None if value is None else round(value * (raw if raw_units and raw else published))

    pcie = gpu.pcie_bytes_per_second
    both_ways = pcie["rx"] + pcie["tx"] if {"rx", "tx"} <= pcie.keys() else None
    chip, memory = (each.celsius if each else None for each in (gpu.temperature, gpu.memory_temperature))
    values: dict[str, int | str | None] = {
        "GPU_COUNT": gpu_count,
        "DEV_NAME": gpu.model or None,
        "UUID": gpu.uuid or None,
        "GPU_CLOCK": scaled(gpu.clock_mhz, raw=1e6),
        "MEM_CLOCK": scaled(gpu.memory_clock_mhz, raw=1e6),
        "GPU_TEMP": scaled(chip, raw=1e3),
        "MEMORY_TEMP": scaled(memory, raw=1e3),
        "POWER_USAGE": scaled(gpu.power_watts, raw=1e6),
        "GPU_ENERGY": scaled(gpu.energy_joules, 1e6),
        "PCIE_TX": scaled(pcie.get("tx")),
        "PCIE_RX": scaled(pcie.get("rx")),
        "PCIE_BANDWIDTH": scaled(both_ways, 8e-6),
        "GPU_UTIL": scaled(gpu.utilization_percent),
        "GPU_BUSY_PERCENT": scaled(gpu.utilization_percent),
        "GPU_MEMORY_ACTIVITY": scaled(gpu.memory_busy_percent),
        "GPU_MEMORY_USAGE": scaled(gpu.memory_used_bytes, 1e-6, raw=1),
        "GPU_MEMORY_TOTAL": scaled(gpu.memory_total_bytes, 1e-6, raw=1),
        "ECC_CORRECT_TOTAL": scaled(gpu.ecc_errors.get("corrected")),
        "ECC_UNCORRECT_TOTAL": scaled(gpu.ecc_errors.get("uncorrected")),
    }
    return {_PREFIX + name: value for name, value in values.items()}


FIELDS = tuple(field_values(GpuView(), 0, raw_units=False))
