"""What reports make of a job's progress, and of the line that says why it failed."""

import numpy as np
import pytest
from support.in_memory import Run, text_of

from omnistat_lite import metrics
from omnistat_lite.journal.profile import Frame, Stack, Who
from omnistat_lite.logs.record import Cause, Record
from omnistat_lite.report.comparison import compared

LIMIT = {"state": "interrupted", "exit_code": 143, "ending": "time-limit", "time_limit_seconds": 3600}


def counting(job, rates, total=None, steady=True, first=0):
    """`rates` divides the job's time evenly."""
    seconds = job.seconds[10::10]
    counts = first + 10 * np.cumsum(np.repeat(rates, len(seconds) // len(rates)))
    left = total and (total - counts[-1]) / rates[-1]
    labels = {"counter": "1", "unit": "steps", "format": "tqdm"}
    job.events(metrics.PROGRESS_DONE, seconds, counts, **labels)
    for metric, value in zip(metrics.PROGRESS[1:], (total, rates[-1], left, steady and left)):
        if value:
            job.events(metric, seconds[-1:], value, **labels)
    return job


def failed(cause=None, exit_code=1, **record):
    job = Run(exit_code=exit_code)
    job.output = Record(cause=cause, **record)
    return job


def only(job, rule):
    (found,) = (each for each in job.findings() if each.rule == rule)
    return f"{found.message} {found.advice}"


def test_the_verdict_quotes_the_line_and_the_finding_joins_it_with_the_fullest_gpu():
    cause = Cause("CUDA out of memory.", "gpu-memory", 3, "/home/ada/train.py", 40)
    job = failed(cause).node().gpu(gibibytes=40).gpu(gibibytes=79.2)
    assert 'This job ended with exit code 1: "CUDA out of memory." (rank 3, train.py:40).' in job.text()
    assert "n0 GPU 1 was 99% full." in job.text()
    assert job.review()[0].to_json()["job"]["cause"] == vars(cause)


def test_the_four_kinds_of_memory_get_four_fixes():
    fixes = {
        "gpu-memory": "smaller batch",
        "host-memory": "Ask for more of it",
        "shared-memory": "/dev/shm",
        "java-heap": "-Xmx",
    }
    for kind in fixes:
        words = failed(Cause("x", kind)).node(gibibytes=63).findings()[0].advice
        assert [each for each, fix in fixes.items() if fix in words] == [kind]


@pytest.mark.parametrize("cause", [None, Cause("srun: error: n0: task 0: Killed", "killed")])
def test_a_kill_is_laid_to_memory_only_if_that_was_short(cause):
    assert "for more" not in (words := only(failed(cause, 137).node(gibibytes=1), "job-failed"))
    assert "rank that aborted" in words
    assert "for more" in only(failed(cause, 137).node(gibibytes=63), "job-failed")


def test_with_no_telling_line_the_last_program_is_named_and_nothing_is_guessed():
    job = failed(exit_code=139, full_disks=["the data folder"]).node()
    job.sampled(
        Who(1, "prepare.py"), lambda at: {Stack("python", (Frame("f", "p.py", 1),)): 1} if at < 3000 else {}
    )
    relax = Stack("native", (Frame("relax", "/src/solver.c", 88),), "compute", account="running")
    words = only(job.sampled(Who(2, "solver"), lambda at: {relax: 1} if at > 3000 else {}), "job-failed")
    assert "solver was last seen in relax (solver.c:88), 3 s before the end" in words
    assert "the disk of the data folder was full" in words
    assert "python" not in words


def test_the_time_that_is_advised_would_have_been_enough():
    job = counting(Run(**LIMIT).node(), [2], total=48_000)
    assert "It had done 7,200 of 48,000 steps (15%). At 2 steps a second it needed 6 h 40 min." in job.text()
    assert "--time=07:40:00" in job.text()
    assert job.review()[0].to_json()["progress"] == {
        "done": 7200,
        "total": 48_000,
        "percent": 15,
        "per_second": 2,
        "seconds_left": 20_400,
        "unit": "steps",
    }


def test_without_a_total_no_time_is_invented():
    for job in (Run(**LIMIT).node(), counting(Run(**LIMIT).node(), [2])):
        assert "ask for more time" in job.text()
        assert "--time" not in job.text()


def test_more_time_is_not_advised_to_ranks_that_waited_for_a_dead_one():
    job = counting(Run(**LIMIT).node(), [2], total=48_000)
    job.output = Record(cause=Cause("KeyError: 1", "python-exception", 2))
    assert "More time would not help" in job.text()
    assert "--time" not in job.text()


@pytest.mark.parametrize(
    ("total", "steady", "is_found"), [(55_200, True, True), (55_200, False, False), (28_000, True, False)]
)
def test_a_running_job_will_not_finish_only_on_a_steady_rate(total, steady, is_found):
    job = counting(
        Run(state="running", exit_code=None, time_limit_seconds=4 * 3600).node(), [2], total, steady
    )
    assert ("At 2 steps a second this job needs 7 h 40 min, and has 4 h." in job.text()) == is_found
    assert ("will-not-finish" in job.rules()) == is_found


def test_a_slowdown_says_when_it_began_and_what_else_changed():
    job = counting(Run().node().gpu(clock=1900).gpu(clock=[1900, 1900, 1200]), [2, 2, 1.2])
    words = only(job, "slowdown")
    assert "After 40 min the rate fell from 2 steps a second to 1.2 steps a second" in words
    assert "That cost 8 min. At that time n0 GPU 1's clock went from 1.9 GHz to 1.2 GHz." in words
    assert job.review()[1].panels[0].mean[[0, -1], 0].tolist() == pytest.approx([2, 1.2])


@pytest.mark.parametrize(
    "rates",
    [[2] * 59 + [0.1], [2, 2, 2, 1, 2, 2], [9] + [2] * 19, [1, 2, 2], [2, 2, 2, 0.2] * 9, [2, 2, 1.8]],
    ids=["one slow minute", "it recovers", "a fast start", "a slow start", "checkpoints", "a little"],
)
def test_a_rate_that_does_not_stay_down_is_no_slowdown(rates):
    assert counting(Run().node(), rates).rules() == []


def test_a_count_that_advances_is_a_sign_of_life():
    job = Run().node([15, 0, 0]).scanned(cpu=[1, 0, 0])
    assert "stall" in job.rules()
    job.events(metrics.OUTPUT_ADVANCES, np.arange(0, 3601, 20), np.arange(181))
    assert "stall" not in job.rules()


def test_a_loss_that_the_program_gives_itself_beats_the_printed_one():
    job = Run().node().events(metrics.FOM_NOT_FINITE, [900], 1, name="loss", source="output")
    assert job.rules() == ["diverged"]
    assert "NaN" not in text_of(job.events(metrics.FOM, [900], 0.5, name="loss").review()[0])


def test_compare_gives_the_speed_up_and_the_energy_of_a_step_also_for_a_resumed_run():
    slow = counting(Run().node().gpu(watts=400), [2]).review()[0]
    fast = counting(Run().node().gpu(watts=500), [5], first=90_000).review()[0]
    (section,) = (each for each in compared(slow, fast) if each.title == "Progress")
    assert [[cell.value for cell in row.cells[1:3]] for row in section.table.rows] == [
        [2, 5],
        [1, 2.5],
        pytest.approx([200, 100], rel=0.01),
    ]
