"""What `top` says of a running job in words: its findings, its open phases and its hottest line."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.stacks import whereabouts
from omnistat_lite.analysis.units import counted, show
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.journal.tail import Latest
from omnistat_lite.process import read_small

_RECENT_SECONDS, _MOST_NODES = 120, 16


class News:
    """The remarks that `top` shows under a running job's figures."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._passed: dict[Path, int] = {}

    def remarks(self, job: Job, latest: Mapping[str, Mapping[str, Latest]], now_ms: float) -> list[str]:
        remarks, known = [], []
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # no round has run yet
            judged = json.loads(read_small(self._folder.findings, 1 << 20))
            remarks = [f"Finding, {each['rule']}: {each['message']}" for each in judged["findings"]]
            known = list(map(str, judged["phases"]))
        if phases := _open_phases(latest, known):
            remarks.append(f"Open phase: {', '.join(phases[:4])}")
        return remarks + self._hottest(job, now_ms)

    def _hottest(self, job: Job, now_ms: float) -> list[str]:
        profiles = ProfileReader([self._folder.path], int(now_ms - 1000 * _RECENT_SECONDS), self._passed)
        places: Counter[str] = Counter()
        count = 0
        for node in list(job.nodes)[:_MOST_NODES]:
            stacks = NodeStacks.of(profiles.read(node)).most_telling()
            for who, stack, (seconds, samples) in stacks.sums(stacks.seconds, stacks.samples):
                if not who.worker and seconds >= 0.001:
                    places[whereabouts(stack)] += round(1000 * seconds)
                    count += int(samples)
        return [
            f"Hottest: {place}, {show(100 * ms / sum(places.values()), 'percent')} of"
            f" {counted(count, 'recent sample')}"
            for place, ms in places.most_common(1)
        ]


def _open_phases(latest: Mapping[str, Mapping[str, Latest]], known: list[str]) -> list[str]:
    """The phases that are open.

    Those in `known` were so at the last judging, and their marks may be too old to be in `latest`.
    """
    marks = [(0, False, metrics.PHASE_BEGIN.name, name) for name in known]
    kinds = (metrics.PHASE_BEGIN.name, metrics.PHASE_END.name, metrics.ANNOTATION.name)
    for series, found in (
        item for node in latest.values() for item in node.items() if item[0].startswith(kinds)
    ):
        kind, labels = metrics.split_series(series)
        marks.append((found.time_ms, kind != metrics.PHASE_END.name, kind, labels.get("name", "")))
    opened: dict[str, str] = {}
    for _, _, kind, name in sorted(marks):
        if kind == metrics.ANNOTATION.name:  # each lasts until the next
            opened = {other: its for other, its in opened.items() if its != kind}
        opened[name] = kind
    return [name for name, kind in opened.items() if name and kind != metrics.PHASE_END.name]
