"""The page's script and Python write a value alike."""

import random

import pytest
from support.browser import Browser
from support.tool import CHECKOUT

from omnistat_lite.analysis.units import show

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("browser")]

PLOTTED_UNITS = ("bytes", "bytes/s", "celsius", "cores", "mhz", "percent", "watts")


def seeded_values():
    chance = random.Random(0)
    edges = [0, 0.005, 0.995, 0.999, 1, 1.005, 9.995, 99.95, 999.49, 999.5, 1023, 1024, 1e9, 1e15]
    ties = [chance.randrange(4000) / 2 ** chance.randrange(1, 4) for _ in range(200)]
    decimals = [round(chance.uniform(0, 120), chance.randrange(4)) for _ in range(200)]
    values = edges + ties + decimals + [10 ** chance.uniform(-12, 18) for _ in range(400)]
    return values + [-value for value in values[1::5]]


def test_the_script_writes_each_value_as_python_does():
    values = seeded_values()
    cases = [(value, unit) for unit in PLOTTED_UNITS for value in values]
    cases += [(float(f"{value:.10g}"), "") for value in values]  # as a tick
    cases += [(value, "merit") for value in (*values, 1 / 3, 1234567.8, 123456.5, -1e-7 / 3)]
    cases += [
        (value, "seconds") for value in values if 0.1 <= value < 3599
    ]  # beyond, an axis keeps its seconds
    script = (CHECKOUT / "omnistat_lite/report/html/units.js").read_text()
    write = "([value, unit]) => unit === 'seconds' ? duration(value) : show(value, unit)"
    with Browser() as browser:
        written = browser.execute_script(f"{script}; return arguments[0].map({write})", cases)
    assert dict(zip(cases, written)) == {case: show(*case) for case in cases}
