"""Each cause of slow I/O gets its own advice, and large blocks at a good rate get none."""

from collections import Counter
from types import SimpleNamespace

import pytest

from omnistat_lite.analysis.io_summary import FileUsage, Io, IoTime, RankIo
from omnistat_lite.findings.io_causes import Load, diagnose
from omnistat_lite.journal.file_use import FileUse

GB, KIB, MIB = 10**9, 1 << 10, 1 << 20
ADVICE = {
    "Buffer": "small",
    "Read in": "small",
    "Sync": "sync",
    "Pack": "files",
    "Copy": "again",
    "That is not": "slow",
}


def causes(kind, size, moved, *, waits=True, path="/d/a.h5", on="Lustre", **seen):
    """Of one rank that spends 100 s of 100 in one kind of I/O."""
    read, written = (moved, 0) if kind in ("read", "metadata") else (0, moved)
    spent = Counter({kind: 100})
    time = IoTime(Counter(), spent, 0, 1, 1) if waits else IoTime(spent, Counter(), 0, 1, 1)
    rank = RankIo(0, "n", read, written, read / size, written / size, None, None, 100, time)
    use = FileUse(read, written, waited_seconds=100 * waits, extent=moved)._replace(**seen)
    file = FileUsage(path, on, read, written, False, 100, [0], use=use, nodes={"n"})
    job = SimpleNamespace(run_seconds=100)
    summary = SimpleNamespace(job=job, files=[file], io=Io(100, 0, [rank]), file_servers=[])
    found = diagnose(Load(summary, [rank], [time]))
    return [next(name for start, name in ADVICE.items() if each.advice.startswith(start)) for each in found]


IMAGES = {"path": "/d/*/*.jpg", "opens": 90, "extent": 110 * KIB}


@pytest.mark.parametrize(
    ("load", "seen", "expected"),
    [
        (("write", 8, GB), {"waits": False}, ["small"]),
        (("read", 4 * KIB, GB), {"estimated_bytes": GB}, ["small"]),
        (("read", 4 * KIB, GB), {"unbuffered_bytes": GB}, ["small"]),
        (("sync", 100, MIB), {}, ["sync"]),
        (("write", 4 * KIB, GB), {"synced_bytes": GB}, ["sync"]),
        (("metadata", 50 * KIB, GB), IMAGES, ["files"]),
        (("read", 50 * KIB, GB), {**IMAGES, "rereads": 9}, ["files", "again"]),
        (("read", 50 * KIB, GB), {**IMAGES, "rereads": 9, "on": "xfs"}, ["files"]),
        (("read", 4 * MIB, 50 * GB), {"extent": 5 * GB}, ["again"]),
        (("read", 4 * MIB, GB), {}, ["slow"]),
        (("sync", 4 * MIB, GB), {}, ["slow"]),
        (("read", 8 * KIB, GB), {}, ["slow"]),  # the kernel reads ahead, so larger calls would not help
        (("read", 4 * MIB, 50 * GB), {}, []),
        (("sync", 4 * MIB, 50 * GB), {}, []),
        (("read", 4 * MIB, 50 * GB), {"path": "/d/*.tar", "opens": 50, "extent": GB}, []),
        (("read", 4 * MIB, 500 * GB), {"extent": GB, "waits": False}, []),  # it comes from the cache
    ],
)
def test_the_cause_follows_from_what_was_seen(load, seen, expected):
    assert causes(*load, **seen) == expected
