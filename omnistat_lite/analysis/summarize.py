"""From a query client and a job's facts to its summary and timeline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from omnistat_lite import metrics
from omnistat_lite.analysis.attempts import Attempt, attempts_of
from omnistat_lite.analysis.coverage import as_time, node_coverage
from omnistat_lite.analysis.curves import Window, total_from_zero
from omnistat_lite.analysis.fetch import NodeSamples, fetch_nodes
from omnistat_lite.analysis.gpus import claims_every_gpu, gpu_usages
from omnistat_lite.analysis.nodes import node_usage
from omnistat_lite.analysis.processes import process_usages
from omnistat_lite.analysis.steps import JobStep, choose_step, find_steps
from omnistat_lite.analysis.summary import Coverage, JobFacts, Missing, Overhead, Stat, Summary, Totals
from omnistat_lite.analysis.timeline import Timeline, TimelineBuilder
from omnistat_lite.analysis.totals import totals
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.store.client import Client

_ALL_GPUS = (
    "Neither a scheduler nor a *_VISIBLE_DEVICES variable says which GPUs are the job's, "
    "so all are shown, whoever used them."
)


def summarize(
    client: Client,
    jobs: Sequence[Job],
    step_spellings: set[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Summary, Timeline]:
    """`jobs` are one job's attempts, in order. The time between them does not count."""
    attempts = attempts_of(client, jobs)
    steps = [step for each in attempts for step in find_steps(client, each.job, each.number, each.bounds)]
    step = choose_step(steps, step_spellings, jobs[-1].id) if step_spellings else None
    if step:
        attempts, steps = [_narrowed(attempts[step.attempt - 1], step)], [step]
    job = replace(
        attempts[-1].job, nodes={n: held for each in attempts for n, held in each.job.nodes.items()}
    )
    interval_ms = round(1000 * max(each.job.interval_seconds for each in attempts))
    window = Window([each.span for each in attempts], interval_ms, part=step is not None)
    plots = TimelineBuilder(window, len(job.nodes))
    summary = Summary(_facts(job, window), Coverage(0, 0, []), Totals(), [], [])
    summary.attempts = [each.facts() for each in attempts]
    summary.steps = [each.usage() for each in steps]
    summary.notes = [note for each in attempts for note in each.job.notes]
    for done, samples in enumerate(fetch_nodes(client, job.id, list(job.nodes), window), 1):
        here = [each for each in attempts if samples.node in each.job.nodes]
        _add_node(
            summary,
            samples,
            job.nodes[samples.node],
            replace(window, spans=[a.span for a in here]),
            plots,
            step,
        )
        for attempt in here:
            coverage = node_coverage(samples, attempt.job, attempt.bounds, window.part)
            summary.coverage.expected_samples += coverage.expected_samples
            summary.coverage.stored_samples += coverage.stored_samples
            summary.coverage.gaps += coverage.gaps
        if progress:
            progress(done, len(job.nodes))
    summary.notes = list(dict.fromkeys(summary.notes))
    summary.totals = totals(job, window.seconds, summary.nodes, summary.gpus)
    return summary, plots.build()


def _narrowed(attempt: Attempt, step: JobStep) -> Attempt:
    note = (
        f"This covers step {step.id} ({step.name}) alone. Where its processes were seen, the CPU time is "
        "its own; the other figures are the job's on the step's nodes while it ran."
    )
    end_ms = max(step.end_ms, step.start_ms + 1)
    nodes = {node: attempt.job.nodes[node] for node in step.cpu_seconds}
    job = replace(
        attempt.job, start_ms=step.start_ms, end_ms=end_ms, nodes=nodes, notes=[note, *attempt.job.notes]
    )
    return replace(attempt, job=job, end_ms=end_ms)


def _add_node(
    summary: Summary,
    samples: NodeSamples,
    held: Allocation,
    window: Window,
    plots: TimelineBuilder,
    step: JobStep | None,
) -> None:
    usage = node_usage(samples, held, window, plots)
    if step and (own := step.cpu_seconds[samples.node]) is not None:
        mean = own / window.seconds
        usage.cpu_seconds, usage.cpu_cores = (
            own,
            Stat(mean, max(mean, usage.cpu_cores.max if usage.cpu_cores else 0)),
        )
    summary.nodes.append(usage)
    gpus = gpu_usages(samples, window, plots)
    summary.gpus += gpus
    unclaimed = claims_every_gpu(samples)
    if unclaimed:
        summary.notes.append(_ALL_GPUS)
    summary.processes += process_usages(samples, gpus_are_ours=not unclaimed, step=step.id if step else None)

    reasons = {(each.labels["source"], each.labels["reason"]) for each in samples.all(metrics.UNAVAILABLE)}
    if held.gpus and not gpus and samples.all(metrics.HEARTBEAT):
        reasons.add(("gpu", f"the job holds {len(held.gpus)} here, but no AMD or NVIDIA GPU could be read"))
    summary.unavailable += [Missing(samples.node, *reason) for reason in sorted(reasons)]

    if not step and (tool_cpu := samples.one(metrics.TOOL_CPU_SECONDS)):
        so_far = summary.overhead or Overhead(0, 0)
        summary.overhead = Overhead(
            so_far.cpu_seconds + total_from_zero(tool_cpu, samples.restarts()),
            max(so_far.memory_max_bytes, samples.highest(metrics.TOOL_MEMORY) or 0),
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
        aliases=job.aliases,
    )
