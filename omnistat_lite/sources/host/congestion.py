"""Packets and signs of congestion on RoCE and Slingshot, under Omnistat's names."""

from __future__ import annotations

from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.files import read_text
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.host.fabric import Port, ports_of, total_of

# By the class of a port, the patterns of the files beneath it that add up to each metric.
_DCQCN = {
    "rx_ecn_marked": ["hw_counters/np_ecn_marked_roce_packets"],
    "rx_cnp": ["hw_counters/rp_cnp_handled", "hw_counters/rp_cnp_ignored"],
    "rx_out_of_sequence": ["hw_counters/out_of_sequence"],
}
_FILES = {
    "infiniband": {"rx": ["counters/port_rcv_packets"], "tx": ["counters/port_xmit_packets"], **_DCQCN},
    "bnxt_re": {
        "rx": ["hw_counters/rx_pkts"],
        "tx": ["hw_counters/tx_pkts"],
        "rx_discarded": ["hw_counters/rx_roce_discards"],
        "tx_discarded": ["hw_counters/tx_roce_discards"],
        **_DCQCN,
    },
    "ionic": {
        "rx": ["hw_counters/rx_rdma_[um]cast_pkts"],
        "tx": ["hw_counters/tx_rdma_[um]cast_pkts"],
        "rx_ecn_marked": ["hw_counters/rx_rdma_ecn_pkts"],
        "rx_cnp": ["hw_counters/rx_rdma_cnp_pkts"],
        "rx_out_of_sequence": ["hw_counters/req_rx_pkt_seq_err"],
        "tx_retransmitted": ["hw_counters/tx_rdma_retx_pkts"],
    },
    "cxi": {
        "rx": ["device/telemetry/ixe_tc_r??_*ecn_pkts_[0-7]"],
        "rx_ecn_marked": ["device/telemetry/ixe_tc_r??_ecn_pkts_[0-7]"],
    },
}


class Congestion(Source):
    """The source of the RDMA ports' counts of packets."""

    name = "congestion"
    at_phases = True

    def __init__(self, context: Context, counters: dict[str, list[Path]]) -> None:
        self.period = metrics.HEALTH_SECONDS if context.job else 1.0
        self.series, self._files = tuple(counters), list(counters.values())

    def read(self) -> Row:
        return [total_of(paths) for paths in self._files]


def _counters(port: Port) -> dict[str, list[Path]]:
    if read_text(port.folder / "link_layer") == "InfiniBand":  # it has RoCE's files, which stay at 0
        return {}
    labels = {"device_class": port.kind.device_class, "interface": port.name}
    return {
        metrics.PACKETS[name].series(**labels): paths
        for name, patterns in _FILES[port.kind.device_class].items()
        if (paths := [path for pattern in patterns for path in port.folder.glob(pattern)])
    }


def discover(context: Context) -> list[Source]:
    ports = ports_of(context) if context.settings.enable_network else ()
    counters = {series: paths for port in ports for series, paths in _counters(port).items()}
    return [Congestion(context, counters)] if counters else []
