"""Which AMD GPUs are the job's, and what it is told of a package that it shares."""

import pytest
from support.amd_probe import figures, run_probe
from support.gpus import (
    FIRST_BUS,
    FIRST_KFD_ID,
    AmdTraits,
    Gpu,
    constant,
    hip_uuid,
    mi250,
    partitioned,
    simulate_amd,
)
from support.trees import write_tree

POWER = "average_socket_power_watts"
METERED = {POWER, "energy_joules", "power_cap_watts"}
NODES = "sys/class/kfd/kfd/topology/nodes"


@pytest.fixture
def read(tmp_path):
    """Each card's figures, details included, and the notes."""

    def run(gpus, environ=None, **options):
        environ = simulate_amd(tmp_path / "rocm", gpus) | (environ or {})
        code = "result = {name: read(name) for name in sources if name != 'amd:count'}, notes"
        readings, notes = run_probe(tmp_path, environ, code, in_job=True, **options)
        cards = {}
        for name, reading in readings.items():
            cards.setdefault(name.split(":")[1], {}).update(figures(reading))
        return cards, notes

    return run


def uuids(cards):
    return {card: found["info"]["uuid"] for card, found in cards.items()}


def busy(*percents, **rest):
    return [Gpu(utilization=constant(percent), **rest) for percent in percents]


SHUFFLED = [Gpu(index=2), Gpu(index=0), Gpu(index=1)]


@pytest.mark.parametrize(
    ("environ", "granted"),
    [
        ({}, ["2"]),
        ({}, [SHUFFLED[0].uuid]),
        ({}, [f"0000:{FIRST_BUS:02x}:00.0"]),
        ({"ROCR_VISIBLE_DEVICES": hip_uuid(SHUFFLED[0])}, None),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, None),
    ],
    ids=["index", "uuid", "pci", "hip uuid", "two lists"],
)
def test_only_the_held_gpu_is_read_whatever_names_it(read, environ, granted):
    cards, notes = read(SHUFFLED, environ, granted=granted)
    assert (uuids(cards), notes) == ({"2": SHUFFLED[0].uuid}, [])


@pytest.mark.parametrize("hidden", ["dev/dri/renderD128", f"{NODES}/1/gpu_id"])
@pytest.mark.parametrize("granted", [["1"], None])
def test_physical_gpu_1_is_read_when_a_cgroup_shows_it_as_gpu_0(read, tmp_path, hidden, granted):
    gpus = [Gpu(), Gpu()]
    write_tree(
        tmp_path, {f"{NODES}/{place + 1}/gpu_id": FIRST_KFD_ID + FIRST_BUS + place for place in (0, 1)}
    )
    cards, _ = read(gpus, {"ROCR_VISIBLE_DEVICES": "0"}, granted=granted, hidden=[hidden])
    assert uuids(cards) == {"1": gpus[1].uuid}


def test_an_mi250_that_is_held_whole_is_counted_once(read):
    gpus = mi250(Gpu()) + mi250(Gpu(power=constant(520)), *busy(35))
    cards, notes = read(gpus, granted=["2", "3"])
    assert (cards["2"][POWER], cards["2"]["info"]["power"]) == (520, "shared")
    assert cards["2"].keys() >= METERED
    assert (cards["3"]["utilization_percentage"], cards["3"]["info"]["power"]) == (35, "elsewhere")
    assert not METERED & cards["3"].keys()
    assert notes == []


def test_one_die_of_each_of_two_mi250s_gets_no_power_and_is_told_why(read):
    cards, notes = read(mi250(Gpu()) + mi250(Gpu()), granted=["1", "2"])
    for found in cards.values():
        assert found["utilization_percentage"] == 80
        assert not METERED & found.keys()
    assert [source for source, _ in notes] == ["amd:1", "amd:2"]
    assert all("both dies" in reason for _, reason in notes)


def test_dies_that_the_library_leaves_out_still_count_in_the_pairing(read, tmp_path):
    for card, bus in enumerate(range(FIRST_BUS - 1, FIRST_BUS + 3)):
        uevent = f"DRIVER=amdgpu\nPCI_SLOT_NAME=0000:{bus:02x}:00.0\n"
        write_tree(tmp_path / f"sys/class/drm/card{card}/device", {"uevent": uevent, "device": "0x7408\n"})
    cards, _ = read(mi250(Gpu())[::-1], granted=["1", "2"])
    assert [METERED & found.keys() for found in cards.values()] == [set(), set()]


def test_partitions_have_their_own_utilisation_and_one_meter(read):
    cards, _ = read(partitioned(busy(10, 90, 0, 60)) + busy(33))
    assert [found["utilization_percentage"] for found in cards.values()] == [10, 90, 0, 60, 33]
    assert [found.get(POWER) for found in cards.values()] == [400, None, None, None, 400]
    assert [found["info"].get("power") for found in cards.values()] == ["shared", *3 * ["elsewhere"], None]
    assert len({found["info"]["pci"] for found in cards.values()}) == 2
    absent = ("temperature", "sclk", "mclk", "vram_busy", "energy", "power", "ecc")
    assert not [name for name in cards["1"] if name.startswith(absent)]


@pytest.mark.parametrize(("card", "percent"), [("0", 10), ("1", 90)])
def test_one_partition_gets_nothing_that_includes_its_siblings_use(read, card, percent):
    traffic = AmdTraits(pcie_bandwidth=50, link_read_kib_per_second=9, link_written_kib_per_second=9)
    cards, notes = read(partitioned(busy(10, 90, amd=traffic)), hidden=[f"dev/dri/renderD{129 - int(card)}"])
    assert list(cards) == [card]
    assert cards[card]["utilization_percentage"] == percent
    assert not [
        name
        for name in cards[card]
        if name in METERED or name.startswith(("pcie_bytes", "pcie_replays", "xgmi", "vram_busy"))
    ]
    assert "all partitions" in notes[0][1]


def test_partitions_that_the_library_leaves_out_are_not_taken_for_held(read):
    cards, _ = read(partitioned(busy(10, 90, 0, 60))[:2])
    assert [found.get(POWER) for found in cards.values()] == [None, None]


def test_an_mi300a_says_that_its_power_includes_the_cpu(read):
    cards, _ = read([Gpu(amd=AmdTraits(device_id=0x74A0, process_pid=4321, process_bytes=0))])
    assert (cards["0"][POWER], cards["0"]["info"]["power"]) == (400, "apu")
    assert "process_vram_bytes:4321" not in cards["0"]


@pytest.mark.parametrize("hidden", [[], [f"{NODES}/2/gpu_id"]], ids=["open", "device cgroup"])
def test_without_kfd_info_a_gpu_is_matched_by_its_pci_address(tmp_path, hidden):
    """As in ROCm 6.2. HIP's first GPU is the second by address."""
    gpus = [Gpu(), Gpu()]
    environ = simulate_amd(tmp_path / "rocm", gpus)
    with (tmp_path / "rocm/share/amd_smi/amdsmi/__init__.py").open("a") as binding:
        binding.write("\ndel amdsmi_get_gpu_kfd_info, amdsmi_get_gpu_enumeration_info\n")
    for node, bus in ((1, FIRST_BUS + 1), (2, FIRST_BUS)):
        properties = f"domain 0\nlocation_id {bus << 8}\n"
        write_tree(tmp_path / NODES / str(node), {"gpu_id": FIRST_KFD_ID + bus, "properties": properties})
    reading = run_probe(tmp_path, environ, "result = read('amd:0')", granted=["0"], hidden=hidden)
    assert figures(reading)["info"]["uuid"] == gpus[1].uuid


def test_the_library_that_a_newer_binding_is_told_of_is_the_one_that_was_chosen(tmp_path):
    library = f"{tmp_path}/rocm/lib/libamd_smi.so"
    environ = simulate_amd(tmp_path / "rocm", [Gpu()])
    code = "result = os.environ['AMDSMI_LIB_OVERRIDE'], 'amd:0' in sources"
    assert run_probe(tmp_path, environ, code) == [library, True]
    del environ["ROCM_PATH"]
    assert run_probe(tmp_path, environ | {"AMDSMI_LIB_OVERRIDE": library}, code) == [library, True]


@pytest.mark.parametrize("percents", [(10, 90), (10, 90, 0, 60), (5, 15, 25, 35, 45, 55, 65, 75)])
def test_a_table_that_lists_all_dies_in_one_row_is_divided_among_the_partitions(read, percents):
    cards, _ = read(partitioned(busy(*percents, amd=AmdTraits(all_dies_in_one_row=True, video_percent=9))))
    assert tuple(found["utilization_percentage"] for found in cards.values()) == percents
    assert not [found for found in cards.values() if "average_decoder_utilization_percentage" in found]
