"""The rules. Each returns what it found, or None if all is well, or raises NotChecked with the reason."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.rules import (
    balance,
    cpu_use,
    endings,
    gaps,
    gpu_units,
    gpu_use,
    hardware,
    idle,
    memory,
    mpi,
    requests,
    traced,
    waits,
)


class Rule(NamedTuple):
    """A rule's name, its topic in plain words, and the function that checks it."""

    name: str
    topic: str  # what the verdict calls it
    check: Callable[[Evidence], Found | None]
    cites: str = ""  # the tally of `Code` from which its finding names the hottest line


# Causes come before their symptoms: what one rule explains is hidden from those below it.
RULES = [
    Rule("job-failed", "how it ended", endings.job_failed),
    Rule("diverged", "figures of merit", endings.diverged),
    Rule("data-gap", "gaps in the data", gaps.data_gap),
    Rule("ecc-errors", "ECC errors", hardware.ecc_errors),
    Rule("idle-node", "idle nodes", idle.idle_node),
    Rule("idle-gpu", "GPU use", idle.idle_gpu),
    Rule("idle-start", "stalls", waits.idle_start, "start"),
    Rule("stall", "stalls", waits.stall),
    Rule("time-limit", "how it ended", endings.time_limit),
    Rule("throttled", "throttling", hardware.throttled),
    Rule("bad-binding", "binding", cpu_use.bad_binding),
    Rule("straggler", "waits in MPI", mpi.straggler),
    Rule("mpi-wait", "waits in MPI", mpi.mpi_wait),
    Rule("transfer-bound", "copies", gpu_use.transfer_bound, "steady"),
    Rule("launch-bound", "gaps between kernels", traced.launch_bound, "steady"),
    Rule("starved-gpu", "GPU use", gpu_use.starved_gpu, "idling"),
    Rule("imbalance", "balance", balance.imbalance),
    Rule("low-gpu-use", "GPU use", gpu_use.low_gpu_use, "idling"),
    Rule("busy-but-empty", "SM and tensor use", gpu_units.busy_but_empty),
    Rule("tensor-cores-unused", "SM and tensor use", gpu_units.tensor_cores_unused),
    Rule("serial-code", "CPU use", cpu_use.serial_code, "steady"),
    Rule("cpu-contention", "waits for a core", cpu_use.cpu_contention),
    Rule("low-cpu-use", "CPU use", cpu_use.low_cpu_use, "steady"),
    Rule("memory-growth", "memory growth", memory.memory_growth),
    Rule("gpu-memory-growth", "GPU memory", memory.gpu_memory_growth),
    Rule("memory-limit", "running out of memory", memory.memory_limit),
    Rule("memory-request", "requests", requests.memory_request),
    Rule("time-request", "requests", requests.time_request),
    Rule("cpu-request", "requests", requests.cpu_request),
]
