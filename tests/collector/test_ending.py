"""What a collector does at the end of a job whose supervisor may have been killed."""

import os
import signal
import subprocess

import pytest

from omnistat_lite.collector import ending
from omnistat_lite.collector.plan import Plan
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.process import Clock, read_stat
from omnistat_lite.rms.base import Scheduler


@pytest.mark.parametrize("killed", [True, False])
def test_it_gives_the_verdict_on_a_time_limit_only_for_a_dead_supervisor(tmp_path, monkeypatch, killed):
    monkeypatch.setattr(ending, "sweep", lambda: None)  # the machine's temporary folders are not the test's
    clock, folder, errors = Clock(), JobFolder(tmp_path), tmp_path / "errors"
    now_ms = clock.now_ms()
    job = Job("7", "ada", "slurm", {"n": Allocation()}, time_limit_seconds=60, deadline_ms=now_ms)
    job.start_ms = now_ms - 60_000
    folder.save(job, Settings())
    supervisor = (os.getpid(), 0.0 if killed else read_stat(os.getpid()).started)
    with errors.open("w") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stderr=file) as script:
        root = (script.pid, read_stat(script.pid).started)
        plan = Plan(job, Settings(), str(tmp_path), "key", "n", "n", supervisor, root)
        end = ending.Ending(plan, Scheduler({}), "n", folder, clock)
        assert [end.take_signal(signal.SIGTERM) for _ in range(2)] == [True, False]
        end.finish()
    assert (folder.load().signal, folder.load().ending) == ("SIGTERM", "time-limit")
    assert errors.read_text().count("The job reached its time limit") == int(killed)
