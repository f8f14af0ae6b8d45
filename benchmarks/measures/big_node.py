"""A collector's sampling on a made-up node of 256 cores, 2,000 processes and 8 GPUs."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.meters import cpu_seconds
from benchmarks.table import compared
from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.process import Clock
from omnistat_lite.sources.base import Context

_CORES = 256
_PROCESSES = 2000
_ROOT_PID = 100_000  # the job's script, with a rank for each core beneath it


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _make_up(proc, sys):
    real = Path("/proc")
    (proc / "net").mkdir(parents=True)
    for name in ("meminfo", "loadavg", "diskstats", "net/dev"):
        shutil.copyfile(real / name, proc / name)
    total, one, *rest = (real / "stat").read_text().splitlines(keepends=True)
    cores = [one.replace("cpu0", f"cpu{core}") for core in range(_CORES)]
    _write(proc / "stat", "".join([total, *cores, *(line for line in rest if not line.startswith("cpu"))]))
    for core in range(_CORES):
        _write(sys / f"devices/system/cpu/cpu{core}/topology/thread_siblings_list", f"{core}\n")
    files = {
        name: (real / "self" / name).read_text()
        for name in ("status", "statm", "io", "cgroup", "smaps_rollup")
    }
    later_fields = (real / "self/stat").read_text().rpartition(")")[2].split(None, 2)[2]
    for pid in range(_ROOT_PID, _ROOT_PID + _PROCESSES):
        parent = _ROOT_PID if _ROOT_PID < pid <= _ROOT_PID + _CORES else 1
        own = {"stat": f"{pid} (solver) R {parent} {later_fields}", "cmdline": "solver\0", "environ": "A=1\0"}
        for name, text in {**files, **own}.items():
            _write(proc / str(pid) / name, text)
    (proc / "self").symlink_to(str(_ROOT_PID))


def _sample_for(collector, seconds):
    """The number of samples, and the names of their series."""
    ticks, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(max(collector.seconds_to_tick(), 0))
        ticks += collector.sample_if_due("busy")
    return ticks, {name for tables in collector.recorder.take() for table in tables for name in table.series}


def measure(bench):
    tool = bench.tool(gpus=8)
    subprocess.run(["mount", "--types=tmpfs", "tmpfs", tool.folder], check=True)  # in memory, as /proc is
    proc, sys = tool.folder / "proc", tool.folder / "sys"
    _make_up(proc, sys)
    job = Job("1", "ada", "local", {"big": Allocation(cores=_CORES)})
    clock = Clock()
    context = Context(
        node="big", job=job, environ=tool.environ, proc=proc, sys=sys, clock=clock, root_pid=_ROOT_PID
    )
    collector = Collector(context, 1, clock)
    collector.start()
    _sample_for(collector, bench.size(4, 1))
    pids = [os.getpid(), *tool.processes()]
    before = cpu_seconds(pids)
    ticks, series = _sample_for(collector, bench.size(9.5, 2))
    spent = cpu_seconds(pids) - before
    collector.stop("busy")
    for wanted in (metrics.JOB_CPU_SECONDS.name, metrics.GPU["amd"].utilization.series(card=7)):
        assert any(name.startswith(wanted) for name in series), f"{wanted} was not sampled"
    yield compared(
        f"CPU a sample at 1 s, {_CORES} cores, {_PROCESSES:,} processes, 8 GPUs", "ms", 1000 * spent / ticks
    )
    yield (
        f"On the big node {_CORES} processes are the job's. It is sampling alone, with no journal or "
        "scrape, from plain files: a real /proc costs the kernel more to write out."
    )
