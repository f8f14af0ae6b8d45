"""What AMD's kernel driver says of the GPUs that there are, and of those that this process may use."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.files import read_text


class KfdNode(NamedTuple):
    """A GPU or partition as the compute runtime sees it."""

    gpu_id: int
    properties: dict[str, int]

    @property
    def pci(self) -> str:
        """The function of a partition's address is the number of the partition."""
        domain, place = (self.properties.get(key, 0) for key in ("domain", "location_id"))
        return f"{domain:04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}.{place & 7}"


class Topology(NamedTuple):
    """The GPUs that AMD's compute driver lists."""

    nodes: list[KfdNode]  # in HIP's order. HIP, too, passes over nodes that it may not read.
    hides_some: bool


def topology(sys: Path) -> Topology:
    nodes, hides_some = [], False
    folders = (sys / "class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        try:
            if gpu_id := int((folder / "gpu_id").read_text()):  # 0 is a CPU
                lines = map(str.split, (read_text(folder / "properties") or "").splitlines())
                nodes.append(KfdNode(gpu_id, {key: int(value) for key, value in lines}))
        except (OSError, ValueError) as error:
            hides_some |= getattr(error, "errno", None) == errno.EPERM
    return Topology(nodes, hides_some)


def render_node_hidden(dev: Path, minor: object) -> bool:
    """Whether a cgroup hides a GPU.

    EPERM is a device cgroup's answer. A file's mode gives EACCES, which says nothing of who holds it.
    """
    try:
        os.close(os.open(dev / f"dri/renderD{minor}", os.O_RDONLY))
    except OSError as error:
        return error.errno == errno.EPERM
    return False


def cards(sys: Path) -> dict[str, Path]:
    """Each amdgpu device's folder, in the order of their PCI addresses. No cgroup hides these."""
    found = {}
    for folder in (sys / "class/drm").glob("card*/device"):
        facts = dict(line.partition("=")[::2] for line in (read_text(folder / "uevent") or "").splitlines())
        if facts.get("DRIVER") == "amdgpu" and "PCI_SLOT_NAME" in facts:
            found[facts["PCI_SLOT_NAME"]] = folder
    return dict(sorted(found.items()))


def read_number(path: Path, base: int = 10) -> int | None:
    try:
        return int(read_text(path) or "", base)
    except ValueError:
        return None
