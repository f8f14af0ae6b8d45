"""Builds a job's summary and timeline from its samples and its facts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.analysis.attempts import Attempt, attempts_of
from omnistat_lite.analysis.coverage import node_coverage
from omnistat_lite.analysis.curves import total_from_zero
from omnistat_lite.analysis.fetch import NodeSamples, fetch_nodes
from omnistat_lite.analysis.file_servers import file_servers
from omnistat_lite.analysis.file_usage import FileTally
from omnistat_lite.analysis.gpus import claims_every_gpu, gpu_usages
from omnistat_lite.analysis.kernel_usage import Kernels
from omnistat_lite.analysis.lost_profiles import find_losses
from omnistat_lite.analysis.merits import find_merits
from omnistat_lite.analysis.nodes import node_usage
from omnistat_lite.analysis.phases import find_phases, spans_of
from omnistat_lite.analysis.processes import process_usages
from omnistat_lite.analysis.profile import NodeStacks, kernel_tables
from omnistat_lite.analysis.progress import find_progress
from omnistat_lite.analysis.readings import Readings
from omnistat_lite.analysis.steps import JobStep, choose_step, find_steps
from omnistat_lite.analysis.summary import (
    NODE_FAILED,
    Coverage,
    GpuUsage,
    JobFacts,
    Missing,
    NodeUsage,
    Overhead,
    ProcessUsage,
    Stat,
    Summary,
    Totals,
)
from omnistat_lite.analysis.suspensions import find_suspensions
from omnistat_lite.analysis.time_use import TimeUse
from omnistat_lite.analysis.timeline import Timeline, TimelineBuilder
from omnistat_lite.analysis.totals import totals
from omnistat_lite.analysis.traces import GpuTrace, NodeTraces
from omnistat_lite.analysis.units import as_time, show
from omnistat_lite.analysis.window import Spans, Window
from omnistat_lite.job.ending import ENDINGS, ending_of
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.logs.discovery import NO_FILE
from omnistat_lite.logs.record import Record
from omnistat_lite.store.reader import SampleReader

_ALL_GPUS = (
    "Neither a scheduler nor a *_VISIBLE_DEVICES variable says which GPUs are the job's, "
    "so all are shown, whoever used them."
)
_WHOLE_NODES = (
    "Omnistat recorded this job, and measures only whole nodes. Every figure covers all that ran on them, "
    "and every GPU in them counts as the job's. Its own CPU time, memory, I/O and processes are unknown."
)
_SHARED_GPUS = "The job holds only a share of its GPUs. Their figures cover the whole card, whoever used it."
_SHARED_ALLOCATION = (
    "Other named tasks ran in this allocation at the same time. This report counts only this task's "
    "processes, and does not hold them against the cores and memory that were granted."
)
_SUSPENDED = "The job was suspended for {}. Its duration includes that time, and no other figure does."
_STEP_NODES = "This covers the nodes of step {step.id} while it ran."
_STEP_ALONE = (
    "This covers step {step.id} ({step.name}) alone. Where its processes were seen, the CPU time is its own; "
    "the other figures are the job's on the step's nodes while it ran."
)


class NodeResult(NamedTuple):
    """All that is known of one node. Its readings are dropped before the next node's are made."""

    usage: NodeUsage
    gpus: list[GpuUsage]
    processes: list[ProcessUsage]
    allocation: Allocation
    readings: Readings
    stacks: NodeStacks
    traces: Mapping[str, GpuTrace] = {}  # by card


def summarize(
    reader: SampleReader,
    jobs: Sequence[Job],
    *,
    profiles: ProfileReader | None = None,
    output: Record | None = None,
    step_spellings: set[str] | None = None,
    phase: str | None = None,
    on_node: Callable[[NodeResult], None] = lambda result: None,
    progress: Callable[[int, int], None] | None = None,
    is_drawn: bool = True,
) -> tuple[Summary, Timeline]:
    """Summarizes one job, whose attempts `jobs` has in order. The time between them does not count."""
    attempts = attempts_of(reader, jobs)
    ticks = sum((each.end_ms - each.job.start_ms) / 1000 / each.job.interval_seconds for each in attempts)
    steps = [step for each in attempts for step in find_steps(reader, each.job, each.number, each.bounds)]
    phases = [found for each in attempts for found in find_phases(reader, each)]
    step = choose_step(steps, step_spellings, jobs[-1].id) if step_spellings else None
    spans = [each.span for each in attempts]
    if step:
        spans, steps = [(step.start_ms, max(step.end_ms, step.start_ms + 1))], [step]
        note = _STEP_NODES if jobs[-1].whole_nodes_only else _STEP_ALONE
        attempts = _narrowed(attempts, spans, note.format(step=step), list(step.cpu_seconds))
    elif phase is not None:
        spans = spans_of(phases, phase, jobs[-1].id)
        attempts = _narrowed(attempts, spans, f"This covers the phase {phase} alone.")
    job = replace(
        attempts[-1].job,
        nodes={n: allocation for each in attempts for n, allocation in each.job.nodes.items()},
    )
    interval_ms = round(1000 * max(each.job.interval_seconds for each in attempts))
    window = Window(Spans.of(spans), interval_ms, part=step is not None or phase is not None)
    if window.part:
        marked = Spans.of([each[:2] for each in phases])
        phases = list(compress(phases, window.holds(marked.starts, marked.ends)))
        ran = Spans.of([(each.start_ms, each.end_ms) for each in steps])
        steps = (
            steps if step else list(compress(steps, window.elapsed(ran.ends) > window.elapsed(ran.starts)))
        )
    plots = TimelineBuilder(window, len(job.nodes), phases, is_drawn=is_drawn)
    summary = Summary(_facts(job, window), Coverage(0, 0, []), Totals(), [], [])
    summary.attempts = [each.facts() for each in attempts]
    summary.steps = [each.usage() for each in steps]
    summary.figures_of_merit = find_merits(reader, job.id, window, plots)
    summary.progress, summary.output = find_progress(reader, attempts, window, plots), output
    summary.notes = list(_notes(job, attempts))
    if output and output.unread and output.unread != NO_FILE:
        summary.notes.append(f"The job's output was not read{' whole' * bool(output.logs)}: {output.unread}.")
    suspensions = find_suspensions(reader, job.id)
    # The job as a whole ran for as long as any node did.
    run = max(
        (window.without(each) for each in suspensions.values()), key=lambda w: w.seconds, default=window
    )
    summary.job.suspended_seconds = window.seconds - run.seconds
    if summary.job.suspended_seconds > 0:
        summary.notes.append(_SUSPENDED.format(show(summary.job.suspended_seconds, "seconds")))
    time_use, kernels = TimeUse(phases, window.part), Kernels(summary, window, plots)
    files = FileTally()
    lost_stacks, lost_kernels = find_losses(reader, profiles, attempts, window)
    for done, samples in enumerate(fetch_nodes(reader, job.id, list(job.nodes), ticks), 1):
        here = [each for each in attempts if samples.node in each.job.nodes]
        bounds = [each.bounds for each in here]
        running = window.without(suspensions.get(metrics.clean_label(samples.node), ()))
        stacks = NodeStacks.of(profiles.read(samples.node) if profiles else (), samples.node)
        stacks = stacks.inside(running).without_bystanders()
        result = _add_node(
            summary, samples, job.allocation_on(samples.node), running, bounds, plots, step, stacks
        )
        time_use.add(stacks, result.readings, lost_stacks.can_be_judged(samples.node))
        blocks = profiles.read(samples.node, kernels=True) if profiles else ()
        traces = NodeTraces(window, kernel_tables(samples.node, blocks))
        # A trace whose end was lost must not be taken for one that ended while its GPU worked on.
        working = [] if samples.node in lost_kernels.nodes else result.gpus
        kernels.add(samples.node, traces, working, result.readings)
        if not lost_stacks.can_be_judged(samples.node):
            result = result._replace(stacks=NodeStacks())
        rows = profiles.file_rows(samples.node) if profiles else ()
        files.add(samples.node, rows, result.stacks, running.during(bounds), has_gpus=bool(result.gpus))
        on_node(result._replace(traces=traces.gpus if lost_kernels.can_be_judged(samples.node) else {}))
        for attempt in here:
            coverage = node_coverage(samples, attempt.job, attempt.bounds, window.part)
            summary.coverage.expected_samples += coverage.expected_samples
            summary.coverage.stored_samples += coverage.stored_samples
            summary.coverage.gaps += coverage.gaps
            if coverage.gaps and samples.node in attempt.job.failed_nodes:
                last = coverage.gaps[-1]
                if last.end.timestamp() > attempt.end_ms / 1000 - 3 * attempt.job.interval_seconds:
                    last.reason = NODE_FAILED
        if progress:
            progress(done, len(job.nodes))
    kernels.finish(reader)
    lost_stacks.tell(summary)
    lost_kernels.tell(summary)
    if lost_kernels.nodes:
        for usage in (*summary.kernels, *summary.copies):
            usage.at_least = True
    summary.job.ending = ending_of(job, sum(node.oom_kills or 0 for node in summary.nodes))
    if output and output.cause and summary.job.ending not in (None, "completed") and not window.part:
        summary.job.cause = output.cause
        # The scheduler's own line knows more than a bare signal.
        if summary.job.ending in ("unknown", "cancelled") and output.cause.kind in ENDINGS:
            summary.job.ending = output.cause.kind
    summary.notes = list(dict.fromkeys(summary.notes))
    summary.phases = plots.phases.usages(run if summary.job.suspended_seconds else None)
    summary.totals = totals(job, run.seconds, summary.nodes, summary.gpus)
    time_use.fill(summary)
    files.fill(summary)
    return summary, replace(plots.build(), flame=time_use.flame)


def _notes(job: Job, attempts: list[Attempt]) -> Iterator[str]:
    if job.whole_nodes_only:
        yield _WHOLE_NODES
    for attempt in attempts:
        yield from attempt.job.notes
    if any(job.allocation_on(node).gpu_share for node in job.nodes):
        yield _SHARED_GPUS
    if job.shares_allocation:
        yield _SHARED_ALLOCATION


def _narrowed(
    attempts: list[Attempt], spans: list[tuple[int, int]], note: str, nodes: list[str] | None = None
) -> list[Attempt]:
    """Returns each attempt that has any of `spans`, as if it had run from the first of them to the last."""
    narrowed = []
    for attempt in attempts:
        if own := attempt.among(spans):
            allocation = {node: attempt.job.nodes[node] for node in nodes or attempt.job.nodes}
            notes = [note, *attempt.job.notes]
            job = replace(attempt.job, start_ms=own[0][0], end_ms=own[-1][1], nodes=allocation, notes=notes)
            narrowed.append(replace(attempt, job=job, end_ms=own[-1][1]))
    return narrowed


def _add_node(
    summary: Summary,
    samples: NodeSamples,
    allocation: Allocation,
    whole: Window,
    attempts: list[tuple[int, int]],
    plots: TimelineBuilder,
    step: JobStep | None,
    stacks: NodeStacks,
) -> NodeResult:
    """Adds one node to the summary. `attempts` are the bounds of those that had this node."""
    window = whole.during(attempts)
    readings = Readings.at_ticks(samples.one(metrics.HEARTBEAT), whole, [first for first, _ in attempts])
    usage = node_usage(samples, allocation, window, plots, readings, summary.job)
    if step and (own := step.cpu_seconds[samples.node]) is not None:
        mean = own / window.seconds
        usage.cpu_seconds, usage.cpu_cores = (
            own,
            Stat(mean, max(mean, usage.cpu_cores.max if usage.cpu_cores else 0)),
        )
    summary.nodes.append(usage)
    summary.file_servers += file_servers(samples, window)
    gpus = gpu_usages(samples, window, attempts, plots, readings)
    summary.gpus += gpus
    unclaimed = claims_every_gpu(samples)
    if unclaimed and not summary.job.whole_nodes_only:
        summary.notes.append(_ALL_GPUS)
    processes = process_usages(
        samples, not unclaimed, step.id if step else None, window, bool(step) or not window.part
    )
    summary.processes += processes

    reasons = {(each.labels["source"], each.labels["reason"]) for each in samples.all(metrics.UNAVAILABLE)}
    if allocation.gpus and not gpus and samples.all(metrics.HEARTBEAT):
        reasons.add(
            ("gpu", f"the job holds {len(allocation.gpus)} here, but no AMD or NVIDIA GPU could be read")
        )
    summary.unavailable += [Missing(samples.node, *reason) for reason in sorted(reasons)]

    if not window.part and (tool_cpu := samples.one(metrics.TOOL_CPU_SECONDS)):
        so_far = summary.overhead or Overhead(0, 0)
        summary.overhead = Overhead(
            so_far.cpu_seconds + total_from_zero(tool_cpu, samples.restarts()),
            max(so_far.max_memory_bytes, samples.highest(metrics.TOOL_MEMORY) or 0),
        )
    return NodeResult(usage, gpus, processes, allocation, readings, stacks)


def _facts(job: Job, window: Window) -> JobFacts:
    return JobFacts(
        id=job.id,
        name=job.name,
        user=job.user,
        scheduler=job.scheduler,
        start=as_time(window.spans.starts[0]),
        end=as_time(window.spans.ends[-1]),
        seconds=window.seconds,
        interval_seconds=job.interval_seconds,
        exit_code=job.exit_code,
        state=job.state,
        interruption=job.interruption,
        partition=job.partition,
        system=job.system,
        time_limit_seconds=job.time_limit_seconds,
        used_seconds=(window.spans.ends[-1] - job.began_ms) / 1000,
        seconds_to_limit=(job.limit_ms - window.spans.ends[-1]) / 1000 if job.limit_ms else None,
        aliases=job.aliases,
        failed_nodes=job.failed_nodes,
        stalled_seconds=job.stalled_seconds,
        recorded_by=job.recorded_by,
        narrowed=window.part,
        named=job.named,
        shares_allocation=job.shares_allocation,
        tasks_per_node=job.tasks_per_node,
        components=job.components,
        program=job.program,
        working_folder=job.working_folder,
        version=job.version,
    )
