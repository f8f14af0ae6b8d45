"""Small helpers that the sections share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from omnistat_lite.analysis.summary import Stat

MOST_LINES = 8


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def whole_percents(shares: Sequence[float | None]) -> list[float | None]:
    """Round the shares of one whole so that they keep their sum. One under 1 stays, to be shown as "<1%"."""
    large = {place: each for place, each in enumerate(shares) if each is not None and each >= 1}
    rounded = {place: math.floor(each) for place, each in large.items()}
    spare = round(sum(large.values())) - sum(rounded.values())
    for place in sorted(large, key=lambda place: rounded[place] - large[place])[:spare]:
        rounded[place] += 1
    return [rounded.get(place, each) for place, each in enumerate(shares)]


def mean(stat: Stat | None) -> float | None:
    return stat.mean if stat else None


def peak(stat: Stat | None) -> float | None:
    return stat.max if stat else None


def some(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:3]) + (f" and {len(unique) - 3:,} more" if len(unique) > 3 else "")


def first_few(lines: list[str], flags: str = "report --json") -> list[str]:
    if len(lines) <= MOST_LINES + 1:
        return lines
    return [*lines[:MOST_LINES], f"And {len(lines) - MOST_LINES:,} more; {flags} has them all."]
