"""What the commands that read a job share: finding it, and a server that holds it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from omnistat_lite.cli import options
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, tell, warn
from omnistat_lite.job.folder import Recording
from omnistat_lite.launcher.finding import OldData, binary_at_hand, choose_attempts, choose_job, live_client
from omnistat_lite.store.client import Client
from omnistat_lite.store.private import private_server


@contextlib.contextmanager
def progress_bar(task: str) -> Iterator[Callable[[int, int], None]]:
    """Shown only on a terminal, and gone when the work is."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(task, total=None)
        yield lambda done, total: bar.update(line, completed=done, total=total)


def opened_job(
    data: str | None, job_id: str | None, attempt: int | None, config: str | None, *, own_server: bool = False
) -> contextlib.AbstractContextManager[tuple[Client, list[Recording]]]:
    settings = options.settings(config, data)
    return opened_with(settings, job_id, attempt, data_given=bool(data), own_server=own_server)


@contextlib.contextmanager
def opened_with(
    settings: Settings,
    job_id: str | None,
    attempt: int | None = None,
    *,
    data_given: bool = True,
    own_server: bool = False,
) -> Iterator[tuple[Client, list[Recording]]]:
    with contextlib.ExitStack() as stack:
        with OldData(settings) as old:
            if settings.external_victoria and not own_server:
                every, opened = _on_server(settings, job_id, attempt, data_given, old)
            else:
                every, opened = choose_job(settings, job_id, data_given, old), None
            client, recordings = opened or _at_hand(
                settings, choose_attempts(every, attempt), own_server, stack
            )
        job = recordings[-1].job
        job.adopt(settings)
        if job.whole_nodes_only:
            tell(f"Omnistat recorded job {job.id}: its figures are those of whole nodes, whoever used them")
        yield client, recordings


def _at_hand(
    settings: Settings, recordings: list[Recording], own_server: bool, stack: contextlib.ExitStack
) -> tuple[Client, list[Recording]]:
    is_old = recordings[0].job.whole_nodes_only
    if not (own_server or is_old or len(recordings) > 1) and (live := live_client(recordings[0])):
        return live, recordings
    binary = binary_at_hand(settings)
    with progress_bar("Reading Omnistat's database" if is_old else "Reading the journals") as progress:
        return stack.enter_context(private_server(binary, recordings, progress)), recordings


def _on_server(
    settings: Settings, job_id: str | None, attempt: int | None, data_given: bool, old: OldData
) -> tuple[list[Recording], tuple[Client, list[Recording]] | None]:
    """The job's recordings, and the external server's view unless the job's folder has to do instead."""
    from omnistat_lite.cli.central import open_on_server, stored_recordings
    from omnistat_lite.store.external import ExternalClient

    server = ExternalClient(settings)
    try:
        at_hand = choose_job(settings, job_id, data_given, old)
    except OmnistatError:
        stored = stored_recordings(server, job_id)
        return stored, open_on_server(server, stored, attempt)
    if at_hand[-1].job.whole_nodes_only:
        return at_hand, None
    try:
        with progress_bar("Checking the server against the journals") as progress:
            return at_hand, open_on_server(server, at_hand, attempt, progress)
    except UsageError:
        raise
    except OmnistatError as error:
        warn(f"{error}. Reading the job's folder instead")
        return at_hand, None
