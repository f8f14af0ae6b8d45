"""Holds a central server to its receipts.

A cluster spreads a block's samples over its storage nodes, and acknowledges them before they are on disk. So
a storage node that dies may take some samples with it and leave their receipt, or the other way round.
"""

from __future__ import annotations

import bisect
import contextlib
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.block import MALFORMED
from omnistat_lite.journal.segment import list_segments, read_with_damage_noted
from omnistat_lite.store.client import fresh_matcher
from omnistat_lite.store.external import HIDDEN_SECONDS, ExternalClient

_DAY_MS = 86_400_000
_EDGE_MS = 600_000  # a block whose receipt is so near the edge of a span may have samples beyond it
_SAMPLES_PER_QUERY = 100_000_000  # a tenth of what a server allows by default
_NODES_PER_QUERY = 50
_REQUEST_LINES = 20_000
# What a site scrapes into the same server has a `job` label.
_OURS = f'__name__!="{metrics.RECEIPT.name}",job="",instance!=""'


@dataclass
class Audit:
    """How the samples that a server holds of a job's id compare with its receipts."""

    client: ExternalClient  # the view that was audited
    receipts: dict[str, dict[tuple[str, int], int]]  # each block's samples, by node, writer and stamp
    short: list[str] = field(default_factory=list)  # the nodes whose samples and receipts differ
    repeats: bool = False  # PromQL counts some sample twice

    @property
    def newest_ms(self) -> int:
        return max((stamp for blocks in self.receipts.values() for _, stamp in blocks), default=0)


def audit(server: ExternalClient, job: Job, just_sent: bool = False) -> Audit:
    """The audit, once the server has had the time to show all that it took."""
    found = _look(server, job)
    age = 0 if just_sent else time.time() - found.newest_ms / 1000
    deadline = time.monotonic() + HIDDEN_SECONDS * (age < 4 * HIDDEN_SECONDS)
    while found.short and time.monotonic() < deadline:
        time.sleep(server.poll_seconds)
        found = _look(server, job)
    if time.time() - found.newest_ms / 1000 < HIDDEN_SECONDS:
        found.short = []  # another attempt or task with this id is still sending
    return found


def _look(server: ExternalClient, job: Job) -> Audit:
    found = _receipts(server, job)
    client = found.client
    promised = {node: sum(blocks.values()) for node, blocks in found.receipts.items()}
    counted = _counted(client, promised)
    for node in sorted(promised.keys() | counted.keys()):
        expected, held = promised.get(node, 0), counted.get(node, 0)
        if held > expected:  # only the samples themselves tell repeats from lost receipts
            held = sum(len(times) for times in _held(client, node).values())
            found.repeats |= held < counted[node]
        if held != expected:
            found.short.append(node)
    return found


def _receipts(server: ExternalClient, job: Job) -> Audit:
    """The receipts, in a span that is wide enough to cut through no block."""
    first, last = job.launched_ms - _DAY_MS, (job.end_ms or job.start_ms) + _DAY_MS
    while True:
        found = Audit(server.about(job, (first, last)), defaultdict(dict))
        for row in found.client.export([f'__name__="{metrics.RECEIPT.name}",instance!=""']):
            for stamp, count in zip(row.times, row.values):
                found.receipts[row.labels["instance"]][row.labels["segment"], stamp] = int(count)
        stamps = [stamp for blocks in found.receipts.values() for _, stamp in blocks]
        if stamps and min(stamps) < first + _EDGE_MS:
            first -= _DAY_MS
        elif stamps and max(stamps) > last - _EDGE_MS:
            last += last - first
        else:
            return found


def _counted(client: ExternalClient, promised: dict[str, int]) -> dict[str, int]:
    """Each node's samples as PromQL counts them, also of a node that has no receipt."""
    first, last = client.span
    beats = f"{metrics.HEARTBEAT.name}{{{_OURS},{fresh_matcher()}}}[{last - first}ms]"
    heard = client.query(f"count(present_over_time({beats})) by (instance)", last)["result"]
    nodes = sorted(promised.keys() | {row["metric"]["instance"] for row in heard})
    step = min(max(_SAMPLES_PER_QUERY // max([1, *promised.values()]), 1), _NODES_PER_QUERY)
    counted = {}
    for start in range(0, len(nodes), step):
        names = "|".join(map(_literal, nodes[start : start + step]))
        selector = f"{{{_OURS},instance=~`{names}`,{fresh_matcher()}}}[{last - first}ms]"
        for row in client.query(f"sum(count_over_time({selector})) by (instance)", last)["result"]:
            counted[row["metric"]["instance"]] = int(float(row["value"][1]))
    return counted


def _literal(text: str) -> str:
    """The server's regular expression for this text alone."""
    return "".join(each if each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)


def _held(client: ExternalClient, node: str) -> dict[str, array[int]]:
    """The times of the samples in each of a node's series."""
    held: dict[str, array[int]] = {}
    for row in client.export([f"{_OURS},instance={metrics.quote(node)}"]):
        name = metrics.series(row.labels.pop("__name__"), row.labels)
        held[name] = array("q", sorted({*held.get(name, ()), *row.times}))
    return held


def mend(found: Audit, journals: Sequence[Path]) -> int:
    """Send the samples that the server lacks, and no other, and return how many."""
    sent = 0
    for node in found.short:
        lines: list[str] = []
        for line in _lacking(_held(found.client, node), node, journals):
            lines.append(line)
            sent += 1
            if len(lines) == _REQUEST_LINES:
                found.client.import_text("".join(lines))
                lines = []
        if lines:
            found.client.import_text("".join(lines))
    return sent


def _lacking(held: dict[str, array[int]], node: str, journals: Sequence[Path]) -> Iterator[str]:
    spelled: dict[str, Sequence[int]] = {}
    for segment in (each for journal in journals for each in list_segments(journal)):
        for block in read_with_damage_noted(segment):
            lines: list[str] = []
            with contextlib.suppress(*MALFORMED):
                if metrics.clean_label(dict(block.packed_tables()[0]).get("instance")) != node:
                    break  # a segment is one node's
                lines = block.exposition().split("\n")[:-2]  # the last is the receipt
            for line in lines:
                series, _, stamp = line.rsplit(" ", 2)
                if series not in spelled:
                    spelled[series] = held.get(metrics.series(*metrics.split_series(series)), ())
                times = spelled[series]
                index = bisect.bisect_left(times, int(stamp))
                if index == len(times) or times[index] != int(stamp):
                    yield line + "\n"
