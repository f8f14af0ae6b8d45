"""Read AMD GPUs from the driver's files, where amdsmi cannot be used."""

from __future__ import annotations

from pathlib import Path

from omnistat_lite.files import read_text
from omnistat_lite.metrics import RAS_ERRORS
from omnistat_lite.sources.base import Context, Unavailable
from omnistat_lite.sources.gpu.amd import driver, values
from omnistat_lite.sources.gpu.amd.driver import read_number
from omnistat_lite.sources.gpu.amd.package import Chip, is_partitioned
from omnistat_lite.sources.gpu.device import GpuProcess, GpuReading, Identity

_SENSOR_BY_LABEL = {"edge": "edge", "junction": "hotspot", "mem": "vram"}
_ERROR_KINDS = {"ce": "correctable", "ue": "uncorrectable", "de": "deferred"}
_TOTALS = {"correctable": "corrected", "uncorrectable": "uncorrected"}


def list_chips(context: Context) -> dict[Chip, Path]:
    """The chips and their device folders, which the partitions of a package share."""
    topology = driver.topology(context.sys)
    chips = {}
    for pci, folder in driver.cards(context.sys).items():
        mode = read_text(folder / "current_compute_partition")
        device_id = read_number(folder / "device", 16)
        split = is_partitioned(mode)
        nodes = [node for node in topology.nodes if node.pci == pci or (split and node.pci[:-1] == pci[:-1])]
        for node in nodes:
            # Some kernels give the partition in the top bits of the location.
            partition = node.properties["location_id"] >> 28 or int(node.pci[-1])
            chip = Chip(
                pci,
                names=_names(node.pci, node.properties.get("unique_id")),
                index=topology.nodes.index(node),
                hidden=driver.render_node_hidden(context.dev, node.properties.get("drm_render_minor")),
                device_id=device_id,
                partition=partition if split else None,
                partition_mode=mode,
                kfd_id=node.gpu_id,
            )
            chips[chip] = folder
        if not nodes and not topology.hides_some:  # a container may lack the compute driver's files
            minors = [path.name.removeprefix("renderD") for path in folder.glob("drm/renderD*")]
            chip = Chip(
                pci,
                names=_names(pci, read_number(folder / "unique_id", 16)),
                hidden=any(driver.render_node_hidden(context.dev, minor) for minor in minors),
                device_id=device_id,
            )
            chips[chip] = folder
    return chips


def _names(pci: str, unique_id: int | None) -> tuple[str, ...]:
    return (pci, f"GPU-{unique_id:016x}") if unique_id else (pci,)


class SysfsDevice:
    """One AMD GPU, read from the driver's files."""

    def __init__(self, chip: Chip, folder: Path, card: str, context: Context) -> None:
        self.card = card
        self._chip = chip
        self._folder = folder
        self._sys = sys = context.sys
        self._count_errors = context.settings.enable_ras_ecc
        self._hwmon = min(folder.glob("hwmon/hwmon*"), default=folder / "hwmon")
        self._sensor_files = {
            _SENSOR_BY_LABEL[label]: path.with_name(path.name.replace("label", "input"))
            for path in self._hwmon.glob("temp*_label")
            if (label := read_text(path)) in _SENSOR_BY_LABEL
        }
        self._chip_thermometer = values.Thermometer(values.CHIP_SENSORS)
        self._memory_thermometer = values.Thermometer(values.MEMORY_SENSORS)
        nodes = (node for node in driver.topology(sys).nodes if node.gpu_id == chip.kfd_id)
        self._properties = next((node.properties for node in nodes), {})
        self._counts_occupancy = False

    def identify(self) -> Identity:
        return Identity(
            model=read_text(self._folder / "product_name") or None,
            uuid=next((name for name in self._chip.names if name.startswith("GPU-")), None),
            pci=self._chip.pci,
            driver_version=read_text(self._sys / "module/amdgpu/version"),
            vbios=read_text(self._folder / "vbios_version"),
            serial=read_text(self._folder / "serial_number"),
        )

    def sample(self) -> GpuReading:
        reading = GpuReading() if self._chip.partition else self._sensors()
        if self._chip.partition is not None:  # the files on use and memory cover the whole package
            reading.memory_used_bytes = sum(each.memory_bytes or 0 for each in self.processes()) or None
            return reading
        reading.utilization_percent = values.percent(read_number(self._folder / "gpu_busy_percent"))
        reading.memory_used_bytes = _bytes(self._folder / "mem_info_vram_used")
        if reading == GpuReading():
            raise Unavailable("the GPU does not answer (none of its files in sysfs can be read)")
        reading.memory_total_bytes = _bytes(self._folder / "mem_info_vram_total") or None
        return reading

    def details(self) -> GpuReading:
        simds, per_unit = (self._properties.get(key) for key in ("simd_count", "simd_per_cu"))
        reading = GpuReading(
            compute_units=simds // per_unit if simds and per_unit else None,
            occupied_compute_units=self._occupied_units(),
        )
        if not self._chip.partition:
            reading.power_cap_watts = self._millionths("power1_cap") or None
            reading.ecc_errors = self._errors() if self._count_errors else {}
        return reading

    def health(self) -> GpuReading:
        """It has no width. The files give that of a link inside the card, which is always whole."""
        if self._chip.partition:
            return GpuReading()
        errors = self._block_errors() if self._count_errors else {}
        return GpuReading(
            pcie_replays=values.below(
                values.TOO_HIGH_A_COUNT, read_number(self._folder / "pcie_replay_count")
            ),
            block_errors={key: count for key, count in errors.items() if key in RAS_ERRORS},
        )

    def processes(self) -> list[GpuProcess]:
        # Every process that opened the driver has a file for every GPU that it can see.
        sizes = ((int(path.parent.name), _bytes(path)) for path in self._of_processes("vram_{}"))
        return [GpuProcess(pid, size) for pid, size in sizes if size]

    def _sensors(self) -> GpuReading:
        thousandths = {sensor: read_number(path) for sensor, path in self._sensor_files.items()}
        celsius = {sensor: round(value / 1000) for sensor, value in thousandths.items() if value}
        watts = self._millionths("power1_input")
        return GpuReading(
            memory_busy_percent=values.percent(read_number(self._folder / "mem_busy_percent")),
            power_watts=watts or self._millionths("power1_average") or watts,
            temperature=self._chip_thermometer.read(celsius),
            memory_temperature=self._memory_thermometer.read(celsius),
            clock_mhz=self._millionths("freq1_input"),
            memory_clock_mhz=self._millionths("freq2_input"),
        )

    def _occupied_units(self) -> float | None:
        counts = values.all_below(
            values.NO_VALUE_16, map(read_number, self._of_processes("stats_{}/cu_occupancy"))
        )
        self._counts_occupancy |= bool(counts)  # not every GPU counts them
        return sum(counts) if self._counts_occupancy else None

    def _errors(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for (_, kind), count in self._block_errors().items():
            if total := _TOTALS.get(kind):
                totals[total] = totals.get(total, 0) + count
        return totals

    def _block_errors(self) -> dict[tuple[str, str], float]:
        counts: dict[tuple[str, str], float] = {}
        for path in sorted(self._folder.glob("ras/*_err_count")):
            for line in (read_text(path) or "").splitlines():
                key, _, count = line.partition(": ")
                if key in _ERROR_KINDS and count.isdecimal():
                    counts[path.name.removesuffix("_err_count"), _ERROR_KINDS[key]] = int(count)
        return counts

    def _of_processes(self, name: str) -> list[Path]:
        try:
            return list((self._sys / "class/kfd/kfd/proc").glob(f"[0-9]*/{name.format(self._chip.kfd_id)}"))
        except OSError:  # a process ended meanwhile
            return []

    def _millionths(self, name: str) -> float | None:
        return values.from_millionths(read_number(self._hwmon / name))


def _bytes(path: Path) -> float | None:
    return values.below(values.TOO_MANY_BYTES, read_number(path))
