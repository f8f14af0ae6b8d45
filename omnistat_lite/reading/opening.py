"""Opens a job for reading: chooses its recordings, and then where their samples come from."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite import rms
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, tell, warn
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import NO_FOLDER, Recording
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.reading.central import View, stored_recordings, view_of
from omnistat_lite.reading.choice import OmnistatData, binary_at_hand, choose_attempts, choose_job
from omnistat_lite.report.progress import progress_bar
from omnistat_lite.store.client import Client
from omnistat_lite.store.external import ExternalClient
from omnistat_lite.store.fallback import joined, journals_of, profiles_of, refresh
from omnistat_lite.store.fill import Progress, fill
from omnistat_lite.store.private import private_server
from omnistat_lite.supervisor.session import live_server

if TYPE_CHECKING:
    from omnistat_lite.analysis.summary import Summary
    from omnistat_lite.analysis.timeline import Timeline
    from omnistat_lite.store.reader import SampleReader


class Source(enum.Flag):
    """The places that a job's samples can come from, in the order in which they are tried."""

    CENTRAL = 1  # the site's server, if one is configured
    LIVE = 2  # a running job's own server
    PRIVATE = 4  # a server of the reader's own, which outlasts a running job and holds nothing else
    JOURNALS = 8  # the folder's files alone, which answer no PromQL
    SERVER = CENTRAL | LIVE | PRIVATE
    ANY = SERVER | JOURNALS


@dataclass
class OpenedJob:
    """A job that is open for reading, with its recordings, samples and profiles."""

    settings: Settings
    recordings: list[Recording]  # the chosen attempts, oldest first
    _client: Client | None
    lost_on: Sequence[str] = ()  # the nodes of which the central server has lost samples

    @property
    def client(self) -> Client:
        """The server that holds the samples. There is always one unless `Source.JOURNALS` was allowed."""
        assert self._client
        return self._client

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self.recordings]

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(node for job in self.jobs for node in job.nodes))

    @property
    def journals(self) -> list[Path]:
        return [journal for each in self.recordings for journal in journals_of(each)]

    def profiles(self) -> ProfileReader:
        return profiles_of(self.recordings)

    def samples(self) -> contextlib.AbstractContextManager[SampleReader]:
        # These imports and that of `review` load numpy, which a query or a listing does without.
        if self._client:
            from omnistat_lite.store.server_reader import ServerReader

            return contextlib.nullcontext(ServerReader(self._client))
        from omnistat_lite.store.journal_reader import opened_journals

        return opened_journals(self.recordings)

    def review(
        self, step: str | None = None, phase: str | None = None, progress: Progress | None = None
    ) -> tuple[Summary, Timeline]:
        """The summary of the job, or of one step or phase, with its findings."""
        from omnistat_lite.findings import review
        from omnistat_lite.reading.output import output_of

        with self.samples() as samples:
            return review(
                samples,
                self.jobs,
                self.settings,
                profiles=self.profiles(),
                output=output_of(self.recordings[-1]),
                step_spellings=rms.spellings(step) if step else None,
                phase=phase,
                progress=progress,
                lost_on=self.lost_on,
            )

    def catch_up(self) -> bool:
        """Take in what a running job has recorded since, and return whether that has any samples."""
        newest = self.recordings[-1]
        if newest.job.end_ms is not None:
            return False
        refresh(newest)
        newest.job.adopt(self.settings)
        return fill(self.client, journals_of(newest)) > 0


@contextlib.contextmanager
def opened_job(
    settings: Settings,
    which: str | list[Recording] | None,
    attempt: int | None = None,
    *,
    sources: Source = Source.ANY,
    data_given: bool = True,
    meant: Job | None = None,
) -> Iterator[OpenedJob]:
    """Open a job on the first of `sources` that can give its samples.

    `which` is the job's id, or None for the surrounding or the newest job. It may also be recordings that the
    caller holds already, which are opened quietly. Where several jobs have the id, `meant` is the one wanted.
    """
    central = ExternalClient(settings) if Source.CENTRAL in sources and settings.external_victoria else None
    quiet = isinstance(which, list)
    with contextlib.ExitStack() as stack:
        with OmnistatData(settings) as omnistat:  # a private server takes a copy of the job's part
            if isinstance(which, list):
                every = joined(which)
            else:
                every = _find(
                    settings, which, data_given, omnistat if Source.PRIVATE in sources else None, central
                )
            recordings = choose_attempts(every, attempt, meant)
            view = _central(central, recordings, every, sources, quiet) if central else None
            client: Client | None = view.client if view else None
            if not client and Source.LIVE in sources:
                client = _live(recordings)
            if not client and Source.PRIVATE in sources:
                client = _private(settings, recordings, sources, quiet, stack)
        job = recordings[-1].job
        job.adopt(settings)
        if job.whole_nodes_only and not quiet:
            tell(f"Omnistat recorded job {job.id}: its figures are those of whole nodes, whoever used them")
        if view and view.short:
            warn(
                f"the central server has lost samples of job {job.id}, so this is not the whole job. "
                "'omnistat-lite push' sends them again from the job's folder"
            )
        if view and view.repeats and Source.JOURNALS not in sources:
            warn(
                f"the central server holds some samples of job {job.id} twice, and PromQL counts both. "
                "Its administrator can set -dedup.minScrapeInterval=1ms"
            )
        yield OpenedJob(settings, recordings, client, view.short if view else ())


def _find(
    settings: Settings,
    job_id: str | None,
    data_given: bool,
    omnistat: OmnistatData | None,
    central: ExternalClient | None,
) -> list[Recording]:
    """The job's recordings in the data folder, or else on the central server."""
    try:
        return choose_job(settings, job_id, data_given, omnistat)
    except OmnistatError:
        if not central:
            raise
    return stored_recordings(central, job_id)


def _central(
    server: ExternalClient, recordings: list[Recording], every: list[Recording], sources: Source, quiet: bool
) -> View | None:
    """The central server's view of the job, or None if the job's folder has to do instead."""
    if recordings[-1].job.whole_nodes_only:
        return None
    try:
        with _progress("Checking the server against the journals", quiet) as progress:
            return view_of(server, recordings, every, progress)
    except OmnistatError as error:
        if isinstance(error, UsageError) or sources == Source.CENTRAL or recordings[-1].folder == NO_FOLDER:
            raise
        warn(f"{error}. Reading the job's folder instead")
        return None


def _live(recordings: list[Recording]) -> Client | None:
    """The running job's own server, brought up to the journals' last block. It holds only one attempt."""
    first = recordings[0]
    if len(recordings) == 1 and first.folder != NO_FOLDER and (server := live_server(first.folder.path)):
        with contextlib.suppress(OmnistatError):  # it may be stopping
            client = Client(*server)
            fill(client, journals_of(first))
            return client
    return None


def _private(
    settings: Settings, recordings: list[Recording], sources: Source, quiet: bool, stack: contextlib.ExitStack
) -> Client | None:
    """A server that lasts as long as `stack`, or None if there is no VictoriaMetrics and the journals do."""
    by_omnistat = recordings[0].job.whole_nodes_only
    try:
        binary = binary_at_hand(settings)
    except OmnistatError as error:
        if isinstance(error, UsageError) or by_omnistat or Source.JOURNALS not in sources:
            raise
        warn(f"{str(error).rstrip('.')}. Reading the journals without it")
        return None
    with _progress(
        "Reading Omnistat's database" if by_omnistat else "Reading the journals", quiet
    ) as progress:
        return stack.enter_context(private_server(binary, recordings, progress))


def _progress(task: str, quiet: bool) -> contextlib.AbstractContextManager[Progress | None]:
    return contextlib.nullcontext() if quiet else progress_bar(task)
