"""What `--stacks auto` adds to a node, for ordinary programs and for those that are costly to sample."""

import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.bench import Ours
from benchmarks.meters import pss_mib
from benchmarks.table import bounded
from omnistat_lite.process import read_stat
from omnistat_lite.profiling.budget import FIRST_SECONDS

_WAITERS = """
import sys, threading
sys.setrecursionlimit(10_000)
def wait(depth): return wait(depth - 1) if depth else over.wait()
over = threading.Event()
for _ in range({threads}): threading.Thread(target=wait, args=[{depth}]).start()
sys.stdin.read()
over.set()
"""
_MELT = """
units lj
lattice fcc 0.8442
region box block 0 8 0 8 0 8
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.4 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
variable running equal is_file(running)
fix 2 all halt 100 v_running == 0
run 100000000
"""
# The ranks take turns, so that together they keep about one core busy.
_RANK = """
import numpy, os, time
def work():
    end = time.thread_time() + 0.02
    while time.thread_time() < end: numpy.sort(numpy.random.rand(1000))
while os.path.exists("running"):
    work()
    time.sleep(0.02 * ({ranks} - 1) + 0.001)
"""


def _seconds(tool, thread):
    """The CPU time of one of the collector's threads. That of stacks includes py-spy and the unwinder."""
    node = tool.pid_of("omnistat-node")
    (task,) = (each for each in Path(f"/proc/{node}/task").iterdir() if thread in (each / "comm").read_text())
    own = int((task / "schedstat").read_text().split()[0]) / 1e9
    return own + read_stat(node).children_cpu_seconds if thread == "stacks" else own


def _programs(bench):
    """Each one's name, the text of its file, and its command."""
    for ranks in bench.size((1, 64), (2,)):
        command = f"for i in $(seq {ranks}); do python3 input & done; wait"
        yield f"{ranks} Python ranks", _RANK.format(ranks=ranks), command
    for threads in bench.size((200, 2000), (200,)):
        yield f"{threads:,} waiting threads", _WAITERS.format(threads=threads, depth=10), "python3 input"
    yield "a thread 3,000 frames deep", _WAITERS.format(threads=1, depth=3000), "python3 input"
    if shutil.which("lmp"):  # Open MPI's daemon cannot start without a network
        yield "LAMMPS", _MELT, "OMPI_MCA_ess_singleton_isolated=1 lmp -in input -screen none -log none"


def measure(bench):
    """The programs run side by side, since the figures are CPU times."""
    runs = {}
    for name, text, command in _programs(bench):
        tool = bench.tool(gpus=4)
        (tool.folder / "input").write_text(text)
        (tool.folder / "running").touch()
        flags = ("--no-report", "--interval", 1, "--", "sh", "-c", f"echo; {command}")
        run = tool.popen("run", *flags, stdin=subprocess.PIPE)
        run.stdout.readline()
        runs[name] = tool, run, time.monotonic()
    first, later = bench.size((FIRST_SECONDS, 600), (2, 2))
    spent, memory = {name: [] for name in runs}, dict.fromkeys(runs, 0)
    for seconds in (first, first + later):
        for name, (tool, _, began) in runs.items():
            while time.monotonic() < began + seconds:
                time.sleep(min(1, max(began + seconds - time.monotonic(), 0)))
                for other, (its_tool, _, _) in runs.items():
                    helpers = (*its_tool.processes("py-spy"), *its_tool.processes("omnistat-unwind"))
                    pids = [*Ours(its_tool).ordinary_node(), *helpers]
                    memory[other] = max(memory[other], pss_mib(pids, "Pss_Anon"))
            spent[name].append((_seconds(tool, "stacks"), _seconds(tool, "life")))
    for name, (tool, run, _) in runs.items():
        (tool.folder / "running").unlink()
        errors = run.communicate(timeout=120)[1]
        assert run.returncode == 0, errors
        (early, early_scans), (late, late_scans) = spent[name]
        yield bounded(f"Stacks of {name}, in the first minute", "% of a core", 100 * early / first, 3)
        yield bounded("The same afterwards", "% of a core", 100 * (late - early) / later, 0.1)
        yield bounded(
            "The scans for signs of life", "% of a core", 100 * (late_scans - early_scans) / later, 0.1
        )
        yield bounded("The node's memory meanwhile, with 4 GPUs", "MiB", memory[name], 40)
    if "LAMMPS" not in runs:
        yield "Left out: the stacks of LAMMPS. Install Debian's lammps."
