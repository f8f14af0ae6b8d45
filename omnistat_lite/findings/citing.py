"""Adds to a finding where the code was."""

from __future__ import annotations

from collections import defaultdict

from omnistat_lite.analysis.units import as_time, grouped_by_place
from omnistat_lite.findings.code import Tally
from omnistat_lite.findings.evidence import Evidence, NodeEvidence
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.life import Stretch

_LEAST_SAMPLES, _LEAST_PERCENT = 20, 25


def cite_lines(found: Found, time: str) -> None:
    """`time` is the tally in `Code` that the finding is about."""
    tally = Tally()
    for node in found.nodes or {gpu.node for gpu in found.gpus}:
        tally.add(getattr(node.code, time))
    if tally.samples < _LEAST_SAMPLES:
        return
    for worker, role in ((False, "main"), (True, "workers")):
        heaviest = next((each for each in tally.places.most_common() if each[0].worker == worker), None)
        if (
            heaviest
            and heaviest[1]
            and (percent := 100 * heaviest[1] / tally.seconds[worker]) >= _LEAST_PERCENT
        ):
            if worker and not heaviest[0].frame.is_own:  # they only wait for work
                continue
            found.texts.append("workers-line" if worker else f"{time}-line")
            found.figures.update({f"{role}_line": str(heaviest[0]), f"{role}_percent": percent})


def cite_stall(found: Found, seen: Evidence, stretches: dict[NodeEvidence, Stretch]) -> None:
    """Who was where, and the phase that was open."""
    places = defaultdict(list)
    for node, stretch in stretches.items():
        for who, place in node.code.waiting.get(stretch, {}).items():
            places[place].append((who.rank, who.program, node.usage.node))
    if places:
        found.texts.append("whereabouts")
        found.figures["whereabouts"] = "; ".join(grouped_by_place(places, most=3))
    start, end = max(stretches.values(), key=lambda each: each[1] - each[0])
    middle = as_time(next(iter(stretches)).time_ms((start + end) / 2))
    if open_phases := [phase.name for phase in seen.summary.phases if phase.start <= middle <= phase.end]:
        found.texts.append("open-phase")
        found.figures["phase"] = open_phases[-1]


def cite_life(found: Found, seen: Evidence, stretch: Stretch) -> None:
    """Why a stretch in which the job got little done is no stall."""
    *others, last = seen.life.signs_during(*stretch) or ["showed signs of life"]
    found.texts.append("signs-of-life")
    found.figures["signs"] = f"{', '.join(others)} and {last}" if others else last
