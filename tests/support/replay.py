"""Plays a recorded job to the watchdog, which sees at each round only what had happened by then."""

from dataclasses import replace

import numpy as np

from omnistat_lite import metrics
from omnistat_lite.config.settings import Settings
from omnistat_lite.store.reader import Selector, Series
from omnistat_lite.watchdog.judging import judge, wait_seconds
from omnistat_lite.watchdog.ledger import Ledger
from support.in_memory import MemoryReader


def _between(series, first_ms, last_ms):
    """A figure that a generated job stores only once is there all along, as a collector would repeat it."""
    for labels, times, values in series:
        if len(times) <= 2 and values[0] == values[-1] and "_total" not in labels["__name__"][-6:]:
            is_event = labels["__name__"].startswith(("omnistat_collector", "omnistat_phase", "omnistat_fom"))
            if not is_event and labels["__name__"] != metrics.GAP.name:
                times = times * 0 + last_ms
                yield Series(labels, times[:1], values[:1])
                continue
        start, end = times.searchsorted([first_ms, last_ms], "right")
        if start < end:
            yield Series(labels, times[start:end], values[start:end])


def _scans(series):
    """What a collector without stacks would have added to a recording that has no signs of life."""
    added = []
    for node in {each.labels["instance"] for each in series}:
        own = {each.labels["__name__"]: each for each in series if each.labels["instance"] == node}
        if metrics.LIFE_SIGNS.name in own:
            continue
        _, times, cpu = own[metrics.JOB_CPU_SECONDS.name]
        moved = sum(np.interp(times, *own[each.name][1:]) for each in (metrics.JOB_READ, metrics.JOB_WRITTEN))
        has_gpus = any(each.utilization.name in own for each in metrics.GPU.values())
        computing, maybe_spinning = (0 * cpu, cpu) if has_gpus else (cpu, 0 * cpu)
        for metric, labels, values in (
            (metrics.LIFE_SIGNS, {"sign": metrics.CPU_SIGN}, computing),
            (metrics.LIFE_SIGNS, {"sign": metrics.BYTES_SIGN}, moved),
            (metrics.SPIN_SECONDS, {"seen": "no"}, maybe_spinning),
        ):
            added.append(Series({"__name__": metric.name, "instance": node, **labels}, times, values))
    return added


def replay(reader, job, warn_after=600, profiles=None, messages=None):
    """Each event's seconds into the job, kind and rule. The job is to be ended if it stalls.

    The list `messages` gets the message of each event's finding.
    """
    series = list(reader.read(Selector(job.id, list(metrics.CATALOGUE.values()))))
    series += _scans(series)
    settings, end_ms = Settings(warn_after=warn_after), job.end_ms
    job = replace(job, state="running", end_ms=None, exit_code=None, ending=None)
    ledger, events = Ledger(1000 * wait_seconds(settings, job)), []
    now_ms = job.start_ms + round(ledger.wait_ms)
    while now_ms < end_ms and not any(kind == "stopped" for _, kind, _ in events):
        first_ms = ledger.first_ms(now_ms)
        so_far = MemoryReader(_between(series, first_ms - 2000 * job.interval_seconds, now_ms))
        for kind, current in ledger.take(
            judge(so_far, profiles, job, settings, first_ms, now_ms), now_ms, True
        ):
            if messages is not None:
                messages.append(current.finding.message)
            events.append(((now_ms - job.start_ms) / 1000, kind, current.finding.rule))
        now_ms = round(ledger.next_ms(now_ms)) + 1
    return events
