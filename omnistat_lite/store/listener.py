"""Who listens at a port on loopback. Anyone may take a server's port before it starts, and after it ends."""

from __future__ import annotations

import os
import socket
import sys

_LISTENING = "0A"


def our_listener(port: int) -> int | None:
    """The inode of the socket that listens there, unless there is none or it is another user's."""
    local = f"{int.from_bytes(socket.inet_aton('127.0.0.1'), sys.byteorder):08X}:{port:04X}"
    with open("/proc/net/tcp") as table:
        for row in (line.split() for line in table if local in line):
            if row[1] == local and row[3] == _LISTENING:  # only sockets of one user can share a port
                return int(row[9]) if int(row[7]) == os.geteuid() else None
    return None
