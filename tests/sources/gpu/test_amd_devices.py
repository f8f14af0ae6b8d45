"""The AMD source over the real binding and a simulated library, always in a process of its own."""

from __future__ import annotations

import functools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.amd_probe import edit_binding, figures, need_a_later_library, run_probe, shrink_the_table
from support.gpus import (
    FIRST_BUS,
    FIRST_KFD_ID,
    GIB,
    AmdTraits,
    Fault,
    Gpu,
    constant,
    installed_amdsmi,
    ramp,
    simulate_amd,
    square,
)

from omnistat_lite.config.settings import Settings
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.gpu import VENDORS
from omnistat_lite.sources.gpu.amd import rocm
from omnistat_lite.sources.gpu.amd import values as amd_values

TABLE = "amdsmi_get_gpu_metrics_info"
both_ways = pytest.mark.parametrize("unsupported", [(), (TABLE,)], ids=["table", "single calls"])


@pytest.fixture
def probe(tmp_path):
    return functools.partial(run_probe, tmp_path)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "rocm"


def expected(gpu, card=0, place=0):
    """All series of a GPU under constant load, apart from its energy."""
    label = f'card="{card}"'
    sensor = "hotspot" if gpu.generation == "mi300" else "edge"
    identity = (
        f'driver_ver="6.12.12",pci="0000:{FIRST_BUS + place:02x}:00.0",'
        f'type="{gpu.model}",uuid="{gpu.uuid}",vbios="113-SIMULATED"'
    )
    return {
        f"rocm_version_info{{{label},{identity}}}": 1,
        f"rocm_utilization_percentage{{{label}}}": gpu.utilization.low,
        f"rocm_vram_busy_percentage{{{label}}}": gpu.memory_busy.low,
        f"rocm_vram_used_bytes{{{label}}}": gpu.memory.low,
        f"rocm_vram_total_bytes{{{label}}}": gpu.memory_total,
        f"rocm_vram_used_percentage{{{label}}}": 100 * gpu.memory.low / gpu.memory_total,
        f"rocm_average_socket_power_watts{{{label}}}": gpu.power.low,
        f'rocm_temperature_celsius{{{label},location="{sensor}"}}': gpu.temperature.low,
        f'rocm_temperature_memory_celsius{{{label},location="vram"}}': gpu.memory_temperature.low,
        f"rocm_sclk_clock_mhz{{{label}}}": gpu.clock.low,
        f"rocm_mclk_clock_mhz{{{label}}}": gpu.memory_clock.low,
    }


def without(word, reading):
    return {series: value for series, value in reading.items() if word not in series}


def assert_reads(reading, gpu, card=0, place=0):
    assert without("energy", reading) == expected(gpu, card, place)
    assert reading[f'rocm_energy_joules{{card="{card}"}}'] > 0


# Readings


@both_ways
def test_each_generation_gives_every_figure(probe, folder, unsupported):
    gpus = [
        Gpu(unsupported=unsupported),
        Gpu(
            utilization=constant(0),
            memory=constant(3 * GIB + 4096),
            power=constant(41),
            temperature=constant(33),
            clock=constant(800),
            memory_total=64 * GIB,
            model="Simulated MI210",
            generation="mi200",
            unsupported=unsupported,
        ),
    ]
    readings, notes = probe(
        simulate_amd(folder, gpus), "result = {name: read(name) for name in sources}, notes"
    )
    per_gpu = [f"amd:{card}{part}" for part in ("", ":details", ":health", ":processes") for card in range(2)]
    assert list(readings) == ["amd:count", *per_gpu]
    assert readings["amd:count"] == {"rocm_num_gpus": 2}
    for card, gpu in enumerate(gpus):
        assert_reads(readings[f"amd:{card}"], gpu, card, card)
    assert notes == []


def test_the_table_needs_no_single_value_call(probe, folder):
    calls = ("gpu_activity", "power_info", "temp_metric", "clock_info")
    gpu = Gpu(unsupported=[f"amdsmi_get_{call}" for call in calls])
    assert_reads(probe(simulate_amd(folder, [gpu]))["amd:0"], gpu)


def test_memory_comes_in_mebibytes_where_bytes_are_refused(probe, folder):
    gpu = Gpu(unsupported=["amdsmi_get_gpu_memory_usage", "amdsmi_get_gpu_memory_total"])
    assert_reads(probe(simulate_amd(folder, [gpu]))["amd:0"], gpu)


@both_ways
@pytest.mark.parametrize(
    "power", [square(100, 700, 0.13, duty=0.3), ramp(100, 700, 0.17)], ids=["square", "ramp"]
)
def test_power_and_energy_follow_a_changing_load(probe, folder, unsupported, power):
    gpu = Gpu(power=power, unsupported=unsupported)
    code = """
result = []
for _ in range(30):
    result.append((time.time(), read("amd:0"), time.time()))
    time.sleep(0.01)
"""
    samples = probe(simulate_amd(folder, [gpu]), code)
    energy = 'rocm_energy_joules{card="0"}'
    first_before, first, first_after = samples[0]
    # Each value was taken at some moment between two readings of the clock, however busy the machine is.
    for before, reading, after in samples[1:]:
        used = reading[energy] - first[energy]
        assert gpu.joules(first_after, before) - 0.01 <= used <= gpu.joules(first_before, after) + 0.01
        watts = reading['rocm_average_socket_power_watts{card="0"}']
        assert watts <= power.peak(before, after) + 1
        if after - before < 0.03 and abs(power.at(before) - power.at(after)) < 300:
            assert watts >= min(power.at(before), power.at(after)) - 1


@pytest.mark.parametrize("load", [constant(7), square(10, 90, 4, duty=0.25, origin=1), ramp(20, 80, 5)])
@pytest.mark.parametrize("span", [(100.5, 117.25), (102.5, 103.5)])
def test_the_scenarios_true_figures_agree_with_a_fine_sum(load, span):
    t0, t1 = span
    values = [load.at(t0 + (t1 - t0) * (step + 0.5) / 20000) for step in range(20000)]
    assert load.mean(t0, t1) == pytest.approx(sum(values) / len(values), rel=1e-3)
    assert load.peak(t0, t1) == pytest.approx(max(values), rel=1e-3)


def test_hosts_can_have_different_gpus(probe, folder):
    usual, special = Gpu(), Gpu(utilization=constant(5))
    environ = simulate_amd(folder, [usual], by_host={"n2": [special]})
    assert_reads(probe({**environ, "SLURMD_NODENAME": "n1"})["amd:0"], usual)
    assert_reads(probe({**environ, "SLURMD_NODENAME": "n2"})["amd:0"], special)


TWO_DETAILED_SAMPLES = """
result = []
for _ in range(2):
    before = time.time()
    names = [name for name in sources if name != "amd:count"]
    result.append((before, {name: read(name) for name in names}, time.time()))
    time.sleep(0.25)
"""
BUSY = AmdTraits(
    power_throttled=0.4,
    thermal_throttled=0.1,
    corrected_errors=7,
    uncorrected_errors=2,
    pcie_bandwidth=8000,
    link_read_kib_per_second=4e6,
    link_written_kib_per_second=1e6,
    video_percent=12,
    process_pid=4321,
    process_bytes=5 * GIB,
    process_units=100,
    process_percent=25,
)


def test_mi300_gives_limits_errors_traffic_and_processes(probe, folder):
    (t0, first, t1), (t2, second, t3) = probe(
        simulate_amd(folder, [Gpu(amd=BUSY)]), TWO_DETAILED_SAMPLES, in_job=True
    )
    earlier, details = figures(first["amd:0:details"]), figures(second["amd:0:details"])
    assert not [name for name in earlier if "throttled" in name]
    for name, rate in (("xgmi_total_read_kilobytes", 4e6), ("xgmi_total_write_kilobytes", 1e6)):
        assert rate * (t2 - t1) - 8 <= details.pop(name) - earlier[name] <= rate * (t3 - t0) + 8
    assert details == pytest.approx(
        {
            "power_cap_watts": 750,
            "throttled_ratio:power": 0.4,
            "throttled_ratio:thermal": 0.1,
            "throttled_ratio:hardware": 0,
            "throttled_ratio:any": 0.4,
            "ecc_errors_total:corrected": 7,
            "ecc_errors_total:uncorrected": 2,
            "num_compute_units": 304,
            "compute_unit_occupancy": 100,
            "average_decoder_utilization_percentage": 12,
        },
        abs=0.01,
    )
    assert figures(first["amd:0:processes"]) == {"process_vram_bytes:4321": 5 * GIB}
    share = figures(second["amd:0:processes"])["process_utilization_percentage:4321"]
    assert 25 * (t2 - t1) / (t3 - t0) <= share <= 25 * (t3 - t0) / (t2 - t1)


def test_no_occupied_units_are_believed_only_of_a_gpu_that_counts_them(probe, folder):
    cases = [(0x942, 0), (0x1100, 0), (0x1100, 5)]
    gpus = [Gpu(amd=AmdTraits(graphics_version=v, process_pid=4321, process_units=n)) for v, n in cases]
    readings = probe(simulate_amd(folder, gpus))
    found = [figures(readings[f"amd:{card}:details"]).get("compute_unit_occupancy") for card in range(3)]
    assert found == [0, None, 5]


def test_mi200_tells_its_throttling_by_flags(probe, folder):
    cases = [(1, 0, 60), (0, 1, 90), (0, 1, 40)]
    gpus = [
        Gpu(
            generation="mi200",
            temperature=constant(celsius),
            amd=AmdTraits(power_throttled=power, thermal_throttled=thermal, video_percent=9),
        )
        for power, thermal, celsius in cases
    ]
    readings = probe(simulate_amd(folder, gpus))
    for card, flags in enumerate([(1, 0, 1), (0, 1, 1), (0, 0, 0)]):
        details = figures(readings[f"amd:{card}:details"])
        assert tuple(details[f"throttled_ratio:{reason}"] for reason in ("power", "thermal", "any")) == flags
        assert details["average_decoder_utilization_percentage"] == 9


def test_details_that_a_gpu_lacks_or_blanks_are_absent_not_zero(probe, folder):
    bare = AmdTraits(power_cap_watts=None, compute_units=None, corrected_errors=None, process_pid=4321)
    gpus = [Gpu(amd=bare, unsupported=[TABLE]), Gpu(amd=BUSY, faults=[Fault("no-value")])]
    _, (_, readings, _) = probe(simulate_amd(folder, gpus), TWO_DETAILED_SAMPLES, in_job=True)
    assert figures(readings["amd:0:processes"]) == {"process_vram_bytes:4321": GIB}
    assert readings["amd:0:details"] == readings["amd:1:details"] == readings["amd:1:processes"] == {}


def test_details_are_not_repeated_from_before_a_gpu_was_lost(probe, folder, tmp_path):
    gpu = Gpu(amd=BUSY, faults=[Fault("lost", while_exists=tmp_path / "fault")])
    code = "read('amd:0'); (root / 'fault').touch(); read('amd:0'); result = read('amd:0:details')"
    assert probe(simulate_amd(folder, [gpu]), code) == {}


@pytest.mark.parametrize("marker", [0xFFFF, 0xFFFF_FFFF, 0x7FFF_FFFF_FFF0, 0x7FFF_FFFF_FFFF_FFF0, 2**64 - 1])
def test_no_marker_passes_for_a_measurement(marker):
    assert amd_values.below(amd_values.TOO_MANY_BYTES, marker) is None
    assert amd_values.percent(marker) is amd_values.from_millionths(marker) is None
    assert amd_values.best(marker, "N/A") is None
    assert amd_values.best(marker, "N/A", 300) == 300


# Values that are missing, and devices that fail

AROUND_A_FAULT = """
result = [read("amd:0")]
(root / "fault").touch()
result += [read("amd:0"), read("amd:1")]
(root / "fault").unlink()
result.append(read("amd:0"))
"""


@both_ways
@pytest.mark.parametrize("kind", ["no-value", "error"])
def test_a_fault_gives_no_sample_and_costs_only_that_gpu(probe, folder, tmp_path, unsupported, kind):
    faulty = Gpu(unsupported=unsupported, faults=[Fault(kind, while_exists=tmp_path / "fault")])
    sound = Gpu()
    before, during, neighbour, after = probe(simulate_amd(folder, [faulty, sound]), AROUND_A_FAULT)
    if kind == "no-value" and not unsupported:
        assert {series.split("{")[0] for series in during} == {"rocm_version_info", "rocm_vram_total_bytes"}
    else:
        status = "NOT_SUPPORTED" if unsupported else "IO"
        assert during == f"the GPU does not answer (AMDSMI_STATUS_{status})"
    assert_reads(before, faulty)
    assert_reads(neighbour, sound, 1, 1)
    assert_reads(after, faulty)


@both_ways
def test_another_sensor_never_stands_in_for_a_silent_one(probe, folder, tmp_path, unsupported):
    fault = Fault("no-edge", while_exists=tmp_path / "fault")
    gpu = Gpu(generation="mi200", unsupported=unsupported, faults=[fault])
    _, during, _, after = probe(simulate_amd(folder, [gpu, Gpu()]), AROUND_A_FAULT)
    assert without("energy", during) == without("edge", expected(gpu))
    assert_reads(after, gpu)


def test_figures_that_a_gpu_lacks_are_absent_and_noted_once(probe, folder):
    gpu = Gpu(unsupported=[TABLE, "amdsmi_get_power_info", "amdsmi_get_energy_count"])
    _, reading, notes = probe(simulate_amd(folder, [gpu]), "result = read('amd:0'), read('amd:0'), notes")
    assert reading == without("power", expected(gpu))
    assert notes == [["amd:0", "the GPU gave no value for power, energy"]]


def test_utilisation_above_100_is_no_measurement(probe, folder):
    gpu = Gpu(utilization=constant(255))
    reading = probe(simulate_amd(folder, [gpu]))["amd:0"]
    assert without("energy", reading) == without("utilization", expected(gpu))


def test_an_identity_that_is_refused_leaves_its_labels_out(probe, folder):
    calls = ("asic_info", "device_uuid", "device_bdf", "driver_info", "vbios_info")
    gpu = Gpu(unsupported=[f"amdsmi_get_gpu_{call}" for call in calls])
    assert probe(simulate_amd(folder, [gpu]))["amd:0"]['rocm_version_info{card="0"}'] == 1


def test_a_hung_gpu_holds_up_neither_discovery_nor_its_neighbour(probe, folder, tmp_path):
    (tmp_path / "fault").touch()
    gpus = [Gpu(faults=[Fault("hang", while_exists=tmp_path / "fault")]), Gpu()]
    code = """
stuck = threading.Thread(target=read, args=["amd:0"])
stuck.start()
stuck.join(0.2)
result = read("amd:1"), stuck.is_alive()
(root / "fault").unlink()
"""
    neighbour, was_stuck = probe(simulate_amd(folder, gpus), code)
    assert was_stuck
    assert_reads(neighbour, gpus[1], 1, 1)


def test_a_gpu_that_crashes_the_library_does_so_only_when_read(probe, folder):
    gpus = [Gpu(faults=[Fault("segfault")]), Gpu()]
    environ = simulate_amd(folder, gpus)
    assert_reads(probe(environ, "result = read('amd:1')"), gpus[1], 1, 1)
    with pytest.raises(subprocess.CalledProcessError) as crash:
        probe(environ)
    assert crash.value.returncode == -signal.SIGSEGV


# Numbering


def test_card_is_the_hip_index_even_beside_a_lost_gpu(probe, folder):
    gpus = [Gpu(index=2), Gpu(index=0, faults=[Fault("lost")]), Gpu(index=1)]
    readings = probe(simulate_amd(folder, gpus))
    assert readings["amd:0"] == "the GPU does not answer (AMDSMI_STATUS_IO)"
    assert_reads(readings["amd:1"], gpus[2], card=1, place=2)
    assert_reads(readings["amd:2"], gpus[0], card=2, place=0)


def test_older_libraries_are_numbered_from_the_drivers_topology(probe, folder, tmp_path):
    gpus = [Gpu(unsupported=["amdsmi_get_gpu_enumeration_info"]) for _ in range(2)]
    environ = simulate_amd(folder, gpus)
    assert_reads(probe(environ)["amd:0"], gpus[0], card=0, place=0)

    first_id = FIRST_KFD_ID + FIRST_BUS
    for node, gpu_id in {0: 0, 9: first_id + 1, 10: first_id}.items():
        path = tmp_path / f"sys/class/kfd/kfd/topology/nodes/{node}/gpu_id"
        path.parent.mkdir(parents=True)
        path.write_text(f"{gpu_id}\n")
    readings = probe(environ)
    assert_reads(readings["amd:0"], gpus[1], card=0, place=1)
    assert_reads(readings["amd:1"], gpus[0], card=1, place=0)


# Finding and loading ROCm


def test_rocm_path_beats_the_environment_which_beats_opt(probe, tmp_path):
    places = ["setting", "path", "home", "linker", "opt/rocm", "opt/rocm-6.10.0", "opt/rocm-6.9.1"]
    gpus = [Gpu() for _ in places]
    for place, gpu in zip(places, gpus):
        simulate_amd(tmp_path / place, [gpu])
    environ = {
        "ROCM_PATH": str(tmp_path / "path"),
        "ROCM_HOME": str(tmp_path / "home"),
        "LD_LIBRARY_PATH": f"{tmp_path}/absent::{tmp_path}/linker/lib",
    }
    assert_reads(probe(environ, rocm_path=str(tmp_path / "setting"))["amd:0"], gpus[0])
    for place, gpu in zip(places[1:], gpus[1:]):
        assert_reads(probe(environ)["amd:0"], gpu)
        shutil.rmtree(tmp_path / place)


def test_rocms_own_binding_comes_before_the_installed_one(probe, folder):
    environ = simulate_amd(folder, [Gpu()])
    code = "result = sys.modules['amdsmi'].__path__[0], read('amd:count')"
    assert probe(environ, code) == [str(folder / "share/amd_smi/amdsmi"), {"rocm_num_gpus": 1}]
    shutil.rmtree(folder / "share")
    assert probe(environ, code) == [str(installed_amdsmi()), {"rocm_num_gpus": 1}]


def test_a_binding_that_needs_another_library_is_named_with_it(probe, folder):
    environ = simulate_amd(folder, [Gpu()])
    edit_binding(folder, need_a_later_library)
    reason = probe(environ)
    assert f"{folder}/share/amd_smi/amdsmi and {folder}/lib/libamd_smi.so" in reason
    assert "amdsmi_of_a_later_release" in reason


def test_a_binding_with_a_smaller_table_is_refused_before_it_can_crash(probe, folder):
    environ = simulate_amd(folder, [Gpu()])
    edit_binding(folder, shrink_the_table)
    first, second = probe(environ, "result = read('amd:0'), read('amd:0')")
    assert f"{folder}/share/amd_smi/amdsmi and {folder}/lib/libamd_smi.so do not match" in first
    assert second == first


def test_a_library_that_cannot_be_opened_is_named(probe, folder):
    environ = simulate_amd(folder, [Gpu()])
    (folder / "lib/libamd_smi.so").write_text("not a library")
    reason = probe(environ)
    assert f"{folder}/lib/libamd_smi.so cannot be loaded" in reason
    assert "KeyError" not in reason


def test_a_library_that_will_not_start_gives_its_reason(probe, folder):
    reason = probe(simulate_amd(folder, [Gpu(faults=[Fault("no-permission")])]))
    assert "cannot list the GPUs (AMDSMI_STATUS_NO_PERM)" in reason


def test_a_wrong_rocm_path_is_reported(probe, tmp_path):
    assert probe({}, rocm_path=str(tmp_path)).startswith(f"rocm_path is {tmp_path}, which holds no lib/")


def test_a_machine_without_gpus_reports_nothing(probe, folder):
    assert probe({}) == {}
    assert probe(simulate_amd(folder, [])) == {}


def test_a_broken_rocm_in_opt_matters_only_with_a_driver(probe, tmp_path):
    simulate_amd(tmp_path / "opt/rocm", [Gpu()])
    edit_binding(tmp_path / "opt/rocm", lambda text: "raise OSError('broken')")
    assert probe({}) == {}
    (tmp_path / "sys/class/kfd/kfd").mkdir(parents=True)
    assert "OSError: broken" in probe({})


@pytest.mark.parametrize(
    "sign",
    ["dev/kfd", "opt/rocm/lib/libamd_smi.so", "named/lib/libamd_smi.so", "searched/libamd_smi.so"],
)
def test_any_sign_of_amd_raises_suspicion_unless_switched_off(tmp_path, monkeypatch, sign):
    monkeypatch.setattr(rocm, "STANDARD_PARENT", tmp_path / "opt")
    environ = {"ROCM_PATH": str(tmp_path / "named"), "LD_LIBRARY_PATH": str(tmp_path / "searched")}
    context = Context(environ=environ, sys=tmp_path / "sys", dev=tmp_path / "dev")
    amd = next(vendor for vendor in VENDORS if vendor.name == "amd")
    assert not amd.suspected(context)
    Path(tmp_path, sign).parent.mkdir(parents=True)
    Path(tmp_path, sign).touch()
    assert amd.suspected(context)
    context.settings = Settings(enable_amd_smi=False)
    assert not amd.suspected(context)


def test_the_list_of_vendors_loads_no_binding():
    code = "import sys, omnistat_lite.sources.gpu; print({'amdsmi', 'pynvml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("generation", ["mi200", "mi300"])
def test_errors_by_block_and_the_pcie_link_are_read(probe, folder, generation):
    traits = AmdTraits(
        corrected_errors=7,
        gfx_errors=3,
        uncorrected_errors=2,
        deferred_errors=1,
        pcie_lanes=4,
        pcie_replays=9,
    )
    environ = simulate_amd(folder, [Gpu(generation=generation, amd=traits), Gpu(faults=[Fault("no-value")])])
    link = {"pcie_link_width": 4, "pcie_max_link_width": 16, "pcie_replays_total": 9}
    readings = probe(environ)
    assert figures(readings["amd:0:health"]) == {
        **link,
        "ras_umc_correctable_count": 4,
        "ras_umc_uncorrectable_count": 2,
        "ras_umc_deferred_count": 1,
        "ras_gfx_correctable_count": 3,
        "ras_gfx_uncorrectable_count": 0,
        "ras_gfx_deferred_count": 0,
    }
    assert readings["amd:1:health"] == {}
    assert figures(probe(environ, enable_ras_ecc=False)["amd:0:health"]) == link
