"""What places a trace in a job: which job, and each node's clock and cards."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from omnistat_lite import metrics, rms
from omnistat_lite.collector.plan import PLAN_VARIABLE, Plan
from omnistat_lite.errors import OmnistatError
from omnistat_lite.journal.block import MALFORMED, UPTIME
from omnistat_lite.journal.segment import SUFFIX, file_name, read_segment
from omnistat_lite.process import ancestors, read_environ, read_small

_OPENING_BLOCKS = 20  # a collector has met its GPUs by then


@dataclass
class Node:
    """One node's boot times and cards, by which its traces are placed in the job."""

    name: str
    boots_ms: list[float] = field(default_factory=list)  # on the job's clock, as each collector had it
    cards: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by PCI address

    @classmethod
    def read(cls, journal: Path, name: str) -> Node:
        node = cls(name)
        for segment in journal.glob(f"{file_name(name)}.*{SUFFIX}"):
            for block in filter(None, itertools.islice(read_segment(segment), _OPENING_BLOCKS)):
                with contextlib.suppress(*MALFORMED):
                    labels, tables = block.unpack()
                    for table in tables if labels["instance"] == name else ():
                        for series, value in zip(table.series, table.values):
                            node._take(series, table.times[0], value)
        return node

    def _take(self, series: str, time_ms: int, value: float) -> None:
        if series == UPTIME:
            self.boots_ms.append(time_ms - 1000 * value)
        elif series.startswith(metrics.GPU["amd"].info.name):
            labels = metrics.split_series(series)[1]
            self.cards[labels.get("pci", "").lower()].add(labels["card"])

    def card_at(self, address: str | None) -> str | None:
        cards = self.cards.get(address, ()) if address else ()
        return next(iter(cards)) if len(cards) == 1 else None


def surrounding_job() -> tuple[Plan, str]:
    """The plan of the job around us, and this node's name in it.

    The node's collector was started with both, in its environment.
    """
    depths = {stat.pid: depth for depth, stat in enumerate(ancestors())}
    found = []
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError, OmnistatError, *MALFORMED):
            if read_small(f"/proc/{pid}/comm").strip() != b"omnistat-node":
                continue
            if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
                continue
            environ = read_environ(pid)
            plan = Plan.decode(environ[PLAN_VARIABLE])
            scheduler = rms.named(plan.job.scheduler, environ)
            node = scheduler.collector_node(plan.job)
            marks = {**plan.job.process_marks, **scheduler.node_marks(plan.job)}
            marked = all(os.environ.get(key) == text.replace("{node}", node) for key, text in marks.items())
            depth = depths.get(plan.root[0]) if node == plan.supervisor_node else None
            if depth is not None or (marks and marked):
                # One machine can stand for several nodes, and one allocation hold several recordings.
                rank = (not marked, len(depths) if depth is None else depth, -plan.job.launched_ms)
                found.append((rank, plan, node))
    if not found:
        raise OmnistatError("no job is being monitored here. Use it under 'omnistat-lite run' or 'start'")
    return min(found, key=lambda each: each[0])[1:]
