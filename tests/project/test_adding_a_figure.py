"""A figure that is declared in two source files appears wherever figures do."""

import re
import shutil
import subprocess

import pytest
from support.package_copy import use_a_copy
from support.tool import CHECKOUT

FIELD = "write_calls: float | None = None"
ROW = 'Figure("write_calls", "Write calls", "count", "nodes.write_calls", SUM, "Write calls", metrics.JOB_WRITE_OPERATIONS)'
KEYS = ("key report.nodes.write_calls", "key report.totals.write_calls")
# A gauge that no report fetched before, and a counter that began when the node booted
OTHER_FIELDS = "load: Stat | None = None", "forks: float | None = None"
OTHER_ROWS = (
    'Figure("load", "Load, peak", "cores", "nodes.load.max", HIGHEST, metric=metrics.HOST_LOAD)',
    'Figure("forks", "Forks", "count", "nodes.forks", SUM, metric=metrics.HOST_FORKS)',
)


def append_to_block(path, opening, closing, lines):
    added = "".join(f"\n    {line}" for line in lines)
    text, count = re.subn(f"(?s)({re.escape(opening)}.*?)(?={closing})", rf"\1{added}", path.read_text())
    assert count == 1
    path.write_text(text)


def forks_since_boot():
    with open("/proc/stat") as file:
        return int(re.search(r"processes (\d+)", file.read())[1])


@pytest.mark.full
def test_the_recipe_in_a_copy_of_the_package(tool):
    analysis = use_a_copy(tool) / "omnistat_lite/analysis"
    append_to_block(analysis / "summary.py", "class NodeUsage:", "\n\n\n", [FIELD, *OTHER_FIELDS])
    append_to_block(analysis / "summary.py", "class Totals:", "\n\n\n", [FIELD])
    append_to_block(analysis / "figures.py", "_TABLE = [", "\n]", [f"{row}," for row in (ROW, *OTHER_ROWS)])

    before = forks_since_boot()
    writer = (
        "sleep 0.5; for n in $(seq 50); do /bin/true; done; dd if=/dev/zero of=/dev/null count=40000; sleep 1"
    )
    tool("run", "--no-report", "--interval", "0.1", "sh", "-c", writer)
    forks, summary = forks_since_boot() - before, tool.report()
    (node,) = summary["nodes"]
    assert summary["totals"]["write_calls"] == node["write_calls"] == pytest.approx(40_000, abs=200)
    assert 50 <= node["forks"] <= forks
    (load,) = tool.query("max_over_time(omnistat_host_cpu_load1[$span])")
    assert node["load"]["max"] == pytest.approx(float(load["value"][1]))

    calls = f"{node['write_calls']:,.0f}"
    table = tool("report").stdout.partition("The job's use of each node\n")[2]
    upper, lower, *rows = (line.split() for line in table.splitlines()[:4])
    assert (upper[-1], lower[-1]) == ("Write", "calls") and calls in rows[0] + rows[1]
    compared = " ".join(tool("compare", tool.job_folder, tool.job_folder).stdout.split())
    assert f"Write calls {calls} {calls} same" in compared and "Load, peak" in compared

    for folder in ("scripts", "tests"):
        (tool.folder / folder).mkdir()
    (tool.folder / "tests/surface.txt").write_text(
        (CHECKOUT / "tests/surface.txt").read_text() + "\n".join(KEYS)
    )
    script = shutil.copy(CHECKOUT / "scripts/list-keys", tool.folder / "scripts")
    page = subprocess.check_output([tool.program.with_name("python"), script], text=True)
    assert "| `write_calls` | Write calls | The sum of `nodes.write_calls` |" in page
    assert all(re.search(rf"(?m)^\| `{part}` .*`write_calls`", page) for part in ("nodes", "totals"))
