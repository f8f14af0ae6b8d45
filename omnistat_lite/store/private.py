"""A reader's own VictoriaMetrics, made from a job's index and journals."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.folder import Recording
from omnistat_lite.store import archive
from omnistat_lite.store.client import Client
from omnistat_lite.store.fill import Progress, fill
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.store.server import Server
from omnistat_lite.store.spare import journals_of

_FLAGS = ("-memory.allowedBytes=1GB", "-loggerLevel=ERROR")


@contextlib.contextmanager
def private_server(
    binary: Path, recordings: Sequence[Recording], progress: Progress | None = None
) -> Iterator[Client]:
    """It works on a copy, so the folder may be read-only, in use or someone else's."""
    newest = recordings[-1]
    scratch = make_scratch()
    storage = scratch / "storage"
    journals = [journal for each in recordings for journal in journals_of(each)]
    server = None
    may_replace = len(recordings) == 1 and newest.job.end_ms is not None
    try:
        if archive.unpack(newest.folder.index, storage):
            try:
                server = _start(binary, storage)
                missing = fill(server.client, journals, progress=progress)
            except OmnistatError:  # a later VictoriaMetrics wrote it
                if server:
                    server.kill()
                server, may_replace = None, False  # it may hold blocks that the journals have lost
                shutil.rmtree(storage)
        if not server:
            server = _start(binary, storage)
            missing = fill(server.client, journals, progress=progress)
        yield server.client
        # Spare the next reader the import. The journals are the record, so failing at this loses nothing.
        with contextlib.suppress(OSError):
            ours = newest.folder.path.stat().st_uid == os.geteuid()
            if missing and ours and may_replace and server.stop(10):
                archive.pack(storage, newest.folder.index)
    finally:
        if server:
            server.kill()
        shutil.rmtree(scratch, ignore_errors=True)


def _start(binary: Path, storage: Path) -> Server:
    log = storage.with_name("victoria.log")
    with log.open("wb") as file:
        try:
            return Server(binary, storage, file, _FLAGS, threads=min(len(os.sched_getaffinity(0)), 4))
        except OmnistatError as error:
            last_words = log.read_text(errors="replace").strip().partition("\n")[0][:300]
            raise OmnistatError(f"{error}: {last_words}. 'omnistat-lite doctor' checks it.") from None
