"""A narrow PCIe link, congestion and AMD's blocks are told only by a finding that they explain."""

import pytest
from support.in_memory import GPU, Run

from omnistat_lite import metrics
from omnistat_lite.journal.profile import Frame, Stack, Who

SOLVE = Stack("native", (Frame("solve", "/home/ada/app"),), "compute")
WAIT = Stack("native", (Frame("", "/usr/lib/libmpi.so"),), "mpi")


def linked(job, lanes, replays=0):
    job.gauge(GPU.pcie_width, lanes, card=job.card).gauge(GPU.pcie_max_width, 16, card=job.card)
    return job.counter(GPU.pcie_replays, replays, card=job.card)


def test_a_narrow_link_joins_the_finding_on_copies():
    (found,) = linked(Run().node(4).gpu(15, pcie=8e9), 4, replays=1).findings()
    assert found.rule == "transfer-bound"
    assert "n0 GPU 0 used only 4 of its 16 lanes, and had to send 3,600 packets again." in found.message
    assert "--exclude=n0" in found.advice


@pytest.mark.parametrize(("busy", "lanes"), [(15, 16), (15, [1, 16, 1]), (95, 4)])
def test_a_link_that_only_rests_or_that_holds_nothing_up_is_not_mentioned(busy, lanes):
    assert "lanes" not in linked(Run().node(4).gpu(busy, pcie=8e9), lanes, replays=1).text()


@pytest.mark.parametrize(("peers", "is_told"), [(16, True), (4, False)])
def test_a_narrow_link_explains_an_imbalance_only_if_the_peers_have_none(peers, is_told):
    job = Run().node(4)
    for busy, lanes in [(95, peers), (95, peers), (95, peers), (45, 4)]:
        linked(job.gpu(busy), lanes)
    (found,) = job.findings()
    assert (found.rule, "n0 GPU 3 used only 4 of its 16 lanes" in found.message) == ("imbalance", is_told)


def mpi_job(waits, sign, rate, nodes=2):
    job = Run(interval=10)
    for node in range(nodes):
        job.node(16).counter(metrics.PACKETS["rx"], 1000).counter(metrics.PACKETS["tx"], 2000)
        job.counter(metrics.PACKETS[sign], rate * (node == nodes - 1))
        for rank in range(16 * node, 16 * node + 16):
            job.sampled(Who(100 + rank, "app", rank, mpi=True), lambda _: {WAIT: waits, SOLVE: 1 - waits}, 60)
    return job


@pytest.mark.parametrize(("sign", "percent"), [("rx_ecn_marked", 12), ("rx_cnp", 6)])
def test_congestion_joins_the_finding_on_waits_in_mpi(sign, percent):
    (found,) = mpi_job(0.5, sign, 120).findings()
    assert found.rule == "mpi-wait"
    assert f"congested for up to {percent}% of the packets of n1," in found.message


@pytest.mark.parametrize(("waits", "rate", "nodes"), [(0.1, 120, 2), (0.5, 1, 2), (0.5, 120, 1)])
def test_congestion_that_explains_nothing_is_not_mentioned(waits, rate, nodes):
    assert "congest" not in mpi_job(waits, "rx_ecn_marked", rate, nodes).text()


def test_the_finding_on_errors_names_the_block_that_had_them_during_the_job():
    amd, job = metrics.GPU["amd"], Run().node(4)
    job.gauge(amd.info, 1, card="0").gauge(amd.utilization, 90, card="0")
    job.gauge(amd.ecc_errors, [5, 6], card="0", kind="uncorrected")
    job.gauge(metrics.RAS_ERRORS["umc", "uncorrectable"], 5, card="0")
    job.gauge(metrics.RAS_ERRORS["xgmi_wafl", "uncorrectable"], [0, 1], card="0")
    assert "Please check its block xgmi_wafl." in job.findings()[0].advice


@pytest.mark.parametrize(("model", "watts"), [("NVIDIA GH200 480GB", 500), ("NVIDIA H200", 700)])
def test_a_recorded_counter_that_includes_the_grace_cpu_gives_way_to_power(model, watts):
    job = Run().node(4).gpu(watts=500, type=model).counter(GPU.energy, 700, card="0")
    assert job.review()[0].gpus[0].energy_joules == pytest.approx(3600 * watts)
