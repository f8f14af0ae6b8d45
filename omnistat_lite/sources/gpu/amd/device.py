"""Read one AMD GPU through amdsmi."""

from __future__ import annotations

import ctypes
import time
from typing import Any

from omnistat_lite.metrics import RAS_ERRORS
from omnistat_lite.sources.base import Unavailable
from omnistat_lite.sources.gpu.amd import values
from omnistat_lite.sources.gpu.amd.binding import Binding
from omnistat_lite.sources.gpu.amd.throttle import Throttle
from omnistat_lite.sources.gpu.amd.values import TOO_HIGH_A_COUNT, TOO_MANY_BYTES, below, best, percent, text
from omnistat_lite.sources.gpu.device import GpuProcess, GpuReading, Identity

# Room behind the metrics table, where a library with a larger table does no harm and leaves a trace.
_MARGIN = b"\xa5" * 65536
_TOO_MANY_LANES = 64


class AmdDevice:
    """One AMD GPU, read through amdsmi."""

    def __init__(
        self,
        binding: Binding,
        handle: object,
        card: str,
        partition: int | None,
        first_partition: object,
        partitions: int,
        count_errors: bool,
    ) -> None:
        """Only the handle `first_partition` gives the metrics table, which covers all its siblings."""
        self.card = card
        self._binding = binding
        self._handle = handle
        self._partition = partition
        self._partitions = partitions
        self._count_errors = count_errors
        self._table_handle = first_partition if partition else handle
        layout = binding.raw.amdsmi_gpu_metrics_t
        self._buffer = bytearray(ctypes.sizeof(layout)) + _MARGIN
        self._table = layout.from_buffer(self._buffer)
        self._table_status = binding.raw.AMDSMI_STATUS_NOT_SUPPORTED if self._table_handle is None else 0
        self._table_fits = False
        self._has_table = False
        self._answers = False  # so that further calls go neither to a lost GPU nor to the wrong library
        self._memory_total: float | None = None
        self._joules_per_tick: float | None = None
        self._compute_units: float | None = None
        self._is_gfx9 = self._counts_occupancy = self._has_ecc = False
        self._listed: list[Any] | None = None  # the processes, from `details` until `processes` takes them
        self._engine_times: dict[int, tuple[int, float]] = {}  # by pid: when, and how long busy until then
        self._chip_thermometer = values.Thermometer(values.CHIP_SENSORS)
        self._memory_thermometer = values.Thermometer(values.MEMORY_SENSORS)
        self._throttle = Throttle()

    def identify(self) -> Identity:
        asic = self._ask("gpu_asic_info") or {}
        self._compute_units = below(values.NO_VALUE_16, asic.get("num_compute_units")) or None
        self._is_gfx9 = str(asic.get("target_graphics_version")).startswith("gfx9")
        return Identity(
            model=text(asic.get("market_name")) or text(self._field("gpu_board_info", "product_name")),
            uuid=text(self._ask("gpu_device_uuid")),
            pci=text(self._ask("gpu_device_bdf")),
            driver_version=text(self._field("gpu_driver_info", "driver_version")),
            vbios=text(self._field("gpu_vbios_info", "part_number")),
            serial=text(self._field("gpu_board_info", "product_serial")),
        )

    def sample(self) -> GpuReading:
        self._answers, self._listed = False, None
        self._has_table = self._fetch_table()
        if self._partition:
            reading = GpuReading()
        else:
            reading = self._from_table() if self._has_table else self._from_single_calls()
        if self._partition is not None:  # the usual figure is that of the whole package
            reading.utilization_percent = self._partition_busy()
        reading.memory_used_bytes = self._memory("gpu_memory_usage", "vram_used")
        if not self._has_table and reading == GpuReading():
            raise Unavailable(f"the GPU does not answer ({self._binding.status_name(self._table_status)})")
        if not self._memory_total:
            self._memory_total = self._memory("gpu_memory_total", "vram_total") or None
        reading.memory_total_bytes = self._memory_total
        self._answers = True
        return reading

    def details(self) -> GpuReading:
        """Takes what it can from the table of the last sample."""
        if not self._answers:
            return GpuReading()
        reading = self._details_from_table() if self._has_table and not self._partition else GpuReading()
        reading.compute_units = self._compute_units
        reading.occupied_compute_units = self._occupied_units()
        reading.decoder_percent = self._video_percent()
        if not self._partition:
            reading.power_cap_watts = (
                values.from_millionths(self._field("power_cap_info", "power_cap")) or None
            )
            reading.ecc_errors = self._errors() if self._count_errors else {}
        return reading

    def health(self) -> GpuReading:
        if not self._answers or self._partition:
            return GpuReading()
        link = self._ask("pcie_info") or {}
        now, fitted = link.get("pcie_metric", {}), link.get("pcie_static", {})
        replays = below(TOO_HIGH_A_COUNT, now.get("pcie_replay_count"))  # only MI300's table has them
        return GpuReading(
            pcie_width=below(_TOO_MANY_LANES, now.get("pcie_width")) or None,
            pcie_max_width=below(_TOO_MANY_LANES, fitted.get("max_pcie_width")) or None,
            pcie_replays=below(TOO_HIGH_A_COUNT, self._ask("gpu_pci_replay_counter"))
            if replays is None
            else replays,
            block_errors=self._block_errors() if self._count_errors else {},
        )

    @property
    def refusal(self) -> str | None:
        """Why the library gives no metrics table, if it has refused the driver's."""
        raw = self._binding.raw
        if self._table_status not in (raw.AMDSMI_STATUS_NOT_SUPPORTED, raw.AMDSMI_STATUS_UNEXPECTED_DATA):
            return None
        return (
            f"{self._binding.names} cannot read this driver's table of utilisation and power;"
            " set rocm_path to a ROCm that is as new as the driver"
        )

    def processes(self) -> list[GpuProcess]:
        listed, self._listed = self._listed, None
        if listed is None:
            listed = (self._ask("gpu_process_list") or []) if self._answers else []
        now, before, self._engine_times = time.monotonic_ns(), self._engine_times, {}
        processes = []
        for entry in listed:
            pid, share = entry["pid"], None
            # Compute queues leave this time at 0, which does not mean idle.
            if busy := below(TOO_HIGH_A_COUNT, entry["engine_usage"]["gfx"]):
                self._engine_times[pid] = now, busy
                if pid in before and busy >= before[pid][1]:
                    share = min(100 * (busy - before[pid][1]) / (now - before[pid][0]), 100)
            processes.append(GpuProcess(pid, below(TOO_MANY_BYTES, entry["memory_usage"]["vram_mem"]), share))
        return processes

    def _fetch_table(self) -> bool:
        # The documented call converts the whole table in Python, at a hundred times the cost.
        raw = self._binding.raw
        if self._table_status == raw.AMDSMI_STATUS_NOT_SUPPORTED and not self._table_fits:
            return False
        self._table_status = raw.amdsmi_get_gpu_metrics_info(self._table_handle, ctypes.byref(self._table))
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
            utilization_percent=percent(table.average_gfx_activity),
            memory_busy_percent=percent(table.average_umc_activity),
            power_watts=best(table.current_socket_power, table.average_socket_power),
            energy_joules=self._joules(table.energy_accumulator),
            temperature=self._chip_thermometer.read(celsius),
            memory_temperature=self._memory_thermometer.read(celsius),
            clock_mhz=best(table.current_gfxclk, table.current_gfxclks[0], table.average_gfxclk_frequency),
            memory_clock_mhz=best(table.current_uclk, table.average_uclk_frequency),
        )

    def _from_single_calls(self) -> GpuReading:
        api = self._binding.api
        activity = self._ask("gpu_activity") or {}
        power = self._ask("power_info") or {}
        current = api.AmdSmiTemperatureMetric.CURRENT
        celsius = {
            sensor: self._ask("temp_metric", api.AmdSmiTemperatureType[sensor.upper()], current)
            for sensor in values.CHIP_SENSORS + values.MEMORY_SENSORS
        }
        return GpuReading(
            utilization_percent=percent(activity.get("gfx_activity")),
            memory_busy_percent=percent(activity.get("umc_activity")),
            power_watts=best(
                *map(power.get, ("current_socket_power", "average_socket_power", "socket_power"))
            ),
            energy_joules=self._joules(self._field("energy_count", "energy_accumulator")),
            temperature=self._chip_thermometer.read(celsius),
            memory_temperature=self._memory_thermometer.read(celsius),
            clock_mhz=best(self._field("clock_info", "clk", api.AmdSmiClkType.GFX)),
            memory_clock_mhz=best(self._field("clock_info", "clk", api.AmdSmiClkType.MEM)),
        )

    def _details_from_table(self) -> GpuReading:
        table = self._table
        read = values.all_below(TOO_HIGH_A_COUNT, table.xgmi_read_data_acc)
        written = values.all_below(TOO_HIGH_A_COUNT, table.xgmi_write_data_acc)
        # The table's PCIe figure is left out: AMD gives its unit as GB/s, as MB/s and as Mb/s.
        return GpuReading(
            link_read_kibibytes=sum(read) if read else None,
            link_written_kibibytes=sum(written) if written else None,
            throttled=self._throttle.shares(table),
        )

    def _rows(self) -> Any:
        """The table's figures by partition."""
        return getattr(self._table, "xcp_stats", ()) if self._has_table else ()

    def _dies_of_package(self) -> list[float] | None:
        """Each die's use, if the first row has them all and the others none, as from table 1.9 on."""
        rows = [values.all_below(101, row.gfx_busy_inst) for row in self._rows()[:2]]
        return rows[0] if len(rows) == 2 and not rows[1] else None

    def _partition_busy(self) -> float | None:
        if not (dies := self._dies_of_package()):
            return self._row_percent("gfx_busy_inst")
        size, place = max(len(dies) // self._partitions, 1), self._partition or 0
        return values.mean_percent(dies[place * size : (place + 1) * size]) if self._partitions > 1 else None

    def _row_percent(self, field: str) -> float | None:
        rows, row = self._rows(), self._partition or 0
        return values.mean_percent(getattr(rows[row], field)) if row < len(rows) else None

    def _video_percent(self) -> float | None:
        if self._partition is not None and self._dies_of_package():  # nothing says whose each engine is
            return None
        share = self._row_percent("vcn_busy")
        if share is None and self._has_table and self._partition is None:
            return values.mean_percent([*self._table.vcn_activity, self._table.average_mm_activity])
        return share

    def _occupied_units(self) -> float | None:
        listed = self._listed = self._ask("gpu_process_list")
        counts = values.all_below(values.NO_VALUE_16, (entry.get("cu_occupancy") for entry in listed or ()))
        # The driver counts them on gfx9 (Instinct). Where it does not, some releases of the library answer 0.
        self._counts_occupancy |= any(counts) or (bool(counts) and self._is_gfx9)
        return sum(counts) if self._counts_occupancy and (counts or listed == []) else None

    def _errors(self) -> dict[str, float]:
        # With ECC off, the library would add up no counters and answer 0.
        self._has_ecc = self._has_ecc or bool(self._ask("gpu_ecc_enabled"))
        totals = (self._has_ecc and self._ask("gpu_total_ecc_count")) or {}
        fields = {"corrected": "correctable_count", "uncorrected": "uncorrectable_count"}
        counts = {kind: below(TOO_HIGH_A_COUNT, totals.get(field)) for kind, field in fields.items()}
        return {kind: count for kind, count in counts.items() if count is not None}

    def _block_errors(self) -> dict[tuple[str, str], float]:
        enabled, counts = self._ask("gpu_ecc_enabled") or 0, {}
        for block in self._binding.api.AmdSmiGpuBlock:
            for field, count in ((enabled & block and self._ask("gpu_ecc_count", block)) or {}).items():
                key = block.name.lower(), field.removesuffix("_count")
                if key in RAS_ERRORS and (known := below(TOO_HIGH_A_COUNT, count)) is not None:
                    counts[key] = known
        return counts

    def _memory(self, function: str, field_in_mebibytes: str) -> float | None:
        amount = self._ask(function, self._binding.api.AmdSmiMemoryType.VRAM)
        if amount is not None:
            return below(TOO_MANY_BYTES, amount)
        mebibytes = below(TOO_MANY_BYTES >> 20, self._field("gpu_vram_usage", field_in_mebibytes))
        return None if mebibytes is None else mebibytes * 2**20

    def _joules(self, counter: object) -> float | None:
        ticks = below(TOO_HIGH_A_COUNT, counter)
        if ticks is None:
            return None
        if not self._joules_per_tick:
            self._joules_per_tick = (self._field("energy_count", "counter_resolution") or 0) / 1e6
        return ticks * self._joules_per_tick if self._joules_per_tick else None

    def _ask(self, function: str, *arguments: object) -> Any:
        return self._binding.ask(function, self._handle, *arguments)

    def _field(self, function: str, field: str, *arguments: object) -> Any:
        return (self._ask(function, *arguments) or {}).get(field)
