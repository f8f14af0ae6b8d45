"""A source that raises, blocks, crashes or says too much costs only its own metrics."""

import errno
import subprocess
import tracemalloc

import pytest
from support.gpus import Fault, Gpu, simulate_amd
from support.package_copy import use_a_copy
from support.record import journal_samples, tick_times
from support.trees import named
from support.waiting import wait_for

from omnistat_lite.collector.recorder import Recorder
from omnistat_lite.collector.vendor import VendorProcess
from omnistat_lite.config.settings import Settings
from omnistat_lite.journal.block import Packer
from omnistat_lite.process import Clock
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.gpu import VENDORS


def times_of(tool, prefix):
    return {time for _, name, time, _ in journal_samples(tool.job_folder) if name.startswith(prefix)}


def gpu_times(tool, card):
    return times_of(tool, f'rocm_utilization_percentage{{card="{card}"')


def start_job(tool, gpus):
    """It ends with its standard input."""
    environ = simulate_amd(tool.folder / "rocm", gpus)
    command = ("run", "--no-report", "--interval", "0.25", "sh", "-c", "echo; cat")
    job = tool.popen(*command, env=environ, stdin=subprocess.PIPE)
    job.stdout.readline()
    wait_for(lambda: gpu_times(tool, len(gpus) - 1), "the first samples")
    return job


def await_reason(tool, source, words):
    """Its time."""

    def times():
        named = (each for each in journal_samples(tool.job_folder) if f'source="{source}"' in each[1])
        return [time for _, name, time, _ in named if words in name]

    return min(wait_for(times, f"{source} to be called unavailable"))


def await_ticks(tool, card, after, count):
    wait_for(lambda: sum(t > after for t in gpu_times(tool, card)) >= count, f"card {card}", count + 30, 0.3)


def finish(tool, job):
    """The report's reasons by source."""
    job.communicate(timeout=60)
    assert job.returncode == 0
    tool.await_no_processes()
    assert times_of(tool, "omnistat_host_mem_total_bytes") == set(tick_times(tool.job_folder))
    return {each["source"]: each["reason"] for each in tool.report()["unavailable"]}


def test_each_bad_gpu_costs_only_itself(tool):
    switch = tool.folder / "broken"
    bad = [Gpu(faults=[Fault(kind, while_exists=switch)]) for kind in ("error", "hang", "segfault")]
    job = start_job(tool, [*bad, Gpu()])
    switch.touch()
    await_reason(tool, "amd:2", "SIGSEGV")
    settled = await_reason(tool, "amd:1", "did not return")
    await_ticks(tool, 3, settled, 4)
    reasons = finish(tool, job)
    assert {"amd:0", "amd:1", "amd:2"} <= set(reasons)
    assert [source for source in reasons if source == "amd" or source.startswith("amd:3")] == []
    assert [max(gpu_times(tool, card)) < settled for card in range(3)] == [True] * 3
    # The child keeps its own time, and only a sample that is late carries another than the collector's.
    assert {t // 250 for t in gpu_times(tool, 3)} <= {t // 250 for t in tick_times(tool.job_folder)}
    assert gpu_times(tool, 3) & set(tick_times(tool.job_folder))
    coverage = tool.report()["coverage"]
    assert coverage["stored_samples"] <= min(len(gpu_times(tool, card)) for card in range(3))
    assert "GPU 1 alone gave no sample" in {gap["reason"] for gap in coverage["gaps"]}


@pytest.mark.full
def test_a_gpu_that_blocks_for_long_is_read_again_when_it_answers(tool):
    switch = tool.folder / "broken"
    job = start_job(tool, [Gpu(faults=[Fault("hang", while_exists=switch)]), Gpu()])
    child = tool.pid_of("omnistat-gpu")
    switch.touch()
    stuck = await_reason(tool, "amd:0", "did not return")
    await_ticks(tool, 1, stuck, 140)  # longer than a child may be silent
    assert tool.pid_of("omnistat-gpu") == child
    assert max(gpu_times(tool, 0)) < stuck
    switch.unlink()
    await_ticks(tool, 0, stuck, 2)
    assert "amd:1" not in finish(tool, job)


FAULTY_SOURCES = """
from omnistat_lite.sources.base import Source

def faulty(name, series, read):
    source = Source()
    source.name, source.series = name, series
    return name, lambda context: setattr(source, "read", lambda: read(context)) or [source]

SOURCES = [
    *SOURCES,
    faulty("short", ("faulty_a", "faulty_b"), lambda context: [1]),
    faulty("long", ("faulty_c", "faulty_d"), lambda context: [None, 1, 2]),
    faulty("text", ("faulty_e",), lambda context: ["1"]),
    faulty("metric", (metrics.HOST_LOAD,), lambda context: [1]),
    faulty("event", (), lambda context: context.event("faulty_f", context.clock.now_ms(), "1")),
]
"""


def test_a_source_whose_rows_do_not_fit_its_series_is_named_and_costs_only_itself(tool):
    with (use_a_copy(tool) / "omnistat_lite/collector/core.py").open("a") as module:
        module.write(FAULTY_SOURCES)
    tool("run", "--no-report", "--interval", "0.25", "sleep", "1")
    reasons = {each["source"]: each["reason"] for each in tool.report()["unavailable"]}
    assert "1 values for 2 series" in reasons["short"]
    assert "3 values for 2 series" in reasons["long"]
    assert "not str" in reasons["text"] and "not str" in reasons["event"]
    assert "series()" in reasons["metric"]
    assert not times_of(tool, "faulty")
    ticks = set(tick_times(tool.job_folder))
    assert len(ticks) >= 3 and times_of(tool, "omnistat_host_mem_total_bytes") == ticks


def test_a_collector_that_crashes_is_reported_with_its_error(tool):
    with (use_a_copy(tool) / "omnistat_lite/collector/service.py").open("a") as module:
        module.write("Service.start = lambda *_: 1 / 0")
    done = tool("run", "--no-report", "sleep", "0.5")
    assert "did not start: ZeroDivisionError" in done.stderr
    logged = [line for line in tool("doctor", "--job").stdout.splitlines() if line.split()[1] == "log"]
    assert any(line.split()[2] == "ZeroDivisionError:" for line in logged)
    assert not any('File "' in line for line in logged)


def test_no_room_for_the_vendors_process_is_a_reason_and_not_an_end(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(subprocess, "Popen", refuse)
    recorder = Recorder(Clock())
    vendor = VendorProcess(VENDORS[0], Context(Settings(), "node"), 1, 0, recorder)
    vendor.order("begin", 1000)
    vendor.tend()
    vendor.close()
    ((source, reason),) = recorder.reasons()
    assert (source, "temporarily unavailable" in reason) == ("amd", True)


def test_more_than_a_block_holds_reaches_the_journal_whole():
    recorder, packer = Recorder(Clock()), Packer(1)
    wide = named("wide", *(f"series_{number}" for number in range(1000)))
    for time_ms in range(2500):  # 20 MB of values
        recorder.record(wide, time_ms, range(1000))
    tables = [table for block in recorder.take() for table in packer.pack({}, block).unpack()[1]]
    assert [time_ms for table in tables for time_ms in table.times] == list(range(2500))
    assert sum(sum(table.values) for table in tables) == 2500 * sum(range(1000))


@pytest.mark.parametrize(("count", "letters"), [(20_001, 1), (1000, 2000)])
def test_too_large_a_reading_is_refused_with_a_reason(count, letters):
    recorder = Recorder(Clock())
    now_ms = Clock().now_ms()
    recorder.record(named("small", "kept"), now_ms, [1])
    large = named("large", *(f'x{number}{{a="{"ж" * letters}"}}' for number in range(count)))
    recorder.record(large, now_ms, [1] * count)
    assert recorder.latest() == {"kept": 1}
    assert [source for source, _ in recorder.reasons()] == ["large"]


def test_ever_new_events_and_reasons_take_bounded_memory():
    recorder = Recorder(Clock())

    def memory_after(numbers):
        for number in numbers:
            recorder.event(f"event_{number}", number)
            recorder.note(f"source {number}", "gone")
            recorder.take()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        growth = -memory_after(range(25_000)) + memory_after(range(25_000, 50_000))
    finally:
        tracemalloc.stop()
    assert growth < 500_000  # unbounded, it is several megabytes
