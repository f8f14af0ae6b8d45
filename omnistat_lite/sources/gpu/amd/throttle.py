"""Why, and for how much of the time, an AMD GPU was slowed down. All of it is in the metrics table."""

from __future__ import annotations

from typing import Any

from omnistat_lite.sources.gpu.amd.values import TOO_HIGH_A_COUNT, below

_RESIDENCIES = {
    "ppt_residency_acc": "power",
    "socket_thm_residency_acc": "thermal",
    "vr_thm_residency_acc": "thermal",
    "hbm_thm_residency_acc": "thermal",
    "prochot_residency_acc": "hardware",
}
# The kernel gives 16 bits each to limits on power, current and temperature, and the rest to other causes.
_STATUS_BITS = {"power": 0xFFFF_FFFF, "thermal": 0xFFFF << 32, "hardware": 0xFFFF << 48}
_HOTSPOT_BIT = 1 << 36
_COOL_CELSIUS = 80


class Throttle:
    """Works out one GPU's throttled share of time, by reason, from successive readings."""

    def __init__(self) -> None:
        self._counts: dict[str, float] = {}

    def shares(self, table: Any) -> dict[str, float]:
        shares = self._from_counters(table) or _from_status(table)
        # The counters do not say how far the reasons overlap, so this is the least that it can have been.
        return {**shares, "any": max(shares.values())} if shares else {}

    def _from_counters(self, table: Any) -> dict[str, float]:
        # MI300 counts the firmware's cycles, and those of them in which each limit was in force.
        clock = "accumulation_counter"
        found = {name: below(TOO_HIGH_A_COUNT, getattr(table, name, None)) for name in (clock, *_RESIDENCIES)}
        before, self._counts = self._counts, {name: n for name, n in found.items() if n is not None}
        growth = {name: count - before[name] for name, count in self._counts.items() if name in before}
        cycles = growth.pop(clock, 0)
        if cycles <= 0 or any(count < 0 for count in growth.values()):
            return {}
        shares: dict[str, float] = {}
        for name, count in growth.items():
            reason = _RESIDENCIES[name]
            shares[reason] = max(shares.get(reason, 0), min(count / cycles, 1))
        return shares


def _from_status(table: Any) -> dict[str, float]:
    """The limits that are in force at this moment, which is all that GPUs other than MI300 tell."""
    if below(TOO_HIGH_A_COUNT, status := table.indep_throttle_status) is None:
        return {}
    if table.temperature_hotspot < _COOL_CELSIUS:
        status &= ~_HOTSPOT_BIT  # some Radeons never clear it
    return {reason: float(bool(status & bits)) for reason, bits in _STATUS_BITS.items()}
