"""A job's facts as its journals tell them, for a folder whose job.json is missing or damaged."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.journal.block import MALFORMED, Block
from omnistat_lite.journal.facts import facts_in, pack_facts
from omnistat_lite.journal.segment import FORWARDED, list_segments, read_segment

_EDGE_BLOCKS = 3  # a collector's first and last blocks tell all that is wanted
_FROM_COPY = "The job's job.json is missing or damaged, so its facts come from the copy in its journal."
_FROM_SAMPLES = (
    "The job's job.json is missing or damaged, so this report has only what the journals tell. Its start and "
    "end are those of the samples. Its name, exit code, time limit and any node without samples are unknown."
)
_TELLING = (
    metrics.HEARTBEAT,
    metrics.JOB_INFO,
    metrics.COLLECTOR_STOPPED,
    metrics.JOB_CORES_ALLOCATED,
    metrics.JOB_MEMORY_ALLOCATED,
)


def copy_of_facts(job: Job, time_ms: int) -> Block:
    """The job's facts as a block, without the settings, which may name a command or an address."""
    labels = {"instance": next(iter(job.nodes), ""), "jobid": job.id, "user": job.user}
    return pack_facts(labels, time_ms, json.dumps(asdict(job)))


def recover(journal: Path) -> Job | None:
    segments = list_segments(journal)
    for text in facts_in(_blocks(each for each in segments if each.name.startswith(FORWARDED))):
        with contextlib.suppress(*MALFORMED):
            job = Job.from_json(json.loads(text))
            job.notes.append(_FROM_COPY)
            return job
    with contextlib.suppress(*MALFORMED, OverflowError):
        return Job.from_json(asdict(_from_samples(segments)))
    return None


def _blocks(segments: Iterable[Path]) -> Iterator[Block]:
    for segment in segments:
        with contextlib.suppress(OSError):
            yield from filter(None, read_segment(segment))


def _edge_blocks(segments: list[Path]) -> Iterator[Block]:
    for segment in segments:
        firsts: dict[int, list[Block]] = defaultdict(list)
        lasts: dict[int, deque[Block]] = defaultdict(lambda: deque(maxlen=_EDGE_BLOCKS))
        for block in _blocks([segment]):
            (firsts if len(firsts[block.writer]) < _EDGE_BLOCKS else lasts)[block.writer].append(block)
        for blocks in (*firsts.values(), *lasts.values()):
            yield from blocks


def _samples(segments: list[Path]) -> Iterator[tuple[str, dict[str, str], list[int], float]]:
    """Each telling series' metric, labels, times and first value."""
    names = tuple(metric.name for metric in _TELLING)
    for block in _edge_blocks(segments):
        with contextlib.suppress(*MALFORMED):
            shared, tables = block.unpack()
            for table in tables:
                for series, value in zip(table.series, table.values):
                    if series.startswith(names):
                        name, labels = metrics.split_series(series)
                        yield name, {**labels, **shared}, table.times, value


def _from_samples(segments: list[Path]) -> Job:
    """The job as its samples tell it. Raises one of MALFORMED if the journals hold no sample."""
    nodes: dict[str, Allocation] = defaultdict(Allocation)
    beats: dict[str, list[int]] = defaultdict(list)
    stops: dict[str, int] = {}
    told: dict[str, str] = {}
    for name, labels, times, value in _samples(segments):
        node = labels["instance"]
        allocation = nodes[node]
        if name == metrics.JOB_CORES_ALLOCATED.name:
            allocation.cores = round(value)
        elif name == metrics.JOB_MEMORY_ALLOCATED.name:
            allocation.memory_bytes = round(value)
        elif name == metrics.COLLECTOR_STOPPED.name:
            stops[node] = max(stops.get(node, 0), times[-1])
        elif name == metrics.HEARTBEAT.name:
            beats[node] += times[0], times[-1]
            told.update(labels)
        elif name == metrics.JOB_INFO.name:
            told.update(labels)
    job = Job(told["jobid"], told["user"], told.get("type", "unknown"), dict(sorted(nodes.items())))
    job.partition, job.batch = told.get("partition") or None, told.get("batchflag") != "0"
    job.version, job.interval_seconds = told.get("version"), float(told["interval_secs"])
    job.launched_ms = job.start_ms = min(map(min, beats.values()))
    last_ms = max(map(max, beats.values()))
    if last_ms in stops.values():  # collectors stop alike, whether the job finished or was interrupted
        job.end_ms, job.state, job.ending = max(last_ms, job.start_ms + 1), "unknown", "unknown"
    job.notes.append(_FROM_SAMPLES)
    return job
