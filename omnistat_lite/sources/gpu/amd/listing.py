"""List the GPUs that amdsmi knows, by calls that measure nothing and so should not hang."""

from __future__ import annotations

from omnistat_lite.sources.base import Context, Unavailable
from omnistat_lite.sources.gpu.amd import driver
from omnistat_lite.sources.gpu.amd.binding import Binding
from omnistat_lite.sources.gpu.amd.package import Chip, is_partitioned
from omnistat_lite.sources.gpu.amd.values import text


def list_chips(binding: Binding, context: Context) -> dict[Chip, object]:
    """The chips and their handles, in the order of their PCI addresses."""
    topology = driver.topology(context.sys)
    chips: dict[Chip, object] = {}
    for handle in _handles(binding):
        chips[_describe(binding, handle, topology, {chip.kfd_id for chip in chips}, context)] = handle
    split = {chip.slot for chip in chips if chip.partition or is_partitioned(chip.partition_mode)}
    for chip in chips:
        if not chip.pci or chip.slot not in split:
            chip.partition = None
        elif not chip.partition:  # not stated, so its place among its siblings has to tell
            place = [each for each in chips if each.slot == chip.slot].index(chip)
            chip.partition = int(chip.pci[-1]) or (place if chip.partition is None else 0)
    return chips


def _handles(binding: Binding) -> list[object]:
    try:
        binding.api.amdsmi_init()
        return list(binding.api.amdsmi_get_processor_handles())
    except (OSError, AttributeError) as error:
        raise binding.unloadable(error) from error
    except binding.api.AmdSmiLibraryException as error:
        if error.err_code == binding.raw.AMDSMI_STATUS_DRIVER_NOT_LOADED:
            return []
        raise Unavailable(
            f"{binding.names} cannot list the GPUs ({binding.status_name(error.err_code)}); "
            "check that `amd-smi list` works for you on this node"
        ) from error


def _describe(
    binding: Binding, handle: object, topology: driver.Topology, taken: set[int | None], context: Context
) -> Chip:
    numbering = binding.ask("gpu_enumeration_info", handle) or {}  # since ROCm 6.4
    kfd = binding.ask("gpu_kfd_info", handle) or {}
    kfd_id, index = _number(kfd.get("kfd_id")), _number(numbering.get("hip_id"))
    node = next((node for node in topology.nodes if node.gpu_id == kfd_id), None)
    pci = text(binding.ask("gpu_device_bdf", handle))
    if kfd_id is None and pci:  # before ROCm 6.3. The partitions of a package may all have its address
        free = [
            each for each in topology.nodes if each.pci[:-1] == pci[:-1].lower() and each.gpu_id not in taken
        ]
        node = min(free, key=lambda each: each.pci != pci.lower(), default=None)
        kfd_id = node.gpu_id if node else None
    unique_id = node.properties.get("unique_id") if node else None
    names = (
        f"GPU-{unique_id:016x}" if unique_id else text(numbering.get("hip_uuid")),
        text(binding.ask("gpu_device_uuid", handle)),
        pci,
    )
    minor = node.properties.get("drm_render_minor") if node else None
    return Chip(
        pci,
        names=tuple(filter(None, names)),
        index=topology.nodes.index(node) if index is None and node else index,
        hidden=(topology.hides_some and node is None)
        or driver.render_node_hidden(context.dev, minor or numbering.get("drm_render")),
        device_id=_number(binding.ask("gpu_id", handle)),
        partition=_number(kfd.get("current_partition_id")),
        partition_mode=text(binding.ask("gpu_compute_partition", handle)),
        kfd_id=kfd_id,
    )


def _number(value: object) -> int | None:
    return value if isinstance(value, int) else None
