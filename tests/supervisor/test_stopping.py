"""The supervisor's last word on a stop, over real processes and a round whose verdict is given."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support.waiting import wait_for

from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.process import Clock, read_stat, uptime
from omnistat_lite.supervisor import watchdog_rounds
from omnistat_lite.supervisor.stopping import Stopping
from omnistat_lite.supervisor.termination import descendants

ROUND = f"""
import json, os, sys, time
may_stop = json.load(sys.stdin)["stop_on_stall"]
while not os.path.exists(sys.argv[1]): time.sleep(0.01)
print({json.dumps([1000, 20, "being ended"])!r} if may_stop else "[1000, null]")
"""


@pytest.fixture
def callers():
    shells = [subprocess.Popen(["sh", "-c", "sleep 100; read _"], stdin=subprocess.PIPE) for _ in range(2)]
    tasks = [wait_for(lambda each=each: descendants([each.pid]), "the task")[0].pid for each in shells]
    yield [each.pid for each in shells], tasks
    for shell in shells:
        for task in descendants([shell.pid]):
            os.kill(task.pid, signal.SIGKILL)
        shell.communicate()


@pytest.mark.parametrize("meanwhile", ["nothing", "suspended", "resumed", "five minutes", "another run"])
def test_a_stop_is_carried_out_only_if_nothing_has_happened_since(tmp_path, monkeypatch, callers, meanwhile):
    (caller, other), (task, others_task) = callers
    monkeypatch.setattr(
        watchdog_rounds, "our_command", lambda _: [sys.executable, "-c", ROUND, tmp_path / "go"]
    )
    clock = Clock()
    job = Job("7", "ada", "local", {"n": Allocation()}, launched_ms=clock.at_ms(uptime() - 600))
    writer = SimpleNamespace(
        shared=None, closes_folder=True, folder=JobFolder(tmp_path), journals=[], save=lambda: True
    )
    with (tmp_path / "output").open("w") as output:
        settings = Settings(warn_after=1e-9, min_samples=0)
        rounds = watchdog_rounds.WatchdogRounds(job, settings, output.fileno(), "/")
        stopping, present = Stopping(job, rounds, writer, clock, lambda: None, True), [caller]
        stopping.arm(caller)
        stopping.tend(present)
        if meanwhile == "suspended":
            os.kill(task, signal.SIGSTOP)
            wait_for(lambda: read_stat(task).state == "T", "the task to stop")
        elif meanwhile == "resumed":
            stopping.doubt()
        elif meanwhile == "five minutes":
            later = SimpleNamespace(monotonic=lambda: time.monotonic() + 300)
            monkeypatch.setattr(watchdog_rounds, "time", later)
        elif meanwhile == "another run":
            present.append(other)
        (tmp_path / "go").touch()
        wait_for(lambda: stopping.tend(present) != 60, "the round's answer")
        rounds.close()
    if stopped := meanwhile == "nothing":
        wait_for(lambda: not read_stat(task), "the task to end")
    assert (bool(job.stalled_seconds), read_stat(task) is None) == (stopped, stopped)
    assert (tmp_path / "output").read_text() == ("being ended" if stopped else "")
    assert read_stat(others_task)
