"""Recovery, report and export at ten times the nodes and at ten times the length."""

from benchmarks import jobs
from benchmarks.meters import cost_of
from benchmarks.table import amount, row, verdict

_FACTOR = 10
_MEMORY_FACTOR = 2


def _costs(bench, nodes, ticks):
    tool = bench.tool()
    jobs.write_job(tool, nodes, gpus=8, ticks=ticks, interval=10, ticks_per_block=1)  # as a collector does
    return {
        "Recovery from journals": jobs.recovery(tool),
        "PDF report": jobs.our_pdf(tool),
        "Export": cost_of(
            tool, lambda: tool.shell("omnistat-lite export > /dev/null", timeout=jobs.LONGEST_SECONDS)
        ),
    }


def _spelled(cost):
    return f"{amount(cost.seconds, 's')}, {amount(cost.peak_mib, 'MiB')}"


def measure(bench):
    nodes, ticks = bench.size((4, 360), (1, 12))
    usual = _costs(bench, nodes, ticks)
    for what, shape in (("nodes", (_FACTOR * nodes, ticks)), ("length", (nodes, _FACTOR * ticks))):
        for name, cost in _costs(bench, *shape).items():
            time, memory = (larger / smaller for larger, smaller in zip(cost, usual[name]))
            yield row(
                f"{name}, {_FACTOR} times the {what}",
                _spelled(cost),
                f"usual job {_spelled(usual[name])}",
                f"{time:.2g}, {memory:.2g}",
                f"ratios at most {_FACTOR}, {_MEMORY_FACTOR}",
                verdict(time <= _FACTOR and memory <= _MEMORY_FACTOR),
            )
    yield f"The usual job is {nodes} nodes x 8 GPUs, with {ticks} ticks at 10 s. Times include start-up."
