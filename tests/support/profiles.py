"""What tests ask of a job's profile."""

import re
import subprocess

import pytest

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.journal.profile import ProfileReader
from support.tool import SUPPORT

RUN = "omnistat-lite run --no-report --interval 0.25"
TIMED = SUPPORT / "timed"
OPEN_MPI = "mpirun.openmpi --mca ras ^slurm --mca plm isolated --bind-to none --oversubscribe"


def build(tool, *command, name="app"):
    subprocess.run([*command, "-o", tool.folder / name], cwd=tool.folder, check=True)


def checked_report(tool):
    """The report, once the profile's running time has been held against the job's CPU time."""
    summary, profiles = tool.report(), ProfileReader([tool.job_folder])
    running = 0
    for node in summary["nodes"]:
        stacks = NodeStacks.of(profiles.read(node["node"]))
        running += stacks.seconds[stacks.where(lambda stack: stack.account == "running")].sum()
    assert running == pytest.approx(summary["totals"]["cpu_seconds"], rel=0.05), (running, summary["totals"])
    return summary


def findings_of(summary):
    return {each["rule"]: each for each in summary["findings"] if each["severity"] != "info"}


def timed_lines(output):
    return {int(line): float(share) for line, share in re.findall(r"line (\d+): (\S+)", output)}


def share_of(summary, function):
    return sum(each["percent"] for each in summary["hotspots"] if each["function"] == function)
