"""One node's collector on its own, as an exporter: no journal and no database."""

from __future__ import annotations

import gc
import logging
import math
import os
import signal
import socket
from collections.abc import Callable

from flask import Flask, Response

from omnistat_lite.collector.app import TEXT
from omnistat_lite.collector.core import Collector, Heartbeat
from omnistat_lite.collector.latest import as_text
from omnistat_lite.config.settings import Settings
from omnistat_lite.exporter.amd_names import AmdNames
from omnistat_lite.exporter.containers import container_samples, containers_json
from omnistat_lite.exporter.gpus import gpus_in, latest_gpus
from omnistat_lite.exporter.guard import HEALTH_PATH, TOKEN_VARIABLE, guard, read_token, refuse_open_door
from omnistat_lite.exporter.jobs import NodeJobs
from omnistat_lite.exporter.page import node_samples
from omnistat_lite.exporter.rdc import make_rdc_app
from omnistat_lite.process import short_hostname
from omnistat_lite.signals import signal_pipe
from omnistat_lite.sources.base import Context
from omnistat_lite.web import server

DEFAULT_INTERVAL = 1.0
_YOUNG_OBJECTS = 700  # as Python has it. The commands put off collecting garbage, which suits only short runs


class Exporter:
    """A collector that serves its latest sample, with the routes for that."""

    def __init__(self, context: Context, amd: AmdNames | None = None) -> None:
        interval = context.settings.interval or DEFAULT_INTERVAL
        self._amd = amd
        self.collector = Collector(context, interval, log=logging.warning, tags=NodeJobs)
        self._recorder, self._context = self.collector.recorder, self.collector.context

    def app(self) -> Flask:
        app = Flask(__name__, static_folder=None)
        app.get("/metrics")(self._metrics)
        app.get("/containers")(lambda: containers_json(latest_gpus(self.collector), self._context))
        app.get(HEALTH_PATH)(self._health)
        return app

    def after_round(self) -> float:
        self._recorder.take()  # nothing keeps the history
        return math.inf

    def _metrics(self) -> Response:
        reading, jobs = self._recorder.latest(), self.collector.tags
        assert isinstance(jobs, NodeJobs)
        tenants = jobs.tenants if jobs.name in self._recorder.current() else ()
        gpus = gpus_in(reading)
        samples = node_samples(reading, gpus, self._context.node, tenants, self._amd)
        gpus = [gpu for gpu in gpus if not self._amd or self._amd.selects(gpu)]
        return Response(as_text([*samples, *container_samples(gpus, self._context)]), content_type=TEXT)

    def _health(self) -> tuple[dict[str, str], int]:
        alive = Heartbeat.name in self._recorder.current()
        return ({"status": "ok"}, 200) if alive else ({"status": "stalled"}, 503)


def run_exporter(
    settings: Settings,
    listener: socket.socket,
    announce: Callable[[str], None],
    amd: AmdNames | None = None,
    rdc_listener: socket.socket | None = None,
) -> None:
    """Serves whoever can reach it and `guard` admits, until SIGTERM or SIGINT."""
    logging.basicConfig(format="omnistat-lite: %(message)s")
    token = read_token(settings, os.environ)
    for each in filter(None, (listener, rdc_listener)):
        refuse_open_door(each.getsockname()[0], settings, token)
    stopped = signal_pipe(signal.SIGTERM, signal.SIGINT)
    environ = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}  # for children
    exporter = Exporter(Context(settings, short_hostname(), environ=environ), amd)
    collector = exporter.collector
    collector.prepare()
    collector.sampler.watch(stopped, collector.stop)

    def serve() -> None:
        gc.freeze()  # what has been loaded stays, and need not be searched again
        gc.set_threshold(_YOUNG_OBJECTS)
        server.serve_in_background(guard(exporter.app(), settings, token), listener)
        announce(f"http://{server.authority(listener)}/metrics")
        if rdc_listener:
            rdc = make_rdc_app(lambda: latest_gpus(collector), settings.rdc_raw_units)
            server.serve_in_background(guard(rdc, settings, token), rdc_listener)
            announce(f"http://{server.authority(rdc_listener)}/rdc/discovery")

    collector.run(serve, exporter.after_round)
    collector.close()
