"""For a reader: which job is meant, and a VictoriaMetrics to read it with."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from omnistat_lite import rms
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, tell
from omnistat_lite.job.folder import Recording, find_recordings
from omnistat_lite.launcher.session import find_session, live_server
from omnistat_lite.store.binary import find_binary
from omnistat_lite.store.client import Client
from omnistat_lite.store.fill import fill


def choose_job(settings: Settings, job_id: str | None, data_given: bool) -> list[Recording]:
    data = Path(settings.victoria_datadir)
    if job_id:
        return find_recordings(data, rms.spellings(job_id))
    scheduler = rms.detect(os.environ)
    surrounding = scheduler.job_id()
    found = find_session(scheduler, settings.victoria_datadir, under_run=True)
    if found and found[1]["folder"] and (not data_given or found[1]["data"] == settings.victoria_datadir):
        return find_recordings(Path(found[1]["folder"]).parent, {found[1]["job"]})
    if surrounding:
        with contextlib.suppress(OmnistatError):
            return find_recordings(data, {surrounding})
    newest = find_recordings(data, None)
    if surrounding and newest[0].folder.path != data:
        tell(
            f"{data} does not hold the surrounding job, {surrounding}. Reading its newest, {newest[0].job.id}"
        )
    return newest


def choose_attempts(recordings: list[Recording], attempt: int | None) -> list[Recording]:
    count, job_id = len(recordings), recordings[0].job.id
    if attempt and attempt > count:
        raise UsageError(f"job {job_id} has no attempt {attempt}. Give --attempt a number from 1 to {count}.")
    if attempt:
        return [recordings[attempt - 1]]
    for earlier, later in zip(recordings, recordings[1:]):
        one, other = earlier.job, later.job
        at_once = one.end_ms > other.launched_ms if one.end_ms else one.supervisor_alive()
        if at_once or (one.user, one.scheduler) != (other.user, other.scheduler):
            tell(f"job {job_id} has {count} recordings that do not add up. This is the last; see --attempt")
            return recordings[-1:]
    return recordings


def live_client(recording: Recording) -> Client | None:
    """The job's own server, brought up to the journals' last block."""
    if server := live_server(recording.folder.path):
        with contextlib.suppress(OmnistatError):  # it may be stopping
            client = Client(server["url"], server["password"])
            fill(client, [recording.folder.journal])
            return client
    return None


def binary_at_hand(settings: Settings) -> Path:
    if binary := find_binary(settings, os.environ):
        return binary
    from omnistat_lite.store.install import install_binary

    tell("VictoriaMetrics was not found, so it is being installed into your cache")
    return install_binary(os.environ, tell)
