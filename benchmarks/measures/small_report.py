"""The PDF of a minute on two nodes."""

from benchmarks import jobs
from benchmarks.table import compared


def measure(bench):
    tool, omnistat = bench.tool(), bench.omnistat()
    jobs.write_job(tool, nodes=2, gpus=4, ticks=61, interval=1, ticks_per_block=2)
    jobs.recovery(tool)
    ours = jobs.our_pdf(tool).seconds
    theirs = omnistat and jobs.omnistat_pdf(omnistat, tool, 1).seconds
    yield compared("PDF report, 2 nodes, 1 minute", "s", ours, theirs, "1/2")
    yield jobs.NOTE
