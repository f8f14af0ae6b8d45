"""Sends one writer's journal to the external server as it grows, from a thread of its own."""

from __future__ import annotations

import contextlib
import copy
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import Job
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.segment import read_blocks
from omnistat_lite.process import in_background

if TYPE_CHECKING:
    from omnistat_lite.store.external import ExternalClient

SEND_SECONDS = 5.0
LONGEST_PAUSE_SECONDS = 60.0
CLOSE_SECONDS = 2.0
_REQUEST_CHARACTERS = 1 << 20
_MAX_DOUBTS = 20  # older ones are left to `push` or a reader
log = logging.getLogger(__name__)


def pause_after(failures: int, chance: float) -> float:
    """The seconds until the next try. `chance`, from 0 to 1, keeps a job's nodes from all calling at once."""
    return min(SEND_SECONDS * 2.0 ** min(failures, 10), LONGEST_PAUSE_SECONDS) * (0.5 + chance / 2)


class Sender:
    """The thread that sends a journal to the central server.

    The journal is its queue, so an outage costs no memory.
    """

    def __init__(self, settings: Settings, job: Job, segment: Path) -> None:
        self._settings, self._job, self._segment = settings, job, segment
        self._server: ExternalClient | None = None
        self._offset = 0
        self._facts: deque[Job] = deque()
        self._next: deque[Block] = deque()  # these go before the rest of the journal
        # Requests that failed, yet may have been stored, each with the time at which that will show.
        self._doubts: deque[tuple[float, list[Block]]] = deque(maxlen=_MAX_DOUBTS)
        self._failures = 0
        self._problem: str | None = "it did not answer in time"
        self._closing = threading.Event()
        self._thread = in_background(self._run)

    def add_facts(self, job: Job) -> None:
        self._facts.append(copy.deepcopy(job))

    def close(self) -> str | None:
        """Try one last time, and return why something is left unsent, if it is."""
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)
        return self._problem

    def _run(self) -> None:
        from omnistat_lite.store import upload  # noqa: F401  # slow to import, so not in the last seconds

        closing = False
        while not closing:
            closing = self._closing.wait(pause_after(self._failures, random.random()))
            try:
                self._send_all()
                self._failures, problem = 0, "a request got no clear answer" if self._doubts else None
            except (OmnistatError, OSError) as error:
                self._failures, problem = self._failures + 1, describe(error)
                if self._failures == 1:
                    log.warning("samples wait in the journal: %s", problem)
        self._problem = problem

    def _send_all(self) -> None:
        from omnistat_lite.store.external import ExternalClient
        from omnistat_lite.store.fill import Receipts
        from omnistat_lite.store.upload import receipts_view

        if not self._server or self._failures:  # anew, since the credentials may have been renewed
            self._server = ExternalClient(self._settings)
        server = self._server
        if self._failures:
            server.import_text("")  # so that an outage leaves one request in doubt, not one for each try
        self._send_waiting(server)
        while self._doubts and self._doubts[0][0] <= time.monotonic():
            writers = {block.writer for block in self._doubts[0][1]}
            receipts = Receipts(receipts_view(server, self._job), writers)
            _, blocks = self._doubts.popleft()
            self._next += [block for block in blocks if not receipts.cover(block.writer, block.stamp)]
            self._send_waiting(server)

    def _send_waiting(self, server: ExternalClient) -> None:
        from omnistat_lite.store.external import HIDDEN_SECONDS, NotTaken

        full = True
        while full:
            blocks, texts, size = [], [], 0
            for block in self._waiting():
                blocks.append(block)
                texts.append(block.exposition())
                size += len(texts[-1])
                if size > _REQUEST_CHARACTERS:
                    break
            full = size > _REQUEST_CHARACTERS
            try:
                if blocks:
                    server.import_text("".join(texts))
            except NotTaken:
                self._next.extendleft(reversed(blocks))
                raise
            except OmnistatError:
                self._doubts.append((time.monotonic() + HIDDEN_SECONDS, blocks))
                raise

    def _waiting(self) -> Iterator[Block]:
        """The blocks that are still to be sent, each once. One that is half written is found next time."""
        from omnistat_lite.store.job_facts import facts_block

        while self._facts:
            self._next.append(facts_block(self._facts.popleft()))
        while self._next:
            yield self._next.popleft()
        with contextlib.suppress(OSError), self._segment.open("rb") as file:  # made with its first block
            file.seek(self._offset)
            for block in filter(None, read_blocks(file)):
                self._offset = file.tell()
                yield block
