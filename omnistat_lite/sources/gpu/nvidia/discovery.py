"""Find the NVIDIA GPUs and MIG slices that the job holds."""

from __future__ import annotations

from dataclasses import replace

import pynvml

from omnistat_lite.metrics import GPU_PERIODS
from omnistat_lite.sources.base import Context, Source, Unavailable
from omnistat_lite.sources.gpu.allocated import Candidate, allocated_gpus, how_allocated
from omnistat_lite.sources.gpu.nvidia import driver
from omnistat_lite.sources.gpu.nvidia.calls import ask, call
from omnistat_lite.sources.gpu.nvidia.device import NvidiaDevice, Unit, pci_address
from omnistat_lite.sources.gpu.source import DetailSource, sources_for

_NOT_INSTALLED = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


def discover(context: Context) -> list[Source]:
    """Loads the vendor's library, so call it in a process that may be lost."""
    if not driver.suspected(context):
        return []
    try:
        pynvml.nvmlInit()
        count = call("Count")
    except pynvml.NVMLError as error:
        if error.value in _NOT_INSTALLED and not driver.is_loaded(context):
            return []  # sites install the library on nodes without GPUs too
        raise Unavailable(
            f"NVML cannot list the GPUs ({error}); check that `nvidia-smi -L` works for you on this node"
        ) from error
    candidates = [candidate for index in range(count) for candidate in _candidates(index)]
    chosen = allocated_gpus("nvidia", candidates, context)
    if len(chosen) < len(candidates) and _order_is_in_doubt(candidates, context):
        context.note(
            "nvidia",
            "CUDA may number this node's unlike GPUs otherwise than NVML; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name GPUs by UUID",
        )
    devices = [_device(each, chosen, context) for each in chosen]
    sources, periods = sources_for("nvidia", devices, context), GPU_PERIODS["nvidia"]
    for part, period in (
        ("energy", periods.energy),
        ("totals", periods.totals),
        ("pcie", periods.totals),
    ):
        for device in devices:
            source = DetailSource("nvidia", device.card, part, getattr(device, part), period, context)
            source.at_phases, source.slow = part != "pcie", part == "pcie"
            source.is_total = part == "energy"
            sources.append(source)
    return sources


def _candidates(index: int) -> list[Candidate[Unit]]:
    try:
        gpu = call("HandleByIndex", index)
    except pynvml.NVMLError as error:
        # One that is lost keeps its place, or the indices of those after it would shift.
        hidden = error.value == pynvml.NVML_ERROR_NO_PERMISSION
        return [] if hidden else [Candidate(str(index), (), Unit(index, None))]
    names = tuple(filter(None, (ask("UUID", gpu), pci_address(gpu))))
    if (ask("MigMode", gpu) or [None])[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [Candidate(str(index), names, Unit(index, gpu))]
    return [
        Candidate(
            f"{index}/{place}", (*filter(None, [ask("UUID", handle)]), *names), Unit(index, gpu, handle)
        )
        for place in range(ask("MaxMigDeviceCount", gpu) or 0)
        if (handle := ask("MigDeviceHandleByIndex", gpu, place))
    ]


def _device(candidate: Candidate[Unit], chosen: list[Candidate[Unit]], context: Context) -> NvidiaDevice:
    unit = candidate.handle
    if unit.slice:
        siblings = [each.handle for each in chosen if each.handle.index == unit.index]
        context.note("nvidia", "NVML gives no utilisation for MIG slices")
        if not context.job or _fill_their_gpu(siblings):
            unit = replace(unit, power="shared" if unit is siblings[0] else "elsewhere")
        else:
            context.note("nvidia", "power and energy are left out for a GPU that MIG lets other jobs share")
    return NvidiaDevice(unit, candidate.card, context)


def _fill_their_gpu(slices: list[Unit]) -> bool:
    # A cgroup or container hides other jobs' slices, so holding all that can be seen proves nothing.
    sizes = [getattr(ask("Attributes", each.slice), "computeInstanceSliceCount", 0) for each in slices]
    # Two slices of three sevenths take all the memory, which leaves no room for another.
    return sizes == [3, 3] or sum(sizes) == ask("MaxMigDeviceCount", slices[0].gpu)


def _order_is_in_doubt(candidates: list[Candidate[Unit]], context: Context) -> bool:
    # NVML counts by PCI address, while CUDA puts the fastest GPU first unless told otherwise.
    return (
        how_allocated("nvidia", context) == "environment"
        and context.environ["CUDA_VISIBLE_DEVICES"][:1].isdigit()
        and context.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len({ask("Name", each.handle.gpu) for each in candidates if each.handle.gpu} - {None}) > 1
    )
