"""Turns a device's readings into series."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Sequence

from omnistat_lite.metrics import (
    GPU,
    GPU_PERIODS,
    HARDWARE_COUNTER,
    HEALTH_SECONDS,
    RAS_ERRORS,
    GpuMetrics,
    Metric,
)
from omnistat_lite.sources.base import Context, Reading, Row, Source
from omnistat_lite.sources.gpu.allocated import how_allocated
from omnistat_lite.sources.gpu.device import Device, GpuReading, Identity, Temperature

MAX_PROCESSES_PER_GPU = 200  # over a whole job
_SHARED_FIGURES = ("power", "energy")
_AMD_FIGURES_BY_SWITCH = {
    "enable_power_cap": ("power_cap_watts",),
    "enable_cu_occupancy": ("compute_units", "occupied_compute_units"),
    "enable_xgmi": ("link_read_kibibytes", "link_written_kibibytes"),
    "enable_vcn": ("decoder_percent",),
}
_MAIN_FIGURES = (
    *("utilization_percent", "memory_busy_percent", "memory_used_bytes", "memory_total_bytes"),
    *("memory_used_percent", "power_watts", "energy_joules", "clock_mhz", "memory_clock_mhz"),
)
_main_values = operator.attrgetter(*_MAIN_FIGURES)
_NO_SENSOR = Temperature("", 0)


def plain_figures(metrics: GpuMetrics) -> dict[str, Metric]:
    """The figures of a reading that are one number each, and their metrics."""
    return {
        "utilization_percent": metrics.utilization,
        "memory_busy_percent": metrics.memory_busy,
        "memory_used_bytes": metrics.memory_used,
        "memory_total_bytes": metrics.memory_total,
        "memory_used_percent": metrics.memory_used_percent,
        "power_watts": metrics.power,
        "energy_joules": metrics.energy,
        "clock_mhz": metrics.clock,
        "memory_clock_mhz": metrics.memory_clock,
        "power_cap_watts": metrics.power_cap,
        "link_read_kibibytes": metrics.link_read,
        "link_written_kibibytes": metrics.link_written,
        "compute_units": metrics.compute_units,
        "occupied_compute_units": metrics.occupied_units,
        "decoder_percent": metrics.decoder,
        "encoder_percent": metrics.encoder,
        "pcie_width": metrics.pcie_width,
        "pcie_max_width": metrics.pcie_max_width,
        "pcie_replays": metrics.pcie_replays,
    }


class _Speller:
    """One GPU's series, each spelled once."""

    def __init__(self, vendor: str, card: str) -> None:
        self.metrics = metrics = GPU[vendor]
        self._card = card
        self.labelled = functools.lru_cache(1024)(self._labelled)
        by_field = plain_figures(metrics)
        self._series = [metric.series(card=card) for metric in by_field.values()]
        self._values_of = operator.attrgetter(*by_field)

    def _labelled(self, metric: Metric, label: str, value: object, **others: str) -> str:
        return metric.series(card=self._card, **{label: value}, **others)

    def reading(self, sample: GpuReading) -> Reading:
        metrics, labelled = self.metrics, self.labelled
        reading = {
            series: value for series, value in zip(self._series, self._values_of(sample)) if value is not None
        }
        if sensor := sample.memory_temperature:
            reading[labelled(metrics.memory_temperature, "location", sensor.location)] = sensor.celsius
        for key, value in sample.throttled.items():
            reading[labelled(metrics.throttled, "reason", key)] = float(value)
        for key, value in sample.ecc_errors.items():
            reading[labelled(metrics.ecc_errors, "kind", key)] = value
        for block_and_kind, value in sample.block_errors.items():
            reading[RAS_ERRORS[block_and_kind].series(card=self._card)] = value
        for key, value in sample.pcie_bytes_per_second.items():
            reading[labelled(metrics.pcie, "direction", key)] = value
        for key, value in sample.gpm_percent.items():
            reading[labelled(HARDWARE_COUNTER, "name", key, source="gpm")] = value
        return reading


class GpuSource(Source):
    """One GPU. It is first touched by a read, so one that hangs or crashes cannot spoil discovery."""

    def __init__(self, vendor: str, device: Device, context: Context) -> None:
        self.name = f"{vendor}:{device.card}"
        self._device = device
        self._context = context
        self._held = how_allocated(vendor, context)
        self._speller = _Speller(vendor, device.card)
        self._info_series: str | None = None
        self._sensors: tuple[str, str] | None = None
        self.period = GPU_PERIODS[vendor].sample
        self._read_apart = ("energy",) if GPU_PERIODS[vendor].energy else ()

    def read(self) -> Row:
        sample = self._device.sample()
        if self._info_series is None:
            identity = self._device.identify()
            self._info_series = self._describe(identity)
            explained = _SHARED_FIGURES if identity.power == "elsewhere" else self._read_apart
            if missing := [figure for figure in sample.missing_main_figures() if figure not in explained]:
                self._context.note(self.name, f"the GPU gave no value for {', '.join(missing)}")
        chip, memory = sample.temperature or _NO_SENSOR, sample.memory_temperature or _NO_SENSOR
        if (chip.location, memory.location) != self._sensors:
            self._sensors, names, card = (
                (chip.location, memory.location),
                self._speller.metrics,
                self._device.card,
            )
            self.series = (
                self._info_series,
                *(plain_figures(names)[figure].series(card=card) for figure in _MAIN_FIGURES),
                names.temperature.series(card=card, location=chip.location),
                names.memory_temperature.series(card=card, location=memory.location),
            )
        return (1.0, *_main_values(sample), chip.celsius or None, memory.celsius or None)

    def _describe(self, identity: Identity) -> str:
        return self._speller.metrics.info.series(
            card=self._device.card,
            type=identity.model or "",
            uuid=identity.uuid or "",
            pci=identity.pci or "",
            driver_ver=identity.driver_version or "",
            vbios=identity.vbios or "",
            serial=identity.serial or "",
            held=self._held,
            power=identity.power or "",
        )


class DetailSource(Source):
    """Some of a GPU's further figures, which share a period."""

    def __init__(
        self,
        vendor: str,
        card: str,
        part: str,
        read: Callable[[], GpuReading],
        period: float,
        context: Context,
    ) -> None:
        self.name, self._read = f"{vendor}:{card}:{part}", read
        self.period = period if context.job else 1.0  # an exporter's readers take rates over short spans
        self._speller = _Speller(vendor, card)
        self._unwanted = [
            figure
            for switch, figures in _AMD_FIGURES_BY_SWITCH.items()
            if vendor == "amd" and not getattr(context.settings, switch)
            for figure in figures
        ]

    def read(self) -> Row:
        details = self._read()
        for figure in self._unwanted:
            setattr(details, figure, None)
        return self.row_of(self._speller.reading(details))


class ProcessSource(Source):
    """The source of one GPU's processes.

    Apart from the GPU's own source, since listing processes is what most often fails.
    """

    def __init__(self, vendor: str, device: Device, context: Context) -> None:
        self.name = f"{vendor}:{device.card}:processes"
        self._device = device
        self._context = context
        self._speller = _Speller(vendor, device.card)
        self.period = GPU_PERIODS[vendor].processes_at(context.job.interval_seconds) if context.job else 1.0
        self._listed: set[int] = set()
        self._foreign: set[int] = set()  # the driver's record of a process outlives its entry in /proc

    def read(self) -> Row:
        metrics = self._speller.metrics
        wanted = (metrics.process_memory, metrics.process_utilization, metrics.process_lifetime_utilization)
        reading = {}
        for pid, *figures in self._device.processes():
            if not self._context.job or self._admit(pid):  # an exporter keeps no history to bound
                for metric, value in zip(wanted, figures):
                    if value is not None:
                        reading[self._speller.labelled(metric, "pid", pid)] = float(value)
            if not self._context.job and figures[:2] == [None, None]:  # it still ties a container to the GPU
                reading[self._speller.labelled(metrics.process_unmeasured, "pid", pid)] = 1.0
        return self.row_of(reading)

    def _admit(self, pid: int) -> bool:
        if pid not in self._listed and not self._someone_elses(pid):
            if len(self._listed) < MAX_PROCESSES_PER_GPU:
                self._listed.add(pid)
            else:
                self._context.note(
                    self.name, f"only a GPU's first {MAX_PROCESSES_PER_GPU} processes are listed"
                )
        return pid in self._listed

    def _someone_elses(self, pid: int) -> bool:
        try:
            foreign = (self._context.proc / str(pid)).stat().st_uid != os.geteuid()
        except OSError:  # it has ended, or the driver counts pids as the host does
            return pid in self._foreign
        if foreign:
            self._foreign.add(pid)
        return foreign


class CountSource(Source):
    """The source that says how many GPUs there are."""

    period = 0.1

    def __init__(self, vendor: str, count: int) -> None:
        self.name = f"{vendor}:count"
        self.series, self._count = (GPU[vendor].count.series(),), count

    def read(self) -> Row:
        return (self._count,)


def sources_for(vendor: str, devices: Sequence[Device], context: Context) -> list[Source]:
    if not devices:
        return []
    details = GPU_PERIODS[vendor].details_at(context.job.interval_seconds if context.job else 0)
    return [
        CountSource(vendor, len(devices)),
        *(GpuSource(vendor, device, context) for device in devices),
        *(DetailSource(vendor, each.card, "details", each.details, details, context) for each in devices),
        *(
            DetailSource(vendor, each.card, "health", each.health, HEALTH_SECONDS, context)
            for each in devices
        ),
        *(ProcessSource(vendor, device, context) for device in devices),
    ]
