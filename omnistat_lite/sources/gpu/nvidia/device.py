"""Read one NVIDIA GPU or MIG slice through NVML."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, replace

import pynvml

from omnistat_lite.metrics import energy_includes_cpu
from omnistat_lite.sources.base import Context, Unavailable
from omnistat_lite.sources.gpu.device import GpuProcess, GpuReading, Identity, Temperature
from omnistat_lite.sources.gpu.nvidia.calls import (
    TOO_HIGH_A_COUNT,
    TOO_MANY_BYTES,
    ask,
    call,
    fields,
    measured,
    memory,
    percent,
)
from omnistat_lite.sources.gpu.nvidia.gpm import Gpm
from omnistat_lite.sources.gpu.nvidia.multiprocessors import multiprocessor_count
from omnistat_lite.sources.gpu.nvidia.processes import Processes

# The other bits (idle, application clocks, sync boost, display) are settings or rest, not throttling.
_THROTTLE_BITS = {"power": 0x4 | 0x80, "thermal": 0x20 | 0x40, "hardware": 0x8, "any": 0xEC}
_ALL_LINKS = 0xFFFF_FFFF
_ECC_KINDS = {
    "corrected": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
    "uncorrected": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
}
_PCIE_DIRECTIONS = {"rx": pynvml.NVML_PCIE_UTIL_RX_BYTES, "tx": pynvml.NVML_PCIE_UTIL_TX_BYTES}


@dataclass(frozen=True)
class Unit:
    """What a job can hold: a GPU, or a MIG slice of one."""

    index: int  # NVML's, of the GPU
    gpu: object  # None: it is lost
    slice: object = None
    power: str | None = None  # as in `Identity`

    @property
    def handle(self) -> object:
        return self.slice or self.gpu

    @property
    def answers_for_the_gpu(self) -> bool:
        """Whether figures that add up, such as energy, are its to report."""
        return not self.slice or self.power == "shared"


def pci_address(gpu: object) -> str | None:
    info = ask("PciInfo", gpu)
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0" if info else None


class NvidiaDevice:
    """One NVIDIA GPU or MIG slice, read through NVML."""

    def __init__(self, unit: Unit, card: str, context: Context) -> None:
        self.card = card
        self._unit = unit
        self._note = functools.partial(context.note, f"nvidia:{card}")
        self._processes = Processes(in_job=bool(context.job))
        self._gpm = Gpm(functools.partial(context.note, f"nvidia:{card}:gpm"), with_pcie=not unit.slice)
        self._gpm.wanted = context.settings.enable_gpm
        self._had_energy = False

    def identify(self) -> Identity:
        unit = self._unit
        driver_version = None
        with contextlib.suppress(pynvml.NVMLError):
            driver_version = pynvml.nvmlSystemGetDriverVersion()
        return Identity(
            model=ask("Name", unit.handle),
            uuid=ask("UUID", unit.handle),
            pci=pci_address(unit.gpu),
            driver_version=driver_version,
            vbios=ask("VbiosVersion", unit.gpu),
            power=unit.power,
        )

    def sample(self) -> GpuReading:
        unit = self._unit if self._unit.gpu else self._reopen()
        reading = GpuReading(
            temperature=_temperature("gpu", ask("TemperatureV", unit.gpu, pynvml.NVML_TEMPERATURE_GPU)),
            clock_mhz=measured(ask("ClockInfo", unit.gpu, pynvml.NVML_CLOCK_SM), 0xFFFF),
            memory_clock_mhz=measured(ask("ClockInfo", unit.gpu, pynvml.NVML_CLOCK_MEM), 0xFFFF),
        )
        if not unit.slice and (rates := ask("UtilizationRates", unit.gpu)):
            reading.utilization_percent = percent(rates.gpu)
            reading.memory_busy_percent = percent(rates.memory)
        if unit.answers_for_the_gpu:
            reading.power_watts = _watts(ask("PowerUsage", unit.gpu))
        try:
            amounts = memory(unit.handle)
        except pynvml.NVMLError as error:
            if reading == GpuReading():
                raise Unavailable(f"the GPU does not answer ({error})") from error
        else:
            reading.memory_total_bytes = total = measured(amounts.total, TOO_MANY_BYTES, least=1)
            reading.memory_used_bytes = measured(amounts.used, total + 1 if total else TOO_MANY_BYTES)
        return reading

    def details(self) -> GpuReading:
        unit = self._unit
        if not unit.gpu:
            return GpuReading()
        reading = GpuReading(compute_units=self._multiprocessors)
        if (bits := measured(ask("CurrentClocksEventReasons", unit.gpu), 2**31)) is not None:
            reading.throttled = {reason: bool(int(bits) & mask) for reason, mask in _THROTTLE_BITS.items()}
        if not unit.slice:
            reading.decoder_percent = percent((ask("DecoderUtilization", unit.gpu) or [None])[0])
            reading.encoder_percent = percent((ask("EncoderUtilization", unit.gpu) or [None])[0])
        reading.gpm_percent, reading.pcie_bytes_per_second = self._gpm.read(unit.gpu, unit.slice)
        if self._multiprocessors and (busy := reading.gpm_percent.get("SM_UTIL")) is not None:
            reading.occupied_compute_units = self._multiprocessors * busy / 100
        return reading

    def health(self) -> GpuReading:
        gpu = self._unit.gpu
        if not gpu or not self._unit.answers_for_the_gpu:
            return GpuReading()
        return GpuReading(
            pcie_width=measured(ask("CurrPcieLinkWidth", gpu), 64, least=1),
            pcie_max_width=measured(ask("MaxPcieLinkWidth", gpu), 64, least=1),
            pcie_replays=measured(ask("PcieReplayCounter", gpu), TOO_HIGH_A_COUNT),
        )

    def processes(self) -> list[GpuProcess]:
        return self._processes.read(self._unit.handle) if self._unit.gpu else []

    def _reopen(self) -> Unit:
        try:
            self._unit = replace(self._unit, gpu=call("HandleByIndex", self._unit.index))
        except pynvml.NVMLError as error:
            raise Unavailable(f"the GPU does not answer ({error})") from error
        return self._unit

    @functools.cached_property
    def _multiprocessors(self) -> float | None:
        return multiprocessor_count(self._unit.gpu, self._unit.slice)

    @functools.cached_property
    def _energy_includes_cpu(self) -> bool:
        if includes := energy_includes_cpu(ask("Name", self._unit.gpu)):
            self._note("energy is worked out from the GPU's power, since its counter includes the Grace CPU")
        return includes

    def energy(self) -> GpuReading:
        if not self._unit.gpu or not self._unit.answers_for_the_gpu or self._energy_includes_cpu:
            return GpuReading()
        joules = measured(ask("TotalEnergyConsumption", self._unit.gpu), 2**47, scale=1e-3)
        if joules is None and not self._had_energy:
            self._note("the GPU gave no value for energy")
        self._had_energy = True
        return GpuReading(energy_joules=joules)

    def totals(self) -> GpuReading:
        """Running totals, and what changes slowly."""
        gpu = self._unit.gpu
        if not gpu:
            return GpuReading()
        celsius, received, sent = fields(
            gpu,
            pynvml.NVML_FI_DEV_MEMORY_TEMP,
            (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS),
            (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS),
        )
        reading = GpuReading(memory_temperature=_temperature("vram", celsius))
        if self._unit.answers_for_the_gpu:
            reading.power_cap_watts = _watts(ask("EnforcedPowerLimit", gpu))
            reading.link_read_kibibytes = measured(received, TOO_HIGH_A_COUNT)
            reading.link_written_kibibytes = measured(sent, TOO_HIGH_A_COUNT)
            counts = {
                kind: ask("TotalEccErrors", gpu, code, pynvml.NVML_VOLATILE_ECC)
                for kind, code in _ECC_KINDS.items()
            }
            reading.ecc_errors = _known(counts, TOO_HIGH_A_COUNT)
        return reading

    def pcie(self) -> GpuReading:
        """PCIe's rates, where GPM does not give them. The driver watches each direction for 20 ms."""
        gpu = self._unit.gpu
        if not gpu or not self._unit.answers_for_the_gpu or self._gpm.gives_pcie:
            return GpuReading()
        rates = {direction: ask("PcieThroughput", gpu, code) for direction, code in _PCIE_DIRECTIONS.items()}
        return GpuReading(pcie_bytes_per_second=_known(rates, 2**30, scale=1024))


def _known(answers: dict[str, object], below: float, scale: float = 1) -> dict[str, float]:
    values = {key: measured(answer, below, scale=scale) for key, answer in answers.items()}
    return {key: value for key, value in values.items() if value is not None}


def _watts(milliwatts: object) -> float | None:
    return measured(milliwatts, 10**7, least=1, scale=1e-3)


def _temperature(location: str, value: object) -> Temperature | None:
    celsius = measured(value, 200, least=1)  # a sensor that is not fitted may read 0
    return None if celsius is None else Temperature(location, celsius)
