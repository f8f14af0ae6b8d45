"""Simulated NVIDIA GPUs, from `run` to the report."""

from datetime import datetime

import pytest
from support.gpus import GIB, Fault, constant, square
from support.nvidia import Gpu, Slice, simulate_nvidia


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


@pytest.mark.parametrize(("kind", "word"), [("hang", "did not return"), ("segfault", "SIGSEGV")])
def test_a_gpu_that_hangs_or_crashes_the_library_costs_no_other(tool, kind, word):
    summary, cards, _ = run(tool, [Gpu(faults=[Fault(kind)]), Gpu()], "sleep", "4")
    assert cards["1"]["utilization_percent"]["mean"] == pytest.approx(80)
    assert word in reasons(summary, "nvidia:0")
    assert not reasons(summary, "nvidia:1")
    assert summary["nodes"][0]["cpu_seconds"] is not None
    assert not tool.processes()
