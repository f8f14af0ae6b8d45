"""The node's requests to NFS and Lustre servers, from those clients' own counters."""

from __future__ import annotations

import contextlib
import mmap
import re
from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.metrics import METADATA, READING, WRITING
from omnistat_lite.mounts import LUSTRE, NFS, unescaped
from omnistat_lite.sources.base import Context, Reading, Row, Source
from omnistat_lite.sources.mount_table import MountTable

_PERIOD, _SECONDS_A_TARGET = 10.0, 1.0  # Lustre may have a thousand targets, each with its own files
_NFS_MOUNT = re.compile(
    rb"device \S+ mounted on (\S+) with fstype nfs4? statvers.*?(?=\ndevice |\Z)", re.DOTALL
)
_NFS_OPERATION = re.compile(rb"(?m)^\s*([A-Z_]+): ((?:\d+ ){7}\d+)")
_NFS_KINDS = {b"READ": READING, b"READ_PLUS": READING, b"WRITE": WRITING}
_NFS_UPKEEP = {b"NULL", b"COMMIT", b"SEQUENCE", b"RENEW"}
_PAGES_TABLE = re.compile(r"pages per rpc.*\n((?:\s*\d+:.*\n)+)")
_PAGES_ROW = re.compile(r"(\d+):\s*(\d+)[\d\s]*\|\s*(\d+)")
_SAMPLES = re.compile(r"(?m)^\w+\s+(\d+) samples")
_TIMEOUTS, _MEAN_WAIT = re.compile(r"timeouts: (\d+)"), re.compile(r"avg_waittime: (\d+) usec")

_Counts = Iterator[tuple[Hashable, str, float]]  # whose a counter is, its series and its value


class FileServers(Source):
    """The source of the requests, summed over the mounts of each kind, which may come and go."""

    name = "file-servers"
    period = _PERIOD

    def __init__(self, context: Context) -> None:
        self._context, self._mounts = context, MountTable(context.proc)
        self._last: dict[tuple[Hashable, str], float] | None = None
        self._totals: Reading = {}

    def read(self) -> Row:
        self._mounts.refresh()
        waits: Reading = {}
        counts = Counter[tuple[Hashable, str]]()
        for owner, series, value in (*self._of_nfs(), *self._of_lustre(waits)):
            counts[owner, series] += value  # type: ignore[assignment]
        for (owner, series), value in counts.items():
            before = value if self._last is None else self._last.get((owner, series), 0)
            self._totals[series] = self._totals.get(series, 0) + (
                value - before if value >= before else value
            )
        self._last = dict(counts)
        return self.row_of({**self._totals, **waits})

    def _of_nfs(self) -> _Counts:
        devices = {each.folder: each.device for each in self._mounts.mounts if each.kind == NFS}
        if not devices:
            return
        mounts = _NFS_MOUNT.finditer((self._context.proc / "self/mountstats").read_bytes())
        # Several mounts of one file system show the same counters.
        for device, mount in {devices.get(unescaped(each[1])): each[0] for each in mounts}.items():
            for name, numbers in _NFS_OPERATION.findall(mount) if device else ():
                requests, _, timeouts, sent, received, _, round_trips_ms, _ = map(int, numbers.split())
                yield device, metrics.SERVER_TIMEOUTS.series(type=NFS), timeouts
                if name not in _NFS_UPKEEP:
                    labels = {"type": NFS, "operation": (kind := _NFS_KINDS.get(name, METADATA))}
                    yield device, metrics.SERVER_REQUESTS.series(**labels), requests
                    yield device, metrics.SERVER_WAIT.series(**labels), round_trips_ms / 1000
                    if kind != METADATA:
                        yield device, metrics.SERVER_BYTES.series(**labels), max(sent, received)

    def _of_lustre(self, waits: Reading) -> _Counts:
        if not any(each.kind == LUSTRE for each in self._mounts.mounts):
            return
        root = self._context.proc / "fs/lustre"
        clients = {
            kind: [each for each in root.glob(f"{kind}/*") if each.is_dir()] for kind in ("mdc", "osc")
        }
        self.period = max(_PERIOD, _SECONDS_A_TARGET * sum(map(len, clients.values())))
        for folder in clients["mdc"]:
            if counts := _SAMPLES.findall(self._text(folder / "md_stats")):
                yield (
                    folder,
                    metrics.SERVER_REQUESTS.series(type=LUSTRE, operation=METADATA),
                    sum(map(int, counts)),
                )
        for folder in clients["osc"]:
            table = _PAGES_TABLE.search(self._text(folder / "rpc_stats"))
            for pages, *requests in _PAGES_ROW.findall(table[1]) if table else ():
                for kind, count in zip((READING, WRITING), map(int, requests)):
                    labels = {"type": LUSTRE, "operation": kind}
                    yield folder, metrics.SERVER_REQUESTS.series(**labels), count
                    yield folder, metrics.SERVER_BYTES.series(**labels), count * int(pages) * mmap.PAGESIZE
        for client, kind in (("mdc", METADATA), ("osc", metrics.DATA)):
            imports = {folder: self._text(folder / "import") for folder in clients[client]}
            for folder, text in imports.items():
                if found := _TIMEOUTS.search(text):
                    yield folder, metrics.SERVER_TIMEOUTS.series(type=LUSTRE), int(found[1])
            if means := [
                int(each) for text in imports.values() for each in _MEAN_WAIT.findall(text) if int(each)
            ]:
                waits[metrics.SERVER_MEAN_WAIT.series(type=LUSTRE, operation=kind)] = (
                    sum(means) / len(means) / 1e6
                )
        if not clients["osc"]:
            self._context.note(self.name, "this Lustre client shows its requests only to root")

    def _text(self, path: Path) -> str:
        with contextlib.suppress(OSError):
            return path.read_text(errors="replace")
        self._context.note(self.name, f"this Lustre client shows its {path.name} only to root")
        return ""


def discover(context: Context) -> list[Source]:
    return [FileServers(context)] if context.job and (context.proc / "self/mountinfo").exists() else []
