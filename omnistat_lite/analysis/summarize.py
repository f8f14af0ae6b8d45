"""From a query client and a job's facts to its summary and timeline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from omnistat_lite import metrics
from omnistat_lite.analysis.coverage import as_time, node_coverage
from omnistat_lite.analysis.curves import Window, total_from_zero
from omnistat_lite.analysis.extent import sample_range
from omnistat_lite.analysis.fetch import NodeSamples, fetch_nodes
from omnistat_lite.analysis.gpus import claims_every_gpu, gpu_usages
from omnistat_lite.analysis.nodes import node_usage
from omnistat_lite.analysis.processes import process_usages
from omnistat_lite.analysis.summary import Coverage, JobFacts, Missing, Overhead, Summary, Totals
from omnistat_lite.analysis.timeline import Timeline, TimelineBuilder
from omnistat_lite.analysis.totals import totals
from omnistat_lite.job.facts import Job
from omnistat_lite.store.client import Client

_ALL_GPUS = (
    "Neither a scheduler nor a *_VISIBLE_DEVICES variable says which GPUs are the job's, "
    "so all are shown, whoever used them."
)
_SILENCE_MS = 45_000  # beyond two intervals; it allows for the largest jobs' flushing


def summarize(
    client: Client, job: Job, progress: Callable[[int, int], None] | None = None
) -> tuple[Summary, Timeline]:
    job = _with_end(client, job)
    assert job.end_ms is not None
    window = Window([(job.start_ms, job.end_ms)], round(job.interval_seconds * 1000))
    plots = TimelineBuilder(window, len(job.nodes))
    summary = Summary(_facts(job, window), Coverage(0, 0, []), Totals(), [], [], notes=list(job.notes))
    for done, samples in enumerate(fetch_nodes(client, job.id, list(job.nodes), window), 1):
        summary.nodes.append(node_usage(samples, job.nodes[samples.node], window, plots))
        summary.gpus += gpu_usages(samples, window, plots)
        unclaimed = claims_every_gpu(samples)
        summary.processes += process_usages(samples, gpus_are_ours=not unclaimed)
        if unclaimed and _ALL_GPUS not in summary.notes:
            summary.notes.append(_ALL_GPUS)
        summary.unavailable += _unread_gpus(samples, job)
        coverage = node_coverage(samples, job, (-math.inf, math.inf))
        summary.coverage.expected_samples += coverage.expected_samples
        summary.coverage.stored_samples += coverage.stored_samples
        summary.coverage.gaps += coverage.gaps
        reasons = {
            (each.labels["source"], each.labels["reason"]) for each in samples.all(metrics.UNAVAILABLE)
        }
        summary.unavailable += [Missing(samples.node, *reason) for reason in sorted(reasons)]
        if tool_cpu := samples.one(metrics.TOOL_CPU_SECONDS):
            so_far = summary.overhead or Overhead(0, 0)
            summary.overhead = Overhead(
                so_far.cpu_seconds + total_from_zero(tool_cpu),
                max(so_far.memory_max_bytes, samples.highest(metrics.TOOL_MEMORY) or 0),
            )
        if progress:
            progress(done, len(job.nodes))
    summary.totals = totals(job, window.seconds, summary.nodes, summary.gpus)
    return summary, plots.build()


def _unread_gpus(samples: NodeSamples, job: Job) -> list[Missing]:
    granted = len(job.nodes[samples.node].gpus or ())
    if (
        not granted
        or not samples.all(metrics.HEARTBEAT)
        or any(samples.all(v.info) for v in metrics.GPU.values())
    ):
        return []
    return [
        Missing(samples.node, "gpu", f"the job holds {granted} here, but no AMD or NVIDIA GPU could be read")
    ]


def _with_end(client: Client, job: Job) -> Job:
    """A job that recorded no end is running, or was killed together with its monitor."""
    if job.end_ms is not None:
        return job
    last = max((sample_range(client, job) or (0, 0))[1], job.start_ms + 1)
    alive = job.supervisor_alive()
    if alive or (alive is None and time.time() * 1000 - last < _SILENCE_MS + 2000 * job.interval_seconds):
        return replace(job, end_ms=last)
    return replace(
        job, end_ms=last, state="interrupted", interruption="its monitor was killed, or its samples stopped"
    )


def _facts(job: Job, window: Window) -> JobFacts:
    return JobFacts(
        id=job.id,
        name=job.name,
        user=job.user,
        scheduler=job.scheduler,
        start=as_time(window.spans[0][0]),
        end=as_time(window.spans[-1][1]),
        seconds=window.seconds,
        interval_seconds=job.interval_seconds,
        exit_code=job.exit_code,
        state=job.state,
        interruption=job.interruption,
        partition=job.partition,
        system=job.system,
        time_limit_seconds=job.time_limit_seconds,
    )
