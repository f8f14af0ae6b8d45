"""The benchmarks run, at their small sizes."""

import subprocess

import pytest
from support.tool import CHECKOUT


@pytest.mark.full
@pytest.mark.root
def test_the_benchmarks_print_a_table_and_say_what_they_left_out():
    measures = ("default", "slowdown", "collector", "nvidia", "small_report", "big_node")
    command = [CHECKOUT / "benchmarks/run", "--quick", "--only", *measures]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in (
        "| CPU a second by default, for 256 threads",
        "| Slowdown of MPI ranks that keep step |",
        "| Samples stored at 10 ms |",
        "| PDF report, 2 nodes",
        "| NVIDIA's driver at 1 s, for one GPU |",
        "256 cores",
        "Left out: Omnistat",
    ):
        assert expected in done.stdout
