"""Whose socket is at the other end of a connection over loopback."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_ESTABLISHED = 1  # a socket that is closing no longer shows its owner
# From sock_diag(7)
_NETLINK_SOCK_DIAG = 4
_BY_FAMILY = 20
_REQUEST_FLAG = 1
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_ANSWER = struct.Struct("=xB62xII")  # state, uid, inode


class Owner(NamedTuple):
    """The user and inode of a socket, if they are known."""

    uid: int | None = None
    socket_inode: int = 0


def owner_of(address: str, port: int, server_port: int, server_addresses: Sequence[str] = ()) -> Owner:
    """The owner of a client's socket.

    Given all the addresses that the server listens on, it takes microseconds, and else milliseconds.
    """
    client = ipaddress.ip_address(address)
    if not client.is_loopback:
        return Owner()
    found: set[Owner] = set()
    if client.version == 4:
        with contextlib.suppress(OSError, struct.error):  # a container may forbid it
            found = {
                owner
                for server in map(ipaddress.ip_address, server_addresses)
                if server.version == 4 and (owner := _asked(client.packed, port, server.packed, server_port))
            }
    if len(found) != 1 or Owner() in found:
        found = set(_listed(client.packed, port, server_port))
    return found.pop() if len({each.uid for each in found}) == 1 else Owner()


def _asked(client: bytes, port: int, server: bytes, server_port: int) -> Owner | None:
    """A socket's owner, or None if there is no such socket or the kernel lacks the module that answers."""
    question = struct.pack("=BB2xi", socket.AF_INET, socket.IPPROTO_TCP, -1)  # in any state
    question += struct.pack("!HH16s16s4xq", port, server_port, client, server, -1)  # with any cookie
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(question), _BY_FAMILY, _REQUEST_FLAG) + question)
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] != _BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    return Owner(uid, inode) if state == _ESTABLISHED else Owner()


def _listed(client: bytes, port: int, server_port: int) -> Iterator[Owner]:
    as_ipv6 = client if len(client) == 16 else b"\0" * 10 + b"\xff\xff" + client
    for table, packed in (("tcp", client), ("tcp6", as_ipv6)):
        words = struct.unpack(f"={len(packed) // 4}I", packed)
        local = "".join(f"{word:08X}" for word in words) + f":{port:04X}"
        with contextlib.suppress(OSError), open(f"/proc/net/{table}") as rows:
            for fields in (row.split() for row in rows if local in row):
                if fields[1] == local and fields[2].endswith(f":{server_port:04X}"):
                    established = int(fields[3], 16) == _ESTABLISHED
                    yield Owner(int(fields[7]), int(fields[9])) if established else Owner()
