"""Turns each node's samples into evidence, and then sets the nodes' pauses against each other."""

from __future__ import annotations

import math

import numpy as np

from omnistat_lite import rms
from omnistat_lite.analysis.readings import Mask, Readings, Values, quantile
from omnistat_lite.analysis.summarize import NodeResult
from omnistat_lite.analysis.summary import GpuUsage, NodeUsage
from omnistat_lite.analysis.traces import GpuTrace, NamedRuns
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings import feeding, rhythm
from omnistat_lite.findings.code import gather_code
from omnistat_lite.findings.evidence import (
    CROWDED,
    Evidence,
    GpuEvidence,
    Kernels,
    Loss,
    NodeEvidence,
    Traced,
)
from omnistat_lite.findings.growth import steady_growth
from omnistat_lite.findings.life import IDLE_BYTES_PER_SECOND, Life, Vitals
from omnistat_lite.findings.pauses import (
    BRIEF_SECONDS,
    FATAL_PAUSE_SECONDS,
    HEAVY_WRITING,
    NEARLY_ALL,
    Pause,
    cpu_pauses,
    gpu_pauses,
    is_long,
    spinning,
    stir_seconds,
)
from omnistat_lite.job.facts import Job
from omnistat_lite.journal import profile

IDLE_PERCENT = 1
LEAST_GROWTH_BYTES, LEAST_GPU_GROWTH_BYTES = 64 << 20, 256 << 20
_IDLE_CORES = 0.05
_LAST_SECONDS = 30  # a failed program may take so long to leave
_MOSTLY = 0.8
_ACTIVITIES = ("sm", "occupancy", "tensor", "fp64", "fp32", "fp16", "memory_bandwidth")
# Copies from pageable memory reach 6 GB/s or more. A well-fed GPU moves far less for its work.
_COPYING, _COPIES_FOR_WORK, _LITTLE_WORK_PERCENT = 1.5e9, 15e9, 40


def gather(result: NodeResult, job: Job, limits: Thresholds, life: Life) -> NodeEvidence:
    """The node's evidence. Its signs of life go into `life`."""
    node = _gather(result, job, limits)
    places = [place for place, gpu in enumerate(node.gpus) if gpu.telling]
    gpus = [result.gpus[place] for place in places]
    readings = result.readings.only_gpus(places)
    life.add_node(Vitals(readings, gpus, node.unseen_gpus, node.code.standstills, len(job.nodes) > 1))
    return node


def _gather(result: NodeResult, job: Job, limits: Thresholds) -> NodeEvidence:
    node, readings = _describe(result, job), result.readings
    for gpu in node.gpus:
        if trace := result.traces.get(gpu.usage.card):
            gpu.traced = _traced(trace)
    if not len(readings.times):
        return node
    _add_whole_time(node, readings)
    _add_gpu_memory(node, readings, limits)
    working = node.working_gpus
    readings = readings.only_gpus([node.gpus.index(gpu) for gpu in working])
    if working:
        spins = spinning(readings, [gpu.usage for gpu in working], len(job.nodes) > 1)
        node.pauses, paused = gpu_pauses(readings, spins, limits)
        node.writes, writing = rhythm.writes_of_one(readings, spins)
        paused |= writing
        waits = _losses(readings, writing * np.ones(spins.shape))
        for gpu, spun, gpu.writing in zip(working, readings.seconds(spins).tolist(), waits):
            gpu.usage.spinning_seconds = spun
    else:
        node.pauses, paused = cpu_pauses(readings, limits)
    node.code = gather_code(result.stacks, readings, paused, node.pauses)
    steady = readings.only_rows(~paused)
    if len(steady.times):
        _add_host(node, steady)
        if working:
            _add_gpus(node, steady, spins[:, ~paused], result, limits)
    if not working and not node.growth:  # a leak needs next to no CPU time
        node.growth = steady_growth(readings, readings.of_node("memory"), LEAST_GROWTH_BYTES)
    return node


def _describe(result: NodeResult, job: Job) -> NodeEvidence:
    node = NodeEvidence(result.usage, _physical_cores(result.usage, job.scheduler))
    node.processes = result.processes
    node.time_ms = result.readings.window.time_ms
    node.ranks = len({each.rank for each in result.processes} - {None})
    node.runs_python = any(each.script or "python" in (each.command or "") for each in result.processes)
    has_users = any(each.max_gpu_memory_bytes for each in result.processes)
    node.unseen_gpus = len(result.allocation.gpus or ()) > len(result.gpus)
    for gpu in result.gpus:
        may_work = gpu.utilization_percent is None or gpu.utilization_percent.mean >= IDLE_PERCENT
        # As Omnistat does, its jobs own every GPU, unless the node is known to have been shared.
        ours = (
            result.allocation.gpus is None
            if job.whole_nodes_only
            else gpu.owner_known or (has_users and may_work)
        )
        ours &= not result.allocation.gpu_share
        telling = ours and bool(gpu.utilization_percent) and not _codes_video(gpu)
        node.unseen_gpus |= not telling and (ours or may_work)
        node.gpus.append(GpuEvidence(gpu, node, ours, telling))
    return node


def _traced(trace: GpuTrace) -> Traced | None:
    active = trace.seconds_of(profile.ANYTHING) > 0
    computing, working, anything, launching, seconds = (
        float(trace.seconds_of(union)[active].sum())
        for union in (profile.COMPUTING, profile.WORKING, profile.ANYTHING, profile.LAUNCHING, profile.TRACED)
    )
    over_pcie = NamedRuns(
        {key: runs for key, runs in trace.runs.items() if key[0] == profile.COPY and "host" in key[1]}
    )
    return (
        Traced(
            seconds,
            launching - anything,
            working - computing,
            min(anything - working, over_pcie.of_kind(profile.COPY).seconds),
            trace.runs.of_kind(profile.COMMUNICATION).seconds,
            trace.runs.of_kind(profile.COMPUTE),
            trace.runs.heaviest(profile.COMPUTE),
            over_pcie.heaviest(profile.COPY),
        )
        if seconds
        else None
    )


def _codes_video(gpu: GpuUsage) -> bool:
    """Whether the GPU's video engines work, which its utilisation leaves out."""
    return any(stat and stat.mean >= 5 for stat in (gpu.decoder_percent, gpu.encoder_percent))


def _physical_cores(node: NodeUsage, scheduler: str) -> float:
    """The physical cores that were granted. Most schedulers grant hardware threads."""
    if not node.cpu_cores_allocated:
        return math.nan
    physical, logical = node.whole_node.physical_cores, node.whole_node.logical_cores
    if rms.recorded_as(scheduler).grants_whole_cores or not physical or not logical:
        return node.cpu_cores_allocated
    return max(node.cpu_cores_allocated * physical / logical, 1)


def _losses(readings: Readings, shares: Values) -> list[Loss]:
    """Each GPU's loss, given the share of it that was wasted in each row."""
    lost = np.fmax(shares, 0)
    joules = np.fmax(lost * readings.of_gpus("watts"), 0) @ readings.widths
    return list(map(Loss, (lost @ readings.widths).tolist(), joules.tolist()))


def _add_whole_time(node: NodeEvidence, readings: Readings) -> None:
    first, last = readings.window.elapsed(readings.times[[0, -1]]).tolist()
    node.heard = max(first - readings.widths[0] / 2, 0), last + readings.widths[-1] / 2
    cpu, memory, busy = readings.of_node("cpu"), readings.of_node("memory"), readings.of_gpus("busy")
    sampled = float(readings.widths.sum())
    node.cpu_heard_seconds = sampled if node.usage.cpu_cores else 0
    node.memory_heard_seconds = float(readings.seconds(memory == memory))
    for gpu, seconds in zip(node.gpus, readings.seconds(busy == busy).tolist()):
        gpu.heard_seconds, gpu.blind_seconds = seconds, sampled - seconds
    means = [
        gpu.usage.utilization_percent.mean if gpu.usage.utilization_percent else 100 for gpu in node.gpus
    ]
    if min(means, default=100) < IDLE_PERCENT:
        stirred = readings.seconds(busy > 10) > stir_seconds(readings)
        stirred |= readings.mean(readings.of_gpus("sm")) >= IDLE_PERCENT
        for gpu, mean, works, loss in zip(node.gpus, means, stirred, _losses(readings, 1 - busy / 100)):
            gpu.unused = loss if gpu.telling and mean < IDLE_PERCENT and not works else None
    node.mean_cpu = float(readings.mean(cpu))
    if node.mean_cpu < _IDLE_CORES and not node.unseen_gpus and not node.working_gpus:
        node.idle = (
            not readings.mean(readings.of_node("read") + readings.of_node("write")) > IDLE_BYTES_PER_SECOND
        )


def _add_gpu_memory(node: NodeEvidence, readings: Readings, limits: Thresholds) -> None:
    """The last sample may come after a program has died, and has given its memory back."""
    from_the_end = readings.widths[::-1].cumsum()[::-1]
    is_last = from_the_end <= max(_LAST_SECONDS, 3 * readings.widths.max())
    for gpu, used in zip(node.gpus, readings.of_gpus("gpu_memory")):
        gpu.last_memory_bytes = float(np.fmax.reduce(used[is_last]))
        full = 100 * used >= limits.gpu_full_percent * (gpu.usage.memory_total_bytes or math.inf)
        gpu.full_share = float(readings.seconds(full) / from_the_end[0])


def _add_host(node: NodeEvidence, steady: Readings) -> None:
    cpu, runnable, allowed = (steady.of_node(key) for key in ("cpu", "runnable", "cores_allowed"))
    node.seconds = float(steady.widths.sum())
    node.cpu, node.runnable = steady.mean(np.array([cpu, runnable])).tolist()
    node.usual_cpu, node.high_cpu = quantile(cpu, 0.75), quantile(cpu, 0.95)
    node.beyond_one_core = float(np.fmax(cpu - 1, 0) @ steady.widths)
    node.serial = rhythm.serial_time(steady)
    if np.isfinite(waits := steady.of_node("core_wait") * cpu).any():
        busy_cores = float(steady.mean(cpu, waits == waits))
        node.core_wait = float(steady.mean(waits)) / busy_cores if busy_cores > 0 else 0
    threads = node.usage.cpu_cores_allocated or node.usage.whole_node.logical_cores or math.nan
    crowded = (runnable >= CROWDED * allowed) & (allowed > 0) & (allowed <= threads - 1)
    crowded &= ~(cpu >= 0.9 * node.cores)
    if seconds := float(steady.seconds(runnable == runnable)):
        node.crowded_share = float(steady.seconds(crowded)) / seconds
    if node.crowded_share > 0:
        node.crowd = float(runnable[crowded].mean()), float(allowed[crowded].mean())
    node.growth = steady_growth(steady, steady.of_node("memory"), LEAST_GROWTH_BYTES)


def _add_gpus(
    node: NodeEvidence, steady: Readings, spins: Mask, result: NodeResult, limits: Thresholds
) -> None:
    gpus, busy, memory = node.working_gpus, steady.of_gpus("busy"), steady.of_gpus("gpu_memory")
    idle, deep = 1 - busy / 100, feeding.deep_dips(steady)
    losses = {"idle": idle, "resting": idle * deep}
    users = [each for each in result.processes if each.max_gpu_memory_bytes]
    node.takes_turns = rhythm.takes_turns(steady, has_one_process=len(users) == 1)
    # What cannot reach the threshold needs no cause.
    if 100 * steady.mean(idle * (busy < feeding.DIP_PERCENT)).max() >= limits.starved_percent:
        cores = node.cores if node.cores > 0 else node.usage.whole_node.physical_cores or math.nan
        node.starvation, explained = feeding.starvation(steady, deep, cores, result.processes)
        losses["starved"] = idle * (explained & (busy < feeding.DIP_PERCENT))
    if spins.any():
        losses["spinning"] = spins * busy / 100
        for gpu, seconds in zip(gpus, steady.seconds(np.logical_and.accumulate(spins[:, ::-1], 1)[:, ::-1])):
            gpu.spinning_lately = float(seconds)
    if steady.has("pcie"):
        traffic, sm = steady.of_gpus("pcie"), steady.of_gpus("sm")
        work = np.where(sm == sm, sm, busy)
        copying = (traffic >= np.maximum(_COPYING, _COPIES_FOR_WORK * work / 100)) & (
            work < _LITTLE_WORK_PERCENT
        )
        losses["copying"] = copying * (1 - work / 100)
        rates = np.fmax(steady.mean(traffic, copying), 0 * steady.mean(traffic))
        for gpu, rate in zip(gpus, rates.tolist()):
            gpu.copy_rate = rate
    working = busy >= limits.busy_percent
    if steady.has("sm"):
        losses["empty"] = working * (busy - steady.of_gpus("sm")) / 100
    for name, shares in losses.items():
        for gpu, loss in zip(gpus, _losses(steady, shares)):
            setattr(gpu, name, loss)
    spreads = np.fmax.reduce(memory, axis=1) - np.fmin.reduce(memory[:, len(steady.times) // 10 :], axis=1)
    figures = zip(
        gpus, steady.seconds(busy == busy).tolist(), _kernels(steady, working), spreads.tolist(), memory
    )
    for gpu, gpu.seconds, gpu.kernels, spread, used in figures:
        if spread >= LEAST_GPU_GROWTH_BYTES / 2:
            gpu.growth = steady_growth(steady, used, LEAST_GPU_GROWTH_BYTES)


def _kernels(steady: Readings, working: Mask) -> list[Kernels]:
    busy, percents, measured = steady.of_gpus("busy"), {}, np.zeros_like(working)
    for key in filter(steady.has, _ACTIVITIES):
        values = steady.of_gpus(key)
        both = working & (values == values)
        # GPM's means include the time between kernels, of which utilisation already tells.
        percents[key] = (100 * steady.mean(values, both) / steady.mean(busy, both)).tolist()
        measured |= both & (key in ("sm", "occupancy"))
    means = (steady.mean(each, working) for each in (busy, steady.of_gpus("clock")))
    columns = (each.tolist() for each in (steady.seconds(working), *means, steady.seconds(measured)))
    return [
        Kernels(seconds, mean, clock, measured_seconds, {key: each[place] for key, each in percents.items()})
        for place, (seconds, mean, clock, measured_seconds) in enumerate(zip(*columns))
    ]


def share_pauses(seen: Evidence) -> None:
    """Decides which pauses are worth a finding. A long one that the job did not share is low use instead."""
    voters = [node for node in seen.nodes if (node.cpu_heard_seconds if seen.cpu_only else node.working_gpus)]
    voters = [node for node in voters if not node.idle] or voters
    pauses = [pause for node in voters for pause in node.pauses]
    if not pauses:
        return
    heard, paused = np.array([node.heard for node in voters]), np.array([(p.start, p.end) for p in pauses])
    edges = np.unique(np.concatenate([heard.ravel(), paused.ravel()]))
    hearing, pausing = (
        np.sort(spans[:, 0]).searchsorted(edges[:-1], "right")
        - np.sort(spans[:, 1]).searchsorted(edges[:-1], "right")
        for spans in (heard, paused)
    )
    writes = max((node.writes for node in voters), key=len)
    so_far = np.r_[0, (np.diff(edges) * (pausing >= 0.9 * hearing)).cumsum()]
    for pause, (before, after) in zip(pauses, np.interp(paused, edges, so_far).tolist()):
        share = 1 if pause.kind == "hang" else (after - before) / (pause.end - pause.start)
        pause.shared_seconds = share * pause.seconds
        written = sum(max(min(pause.end, each.end) - max(pause.start, each.start), 0) for each in writes)
        pause.is_write = written >= _MOSTLY * pause.seconds
        pause.reported = not pause.is_write and _worth_a_finding(pause, pause.shared_seconds, seen)
        if pause.reported and pause.kind != "start":
            _hold_against_life(pause, seen)
    bearable = min(BRIEF_SECONDS, seen.limits.wait_percent / 100 * seen.summary.job.run_seconds)
    for node in voters:
        for pause in node.pauses:
            excused = (
                pause.reported
                or pause.is_write
                or pause.kind == "start"
                or (pause.final and pause.seconds <= BRIEF_SECONDS)
            )
            if (seconds := pause.seconds - (pause.shared_seconds if excused else 0)) > bearable:
                _count_as_steady(node, pause, seconds)


def _hold_against_life(pause: Pause, seen: Evidence) -> None:
    """Makes a stall of the part of a pause without any sign of life. The rest is idle GPUs, or low use."""
    start, end = seen.life.longest_lull(pause.start, pause.end)
    if end - start >= NEARLY_ALL * (pause.end - pause.start):
        pause.stalled = pause.start, pause.end
    elif _worth_a_finding(pause, seconds := min(end - start, pause.shared_seconds), seen):
        pause.stalled, pause.shared_seconds = (start, end), seconds
    else:
        pause.reported = bool(seen.gpus) and not any(gpu.unused for gpu in seen.gpus)


def _worth_a_finding(pause: Pause, seconds: float, seen: Evidence) -> bool:
    job = seen.summary.job
    if seconds < (max(seen.needed_seconds, BRIEF_SECONDS) if pause.kind == "start" else seen.needed_seconds):
        return False
    fatal = pause.final and job.ending != "completed" and seconds >= FATAL_PAUSE_SECONDS
    fatal &= not pause.write_rate >= HEAVY_WRITING  # that is its last checkpoint
    return fatal or is_long(seconds, pause.kind == "hang", job.run_seconds, seen.limits)


def _count_as_steady(node: NodeEvidence, pause: Pause, seconds: float) -> None:
    so_far = node.cpu * node.seconds if node.seconds else 0
    node.seconds += seconds
    node.cpu = (so_far + pause.cores * seconds) / node.seconds
    for gpu, watts in zip(node.working_gpus, pause.watts):
        loss = Loss(seconds, seconds * watts if watts > 0 else 0)
        gpu.seconds, gpu.idle, gpu.resting = (
            gpu.seconds + seconds,
            gpu.idle.plus(loss),
            gpu.resting.plus(loss),
        )
