"""A process's mounted file systems, as /proc lists them. Nothing here touches one."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

LUSTRE, NFS = "Lustre", "NFS"
_NAMES = {"lustre": LUSTRE, "nfs": NFS, "nfs4": NFS, "gpfs": "GPFS", "beegfs": "BeeGFS", "ceph": "CephFS"}
# Reached over a network, and wholly or partly left out of the kernel's count of storage traffic
_UNCOUNTED = {LUSTRE, "GPFS", "CephFS", "FUSE", "panfs", "wekafs", "dvs", "daos", "9p", "virtiofs"}
_SHARED = {NFS, "BeeGFS", "cifs", "smb3", *_UNCOUNTED}
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs"}
_NO_STORAGE = {"fusectl", "fuse.lxcfs"}


class Mount(NamedTuple):
    """One mounted file system."""

    device: bytes  # the same for all mounts of one file system
    folder: str
    kind: str


def mounts_in(mountinfo: bytes) -> dict[int, Mount]:
    """The mounts by their ids."""
    mounts = {}
    for line in mountinfo.splitlines():
        head, _, tail = line.partition(b" - ")
        number, _, device, _, folder, *_ = head.split(b" ")
        mounts[int(number)] = Mount(device, unescaped(folder), _kind(os.fsdecode(tail.partition(b" ")[0])))
    return mounts


def unescaped(folder: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), folder))


def _kind(name: str) -> str:
    return "FUSE" if name.startswith("fuse") and name not in _NO_STORAGE else _NAMES.get(name, name)


def is_uncounted(kind: str) -> bool:
    return kind in _UNCOUNTED


def is_shared(kind: str) -> bool:
    return kind in _SHARED


def is_local(kind: str) -> bool:
    """Whether a question about one of its files is sure to reach no server."""
    return kind in _LOCAL
