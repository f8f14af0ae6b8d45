"""The interval that `auto` stands for, and what an interval asks of the job's VictoriaMetrics."""

from __future__ import annotations

from omnistat_lite.job.facts import Job

_STEPS = (1, 2, 5, 10, 15, 30, 60)
_NODE_SAMPLES = 500_000  # over a whole job: some 50 million values, which a report reads in about a minute
_NO_LIMIT_SECONDS = 86_400
_SERIES_PER_NODE = 100
# What VictoriaMetrics was measured to need, and what it may use of its two threads before queries starve
_CORES_PER_SAMPLE_A_SECOND = 0.37 / 48_000
_CORES_PER_SCRAPE_A_SECOND = 0.13 / 200
_SERVER_CORES = 1.5


def auto_interval(job: Job) -> float:
    node_seconds = len(job.nodes) * (job.time_limit_seconds or _NO_LIMIT_SECONDS)
    return float(next((step for step in _STEPS if node_seconds / step <= _NODE_SAMPLES), _STEPS[-1]))


def scrape_seconds(interval: float) -> int:
    """The time between two scrapes.

    A scrape costs a collector as much as several samples. A live query also reads the journals.
    """
    return min(max(round(60 * interval), 5), 60)


def server_threads(nodes: int, interval: float) -> int:
    """The threads that VictoriaMetrics gets. With one thread it costs half as much while it idles."""
    return 1 if _server_cores(nodes, interval) < 0.3 else 2


def _server_cores(nodes: int, interval: float) -> float:
    samples, scrapes = nodes * _SERIES_PER_NODE / interval, nodes / scrape_seconds(interval)
    return samples * _CORES_PER_SAMPLE_A_SECOND + scrapes * _CORES_PER_SCRAPE_A_SECOND


def overload_warning(nodes: int, interval: float) -> str | None:
    """The warning for a job that samples more than its own VictoriaMetrics can take."""
    if _server_cores(nodes, interval) <= _SERVER_CORES:
        return None
    steps = (0.02, 0.05, 0.1, 0.2, 0.5, *_STEPS, 120, 300)
    enough = next((step for step in steps if _server_cores(nodes, step) <= _SERVER_CORES), None)
    return (
        f"{nodes:,} nodes sampled every {interval:g} s are more than the job's VictoriaMetrics can take, "
        "so live queries will lag and the report will be slow. The journals still get every sample. Use "
        + (f"--interval {enough:g}, or " if enough else "")
        + "an external server (the setting external_write_url)"
    )
