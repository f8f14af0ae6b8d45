"""What a report calls a job, what it says is left out, and how its shares add up."""

import pytest
from support.in_memory import text_of
from support.summaries import GIB, made_up_summary

from omnistat_lite.analysis.headline import Figures
from omnistat_lite.analysis.summary import ProcessUsage


def test_what_one_table_lacks_is_not_called_unmeasured_where_the_report_shows_it():
    summary = made_up_summary(1, 1)
    summary.processes = [ProcessUsage("node1", 7, "solver", 10, None, GIB)]
    text = text_of(summary)
    assert "GPU busy, mean 80%" in text
    assert text.endswith(
        'Not measured: Memory peak in "Heaviest processes", GPU busy mean in "Heaviest processes".'
    )


@pytest.mark.parametrize(
    ("name", "named", "running", "title"),
    [
        ("python3", False, [("ffmpeg", None), ("python3", None), ("python3", "train.py")], "train.py"),
        ("python3.12", False, [("python3.12", None), ("sleep", None)], "python3.12"),
        ("srun", False, [("srun", None), ("python", "fit.py")], "fit.py"),
        ("mpirun.mpich", False, [("hydra_pmi_proxy", None), ("solver", None)], "solver"),
        ("torchrun", False, [("python", "torchrun"), ("python", "ddp.py")], "ddp.py"),
        ("srun", False, [], "srun"),
        ("python", True, [("python", "fit.py")], "python"),
        ("relax", False, [("python", "fit.py")], "relax"),
    ],
)
def test_a_job_with_no_name_of_its_own_is_titled_by_what_it_ran(name, named, running, title):
    summary = made_up_summary(1, 0)
    summary.job.name, summary.job.named = name, named
    summary.processes = [
        ProcessUsage("node1", pid, command, 100 - pid, script=script)
        for pid, (command, script) in enumerate(running)
    ]
    assert text_of(summary).startswith(f"Job 48213: {title} =")
    assert Figures.of(summary).title == title
