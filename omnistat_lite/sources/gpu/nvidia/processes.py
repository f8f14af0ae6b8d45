"""What each process does on one NVIDIA GPU or MIG slice."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pynvml

from omnistat_lite.sources.base import Unavailable
from omnistat_lite.sources.gpu.device import GpuProcess
from omnistat_lite.sources.gpu.nvidia.calls import TOO_MANY_BYTES, ask, call, measured, percent

USE_SECONDS = 30  # asking for the use by process costs as much as 70 other calls
_HIGHEST_PID = 2**22
_SAMPLE_PERIOD_US = 10**6  # the driver's longest; a shorter look back could find no sample of a busy process


class Processes:
    """The processes on one NVIDIA GPU or slice."""

    def __init__(self, in_job: bool) -> None:
        """Outside a job, the processes that only draw are listed too."""
        self._with_graphics = not in_job
        self._use_seconds = USE_SECONDS if in_job else 0
        self._use_due = self._clients_due = 0.0
        self._has_clients = False
        self._listed: set[int] = set()
        self._began_us = self._asked_us = _now_us()
        self._seen_active: set[int] = set()
        self._accounted: set[int] = set()  # running when last seen, so their final records are awaited
        self._settled: set[int] = set()  # ended, and given or passed over

    def read(self, handle: object) -> list[GpuProcess]:
        running = _memory_by_pid(handle, self._with_graphics)
        # Clients of MPS have a list of their own. The others show only its server.
        if self._has_clients or running.keys() != self._listed or time.monotonic() >= self._clients_due:
            self._listed, self._clients_due = set(running), time.monotonic() + self._use_seconds / 3
            clients = _memory_of(ask("MPSComputeRunningProcesses_v3", handle) or ())
            self._has_clients = bool(clients)
            running.update(clients)
        use = {}
        if running and time.monotonic() >= self._use_due:
            use, self._use_due = self._use_by_pid(handle, set(running)), time.monotonic() + self._use_seconds
        found = {pid: GpuProcess(pid, amount, use.get(pid)) for pid, amount in running.items()}
        if ask("AccountingMode", handle) == pynvml.NVML_FEATURE_ENABLED:
            self._add_records(handle, found)
        return list(found.values())

    def _use_by_pid(self, handle: object, running: set[int]) -> dict[int, float]:
        now = _now_us()
        since, self._asked_us = min(self._asked_us, now - _SAMPLE_PERIOD_US), now
        try:
            samples = call("ProcessUtilization", handle, since)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                return {}
            samples = []
        values = defaultdict(list)
        for sample in samples:
            values[sample.pid].append(percent(sample.smUtil))
        # Only the active are listed, but some drivers list them under the host's pids. So silence means
        # 0 only for a process that has been listed before.
        use = dict.fromkeys(self._seen_active - values.keys(), 0.0)
        self._seen_active = (self._seen_active | values.keys()) & running
        for pid, its_values in values.items():
            if known := [value for value in its_values if value is not None]:
                use[pid] = sum(known) / len(known)
        return use

    def _add_records(self, handle: object, found: dict[int, GpuProcess]) -> None:
        # The driver keeps thousands of records, most of them from earlier jobs.
        pids = ask("AccountingPids", handle)
        if pids is None:
            return
        self._settled = self._settled.intersection(pids) - found.keys()  # pids are used again
        for pid in set(pids) - self._settled:
            if not (record := ask("AccountingStats", handle, pid)):
                continue
            lifetime = percent(record.gpuUtilization)
            if record.isRunning:
                self._accounted.add(pid)
                found[pid] = found.get(pid, GpuProcess(pid))._replace(lifetime_utilization_percent=lifetime)
            elif pid not in found:
                if pid in self._accounted or record.startTime >= self._began_us:
                    found[pid] = GpuProcess(
                        pid, measured(record.maxMemoryUsage, TOO_MANY_BYTES), None, lifetime
                    )
                self._accounted.discard(pid)
                self._settled.add(pid)


def _memory_by_pid(handle: object, with_graphics: bool) -> dict[int, float | None]:
    try:
        listed = call("ComputeRunningProcesses_v3", handle)
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML cannot list the GPU's processes ({error})") from error
    if with_graphics:  # one that also computes is in both lists, and counts once
        listed = [*(ask("GraphicsRunningProcesses_v3", handle) or ()), *listed]
    return _memory_of(listed)


def _memory_of(listed: Sequence[Any]) -> dict[int, float | None]:
    # Some 535 releases gave an entry another size, which garbles all after the first.
    if not all(0 < entry.pid <= _HIGHEST_PID for entry in listed):
        raise Unavailable("NVML's list of processes is garbled; nvidia-ml-py may not fit the driver")
    return {entry.pid: measured(entry.usedGpuMemory, TOO_MANY_BYTES) for entry in listed}


def _now_us() -> int:
    return time.time_ns() // 1000
