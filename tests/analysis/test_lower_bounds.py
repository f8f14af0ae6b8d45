"""CPU time that is known to be short is shown as a lower bound, and no advice rests on it."""

import pytest
from support.in_memory import Run

from omnistat_lite import metrics
from omnistat_lite.report.comparison import compared

JOBS = {
    "serial-code": lambda: Run(seconds=600).node(1),
    "low-cpu-use": lambda: Run(seconds=600).node(5),
    "imbalance": lambda: Run(seconds=600).node(15).node(7),
    "cpu-contention": lambda: Run(seconds=600).node(8, waits=0.5),
    "cpu-request": lambda: Run(seconds=600).node(1).gpu(100),
}


def losing(run, source, steps=0):
    for step in range(steps):
        for metric in (metrics.STEP_START, metrics.STEP_END):
            run.events(
                metric, [step + 1], run.job.start_ms + 1000 * (step + 1), step=str(step), name="solver"
            )
    return run.events(metrics.UNAVAILABLE, [5], 1, source=source, reason="some is missing")


@pytest.mark.parametrize("source", ["step-cpu", "job-cpu"])
@pytest.mark.parametrize("rule", JOBS)
def test_no_advice_rests_on_a_lower_bound(rule, source):
    assert rule in JOBS[rule]().rules()
    run = losing(JOBS[rule](), source, steps=50)
    assert not set(JOBS) & set(run.rules())
    text = " ".join(run.text().split())
    assert text.count("a lower bound") == 2 and "CPU time could not be counted" in text
    assert "--cpus-per-task" not in text


def test_a_few_brief_steps_cost_a_long_job_no_advice():
    run = losing(Run(seconds=3600).node(1), "step-cpu", steps=3)
    assert "serial-code" in run.rules() and "lower bound" not in run.text()


def test_no_change_is_worked_out_from_a_lower_bound():
    runs = Run(seconds=600).node(2), losing(Run(seconds=600).node(1), "job-cpu")
    whole = compared(*(run.review()[0] for run in runs))[1]
    rows = {name: figures for name, *figures in (row.texts for row in whole.table.rows)}
    assert rows["CPU cores, mean"] == ["2", ">=1", "n/a"]
    assert rows["CPU time"] == ["20 min", ">=10 min", "n/a"]
    assert rows["Memory, peak"] == ["40 GiB", "40 GiB", "same"]
