"""Small helpers that the sections share."""

from __future__ import annotations

from collections.abc import Iterable

from omnistat_lite.analysis.summary import Stat

MOST_LINES = 8


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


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
