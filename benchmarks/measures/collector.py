"""CPU, memory, samples stored and bytes on disk, in steady state with 4 GPUs."""

from __future__ import annotations

import contextlib
import subprocess
import time
from typing import NamedTuple

import requests
from support.record import stored_count
from support.waiting import wait_for

from benchmarks.bench import Ours, stored
from benchmarks.meters import cpu_seconds, pss_mib
from benchmarks.omnistat import listens
from benchmarks.table import compared, row, verdict

_GPU_SAMPLES = 'rocm_utilization_percentage{card="0"}'
_EXPORTER_PORT = 9100
_EXPORTER_COLLECTORS = ("cpu", "meminfo", "netdev", "diskstats", "loadavg")


class Steady(NamedTuple):
    ordinary_ms: float | None = None
    first_ms: float | None = None
    ordinary_mib: float | None = None
    first_mib: float | None = None
    stored_percent: float | None = None


def _steady(bench, monitor, interval):
    seconds = bench.size(20 if interval >= 1 else 10, 3)  # a whole number of scrapes
    with monitor.collecting(interval):
        # We look at a job's processes more often in its first half minute, which a long job does not notice.
        time.sleep(bench.size(34 if interval >= 1 else 6, 1))
        groups = monitor.ordinary_node(), monitor.first_node()
        start, before = time.time(), [cpu_seconds(pids) for pids in groups]
        time.sleep(seconds)
        end, after = time.time(), [cpu_seconds(pids) for pids in groups]
        memory = [pss_mib(pids) for pids in groups]
    samples = stored(monitor, _GPU_SAMPLES, start, end)
    assert samples, f"no GPU sample was stored{monitor.tool.logs()}"
    cpu = [1000 * (now - then) / samples for now, then in zip(after, before)]
    return Steady(*cpu, *memory, min(100 * samples * interval / (end - start), 100))


def _omnistat_steady(bench, interval):
    if not (omnistat := bench.omnistat(gpus=4)):
        return Steady()
    with omnistat.serving():
        return _steady(bench, omnistat, interval)


def _node_exporter_ms(bench):
    flags = [f"--web.listen-address=127.0.0.1:{_EXPORTER_PORT}", "--web.disable-exporter-metrics"]
    flags += ["--collector.disable-defaults", *(f"--collector.{name}" for name in _EXPORTER_COLLECTORS)]
    with contextlib.ExitStack() as stack:
        exporter = stack.enter_context(
            subprocess.Popen([bench.options.node_exporter, *flags], stderr=subprocess.DEVNULL)
        )
        stack.callback(exporter.terminate)
        session = stack.enter_context(requests.Session())
        wait_for(lambda: listens(_EXPORTER_PORT), "node_exporter")
        spent = []
        for _ in range(bench.size(21, 3)):
            session.get(f"http://127.0.0.1:{_EXPORTER_PORT}/metrics", timeout=10).raise_for_status()
            time.sleep(0.25)  # a process that wakes from sleep pays more than one in a tight loop
            spent.append(cpu_seconds([exporter.pid]))
    return 1000 * (spent[-1] - spent[0]) / (len(spent) - 1)


def _disk_row(tool, label):
    size = sum(path.stat().st_size for path in tool.job_folder.glob("journal/*"))
    return compared(f"Journal on disk at {label}, a value", "bytes", size / stored_count(tool))


def measure(bench):
    for interval, label in ((1, "1 s"), (0.01, "10 ms")):
        tool = bench.tool(gpus=4)
        ours, theirs = _steady(bench, Ours(tool), interval), _omnistat_steady(bench, interval)
        cpu, memory = f"CPU a sample at {label}", f"Memory at {label}"
        yield compared(f"{cpu}, ordinary node", "ms", ours.ordinary_ms, theirs.ordinary_ms, "1/10")
        yield compared(f"{cpu}, first node", "ms", ours.first_ms, theirs.first_ms, "1/10")
        memory_target = "1.25" if interval == 1 else None
        yield compared(
            f"{memory}, ordinary node", "MiB", ours.ordinary_mib, theirs.ordinary_mib, memory_target
        )
        yield compared(f"{memory}, first node", "MiB", ours.first_mib, theirs.first_mib, memory_target)
        if interval < 1:
            peer = f"Omnistat {theirs.stored_percent:.1f} %" if theirs.stored_percent else ""
            share, met = f"{ours.stored_percent:.1f} %", verdict(ours.stored_percent >= 99)
            yield row(f"Samples stored at {label}", share, peer, target="99 % or more", result=met)
        elif bench.options.node_exporter:
            name = f"{cpu}, ordinary node, against a scrape"
            yield compared(name, "ms", ours.ordinary_ms, _node_exporter_ms(bench), "1/2", "node_exporter")
        else:
            yield "Left out: node_exporter. Install prometheus-node-exporter, or give --node-exporter."
        yield _disk_row(tool, label)
    yield (
        "An ordinary node runs the collector and the vendor's child. The first also runs `run`, the "
        "supervisor and VictoriaMetrics; Omnistat's adds its VictoriaMetrics. Memory is summed PSS. Both "
        "figures come from one first node, where the collector shares some pages with the others. At 1 s "
        "they are taken after the job's first 34 s, in which we look at its processes more often."
    )
    yield (
        "Our CPU includes the journal, the scrapes and their ingestion. Omnistat's leaves out its push, due "
        "every 5 minutes, so its server is idle. node_exporter reads no GPU and stores nothing."
    )
