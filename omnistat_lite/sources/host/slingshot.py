"""Slingshot's detailed counters, and the rates and ratios that Omnistat makes of them."""

from __future__ import annotations

import re
import time
from pathlib import Path

from omnistat_lite.metrics import SLINGSHOT
from omnistat_lite.sources.base import Context, Reading, Row, Source
from omnistat_lite.sources.host.fabric import read_counter

_BY_SIZE = r"hni_([rt]x)_ok_(\d+)(?:_to_(\d+|max))?"
_BY_CLASS = r"hni_(pkts_(?:sent|recv)_by_tc|pause_recv|pause_xoff_sent|discard_cntr)_([0-7])"
_PLAIN = (
    r"hni_(?:sts_)?([rt]x_(?:ok|bad)_octets|tx_octets_(?:multi|ieee|opt)|pause_sent|fgfc_discard"
    r"|pcs_(?:un)?corrected_cw)"
)
_FURTHER = (
    r"cq_cq_oxe_num_(flits|idles|stalls)|cq_cycles_blocked_.*|cq_sts_credits_in_use_lpe_(cmd|rcv_fifo)_credits"
    r"|ixe_tc_(req|rsp)_(no_)?ecn_pkts_.*|oxe_channel_idle|oxe_ioi_pkts_(un)?ordered"
    r"|parbs_sts_credits_in_use_tarb_pi_posted_credits|pct_prf_tct_status_(max_)?tct_in_use"
    r"|pct_req_(un)?ordered|pct_req_rsp_latency_.*|pct_resource_busy|pct_[st]ct_timeouts"
    r"|pct_trs_replay_pend_drops"
)
_SENT, _RECEIVED, _PACKETS_SENT = "hni_sts_tx_ok_octets", "hni_sts_rx_ok_octets", "hni_pkts_sent_by_tc_."
# The files whose growth is divided, and those whose growth divides it. Without the second, it is the seconds.
_DERIVED = {
    "tx_bandwidth_bytes_per_second": (_SENT, ""),
    "rx_bandwidth_bytes_per_second": (_RECEIVED, ""),
    "bidirectional_bandwidth_bytes_per_second": (f"{_SENT}|{_RECEIVED}", ""),
    "packet_send_rate_packets_per_second": (_PACKETS_SENT, ""),
    "packet_receive_rate_packets_per_second": ("hni_pkts_recv_by_tc_.", ""),
    "cq_blocked_cycles_per_second": ("cq_cycles_blocked_[0-3]", ""),
    "nic_no_work_cycles_per_second": ("oxe_channel_idle", ""),
    "pause_received_per_second": ("hni_pause_recv_.", ""),
    "pause_sent_per_second": ("hni_pause_sent", ""),
    "xoff_sent_per_second": ("hni_pause_xoff_sent_.", ""),
    "congestion_discard_per_second": ("hni_discard_cntr_.|hni_fgfc_discard", ""),
    "resource_busy_per_second": ("pct_resource_busy", ""),
    "timeout_per_second": ("pct_[st]ct_timeouts|pct_trs_replay_pend_drops", ""),
    "bad_tx_octets_per_second": ("hni_sts_tx_bad_octets", ""),
    "bad_rx_octets_per_second": ("hni_sts_rx_bad_octets", ""),
    "ecc_corrected_cw_per_second": ("hni_pcs_corrected_cw", ""),
    "ecc_uncorrected_cw_per_second": ("hni_pcs_uncorrected_cw", ""),
    "tx_to_rx_balance_ratio": (_SENT, _RECEIVED),
    "multicast_tx_share_fraction": ("hni_sts_tx_octets_multi", _SENT),
    "ieee_tx_share_fraction": ("hni_sts_tx_octets_ieee", _SENT),
    "optimized_tx_share_fraction": ("hni_sts_tx_octets_opt", _SENT),
    "avg_bytes_per_tx_packet": (_SENT, _PACKETS_SENT),
    "small_packet_fraction_tx": ("hni_tx_ok_(64|65|128)(_.*)?", _PACKETS_SENT),
    "large_packet_fraction_tx": ("hni_tx_ok_(1024|2048|4096|8192)(_.*)?", _PACKETS_SENT),
    "link_busy_fraction": ("cq_cq_oxe_num_flits", "cq_cq_oxe_num_(flits|idles)"),
    "link_stall_per_flit": ("cq_cq_oxe_num_stalls", "cq_cq_oxe_num_flits"),
    "ecn_marking_ratio_request_fraction": ("ixe_tc_req_ecn_pkts_.", "ixe_tc_req_(no_)?ecn_pkts_."),
    "ecn_marking_ratio_response_fraction": ("ixe_tc_rsp_ecn_pkts_.", "ixe_tc_rsp_(no_)?ecn_pkts_."),
    "ordered_to_unordered_ratio": ("oxe_ioi_pkts_ordered", "oxe_ioi_pkts_unordered"),
    "unordered_fraction": ("oxe_ioi_pkts_unordered", "oxe_ioi_pkts_(un)?ordered"),
    "ordered_request_fraction": ("pct_req_ordered", "pct_req_(un)?ordered"),
}


def _series_of(file: str, interface: str) -> str | None:
    if found := re.fullmatch(_BY_SIZE, file):
        sizes = {"bucket_min": found[2], "bucket_max": found[3] or found[2]}
        return SLINGSHOT[f"{found[1]}_ok_packets_bucket"].series(interface=interface, **sizes)
    if found := re.fullmatch(_BY_CLASS, file):
        return SLINGSHOT[found[1]].series(interface=interface, traffic_class=found[2])
    if found := re.fullmatch(_PLAIN, file):
        return SLINGSHOT[found[1]].series(interface=interface)
    if re.fullmatch(_FURTHER, file):
        return SLINGSHOT["telemetry"].series(interface=interface, counter=file)
    return None


class Slingshot(Source):
    """The source of one Slingshot adapter's detailed counters."""

    period = 1.0

    def __init__(self, adapter: Path, derives: bool) -> None:
        self.name = f"slingshot:{adapter.name}"
        self._series_by_file = {
            path: series
            for path in sorted((adapter / "device/telemetry").glob("*"))
            if (series := _series_of(path.name, adapter.name))
        }
        self._derived = {
            SLINGSHOT[name].series(interface=adapter.name): (
                self._files(above),
                self._files(below),
                not below,
            )
            for name, (above, below) in (_DERIVED.items() if derives else ())
        }
        self._before: dict[Path, int] = {}
        self._read_at = 0.0

    def _files(self, pattern: str) -> list[Path]:
        return [path for path in self._series_by_file if re.fullmatch(pattern, path.name)]

    def read(self) -> Row:
        counts = {path: count for path in self._series_by_file if (count := read_counter(path)) is not None}
        reading: Reading = {self._series_by_file[path]: count for path, count in counts.items()}
        now, before = time.monotonic(), self._before

        def growth(paths: list[Path]) -> int | None:
            steps = [counts[path] - before[path] for path in paths if path in counts and path in before]
            return sum(steps) if paths and len(steps) == len(paths) and min(steps) >= 0 else None

        for series, (above, below, is_rate) in self._derived.items():
            divisor = now - self._read_at if is_rate else growth(below)
            if divisor and (amount := growth(above)) is not None:
                reading[series] = amount / divisor
        self._before, self._read_at = counts, now
        return self.row_of(reading)


def discover(context: Context) -> list[Source]:
    adapters = sorted((context.sys / "class/cxi").glob("cxi*")) if context.settings.enable_network_cxi else []
    return [Slingshot(adapter, context.settings.enable_derived_metrics) for adapter in adapters]
