"""One node's collector on its own, as an exporter: no journal and no database."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable

from omnistat_lite.collector.app import make_app
from omnistat_lite.collector.core import Collector
from omnistat_lite.config.settings import Settings
from omnistat_lite.process import Clock, short_hostname
from omnistat_lite.sources.base import Context
from omnistat_lite.web import access, server


def run_exporter(settings: Settings, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serves /metrics to whoever can reach it and `allowed_ips` admits, until SIGTERM or SIGINT."""
    logging.basicConfig(format="omnistat-lite: %(message)s")
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    context = Context(settings, short_hostname(), environ=dict(os.environ))
    collector = Collector(context, settings.interval or 1.0, Clock())
    collector.start()
    app = make_app(collector)
    if settings.allowed_ips:
        access.admit_only_addresses(app, settings.allowed_ips)
    server.serve_in_background(app, listener)
    announce(f"http://{server.authority(listener)}/metrics")
    while not stopped.wait(collector.seconds_to_tick()):
        collector.sample_if_due("busy")
        collector.recorder.take()
    collector.stop("busy")
    collector.close()
