"""Each process's newest stack, with those that are alike shown once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from omnistat_lite.analysis.stacks import NodeStacks, frame_text, whereabouts
from omnistat_lite.analysis.units import Member, grouped_by_place, show
from omnistat_lite.errors import printable
from omnistat_lite.journal.profile import CORE, NATIVE, PYTHON, Stack

_MOMENT_MS = 2000


def latest_stacks(nodes: Iterable[tuple[str, NodeStacks]], now_ms: float, most: int | None = 20) -> str:
    groups: dict[tuple[str, tuple[str, ...]], list[Member]] = defaultdict(list)
    oldest: dict[tuple[str, tuple[str, ...]], float] = {}
    for node, stacks in nodes:
        processes = {stacks.whos[each]._replace(mpi=False) for each in np.unique(stacks.who).tolist()}
        for who in sorted(processes, key=lambda each: (each.worker, each.pid)):
            own = stacks.only_whos(each._replace(mpi=False) == who for each in stacks.whos)
            python, native = (_newest(own.from_source(source)) for source in (PYTHON, NATIVE))
            if leading := python or native:
                frames = [frame_text(frame) for frame in python[1].frames[::-1]] if python else []
                inner = [f"[{whereabouts(native[1])}]"] if python and native else []
                key = whereabouts(leading[1]), (*inner, *frames)
                groups[key].append(
                    (None, f"the workers of {who.program}", node)
                    if who.worker
                    else (who.rank, who.program, node)
                )
                oldest[key] = min(oldest.get(key, now_ms), leading[0])
    lines = []
    for key in sorted(groups, key=lambda key: -len(groups[key]))[:most]:
        age = show(round(max(now_ms - oldest[key], 0) / 1000), "seconds")
        ranks = [str(rank) for rank, _, _ in groups[key] if rank is not None]
        lines += [f"ranks {' '.join(ranks)}:"] * (most is None and len(ranks) > 4)
        lines += [
            f"{grouped_by_place({key[0]: groups[key]}, 1)[0]}, {age} ago",
            *(f"    {f}" for f in key[1]),
        ]
    if most and len(groups) > most:
        lines.append(f"There are {len(groups) - most:,} more. 'omnistat-lite export --stacks' has them all.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _newest(stacks: NodeStacks) -> tuple[float, Stack] | None:
    """The commonest stack of the last moment, and its time."""
    if not len(stacks):
        return None
    last = stacks.only(stacks.times >= stacks.times[-1] - _MOMENT_MS)
    ranked = max(last.sums(last.seconds), key=lambda each: (each[1].state != CORE, each[2]))
    return float(stacks.times[-1]), ranked[1]
