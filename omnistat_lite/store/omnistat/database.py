"""Opens Omnistat's `victoria_datadir`. VictoriaMetrics writes to whatever it opens, so it gets a copy."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import END_OF_TIME_MS
from omnistat_lite.store.client import Client, Samples
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.store.server import Server, start_reading

_KEPT = ("data", "indexdb", "metadata")
_LEFT_OUT = ("tmp", "snapshots")
_DEPTH = 5  # deeper than any version goes; it ends a loop of links
_COPY_TRIES = 20
_MONTHLY_INDEX = "data/indexdb"  # since 1.133. Earlier versions pass it over, and so miss its series

Listing = dict[Path, "tuple[int, int] | None"]  # a file's size and time; None for a folder


def holds_database(data: Path) -> bool:
    return os.path.isdir(data / "data/small") or (
        os.path.isdir(data / "data") and os.path.isdir(data / "indexdb")
    )


def last_written_ms(data: Path) -> float:
    """The time after which the database has no sample. It is infinite if that cannot be told."""
    with contextlib.suppress(OSError, ValueError):
        return max(file[1] for file in _listing(data).values() if file) / 1e6
    return math.inf


@contextlib.contextmanager
def open_database(binary: Path, data: Path) -> Iterator[Client]:
    scratch = make_scratch()
    server = None
    try:
        _copy(data, scratch / "storage")
        server = _start(binary, data, scratch)
        yield server.client
    finally:
        if server:
            server.kill()
        shutil.rmtree(scratch, ignore_errors=True)


def _start(binary: Path, data: Path, scratch: Path) -> Server:
    # On an empty folder first: that tells a broken program from a database that it cannot read.
    start_reading(binary, scratch / "empty").kill()
    if (scratch / "empty" / _MONTHLY_INDEX).exists() or not (scratch / "storage" / _MONTHLY_INDEX).exists():
        with contextlib.suppress(OmnistatError):
            return start_reading(binary, scratch / "storage")
    raise OmnistatError(
        f"{binary} cannot open Omnistat's database in {data}: a newer VictoriaMetrics wrote it, or it is "
        "damaged. Set victoria_binary in [omnistat.usermode] to the one that Omnistat used, or a later one."
    )


def _copy(data: Path, storage: Path) -> None:
    """Copy the database until nothing changes meanwhile, since a server that uses it merges files."""
    for _ in range(_COPY_TRIES):
        try:
            before = _listing(data)
            size = sum(file[0] for file in before.values() if file)
            if size > shutil.disk_usage(storage.parent).free:
                raise OmnistatError(
                    f"a copy of {data} takes {size >> 20:,} MiB, which {storage.parent.parent} lacks. "
                    "Point TMPDIR at a local folder that has the room."
                )
            for path, file in before.items():
                if file:
                    shutil.copyfile(data / path, storage / path)
                else:
                    (storage / path).mkdir(parents=True)
            if _listing(data) == before:
                return
        except FileNotFoundError:
            pass
        except PermissionError as error:
            raise OmnistatError(
                f"you may not read {error.filename}. Ask its owner for access, or for a copy."
            ) from None
        except OSError as error:
            raise OmnistatError(f"cannot copy {data} ({describe(error)}). Check it, and TMPDIR.") from None
        shutil.rmtree(storage, ignore_errors=True)
        time.sleep(0.25)
    raise OmnistatError(f"{data} kept changing while it was read. Try again, or stop its server first.")


def _listing(data: Path) -> Listing:
    found: Listing = {}
    folders = [Path(name) for name in _KEPT if (data / name).is_dir()]
    for folder in folders:  # which grows
        found[folder] = None
        with os.scandir(data / folder) as entries:
            for entry in entries:
                if entry.is_file():
                    found[folder / entry.name] = entry.stat().st_size, entry.stat().st_mtime_ns
                elif entry.is_dir() and entry.name not in _LEFT_OUT and len(folder.parts) < _DEPTH:
                    folders.append(folder / entry.name)
    return found


def numbers(
    client: Client, matcher: str, start_ms: int = 1, end_ms: int = END_OF_TIME_MS
) -> Iterator[Samples]:
    """An export without infinities, and without the marks that a scraped series gets when it ends."""
    for samples in client.export([matcher], start_ms, end_ms):
        try:
            sound = math.isfinite(sum(samples.values))
        except TypeError:
            sound = False
        if not sound:
            pairs = zip(samples.times, samples.values)
            kept = {t: value for t, value in pairs if type(value) in (int, float) and math.isfinite(value)}
            samples = Samples(samples.labels, list(kept), list(kept.values()))
        if samples.times:
            yield samples
