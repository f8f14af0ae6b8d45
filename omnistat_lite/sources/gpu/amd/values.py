"""Tell AMD's measurements from its markers for "no value"."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from omnistat_lite.sources.gpu.device import Temperature

# "No value" is all ones at the width of a field, and is often copied into a wider one.
NO_VALUE_16 = 0xFFFF
NO_VALUE_32 = 0xFFFF_FFFF
TOO_MANY_BYTES = 2**46
TOO_HIGH_A_COUNT = 2**62

CHIP_SENSORS = ("edge", "hotspot")  # MI300 has no edge sensor
MEMORY_SENSORS = ("vram", "hbm_0")


def below(limit: int, value: object) -> float | None:
    if isinstance(value, int) and 0 <= value < limit and value not in (NO_VALUE_16, NO_VALUE_32):
        return value
    return None


def all_below(limit: int, fields: Iterable[object]) -> list[float]:
    return [value for field in fields if field != NO_VALUE_16 and (value := below(limit, field)) is not None]


def percent(value: object) -> float | None:
    return below(101, value)


def mean_percent(engines: Iterable[object]) -> float | None:
    fitted = all_below(101, engines)
    return sum(fitted) / len(fitted) if fitted else None


def best(*fields: object) -> float | None:
    """The field that has a value.

    Each generation fills one of several fields, and leaves a marker or 0 in the others.
    """
    found = None
    for field in fields:
        if isinstance(field, int) and 0 <= field < NO_VALUE_16:
            if field:
                return field
            found = 0
    return found


def from_millionths(value: object) -> float | None:
    """Watts from microwatts, or megahertz from hertz."""
    millionths = below(NO_VALUE_16 * 10**6, value)
    return None if millionths is None else millionths / 1e6


def text(value: object) -> str | None:
    return value.strip() or None if isinstance(value, str) and value != "N/A" else None


class Thermometer:
    """One temperature of a GPU.

    It keeps to the first sensor that answered: its neighbour can read tens of degrees more.
    """

    def __init__(self, sensors: tuple[str, ...]) -> None:
        self._sensors = sensors

    def read(self, celsius: Mapping[str, object]) -> Temperature | None:
        for sensor in self._sensors:
            if value := below(NO_VALUE_16, celsius.get(sensor)):  # a sensor that is not fitted may read 0
                self._sensors = (sensor,)
                return Temperature(sensor, value)
        return None
