"""Shows each process's newest stack. Those that are alike are shown once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.analysis.stacks import frame_text, whereabouts
from omnistat_lite.analysis.units import Member, grouped_by_place, show
from omnistat_lite.errors import printable
from omnistat_lite.journal.profile import IDLE, NATIVE, NOWHERE, OMITTED, PYTHON, THREAD, Stack, Who

_MOMENT_MS = 2000
_OLDER, _BESIDE = 1e-6, 0.1  # weights, of the time before that moment and of waits beside work

Shown = tuple[str, tuple[str, ...]]  # where a process is, and its frames with the innermost first


def latest_stacks(nodes: Iterable[NodeStacks], now_ms: float, most: int | None = 20) -> str:
    groups: dict[Shown, list[Member]] = defaultdict(list)
    oldest: dict[Shown, float] = {}
    blamed: set[Shown] = set()
    for stacks in nodes:
        for who, time_ms, shown, is_idle in _processes(stacks):
            blamed.update([] if is_idle else [shown])
            name = f"the workers of {who.program}" if who.worker else who.program
            groups[shown].append((None if who.worker else who.rank, name, stacks.node))
            oldest[shown] = min(oldest.get(shown, now_ms), time_ms)
    lines = []
    for shown in sorted(groups, key=lambda shown: (shown not in blamed, -len(groups[shown])))[:most]:
        place, frames = shown
        age = show(round(max(now_ms - oldest[shown], 0) / 1000), "seconds")
        ranks = [str(rank) for rank, _, _ in groups[shown] if rank is not None]
        if most is None and len(ranks) > 4:
            lines.append(f"ranks {' '.join(ranks)}:")
        lines.append(f"{grouped_by_place({place: groups[shown]}, 1)[0]}, {age} ago")
        lines += [f"    {frame}" for frame in frames]
    if most and len(groups) > most:
        lines.append(f"There are {len(groups) - most:,} more. 'omnistat-lite export --stacks' has them all.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _processes(stacks: NodeStacks) -> Iterator[tuple[Who, float, Shown, bool]]:
    """Yields each process, when it was last seen, where, and whether it only stood by."""
    whos, group = stacks.groups(lambda who, _: who.process)
    for who in sorted(whos, key=lambda each: (each.worker, each.pid)):
        own = stacks.only(group == whos.index(who))
        python, native = own.from_source(PYTHON), own.from_source(NATIVE)
        if leading := python or native:
            stack = _newest(leading)
            frames = [frame_text(frame) for frame in reversed(stack.frames[stack.frames[0] == OMITTED :])]
            if python and native:
                frames.insert(0, f"[{whereabouts(_newest(native))}]")
            elif native and len(frames) == 1:  # the heading has said it all
                frames = []
            is_idle = bool(native) and _newest(native).account == IDLE
            yield who, float(leading.times[-1]), (whereabouts(stack), tuple(frames)), is_idle


def _newest(stacks: NodeStacks) -> Stack:
    """Returns the commonest stack of the last moment. What only waits for other threads comes last."""
    last = stacks.only(stacks.times >= stacks.times[-1] - _MOMENT_MS)
    sums = last.sums_by(lambda _, stack: stack, last.seconds * np.where(last.span_ms, _OLDER, 1))

    def weight(stack: Stack) -> tuple[bool, float]:
        is_beside = stack.state == THREAD or stack.account == IDLE
        return stack.frames != (NOWHERE,), sums[stack][0] * (_BESIDE if is_beside else 1)

    return max(sums, key=weight)
