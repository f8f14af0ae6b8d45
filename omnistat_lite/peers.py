"""Tells who is at the other end of a Unix socket."""

from __future__ import annotations

import os
import socket
import struct


def peer_of(connection: socket.socket) -> tuple[int, bool]:
    """The pid at the other end, and whether that process is this user's."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid == os.geteuid()
