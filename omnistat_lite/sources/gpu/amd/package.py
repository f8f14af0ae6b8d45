"""Several GPUs can be one package with one power meter: MI250's two dies, and MI300's partitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from omnistat_lite.sources.gpu.device import Device, GpuProcess, GpuReading, Identity

# By PCI device id
_TWO_DIES = (0x7408, 0x740C)  # MI250X and MI250
_APU = 0x74A0  # MI300A
_COMPUTE_DIES = {_APU: 6, 0x74A2: 4}  # MI308X has 4, and the others of the family 8

_PARTITIONS = {"DPX": 2, "TPX": 3, "QPX": 4}  # CPX makes one of each compute die


@dataclass(eq=False)
class Chip:
    """What HIP calls a GPU: a whole one, a die or a partition."""

    pci: str | None
    names: tuple[str, ...] = ()
    index: int | None = None  # HIP's
    hidden: bool = False  # by a device cgroup
    device_id: int | None = None
    partition: int | None = None  # None: the package is not partitioned
    partition_mode: str | None = None
    kfd_id: int | None = None

    @property
    def slot(self) -> str | None:
        """The PCI address less its function, in which alone the partitions of a package may differ."""
        return self.pci and self.pci.rpartition(".")[0]


def is_partitioned(mode: str | None) -> bool:
    return mode == "CPX" or mode in _PARTITIONS


def holds_package(
    chip: Chip, allocated: Sequence[Chip], listed: Sequence[Chip], device_ids: Mapping[str, int | None]
) -> bool:
    """Whether the job holds the whole of a chip's package.

    `device_ids` are by PCI address, and include those of GPUs that are not `listed`.
    """
    if chip.partition is not None:
        siblings = [each for each in listed if each.slot == chip.slot]
        return sum(each in allocated for each in siblings) >= max(
            len(siblings), *map(_partition_count, siblings)
        )
    if chip.device_id not in _TWO_DIES:
        return True
    # Nothing names a die's partner, but the two are neighbours on the bus.
    dies = sorted(pci for pci, device_id in device_ids.items() if device_id in _TWO_DIES)
    if len(dies) % 2 or chip.pci not in dies:
        return False
    return dies[dies.index(chip.pci) ^ 1] in [each.pci for each in allocated]


def partitions_of(chip: Chip, listed: Sequence[Chip]) -> int:
    """Into how many a chip's package is divided. It is 1 also where no sibling tells."""
    return max(_partition_count(each) for each in listed if each.slot == chip.slot)


def _partition_count(chip: Chip) -> int:
    if chip.partition_mode == "CPX":
        return _COMPUTE_DIES.get(chip.device_id or 0, 8)
    return _PARTITIONS.get(chip.partition_mode or "", 1)


def why_no_power(chip: Chip) -> str:
    parts = "both dies of an MI250" if chip.partition is None else "all partitions of a GPU"
    return f"no power or energy: they are measured for {parts} together, and only some are held here"


class OwnFigures:
    """A device less the figures that would be counted twice, or that include another job's use."""

    def __init__(self, device: Device, chip: Chip, whole_package: bool) -> None:
        self.card = device.card
        self._device = device
        self._chip = chip
        self._whole_package = whole_package
        self._has_siblings = chip.partition is not None or chip.device_id in _TWO_DIES
        self._has_meter = False

    def sample(self) -> GpuReading:
        reading = self._own(self._device.sample())
        self._has_meter = reading.power_watts is not None or reading.energy_joules is not None
        return reading

    def details(self) -> GpuReading:
        return self._own(self._device.details())

    def health(self) -> GpuReading:
        return self._own(self._device.health())

    def processes(self) -> list[GpuProcess]:
        processes = self._device.processes()
        if self._chip.device_id == _APU:  # its processes can read 0, whatever they hold
            return [each._replace(memory_bytes=each.memory_bytes or None) for each in processes]
        return processes

    def identify(self) -> Identity:
        power = "shared" if self._has_siblings else None
        if self._has_siblings and not self._has_meter:
            power = "elsewhere"
        elif self._chip.device_id == _APU:
            power = "apu"
        return replace(self._device.identify(), power=power)

    def _own(self, reading: GpuReading) -> GpuReading:
        if not self._has_siblings:
            return reading
        # The die without the meter reads 0.
        reading.power_watts = reading.power_watts or None
        reading.energy_joules = reading.energy_joules or None
        if not self._whole_package:
            reading.power_watts = reading.energy_joules = reading.power_cap_watts = None
            if self._chip.partition is not None:
                reading.memory_busy_percent = reading.link_read_kibibytes = None
                reading.link_written_kibibytes = reading.pcie_replays = None
        return reading
