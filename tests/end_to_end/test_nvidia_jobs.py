"""Simulated NVIDIA GPUs, from `run` to the report."""

import subprocess
import time
from collections import Counter
from datetime import datetime

import pytest
from support.gpus import GIB, Fault, constant, ramp, square
from support.nvidia import Gpu, Process, Slice, driver_calls, simulate_nvidia
from support.record import journal_samples, seconds_of, span_of


def run(tool, gpus, *command, **variables):
    env = simulate_nvidia(tool.folder / "nvidia", gpus) | variables
    tool("run", "--no-report", "--interval", "0.1", *command, env=env)
    summary = tool.report()
    window = [datetime.fromisoformat(summary["job"][edge]).timestamp() for edge in ("start", "end")]
    return summary, {gpu["card"]: gpu for gpu in summary["gpus"]}, window


def reasons(summary, source):
    return " ".join(each["reason"] for each in summary["unavailable"] if each["source"] == source)


def test_means_peaks_and_joules_of_the_gpus_named_by_index(tool):
    # The swings are small and slow enough that a late sample costs less than the tolerance.
    busy = Gpu(
        utilization=square(90, 92, 2),
        memory=square(60 * GIB, 62 * GIB, 2),
        power=square(600, 620, 2),
        temperature=constant(71),
    )
    idle = Gpu(utilization=constant(0), power=constant(65), faults=[Fault("stuck-energy")])
    summary, cards, window = run(tool, [Gpu(), busy, Gpu(), idle], "sleep", "3", CUDA_VISIBLE_DEVICES="3,1")
    assert {card: gpu["uuid"] for card, gpu in cards.items()} == {"1": busy.uuid, "3": idle.uuid}
    for card, gpu in (("1", busy), ("3", idle)):
        for name, load in {
            "utilization_percent": gpu.utilization,
            "memory_bytes": gpu.memory,
            "power_watts": gpu.power,
            "temperature_celsius": gpu.temperature,
            "clock_mhz": gpu.clock,
        }.items():
            assert cards[card][name]["mean"] == pytest.approx(load.mean(*window), rel=0.01), name
            assert cards[card][name]["max"] == pytest.approx(load.peak(*window), rel=0.01), name
        assert cards[card]["energy_joules"] == pytest.approx(gpu.joules(*window), rel=0.01)
    assert [cards[card]["energy_estimated"] for card in "13"] == [False, True]
    stored = tool.query('avg_over_time(omnistat_hardware_counter{source="gpm",name="SM_UTIL"}[$span])')
    assert {each["metric"]["card"]: round(float(each["value"][1])) for each in stored} == {"1": 25, "3": 25}
    assert not [each for each in summary["unavailable"] if each["source"].startswith("nvidia")]


def test_gpus_and_slices_named_by_uuid(tool):
    whole, shared = Gpu(slices=[Slice(4), Slice(3, constant(9 * GIB))]), Gpu(slices=[Slice(), Slice()])
    plain = Gpu(power=constant(150))
    named = [plain.uuid[:12], *(each.uuid for each in whole.slices), shared.slices[1].uuid]
    summary, cards, window = run(
        tool, [whole, Gpu(), shared, plain], "sleep", "3", CUDA_VISIBLE_DEVICES=",".join(named)
    )
    assert sorted(cards) == ["0/0", "0/1", "2/1", "3"]
    assert [cards[card]["utilization_percent"] for card in ("0/0", "0/1", "2/1")] == [None] * 3
    assert summary["totals"]["gpu_utilization_percent"] == pytest.approx(80)
    assert cards["0/1"]["memory_bytes"]["max"] == 9 * GIB
    assert cards["2/1"]["energy_joules"] is None
    joules = whole.joules(*window) + plain.joules(*window)
    assert summary["totals"]["gpu_energy_joules"] == pytest.approx(joules, rel=0.01)
    assert "MIG" in reasons(summary, "nvidia")


@pytest.mark.full
@pytest.mark.parametrize(("kind", "word"), [("hang", "did not return"), ("segfault", "SIGSEGV")])
def test_a_gpu_that_hangs_or_crashes_the_library_costs_no_other(tool, kind, word):
    summary, cards, _ = run(tool, [Gpu(faults=[Fault(kind)]), Gpu()], "sleep", "4")
    assert cards["1"]["utilization_percent"]["mean"] == pytest.approx(80)
    assert word in reasons(summary, "nvidia:0")
    assert not reasons(summary, "nvidia:1")
    assert summary["nodes"][0]["cpu_seconds"] is not None
    assert not tool.processes()


@pytest.mark.parametrize("interval", ["0.01", "3600"])
def test_the_driver_is_asked_no_faster_than_its_values_change(tool, interval):
    ledger = tool.folder / "ledger"
    (tool.folder / "pids").write_text(str(Process(41)))
    env = simulate_nvidia(tool.folder / "nvidia", [Gpu(processes=tool.folder / "pids")], ledger=ledger)
    tool("run", "--no-report", "--interval", interval, "sleep", "3", env=env)
    summary, calls = tool.report(), driver_calls(ledger)
    counts, seconds = Counter(function for _, function, _ in calls), calls[-1][0] - calls[0][0]
    assert 2 <= counts["nvmlDeviceGetPowerUsage"] <= seconds / max(float(interval), 0.1) + 3
    assert 2 <= counts["nvmlDeviceGetTotalEnergyConsumption"] <= 3  # the two ends, and a half minute's
    assert summary["gpus"][0]["energy_joules"] == pytest.approx(400 * summary["job"]["seconds"], rel=0.01)


def test_energy_is_right_though_its_counter_is_read_late(tool):
    gpu = Gpu()
    _, cards, window = run(tool, [gpu], "sleep", "1", SLOW_FIRST_ANSWER="1")
    assert cards["0"]["energy_joules"] == pytest.approx(gpu.joules(*window), rel=0.01)


def test_ticks_without_a_gpus_sample_are_not_counted_as_stored(tool):
    switch = tool.folder / "broken"
    gpus = [Gpu(), Gpu(faults=[Fault("error", while_exists=switch)])]
    summary, _, _ = run(tool, gpus, "sh", "-c", "sleep 1; touch broken; sleep 2; rm broken; sleep 1")
    samples = journal_samples(tool.job_folder)
    stored = sum(name.startswith('nvml_utilization_percentage{card="1"') for _, name, _, _ in samples)
    coverage = summary["coverage"]
    assert coverage["stored_samples"] == pytest.approx(stored, abs=3)
    assert coverage["expected_samples"] >= stored + 17
    assert "GPU 1 alone gave no sample" in [gap["reason"] for gap in coverage["gaps"]]


PHASES = """
import omnistat_lite, pathlib, time
with omnistat_lite.phase("first"):
    pathlib.Path("bursts").write_text(f"{int(time.time()) + 2}.3")
    time.sleep(10)
with omnistat_lite.phase("second"):
    time.sleep(10)
"""


@pytest.mark.full
def test_the_energy_of_a_phase_of_10_s_though_samples_miss_every_burst(tool):
    gpu = Gpu(power=square(100, 700, 1, duty=0.5, origin=0.3))  # each sample sees 100 W, and the mean is 400
    # The counter's first reading comes some time before the job, so bursts begin only once the job has.
    env = simulate_nvidia(tool.folder / "nvidia", [gpu]) | {"STEADY_UNTIL": str(tool.folder / "bursts")}
    tool("run", "--no-report", "--interval", "1", tool.python, "-c", PHASES, env=env)
    summary = tool.report()
    bursts = float((tool.folder / "bursts").read_text())

    def joules(start, end):
        return 400 * max(bursts - start, 0) + gpu.joules(max(start, bursts), end)

    assert [phase["name"] for phase in summary["phases"]] == ["first", "second"]
    for phase in summary["phases"]:
        truth = joules(seconds_of(phase["start"]), seconds_of(phase["end"]))
        assert phase["energy_joules"] == pytest.approx(truth, rel=0.03)
    assert summary["gpus"][0]["energy_joules"] == pytest.approx(joules(*span_of(summary)), rel=0.01)


@pytest.mark.full
def test_the_energy_of_a_job_that_is_killed_long_after_the_counter_was_read(tool):
    gpu = Gpu(power=ramp(200, 600, 3600, origin=time.time() - 60))
    env = simulate_nvidia(tool.folder / "nvidia", [gpu])
    with tool.popen("run", "--interval", "1", "sh", "-c", "echo; cat", env=env, stdin=subprocess.PIPE) as job:
        job.stdout.readline()
        time.sleep(30 + (25 - time.time()) % 30)
        tool.kill_processes()
    summary = tool.report()
    assert summary["job"]["state"] == "interrupted"
    assert summary["gpus"][0]["energy_joules"] == pytest.approx(gpu.joules(*span_of(summary)), rel=0.01)
