"""What GPUs of all vendors have in common, and the sources that turn it into series."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from omnistat_lite.metrics import GPU
from omnistat_lite.sources.base import Context, Reading, Source


@dataclass(frozen=True)
class Identity:
    model: str | None = None
    uuid: str | None = None
    pci: str | None = None
    driver_version: str | None = None
    vbios: str | None = None


class Temperature(NamedTuple):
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


class Device(Protocol):
    card: str

    def sample(self) -> GpuReading:
        """Raises `Unavailable` if the device does not answer."""

    def identify(self) -> Identity:
        """Called once, after the first sample that succeeds."""


class GpuSource(Source):
    """One GPU. It is first touched by a read, so one that hangs or crashes cannot spoil discovery."""

    def __init__(self, vendor: str, device: Device, note: Callable[[str, str], None]) -> None:
        self.name = f"{vendor}:{device.card}"
        self._device = device
        self._note = note
        self._metrics = metrics = GPU[vendor]
        self._info_series: str | None = None
        by_field = {
            "utilization_percent": metrics.utilization,
            "memory_busy_percent": metrics.memory_busy,
            "memory_used_bytes": metrics.memory_used,
            "memory_total_bytes": metrics.memory_total,
            "memory_used_percent": metrics.memory_used_percent,
            "power_watts": metrics.power,
            "energy_joules": metrics.energy,
            "clock_mhz": metrics.clock,
            "memory_clock_mhz": metrics.memory_clock,
        }
        self._series = {field: metric.series(card=device.card) for field, metric in by_field.items()}
        self._sensor_series = functools.cache(
            lambda metric, location: metric.series(card=device.card, location=location)
        )

    def read(self) -> Reading:
        sample = self._device.sample()
        if self._info_series is None:
            self._info_series = self._describe(self._device.identify())
            if missing := sample.missing_main_figures():
                self._note(self.name, f"the GPU gave no value for {', '.join(missing)}")
        reading = {self._info_series: 1.0}
        for field, series in self._series.items():
            if (value := getattr(sample, field)) is not None:
                reading[series] = float(value)
        for metric, sensor in (
            (self._metrics.temperature, sample.temperature),
            (self._metrics.memory_temperature, sample.memory_temperature),
        ):
            if sensor is not None:
                reading[self._sensor_series(metric, sensor.location)] = float(sensor.celsius)
        return reading

    def _describe(self, identity: Identity) -> str:
        return self._metrics.info.series(
            card=self._device.card,
            type=identity.model or "",
            uuid=identity.uuid or "",
            pci=identity.pci or "",
            driver_ver=identity.driver_version or "",
            vbios=identity.vbios or "",
        )


class CountSource(Source):
    def __init__(self, vendor: str, count: int) -> None:
        self.name = f"{vendor}:count"
        self._reading = {GPU[vendor].count.series(): float(count)}

    def read(self) -> Reading:
        return dict(self._reading)


def sources_for(vendor: str, devices: Sequence[Device], context: Context) -> list[Source]:
    if not devices:
        return []
    gpus = [GpuSource(vendor, device, context.note) for device in devices]
    return [CountSource(vendor, len(devices)), *gpus]
