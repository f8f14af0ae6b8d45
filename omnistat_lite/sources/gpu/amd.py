"""Find a node's AMD GPUs through amdsmi, and number them as HIP does."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path

from omnistat_lite.sources.base import Context, Source, Unavailable
from omnistat_lite.sources.gpu import amd_binding, rocm
from omnistat_lite.sources.gpu.amd_binding import Binding
from omnistat_lite.sources.gpu.amd_device import AmdDevice, ask
from omnistat_lite.sources.gpu.source import sources_for


def discover(context: Context) -> list[Source]:
    """Loads the vendor's library, so call it in a process that may be lost."""
    if not rocm.suspected(context):
        return []
    named = rocm.named_library(context)
    if context.settings.rocm_path and not named:
        raise Unavailable(
            f"rocm_path is {context.settings.rocm_path}, which holds no lib/{rocm.LIBRARY}; "
            "correct the setting or remove it"
        )
    try:
        binding = amd_binding.load(named or rocm.standard_library())
        handles = _open_devices(binding)
    except Unavailable:
        if named or rocm.has_driver(context):
            raise
        return []  # sites install ROCm on nodes without GPUs too
    by_index = dict(zip(_hip_indices(binding, handles, context.sys), handles))
    devices = [AmdDevice(binding, by_index[index], str(index)) for index in sorted(by_index)]
    return sources_for("amd", devices, context)


def _open_devices(binding: Binding) -> list[object]:
    try:
        binding.api.amdsmi_init()
        return list(binding.api.amdsmi_get_processor_handles())
    except binding.api.AmdSmiLibraryException as error:
        if error.err_code == binding.raw.AMDSMI_STATUS_DRIVER_NOT_LOADED:
            return []
        raise Unavailable(
            f"{binding.names} cannot list the GPUs ({binding.status_name(error.err_code)}); "
            "check that `amd-smi list` works for you on this node"
        ) from error


def _hip_indices(binding: Binding, handles: list[object], sys: Path) -> list[int]:
    """The library lists GPUs by PCI address. Those that HIP's order cannot place take the free numbers."""
    kfd_order = _kfd_order(sys)
    stated: list[int | None] = []
    for handle in handles:
        index = (ask(binding, "gpu_enumeration_info", handle) or {}).get("hip_id")
        if not isinstance(index, int):  # as before ROCm 6.4
            index = kfd_order.get((ask(binding, "gpu_kfd_info", handle) or {}).get("kfd_id", 0))
        stated.append(None if index in stated else index)
    free = (index for index in itertools.count() if index not in stated)
    return [next(free) if index is None else index for index in stated]


def _kfd_order(sys: Path) -> dict[int, int]:
    """HIP index by the driver's id for a GPU. HIP, too, passes over nodes that it may not read."""
    id_by_node = {}
    for node in (sys / "class/kfd/kfd/topology/nodes").glob("*"):
        with contextlib.suppress(OSError, ValueError):
            id_by_node[int(node.name)] = int((node / "gpu_id").read_text())
    gpu_ids = [gpu_id for _, gpu_id in sorted(id_by_node.items()) if gpu_id]  # 0 is a CPU
    return {gpu_id: index for index, gpu_id in enumerate(gpu_ids)}
