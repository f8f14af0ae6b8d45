"""Figures in the units that people read. What was not measured is "n/a", never 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Optional

NOT_MEASURED = "n/a"
AT_LEAST, ABOUT = ">=", "~"
_LEAST = 0.005  # that two decimals can show


def number(value: float) -> str:
    """Write three significant digits, or all those before the point."""
    if 0 < abs(value) < _LEAST:
        return "<0.01"
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _signed(value: float) -> str:
    return ("+" if value > 0 else "-") + number(abs(value))


def _scaled(value: float, base: int, names: Sequence[str]) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(names) - 1:
        value, power = value / base, power + 1
    return f"{number(value)} {names[power]}"


def _size(value: float) -> str:
    return _scaled(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def _duration(seconds: float) -> str:
    if 0 < seconds < 0.1:
        return f"{number(seconds * 1000)} ms"
    if seconds < 59.95:
        return f"{number(seconds)} s"
    rest = round(seconds) if seconds < 3600 else round(seconds / 60) * 60
    parts = []
    for name, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        whole, rest = divmod(rest, length)
        if whole:
            parts.append(f"{whole:,} {name}")
    return " ".join(parts)


def _brief(seconds: float) -> str:
    """Write a duration that may be only microseconds, as a kernel's is."""
    return _scaled(seconds * 1e9, 1000, ("ns", "us", "ms")) if 0 < seconds < 0.9995 else _duration(seconds)


def _flop(value: float) -> str:
    return _scaled(value, 1000, [f"{prefix}FLOP" for prefix in ("", *"kMGTPEZ")])


def _in_full(value: float) -> str:
    if abs(value) < 1e9:
        return f"{value:,.12g}"
    digits, _, power = f"{value:.11e}".partition("e")
    return f"{float(digits):.12g}e{int(power)}"


def _merit(value: float) -> str:
    """Write six significant digits, or all those before the point."""
    return _in_full(round(value) if 1e6 <= abs(value) < 1e9 else float(f"{value:.6g}"))


_WRITERS: dict[str, Callable[[float], str]] = {
    "brief": _brief,
    "bytes": _size,
    "bytes/s": lambda value: _size(value) + "/s",
    "celsius": lambda value: f"{value:.0f} °C",
    "cores": number,
    "count": lambda value: f"{value:,.0f}",
    "flop": _flop,
    "flop/s": lambda value: _flop(value) + "/s",
    "hours": number,
    "joules": lambda value: _scaled(value, 1000, ("J", "kJ", "MJ", "GJ", "TJ")),
    "joules as Wh": lambda value: _scaled(value / 3.6, 1000, ("mWh", "Wh", "kWh", "MWh")),
    "merit": _merit,
    "mhz": lambda value: _scaled(value, 1000, ("MHz", "GHz")),
    "percent": lambda value: "<1%" if 0 < value < 0.995 else f"{value:.0f}%",
    "percent more": lambda value: f"{_signed(value)}%",
    "points more": lambda value: f"{_signed(value)} points",
    "rate": lambda value: f"{value:.3g}" if value < 100 else number(value),
    "seconds": _duration,
    "times": lambda value: f"{number(value)} times",
    "watts": lambda value: _scaled(value, 1000, ("W", "kW", "MW")),
}


def show(value: float | None, unit: str) -> str:
    """Write `value` with its unit. One whose unit is unknown keeps its digits."""
    if value is None or not math.isfinite(value):
        return NOT_MEASURED
    return _WRITERS.get(unit, _in_full)(value)


@dataclass(frozen=True)
class Quantity:
    """A value with its unit. It stays a number until `str` writes it for a reader."""

    value: float | None
    unit: str
    mark: str = ""  # AT_LEAST for a lower bound, or ABOUT for an estimate

    @property
    def is_measured(self) -> bool:
        return self.value is not None and math.isfinite(self.value)

    @property
    def is_zero(self) -> bool:
        if self.value is None or self.mark == AT_LEAST:
            return False
        return abs(self.value) <= 0.5 if self.unit == "count" else self.value == 0

    def __str__(self) -> str:
        if self.value is None or not self.is_measured:
            return NOT_MEASURED
        if self.mark == AT_LEAST and self.unit == "cores" and self.value < _LEAST:
            return f"{AT_LEAST}0"  # "at least under 0.01" would say nothing
        return self.mark + show(self.value, self.unit)


def rate_words(per_second: float, unit: str) -> str:
    """Write a rate without a small fraction, as in "2.1 steps a second" or "3 epochs an hour"."""
    periods = (("a second", 1), ("a minute", 60), ("an hour", 3600), ("a day", 86400))
    name, seconds = next((each for each in periods if per_second * each[1] >= 0.5), periods[-1])
    return f"{number(per_second * seconds)} {unit} {name}"


def gpu_name(node: str, card: str) -> str:
    """Name a GPU, both in tables and as a column of the timeline."""
    return f"{node} GPU {card}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_time(time_ms: float) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, timezone.utc).astimezone()


def moment(when: datetime) -> str:
    return when.strftime("%Y-%m-%d %H:%M:%S %Z").strip()


Member = tuple[Optional[int], str, str]  # a process's rank, program and node


def grouped_by_place(places: Mapping[str, Sequence[Member]], most: int) -> list[str]:
    """Say who is where, such as "63 ranks in MPI" and "rank 17 on node3 in write()".

    Of more places than `most`, it gives the commonest and the rarest.
    """

    def who(members: Sequence[Member]) -> str:
        ranks = sorted(rank for rank, _, _ in members if rank is not None)
        if len(members) == 1:
            return f"{f'rank {ranks[0]}' if ranks else members[0][1]} on {members[0][2]}"
        if len(ranks) < len(members):
            return f"{len(members):,} processes"
        return (
            f"ranks {', '.join(map(str, ranks[:-1]))} and {ranks[-1]}"
            if len(ranks) <= 4
            else f"{len(ranks):,} ranks"
        )

    ranked = sorted(places, key=lambda place: (-len(places[place]), place))
    shown = ranked if len(ranked) <= most else [ranked[0], *ranked[1 - most :]]
    rest = sum(len(places[place]) for place in ranked if place not in shown)
    phrases = [f"{who(places[place])} in {place}" for place in shown]
    return [*phrases, f"{rest:,} more elsewhere"] if rest else phrases
