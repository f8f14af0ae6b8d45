"""The REST API of AMD's ROCm Data Center tool, for every vendor's GPUs."""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict

from flask import Flask, abort, request
from werkzeug.exceptions import HTTPException

from omnistat_lite.exporter.gpus import GpuView
from omnistat_lite.exporter.rdc_fields import FIELDS, field_values

MAX_QUERIES = 64  # as many as RDC has groups
_EXAMPLE = '{"gpu_index": [0], "metrics": ["RDC_FI_GPU_CLOCK", "RDC_FI_GPU_TEMP"]}'


class _Query(TypedDict):
    """The GPUs and fields that an RDC client has registered."""

    gpu_index: list[int]
    metrics: list[str]
    query_id: str


def make_rdc_app(read_gpus: Callable[[], list[GpuView]], raw_units: bool) -> Flask:
    api = _Api(read_gpus, raw_units)
    app = Flask(__name__, static_folder=None)
    app.get("/rdc/discovery")(api.discover)
    app.post("/rdc/query_criteria")(api.create)
    app.get("/rdc/query_criteria")(api.listing)
    app.get("/rdc/query_criteria/<query_id>")(api.find)
    app.delete("/rdc/query_criteria/<query_id>")(api.delete)
    app.get("/rdc/gpu_metrics/<query_id>")(api.measure)
    app.register_error_handler(HTTPException, lambda error: ({"error": error.description}, error.code))
    return app


class _Api:
    """RDC's routes, and the queries that clients have registered."""

    def __init__(self, read_gpus: Callable[[], list[GpuView]], raw_units: bool) -> None:
        self._read_gpus = read_gpus
        self._raw_units = raw_units
        self._lock = threading.RLock()
        self._queries: dict[str, _Query] = {}
        self._serials = itertools.count(1)
        self._indices: dict[tuple[str, str], int] = {}  # by vendor and card
        self._models: dict[int, str] = {}  # by index
        self._answering()

    def discover(self) -> dict[str, str]:
        with self._lock:
            self._answering()
            return {str(index): model for index, model in self._models.items()}

    def create(self) -> dict[str, str]:
        body, present = _posted_object(), sorted(map(int, self.discover()))
        fields = _chosen("metrics", body.get("metrics"), str, FIELDS, "field")
        indices = _chosen("gpu_index", body.get("gpu_index", present), int, present, "GPU")
        with self._lock:
            if len(self._queries) >= MAX_QUERIES:
                abort(429, f"There are {MAX_QUERIES} queries, which is the limit; DELETE one first")
            serial = next(self._serials)
            query_id = f"G-{serial}-F-{serial + 1}"
            self._queries[query_id] = _Query(gpu_index=indices, metrics=fields, query_id=query_id)
        return {"query_id": query_id}

    def listing(self) -> list[_Query] | Mapping[str, object]:
        with self._lock:
            if query_id := request.args.get("query_id"):
                return self._queries.get(query_id, {})
            return list(self._queries.values())

    def find(self, query_id: str) -> _Query:
        return self._queries.get(query_id) or abort(404, "Query ID not found")

    def delete(self, query_id: str) -> dict[str, str]:
        with self._lock:
            del self._queries[self.find(query_id)["query_id"]]
        return {"message": "Deleted successfully"}

    def measure(self, query_id: str) -> list[dict[str, object]]:
        query, gpus = self.find(query_id), self._answering()
        rows: list[dict[str, object]] = []
        for index in query["gpu_index"]:
            values = field_values(gpus.get(index, GpuView()), len(self._models), self._raw_units)
            given = {name: values[name] for name in query["metrics"] if values[name] is not None}
            rows.append({"gpu_index": index, **given})
        return rows

    def _answering(self) -> dict[int, GpuView]:
        """The GPUs that answer, by index.

        A GPU keeps its index for good: its own number, unless a slice or another vendor has it.
        """
        gpus = {}
        with self._lock:
            for gpu in self._read_gpus():
                own = int(gpu.card.partition("/")[0])
                free = max(self._models) + 1 if own in self._models else own
                index = self._indices.setdefault((gpu.vendor, gpu.card), free)
                self._models[index], gpus[index] = gpu.model, gpu
        return gpus


def _posted_object() -> dict[str, Any]:
    # `curl -d` calls its data a form. A web page, which names its origin, may not post one.
    if "Origin" in request.headers and not request.is_json:
        abort(400, "Invalid request payload: send it as Content-Type: application/json")
    try:
        body = json.loads(request.get_data())
    except (ValueError, RecursionError) as error:
        abort(400, f"Invalid request payload: it is not JSON ({error}); send, for example, {_EXAMPLE}")
    if not isinstance(body, dict):
        abort(400, f"Invalid request payload: send an object, such as {_EXAMPLE}")
    return body


def _chosen(key: str, given: object, kind: type, offered: Collection[object], noun: str) -> list[Any]:
    if not offered:
        abort(400, f"This node has no {noun} that the collector can read")
    if not isinstance(given, list) or not given or any(type(each) is not kind for each in given):
        abort(400, f"Invalid request payload: {key} must list one {noun} or more, as in {_EXAMPLE}")
    for each in given:
        if each not in offered:
            abort(400, f"Unknown {noun} {str(each)[:80]}; choose from {', '.join(map(str, offered))}")
    return list(dict.fromkeys(given))
