"""Who may connect: the holder of a collector's token, the same user over loopback, or a listed address."""

from __future__ import annotations

import hmac
import ipaddress
import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from flask import Flask, g, request

from omnistat_lite.web.owner import owner_of


def admit_only_owner(app: Flask, port: int, token: str | None = None, addresses: Sequence[str] = ()) -> None:
    """Admit only the holder of the token, and our own user over loopback.

    `addresses` are all those that the server listens on, which makes the check cheap.
    """

    @app.before_request
    def check() -> tuple[dict[str, str], int] | None:
        # The token crosses the network in the clear, so it only reads.
        if token and request.method == "GET" and _bears(token):
            return None
        # The user's own browser is a socket of theirs, and any web page can point its name at loopback.
        if not _names_loopback(request.headers.get("Host", "localhost")):
            return {"error": "Access denied: ask for localhost or 127.0.0.1"}, 403
        caller = request.remote_addr or "", int(request.environ["REMOTE_PORT"])
        uid, g.socket_inode = owner_of(*caller, port, addresses)
        if uid != os.geteuid():
            return {"error": "Access denied: only the user who started this server may ask it"}, 403
        return None


def require_token(app: Flask, token: str, open_path: str) -> None:
    @app.before_request
    def check() -> tuple[dict[str, str], int, dict[str, str]] | None:
        if _bears(token) or request.path == open_path:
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


def _bears(token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())


def _names_loopback(host_header: str) -> bool:
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
