"""A collector's routes."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import deque
from collections.abc import Iterator

from flask import Flask, Response, request

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.journal.block import Block
from omnistat_lite.web.server import MAX_REQUEST_BYTES

TEXT = "text/plain; version=0.0.4; charset=utf-8"
_MAX_BACKLOG_BYTES = 1 << 20
_MAX_SCRAPE_CHARACTERS = 8 << 20  # VictoriaMetrics cuts a scrape off at twice that


class Backlog:
    """The blocks that VictoriaMetrics has not fetched yet. What is dropped here comes from the journal."""

    def __init__(self, seal: str) -> None:
        self._seal = seal
        self._blocks: deque[Block] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, block: Block) -> None:
        with self._lock:
            self._blocks.append(block)
            self._bytes += len(block.data)
            while self._bytes > _MAX_BACKLOG_BYTES:
                self._bytes -= len(self._blocks.popleft().data)

    def drain(self) -> Iterator[str]:
        """The waiting blocks' text, a piece at a time, so that it is never held whole.

        Each line begins with the seal.
        """
        with self._lock:
            blocks, self._blocks, self._bytes = self._blocks, deque(), 0
        size = 0
        while blocks:
            for lines in blocks.popleft().exposition_pieces():
                text = self._seal + lines.replace("\n", f"\n{self._seal}").removesuffix(self._seal)
                if (size := size + len(text)) > _MAX_SCRAPE_CHARACTERS:
                    return  # a block without its receipt is later imported whole
                yield text


def _posted_figure() -> tuple[str, float] | None:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:  # the server lets more in for /kernel_trace
        return None
    with contextlib.suppress(TypeError, KeyError, ValueError, OverflowError, RecursionError):
        # `curl -d` calls its data a form. A web page, which names its origin, may not post one.
        data = request.get_json(force="Origin" not in request.headers, silent=True) or {}
        name, value = data["name"], float(data["value"])
        if name and isinstance(name, str) and math.isfinite(value):
            return metrics.clean_label(name), value
    return None


def make_app(collector: Collector, backlog: Backlog | None = None) -> Flask:
    def latest() -> Response:
        # Few jobs ever ask for it, and the others need not load prometheus_client on every node.
        from omnistat_lite.collector.latest import exposition

        return Response(exposition(collector), content_type=TEXT)

    def fom() -> tuple[dict[str, str], int]:
        figure = _posted_figure()
        if not figure:
            return {"error": 'send JSON with a name and a finite number: {"name": "loss", "value": 0.5}'}, 400
        if not collector.inbox or not collector.inbox.take_fom(*figure):
            return {"error": "this figure is dropped; the job's report says why"}, 429
        return {"status": "ok"}, 200

    app = Flask(__name__, static_folder=None)
    app.add_url_rule("/metrics", "metrics", latest)
    if backlog:
        app.add_url_rule("/samples", "samples", lambda: Response(backlog.drain(), content_type=TEXT))
        app.add_url_rule("/fom", "fom", fom, methods=["POST"])
    return app
