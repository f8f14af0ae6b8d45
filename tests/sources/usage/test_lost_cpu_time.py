"""The collector knows when steps have taken CPU time with them."""

import pytest

from omnistat_lite.process import Stat, parse_stat
from omnistat_lite.sources.usage import steps
from omnistat_lite.sources.usage.accounts import Accounts
from omnistat_lite.sources.usage.table import Process, Role


def task(state="R", started=0.0):
    return Process(Stat(2, "solver", state, 1, False, 0.5, 0, started), Role.JOB, recent_cores=1, step="0")


@pytest.mark.parametrize(
    ("state", "daemon", "lost"),
    [("R", "tells", 0), ("R", "has ended", 0.4), ("R", "ends untold", 0.4), ("Z", "has ended", 0)],
)
def test_a_tasks_last_moments_are_lost_unless_its_daemon_tells_them(state, daemon, lost):
    parent, child = Process(Stat(1, "slurmstepd", "S", 0, False, 0, 0, 0), Role.DAEMON, step="0"), task(state)
    accounts = Accounts()
    accounts.post({1: parent, 2: child}, [parent, child], [], 0)
    if daemon == "has ended":
        accounts.post({}, [], [parent, child], 0.4)
    else:
        parent.stat = parent.stat._replace(children_cpu_seconds=0.9 if daemon == "tells" else 0)
        accounts.post({1: parent}, [parent], [child], 0.4)
        accounts.post({}, [], [parent], 0.5)
    assert accounts.lost_step_cpu == pytest.approx(lost, abs=0.011)


def test_what_the_kernel_rounds_off_adds_up_over_many_steps():
    accounts = Accounts()
    for _ in range(100):
        accounts.post({}, [], [task("Z")], 0)
    assert accounts.lost_step_cpu == pytest.approx(100 * 0.01 / 2)


@pytest.mark.parametrize(("blind_seconds", "unseen"), [(0.05, 0), (1, 0.8)])
def test_a_step_that_fits_between_two_scans_stands_for_those_that_did(monkeypatch, blind_seconds, unseen):
    clock = iter([100.04, 100.2])
    monkeypatch.setattr(steps, "uptime", lambda: next(clock))
    seen = steps.Steps(None)
    seen.update([task(started=100)], {"0": 0.04}, False, blind_seconds)
    seen.update([], {"0": 0.2}, True, 0.16)
    assert seen.unseen_cpu == pytest.approx(unseen, abs=0.001)


def test_a_step_whose_launcher_was_found_first_stands_for_those_that_came_before_that(monkeypatch):
    clock = iter([99.99, 100.04, 100.2, 100.34, 100.5])
    monkeypatch.setattr(steps, "uptime", lambda: next(clock))
    seen, second = steps.Steps(None), task(started=100.3)
    second.step = "1"
    seen.update([], {}, False, 1)
    seen.update([task(started=100)], {"0": 0.04}, False, 0.05)
    seen.update([], {"0": 0.2}, True, 0.05)
    seen.update([second], {"0": 0.2, "1": 0.04}, False, 0.05)
    seen.update([], {"0": 0.2, "1": 0.2}, True, 0.05)
    assert seen.unseen_cpu == pytest.approx(0.8, abs=0.001)


@pytest.mark.parametrize(
    ("start", "threads", "is_there"),
    [("Z 1792 1788 1090", 1, True), ("X 1792 1788 1090", 1, False), ("Z 0 -1 -1", 0, False)],
)
def test_a_process_that_is_being_reaped_has_ended(start, threads, is_there):
    """Linux shows such lines for a moment. Its reaper then has its totals, which must not count twice."""
    line = f"1795 (python) {start} 0 -1 4227148 78 0 0 0 0 0 0 0 20 0 {threads} 0 1488705 0 0 0 0 0"
    assert bool(parse_stat(1795, line.encode())) == is_there
