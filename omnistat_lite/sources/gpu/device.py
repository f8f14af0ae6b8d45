"""What GPUs of all vendors have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


@dataclass(frozen=True)
class Identity:
    """What tells one GPU from another, and does not change."""

    model: str | None = None
    uuid: str | None = None
    pci: str | None = None
    driver_version: str | None = None
    vbios: str | None = None
    # "shared": its power and energy cover its sibling dies or slices too, all of them held by the job.
    # "elsewhere": it is such a sibling, and reports none. "apu": they cover the CPU as well.
    power: str | None = None
    serial: str | None = None


class Temperature(NamedTuple):
    """A temperature, and where it was measured."""

    location: str
    celsius: float


@dataclass
class GpuReading:
    """One GPU at one moment. None means that the device gave no value."""

    utilization_percent: float | None = None
    memory_busy_percent: float | None = None
    memory_used_bytes: float | None = None
    memory_total_bytes: float | None = None
    power_watts: float | None = None
    energy_joules: float | None = None
    temperature: Temperature | None = None
    memory_temperature: Temperature | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_cap_watts: float | None = None
    link_read_kibibytes: float | None = None  # XGMI or NVLink, running totals
    link_written_kibibytes: float | None = None
    compute_units: float | None = None
    occupied_compute_units: float | None = None
    decoder_percent: float | None = None
    encoder_percent: float | None = None
    pcie_width: float | None = None  # in lanes
    pcie_max_width: float | None = None
    pcie_replays: float | None = None  # a running total
    # Share of the time since the last reading, by reason: "power", "thermal", "hardware", and "any"
    throttled: dict[str, float] = field(default_factory=dict)
    ecc_errors: dict[str, float] = field(default_factory=dict)  # running totals: "corrected", "uncorrected"
    block_errors: dict[tuple[str, str], float] = field(default_factory=dict)  # likewise, as in RAS_ERRORS
    pcie_bytes_per_second: dict[str, float] = field(default_factory=dict)  # "rx" and "tx"
    gpm_percent: dict[str, float] = field(default_factory=dict)  # NVIDIA's hardware counters, by name

    @property
    def memory_used_percent(self) -> float | None:
        if self.memory_used_bytes is None or not self.memory_total_bytes:
            return None
        return 100 * self.memory_used_bytes / self.memory_total_bytes

    def missing_main_figures(self) -> list[str]:
        figures = {
            "utilisation": self.utilization_percent,
            "memory use": self.memory_used_bytes,
            "power": self.power_watts,
            "energy": self.energy_joules,
            "temperature": self.temperature,
            "clock": self.clock_mhz,
        }
        return [name for name, value in figures.items() if value is None]


class GpuProcess(NamedTuple):
    """One process's use of one GPU."""

    pid: int
    memory_bytes: float | None = None
    utilization_percent: float | None = None
    lifetime_utilization_percent: float | None = None  # from the driver's accounting


class Device(Protocol):
    """The interface of one GPU, for any vendor."""

    card: str

    def sample(self) -> GpuReading:
        """What is cheap enough for every tick. Raises `Unavailable` if the device does not answer."""

    def details(self) -> GpuReading:
        """The other figures, asked for once a second at most."""

    def health(self) -> GpuReading:
        """Its PCIe link and its errors by block, which are asked for seldom."""

    def processes(self) -> list[GpuProcess]:
        """The processes that use the GPU, asked for once a second at most."""

    def identify(self) -> Identity:
        """The GPU's identity, asked for once, after the first sample that succeeds."""
