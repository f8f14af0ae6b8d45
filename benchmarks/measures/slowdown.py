"""The time that the defaults take from a program that uses every core, by the gaps in its own clock."""

import math
import os
import statistics
import subprocess
from pathlib import Path

from benchmarks.table import row, verdict

_TARGET_PERCENT = _WIDEST_MARGIN = 0.5
_STRETCH_SECONDS = 5  # as in gaps.c
_T = 2.06  # Student's t for 95 % and 24 degrees of freedom, which is the fewest that there are


def _shares(tool, command, skipped, stretches):
    """The per cent that each stretch lost."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tool.folder, env=tool.environ, text=True, **streams) as run:
        shares = [100 * float(run.stdout.readline()) for _ in range(skipped + stretches)]
        errors = run.communicate("\n", timeout=120)[1]
    assert run.returncode == 0 and "unmonitored" not in errors, errors
    return shares[skipped:]


def _programs(tool):
    source, cores = Path(__file__).parents[1] / "gaps.c", len(os.sched_getaffinity(0))
    for compiler, name, *flags in (("gcc", "alone"), ("mpicc.mpich", "in-step", "-DWITH_MPI")):
        subprocess.run(
            [compiler, "-O2", "-g", "-fopenmp", *flags, "-o", tool.folder / name, source], check=True
        )
    yield "a thread on every core", ["./alone"]
    yield "MPI ranks that keep step", ["mpiexec.mpich", "-launcher", "fork", "-n", str(cores), "./in-step"]


def measure(bench):
    tool = bench.tool(gpus=4)
    skipped, stretches = bench.size((13, 36), (0, 2))  # the first minute is passed over
    for name, command in _programs(tool):
        before = _shares(tool, command, 1, math.ceil(stretches / 3))
        monitored = _shares(tool, [tool.program, "run", "--no-report", "--", *command], skipped, stretches)
        plain = before + _shares(tool, command, 1, math.ceil(stretches / 3))
        more = statistics.mean(monitored) - statistics.mean(plain)
        margin = _T * math.sqrt(sum(statistics.variance(each) / len(each) for each in (monitored, plain)))
        is_clear = margin <= _WIDEST_MARGIN and margin < abs(more - _TARGET_PERCENT)
        result = verdict(more < _TARGET_PERCENT) if is_clear else "noise hides it"
        alone = f"{statistics.mean(plain):.2f} % is lost unmonitored"
        yield row(
            f"Slowdown of {name}",
            f"{more:+.2f} ± {margin:.2f} %",
            alone,
            "",
            f"under {_TARGET_PERCENT} %",
            result,
        )
    yield (
        "The slowdown is the time in which Linux ran something else, on a first node after the first minute, "
        f"less that in unmonitored runs before and after. The interval is for 95 %, from {stretches} "
        f"stretches of {_STRETCH_SECONDS} s. It leaves out interrupts, those of the kernel's sampling among "
        "them, what the program loses from its caches, and the rounds of judging."
    )
