"""A scaling study of 100 runs, before and after their figures have been saved."""

import json
import time

from benchmarks import jobs
from benchmarks.table import bounded


def measure(bench):
    tool, ids = bench.tool(), [str(number) for number in range(1, bench.size(100, 4) + 1)]
    for place, job_id in enumerate(ids):
        jobs.write_job(
            tool, nodes=2 ** (place % 4), gpus=4, ticks=61, interval=10, ticks_per_block=1, job_id=job_id
        )
    for name, flags in (
        ("never summed up", ()),
        ("with saved figures", ()),
        ("as a PDF", ("--pdf", "all.pdf")),
    ):
        began = time.monotonic()
        compared = json.loads(tool("compare", *ids, "--json", *flags).stdout)
        seconds = time.monotonic() - began
        assert len(compared["scaling"]) == len(ids), compared["left_out"]
        yield bounded(f"Comparing {len(ids)} runs on 1 to 8 nodes, {name}", "s", seconds, 10)
