"""The PDF of an hour on a thousand nodes."""

from benchmarks import jobs
from benchmarks.table import compared, verdict

_INTERVAL = 10
_TICKS = 360
_MOST_MIB = 400


def measure(bench):
    tool, omnistat, nodes = bench.tool(), bench.omnistat(), bench.size(1000, 4)
    samples = jobs.write_job(tool, nodes, gpus=8, ticks=_TICKS, interval=_INTERVAL, ticks_per_block=_TICKS)
    recovery = jobs.recovery(tool)
    yield compared(f"Index from journals, {nodes:,} nodes, {samples:,} values", "s", recovery.seconds)
    yield compared(
        "That index on disk, a value", "bytes", (tool.job_folder / "victoria.tar").stat().st_size / samples
    )
    ours = jobs.our_pdf(tool)
    seconds = peak_mib = None
    try:
        if omnistat:
            seconds, peak_mib = jobs.omnistat_pdf(omnistat, tool, _INTERVAL)
    finally:  # our figures took long, and stand without the peer's
        yield compared(
            f"PDF report, {nodes:,} nodes x 8 GPUs, 1 hour at 10 s", "s", ours.seconds, seconds, "1/5"
        )
        figures = compared("Its peak memory", "MiB", ours.peak_mib, peak_mib)[:-2]
        yield [*figures, f"under {_MOST_MIB} MiB", verdict(ours.peak_mib < _MOST_MIB)]
    yield jobs.NOTE
