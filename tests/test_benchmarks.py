import subprocess

import pytest
from support.tool import CHECKOUT


@pytest.mark.full
@pytest.mark.root
def test_the_benchmarks_print_a_table_and_say_what_they_left_out():
    command = [CHECKOUT / "benchmarks/run", "--quick", "--only", "collector", "small_report", "big_node"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in (
        "| Samples stored at 10 ms |",
        "| PDF report, 2 nodes",
        "256 cores",
        "Left out: Omnistat",
    ):
        assert expected in done.stdout
