"""Explains a run from its folder alone, which may be damaged or a stranger's."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from omnistat_lite import metrics, rms
from omnistat_lite.config.settings import Settings
from omnistat_lite.doctor.checkup import Check, Verdict
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder, find_recordings, list_folders
from omnistat_lite.journal.block import MALFORMED, Block
from omnistat_lite.journal.segment import list_segments, read_segment
from omnistat_lite.store import archive

_MAX_LOG_BYTES = 8 << 20
_MAX_LINES = 20  # of one kind
# An indented line is a traceback's frame. Those would crowd out the error that follows them.
_TROUBLE = re.compile(r"(?m)^(?:\S+[ \t]){1,2}(?:WARNING|ERROR|CRITICAL|warn|error|fatal|panic)[ \t](\S.*)")


@dataclass
class _Node:
    """What the journals tell of one node."""

    spans: list[tuple[int, int, int]] = field(default_factory=list)  # first, last and count of samples
    starts: int = 0
    stopped_ms: int | None = None
    gaps: list[tuple[int, str]] = field(default_factory=list)
    unavailable: set[str] = field(default_factory=set)


def explain_job(data: Path, job_id: str) -> Iterator[Check]:
    """The checks of every recording of that job. An empty id means the newest."""
    for folder in _choose(data, job_id):
        yield Check(Verdict.OK, "folder", str(folder.path))
        try:
            job = folder.load_saved()
        except OmnistatError as error:
            job = None
            yield Check(Verdict.FAILED, "job.json", str(error))
        if job:
            yield from _facts(folder, job)
        yield from _journal(folder, job)
        yield _index(folder)
        yield from _log(folder)


def _choose(data: Path, job_id: str) -> list[JobFolder]:
    """The job's folders. One whose job.json cannot be read goes by its name and its time."""
    damaged = []
    for folder in list_folders(data):
        try:
            folder.load_saved()
        except OmnistatError:
            if job_id in ("", folder.path.name, folder.path.name.partition(".")[0]):
                damaged.append(folder)
    try:
        whole = find_recordings(data, rms.spellings(job_id) if job_id else None)
    except OmnistatError:
        if not damaged:
            raise
        whole = []
    whole = [each for each in whole if each.folder not in damaged]
    if damaged and not job_id:
        newest = max(damaged, key=lambda folder: folder.path.stat().st_mtime)
        if not whole or newest.path.stat().st_mtime * 1000 > whole[-1].job.start_ms:
            return [newest]
    return [each.folder for each in whole] + (damaged if job_id else [])


def _when(time_ms: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time_ms // 1000))
    except (OverflowError, OSError, ValueError):
        return f"{time_ms} ms"


def _facts(folder: JobFolder, job: Job) -> Iterator[Check]:
    yield Check(
        Verdict.OK,
        "job",
        f"{job.id} ({job.name or 'no name'}) of {job.user}, under {job.scheduler}, on {len(job.nodes)} "
        f"node(s), from {_when(job.start_ms)}, sampled every {job.interval_seconds:g} s",
    )
    record = json.loads(folder.facts.read_bytes())
    for key in ("versions", "settings"):
        if isinstance(record.get(key), dict):
            # Without the settings that are at their defaults, which would bury the others.
            pairs = [
                f"{name}={value}"
                for name, value in record[key].items()
                if value not in (None, getattr(Settings, name, None))
            ]
            yield Check(Verdict.OK, key, ", ".join(pairs))
    if job.end_ms is not None:
        cause = f": {job.interruption}" if job.interruption else ""
        status = "" if job.exit_code is None else f"; the command exited with {job.exit_code}"
        verdict = Verdict.NOTE if cause or job.exit_code else Verdict.OK
        yield Check(verdict, "state", f"{job.state} at {_when(job.end_ms)}{cause}{status}")
    elif alive := job.supervisor_alive():
        yield Check(Verdict.OK, "state", "running")
    else:
        state = "running elsewhere, or interrupted" if alive is None else "interrupted"
        yield Check(
            Verdict.FAILED,
            "state",
            f"{state}: no end was recorded, as after a KILL, a node's failure or a full data folder",
        )
    for note in job.notes:
        yield Check(Verdict.NOTE, "job", str(note))


def _journal(folder: JobFolder, job: Job | None) -> Iterator[Check]:
    nodes: dict[str, _Node] = defaultdict(_Node, {name: _Node() for name in (job.nodes if job else ())})
    seen: set[tuple[int, int]] = set()
    segments = list_segments(folder.journal)
    for segment in segments:
        damaged = 0
        try:
            for block in read_segment(segment):
                damaged += block is None
                if block and (block.writer, block.stamp) not in seen:
                    seen.add((block.writer, block.stamp))
                    try:
                        _tally(block, nodes)
                    except MALFORMED:
                        damaged += 1
        except (OSError, OmnistatError) as error:
            yield Check(Verdict.FAILED, "journal", describe(error))
        if damaged:
            yield Check(Verdict.FAILED, "journal", f"{segment.name} is damaged in {damaged} place(s)")
    verdict = Verdict.OK if seen else Verdict.FAILED
    yield Check(verdict, "journal", f"{len(seen)} whole blocks in {len(segments)} file(s)")
    for name, node in sorted(nodes.items()):
        yield from _node(name, node, job)


def _tally(block: Block, nodes: dict[str, _Node]) -> None:
    labels, tables = block.unpack()
    node = nodes[str(labels["instance"])]
    for table in tables:
        name, details = metrics.split_series(table.series[0])  # each of these has a table to itself
        if name == metrics.HEARTBEAT.name:
            node.spans.append((table.times[0], table.times[-1], len(table.times)))
        elif name == metrics.COLLECTOR_STARTED.name:
            node.starts += len(table.times)
        elif name == metrics.COLLECTOR_STOPPED.name:
            node.stopped_ms = max(node.stopped_ms or 0, table.times[-1])
        elif name == metrics.GAP.name:
            node.gaps += [(time_ms, details["reason"]) for time_ms in table.times]
        elif name == metrics.UNAVAILABLE.name:
            node.unavailable.add(f"{details['source']}: {details['reason']}")


def _node(name: str, node: _Node, job: Job | None) -> Iterator[Check]:
    spans, gaps = sorted(node.spans), list(node.gaps)
    if spans:
        first, last = spans[0][0], spans[-1][1]
        text = f"{name}: {sum(span[2] for span in spans)} samples, {_when(first)} to {_when(last)}"
        remarks = [f"{node.starts - 1} restart(s)"] if node.starts > 1 else []
        if node.stopped_ms != last:
            remarks.append("no closing sample")
        yield Check(Verdict.NOTE if remarks else Verdict.OK, "node", "; ".join([text, *remarks]))
    else:
        yield Check(Verdict.FAILED, "node", f"{name}: no samples")
    if job:
        interval = round(job.interval_seconds * 1000)
        for (_, end, _), (start, _, _) in zip(spans, spans[1:]):
            missed = start // interval - end // interval - 1
            if missed > 0 and not any(end <= time_ms <= start for time_ms, _ in node.gaps):
                gaps.append((end, f"{missed} samples are not in the journal"))
    yield from _notes("gap", [f"{name}: after {_when(time_ms)}, {why}" for time_ms, why in sorted(gaps)])
    yield from _notes("unavailable", [f"{name}: {text}" for text in sorted(node.unavailable)])


def _index(folder: JobFolder) -> Check:
    if not os.path.lexists(folder.index):
        return Check(Verdict.NOTE, "index", "there is none; a report builds it from the journal")
    with tempfile.TemporaryDirectory(prefix="omnistat-doctor-") as scratch:
        if archive.unpack(folder.index, Path(scratch, "storage")):
            return Check(Verdict.OK, "index", "whole")
    return Check(Verdict.NOTE, "index", "damaged or unreadable; a report builds it anew from the journal")


def _log(folder: JobFolder) -> Iterator[Check]:
    counts: Counter[str] = Counter()
    with contextlib.suppress(OSError):
        if folder.log.is_file() and not folder.log.is_symlink():  # a link could show any file of ours
            with folder.log.open("rb") as file:
                text = file.read(_MAX_LOG_BYTES).decode(errors="replace")
            counts.update(message[:500] for message in _TROUBLE.findall(text))
    yield from _notes("log", [line + (f" ({n} times)" if n > 1 else "") for line, n in counts.items()])


def _notes(subject: str, lines: list[str]) -> Iterator[Check]:
    for line in lines[:_MAX_LINES]:
        yield Check(Verdict.NOTE, subject, line)
    if len(lines) > _MAX_LINES:
        yield Check(Verdict.NOTE, subject, f"and {len(lines) - _MAX_LINES} more")
