"""Copies one of Omnistat's jobs into a server: its series with its id, and ours that follow from them."""

from __future__ import annotations

import bisect
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from omnistat_lite import metrics
from omnistat_lite.metrics import Metric
from omnistat_lite.store.client import Client, Samples
from omnistat_lite.store.fill import Progress, await_visible
from omnistat_lite.store.omnistat.database import numbers
from omnistat_lite.store.omnistat.jobs import OmnistatRecording, Stay, node_name

_AMD = metrics.GPU["amd"]
_ANNOTATIONS = metrics.JOB_ANNOTATIONS.name
_RAS = re.compile(r"rocm_ras_\w+_(correct|uncorrect)able_count")
_ENERGY_PARTS = {
    metrics.VENDOR[f"{prefix}energy"].name: part
    for prefix, part in (("", "node"), ("cpu_", "cpu"), ("memory_", "memory"))
}
_NEEDED = {
    _ANNOTATIONS,
    *(each.name for each in (metrics.JOB_INFO, metrics.HEARTBEAT, _AMD.info, _AMD.utilization, _AMD.power)),
    *(each.name for each in (_AMD.memory_total, _AMD.memory_used_percent)),
}
_SAMPLES_PER_LINE = 50_000
_REQUEST_CHARACTERS = 4 << 20

Kept = dict[str, list[Samples]]


def copy_job(
    target: Client, recordings: Sequence[OmnistatRecording], progress: Progress | None = None
) -> None:
    stays = [(each, stay) for each in recordings for stay in each.stays]
    lines: list[str] = []
    size = 0
    for done, (recording, stay) in enumerate(stays, 1):
        job = recording.job
        shared = {
            "jobid": metrics.clean_label(job.id),
            "instance": metrics.clean_label(node_name(stay.instance)),
        }
        for labels, times, values in _node_series(recording, stay):
            for first in range(0, len(times), _SAMPLES_PER_LINE):
                part = slice(first, first + _SAMPLES_PER_LINE)
                metric = {"user": job.user, **labels, **shared}
                lines.append(
                    json.dumps({"metric": metric, "values": values[part], "timestamps": times[part]})
                )
                size += len(lines[-1])
                if size > _REQUEST_CHARACTERS:
                    target.import_lines(lines)
                    lines, size = [], 0
        if progress:
            progress(done, len(stays))
    target.import_lines(lines)
    stamp = recordings[0].job.start_ms
    target.import_text(f"{metrics.RECEIPT.series(segment=0)} 0 {stamp}\n")
    await_visible(target, {0: stamp})


def _node_series(recording: OmnistatRecording, stay: Stay) -> Iterator[Samples]:
    source, job, fom = recording.source, recording.job, metrics.FOM.name
    here = f"instance={metrics.quote(stay.instance)}"
    kept: Kept = defaultdict(list)
    errors: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for samples in numbers(source, f'{here},__name__!="{fom}"', stay.start_ms, stay.end_ms):
        labels, times, values = samples
        name = labels.get("__name__", "")
        if labels.get("jobid", "" if name == metrics.JOB_INFO.name else job.id) != job.id:
            continue
        if name in _NEEDED:
            kept[name].append(samples)
        if name != _AMD.info.name:
            yield samples
        if name in _ENERGY_PARTS:
            yield _made(metrics.ENERGY, times, values, part=_ENERGY_PARTS[name], source="cray")
        elif ras := _RAS.fullmatch(name):
            errors[labels.get("card", ""), f"{ras[1]}ed"].update(dict(zip(times, map(int, values))))
    for (card, kind), counts in errors.items():
        yield _made(_AMD.ecc_errors, list(counts), list(counts.values()), card=card, kind=kind)
    ticks = sorted({time_ms for each in kept[metrics.JOB_INFO.name] for time_ms in each.times})
    if not kept[metrics.HEARTBEAT.name]:  # older versions have none
        yield _made(metrics.HEARTBEAT, ticks, [1] * len(ticks))
    yield from _gpus(kept)
    yield from _steps(kept[metrics.JOB_INFO.name], ticks)
    yield from _phases(kept[_ANNOTATIONS], ticks)
    # Omnistat takes no sample at the stop, so a job's final figures of merit come after its last one.
    until = min(stay.end_ms + round(max(2500 * job.interval_seconds, 1000)), stay.next_job_ms - 1)
    for labels, times, values in numbers(source, f'{here},__name__="{fom}"', stay.start_ms, until):
        yield Samples(labels, [min(t, stay.end_ms - len(times) + i) for i, t in enumerate(times, 1)], values)


def _made(metric: Metric, times: Sequence[int], values: Sequence[float], /, **labels: str) -> Samples:
    return Samples({**labels, "__name__": metric.name}, list(times), list(values))


def _gpus(kept: Kept) -> Iterator[Samples]:
    def by_card(metric: Metric) -> dict[str, Samples]:
        return {each.labels["card"]: each for each in kept[metric.name] if "card" in each.labels}

    infos, totals = by_card(_AMD.info), by_card(_AMD.memory_total)
    # Omnistat gives the second die of an MI250 as 0 W. The first one's reading covers both.
    unpowered = {card for card, each in by_card(_AMD.power).items() if not any(each.values)}
    for card, (_, times, _) in {**by_card(_AMD.utilization), **infos}.items():
        labels = {**(infos[card].labels if card in infos else {}), "card": card, "held": "unknown"}
        if card in unpowered:
            labels["power"] = "elsewhere"
        elif card.isdecimal() and str(int(card) + 1) in unpowered:
            labels["power"] = "shared"
        yield _made(_AMD.info, times, [1] * len(times), **labels)
    for labels, times, percents in kept[_AMD.memory_used_percent.name]:
        if total := totals.get(labels.get("card", "")):
            fitted = max(total.values)
            used = [round(percent / 100 * fitted) for percent in percents]
            yield _made(_AMD.memory_used, times, used, card=labels["card"])


def _reach(first_ms: int, last_ms: int, ticks: list[int]) -> tuple[int, int]:
    """The span out to half-way to the samples before and after, in which a report takes these to hold."""
    before = ticks[max(bisect.bisect_left(ticks, first_ms) - 1, 0)]
    after = ticks[min(bisect.bisect_right(ticks, last_ms), len(ticks) - 1)]
    return (before + first_ms + 1) // 2, (last_ms + after) // 2


def _steps(infos: list[Samples], ticks: list[int]) -> Iterator[Samples]:
    for labels, times, _ in infos:
        if (step := labels.get("jobstep", "-1")) != "-1":
            start, end = _reach(times[0], times[-1], ticks)
            yield _made(metrics.STEP_START, times[:1], [start], step=step)
            yield _made(metrics.STEP_END, times[-1:], [end], step=step)


def _phases(annotations: list[Samples], ticks: list[int]) -> Iterator[Samples]:
    """The marks of phases, from annotations.

    While one lasts its value is the time it began, and then once 0.
    """
    for labels, times, values in annotations:
        same = itertools.groupby(zip(times, values), key=lambda sample: sample[1])
        rounds = [[time_ms for time_ms, _ in samples] for began, samples in same if began]
        edges = zip(*(_reach(each[0], each[-1], ticks) for each in rounds))
        for metric, when in zip((metrics.PHASE_BEGIN, metrics.PHASE_END), edges):
            yield _made(metric, when, range(1, len(when) + 1), name=labels.get("marker", ""))
