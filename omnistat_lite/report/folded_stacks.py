"""Writes a job's stacks as flame graph tools read them: frames joined by semicolons, and then a weight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TextIO

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.stacks import full_frame_text
from omnistat_lite.errors import printable
from omnistat_lite.journal.profile import ProfileReader, Who


def write_stacks(profiles: ProfileReader, nodes: Iterable[str], file: TextIO) -> int:
    """Returns the number of lines. The weight is in milliseconds, since samples are not evenly spaced."""
    count = 0
    for node in nodes:
        stacks, weights = NodeStacks.of(profiles.read(node), node).most_telling(), Counter[str]()
        for who, stack, (seconds,) in stacks.sums(stacks.seconds):
            frames = (_process(who, node), *filter(None, [stack.state]), *map(full_frame_text, stack.frames))
            weights[printable(";".join(each.replace(";", ",") for each in frames))] += round(1000 * seconds)
        lines = [f"{stack} {weight}\n" for stack, weight in weights.most_common() if weight]
        file.writelines(lines)
        count += len(lines)
    return count


def _process(who: Who, node: str) -> str:
    rank = "" if who.rank is None else f", rank {who.rank}"
    workers = ", workers" if who.worker else ""
    return f"{who.program} ({node}{rank}{workers})"
