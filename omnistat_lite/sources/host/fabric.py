"""Traffic and errors on InfiniBand, RoCE and Slingshot, most of which bypass the kernel's interfaces."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from omnistat_lite import metrics
from omnistat_lite.files import read_text
from omnistat_lite.sources.base import Context, Row, Source

_IPOIB = "32"  # an interface's `type`: ARPHRD_INFINIBAND


class _Kind(NamedTuple):
    """Where one kind of fabric keeps its counters, and their unit."""

    device_class: str
    folder: str
    received: tuple[str, ...]
    sent: tuple[str, ...]
    errors: tuple[str, ...]
    bytes_per_count: int = 1


_INFINIBAND = _Kind(
    "infiniband",
    "counters",
    ("port_rcv_data",),
    ("port_xmit_data",),
    ("symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed"),
    bytes_per_count=4,
)
_SLINGSHOT = _Kind(
    "cxi",
    "device/telemetry",
    ("hni_sts_rx_ok_octets",),
    ("hni_sts_tx_ok_octets",),
    ("hni_pcs_uncorrected_cw",),
)
_BY_DRIVER = {
    "DRIVER=bnxt_en": _Kind(
        "bnxt_re", "hw_counters", ("rx_bytes",), ("tx_bytes",), ("rx_roce_errors", "tx_roce_errors")
    ),
    "DRIVER=ionic": _Kind(
        "ionic",
        "hw_counters",
        ("rx_rdma_ucast_bytes", "rx_rdma_mcast_bytes"),
        ("tx_rdma_ucast_bytes", "tx_rdma_mcast_bytes"),
        ("req_rx_pkt_seq_err",),
    ),
}
# InfiniBand's narrow counters stop at their highest value and stay there.
_SATURATED = {
    "port_rcv_data": 0xFFFFFFFF,
    "port_xmit_data": 0xFFFFFFFF,
    "symbol_error": 0xFFFF,
    "port_rcv_errors": 0xFFFF,
    "link_error_recovery": 0xFF,
    "link_downed": 0xFF,
}


def read_counter(path: Path) -> int | None:
    number = (read_text(path) or "").partition("@")[0]  # Slingshot appends the time
    return int(number) if number.isdecimal() else None


def total_of(paths: list[Path]) -> int | None:
    total = 0
    for path in paths:
        count = read_counter(path)
        if count is None or count == _SATURATED.get(path.name):
            return None
        total += count
    return total


class Port:
    """One port of a fabric, and its counters."""

    def __init__(self, kind: _Kind, name: str, folder: Path, adapter: Path) -> None:
        self.kind, self.name, self.device = kind, name, (adapter / "device").resolve()
        self.folder = folder
        self.received, self.sent, self.errors = (
            [folder / kind.folder / file for file in files]
            for files in (kind.received, kind.sent, kind.errors)
        )
        self.counts_traffic = total_of(self.received + self.sent) is not None


def ports_of(context: Context) -> Iterator[Port]:
    for folder in sorted((context.sys / "class/infiniband").glob("*/ports/*")):
        adapter = folder.parents[1]
        facts = (read_text(adapter / "device/uevent") or "").split()
        kind = next((_BY_DRIVER[fact] for fact in facts if fact in _BY_DRIVER), _INFINIBAND)
        if not (folder / kind.folder / kind.received[0]).exists():
            kind = _INFINIBAND._replace(device_class=kind.device_class)
        if (folder / kind.folder).is_dir():  # software RoCE has none: its bytes cross an ordinary interface
            yield Port(kind, f"{adapter.name}:{folder.name}", folder, adapter)
    for adapter in sorted((context.sys / "class/cxi").glob("cxi*")):
        yield Port(_SLINGSHOT, adapter.name, adapter, adapter)


def repeated_interfaces(context: Context) -> set[str]:
    """The ordinary interfaces whose bytes a fabric's port counts too.

    InfiniBand and Slingshot ports count all that crosses the link. RoCE's counters hold only RDMA, which
    the Ethernet interface beside them never sees.
    """
    kinds = {port.device: port.kind for port in ports_of(context) if port.counts_traffic}
    repeated = set()
    for link in (context.sys / "class/net").glob("*/device"):
        kind = kinds.get(link.resolve())
        if kind is _SLINGSHOT or (kind and read_text(link.with_name("type")) == _IPOIB):
            repeated.add(link.parent.name)
    return repeated


class Fabric(Source):
    """The source of the fabric ports' traffic and errors."""

    name = "fabric"
    period = 1.0  # each file costs a request to the adapter's firmware

    def __init__(self, context: Context, ports: list[Port]) -> None:
        self._note = context.note
        self._counters: list[tuple[str, list[Path], int, str]] = []
        for port in ports:
            labels = {"device_class": port.kind.device_class, "interface": port.name}
            reason = f"the traffic counters of {port.name} are saturated or unreadable"
            # Settled once, since otherwise the port's ordinary interface is counted in its place.
            if port.counts_traffic:
                for metric, paths in (
                    (metrics.NETWORK_RECEIVED, port.received),
                    (metrics.NETWORK_SENT, port.sent),
                ):
                    self._counters.append((metric.series(**labels), paths, port.kind.bytes_per_count, reason))
            else:
                self._note(self.name, reason)
            if errors := [path for path in port.errors if read_counter(path) is not None]:
                reason = f"the error counters of {port.name} are saturated or unreadable"
                self._counters.append((metrics.NETWORK_ERRORS.series(**labels), errors, 1, reason))
        self.series = tuple(series for series, *_ in self._counters)

    def read(self) -> Row:
        row = []
        for _, paths, scale, reason in self._counters:
            if (total := total_of(paths)) is None:
                self._note(self.name, reason)
            row.append(total and total * scale)
        return row


def discover(context: Context) -> list[Source]:
    ports = list(ports_of(context)) if context.settings.enable_network else []
    return [Fabric(context, ports)] if ports else []
