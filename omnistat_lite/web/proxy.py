"""The reading half of the Prometheus API, passed on to a server that is not open itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from flask import Flask, Response, request

_READING = re.compile(
    r"api/v1/(query|query_range|query_exemplars|series|labels|label/[A-Za-z_]\w*/values|metadata|export"
    r"|status/buildinfo|rules|alerts)"
)

# (path, arguments) -> (status, content type, body)
Ask = Callable[[str, list[tuple[str, str]]], tuple[int, str, Iterable[bytes]]]


def make_proxy(ask: Ask) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.route("/", defaults={"path": ""})
    @app.route("/<path:path>", methods=["GET", "POST"])
    def forward(path: str) -> Response | tuple[dict[str, str], int]:
        if not path:
            return Response(
                "omnistat-lite: the Prometheus API, read-only. Try /api/v1/labels\n", mimetype="text/plain"
            )
        if not _READING.fullmatch(path):
            return {"status": "error", "error": "only the Prometheus API's reading routes are served"}, 403
        arguments = [(name, value) for name, values in request.values.lists() for value in values]
        status, content_type, body = ask(f"/{path}", arguments)
        return Response(body, status, content_type=content_type)

    return app
