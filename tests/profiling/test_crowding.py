"""The wait for a core that a thread's work is given."""

import random

import pytest

from omnistat_lite.profiling.crowding import fair_wait


def round_robin_waits(loads, cores):
    """The slices that each load waits, where those that have run least get the cores."""
    left, waited = list(loads), [0] * len(loads)
    while ready := sorted((at for at, each in enumerate(left) if each), key=lambda at: loads[at] - left[at]):
        for at in ready[:cores]:
            left[at] -= 1
        for at in ready[cores:]:
            waited[at] += 1
    return waited


@pytest.mark.parametrize("seed", range(10))
def test_the_wait_is_that_under_a_simulated_scheduler(seed):
    chance = random.Random(seed)
    loads, cores = [chance.randint(200, 2000) for _ in range(chance.randint(1, 8))], chance.randint(1, 4)
    expected = [waited / load for waited, load in zip(round_robin_waits(loads, cores), loads)]
    assert [fair_wait(load, loads, cores) for load in loads] == pytest.approx(expected, abs=0.03)
