"""CPU, memory, samples stored and bytes on disk, over a whole job with 4 GPUs."""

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
from benchmarks.table import amount, bounded, compared, row, verdict

_GPU_SAMPLES = 'rocm_utilization_percentage{card="0"}'
_EXPORTER_PORT = 9100
_EXPORTER_COLLECTORS = ("cpu", "meminfo", "netdev", "diskstats", "loadavg")


class Costs(NamedTuple):
    """Each pair is for an ordinary node and for the first."""

    start_ms: tuple = (None, None)
    sample_ms: tuple = (None, None)
    peak_mib: tuple = (None, None)
    stored_percent: float | None = None


def _costs(bench, monitor, interval):
    seconds = bench.size(120 if interval >= 1 else 30, 3)  # a whole number of scrapes
    with monitor.collecting(interval):
        groups, peaks = (monitor.ordinary_node(), monitor.first_node()), (0, 0)
        start, before = time.time(), [cpu_seconds(pids) for pids in groups]
        while time.time() < start + seconds:
            time.sleep(3)
            peaks = [max(peak, pss_mib(pids, "Pss_Anon")) for peak, pids in zip(peaks, groups)]
        end, after = time.time(), [cpu_seconds(pids) for pids in groups]
    samples = stored(monitor, _GPU_SAMPLES, start, end)
    assert samples, f"no GPU sample was stored{monitor.tool.logs()}"
    return Costs(
        [1000 * each for each in before],
        [1000 * (now - then) / samples for now, then in zip(after, before)],
        peaks,
        min(100 * samples * interval / (end - start), 100),
    )


def _omnistat_costs(bench, interval):
    if not (omnistat := bench.omnistat(gpus=4)):
        return Costs()
    with omnistat.serving():
        return _costs(bench, omnistat, interval)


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
        ours, theirs = _costs(bench, Ours(tool), interval), _omnistat_costs(bench, interval)
        cpu = f"CPU a sample at {label} with the extras off"
        for at, (node, ratio, mib) in enumerate((("ordinary node", "1/10", 40), ("first node", "1/5", 65))):
            target = ratio if interval == 1 or at == 0 else None
            yield compared(f"{cpu}, {node}", "ms", ours.sample_ms[at], theirs.sample_ms[at], target)
            peer = f"Omnistat {amount(theirs.peak_mib[at], 'MiB')}" if theirs.peak_mib[at] else ""
            yield bounded(f"Anonymous memory at {label}, {node}", "MiB", ours.peak_mib[at], mib, peer)
            if interval == 1:
                yield compared(f"CPU to start, {node}", "ms", ours.start_ms[at], theirs.start_ms[at])
        if interval < 1:
            peer = f"Omnistat {theirs.stored_percent:.1f} %" if theirs.stored_percent else ""
            share, met = f"{ours.stored_percent:.1f} %", verdict(ours.stored_percent >= 99)
            yield row(f"Samples stored at {label}", share, peer, target="99 % or more", result=met)
        elif bench.options.node_exporter:
            name = f"{cpu}, ordinary node, against a scrape"
            yield compared(name, "ms", ours.sample_ms[0], _node_exporter_ms(bench), "1/2", "node_exporter")
        else:
            yield "Left out: node_exporter. Install prometheus-node-exporter, or give --node-exporter."
        yield _disk_row(tool, label)
    yield (
        "An ordinary node runs the collector and the vendor's child. The first also runs `run`, the "
        "supervisor and VictoriaMetrics; Omnistat's adds its VictoriaMetrics. Both figures come from one "
        "first node with no scheduler. CPU a sample counts from the moment the application starts, and "
        "memory is the highest seen."
    )
    yield (
        "Our CPU includes the journal, the scrapes and their ingestion. Omnistat's leaves out its push, due "
        "every 5 minutes, so its server is idle. node_exporter reads no GPU and stores nothing."
    )
