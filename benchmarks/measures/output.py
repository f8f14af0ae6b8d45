"""What reading the job's output adds to the first node, for a progress bar and for a flood."""

import subprocess
import time
from pathlib import Path

from benchmarks.meters import pss_mib
from benchmarks.table import bounded, compared

# The file is cut now and then, so that the disk need not hold it.
_WRITER = """
import os, sys, time
step, began = 0, time.monotonic()
while os.path.exists("running"):
    step += 1
    os.write(1, (f"step {{step}}/9999999 loss 0.5\\n" + {filler}).encode())
    if os.lseek(1, 0, os.SEEK_CUR) > 1 << 30: os.ftruncate(1, 0), os.lseek(1, 0, os.SEEK_SET)
    time.sleep(max(began + step / 10 - time.monotonic(), 0))
raise OSError("the end")
"""
_FILLERS = {
    "10 lines a second": "''",
    "10 MB a second": "'cell 48211 of block 7 has the residual 1.25e-03 at this iteration\\n' * 15_152",
}


def _start(bench, filler, *flags):
    tool = bench.tool()
    (tool.folder / "running").touch()
    with (tool.folder / "out").open("wb") as out:
        command = ("python3", "-c", _WRITER.format(filler=filler))
        flags = ("--no-report", "--stacks", "off", *flags)
        return tool, tool.popen("run", *flags, "--", *command, stdout=out, stderr=subprocess.STDOUT)


def _cpu_seconds(pid):
    return (
        sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def _stop(tool, run):
    (tool.folder / "running").unlink()
    began = time.monotonic()
    run.wait(120)
    return time.monotonic() - began


def measure(bench):
    """Each job runs beside its twin, which has --log off."""
    seconds = bench.size(120, 2)
    for name, filler in _FILLERS.items():
        twins = [_start(bench, filler), _start(bench, filler, "--log", "off")]
        pids = [tool.pid_of("omnistat-watch") for tool, _ in twins]
        time.sleep(2)
        before, memory = list(map(_cpu_seconds, pids)), [0, 0]
        for _ in range(seconds):
            time.sleep(1)
            memory = [max(most, pss_mib([pid], "Pss_Anon")) for most, pid in zip(memory, pids)]
        read, unread = (_cpu_seconds(pid) - first for pid, first in zip(pids, before))
        stops = [_stop(*each) for each in twins]
        assert twins[0][0].report()["job"]["cause"]["text"] == "OSError: the end"
        yield bounded(f"Reading an output of {name}", "% of a core", 100 * (read - unread) / seconds, 0.6)
        yield compared("The supervisor's memory meanwhile", "MiB", *memory, peer="--log off")
        yield compared("The end of the job, which has failed", "s", *stops, peer="--log off")
