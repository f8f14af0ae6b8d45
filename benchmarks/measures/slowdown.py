"""How much longer xz takes on every core while it is monitored, on a first node with 4 GPUs."""

import math
import os
import random
import statistics

from benchmarks.table import row, verdict

_TARGET_PERCENT = 0.3
_INTERVALS = {"1s": "1 s", "10ms": "10 ms"}
# Student's t for 95 %, by degrees of freedom. Between two entries the wider one is taken.
_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 14: 2.14, 19: 2.09, 29: 2.05, 59: 2.0}
# It times itself, since starting and stopping are another measure.
_APPLICATION = """set -e
sleep 0.3
date +%s.%N
for _ in $(seq "$1"); do cat input; done | xz -1 --threads="$2" --block-size=256KiB > /dev/null
date +%s.%N
"""


def _seconds(tool, copies, interval=None):
    monitor = f"omnistat-lite run --no-report --interval {interval} -- " if interval else ""
    done = tool.shell(f"{monitor}bash application {copies} {len(os.sched_getaffinity(0))}")
    assert "unmonitored" not in done.stderr, done.stderr
    began, ended = map(float, done.stdout.split())
    return ended - began


def mean_and_margin(values):
    t = _T[max(freedom for freedom in _T if freedom < len(values))]
    return statistics.mean(values), t * statistics.stdev(values) / math.sqrt(len(values))


def measure(bench):
    tool, chance = bench.tool(gpus=4), random.Random(1)
    (tool.folder / "application").write_text(_APPLICATION)
    (tool.folder / "input").write_text(chance.randbytes(1 << 19).hex())
    trial = 2 * len(os.sched_getaffinity(0))
    length = bench.size(2.5, 0.3)
    copies = math.ceil(trial * length / _seconds(tool, trial))
    rounds, order = [], [None, *_INTERVALS]
    for _ in range(bench.size(bench.options.pairs, 2)):
        rounds.append({interval: _seconds(tool, copies, interval) for interval in order})
        order = [*order[1:], order[0]]  # so that a drift of the machine favours none
    for interval, label in _INTERVALS.items():
        mean, margin = mean_and_margin([100 * (each[interval] / each[None] - 1) for each in rounds])
        if interval != "1s":
            target, result = "", "noise hides it" if margin >= abs(mean) else ""
        else:
            target = f"under {_TARGET_PERCENT} %"
            result = (
                "noise hides it" if margin >= abs(mean - _TARGET_PERCENT) else verdict(mean < _TARGET_PERCENT)
            )
        yield row(
            f"Slowdown of xz on every core at {label}",
            f"{mean:+.2f} ± {margin:.2f} %",
            "",
            "",
            target,
            result,
        )
    yield (
        f"The slowdown is the mean of {len(rounds)} pairs of runs of about {length} s, with its 95 % "
        "confidence interval, on a first node in the job's first seconds. --pairs narrows it."
    )
