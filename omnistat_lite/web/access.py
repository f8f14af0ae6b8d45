"""Who may connect: the holder of the job's token, the same user over loopback, or a listed address."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import os
import struct
from urllib.parse import urlsplit

from flask import Flask, g, request

_ESTABLISHED = "01"  # a socket that is closing no longer shows its owner


def admit_only_owner(app: Flask, port: int, token_sha256: str | None = None) -> None:
    """A collector gets only the token's digest, so nothing that travels to the nodes is a secret."""

    @app.before_request
    def check() -> tuple[dict[str, str], int] | None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        digest = hashlib.sha256(token.encode()).hexdigest()
        # The token crosses the network in the clear, so it only reads.
        if token_sha256 and request.method == "GET" and hmac.compare_digest(digest, token_sha256):
            return None
        # The user's own browser is a socket of theirs, and any web page can point its name at loopback.
        if not _names_loopback(request.headers.get("Host", "localhost")):
            return {"error": "Access denied: ask for localhost or 127.0.0.1"}, 403
        uid, g.socket_inode = _owner(request.remote_addr or "", int(request.environ["REMOTE_PORT"]), port)
        if uid != os.geteuid():
            return {"error": "Access denied: only the user who started this server may ask it"}, 403
        return None


def require_token(app: Flask, token: str, open_path: str) -> None:
    @app.before_request
    def check() -> tuple[dict[str, str], int, dict[str, str]] | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        right = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
        if right or request.path == open_path:
            return None
        error = "Access denied: send the collector's token, as Authorization: Bearer TOKEN"
        return {"error": error}, 401, {"WWW-Authenticate": "Bearer"}


def admit_only_addresses(app: Flask, allowed_ips: str) -> None:
    words = allowed_ips.replace(",", " ").split()
    if "0.0.0.0" in words:
        return
    networks = [ipaddress.ip_network(word, strict=False) for word in words]

    @app.before_request
    def check() -> tuple[dict[str, str], int] | None:
        caller = ipaddress.ip_address(request.environ["REMOTE_ADDR"])
        return None if any(caller in each for each in networks) else ({"error": "Access denied"}, 403)


def _names_loopback(host_header: str) -> bool:
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _owner(address: str, client_port: int, server_port: int) -> tuple[int | None, int]:
    """The uid and inode of the caller's socket, from the kernel's tables."""
    client = ipaddress.ip_address(address)
    if not client.is_loopback:
        return None, 0
    as_ipv6 = client.packed if client.version == 6 else b"\0" * 10 + b"\xff\xff" + client.packed
    owners, inode = set(), 0
    for table, packed in (("tcp", client.packed), ("tcp6", as_ipv6)):
        words = struct.unpack(f"={len(packed) // 4}I", packed)
        local = "".join(f"{word:08X}" for word in words) + f":{client_port:04X}"
        try:
            with open(f"/proc/net/{table}") as rows:
                for fields in (row.split() for row in rows if local in row):
                    if fields[1] == local and fields[2].endswith(f":{server_port:04X}"):
                        owners.add(int(fields[7]) if fields[3] == _ESTABLISHED else None)
                        inode = int(fields[9])
        except OSError:
            continue
    return owners.pop() if len(owners) == 1 else None, inode
