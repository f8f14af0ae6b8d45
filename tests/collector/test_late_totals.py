"""A running total that is read later than its sample was due."""

import random

import pytest

from omnistat_lite.collector.late_totals import LateTotal


def test_each_sample_has_the_total_of_its_own_time_however_late_it_was_read():
    dice, total, read_ms, times = random.Random(1), LateTotal(), 0, []
    for due_ms in range(0, 100_000, 500):
        read_ms = max(read_ms + 1, due_ms + dice.choice([0, 3, 90, 700]))
        time_ms, (joules,) = total.sample(due_ms, read_ms, [1000 + 0.4 * read_ms])
        assert joules == pytest.approx(1000 + 0.4 * time_ms)
        times.append(time_ms)
    assert times == sorted(set(times))


def test_a_later_sample_keeps_its_time_unless_the_total_was_reset():
    total = LateTotal()
    readings = [(0, 40, [100]), (500, 510, []), (1000, 1040, [200]), (2000, 2040, [5])]
    assert [total.sample(*each) for each in readings] == [(40, [100]), (500, []), (1000, [196]), (2040, [5])]
