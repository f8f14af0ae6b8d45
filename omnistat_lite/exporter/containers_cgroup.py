"""Which container a process is in, from the names that the engines give their cgroups."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
# The id alone, or after its engine's name. `conmon` only watches a container, from outside.
_ENGINE_ID = re.compile(r"(?:(?:docker|cri-containerd|crio|libpod|nerdctl)-|.*:)?([0-9a-f]{64})(?:\.scope)?")
_MESOS_ID = re.compile(r"(?:check-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Container(NamedTuple):
    """A container's id and its cgroup."""

    id: str
    cgroup: str


def container_of(pid: int, proc: Path) -> Container | None:
    """A process's container, or None for a process of the host or one that has ended."""
    try:
        lines = (proc / str(pid) / "cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return None
    # Under cgroup v1, an engine may leave some controllers alone.
    found = filter(None, (_innermost(line.split(":", 2)[-1]) for line in lines))
    return max(found, key=lambda container: len(container.cgroup), default=None)


def outside_host_pids(proc: Path) -> bool:
    with contextlib.suppress(OSError):
        return os.readlink(proc / "self/ns/pid") != _HOST_PID_NAMESPACE
    return False  # a kernel without PID namespaces


def _innermost(path: str) -> Container | None:
    parts = path.split("/")
    for place in range(len(parts) - 1, 0, -1):
        if match := _ENGINE_ID.fullmatch(parts[place]):
            return Container(match[1], _from_root(parts[: place + 1]))
        if parts[place - 1] in ("mesos", "..") and _MESOS_ID.fullmatch(parts[place]):
            return Container(parts[place], _from_root(parts[: place + 1]))
    return None


def _from_root(parts: list[str]) -> str:
    # A cgroup namespace hides the ancestors that we share, but a systemd slice's name spells its own.
    shown = [part for part in parts if part not in ("", "..")]
    if ".." in parts and shown[0].endswith(".slice"):
        words = shown[0].split("-")
        shown[:0] = [f"{'-'.join(words[:count])}.slice" for count in range(1, len(words))]
    return "/" + "/".join(shown)
