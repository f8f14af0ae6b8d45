"""The traffic of a user's sockets, which a process's own count of bytes leaves out."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

_SOCK_DIAG, _BY_FAMILY, _DUMP, _ERROR, _DONE, _TCP_INFO = 4, 20, 0x301, 2, 3, 2
_ALL_BUT_TIME_WAIT = 0xFFF & ~(1 << 6)
_REQUEST = struct.Struct("=IHH8xBBBxI48x")
_HEADER, _OWNER, _ATTRIBUTE = struct.Struct("=IH10x"), struct.Struct("=64xII"), struct.Struct("=HH")
_TRAFFIC = struct.Struct("=120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received
_UNIX_LISTENER = re.compile(rb"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+)")
_BRIEF_TRAFFIC = (b"ActiveOpens", b"PassiveOpens", b"InDatagrams", b"OutDatagrams")


def tcp_traffic() -> dict[int, tuple[int, int]]:
    """The bytes that each of this user's TCP sockets has received and sent, by its inode."""
    traffic = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        with contextlib.suppress(OSError, struct.error):  # a socket that is missing counts as uncounted
            for message in _dump(family):
                user, inode = _OWNER.unpack_from(message)
                if user == os.geteuid() and inode:
                    sent, received = _TRAFFIC.unpack_from(_attribute(message[_OWNER.size :], _TCP_INFO))
                    traffic[inode] = received, sent
    return traffic


def _dump(family: int) -> Iterator[bytes]:
    """The kernel's description of each TCP socket, as `ss` gets it."""
    wanted = (family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _ALL_BUT_TIME_WAIT)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.settimeout(5)
        kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP, *wanted))
        while data := kernel.recv(1 << 16):
            offset = 0
            while offset < len(data):
                size, kind = _HEADER.unpack_from(data, offset)
                if kind in (_DONE, _ERROR):
                    return
                yield data[offset + _HEADER.size : offset + size]
                offset += size + -size % 4


def _attribute(data: bytes, wanted: int) -> bytes:
    offset = 0
    while offset < len(data):
        size, kind = _ATTRIBUTE.unpack_from(data, offset)
        if kind == wanted:
            return data[offset + _ATTRIBUTE.size : offset + size]
        offset += size + -size % 4
    return bytes(_TRAFFIC.size)  # a connection that is still being accepted


def sockets_of(pid: int) -> set[int]:
    """The inodes of a process's sockets. Its standard streams are left out, whose bytes are counted."""
    inodes = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            if int(descriptor) > 2 and (target := opened_as(pid, descriptor)).startswith("socket:["):
                inodes.add(int(target[8:-1]))
    return inodes


def opened_as(pid: int, descriptor: int | str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def unix_listeners() -> set[int]:
    """The inodes of the local sockets that only accept connections, and so carry nothing."""
    with contextlib.suppress(OSError):
        return set(map(int, _UNIX_LISTENER.findall(Path("/proc/net/unix").read_bytes())))
    return set()


def brief_traffic() -> int | None:
    """The whole node's count of new connections and of datagrams, whose sockets may be gone at once."""
    try:
        lines = [line.split() for line in Path("/proc/net/snmp").read_bytes().splitlines()]
    except OSError:
        return None
    pairs = (pair for names, values in zip(lines[::2], lines[1::2]) for pair in zip(names, values))
    return sum(int(value) for name, value in pairs if name in _BRIEF_TRAFFIC)
