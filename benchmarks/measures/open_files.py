"""What sampling the job's open files costs a node, from the clock of the thread that does it."""

import resource
import time
from pathlib import Path

from benchmarks.table import bounded

_PROGRAM = """
import os, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, ({files} + 100,) * 2)
for rank in range({processes} - 1):
    if not os.fork(): break
kept, out = [os.open("running", os.O_RDONLY) for _ in range({files})], open(f"out{{os.getpid()}}", "wb", 0)
while os.path.exists("running"):
    out.write(bytes(1000))
    time.sleep(0.1)
"""
_MANY = min(50_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100)
_SHAPES = {"one process": (1, 10), "64 processes": (64, 50), f"{_MANY:,} open files": (1, _MANY)}


def _cpu_seconds(pid):
    (task,) = (
        each.parent
        for each in Path(f"/proc/{pid}/task").glob("*/comm")
        if each.read_text() == "omnistat-files\n"
    )
    return int((task / "schedstat").read_text().split()[0]) / 1e9


def measure(bench):
    first, later, runs = bench.size(60, 1), bench.size(180, 1), {}
    for name, (processes, files) in _SHAPES.items():
        tool = bench.tool()
        (tool.folder / "running").touch()
        program = _PROGRAM.format(processes=processes, files=bench.size(files, 10))
        run = tool.popen("run", "--no-report", "--stacks", "off", "--", "python3", "-Sc", program)
        runs[name] = tool, run, tool.pid_of("omnistat-node")
    spent = []
    for seconds in (first, later):
        time.sleep(seconds)
        spent.append({name: _cpu_seconds(pid) for name, (_, _, pid) in runs.items()})
    for name, (tool, run, _) in runs.items():
        (tool.folder / "running").unlink()
        assert run.wait(60) == 0, run.stderr.read()
        early, late = spent[0][name] / first, (spent[1][name] - spent[0][name]) / later
        yield bounded(f"Files of {name}, first minute", "% of a core", 100 * early, 0.6)
        yield bounded(f"Files of {name}, afterwards", "% of a core", 100 * late, 0.05)
