"""Profile blocks as commit f401e11 wrote them. Every later release must read them. Never write them anew.

On a simulated GPU, a traced program ran the kernel "gemm" 100 times for 2 ms, a collective 50 times for 1 ms,
and a copy 20 times for 1 ms, all within 992 ms. Then train.py computed for 5 s in `work`, and slept for 3 s in
`rest`. The counts of samples and the milliseconds are those that the release itself reported. The index was
left out, since the journal rebuilds it.
"""

import shutil

import pytest
from support.tool import CHECKOUT


@pytest.fixture(autouse=True)
def sample(tool):
    shutil.copytree(CHECKOUT / "tests/samples/format-1-profiles", tool.data)


def test_the_report_has_every_stack_and_kernel(tool):
    summary = tool.report()
    assert summary["unavailable"] == []  # nothing counts as lost
    assert [(each["function"], each["line"], each["samples"]) for each in summary["hotspots"]] == [
        ("work", 5, 99),
        ("rest", 9, 52),
    ]
    assert (summary["time_splits"][0]["samples"], round(summary["time_split"]["sleep"])) == (61, 31)
    assert [
        (each["name"], each["count"], each["seconds"]) for each in summary["kernels"] + summary["copies"]
    ] == [
        ("gemm", 100, 0.2),
        ("ncclDevKernel_AllReduce", 50, 0.05),
        ("pageable host to GPU", 20, 0.02),
    ]
    assert summary["gpu_time_splits"][0]["idle_percent"] == pytest.approx(100 * (992 - 270) / 992, abs=0.01)


def test_the_exports_and_the_last_stacks_open(tool):
    assert tool("export", "--stacks").stdout.splitlines() == [
        "train.py (node1);<module> (/srv/job/train.py:13);work (/srv/job/train.py:5) 5052",
        "train.py (node1);<module> (/srv/job/train.py:14);rest (/srv/job/train.py:9) 3069",
    ]
    assert tool("export", "--kernels").stdout.splitlines()[1:] == [
        "node1,0,gemm,100,200000000",
        "node1,0,ncclDevKernel_AllReduce,50,50000000",
    ]
    assert "train.py on node1 in rest (train.py:9)" in tool("stacks").stdout
