"""A Flask app under waitress, on a socket of the caller's choosing."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.server import create_server
from waitress.trigger import trigger as Trigger

from omnistat_lite.errors import OmnistatError
from omnistat_lite.process import in_background

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 1 << 20


def listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise OmnistatError(f"cannot listen on {address}, port {port}: {cause}") from None


def authority(listener: socket.socket) -> str:
    """The listener's `host:port`, as a URL spells it."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def serve_in_background(app: Flask, *listeners: socket.socket, threads: int = 2) -> Callable[[], None]:
    """Serve the app, and return a function that refuses further connections and drops the open ones."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    for listener in listeners:  # waitress copies this much of an answer for each try at sending
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 128 << 10)
    channels: dict[int, Any] = {}
    server = create_server(
        app,
        map=channels,
        sockets=list(listeners),
        threads=threads,
        ident="omnistat-lite",
        max_request_body_size=app.config["MAX_CONTENT_LENGTH"] or MAX_REQUEST_BYTES,
        max_request_header_size=64 << 10,
        recv_bytes=256 << 10,  # each read costs a round of the server's loop
        asyncore_loop_timeout=300,  # an idle server has no reason to wake
        asyncore_use_poll=True,
    )
    in_background(server.run)
    trigger: Any = next(each for each in channels.values() if isinstance(each, Trigger))
    return lambda: trigger.pull_trigger(lambda: wasyncore.close_all(channels))  # in the server's own thread
