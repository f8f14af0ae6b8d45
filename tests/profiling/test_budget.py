"""The limits on what sampling takes from a job: CPU time, and locked memory."""

import contextlib
import random
import resource
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnistat_lite.process import Clock
from omnistat_lite.profiling import perf
from omnistat_lite.profiling.budget import Budget
from omnistat_lite.profiling.python import Burst, find_py_spy
from omnistat_lite.profiling.python_turns import Program
from omnistat_lite.profiling.rings import Lease


@given(st.lists(st.floats(0.002, 2), min_size=1, max_size=4))
def test_rounds_of_any_cost_keep_to_the_manuals_shares(costs):
    """Each task's first round comes before anything is known of its cost."""
    budget, due, spent = Budget(0, Clock()), dict.fromkeys(range(len(costs)), 0.0), []
    for task in due:
        budget.paid_at(str(task), 0, 0)
    while (now := min(due.values())) < 3600:
        task = min(due, key=due.get)
        spent.append((now, costs[task]))
        due[task] = max(budget.paid_at(str(task), now, costs[task]), now + 0.25)
    assert sum(cost for at, cost in spent if at < 60) - sum(costs) <= 0.03 * 60
    assert sum(cost for at, cost in spent if at >= 60) <= 0.001 * 3540


def rounds_of_a_node(chance, began_s=1_800_000_000):
    """The Unix times of an hour's rounds, on a node that was booted at a time of its own."""
    clock, booted = Clock(), chance.uniform(1e3, 1e6)
    clock.offset_ms = 1000 * (began_s - booted)
    budget, now = Budget(booted + chance.random(), clock), booted + 70 + chance.random()
    while (now := budget.paid_at("python", now, chance.uniform(0.02, 0.03))) < booted + 3600:
        yield now + clock.offset_ms / 1000


def test_a_thousand_nodes_interrupt_their_ranks_at_the_same_moments():
    chance = random.Random(1)
    nodes = [list(rounds_of_a_node(chance)) for _ in range(1000)]
    moments = {round(at, 2) for rounds in nodes for at in rounds}
    assert len(moments) < 10 * len(nodes[0])


@pytest.mark.parametrize("period", [0.5, 1, 8, 10, 32])
def test_rounds_do_not_keep_step_with_a_program(period):
    chance = random.Random(2)
    times = [at for hour in range(30) for at in rounds_of_a_node(chance, 1_800_000_000 + 3600 * hour)]
    quarters = Counter(int(at % period / period * 4) for at in times)
    assert [quarters[each] / len(times) for each in range(4)] == pytest.approx([0.25] * 4, abs=0.03)


def test_a_slow_look_before_the_program_starts_does_not_cost_its_first_minute():
    budget = Budget(0, Clock())
    waits = [budget.paid_at(task, 0, 0.02, idle=True) for task in ("native", "python", "workers", "spins")]
    assert max(waits) <= 5
    assert all(0.02 / wait <= 0.03 for wait in waits)


def test_a_long_rest_after_naming_leaves_the_first_minute_room_for_its_samples():
    budget = Budget(0, Clock())
    # At the manual's 3 % and 0.1 %, these 50 s and the 1,500 s after them are worth the same.
    assert budget.part_earned(10, 60, 1560) == pytest.approx(0.5, abs=0.03)
    assert [budget.part_earned(100, now, 500) for now in (200, 500, 900)] == pytest.approx([0.25, 1, 1])


def test_a_program_with_many_frames_gets_single_looks():
    program = "import sys, threading as t\nfor _ in range(200): t.Thread(target=sys.stdin.read, daemon=True).start()\nprint(flush=True); t.Event().wait()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        try:
            job.stdout.readline()
            look = Burst(find_py_spy(), job.pid)
            look.has_ended(0)
            assert len(look.take()) == 201
        finally:
            job.kill()
    assert look.frames == 200 * 3 + 3
    assert Program(look.frames).affordable_samples() == 0
    assert Program(20).affordable_samples() >= 40


def test_a_program_that_cannot_be_read_is_tried_ever_more_seldom():
    program, tries = Program(), 0
    while program.retry_at < 86400:
        program.note_failure(too_costly=False, is_python=False, now=program.retry_at)
        tries += 1
    assert tries <= 12


@pytest.mark.parametrize("limit", [0, 64 << 10, 256 << 10])
def test_all_of_a_users_collectors_together_leave_the_job_its_locked_memory(limit):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job, contextlib.ExitStack() as held:
        resource.prlimit(job.pid, resource.RLIMIT_MEMLOCK, (limit, limit))
        leases = [held.enter_context(contextlib.closing(Lease(16, [job.pid]))) for _ in range(5)]
        assert sum(each.rings for each in leases) * perf.RING_BYTES <= limit
