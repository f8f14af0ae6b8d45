"""What a report calls a job, what it says is left out, and how its shares add up."""

import random
import re

import pytest
from support.in_memory import text_of
from support.summaries import GIB, made_up_summary

from omnistat_lite.analysis.headline import Figures
from omnistat_lite.analysis.summary import GpuTimeSplit, Hotspot, KernelUsage, ProcessUsage, TimeSplit
from omnistat_lite.journal.profile import STATES
from omnistat_lite.report.sections import kernels, time_use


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


@pytest.mark.parametrize(
    "section", [time_use.split, time_use.hot_lines, kernels.top_kernels, kernels.gpu_time]
)
def test_the_shares_of_a_whole_add_up_to_100(section):
    chance, summary = random.Random(0), made_up_summary(1, 1)
    for _ in range(200):
        weights = sorted((chance.uniform(1, 9) for _ in range(4)), reverse=True)
        shares = [100 * weight / sum(weights) for weight in weights]
        summary.time_splits = [TimeSplit(None, 500, dict.fromkeys(STATES) | dict(zip(STATES, shares)), None)]
        summary.hotspots = [
            Hotspot("f", "a.py", n, False, each, None, 99, None) for n, each in enumerate(shares)
        ]
        summary.kernels = summary.copies = [KernelUsage(f"k{n}", 1, each) for n, each in enumerate(weights)]
        summary.gpu_time_splits = [GpuTimeSplit("node1", "0", 60, *shares)]
        text = " ".join(cell for row in section(summary).table.rows for cell in row.texts)
        shown = [int(each) for each in re.findall(r"(\d+)%", text)]
        assert sum(shown) == 100
        assert shown == pytest.approx(shares, abs=1)


def test_no_cost_of_tracing_is_stated_that_was_not_measured():
    summary = made_up_summary(1, 1)
    summary.gpu_time_splits = [GpuTimeSplit("node1", "0", 60, 70, 0, 0, 30)]
    assert kernels.gpu_time(summary).lines[-1].endswith("includes the cost of tracing.")
