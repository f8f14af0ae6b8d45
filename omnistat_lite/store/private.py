"""A reader's own VictoriaMetrics, made from a job's index and journals, or from Omnistat's database."""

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
from omnistat_lite.store.fallback import journals_of
from omnistat_lite.store.fill import Progress, fill
from omnistat_lite.store.omnistat.jobs import OmnistatRecording
from omnistat_lite.store.omnistat.series import copy_job
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.store.server import start_reading


@contextlib.contextmanager
def private_server(
    binary: Path, recordings: Sequence[Recording], progress: Progress | None = None
) -> Iterator[Client]:
    """A server on a copy of the recordings, so their folder may be read-only, in use or someone else's."""
    newest = recordings[-1]
    scratch = make_scratch()
    storage = scratch / "storage"
    journals = [journal for each in recordings for journal in journals_of(each)]
    server = None
    may_replace = len(recordings) == 1 and newest.job.end_ms is not None
    try:
        if by_omnistat := [each for each in recordings if isinstance(each, OmnistatRecording)]:
            server, missing = start_reading(binary, storage), 0
            copy_job(server.client, by_omnistat, progress)
        elif archive.unpack(newest.folder.index, storage):
            try:
                server = start_reading(binary, storage)
                missing = fill(server.client, journals, progress=progress)
            except OmnistatError:  # a later VictoriaMetrics wrote it
                if server:
                    server.kill()
                server, may_replace = None, False  # it may hold blocks that the journals have lost
                shutil.rmtree(storage)
        if not server:
            server = start_reading(binary, storage)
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
