"""Which card rocprofiler-sdk means by an index.

It counts the driver's GPUs that its process may open, whatever ROCR_VISIBLE_DEVICES says. So ranks that
a cgroup confines to one GPU each all say 0. ROCm opens the render node of every GPU that it may, which tells.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import deque
from dataclasses import replace
from pathlib import Path

from omnistat_lite.sources.base import Context
from omnistat_lite.sources.gpu.allocated import Candidate, allocated_gpus
from omnistat_lite.sources.gpu.amd import driver

_RENDER_NODE = "/dri/renderD"
_MOST_GPUS = 64  # eight of them in eight partitions each


class Agents:
    """The cards of a node, in the order in which rocprofiler-sdk numbers them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._nodes = driver.topology(context.sys).nodes
        candidates = [
            Candidate(str(index), _names(node), node.gpu_id, node.pci.rpartition(".")[0])
            for index, node in enumerate(self._nodes)
            if not driver.render_node_hidden(context.dev, _minor(node))
        ]
        chosen = allocated_gpus("amd", candidates, replace(context, note=lambda source, reason: None))
        self._cards = {each.handle: each.card for each in chosen}
        self._senders: deque[Path] = deque(maxlen=_MOST_GPUS)  # looked at first: each post has a new socket

    def cards_of(self, socket_inode: int) -> dict[int, str]:
        """The cards by their index in the process that has this socket. What cannot be told is left out."""
        if not self._nodes:  # the indices are the node's, unless the job's GPUs may have been numbered anew
            granted = self._context.allocation.gpus or []
            from_zero = set(granted) == set(map(str, range(len(granted))))
            return {index: str(index) for index in range(len(granted) or _MOST_GPUS) if from_zero}
        opened = self._render_nodes_beside(f"socket:[{socket_inode}]")
        seen = [node for node in self._nodes if not opened or _minor(node) in opened]
        if len(seen) < len(opened):  # it sees GPUs that we do not
            return {}
        return {
            index: self._cards[node.gpu_id] for index, node in enumerate(seen) if node.gpu_id in self._cards
        }

    def _render_nodes_beside(self, link: str) -> set[str]:
        for process in itertools.chain(list(self._senders), self._context.proc.glob("[0-9]*")):
            if link in (links := _open_files(process)):
                if process not in self._senders:
                    self._senders.appendleft(process)
                return {each.rpartition(_RENDER_NODE)[2] for each in links if _RENDER_NODE in each}
        return set()


def _minor(node: driver.KfdNode) -> str:
    return str(node.properties.get("drm_render_minor"))


def _names(node: driver.KfdNode) -> tuple[str, ...]:
    unique_id = node.properties.get("unique_id")
    return (f"GPU-{unique_id:016x}", node.pci) if unique_id else (node.pci,)


def _open_files(process: Path) -> list[str]:
    links = []
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for name in os.listdir(process / "fd"):
            with contextlib.suppress(OSError):
                links.append(os.readlink(f"{process}/fd/{name}"))
    return links
