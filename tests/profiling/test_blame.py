"""Whose sleep counts, among made-up processes."""

from dataclasses import dataclass

import pytest

from omnistat_lite.journal.profile import Who
from omnistat_lite.profiling.blame import assign_stances


@dataclass
class Process:
    program: str
    busy_cores: float
    cpu_seconds: float
    expected: str
    rank: int = None
    worker: bool = False
    has_child: bool = False
    stance: str = ""

    @property
    def who(self):
        return Who(1, self.program, self.rank, self.worker)

    def waits_for_child(self):
        return self.has_child


JOBS = {
    "a pipeline": [
        Process("zcat", 0.1, 9, "idle"),
        Process("bwa", 8, 700, "blocked"),
        Process("sort", 0.4, 300, "idle"),
    ],
    "copies that mostly wait": [Process("client", 1, 9, "blocked"), Process("client", 0, 8, "blocked")],
    "a hang beside a helper": [Process("train.py", 0, 90, "blocked"), Process("wandb-core", 0.1, 4, "idle")],
    "a driver whose child hangs": [
        Process("driver.py", 0, 90, "idle", has_child=True),
        Process("curl", 0, 0.01, "blocked"),
    ],
    "a driver whose child works": [Process("driver.py", 0, 900, "idle"), Process("solver", 1, 2, "blocked")],
    "ranks and their launcher": [
        Process("torchrun", 0, 500, "idle"),
        Process("train.py", 0, 3, "blocked", rank=0),
        Process("wandb-core", 0, 0.2, "idle", rank=0),
        Process("train.py", 1, 90, "blocked", rank=1),
    ],
    "a pool at work": [Process("app.py", 0, 1, "beside"), Process("app.py", 1, 50, "blocked", worker=True)],
    "a pool that is ahead": [
        Process("app.py", 1, 90, "blocked"),
        Process("app.py", 0, 5, "beside", worker=True),
    ],
}


@pytest.mark.parametrize("job", JOBS)
def test_only_the_program_that_does_the_work_is_blamed_for_its_waits(job):
    assign_stances(processes := JOBS[job])
    assert [each.stance for each in processes] == [each.expected for each in processes]
