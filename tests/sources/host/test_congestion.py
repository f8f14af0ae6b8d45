"""RoCE's congestion and Slingshot's detailed counters, on made-up trees with Omnistat's file names."""

import pytest
from support.trees import context_at, reading_of, write_tree

from omnistat_lite import metrics
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import Settings
from omnistat_lite.sources.host import congestion, slingshot

DCQCN = {"np_ecn_marked_roce_packets": 3, "rp_cnp_handled": 3, "rp_cnp_ignored": 1, "out_of_sequence": 5}
ALIKE = {"rx": 100, "tx": 200, "rx_ecn_marked": 3, "rx_cnp": 4, "rx_out_of_sequence": 5}
IONIC = {
    "rx_rdma_ucast_pkts": 90,
    "rx_rdma_mcast_pkts": 10,
    "tx_rdma_ucast_pkts": 200,
    "tx_rdma_mcast_pkts": 0,
    "rx_rdma_ecn_pkts": 3,
    "rx_rdma_cnp_pkts": 4,
    "req_rx_pkt_seq_err": 5,
    "tx_rdma_retx_pkts": 6,
}
BROADCOM = {"rx_pkts": 100, "tx_pkts": 200, "rx_roce_discards": 7, "tx_roce_discards": 8, **DCQCN}


def write_port(root, driver, own, link="Ethernet"):
    files = {f"hw_counters/{name}": value for name, value in own.items()}
    files |= {"counters/port_rcv_packets": 100, "counters/port_xmit_packets": 200, "link_layer": link}
    write_tree(root / "sys/class/infiniband/hca0/ports/1", files)
    write_tree(root, {"sys/class/infiniband/hca0/device/uevent": f"DRIVER={driver}\n"})


@pytest.mark.parametrize(
    ("driver", "device_class", "own", "more"),
    [
        ("mlx5_core", "infiniband", DCQCN, {}),
        ("bnxt_en", "bnxt_re", BROADCOM, {"rx_discarded": 7, "tx_discarded": 8}),
        ("ionic", "ionic", IONIC, {"tx_retransmitted": 6}),
    ],
)
def test_each_roce_driver_gives_omnistats_names(tmp_path, driver, device_class, own, more):
    write_port(tmp_path, driver, own)
    (source,) = congestion.discover(context_at(tmp_path))
    labels = f'device_class="{device_class}",interface="hca0:1"'
    assert reading_of(source) == {
        f"omnistat_network_{name}_packets{{{labels}}}": count for name, count in (ALIKE | more).items()
    }
    assert congestion.discover(context_at(tmp_path, settings=Settings(enable_network=False))) == []


def test_infiniband_is_not_said_to_be_free_of_roces_congestion(tmp_path):
    write_port(tmp_path, "mlx5_core", dict.fromkeys(DCQCN, 0), link="InfiniBand")
    assert congestion.discover(context_at(tmp_path)) == []


TELEMETRY = {
    "hni_sts_tx_ok_octets": 8000,
    "hni_sts_rx_ok_octets": 2000,
    "hni_pause_sent": 1,
    "atu_cache_hits": 1,
    "hni_pkts_sent_by_tc_0": 30,
    "hni_pkts_sent_by_tc_7": 10,
    "hni_tx_ok_64": 4,
    "hni_tx_ok_65_to_127": 6,
    "hni_tx_ok_8192_to_max": 20,
    "ixe_tc_req_ecn_pkts_1": 5,
    "ixe_tc_req_no_ecn_pkts_1": 15,
    "ixe_tc_rsp_ecn_pkts_1": 0,
    "ixe_tc_rsp_no_ecn_pkts_1": 0,
}


def write_telemetry(root, times):
    files = {name: f"{times * count}@1700000000.25\n" for name, count in TELEMETRY.items()}
    write_tree(root / "sys/class/cxi/cxi0/device/telemetry", files)


def short(source):
    prefix, own = "omnistat_network_cxi_", 'interface="cxi0"'
    return {name.removeprefix(prefix).replace(own, "."): value for name, value in reading_of(source).items()}


def test_slingshot_gives_its_marks_by_default_and_its_details_on_request(tmp_path):
    write_telemetry(tmp_path, 1)
    assert slingshot.discover(context_at(tmp_path)) == []
    assert list(reading_of(*congestion.discover(context_at(tmp_path))).values()) == [20, 5]
    (source,) = slingshot.discover(context_at(tmp_path, settings=Settings(enable_network_cxi=True)))
    source.read()
    assert short(source) == {
        "tx_ok_octets{.}": 8000,
        "rx_ok_octets{.}": 2000,
        "pause_sent{.}": 1,
        'pkts_sent_by_tc{.,traffic_class="0"}': 30,
        'pkts_sent_by_tc{.,traffic_class="7"}': 10,
        'tx_ok_packets_bucket{bucket_max="64",bucket_min="64",.}': 4,
        'tx_ok_packets_bucket{bucket_max="127",bucket_min="65",.}': 6,
        'tx_ok_packets_bucket{bucket_max="max",bucket_min="8192",.}': 20,
        **{f'telemetry{{counter="{name}",.}}': n for name, n in TELEMETRY.items() if name.startswith("ixe")},
    }


def test_derived_figures_follow_omnistats_settings_and_are_absent_where_unknown(tmp_path, monkeypatch):
    sections = "[omnistat.collectors]\nenable_network_cxi = True\n[omnistat.collectors.network_cxi]\n"
    (tmp_path / "config").write_text(f"{sections}enable_derived_metrics = True\n")
    write_telemetry(tmp_path, 1)
    (source,) = slingshot.discover(context_at(tmp_path, settings=load_settings(str(tmp_path / "config"), {})))
    monkeypatch.setattr(slingshot.time, "monotonic", lambda: 10)
    counters = short(source).keys()
    write_telemetry(tmp_path, 2)
    monkeypatch.setattr(slingshot.time, "monotonic", lambda: 12)
    assert {name[:-3]: value for name, value in short(source).items() if name not in counters} == {
        "tx_bandwidth_bytes_per_second": 4000,
        "rx_bandwidth_bytes_per_second": 1000,
        "bidirectional_bandwidth_bytes_per_second": 5000,
        "tx_to_rx_balance_ratio": 4,
        "packet_send_rate_packets_per_second": 20,
        "pause_sent_per_second": 0.5,
        "avg_bytes_per_tx_packet": 200,
        "small_packet_fraction_tx": 0.25,
        "large_packet_fraction_tx": 0.5,
        "ecn_marking_ratio_request_fraction": 0.25,
    }
    write_telemetry(tmp_path, 0)  # the adapter was reset
    monkeypatch.setattr(slingshot.time, "monotonic", lambda: 14)
    assert short(source).keys() == counters
    assert slingshot._DERIVED.keys() < metrics.SLINGSHOT.keys()
