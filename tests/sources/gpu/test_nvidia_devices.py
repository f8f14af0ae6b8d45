"""The NVIDIA source over the real binding and a simulated library, always in a process of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys

import pytest
from support.gpus import FIRST_BUS, GIB, Fault, constant, square
from support.nvidia import RESERVED_BYTES, Gpu, Process, Slice, simulate_nvidia

from omnistat_lite.config.settings import Settings
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.gpu.nvidia import driver as nvidia_driver
from omnistat_lite.sources.gpu.nvidia.calls import measured

PRELUDE = """
import json, os, sys, time
from pathlib import Path
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.sources.base import Context, Unavailable
from omnistat_lite.sources.gpu.nvidia import discovery as nvidia, processes

processes.USE_SECONDS = 0

root, notes = Path(sys.argv[1]), []
job = Job("1", "me", "local", {"localhost": Allocation(gpus=json.loads(sys.argv[2]))})
context = Context(job=job, environ=dict(os.environ), proc=root / "proc", note=lambda *note: notes.append(note[1]))
try:
    sources = {source.name.removeprefix("nvidia:"): source for source in nvidia.discover(context)}
except Unavailable as error:
    print(json.dumps(str(error)))
    sys.exit()

def read(name):
    "With the parts that are read seldom."
    card, _, part = name.partition(":")
    seldom = {"": ["energy"], "details": ["totals", "pcie"]}.get(part, []) if card != "count" else []
    try:
        named = [sources[each] for each in (name, *(f"{card}:{part}" for part in seldom))]
        return {series: value for each in named for row in [each.read()] for series, value in zip(each.series, row) if value is not None}
    except Unavailable as error:
        return str(error)

def everything():
    readings = {name: read(name) for name in sources if not name.endswith(("energy", "totals", "pcie"))}
    return {**readings, "notes": notes}
"""


@pytest.fixture
def probe(tmp_path):
    """Run `code` after discovery and return its `result`, or else the reason that discovery gave."""

    def run(gpus, code="result = everything()", granted=None, old_driver=False, **variables):
        environ = os.environ | simulate_nvidia(tmp_path / "lib", gpus, old_driver=old_driver) | variables
        program = f"{PRELUDE}\n{code}\nprint(json.dumps(result))"
        command = [sys.executable, "-c", program, tmp_path, json.dumps(granted)]
        return json.loads(subprocess.check_output(command, env=environ))

    return run


def figures(reading):
    """By name and any label but the card, as in `throttled_ratio:power`."""
    named = {}
    for series, value in reading.items():
        name, _, labels = series.removeprefix("nvml_").partition("{")
        if name != "version_info":
            named[":".join([name, *labels.split('"')[3::2]])] = value
    return named


def identity(reading):
    (series,) = (series for series in reading if "version_info" in series)
    return dict(pair.split("=") for pair in series.partition("{")[2][:-1].replace('"', "").split(","))


def uuids(result):
    cards = [name for name in result if name[0].isdigit() and ":" not in name]
    return {card: identity(result[card])["uuid"] for card in cards if isinstance(result[card], dict)}


# Readings

MAIN = {
    "utilization_percentage": 80,
    "vram_busy_percentage": 30,
    "vram_used_bytes": 16 * GIB,
    "vram_total_bytes": 80 * GIB,
    "vram_used_percentage": 20,
    "average_socket_power_watts": 400,
    "energy_joules": pytest.approx(400 * 86400, rel=0.01),
    "temperature_celsius:gpu": 60,
    "sclk_clock_mhz": 1700,
    "mclk_clock_mhz": 2600,
}
DETAILS = {
    "power_cap_watts": 700,
    "temperature_memory_celsius:vram": 50,
    "num_compute_units": 132,
    "average_decoder_utilization_percentage": 12,
    "average_encoder_utilization_percentage": 7,
    "nvlink_total_read_kilobytes": pytest.approx(50000 * 86400, rel=0.01),
    "nvlink_total_write_kilobytes": pytest.approx(20000 * 86400, rel=0.01),
    "ecc_errors_total:corrected": 0,
    "ecc_errors_total:uncorrected": 0,
    **{f"throttled_ratio:{reason}": 0 for reason in ("power", "thermal", "hardware", "any")},
}


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def test_every_figure_is_read_in_its_unit(probe):
    gpus = [Gpu(), Gpu(utilization=constant(0), power=constant(61.25))]
    result = probe(gpus)
    assert (figures(result["0"]), figures(result["0:details"])) == (MAIN, DETAILS)
    assert figures(result["1"])["utilization_percentage"] == 0
    assert figures(result["1"])["average_socket_power_watts"] == 61.25
    assert identity(result["1"]) == {
        "card": "1",
        "type": "Simulated H100",
        "uuid": gpus[1].uuid,
        "pci": f"0000:{FIRST_BUS + 1:02x}:00.0",
        "driver_ver": "580.65.06",
        "vbios": "96.00.00.00.01",
        "held": "unknown",
    }
    assert (result["count"], result["notes"]) == ({"nvml_num_gpus": 2}, [])


def test_an_old_driver_is_read_through_the_older_calls(probe, tmp_path):
    (tmp_path / "pids").write_text(str(Process(41)))
    result = probe([Gpu(processes=tmp_path / "pids")], old_driver=True)
    used = 16 * GIB + RESERVED_BYTES
    assert figures(result["0"]) == MAIN | {"vram_used_bytes": used, "vram_used_percentage": 20.625}
    pcie = {"pcie_bytes_per_second:rx": 3000 * 1024, "pcie_bytes_per_second:tx": 1000 * 1024}  # without GPM
    assert figures(result["0:details"]) == without(DETAILS, "num_compute_units") | pcie
    assert figures(result["0:processes"])["process_vram_bytes:41"] == GIB


def test_an_old_binding_is_read_through_the_older_calls(probe):
    result = probe(
        [Gpu()], "import pynvml; vars(pynvml).pop('nvmlDeviceGetTemperatureV', 0); result = everything()"
    )
    assert figures(result["0"]) == MAIN


def test_what_a_gpu_lacks_is_left_out_and_noted(probe):
    lacking = ("TotalEnergyConsumption", "TotalEccErrors", "FieldValues", "MigMode")
    result = probe([Gpu(unsupported=[f"nvmlDeviceGet{name}" for name in lacking])])
    assert figures(result["0"]) == without(MAIN, "energy_joules")
    absent = [key for key in DETAILS if key.startswith(("ecc", "nvlink", "temperature_memory"))]
    assert figures(result["0:details"]) == without(DETAILS, *absent)
    assert result["notes"] == ["the GPU gave no value for energy"]


def test_only_slowdowns_count_as_throttling(probe):
    reasons = {
        0x1 | 0x2 | 0x10 | 0x100: set(),
        0x4: {"power", "any"},
        0x20: {"thermal", "any"},
        0x8 | 0x40: {"hardware", "thermal", "any"},
        0x8 | 0x80: {"hardware", "power", "any"},
    }
    result = probe([Gpu(clock_events=constant(bits)) for bits in reasons])
    for card, expected in enumerate(reasons.values()):
        found = figures(result[f"{card}:details"])
        assert {key.split(":")[1] for key in found if "throttled" in key and found[key] == 1} == expected


def test_counters_rise_by_exactly_what_happened_between_two_reads(probe):
    gpu = Gpu(power=square(100, 700, 0.07), ecc_corrected=constant(1000), ecc_uncorrected=constant(100))
    code = """
def timed():
    return time.time(), read("0") | read("0:details"), time.time()
result = [timed(), time.sleep(0.3), timed()]
"""
    (t0, first, t1), _, (t2, second, t3) = probe([gpu], code)
    for name, load in {
        "energy_joules": gpu.power,
        "ecc_errors_total:corrected": gpu.ecc_corrected,
        "ecc_errors_total:uncorrected": gpu.ecc_uncorrected,
    }.items():
        growth = figures(second)[name] - figures(first)[name]
        assert load.integral(t1, t2) - 1 <= growth <= load.integral(t0, t3) + 1


def test_on_hopper_pcie_traffic_and_occupancy_come_with_the_second_reading(probe):
    code = "result = [everything(), time.sleep(0.11), everything(), time.sleep(0.11), everything()][::2]"
    first, *later = probe([Gpu(), Gpu(hopper=False, multiprocessors=108)], code)
    assert "compute_unit_occupancy" not in figures(first["0:details"])
    pcie = {"pcie_bytes_per_second:rx": 3000 * 1024, "pcie_bytes_per_second:tx": 1000 * 1024}
    assert figures(first["1:details"]) == DETAILS | pcie | {"num_compute_units": 108}
    for result in later:
        assert {key: figures(result["0:details"])[key] for key in pcie} == pytest.approx(pcie, rel=0.01)
        assert figures(result["0:details"])["compute_unit_occupancy"] == pytest.approx(33, rel=0.1)
        assert figures(result["1:details"]) == DETAILS | pcie | {"num_compute_units": 108}


# Hardware counters

COUNTERS = {
    "SM_UTIL": 25,
    "SM_OCCUPANCY": 15,
    "ANY_TENSOR_UTIL": 9,
    "FP64_UTIL": 1,
    "FP32_UTIL": 6,
    "FP16_UTIL": 3,
    "DRAM_BW_UTIL": 18,
}
TWICE = """
import ctypes
def tally(name):
    return ctypes.c_int.in_dll(ctypes.CDLL("libnvidia-ml.so.1"), name).value
def later():
    time.sleep(0.2)
    return {**everything(), "held": tally("samples_held"), "taken": tally("samples_taken")}
result = [later(), later()]
"""


def counters(result, card):
    start, end = f'omnistat_hardware_counter{{card="{card}",name="', '",source="gpm"}'
    return {
        series.removeprefix(start).removesuffix(end): pytest.approx(value, rel=0.1)
        for series, value in result[f"{card}:details"].items()
        if "hardware_counter" in series
    }


def test_counters_are_given_where_gpm_gives_them_and_a_refusal_is_told(probe):
    gpus = [
        Gpu(),
        Gpu(tensor=None, fp64=constant(0), fp16=constant(250)),
        Gpu(hopper=False),
        Gpu(faults=[Fault("no-value")]),
        Gpu(unsupported=["nvmlGpmSampleGet"]),
    ]
    first, second = probe(gpus, TWICE)
    assert [counters(first, card) for card in range(5)] == [{}] * 5
    partly = without(COUNTERS, "ANY_TENSOR_UTIL", "FP16_UTIL") | {"FP64_UTIL": 0}
    assert [counters(second, card) for card in range(5)] == [COUNTERS, partly, {}, {}, {}]
    (reason,) = {note for note in second["notes"] if "counters" in note}
    assert "Not Supported" in reason
    assert (first["held"], second["held"]) == (3, 3)


def test_a_counter_is_the_mean_since_the_last_sample(probe):
    _, last = probe([Gpu(warps=square(0, 80, 0.01, duty=0.25))], TWICE)
    assert counters(last, 0)["SM_OCCUPANCY"] == 20


def test_each_mig_slice_has_its_own_counters_unless_it_shares_them(probe):
    slices = [Slice(2, busy_multiprocessors=constant(level)) for level in (70, 10)] + [Slice(2, split=True)]
    _, second = probe([Gpu(slices=slices)], TWICE)
    assert [counters(second, f"0/{place}") for place in range(3)] == [{"SM_UTIL": 70}, {"SM_UTIL": 10}, {}]
    assert any("part of its GPU instance" in note for note in second["notes"])


def test_counters_return_after_a_fault_and_span_no_time_before_it(probe, tmp_path):
    steps = (
        "(root / 'bad').touch(); result += [later()]; (root / 'bad').unlink(); result += [later(), later()]"
    )
    results = probe([Gpu(faults=[Fault("error", while_exists=tmp_path / "bad")])], TWICE + steps)
    assert [counters(result, 0) for result in results] == [{}, COUNTERS, {}, {}, COUNTERS]
    assert [result["held"] for result in results] == [1, 1, 0, 1, 1]


def test_with_gpm_off_no_sample_is_taken(probe):
    off = """
context.settings = type(context.settings)(enable_gpm=False)
sources = {source.name.removeprefix("nvidia:"): source for source in nvidia.discover(context)}
"""
    _, second = probe([Gpu()], off + TWICE)
    assert (second["taken"], counters(second, 0)) == (0, {})


# Faults


@pytest.mark.parametrize(
    "marker", [0xFFFF, 0xFFFF_FFFF, 2**47, 2**63 - 16, 2**64 - 1, -1, float("nan"), None]
)
def test_a_marker_is_no_measurement(marker):
    assert measured(marker, below=2**62) is None


def test_a_failing_gpu_gives_no_samples_costs_no_other_and_resumes(probe, tmp_path):
    (tmp_path / "bad").touch()
    gpus = [
        Gpu(faults=[Fault(kind, while_exists=tmp_path / "bad")]) for kind in ("no-value", "error", "lost")
    ]
    gpus.append(Gpu())
    during, _, after = probe(gpus, "result = [everything(), (root / 'bad').unlink(), everything()]")
    assert figures(during["0"]) == {}
    assert figures(during["0:details"]) == figures(during["1:details"]) == {"num_compute_units": 132}
    assert during["1"] == "the GPU does not answer (Unknown Error)"
    assert during["2"] == "the GPU does not answer (GPU is lost)"
    assert figures(during["3"]) == MAIN
    assert uuids(after) == {str(card): gpu.uuid for card, gpu in enumerate(gpus)}
    assert [figures(after[card]) for card in "0123"] == [MAIN] * 4


def test_nonsense_is_left_out(probe):
    gpu = Gpu(
        utilization=constant(250), memory=constant(81 * GIB), power=constant(0), temperature=constant(511)
    )
    assert set(figures(probe([gpu])["0"])) == {
        "vram_busy_percentage",
        "vram_total_bytes",
        "energy_joules",
        "sclk_clock_mhz",
        "mclk_clock_mhz",
    }


def test_a_library_that_does_not_start_is_reported_only_where_there_is_a_driver(probe, tmp_path):
    assert probe([Gpu(faults=[Fault("no-driver")])]) == {"notes": []}
    assert "version mismatch" in probe([Gpu(faults=[Fault("mismatch")])])
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    assert "Driver Not Loaded" in probe([Gpu(faults=[Fault("no-driver")])])


@pytest.mark.parametrize("sign", ["proc/driver/nvidia", "wsl/libnvidia-ml.so.1", "lib/libnvidia-ml.so.1"])
def test_any_sign_of_the_driver_raises_suspicion_unless_switched_off(tmp_path, monkeypatch, sign):
    monkeypatch.setattr(nvidia_driver, "WSL_FOLDER", str(tmp_path / "wsl"))
    context = Context(environ={"LD_LIBRARY_PATH": f":{tmp_path}/lib"}, proc=tmp_path / "proc")
    assert not nvidia_driver.suspected(context)
    (tmp_path / sign).parent.mkdir(parents=True)
    (tmp_path / sign).touch()
    assert nvidia_driver.suspected(context)
    context.settings = Settings(enable_nvml=False)
    assert not nvidia_driver.suspected(context)


def test_suspicion_imports_no_binding():
    code = "import sys, omnistat_lite.sources.gpu; print('pynvml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


# Whose GPUs


def test_a_job_that_holds_gpu_1_and_sees_it_as_0_is_given_gpu_1(probe):
    hidden, own = Gpu(faults=[Fault("no-permission")]), Gpu()
    for gpus in ([Gpu(), own], [hidden, own, hidden], [own]):  # no cgroup; refused; renumbered
        assert uuids(probe(gpus, granted=["1"], CUDA_VISIBLE_DEVICES="0")) == {"1": own.uuid}
    assert uuids(probe([hidden, own, Gpu()], CUDA_VISIBLE_DEVICES="0")) == {"1": own.uuid}


def test_a_lost_gpu_shifts_no_index(probe):
    gpus = [Gpu(faults=[Fault("lost")]), Gpu(), Gpu()]
    assert uuids(probe(gpus, CUDA_VISIBLE_DEVICES="1")) == {"1": gpus[1].uuid}


def test_an_index_among_unlike_gpus_is_called_doubtful(probe):
    gpus = [Gpu(model="Simulated T4"), Gpu()]
    (note,) = probe(gpus, CUDA_VISIBLE_DEVICES="0")["notes"]
    assert "CUDA_DEVICE_ORDER" in note
    assert probe(gpus, CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID")["notes"] == []


def test_each_host_can_have_its_own_gpus(probe, tmp_path):
    there = Gpu()
    simulate_nvidia(tmp_path / "lib", [], by_host={"n2": [there]})
    assert uuids(probe([Gpu(), Gpu()], SLURMD_NODENAME="n2")) == {"0": there.uuid}


@pytest.mark.parametrize("sizes", [(4, 3), (3, 3)])
def test_a_job_with_every_slice_is_charged_for_the_gpu_once(probe, sizes):
    slices = [Slice(sizes[0], constant(5 * GIB)), Slice(sizes[1], constant(9 * GIB))]
    result = probe([Gpu(), Gpu(slices=slices)], CUDA_VISIBLE_DEVICES=",".join(each.uuid for each in slices))
    assert uuids(result) == {"1/0": slices[0].uuid, "1/1": slices[1].uuid}
    assert [identity(result[card])["power"] for card in ("1/0", "1/1")] == ["shared", "elsewhere"]
    first, second = (figures(result[card] | result[f"{card}:details"]) for card in ("1/0", "1/1"))
    assert (first["vram_used_bytes"], second["vram_used_bytes"]) == (5 * GIB, 9 * GIB)
    assert (first["average_socket_power_watts"], second["num_compute_units"]) == (400, 3 * 18)
    assert {key.split("_")[0] for key in first.keys() - second.keys()} == {
        "average",
        "energy",
        "power",
        "ecc",
        "pcie",
    }
    assert not [key for key in first | second if "utilization" in key or "nvlink" in key]
    assert "NVML gives no utilisation for MIG slices" in result["notes"]


@pytest.mark.parametrize("hidden", [False, True])
def test_a_job_with_some_slices_is_charged_no_power(probe, tmp_path, hidden):
    (tmp_path / "pids").write_text(str(Process(41)))
    own = Slice(processes=tmp_path / "pids")
    result = probe([Gpu(slices=[Slice(hidden=hidden), own])], granted=["1"], CUDA_VISIBLE_DEVICES=own.uuid)
    assert uuids(result) == {"0/1": own.uuid}
    assert not [series for series in result["0/1"] if "power" in series or "energy" in series]
    assert any("power and energy are left out" in note for note in result["notes"])
    assert figures(result["0/1:processes"]) == {"process_vram_bytes:41": GIB}


# Processes


@pytest.fixture
def listings(probe, tmp_path):
    """What is read as the driver's table goes through `stages`, each a list of processes."""

    def run(*stages, **options):
        texts = ["".join(map(str, stage)) for stage in stages]
        code = f"result = [((root / 'pids').write_text(text), read('0:processes'))[1] for text in {texts}]"
        return [figures(each) for each in probe([Gpu(processes=tmp_path / "pids", **options)], code)]

    return run


def test_processes_have_memory_and_use_and_one_that_falls_silent_is_idle(listings):
    busy, silent = listings(
        [Process(41, 3 * GIB, 70), Process(42, -1, 20), Process(43, running=False)], [Process(41, GIB, 0)]
    )
    assert busy == {
        "process_vram_bytes:41": 3 * GIB,
        "process_utilization_percentage:41": 70,
        "process_utilization_percentage:42": 20,
    }
    assert silent == {"process_vram_bytes:41": GIB, "process_utilization_percentage:41": 0}


def test_use_that_is_listed_under_other_pids_is_unknown_not_zero(listings):
    stages = listings([Process(41)], [Process(41)], faults=[Fault("host-pids")])
    assert stages == [{"process_vram_bytes:41": GIB}] * 2


def test_accounting_gives_each_of_the_jobs_ended_processes_once(listings):
    earlier = Process(40, started=1000, running=False)
    brief = Process(42, peak_memory=7 * GIB, lifetime_utilization=90, started=4e9, running=False)
    ended = [earlier, Process(41, started=1000, running=False), brief]
    assert listings([earlier, Process(41, started=1000)], ended, ended, accounting=True) == [
        {
            "process_vram_bytes:41": GIB,
            "process_utilization_percentage:41": 50,
            "process_lifetime_utilization_percentage:41": 40,
        },
        {
            "process_vram_bytes:41": 2 * GIB,
            "process_lifetime_utilization_percentage:41": 40,
            "process_vram_bytes:42": 7 * GIB,
            "process_lifetime_utilization_percentage:42": 90,
        },
        {},
    ]


def test_the_record_of_another_users_process_is_left_out_after_it_ends(probe, tmp_path):
    (tmp_path / "proc/41").mkdir(parents=True)
    (tmp_path / "pids").write_text(str(Process(41)))
    code = f"""
os.geteuid = lambda: os.getuid() + 1
result = [read("0:processes")]
(root / "proc/41").rmdir()
(root / "pids").write_text({str(Process(41, running=False))!r})
result.append(read("0:processes"))
"""
    assert probe([Gpu(processes=tmp_path / "pids", accounting=True)], code) == [{}, {}]


@pytest.mark.parametrize(("kind", "word"), [("process-error", "cannot list"), ("process-layout", "garbled")])
def test_a_bad_list_of_processes_costs_only_the_processes(probe, tmp_path, kind, word):
    (tmp_path / "pids").write_text(f"{Process(41)}{Process(42)}")
    result = probe([Gpu(processes=tmp_path / "pids", faults=[Fault(kind)])])
    assert word in result["0:processes"]
    assert (figures(result["0"]), figures(result["0:details"])) == (MAIN, DETAILS)


def test_clients_of_mps_are_listed_beside_its_server(probe, tmp_path):
    (tmp_path / "server").write_text(str(Process(70, GIB // 32)))
    (tmp_path / "clients").write_text(f"{Process(71, GIB)}{Process(72, 2 * GIB)}")
    gpu = Gpu(processes=tmp_path / "server", mps_processes=tmp_path / "clients")
    found = figures(probe([gpu], "result = read('0:processes')"))
    assert [found[f"process_vram_bytes:{pid}"] for pid in (70, 71, 72)] == [GIB // 32, GIB, 2 * GIB]


def test_the_pcie_links_width_and_replays_are_read(probe):
    found = probe([Gpu(pcie_lanes=constant(4), pcie_replays=constant(1)), Gpu(faults=[Fault("no-value")])])
    link = {"pcie_link_width": 4, "pcie_max_link_width": 16, "pcie_replays_total": 86_400}
    assert figures(found["0:health"]) == pytest.approx(link, rel=0.01)
    assert found["1:health"] == {}


@pytest.mark.parametrize(
    ("model", "counted"), [("NVIDIA GH200 480GB", False), ("NVIDIA GB200", False), ("NVIDIA H200 NVL", True)]
)
def test_a_counter_that_includes_the_grace_cpu_is_not_given_as_the_gpus_energy(probe, model, counted):
    found = probe([Gpu(model=model)])
    assert ("energy_joules" in figures(found["0"])) is counted
    assert ["Grace CPU" in note for note in found["notes"]] == ([] if counted else [True])
