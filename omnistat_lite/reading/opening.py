"""Opens a job on the server that suits it: the site's, the job's own, or a private one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, tell, warn
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import Recording
from omnistat_lite.reading.choice import OldData, binary_at_hand, choose_attempts, choose_job
from omnistat_lite.report.progress import progress_bar
from omnistat_lite.store.client import Client
from omnistat_lite.store.fallback import journals_of
from omnistat_lite.store.fill import fill
from omnistat_lite.store.private import private_server
from omnistat_lite.supervisor.session import live_server

if TYPE_CHECKING:
    from omnistat_lite.store.reader import SampleReader


class _NoServer(OmnistatError):
    """VictoriaMetrics is missing, and could not be installed."""

    def __init__(self, cause: OmnistatError, recordings: list[Recording]) -> None:
        super().__init__(str(cause))
        self.recordings = recordings


@contextlib.contextmanager
def opened_job(
    settings: Settings,
    job_id: str | None,
    attempt: int | None = None,
    *,
    data_given: bool = True,
    own_server: bool = False,
    meant: Job | None = None,
) -> Iterator[tuple[Client, list[Recording]]]:
    """`own_server` asks for a private one, which outlasts a running job and holds nothing else.

    `meant` says which is wanted, where several jobs have the id.
    """
    with contextlib.ExitStack() as stack:
        with OldData(settings) as old:
            if settings.external_victoria and not own_server:
                every, opened = _on_server(settings, job_id, attempt, data_given, old, meant)
            else:
                every, opened = choose_job(settings, job_id, data_given, old), None
            client, recordings = opened or _at_hand(
                settings, choose_attempts(every, attempt, meant), own_server, stack
            )
        job = recordings[-1].job
        job.adopt(settings)
        if job.whole_nodes_only:
            tell(f"Omnistat recorded job {job.id}: its figures are those of whole nodes, whoever used them")
        yield client, recordings


@contextlib.contextmanager
def opened_samples(
    settings: Settings,
    job_id: str | None,
    attempt: int | None = None,
    *,
    data_given: bool = True,
    meant: Job | None = None,
) -> Iterator[tuple[SampleReader, list[Recording]]]:
    """For a summary, which the journals can give where no VictoriaMetrics is to be had."""
    from omnistat_lite.store.server_reader import ServerReader

    with contextlib.ExitStack() as stack:
        reader: SampleReader
        try:
            client, recordings = stack.enter_context(
                opened_job(settings, job_id, attempt, data_given=data_given, meant=meant)
            )
            reader = ServerReader(client)
        except _NoServer as error:
            from omnistat_lite.store.journal_reader import opened_journals

            warn(f"{str(error).rstrip('.')}. Reading the journals without it")
            recordings = error.recordings
            recordings[-1].job.adopt(settings)
            reader = stack.enter_context(opened_journals(recordings))
        yield reader, recordings


def _at_hand(
    settings: Settings, recordings: list[Recording], own_server: bool, stack: contextlib.ExitStack
) -> tuple[Client, list[Recording]]:
    is_old = recordings[0].job.whole_nodes_only
    if not (own_server or is_old or len(recordings) > 1) and (live := _live_client(recordings[0])):
        return live, recordings
    try:
        binary = binary_at_hand(settings)
    except OmnistatError as error:
        raise (error if is_old or isinstance(error, UsageError) else _NoServer(error, recordings)) from None
    with progress_bar("Reading Omnistat's database" if is_old else "Reading the journals") as progress:
        return stack.enter_context(private_server(binary, recordings, progress)), recordings


def _on_server(
    settings: Settings,
    job_id: str | None,
    attempt: int | None,
    data_given: bool,
    old: OldData,
    meant: Job | None,
) -> tuple[list[Recording], tuple[Client, list[Recording]] | None]:
    """The job's recordings, and the external server's view unless the job's folder has to do instead."""
    from omnistat_lite.reading.central import open_on_server, stored_recordings
    from omnistat_lite.store.external import ExternalClient

    server = ExternalClient(settings)
    try:
        at_hand = choose_job(settings, job_id, data_given, old)
    except OmnistatError:
        stored = stored_recordings(server, job_id)
        return stored, open_on_server(server, stored, attempt, meant=meant)
    if at_hand[-1].job.whole_nodes_only:
        return at_hand, None
    try:
        with progress_bar("Checking the server against the journals") as progress:
            return at_hand, open_on_server(server, at_hand, attempt, progress, meant)
    except UsageError:
        raise
    except OmnistatError as error:
        warn(f"{error}. Reading the job's folder instead")
        return at_hand, None


def _live_client(recording: Recording) -> Client | None:
    """The job's own server, brought up to the journals' last block."""
    if server := live_server(recording.folder.path):
        with contextlib.suppress(OmnistatError):  # it may be stopping
            client = Client(*server)
            fill(client, journals_of(recording))
            return client
    return None
