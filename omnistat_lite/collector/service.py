"""A job's collector as a web server."""

from __future__ import annotations

import ipaddress
import logging
import socket

from omnistat_lite.collector.app import Backlog, make_app
from omnistat_lite.collector.core import Collector
from omnistat_lite.collector.kernel_posts import MAX_BYTES
from omnistat_lite.collector.kernel_recorder import KernelRecorder
from omnistat_lite.collector.kernel_route import KernelRoute
from omnistat_lite.collector.messages import Target
from omnistat_lite.collector.plan import Plan
from omnistat_lite.errors import OmnistatError
from omnistat_lite.process import within
from omnistat_lite.web import access, server

_TRACE_PORT = 8001  # where Omnistat's tracing library posts, unless told otherwise


class Service:
    """A collector's HTTP server."""

    def __init__(self, plan: Plan, collector: Collector, supervisor_host: str | None) -> None:
        """Open the ports. `supervisor_host` is None on the supervisor's own node."""
        self.warning: str | None = None
        self._tracing = plan.settings.enable_kernel_trace
        address = (supervisor_host and _address_towards(supervisor_host)) or server.LOOPBACK
        port, listeners = plan.settings.port or (_TRACE_PORT if self._tracing else 0), []
        try:
            listeners.append(server.listen(address, port))
            if port and address != server.LOOPBACK:  # an application posts its figures to localhost
                listeners.append(server.listen(server.LOOPBACK, port))
        except OmnistatError:
            listeners = listeners or [server.listen(address, 0)]
            node = collector.context.node
            self.warning = f"port {port} is taken on {node}, so /fom is not served at localhost:{port} there"
            if self._tracing:
                self.warning += (
                    ", nor is /kernel_trace. Set port and OMNISTAT_TRACE_ENDPOINT_PORT to a free one"
                )
        self._listeners, target = listeners, Target.at(server.authority(listeners[0]))
        # On another machine, a loopback address would send our token to whoever has that port there.
        elsewhere = supervisor_host and plan.job.supervisor_alive() is None
        self.target = None if elsewhere and ipaddress.ip_address(address).is_loopback else target
        self.backlog = Backlog(target.seal)
        self._app = make_app(collector, self.backlog)
        addresses = [each.getsockname()[0] for each in listeners]
        access.admit_only_owner(self._app, listeners[0].getsockname()[1], target.token, addresses)

    def start(self, kernels: KernelRecorder | None) -> None:
        if kernels:
            self._app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES
            self._app.add_url_rule(
                "/kernel_trace", "kernel_trace", KernelRoute(kernels).post, methods=["POST"]
            )
        self.stop = server.serve_in_background(self._app, *self._listeners, threads=2 if kernels else 1)


def _address_towards(host: str) -> str | None:
    def look_up() -> str:
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # chooses a route, and sends nothing
            return str(probe.getsockname()[0])

    try:
        return within(2, look_up)
    except OSError:
        logging.warning("no route to %s: this node's samples come from its journal", host)
        return None
