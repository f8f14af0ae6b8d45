"""A whole folder of format 1, as a release wrote it. Every later release must read it. Never write it anew.

A two-node SLURM job with simulated GPUs: node1's ran at 93 % and 500 W, node2's at 7 % and 100 W. It had the
phase "solve" around `srun sleep 4`, and the figure of merit "rate" of 4.5. Three 1 ms runs of the kernel "gemm"
were imported.
"""

import json
import shutil

import pytest
from support.tool import CHECKOUT


@pytest.fixture
def folder(tool):
    shutil.copytree(CHECKOUT / "tests/samples/format-1-indexed", tool.data)
    return tool.job_folder


@pytest.mark.parametrize("lost", ["nothing", "victoria.tar", "journal/*"])
def test_the_index_and_the_journal_each_hold_the_whole_job(tool, folder, lost):
    for path in folder.glob(lost):
        path.unlink()
    summary = tool.report()
    assert (summary["job"]["name"], summary["job"]["state"]) == ("solver", "finished")
    assert summary["coverage"]["stored_samples"] == summary["coverage"]["expected_samples"] > 8
    gpus = [
        (gpu["node"], gpu["utilization_percent"]["max"], gpu["power_watts"]["max"]) for gpu in summary["gpus"]
    ]
    assert gpus == [("node1", 93, 500), ("node2", 7, 100)]
    assert [(phase["name"], 4 < phase["seconds"] < 6) for phase in summary["phases"]] == [("solve", True)]
    assert [(each["name"], each["count"], each["seconds"]) for each in summary["kernels"]] == [
        ("gemm", 3, 0.003)
    ]
    assert tool.query("last_over_time(omnistat_fom[$span])")[0]["value"][1] == "4.5"


def test_every_kernels_totals_and_the_headline_open(tool, folder):
    assert "gemm,3,3000000" in tool("export", "--kernels").stdout
    shutil.rmtree(folder / "journal")
    (folder / "victoria.tar").unlink()
    (listed,) = json.loads(tool("jobs", "--json").stdout)["jobs"]
    assert listed["gpu_utilization_percent"] == pytest.approx(50, abs=0.5)
