"""What the commands that read a job share: finding it, and a server that holds it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from omnistat_lite.cli import options
from omnistat_lite.job.folder import Recording
from omnistat_lite.launcher.finding import binary_at_hand, choose_attempts, choose_job, live_client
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


@contextlib.contextmanager
def opened_job(
    data: str | None, job_id: str | None, attempt: int | None, config: str | None, *, own_server: bool = False
) -> Iterator[tuple[Client, list[Recording]]]:
    settings = options.settings(config, data)
    recordings = choose_attempts(choose_job(settings, job_id, data_given=bool(data)), attempt)
    recordings[-1].job.adopt(settings)
    live = None if own_server or len(recordings) > 1 else live_client(recordings[0])
    if live:
        yield live, recordings
        return
    with contextlib.ExitStack() as stack:
        binary = binary_at_hand(settings)
        with progress_bar("Reading the journals") as progress:
            client = stack.enter_context(private_server(binary, recordings, progress))
        yield client, recordings
