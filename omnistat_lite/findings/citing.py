"""Adds to a finding where the code was, which kernel ran, and what else the job did meanwhile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from omnistat_lite.analysis.units import as_time, grouped_by_place, show
from omnistat_lite.findings.code import Code, Tally
from omnistat_lite.findings.evidence import Evidence, NodeEvidence
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.life import Stretch

_LEAST_SAMPLES, _LEAST_PERCENT = 20, 25


def cite_lines(
    found: Found,
    tally_of: Callable[[Code], Tally] = lambda code: code.steady,
    sentence: str = "{share} of the time is in {line}.",
) -> Found:
    """Names the hottest line of the main processes, and that of their workers."""
    tally = Tally()
    for node in found.nodes or {gpu.node for gpu in found.gpus}:
        tally.add(tally_of(node.code))
    if tally.samples < _LEAST_SAMPLES:
        return found
    for worker, words in ((False, sentence), (True, "The workers spend {share} of theirs in {line}.")):
        place, seconds = next(
            (each for each in tally.places.most_common() if each[0].worker == worker), (None, 0)
        )
        # Workers that are in no line of the user's only wait for work.
        if not place or not seconds or (worker and not place.frame.is_own):
            continue
        if (percent := 100 * seconds / tally.seconds[worker]) >= _LEAST_PERCENT:
            found.say(words.format(share=show(percent, "percent"), line=place))
    return found


def cite_idling_lines(found: Found) -> Found:
    sentence = "{share} of the idle time is in {line}, in the main process."
    return cite_lines(found, lambda code: code.idling, sentence)


def cite_whereabouts(found: Found, seen: Evidence, stretches: dict[NodeEvidence, Stretch]) -> Found:
    """Says who was where in each node's stretch, and which phase was open."""
    places = defaultdict(list)
    for node, stretch in stretches.items():
        for who, place in node.code.waiting.get(stretch, {}).items():
            places[place].append((who.rank, who.program, node.usage.node))
    if places:
        found.say(f"Meanwhile: {'; '.join(grouped_by_place(places, most=3))}.")
    start, end = max(stretches.values(), key=lambda each: each[1] - each[0])
    middle = as_time(next(iter(stretches)).time_ms((start + end) / 2))
    if open_phases := [phase.name for phase in seen.summary.phases if phase.start <= middle <= phase.end]:
        found.say(f'The phase "{open_phases[-1]}" was open.')
    return found


def cite_life(found: Found, seen: Evidence, stretch: Stretch) -> Found:
    """Says why a stretch in which the job got little done is no stall."""
    *others, last = seen.life.signs_during(*stretch) or ["showed signs of life"]
    return found.say(
        f"The job still {', '.join(others)} and {last}." if others else f"The job still {last}.",
        "See what the program waits for, and whether a smaller job could do that part.",
    )
