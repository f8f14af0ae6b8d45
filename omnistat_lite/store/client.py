"""Talks to one VictoriaMetrics."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import requests

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError, UsageError
from omnistat_lite.job.facts import END_OF_TIME_MS, Job
from omnistat_lite.store.pinning import pinning_adapter
from omnistat_lite.store.server import USERNAME

_TIMEOUT = (5, 330)  # to connect, and for a query that the server itself ends after five minutes
_DAY_MS = 86_400_000


class Samples(NamedTuple):
    """One series, as the server exports it."""

    labels: dict[str, str]  # `__name__` among them
    times: list[int]
    values: list[float]


class Client:
    """An HTTP client of one VictoriaMetrics."""

    poll_seconds = 0.05
    may_repeat = False  # it may hold a sample twice
    on_loopback = True  # where anyone may take the port of a server that has ended

    def __init__(self, url: str, password: str) -> None:
        self.url = url
        self.password = password
        self._session = requests.Session()
        self._session.auth = (USERNAME, password)
        self._session.trust_env = False  # a job's proxy must not get our loopback traffic
        self._session.headers["Accept-Encoding"] = "identity"
        if self.on_loopback:
            self._session.mount("http://", pinning_adapter())

    @property
    def span(self) -> tuple[int, int]:
        """The span in which to look. Beyond it, a shared server's samples may be another job's."""
        return 1, END_OF_TIME_MS

    def request(self, path: str, method: str = "POST", **options: Any) -> requests.Response:
        try:
            return self._session.request(method, self.url + path, **{"timeout": _TIMEOUT, **options})
        except requests.RequestException as error:
            raise _lost(error) from None

    def _ask(self, path: str, **options: Any) -> requests.Response:
        response = self.request(path, **options)
        if not response.ok:
            raise OmnistatError(
                f"VictoriaMetrics answered {response.status_code}: {response.text[:300].strip()}"
            )
        return response

    def query(self, promql: str, time_ms: int, lookback_ms: int = 300_000) -> dict[str, Any]:
        return self._evaluate("query", promql, time=time_ms / 1000, step=f"{lookback_ms}ms")

    def query_range(self, promql: str, start_ms: int, end_ms: int, step_ms: int) -> dict[str, Any]:
        # Old versions fill the last second with the point before it.
        time.sleep(min(max(end_ms / 1000 + 1.05 - time.time(), 0), 1.05))
        return self._evaluate(
            "query_range", promql, start=start_ms / 1000, end=end_ms / 1000, step=f"{step_ms}ms"
        )

    def _evaluate(self, route: str, promql: str, **arguments: object) -> dict[str, Any]:
        response = self.request(f"/api/v1/{route}", data={"query": promql, "nocache": 1, **arguments})
        try:
            answer = response.json()
        except ValueError:
            answer = {"error": response.text[:300]}
        cause = str(answer.get("error")).split("): ", 1)[-1]
        if answer.get("isPartial"):
            raise _partial("a storage node is missing")
        if response.status_code >= 500 or (response.ok and "data" not in answer):
            raise _partial(cause[-300:])
        if not response.ok:
            raise UsageError(f"the query was refused: {cause}. 'omnistat-lite query --help' has examples.")
        data: dict[str, Any] = answer["data"]
        return data

    def sample_range(self, job: Job, before_ms: int | None = None) -> tuple[int, int] | None:
        """The times of the job's first and last sample, from a day before its start."""
        until = before_ms or max(job.end_ms or round(time.time() * 1000), job.start_ms) + _DAY_MS
        since, until = max(job.start_ms - _DAY_MS, self.span[0] - 1), min(until, self.span[1])
        selector = f"{metrics.HEARTBEAT.series(jobid=job.id)}[{until - since}ms]"
        results = [
            self.query(promql, until)["result"]
            for promql in (f"min(tfirst_over_time({selector}))", f"max(tlast_over_time({selector}))")
        ]
        if not all(results):
            return None
        first, last = (round(1000 * float(result[0]["value"][1])) for result in results)
        return first, last

    def export(
        self, matchers: Sequence[str], start_ms: int = 1, end_ms: int = END_OF_TIME_MS
    ) -> Iterator[Samples]:
        """The raw samples of the series that fit any of `matchers`, each such as `a="b",c="d"`."""
        for row in map(_row, self.export_lines(matchers, start_ms, end_ms)):
            times, values = row["timestamps"], row["values"]
            if self.may_repeat:
                once = dict(zip(times, values))
                times, values = list(once), list(once.values())
            yield Samples(row["metric"], times, values)

    def export_lines(self, matchers: Sequence[str], start_ms: int, end_ms: int) -> Iterator[bytes]:
        """The series that `export` gives, each as a line of JSON."""
        fresh = fresh_matcher()
        form = {
            "match[]": [f"{{{each},{fresh}}}" for each in matchers],
            "start": max(start_ms, self.span[0]) / 1000,
            "end": min(end_ms, self.span[1]) / 1000,
        }
        try:
            with self._ask("/api/v1/export", data=form, stream=True) as response:
                pieces: list[bytes] = []
                for chunk in response.iter_content(1 << 18):
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        yield _whole(b"".join([*pieces, end]))
                        pieces = []
                    pieces.append(rest)
                if rest := b"".join(pieces):
                    yield _whole(rest)
        except requests.RequestException as error:
            raise _lost(error) from None

    def import_text(self, text: str, seconds: float = 300) -> None:
        self._ask("/api/v1/import/prometheus", data=text.encode(), timeout=seconds)

    def import_lines(self, lines: Sequence[str]) -> None:
        """Import series, each of which is a line of JSON as `export` gets them."""
        self._ask("/api/v1/import", data="\n".join(lines).encode(), timeout=300)

    def flush(self) -> None:
        """Make what has arrived visible to queries. It does not make it durable."""
        self._ask("/internal/force_flush", timeout=30)


def fresh_matcher() -> str:
    """A matcher that fits all. The server remembers what a selector matched, and is slow to notice more."""
    return f'fresh!="{os.urandom(6).hex()}"'


def _whole(line: bytes) -> bytes:
    """A line of an export. A server that fails once it has begun to answer can only append its error."""
    if not (line.startswith(b'{"metric":') and line.endswith(b"]}")):
        raise _partial(line[-300:].decode(errors="replace"))
    return line


def _partial(words: str) -> OmnistatError:
    return OmnistatError(f"VictoriaMetrics could not give a whole answer ({words.strip()}). Try again later")


def _row(text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # old versions spell infinity in a way that JSON lacks
        labels, key, values = text.rpartition(b'"values":[')
        return json.loads(labels + key + values.replace(b"+", b"").replace(b"Inf", b"Infinity"))


def _lost(error: Exception) -> OmnistatError:
    return OmnistatError(f"VictoriaMetrics stopped answering ({type(error).__name__}). Try again.")
