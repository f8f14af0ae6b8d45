"""Turns a device's readings into series."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Sequence

from omnistat_lite.metrics import GPU, HARDWARE_COUNTER, GpuMetrics, Metric
from omnistat_lite.sources.base import Context, Reading, Source
from omnistat_lite.sources.gpu.device import Device, GpuReading, Identity
from omnistat_lite.sources.gpu.held import how_held

MAX_PROCESSES_PER_GPU = 200  # over a whole job
_SHARED_FIGURES = ("power", "energy")
_AMD_FIGURES_BY_SWITCH = {
    "enable_power_cap": ("power_cap_watts",),
    "enable_cu_occupancy": ("compute_units", "occupied_compute_units"),
    "enable_xgmi": ("link_read_kibibytes", "link_written_kibibytes"),
    "enable_vcn": ("decoder_percent",),
}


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
        metrics = self.metrics
        values = zip(self._series, self._values_of(sample))
        reading = {series: float(value) for series, value in values if value is not None}
        for metric, sensor in (
            (metrics.temperature, sample.temperature),
            (metrics.memory_temperature, sample.memory_temperature),
        ):
            if sensor is not None:
                reading[self.labelled(metric, "location", sensor.location)] = float(sensor.celsius)
        for metric, label, figures in (
            (metrics.throttled, "reason", sample.throttled),
            (metrics.ecc_errors, "kind", sample.ecc_errors),
            (metrics.pcie, "direction", sample.pcie_bytes_per_second),
        ):
            for key, value in figures.items():
                reading[self.labelled(metric, label, key)] = float(value)
        for name, value in sample.gpm_percent.items():
            reading[self.labelled(HARDWARE_COUNTER, "name", name, source="gpm")] = value
        return reading


class GpuSource(Source):
    """One GPU. It is first touched by a read, so one that hangs or crashes cannot spoil discovery."""

    def __init__(self, vendor: str, device: Device, context: Context) -> None:
        self.name = f"{vendor}:{device.card}"
        self._device = device
        self._context = context
        self._held = how_held(vendor, context)
        self._speller = _Speller(vendor, device.card)
        self._info_series: str | None = None

    def read(self) -> Reading:
        sample = self._device.sample()
        if self._info_series is None:
            identity = self._device.identify()
            self._info_series = self._describe(identity)
            explained = _SHARED_FIGURES if identity.power == "elsewhere" else ()
            if missing := [figure for figure in sample.missing_main_figures() if figure not in explained]:
                self._context.note(self.name, f"the GPU gave no value for {', '.join(missing)}")
        return {self._info_series: 1.0, **self._speller.reading(sample)}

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
    period = 1.0

    def __init__(self, vendor: str, device: Device, context: Context) -> None:
        self.name = f"{vendor}:{device.card}:details"
        self._device = device
        self._speller = _Speller(vendor, device.card)
        self._unwanted = [
            figure
            for switch, figures in _AMD_FIGURES_BY_SWITCH.items()
            if vendor == "amd" and not getattr(context.settings, switch)
            for figure in figures
        ]

    def read(self) -> Reading:
        details = self._device.details()
        for figure in self._unwanted:
            setattr(details, figure, None)
        return self._speller.reading(details)


class ProcessSource(Source):
    """Apart from the GPU's own source, since listing processes is what most often fails."""

    period = 1.0

    def __init__(self, vendor: str, device: Device, context: Context) -> None:
        self.name = f"{vendor}:{device.card}:processes"
        self._device = device
        self._context = context
        self._speller = _Speller(vendor, device.card)
        self._listed: set[int] = set()
        self._foreign: set[int] = set()  # the driver's record of a process outlives its entry in /proc

    def read(self) -> Reading:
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
        return reading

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
    period = 0.1

    def __init__(self, vendor: str, count: int) -> None:
        self.name = f"{vendor}:count"
        self._reading = {GPU[vendor].count.series(): float(count)}

    def read(self) -> Reading:
        return dict(self._reading)


def sources_for(vendor: str, devices: Sequence[Device], context: Context) -> list[Source]:
    if not devices:
        return []
    return [
        CountSource(vendor, len(devices)),
        *(GpuSource(vendor, device, context) for device in devices),
        *(DetailSource(vendor, device, context) for device in devices),
        *(ProcessSource(vendor, device, context) for device in devices),
    ]
