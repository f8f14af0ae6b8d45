"""AMD GPUs without a usable amdsmi, on made-up trees in the layout of the kernel's."""

import pytest
from support.amd_probe import (
    edit_binding,
    fail_at_the_first_call,
    figures,
    need_a_later_library,
    run_probe,
    shrink_the_table,
)
from support.gpus import FIRST_BUS, GIB, AmdTraits, Gpu, simulate_amd
from support.trees import context_at, write_tree

from omnistat_lite.sources.gpu.amd import rocm

KFD = "sys/class/kfd/kfd"
HWMON = "hwmon/hwmon3"
POWER = "average_socket_power_watts"
WITH_NOTES = "result = {name: read(name) for name in sources if name != 'amd:count'}, notes"


def write_card(root, card, changes=None):
    files = {
        "uevent": f"DRIVER=amdgpu\nPCI_CLASS=38000\nPCI_SLOT_NAME=0000:{FIRST_BUS + card:02x}:00.0",
        "device": "0x740f",
        "product_name": "Instinct MI210",
        "vbios_version": "113-D67301",
        "unique_id": f"abc{card}",
        f"drm/renderD{128 + card}/dev": f"226:{128 + card}",
        "gpu_busy_percent": 70 + card,
        "mem_busy_percent": 20,
        "mem_info_vram_used": 16 * GIB,
        "mem_info_vram_total": 64 * GIB,
        "ras/umc_err_count": "ue: 1\nce: 5\nde: 9",
        "ras/gfx_err_count": "ue: 0\nce: 2",
        f"{HWMON}/power1_average": 215_000_000,
        f"{HWMON}/power1_cap": 300_000_000,
        f"{HWMON}/temp1_label": "edge",
        f"{HWMON}/temp1_input": 48_000,
        f"{HWMON}/temp2_label": "junction",
        f"{HWMON}/temp2_input": 61_000,
        f"{HWMON}/temp3_label": "mem",
        f"{HWMON}/temp3_input": 55_000,
        f"{HWMON}/freq1_input": 1_700_000_000,
        f"{HWMON}/freq2_input": 1_600_000_000,
    } | (changes or {})
    present = {name: f"{value}\n" for name, value in files.items() if value is not None}
    write_tree(root / f"sys/class/drm/card{card}/device", present)


def write_node(root, node, card, partition=0):
    location = (FIRST_BUS + card) << 8 | partition
    properties = (
        f"simd_count 416\nsimd_per_cu 4\nlocation_id {location}\ndomain 0\n"
        f"drm_render_minor {127 + node}\nunique_id {0xABC0 + card}\n"
    )
    write_tree(
        root / KFD / "topology/nodes",
        {"0/gpu_id": 0, f"{node}/gpu_id": 900 + node, f"{node}/properties": properties},
    )


def read(root, environ=None, **options):
    readings, notes = run_probe(root, environ or {}, WITH_NOTES, **options)
    return {
        name: found if isinstance(found, str) else figures(found) for name, found in readings.items()
    }, notes


def test_without_rocm_every_figure_of_the_files_is_read(tmp_path):
    write_card(tmp_path, 0)
    write_node(tmp_path, 1, card=0)
    processes = {
        "41/vram_901": 3 * GIB,
        "41/stats_901/cu_occupancy": 30,
        "42/vram_901": 0,
        "42/vram_902": GIB,
    }
    write_tree(tmp_path / KFD / "proc", processes)
    readings, notes = read(tmp_path, in_job=True)
    assert readings["amd:0"] == {
        "info": {
            "type": "Instinct MI210",
            "uuid": "GPU-000000000000abc0",
            "pci": "0000:10:00.0",
            "vbios": "113-D67301",
            "held": "unknown",
        },
        "utilization_percentage": 70,
        "vram_busy_percentage": 20,
        "vram_used_bytes": 16 * GIB,
        "vram_total_bytes": 64 * GIB,
        "vram_used_percentage": 25,
        POWER: 215,
        "temperature_celsius:edge": 48,
        "temperature_memory_celsius:vram": 55,
        "sclk_clock_mhz": 1700,
        "mclk_clock_mhz": 1600,
    }
    assert readings["amd:0:details"] == {
        "power_cap_watts": 300,
        "num_compute_units": 104,
        "compute_unit_occupancy": 30,
        "ecc_errors_total:corrected": 7,
        "ecc_errors_total:uncorrected": 1,
    }
    assert readings["amd:0:processes"] == {"process_vram_bytes:41": 3 * GIB}
    assert notes[0][1].startswith("read from sysfs")
    assert "libamd_smi.so" in notes[0][1]


def test_mi300s_files_markers_and_a_silent_card(tmp_path):
    mi300 = {
        f"{HWMON}/power1_average": None,
        f"{HWMON}/power1_input": 640_000_000,
        f"{HWMON}/temp1_label": None,
    }
    write_card(tmp_path, 0, mi300 | {"gpu_busy_percent": 65535, f"{HWMON}/freq1_input": 65535 * 10**6})
    write_tree(tmp_path, {"sys/class/drm/card1/device/uevent": "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:c1:00.0\n"})
    readings, _ = read(tmp_path)
    assert (readings["amd:0"][POWER], readings["amd:0"]["temperature_celsius:hotspot"]) == (640, 61)
    assert not {"utilization_percentage", "sclk_clock_mhz"} & readings["amd:0"].keys()
    assert readings["amd:1"].startswith("the GPU does not answer")


@pytest.mark.parametrize("change", [need_a_later_library, shrink_the_table, fail_at_the_first_call])
def test_a_binding_that_does_not_fit_gives_way_to_sysfs(tmp_path, change):
    environ = simulate_amd(tmp_path / "rocm", [Gpu()])
    edit_binding(tmp_path / "rocm", change)
    write_card(tmp_path, 0)
    readings, notes = read(tmp_path, environ)
    assert (readings["amd:0"][POWER], readings["amd:0:details"]["power_cap_watts"]) == (215, 300)
    assert f"{tmp_path}/rocm/share/amd_smi/amdsmi and {tmp_path}/rocm/lib/libamd_smi.so" in notes[0][1]


@pytest.mark.parametrize(
    "options",
    [
        {"granted": ["1"]},
        {"granted": ["1"], "hidden": [f"{KFD}/topology/nodes/1/gpu_id"]},
        {"hidden": ["dev/dri/renderD128"]},
        {"environ": {"ROCR_VISIBLE_DEVICES": "GPU-000000000000abc0"}},
    ],
    ids=["granted", "node hidden", "render node hidden", "uuid"],
)
def test_the_held_card_is_found_in_hips_order(tmp_path, options):
    for node, card in ((1, 1), (2, 0)):
        write_card(tmp_path, card)
        write_node(tmp_path, node, card)
    readings, _ = read(tmp_path, in_job=True, **options)
    assert {name.split(":")[1] for name in readings} == {"1"}
    assert readings["amd:1"]["utilization_percentage"] == 70


@pytest.mark.parametrize(("granted", "watts"), [(["0", "1"], [215, None]), (["0"], [None])])
def test_an_mi250s_power_needs_both_dies(tmp_path, granted, watts):
    write_card(tmp_path, 0, {"device": "0x740c"})
    write_card(tmp_path, 1, {"device": "0x740c", f"{HWMON}/power1_average": 0})
    readings, _ = read(tmp_path, granted=granted)
    assert [readings[f"amd:{card}"].get(POWER) for card in granted] == watts


def test_a_partition_is_not_given_the_whole_packages_use(tmp_path):
    write_card(tmp_path, 0, {"device": "0x74a1", "current_compute_partition": "DPX"})
    for partition in (0, 1):
        write_node(tmp_path, partition + 1, card=0, partition=partition)
    write_tree(tmp_path / KFD / "proc", {"41/vram_901": GIB, "42/vram_902": 2 * GIB})
    readings, _ = read(tmp_path)
    names = ("utilization_percentage", "vram_used_bytes", POWER)
    assert [readings["amd:0"].get(name) for name in names] == [None, GIB, 215]
    assert [readings["amd:1"].get(name) for name in names] == [None, 2 * GIB, None]


@pytest.mark.parametrize(("driver", "suspected"), [("amdgpu", True), ("i915", False)])
def test_a_card_alone_raises_suspicion_if_it_is_amds(tmp_path, monkeypatch, driver, suspected):
    monkeypatch.setattr(rocm, "STANDARD_PARENT", tmp_path / "opt")
    write_card(tmp_path, 0, {"uevent": f"DRIVER={driver}\nPCI_SLOT_NAME=0000:03:00.0"})
    assert rocm.suspected(context_at(tmp_path)) is suspected


def test_errors_by_block_and_replays_are_read_from_the_files(tmp_path):
    write_card(tmp_path, 0, {"pcie_replay_count": 6, "current_link_width": 16})
    assert read(tmp_path)[0]["amd:0:health"] == {
        "ras_umc_correctable_count": 5,
        "ras_umc_uncorrectable_count": 1,
        "ras_umc_deferred_count": 9,
        "ras_gfx_correctable_count": 2,
        "ras_gfx_uncorrectable_count": 0,
        "pcie_replays_total": 6,
    }


@pytest.mark.parametrize("has_files", [True, False])
def test_a_library_that_is_older_than_its_driver_gives_way_to_sysfs_and_says_so(tmp_path, has_files):
    environ = simulate_amd(tmp_path / "rocm", [Gpu(amd=AmdTraits(newer_table=True))])
    if has_files:
        write_card(tmp_path, 0)
    readings, notes = read(tmp_path, environ)
    found = [readings["amd:0"].get(name) for name in ("utilization_percentage", POWER, "vram_used_bytes")]
    assert found == ([70, 215, 16 * GIB] if has_files else [None, None, 16 * GIB])
    assert notes[0][1].startswith("read from sysfs") is has_files
    assert "a ROCm that is as new as the driver" in notes[0][1]


@pytest.mark.parametrize(
    ("options", "cards"),
    [
        ({"environ": {"HIP_VISIBLE_DEVICES": "GPU-000000000000abc1"}}, {"2"}),
        ({"granted": ["GPU-000000000000abc1"]}, {"2", "3"}),
        ({"environ": {"HIP_VISIBLE_DEVICES": "GPU-000000000000abc"}}, set()),
    ],
    ids=["HIP takes the first", "a scheduler grants all", "two packages"],
)
def test_partitions_that_share_a_uuid_can_be_named_by_it(tmp_path, options, cards):
    for card in (0, 1):
        write_card(tmp_path, card, {"device": "0x74a1", "current_compute_partition": "DPX"})
        for partition in (0, 1):
            write_node(tmp_path, 1 + 2 * card + partition, card, partition)
    assert {name.split(":")[1] for name in read(tmp_path, in_job=True, **options)[0]} == cards
