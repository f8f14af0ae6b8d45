"""Find the AMD GPUs that the job holds, through amdsmi or else sysfs, and number them as HIP does."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence

from omnistat_lite.sources.base import Context, Source, Unavailable
from omnistat_lite.sources.gpu.allocated import Candidate, allocated_gpus
from omnistat_lite.sources.gpu.amd import driver, listing, rocm, sysfs
from omnistat_lite.sources.gpu.amd.binding import Binding, Mismatch, load
from omnistat_lite.sources.gpu.amd.device import AmdDevice
from omnistat_lite.sources.gpu.amd.package import Chip, OwnFigures, holds_package, partitions_of, why_no_power
from omnistat_lite.sources.gpu.device import Device, GpuProcess, GpuReading, Identity
from omnistat_lite.sources.gpu.source import sources_for


def discover(context: Context) -> list[Source]:
    """Loads the vendor's library, so call it in a process that may be lost."""
    if not rocm.suspected(context):
        return []
    try:
        binding = _load(context)
        if handles := listing.list_chips(binding, context):
            return _through_library(binding, handles, context)
        reason = f"{binding.names} list no GPU"
    except Unavailable as error:
        # Sites install ROCm on nodes without GPUs too.
        expected = context.settings.rocm_path or rocm.named_library(context) or rocm.has_driver(context)
        if expected and not driver.cards(context.sys):
            raise
        reason = str(error)
    folders = sysfs.list_chips(context)
    sources = _sources(
        list(folders),
        lambda chip, card: sysfs.SysfsDevice(chip, folders[chip], card, context),
        context,
    )
    if sources:
        _note_sysfs(reason, context)
    return sources


def _load(context: Context) -> Binding:
    named = rocm.named_library(context)
    if context.settings.rocm_path and not named:
        raise Unavailable(
            f"rocm_path is {context.settings.rocm_path}, which holds no lib/{rocm.LIBRARY}; "
            "correct the setting or remove it"
        )
    return load(named or rocm.standard_library())


def _note_sysfs(reason: str, context: Context) -> None:
    context.note("amd", f"read from sysfs, which gives fewer figures, because {reason}")


def _through_library(binding: Binding, handles: dict[Chip, object], context: Context) -> list[Source]:
    def open_device(chip: Chip, card: str) -> Device:
        package = (handles[each] for each in handles if each.slot == chip.slot and each.partition == 0)
        first, count = next(package, None), partitions_of(chip, list(handles))
        device = AmdDevice(
            binding, handles[chip], card, chip.partition, first, count, context.settings.enable_ras_ecc
        )
        return _SysfsOnMismatch(device, chip, context)

    return _sources(list(handles), open_device, context)


def _sources(chips: list[Chip], open_device: Callable[[Chip, str], Device], context: Context) -> list[Source]:
    chosen = allocated_gpus("amd", _candidates(chips), context)
    own = [candidate.handle for candidate in chosen]
    cards = driver.cards(context.sys)
    device_ids = {pci: driver.read_number(folder / "device", 16) for pci, folder in cards.items()}
    device_ids |= {chip.pci: chip.device_id for chip in chips if chip.pci and chip.device_id}
    devices = []
    for candidate in chosen:
        chip = candidate.handle
        chip.device_id = device_ids.get(chip.pci or "", chip.device_id)
        whole_package = holds_package(chip, own, chips, device_ids)
        if not whole_package:
            context.note(f"amd:{candidate.card}", why_no_power(chip))
        devices.append(OwnFigures(open_device(chip, candidate.card), chip, whole_package))
    return sources_for("amd", devices, context)


def _candidates(chips: Sequence[Chip]) -> list[Candidate[Chip]]:
    """The chips that the job may hold. Those that HIP's order cannot place take the free numbers."""
    visible = [chip for chip in chips if not chip.hidden]
    placed = {chip.index: chip for chip in reversed(visible) if chip.index is not None}
    free = (index for index in itertools.count() if index not in placed)
    placed |= {next(free): chip for chip in visible if chip not in placed.values()}
    return [
        Candidate(str(index), placed[index].names, placed[index], placed[index].slot)
        for index in sorted(placed)
    ]


def _shows_work(reading: GpuReading) -> bool:
    return reading.utilization_percent is not None or reading.power_watts is not None


class _SysfsOnMismatch:
    """A GPU that is read from sysfs if amdsmi proves unfit.

    A binding may not fit its library, or a library its driver, and both show only in the first sample.
    """

    def __init__(self, device: AmdDevice, chip: Chip, context: Context) -> None:
        self.card = device.card
        self._device: Device = device
        self._untried: AmdDevice | None = device
        self._chip = chip
        self._context = context

    def sample(self) -> GpuReading:
        if not (library := self._untried):
            return self._device.sample()
        try:
            reading = library.sample()
        except Mismatch as error:
            if not (files := self._in_sysfs()):
                raise
            self._turn_to(files, str(error))
            return files.sample()
        self._untried = None
        if library.refusal and not _shows_work(reading):
            with contextlib.suppress(Unavailable):
                if (files := self._in_sysfs()) and _shows_work(better := files.sample()):
                    self._turn_to(files, library.refusal)
                    return better
            self._context.note("amd", library.refusal)
        return reading

    def _in_sysfs(self) -> Device | None:
        for chip, folder in sysfs.list_chips(self._context).items():
            if (chip.slot, chip.partition) == (self._chip.slot, self._chip.partition):
                return sysfs.SysfsDevice(chip, folder, self.card, self._context)
        return None

    def _turn_to(self, files: Device, reason: str) -> None:
        self._device, self._untried = files, None
        _note_sysfs(reason, self._context)

    def details(self) -> GpuReading:
        return self._device.details()

    def health(self) -> GpuReading:
        return self._device.health()

    def processes(self) -> list[GpuProcess]:
        return self._device.processes()

    def identify(self) -> Identity:
        return self._device.identify()
