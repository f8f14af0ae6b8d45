"""Invented job folders in the shapes that real batch jobs have.

A shape is a row of phases, which a make-believe collector samples with noise. As on real cards, utilisation
and power are glances, while counters and CPU time cover the whole interval. The folder follows docs/data.md
(format 1), and nothing of the product is imported. A name and a seed always give the same job. What each
shape calls right is model-labelled.
"""

from __future__ import annotations

import json
import math
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

GIB = 2**30
TOTALS = re.compile("seconds_total|bytes_total|kilobytes|omnistat_network")  # drawn as increments, and summed
Row = tuple[int, dict[str, float]]  # Unix milliseconds, and the value of each series


class Card(NamedTuple):
    """A model of GPU."""

    model: str
    gib: float
    cap_watts: float
    idle_watts: float
    awake_watts: float  # while a process holds it and nothing runs
    has_counters: bool = False


A100 = Card("NVIDIA A100-SXM4-40GB", 40, 400, 52, 66)
L40S = Card("NVIDIA L40S", 45, 350, 33, 80)
H100 = Card("NVIDIA H100 80GB HBM3", 79.6, 700, 72, 118, True)
H200 = Card("NVIDIA H200", 140.4, 700, 78, 122, True)
MI300X = Card("AMD Instinct MI300X", 192, 750, 190, 196)
NVIDIA = (A100, L40S, H100, H200)


class Phase(NamedTuple):
    """A stretch in which each node does one thing."""

    seconds: float
    cores: float
    busy: Sequence[float] = ()  # per cent, for each GPU
    gib: Sequence[float] = ()  # in use on each GPU
    read: float = 1e4  # bytes a second
    write: float = 200
    spinning: bool = False  # the busy GPUs only wait in a collective


@dataclass
class Job:
    """What a job held, and what it did after its start-up."""

    phases: list[Phase]
    cores: int
    card: Card = H100
    nodes: int = 1
    processes: int = 1  # on each node
    program: str = "python3"
    exit_code: int = 0
    timed_out: bool = False


def training(rng: Random, card: Card, gpus: int, minutes: float, busy: float, full: float) -> Job:
    """Steady steps, with a short evaluation now and then. `full` is the share of GPU memory in use."""
    levels = [min(busy + rng.gauss(0, 1), 100) for _ in range(gpus)]
    held = [card.gib * (full - rng.uniform(0, 0.004)) for _ in range(gpus)]
    step = Phase(10, gpus * rng.uniform(1.2, 2.8), levels, held, read=gpus * rng.uniform(1e6, 20e6))
    evaluation, every = step._replace(busy=[0.7 * level for level in levels]), rng.randint(50, 150)
    phases = [evaluation if n % every >= every - 3 else step for n in range(round(6 * minutes))]
    return Job(phases, 4 * gpus, card, processes=gpus)


def healthy_training(rng: Random) -> Job:
    """No warning: the GPUs are busy from start-up to the end."""
    card, gpus = rng.choice([*NVIDIA, MI300X]), rng.choice([1, 2, 4, 8])
    job = training(rng, card, gpus, rng.uniform(30, 240), rng.uniform(86, 99), rng.uniform(0.4, 0.85))
    return replace(job, nodes=rng.choice([1, 1, 2]))


def healthy_mpi(rng: Random) -> Job:
    """No warning: every core has a rank that computes, with short stops for output."""
    cores, phases = rng.choice([48, 64, 96, 128]), []
    period, level = rng.uniform(300, 900), rng.uniform(0.95, 0.995)
    for _ in range(rng.randint(6, 14)):
        phases.append(Phase(period * rng.uniform(0.9, 1.1), cores * level))
        phases.append(Phase(rng.uniform(5, 25), cores * rng.uniform(0.5, 0.9), write=rng.uniform(1e8, 6e8)))
    return Job(phases, cores, nodes=rng.choice([1, 2, 4]), processes=cores, program="solver")


def gpu_full(rng: Random) -> Job:
    """Says that the job probably ran out of GPU memory, and never advises a larger batch."""
    card, gpus, full = rng.choice(NVIDIA), rng.choice([1, 1, 2, 4]), rng.uniform(0.45, 0.85)
    job = training(
        rng, card, gpus, rng.uniform(12, 90), rng.choice([35, 35, 85]) + rng.uniform(-10, 10), full
    )
    top, filling = card.gib * rng.uniform(0.98, 0.998), rng.choice([range(gpus), [rng.randrange(gpus)]])
    rising = rng.choice([1, round(len(job.phases) * rng.uniform(0.3, 1))])  # a jump, or a climb
    for n, phase in enumerate(job.phases[-rising:], 1):
        held = [gib + (top - gib) * n / rising * (g in filling) for g, gib in enumerate(phase.gib)]
        job.phases[n - 1 - rising] = phase._replace(gib=held)
    job.phases.append(job.phases[-1]._replace(seconds=rng.uniform(31, 60)))  # so that a sample sees the top
    return replace(job, exit_code=1)


def gpu_full_healthy(rng: Random) -> Job:
    """No warning: an allocator holds nearly all GPU memory on purpose, and the job completes."""
    card, gpus = rng.choice([*NVIDIA, MI300X]), rng.choice([1, 2, 4, 8])
    return training(rng, card, gpus, rng.uniform(25, 180), rng.uniform(82, 98), rng.uniform(0.955, 0.99))


def eight_ranks(rng: Random, minutes: float) -> tuple[Job, Phase]:
    """Training, and a phase in which seven ranks wait for rank 0."""
    job = training(rng, rng.choice([H100, H200]), 8, minutes, rng.uniform(92, 99), rng.uniform(0.6, 0.9))
    return job, Phase(0, 8, [0] + [100] * 7, job.phases[0].gib, read=0, write=0, spinning=True)


def rank0_checkpoint(rng: Random) -> Job:
    """No hang: names the wait of seven GPUs for one rank's writing, and counts no spinning as use."""
    seconds, size = rng.uniform(120, 420), rng.uniform(25e9, 95e9)
    job, wait = eight_ranks(rng, seconds / 60 * rng.uniform(2, 6))
    steps, job.phases = job.phases, []
    for _ in range(rng.randint(2, 7)):
        took = seconds * rng.uniform(0.8, 1.25)
        gathering = wait._replace(seconds=0.1 * took)  # rank 0 serialises before it writes
        job.phases += [*steps, gathering, wait._replace(seconds=0.9 * took, write=size / (0.9 * took))]
    job.phases += steps[: rng.choice([0, rng.randrange(len(steps))])]  # it may end with a checkpoint
    return job


def real_hang(rng: Random) -> Job:
    """A hang: seven GPUs spin and nothing is written, until a watchdog or the time limit ends the job."""
    watchdog = rng.choice([600, 1800, None])  # PyTorch's usual timeouts, in seconds
    job, wait = eight_ranks(rng, rng.uniform(15, 120))
    seconds = watchdog + rng.uniform(20, 60) if watchdog else rng.uniform(1500, 7200)
    job.phases.append(wait._replace(seconds=seconds, cores=rng.choice([7, 8])))  # rank 0 sleeps, or loops
    return replace(job, exit_code=1 if watchdog else 143, timed_out=not watchdog)


def bursts(rng: Random) -> Job:
    """Says that the GPU waits for the host between bursts, and does not advise a larger batch."""
    card, gpus, idle = rng.choice(NVIDIA), rng.choice([1, 2, 4, 8]), rng.uniform(0.62, 0.89)
    held, burst = [card.gib * rng.uniform(0.15, 0.8)] * gpus, rng.uniform(1, 12)
    # Between bursts a process computes on a core or more, or it mostly waits for files or a server.
    cores, read = rng.choice([rng.uniform(0.15, 0.6), 1, 1, rng.uniform(1.5, 3)]), 10 ** rng.uniform(4, 7.3)

    def rhythm() -> Iterator[float]:
        while True:
            yield from [0.0] * round(burst * idle / (1 - idle) * rng.uniform(0.5, 1.5))
            yield from [rng.uniform(92, 100)] * round(burst * rng.uniform(0.5, 1.5))

    together = rng.choice([1, 1, 1, gpus])  # most often each GPU has a process that keeps its own time
    phases = []
    for levels in islice(zip(*(rhythm() for _ in range(gpus // together))), round(60 * rng.uniform(25, 150))):
        busy = levels * together
        waiting = busy.count(0)
        phases.append(Phase(1, waiting * cores + gpus - waiting, busy, held, waiting * read))
    return Job(phases, 4 * gpus, card, processes=gpus)


def sawtooth_memory(rng: Random) -> Job:
    """No leak: GPU memory is given back after every peak, though its floor creeps up by a GiB or three."""
    card, gpus = rng.choice([H100, H200, MI300X]), rng.choice([1, 1, 2, 4])
    job = training(rng, card, gpus, rng.uniform(25, 150), rng.uniform(75, 97), 0.1)
    floor, creep, period = rng.uniform(4.5, 6), rng.uniform(1.5, 3.5), rng.randint(3, 18)
    high, noise, peak = max(round(period * rng.uniform(0.15, 0.45)), 1), rng.uniform(0.05, 0.4), 0.0
    for n, phase in enumerate(job.phases):
        peak = peak if n % period else min(rng.uniform(45, 90), 0.93 * card.gib)
        gib = floor + creep * n / len(job.phases) + rng.gauss(0, noise) if n % period >= high else peak
        job.phases[n] = phase._replace(gib=[gib] * gpus)
    return job


def true_leak(rng: Random) -> Job:
    """Names the leak: GPU memory climbs slowly and noisily, and never levels off."""
    card, gpus, full = rng.choice(NVIDIA), rng.choice([1, 1, 2, 4]), rng.uniform(0.15, 0.4)
    job = training(rng, card, gpus, rng.uniform(45, 300), rng.uniform(80, 98), full)
    rate, noise = card.gib * rng.uniform(0.15, 0.45) / len(job.phases), card.gib * rng.uniform(0.004, 0.025)
    leaked = 0.0
    for n, phase in enumerate(job.phases):
        leaked += rng.expovariate(1 / rate)
        job.phases[n] = phase._replace(gib=[gib + leaked + rng.gauss(0, noise) for gib in phase.gib])
    return job


def short_parallel_phase(rng: Random) -> Job:
    """Names the long serial part, and advises fewer cores only if it says how much longer that takes."""
    cores, seconds = rng.choice([64, 96, 128, 192, 256]), 60 * rng.uniform(25, 120)
    parallel, before = seconds * rng.uniform(0.025, 0.06), rng.uniform(0.15, 0.85)
    phases = [
        Phase((seconds - parallel) * before, 1, read=rng.uniform(1e5, 2e7)),
        Phase(parallel, cores * rng.uniform(0.92, 0.99)),
        Phase((seconds - parallel) * (1 - before), 1, write=rng.uniform(1e4, 5e6)),
    ]
    return Job(phases, cores)


def model_split(rng: Random) -> Job:
    """Says that the GPUs take turns, so that only one works at a time."""
    card, gpus, turn = rng.choice(NVIDIA), rng.choice([2, 4, 4, 8]), rng.uniform(1.5, 12)
    full, level = rng.uniform(0.55, 0.85), rng.uniform(85, 100)
    held = [card.gib * (full + rng.uniform(-0.08, 0.08)) for _ in range(gpus)]
    phases = [
        Phase(turn * rng.uniform(0.7, 1.3), 1.05, [level * (g == n % gpus) for g in range(gpus)], held)
        for n in range(round(60 * rng.uniform(25, 150) / turn))
    ]
    return Job(phases, max(gpus, 4), card)


def model_loaded_idle(rng: Random) -> Job:
    """Says that the model is on the GPU but is given no work, and does not advise moving it there."""
    card, gpus = rng.choice(NVIDIA), rng.choice([1, 1, 2, 4])
    held = [card.gib * rng.uniform(0.25, 0.9)] * gpus
    # A server without requests, or work that stays on the CPU.
    cores = rng.choice([rng.uniform(0.01, 0.04), 1, rng.uniform(2, 3.8)])
    return Job([Phase(60 * rng.uniform(20, 180), cores, [0] * gpus, held)], 4 * gpus, card, processes=gpus)


def mi300x_idle(rng: Random) -> Job:
    """Names the unused MI300X cards, although each draws about 190 W, and spares those that work."""
    gpus = rng.choice([2, 4, 8])
    used = rng.randint(1, gpus // 2)
    job = training(rng, MI300X, used, rng.uniform(25, 180), rng.uniform(88, 99), rng.uniform(0.3, 0.8))
    spare = [0] * (gpus - used)
    job.phases = [
        phase._replace(busy=[*phase.busy, *spare], gib=[*phase.gib, *spare]) for phase in job.phases
    ]
    return job


SHAPES: dict[str, Callable[[Random], Job]] = {
    shape.__name__.replace("_", "-"): shape
    for shape in (
        *(gpu_full, gpu_full_healthy, rank0_checkpoint, real_hang, bursts, sawtooth_memory, true_leak),
        *(short_parallel_phase, model_split, model_loaded_idle, mi300x_idle, healthy_training, healthy_mpi),
    )
}


def each_second(job: Job, rng: Random) -> list[Phase]:
    """The phase of every second: imports, loading, the job's own phases, and the moment after it has gone."""
    first, none = job.phases[0], [0] * len(job.phases[0].busy)
    imports = Phase(rng.uniform(10, 45), rng.uniform(0.3, 0.9) * job.processes, none, none, read=8e6)
    step = rng.uniform(3, 15)
    loading = [
        Phase(step, job.processes, none, [gib * n / 5 for gib in first.gib], read=2e8) for n in (1, 2, 3, 4)
    ]
    timeline: list[Phase] = []
    for phase in (imports, *loading, *job.phases):
        timeline += [phase] * int(phase.seconds + rng.random())
    return [*timeline, Phase(1, 0, none, none)]


def gpu_sample(
    job: Job, g: int, past: list[Phase], load: float, noise: float, rng: Random
) -> dict[str, float]:
    """One card's readings. `load` is how hard its kernels drive it, from 0 to 1."""
    card, now, busy = job.card, past[-1], past[-1].busy[g]
    if busy and not now.spinning:
        dip = rng.uniform(0.3, 0.9) if rng.random() < 0.02 else 1
        busy = min(max(round(busy * dip + rng.gauss(0, noise)), 0), 100)
    work = 0 if now.spinning else busy / 100
    mean_work = fmean(0 if phase.spinning else phase.busy[g] / 100 for phase in past) * rng.gauss(1, 0.03)
    watts = card.awake_watts if now.gib[g] else card.idle_watts
    watts += (load * card.cap_watts - watts) * work + (30 if now.spinning and busy else 0)
    used, amd = (now.gib[g] + 0.28 * (card is MI300X)) * GIB // 2**21 * 2**21, card is MI300X
    api, link = ("rocm", "xgmi") if amd else ("nvml", "nvlink")
    values = {
        "version_info": 1,
        "utilization_percentage": busy,
        "vram_used_bytes": used,
        "vram_total_bytes": round(card.gib * GIB),
        "vram_used_percentage": 100 * used / (card.gib * GIB),
        "vram_busy_percentage": round(55 * load * work * rng.gauss(1, 0.08)),
        "average_socket_power_watts": min(watts * rng.gauss(1, 0.015 + 0.03 * work), 1.01 * card.cap_watts),
        "power_cap_watts": card.cap_watts,
        "temperature_celsius": round(28 + 45 * watts / card.cap_watts),
        "throttled_ratio": 0,
        "ecc_errors_total": 0,
    }
    if job.processes > 1 and card is not L40S:
        traffic = 4e6 * mean_work * len(past)
        values |= {f"{link}_total_read_kilobytes": traffic, f"{link}_total_write_kilobytes": traffic}
    if now.gib[g]:
        values["process_vram_bytes"] = used
    labels = {
        "version_info": f',held="allocation",type="{card.model}"',
        "temperature_celsius": ',location="gpu"',
        "throttled_ratio": ',reason="any"',
        "ecc_errors_total": ',kind="uncorrected"',
        "process_vram_bytes": f',pid="{5000 + g % job.processes}"',
    }
    row = {f'{api}_{name}{{card="{g}"{labels.get(name, "")}}}': value for name, value in values.items()}
    for way, quiet, working in () if amd else (("rx", 4e6, 2e8), ("tx", 8e5, 3e7)):
        rate = (quiet + working * work) * rng.uniform(0.6, 1.4)
        row[f'nvml_pcie_bytes_per_second{{card="{g}",direction="{way}"}}'] = rate
    counters = {"SM_UTIL": 95, "SM_OCCUPANCY": 45, "ANY_TENSOR_UTIL": 40, "FP32_UTIL": 4, "DRAM_BW_UTIL": 45}
    for name, top in counters.items() if card.has_counters else ():
        spin = rng.uniform(0.7, 0.8) if name == "SM_UTIL" and now.spinning and busy else 0
        row[f'omnistat_hardware_counter{{card="{g}",name="{name}",source="gpm"}}'] = (
            top * load * mean_work + spin
        )
    return row


def samples(
    job: Job, timeline: list[Phase], start_ms: int, interval: int, gib: int, rng: Random
) -> Iterator[Row]:
    """One node's rows. It has `gib` of memory."""
    gpus, totals = len(timeline[0].busy), defaultdict[str, float](float)
    load, noise, memory = rng.uniform(0.7, 0.95), rng.uniform(1, 5), gib * GIB * rng.uniform(0.4, 0.7)
    last, end = -1, len(timeline) - 1
    yield start_ms, {"omnistat_collector_started": 1}
    for second in [*range(0, end, interval), end]:
        past, last = timeline[last + 1 : second + 1], second
        cores = min(fmean(phase.cores for phase in past) * rng.gauss(1, 0.02), job.cores)
        row: dict[str, float] = {
            f'omnistat_info{{interval_secs="{interval}",mode="user",schema="1.0"}}': 1,
            f'rmsjob_info{{batchflag="1",nodes="{job.nodes}",partition="batch",type="slurm"}}': 1,
            "omnistat_host_cpu_num_logical_cores": max(job.cores, 64),
            "omnistat_host_cpu_num_physical_cores": max(job.cores, 64),
            "omnistat_host_mem_total_bytes": 1024 * GIB,
            "omnistat_job_cpu_cores_allocated": job.cores,
            "omnistat_job_cpu_cores_allowed": job.cores,
            "omnistat_job_memory_allocated_bytes": gib * GIB,
            "omnistat_job_cpu_cores": cores,
            "omnistat_job_runnable_processes": round(cores),
            "omnistat_job_cpu_wait_ratio": rng.uniform(0, 0.02),
            'omnistat_job_memory_bytes{method="cgroup"}': memory * min((second + 1) / 60, 1),
            'omnistat_job_cpu_seconds_total{method="cgroup"}': cores * len(past),
            "omnistat_job_read_bytes_total": sum(phase.read for phase in past) * rng.uniform(0.6, 1.4),
            "omnistat_job_written_bytes_total": sum(phase.write for phase in past) * rng.uniform(0.6, 1.4),
        }
        memory *= 1 if past[-1].spinning else rng.gauss(1, 0.0005)
        for way in ("rx", "tx") if job.nodes > 1 else ():
            row[f'omnistat_network_{way}_bytes{{device_class="infiniband",interface="mlx5_0"}}'] = (
                3e7 * cores * len(past)
            )
        if gpus:
            row["rocm_num_gpus" if job.card is MI300X else "nvml_num_gpus"] = gpus
        for g in range(gpus):
            row |= gpu_sample(job, g, past, load, noise, rng)
        for name in filter(TOTALS.search, row):
            row[name] = totals[name] = totals[name] + row[name]
        yield start_ms + 1000 * second, row
    share = totals['omnistat_job_cpu_seconds_total{method="cgroup"}'] / job.processes
    names = (f'{{command="{job.program}",pid="{5000 + p}",started="100.0"}}' for p in range(job.processes))
    yield start_ms + 1000 * end, {f"omnistat_process_cpu_seconds_total{name}": share for name in names}
    yield start_ms + 1000 * end, {"omnistat_collector_stopped": 1}


def journal(rows: Iterator[Row], labels: dict[str, str], writer: int) -> Iterator[bytes]:
    """A block for each run of rows that have the same series."""
    stamp = 0
    for series, group in groupby(rows, key=lambda row: list(row[1])):
        times, readings = zip(*group)
        values = [value for reading in readings for value in reading.values()]
        head = json.dumps({"labels": labels, "tables": [[series, len(times)]]}).encode()
        payload = zlib.compress(head + b"\n" + struct.pack(f"<{len(times)}q{len(values)}d", *times, *values))
        stamp = max(times[-1], stamp + 1)
        block = struct.pack("<BQQI", 1, writer, stamp, len(payload)) + payload
        yield b"\x89OLJ" + struct.pack("<I", zlib.crc32(block)) + block


def write(name: str, data: Path, seed: int) -> Path:
    """Write one job, and return its folder."""
    rng = Random(f"{name} {seed}")
    job = SHAPES[name](rng)
    timeline, interval = each_second(job, rng), rng.choice([5, 10, 15, 20, 30])
    seconds, gib = len(timeline) - 1, min(job.cores * rng.choice([2, 4, 8]), 960)
    job_id, start_ms = str(rng.randrange(10**5, 10**7)), 1000 * (1_767_225_600 + rng.randrange(10**7))
    held = {
        "cores": job.cores,
        "memory_bytes": gib * GIB,
        "gpus": [str(g) for g in range(len(timeline[0].busy))],
    }
    nodes = {f"node{n + 1}": held for n in range(job.nodes)}
    facts = {
        "format": 1,
        "id": job_id,
        "user": "someone",
        "scheduler": "slurm",
        "nodes": nodes,
        "interval_seconds": interval,
        "launched_ms": start_ms,
        "start_ms": start_ms,
        "end_ms": start_ms + 1000 * seconds,
        "state": "finished",
        "exit_code": job.exit_code,
        "time_limit_seconds": 1800 * math.ceil(seconds * rng.uniform(1.2, 2.5) / 1800),
    }
    if job.timed_out:
        facts |= {"time_limit_seconds": seconds // 60 * 60, "ending": "time-limit", "signal": "SIGTERM"}
        facts["signal_ms"] = facts["end_ms"]
    folder = data / job_id
    (folder / "journal").mkdir(parents=True)
    (folder / "job.json").write_text(json.dumps(facts, indent=1) + "\n")
    for node in nodes:
        writer, labels = rng.getrandbits(48), {"instance": node, "jobid": job_id, "user": "someone"}
        blocks = journal(samples(job, timeline, start_ms, interval, gib, rng), labels, writer)
        (folder / "journal" / f"{node}.{writer:012x}.journal").write_bytes(b"".join(blocks))
    return folder
