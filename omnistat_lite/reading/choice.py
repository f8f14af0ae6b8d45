"""Which of the data folder's jobs is meant, among ours and Omnistat's."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from omnistat_lite import rms
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, tell, warn
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import NoSuchJob, Recording, find_recordings, not_found
from omnistat_lite.job.identity import distinct_jobs
from omnistat_lite.store.binary import find_binary
from omnistat_lite.store.fallback import in_fallbacks, joined, warn_of_unseen
from omnistat_lite.store.omnistat.database import holds_database, last_written_ms, open_database
from omnistat_lite.store.omnistat.jobs import omnistat_recordings
from omnistat_lite.supervisor.session import find_session


class OmnistatData(contextlib.ExitStack):
    """Omnistat's database in the data folder, if there is one. It is opened when first needed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings, self._data = settings, Path(settings.victoria_datadir)
        self._found: list[Recording] | None = None

    def recordings(self) -> list[Recording]:
        """The database's recordings, oldest first. They can be read until this is closed."""
        if not holds_database(self._data):
            return []
        if self._found is None:
            source = self.enter_context(open_database(binary_at_hand(self._settings), self._data))
            self._found = list(omnistat_recordings(source, self._data))
        return self._found

    def named(self, spellings: set[str]) -> list[Recording]:
        """The recordings with one of these ids. Omnistat keeps an id as the scheduler spelled it."""
        return [
            each
            for each in self.recordings()
            if spellings & {each.job.id, rms.recorded_as(each.job.scheduler).canonical_id(each.job.id)}
        ]

    def newest(self, after_ms: int = 0) -> list[Recording]:
        """The last job, if it began after that time."""
        if last_written_ms(self._data) < after_ms:
            return []
        last = self.recordings()[-1:]
        return self.named({each.job.id for each in last if each.job.start_ms > after_ms})


def choose_job(
    settings: Settings, job_id: str | None, data_given: bool, omnistat: OmnistatData | None = None
) -> list[Recording]:
    """The job's recordings, oldest first, each joined to whatever it left in other folders."""
    recordings = _chosen(settings, job_id, data_given, omnistat)
    if not recordings[0].job.whole_nodes_only:
        recordings = joined(recordings)
    warn_of_unseen(recordings)
    return recordings


def _chosen(
    settings: Settings, job_id: str | None, data_given: bool, omnistat: OmnistatData | None
) -> list[Recording]:
    data = Path(settings.victoria_datadir)
    if job_id:
        return _named(data, rms.spellings(job_id), omnistat)
    scheduler = rms.detect(os.environ)
    surrounding = scheduler.job_id()
    found = find_session(scheduler, settings.victoria_datadir, under_run=True)
    if found and (not data_given or found[1].data == settings.victoria_datadir):
        return find_recordings(Path(found[1].folder).parent, {found[1].job})
    if surrounding:
        with contextlib.suppress(OmnistatError):
            return _named(data, {surrounding}, omnistat)
    newest = _newest(data, omnistat)
    if surrounding and newest[0].folder.path != data:
        tell(
            f"{data} does not hold the surrounding job, {surrounding}. Reading its newest, {newest[0].job.id}"
        )
    return newest


def _named(data: Path, spellings: set[str], omnistat: OmnistatData | None) -> list[Recording]:
    try:
        return _with_fallbacks(data, spellings)
    except NoSuchJob:
        if not omnistat:
            raise
    if found := omnistat.named(spellings):
        return found
    raise not_found(data, " or ".join(sorted(spellings)), omnistat.recordings())


def recordings_in(data: Path, spellings: set[str] | None) -> list[Recording]:
    """The recordings of the job with one of these ids, else of the newest, each with all its parts."""
    recordings = joined(_with_fallbacks(data, spellings))
    warn_of_unseen(recordings)
    return recordings


def _with_fallbacks(data: Path, spellings: set[str] | None) -> list[Recording]:
    """The recordings that `find_recordings` gives, counting in those that `data` did not take."""
    own: list[Recording] = []
    try:
        own = find_recordings(data, spellings)
    except NoSuchJob:
        if not (found := _not_taken(data, spellings, own)):
            raise
    else:
        found = _not_taken(data, spellings, own)
    every = sorted([*own, *found], key=lambda each: each.job.start_ms)
    chosen = [each for each in every if each.job.id == every[-1].job.id] if found else own
    if chosen[-1] in found:
        tell(f"{data} did not take this job. Reading {chosen[-1].folder.path}")
    return chosen


def _not_taken(data: Path, spellings: set[str] | None, own: list[Recording]) -> list[Recording]:
    found = in_fallbacks(data, own)
    return [each for each in found if not spellings or spellings & {each.job.id, *each.job.aliases}]


def _newest(data: Path, omnistat: OmnistatData | None) -> list[Recording]:
    try:
        own = _with_fallbacks(data, None)
    except NoSuchJob:
        if omnistat and (found := omnistat.newest()):
            return found
        raise
    try:
        return (omnistat.newest(own[-1].job.start_ms) if omnistat else None) or own
    except OmnistatError as error:
        warn(f"a job that may be newer is passed over: {error}")
        return own


def choose_attempts(
    recordings: list[Recording], attempt: int | None, meant: Job | None = None
) -> list[Recording]:
    """The attempts to read.

    Among unrelated jobs with one id, they are those of `meant`, else this cluster's, else the newest.
    """
    count, job_id = len(recordings), recordings[0].job.id
    if attempt and attempt > count:
        raise UsageError(f"job {job_id} has no attempt {attempt}. Give --attempt a number from 1 to {count}.")
    if attempt:
        return [recordings[attempt - 1]]
    if len(jobs := distinct_jobs(recordings)) > 1:
        cluster = rms.detect(os.environ).cluster()

        def fit(own: list[Recording]) -> tuple[bool, bool, int]:
            last = own[-1].job
            is_meant = bool(meant and any(each.job.launched_ms == meant.launched_ms for each in own))
            return is_meant, bool(cluster and last.cluster == cluster), last.launched_ms

        recordings = max(jobs, key=fit)
        if not meant:
            tell(
                f"{len(jobs)} unrelated jobs have the id {job_id}. This is one of them; "
                "for another, see --attempt or name its own folder with --data"
            )
    for earlier, later in zip(recordings, recordings[1:]):
        one, other = earlier.job, later.job
        at_once = one.end_ms > other.launched_ms if one.end_ms else one.supervisor_alive()
        if at_once:
            tell(f"job {job_id} has {count} recordings that do not add up. This is the last; see --attempt")
            return recordings[-1:]
    return recordings


def binary_at_hand(settings: Settings) -> Path:
    if binary := find_binary(settings, os.environ):
        return binary
    from omnistat_lite.store.install import install_binary

    tell("VictoriaMetrics was not found, so it is being installed into your cache")
    return install_binary(os.environ, tell)
