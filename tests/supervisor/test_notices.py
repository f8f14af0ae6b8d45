"""What becomes of a job's signals as time passes."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest
from support.waiting import wait_for

from omnistat_lite.analysis.more_time import time_limit_verdict
from omnistat_lite.job.facts import Allocation, Job, Step
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.logs.record import Record
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.supervisor.naming import step_name
from omnistat_lite.supervisor.notices import Notices

START_MS = 1_700_000_000_000


class Signalled:
    """A job whose clock is set by hand."""

    def __init__(self, folder, **facts):
        self.job = Job("7", "ada", "slurm", {}, script_ms=START_MS, **facts)
        self.seconds, self.verdicts, self.file = 0, [], folder / "ending.jsonl"
        clock = SimpleNamespace(now_ms=lambda: START_MS + 1000 * self.seconds)
        self.scheduler = Scheduler({})
        self.notices = Notices(self.job, self.scheduler, self.file, clock, lambda: self.verdicts.append(1))

    def send(self, seconds, number, meaning="cancelled"):
        self.seconds = seconds
        self.notices.take(number, script_ran=True)
        wait_for(lambda: self.file.exists() and meaning in self.file.read_text(), "the notice")

    def reach(self, seconds):
        self.seconds = seconds
        wait_for(lambda: self.notices.tend() > 1, "the scheduler's answer")

    def end(self, exit_code):
        self.job.exit_code = exit_code
        self.notices.settle(orderly=True)
        return self.job.signal, self.job.ending


@pytest.mark.parametrize(
    ("number", "seconds", "exit_code", "ended_it"),
    [
        (signal.SIGTERM, 25, 0, True),
        (signal.SIGTERM, 35, 0, False),
        (signal.SIGTERM, 35, 139, False),
        (signal.SIGHUP, 0, 129, True),
        (signal.SIGHUP, 5, 0, False),
        (signal.SIGALRM, 5, 3, False),
    ],
)
def test_a_signal_counts_only_if_the_job_ended_of_it(tmp_path, number, seconds, exit_code, ended_it):
    job = Signalled(tmp_path)
    job.send(0, number)
    job.reach(seconds)
    assert job.end(exit_code) == ((number.name, "cancelled") if ended_it else (None, None))
    assert job.file.exists() == job.notices.told_to_end == ended_it


def test_a_longer_grace_of_the_site_is_not_taken_for_survival(tmp_path):
    job = Signalled(tmp_path)
    job.scheduler.ending = lambda *_, **__: "cancelled"
    job.send(0, signal.SIGTERM)
    job.reach(100)
    assert job.end(0) == ("SIGTERM", "cancelled")


def test_the_question_to_the_scheduler_outlives_a_second_term(tmp_path):
    job, command = Signalled(tmp_path), "import os; os.kill(os.getpid(), 15); print('time-limit', end='')"
    job.scheduler.ending = lambda *_: job.scheduler.ask(sys.executable, "-c", command)
    job.send(0, signal.SIGTERM, "time-limit")
    assert (job.end(143)[1], job.verdicts) == ("time-limit", [1])


@pytest.mark.parametrize("warned_at", [100, 3590])
def test_the_time_limit_is_known_after_an_earlier_term(tmp_path, warned_at):
    job = Signalled(tmp_path, deadline_ms=START_MS + 3_600_000)
    job.send(warned_at, signal.SIGTERM)
    job.reach(3599)
    wait_for(lambda: job.notices.take(signal.SIGALRM, True) or job.verdicts, "the verdict")
    job.notices.take(signal.SIGALRM, True)
    assert (job.end(0)[1], job.verdicts) == ("time-limit", [1])


@pytest.mark.parametrize(("seconds", "left"), [(3590, 10), (3620, -20), (4000, None)])
def test_a_limit_that_is_long_past_has_been_raised(tmp_path, seconds, left):
    job = Signalled(tmp_path, time_limit_seconds=3600)
    job.seconds = seconds
    assert job.notices.seconds_left() == left


def test_the_verdict_asks_for_the_time_that_is_needed_unless_that_is_unknown_or_in_vain(tmp_path):
    job, folder = Job("7", "ada", "slurm", {"n": Allocation()}, time_limit_seconds=7200), JobFolder(tmp_path)
    assert "--time" not in time_limit_verdict(job, folder, START_MS)
    job.script_ms = START_MS - 2 * 3600_000
    Record(finish_ms=START_MS + 8 * 3600_000).save(folder)
    assert "--time=11:30:00" in time_limit_verdict(job, folder, START_MS)
    folder.findings.write_text(json.dumps({"findings": [{"rule": "stall", "endless": True}]}))
    assert "--time" not in time_limit_verdict(job, folder, START_MS)


@pytest.mark.parametrize(
    ("name", "seconds", "exit_code", "kept"),
    [("T=s3cret", 0, 0, False), ("s3cret", 1, 2, False), ("sh", 0, 2, True), ("warm up", 60, 2, True)],
)
def test_a_step_that_may_not_have_started_loses_its_name(name, seconds, exit_code, kept):
    job = Job("7", "ada", "slurm", {}, exit_code=exit_code)
    assert step_name(Step("1", name, 0, 1000 * seconds, []), job) == (name if kept else "")
