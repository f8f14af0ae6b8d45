"""Read one AMD GPU through amdsmi."""

from __future__ import annotations

import ctypes
from typing import Any

from omnistat_lite.sources.base import Unavailable
from omnistat_lite.sources.gpu.amd_binding import Binding
from omnistat_lite.sources.gpu.device import GpuProcess, GpuReading, Identity, Temperature

# "No value" is all ones at the width of a field, and is often copied into a wider one.
_NO_VALUE_16 = 0xFFFF
_NO_VALUE_32 = 0xFFFF_FFFF
_TOO_MANY_BYTES = 2**46
_TOO_MANY_TICKS = 2**62

_CHIP_SENSORS = ("edge", "hotspot")  # MI300 has no edge sensor
_MEMORY_SENSORS = ("vram", "hbm_0")

# Room behind the metrics table, where a library with a larger table does no harm and leaves a trace.
_MARGIN = b"\xa5" * 65536


def ask(binding: Binding, function: str, *arguments: object) -> Any:
    """The answer to `amdsmi_get_<function>`; None if this release lacks it or the device refuses."""
    call = getattr(binding.api, f"amdsmi_get_{function}", None)
    try:
        return call(*arguments) if call else None
    except (binding.api.AmdSmiException, ValueError):  # ValueError: the binding could not parse a string
        return None


class AmdDevice:
    details_block = False

    def __init__(self, binding: Binding, handle: object, card: str) -> None:
        self.card = card
        self._binding = binding
        self._handle = handle
        layout = binding.raw.amdsmi_gpu_metrics_t
        self._buffer = bytearray(ctypes.sizeof(layout)) + _MARGIN
        self._table = layout.from_buffer(self._buffer)
        self._table_status = 0
        self._table_fits = False
        self._memory_total: float | None = None
        self._joules_per_tick: float | None = None
        self._chosen_sensors: dict[tuple[str, ...], str] = {}

    def identify(self) -> Identity:
        return Identity(
            model=_text(self._field("gpu_asic_info", "market_name"))
            or _text(self._field("gpu_board_info", "product_name")),
            uuid=_text(self._ask("gpu_device_uuid")),
            pci=_text(self._ask("gpu_device_bdf")),
            driver_version=_text(self._field("gpu_driver_info", "driver_version")),
            vbios=_text(self._field("gpu_vbios_info", "part_number")),
        )

    def sample(self) -> GpuReading:
        has_table = self._fetch_table()
        reading = self._from_table() if has_table else self._from_single_calls()
        reading.memory_used_bytes = self._memory("gpu_memory_usage", "vram_used")
        if not has_table and reading == GpuReading():
            raise Unavailable(f"the GPU does not answer ({self._binding.status_name(self._table_status)})")
        if not self._memory_total:
            self._memory_total = self._memory("gpu_memory_total", "vram_total") or None
        reading.memory_total_bytes = self._memory_total
        return reading

    def details(self) -> GpuReading:
        return GpuReading()

    def processes(self) -> list[GpuProcess]:
        return []

    def _fetch_table(self) -> bool:
        """The documented call converts the whole table in Python, at a hundred times the cost."""
        raw = self._binding.raw
        if self._table_status == raw.AMDSMI_STATUS_NOT_SUPPORTED and not self._table_fits:
            return False
        self._table_status = raw.amdsmi_get_gpu_metrics_info(self._handle, ctypes.byref(self._table))
        if self._table_status != raw.AMDSMI_STATUS_SUCCESS:
            return False
        if not self._table_fits and not self._buffer.endswith(_MARGIN):
            raise self._binding.mismatch("the library's metrics table is larger than the binding's")
        self._table_fits = True
        return True

    def _from_table(self) -> GpuReading:
        table = self._table
        celsius = {
            "edge": table.temperature_edge,
            "hotspot": table.temperature_hotspot,
            "vram": table.temperature_mem,
            "hbm_0": table.temperature_hbm[0],
        }
        return GpuReading(
            utilization_percent=_percent(table.average_gfx_activity),
            memory_busy_percent=_percent(table.average_umc_activity),
            power_watts=_best(table.current_socket_power, table.average_socket_power),
            energy_joules=self._joules(table.energy_accumulator),
            temperature=self._temperature(_CHIP_SENSORS, celsius),
            memory_temperature=self._temperature(_MEMORY_SENSORS, celsius),
            clock_mhz=_best(table.current_gfxclk, table.current_gfxclks[0], table.average_gfxclk_frequency),
            memory_clock_mhz=_best(table.current_uclk, table.average_uclk_frequency),
        )

    def _from_single_calls(self) -> GpuReading:
        api = self._binding.api
        activity = self._ask("gpu_activity") or {}
        power = self._ask("power_info") or {}
        current = api.AmdSmiTemperatureMetric.CURRENT
        celsius = {
            sensor: self._ask("temp_metric", api.AmdSmiTemperatureType[sensor.upper()], current)
            for sensor in _CHIP_SENSORS + _MEMORY_SENSORS
        }
        return GpuReading(
            utilization_percent=_percent(activity.get("gfx_activity")),
            memory_busy_percent=_percent(activity.get("umc_activity")),
            power_watts=_best(
                power.get("current_socket_power"),
                power.get("average_socket_power"),
                power.get("socket_power"),
            ),
            energy_joules=self._joules(self._field("energy_count", "energy_accumulator")),
            temperature=self._temperature(_CHIP_SENSORS, celsius),
            memory_temperature=self._temperature(_MEMORY_SENSORS, celsius),
            clock_mhz=_best(self._field("clock_info", "clk", api.AmdSmiClkType.GFX)),
            memory_clock_mhz=_best(self._field("clock_info", "clk", api.AmdSmiClkType.MEM)),
        )

    def _memory(self, function: str, field_in_mebibytes: str) -> float | None:
        amount = self._ask(function, self._binding.api.AmdSmiMemoryType.VRAM)
        if amount is not None:
            return _below(_TOO_MANY_BYTES, amount)
        mebibytes = _below(_TOO_MANY_BYTES >> 20, self._field("gpu_vram_usage", field_in_mebibytes))
        return None if mebibytes is None else mebibytes * 2**20

    def _joules(self, counter: object) -> float | None:
        ticks = _below(_TOO_MANY_TICKS, counter)
        if ticks is None:
            return None
        if not self._joules_per_tick:
            self._joules_per_tick = (self._field("energy_count", "counter_resolution") or 0) / 1e6
        return ticks * self._joules_per_tick if self._joules_per_tick else None

    def _temperature(self, sensors: tuple[str, ...], celsius: dict[str, Any]) -> Temperature | None:
        """Keeps to the first sensor that answered: its neighbour can read tens of degrees more."""
        chosen = self._chosen_sensors.get(sensors)
        for sensor in (chosen,) if chosen else sensors:
            if value := _below(_NO_VALUE_16, celsius[sensor]):  # a sensor that is not fitted may read 0
                self._chosen_sensors[sensors] = sensor
                return Temperature(sensor, value)
        return None

    def _ask(self, function: str, *arguments: object) -> Any:
        return ask(self._binding, function, self._handle, *arguments)

    def _field(self, function: str, field: str, *arguments: object) -> Any:
        return (self._ask(function, *arguments) or {}).get(field)


def _below(limit: int, value: object) -> float | None:
    if isinstance(value, int) and 0 <= value < limit and value not in (_NO_VALUE_16, _NO_VALUE_32):
        return value
    return None


def _percent(value: object) -> float | None:
    return _below(101, value)


def _best(*fields: object) -> float | None:
    """Each generation fills one of several fields, and leaves a marker or 0 in the others."""
    values = [value for field in fields if (value := _below(_NO_VALUE_16, field)) is not None]
    return next((value for value in values if value), 0) if values else None


def _text(value: object) -> str | None:
    return value.strip() or None if isinstance(value, str) and value != "N/A" else None
