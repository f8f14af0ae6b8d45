"""Whether the collector's memory grows over a million samples, and how long such a job takes to stop."""

import statistics
import time

from support.record import journal_samples

from benchmarks.bench import Ours, stored
from benchmarks.meters import pss_mib
from benchmarks.table import compared, row, verdict

_GPUS = 16  # many, to reach the million sooner
_FLAT_MIB = 2
_LONGEST_SECONDS = 90


def _samples_a_second(tool):
    times = [time_ms for _, _, time_ms, _ in journal_samples(tool.job_folder)]
    newest = max(times)
    return sum(newest - 2000 < each <= newest - 1000 for each in times) or 1


def measure(bench):
    ours, wanted = Ours(bench.tool(gpus=_GPUS)), bench.size(1_000_000, 20_000)
    with ours.collecting(0.01):
        time.sleep(bench.size(7, 4))
        seconds = min(1.1 * wanted / _samples_a_second(ours.tool), bench.size(_LONGEST_SECONDS, 3))
        pids, sizes, start = ours.ordinary_node(), [], time.time()
        while time.time() < start + seconds:
            sizes.append(pss_mib(pids))
            time.sleep(0.25)
        end = time.time()
    samples = stored(ours, '{__name__=~"(omnistat|rmsjob|rocm)_.*"}', start, end)
    fifth = max(len(sizes) // 5, 1)
    first, last = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    yield row(
        f"Collector memory over {samples:,} values ({end - start:.0f} s at 10 ms, {_GPUS} GPUs)",
        f"{first:.1f} to {last:.1f} MiB",
        target=f"grows under {_FLAT_MIB} MiB",
        result=verdict(last - first < _FLAT_MIB) if samples >= wanted else "too few samples",
    )
    yield compared("Stop of that job", "s", ours.stop_seconds)
