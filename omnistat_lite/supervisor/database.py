"""The job's temporary VictoriaMetrics, which scrapes the collectors."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from omnistat_lite.collector.messages import Target
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import Job
from omnistat_lite.process import why_not_on, within
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.store.server import Server
from omnistat_lite.supervisor.interval import server_threads
from omnistat_lite.supervisor.scraping import ScrapeConfig

_MAX_STARTS = 10
_FILL_SECONDS = 5.0
log = logging.getLogger(__name__)


class Database:
    """An index of the journals, which have the samples whatever fails here."""

    def __init__(
        self,
        binary: Path,
        job: Job,
        settings: Settings,
        job_log: Path,
        warn: Callable[[str], None],
    ) -> None:
        self._binary, self._job, self._warn = binary, job, warn
        self._verbose = bool(settings.victoria_logfile)
        self._log_file = Path(settings.victoria_logfile or job_log)
        self._core = settings.victoria_corebinding
        if refusal := why_not_on(self._core, "victoria_corebinding"):
            warn(refusal)
            self._core = None
        self._scratch: Path | None = None
        self.server: Server | None = None
        self._targets: dict[str, Target] = {}
        self._starts, self._start_at = 0, 0.0

    def address(self) -> tuple[str, str] | None:
        return (self.server.url, self.server.password) if self.server and self.server.running() else None

    def was_killed(self) -> bool:
        return self.server is not None and self.server.status() == -signal.SIGKILL

    def tend(self, targets: dict[str, Target]) -> None:
        """Keep the server running, and scraping `targets`."""
        if self.server and not self.server.running():
            log.warning("VictoriaMetrics ended, and is started again")
            self.server = None
        try:
            if not self.server and self._starts < _MAX_STARTS and time.monotonic() >= self._start_at:
                self._starts += 1
                self._start_at = time.monotonic() + self._starts
                self._start(targets)
            elif self.server and targets != self._targets:
                self._write_config(targets)
                self.server.reload()
        except (OmnistatError, OSError) as error:
            log.warning("no live queries for now: %s", describe(error))
            if not self._scratch:
                self._starts = _MAX_STARTS
                self._warn(f"there are no live queries: {describe(error)}")

    def _start(self, targets: dict[str, Target]) -> None:
        self._scratch = self._scratch or make_scratch()
        self._storage, self._config = self._scratch / "storage", ScrapeConfig(self._scratch, self._job)
        shutil.rmtree(
            self._storage, ignore_errors=True
        )  # after a kill it may hold a receipt without its block
        self._write_config(targets)
        nodes = len(self._job.nodes)
        flags = [
            *self._config.flags,
            f"-memory.allowedBytes={min(128 + nodes, 1024)}MB",  # it counts against the job
            f"-loggerLevel={'INFO' if self._verbose else 'ERROR'}",
        ]
        with _open_log(self._log_file) as file:
            threads = server_threads(nodes, self._job.interval_seconds)
            self.server = Server(
                self._binary,
                self._storage,
                file,
                flags,
                threads,
                self._core,
                frugal=threads == 1,
                newer_flags=self._config.newer_flags,
            )
        self.server.die_first()

    def _write_config(self, targets: dict[str, Target]) -> None:
        self._targets = dict(targets)
        self._config.write(targets)

    def fill(self, journals: list[Path]) -> None:
        """Import what the scrapes missed, for a few seconds at most. The first reader does the rest."""
        if self.server and self.server.running():
            from omnistat_lite.store.fill import fill  # with it comes an HTTP client, which holds 7 MiB

            client = self.server.client
            try:
                missing = within(2 * _FILL_SECONDS, lambda: fill(client, journals, _FILL_SECONDS))
                log.info("%d blocks had not been scraped, and were imported", missing)
            except (OmnistatError, OSError) as error:
                log.warning("the index is left for the first reader to finish: %s", describe(error))

    def close(self, keep_as: Path | None) -> None:
        server = self.server
        if server and keep_as and server.running() and server.stop(8):
            from omnistat_lite.store import archive

            try:
                within(10, lambda: archive.pack(self._storage, keep_as))
            except OSError as error:
                log.warning("the index was not saved: %s", describe(error))
        if server:
            server.kill()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _open_log(path: Path) -> IO[bytes]:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with contextlib.suppress(OSError):
        return os.fdopen(within(2, lambda: os.open(path, flags, 0o666)), "ab")
    log.warning("cannot write to %s, so VictoriaMetrics keeps no log", path)
    return open(os.devnull, "ab")
