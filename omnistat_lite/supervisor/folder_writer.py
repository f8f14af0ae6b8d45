"""The supervisor's writes to the job's folder, which may be unwritable, full or stalled."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copyfileobj, rmtree  # by name, so that they are loaded before a file system stalls
from tempfile import mkdtemp

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe, printable
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder, replacing
from omnistat_lite.job.recovery import copy_of_facts
from omnistat_lite.job.signposts import FALLBACK_PREFIX, Signpost
from omnistat_lite.journal.block import Block, Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, confirm, list_segments, new_writer_id
from omnistat_lite.journal.writer import JournalWriter
from omnistat_lite.process import Clock, in_background, short_hostname, within
from omnistat_lite.store.scratch import temporary_folders
from omnistat_lite.supervisor.shared_recording import SharedRecording

PATIENCE_SECONDS = 5.0
_SIGNPOST_SECONDS = 0.2
_MAX_LOG_LINES = 50_000


class _Log(logging.Handler):
    """The handler that writes job.log."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._count = 0
        self._thread: threading.Thread | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._count += 1
        if self._count <= _MAX_LOG_LINES:
            self._lines.put("\n".join(map(printable, self.format(record).splitlines())) + "\n")

    def write_to(self, path: Path) -> None:
        def write() -> None:
            while line := self._lines.get():
                with contextlib.suppress(OSError), path.open("a", encoding="utf-8") as file:
                    file.write(line)

        self._thread = in_background(write)

    def finish(self) -> None:
        self._lines.put(None)
        if self._thread:
            self._thread.join(1)


class FolderWriter:
    """The supervisor's writer of the job's folder.

    What the data folder does not take is kept in a fallback one on this node's temporary disk.
    """

    def __init__(self, job: Job, settings: Settings, node: str | None, warn: Callable[[str], None]) -> None:
        self._job = job
        self._node = node
        self.shared: SharedRecording | None = None
        # Of several nodes that share a folder, the first keeps the facts, and then the last.
        self.closes_folder = True
        self._settings = settings
        self._warn = warn
        self._log = _Log()
        logging.basicConfig(level=logging.INFO, handlers=[self._log])
        self._fallbacks: list[JobFolder] = []
        self._signposts: dict[JobFolder, Signpost] = {}  # to each of those
        self._untried = temporary_folders()
        job.supervisor_host, job.temporary_folders = short_hostname(), list(self._untried)
        self._clock, self._facts_ms = Clock(), 0
        self._fallback_segment: SegmentWriter | None = None
        self._fallback_lock = threading.Lock()
        try:
            self.folder = within(PATIENCE_SECONDS, lambda: self._claim(Path(settings.victoria_datadir)))
        except OSError as error:
            self.folder = self._claim_fallback()
            warn(
                f"cannot write to the data folder ({describe(error)}), so the data goes to {self.folder.path}"
            )
        if job.shared_by and not self.shared:
            with contextlib.suppress(OSError):
                within(PATIENCE_SECONDS, lambda: self._enlist(self.folder))
        self._log.write_to(self.folder.log)
        writer = new_writer_id()
        self._packer = Packer(writer)
        self.segment = SegmentWriter(self.folder.journal, "supervisor", writer)
        self.journal = JournalWriter(self.segment, self._spill)
        self._copy_facts()

    def _claim(self, data: Path, continues: str | None = None) -> JobFolder:
        for folder in JobFolder.candidates(data, self._job):
            if folder.create():
                self._take_id_of(folder)
                try:
                    folder.save(replace(self._job, continues=continues), self._settings)
                except OSError:
                    rmtree(folder.path, ignore_errors=True)
                    raise
                return folder
            if self._job.shared_by and self._join(folder):
                self._take_id_of(folder)
                self.closes_folder = False
                return folder
        raise AssertionError("there is always another name")

    def _take_id_of(self, folder: JobFolder) -> None:
        """Give a named task an id of its own, or the tasks' samples would mingle on a central server."""
        job, number = self._job, folder.path.suffix
        if job.named and number and not job.parent_id:
            job.parent_id, job.id, job.aliases = job.id, job.id + number, []

    def _join(self, folder: JobFolder) -> bool:
        """Take part in a recording that another node has begun."""
        deadline = time.monotonic() + 2
        while not folder.facts.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        with contextlib.suppress(OmnistatError, FileExistsError):
            other = folder.load()
            if other.shared_by == self._job.shared_by and other.end_ms is None:
                self._enlist(folder)
                return True
        return False

    def _enlist(self, folder: JobFolder) -> None:
        shared = SharedRecording(folder, self._node or "")
        shared.join()
        self.shared = shared

    def _claim_fallback(self, continues: str | None = None) -> JobFolder:
        """A new fallback folder. Each call takes the next temporary disk."""
        while self._untried:
            with contextlib.suppress(OSError):
                return within(PATIENCE_SECONDS, partial(self._claim_in, self._untried.pop(0), continues))
        raise OmnistatError(
            "neither the data folder nor a temporary one can be written. Name another with --data"
        )

    def _claim_in(self, parent: str, continues: str | None) -> JobFolder:
        data = Path(mkdtemp(prefix=FALLBACK_PREFIX, dir=parent))
        try:
            return self._claim(data, continues)
        except OSError:
            rmtree(data, ignore_errors=True)
            raise

    def _spill(self, block: Block) -> None:
        with self._fallback_lock, contextlib.suppress(OmnistatError):
            while True:
                if self._fallback_segment:
                    with contextlib.suppress(OSError):
                        self._fallback_segment.append(block)
                        return
                self._add_fallback()

    def _add_fallback(self) -> None:
        fallback = self._claim_fallback(str(self.folder.path))
        logging.warning("what the data folder does not take goes to %s", fallback.path)
        segment = self._fallback_segment = SegmentWriter(fallback.journal, "fallback", new_writer_id())
        for earlier in self._signposts.values():
            earlier.put_up(fallback.path)
        signpost = Signpost(short_hostname(), str(fallback.path), segment.path.name)
        self._signposts[fallback] = signpost
        self._fallbacks.append(fallback)
        with contextlib.suppress(OSError):
            within(_SIGNPOST_SECONDS, partial(signpost.put_up, self.folder.path))

    @property
    def journals(self) -> list[Path]:
        return [folder.journal for folder in (self.folder, *self._fallbacks)]

    def event(self, node: str, series: str, time_ms: int, value: float = 1) -> None:
        self.events(node, time_ms, {series: value})

    def events(self, node: str, time_ms: int, values: dict[str, float]) -> None:
        self.samples(node, [(time_ms, values)])

    def samples(self, node: str, rows: Iterable[tuple[int, dict[str, float]]]) -> None:
        """Write values by series, for several times in order."""
        tables: dict[tuple[str, ...], tuple[list[int], list[float]]] = {}
        for time_ms, row in rows:
            times, values = tables.setdefault(tuple(row), ([], []))
            times.append(time_ms)
            values += row.values()
        labels = {"instance": node, "jobid": self._job.id, "user": self._job.user}
        self.journal.put(self._packer.pack(labels, [Table(names, *own) for names, own in tables.items()]))

    def save(self) -> bool:
        self._copy_facts()
        return self._save_file()

    def _copy_facts(self) -> None:
        if self.closes_folder:
            self._facts_ms = max(self._facts_ms + 1, self._clock.now_ms())
            self.journal.put(copy_of_facts(self._job, self._facts_ms))

    def _save_file(self) -> bool:
        try:
            if self.closes_folder:
                within(PATIENCE_SECONDS, lambda: self.folder.save(self._job, self._settings))
        except OSError as error:
            logging.warning("cannot save the job's facts: %s", describe(error))
            return False
        return True

    def finish(self) -> None:
        """Save the final facts, and bring the whole record into one folder, which is then `folder`."""
        if self.shared:
            self.journal.confirm()  # the last node to leave reads all the journals
            with contextlib.suppress(OSError, OmnistatError):
                self.closes_folder = within(PATIENCE_SECONDS, self._leave)
        self._copy_facts()
        self.journal.close()
        home = self.folder
        if self._save_file() and self._gather_fallbacks():
            return
        if not self._fallbacks:  # so that there is one, and a signpost to it
            self._spill(copy_of_facts(self._job, self._facts_ms))
        if not self._fallbacks:
            self._warn(f"{home.path} is full or stalled, and so is every temporary folder: data may be lost")
            return
        self.folder = self._fallbacks.pop()
        left = [] if _copy_journal(home, self.folder) else [home]
        self._job.continues = str(home.path) if left else None
        self._gather_fallbacks()
        self._save_file()
        self._warn(
            f"{home.path} is full or stalled, so the job's data is in {self.folder.path} on this node"
            + "".join(f", less what is already in {each.journal}" for each in (*left, *self._fallbacks))
        )

    def _gather_fallbacks(self) -> bool:
        for fallback in list(self._fallbacks):
            if not _copy_journal(fallback, self.folder):
                return False
            self._fallbacks.remove(fallback)
            rmtree(fallback.path.parent, ignore_errors=True)
            with contextlib.suppress(OSError):
                within(_SIGNPOST_SECONDS, partial(self._signposts[fallback].take_down, self.folder.path))
        return True

    def _leave(self) -> bool:
        first = self.folder.load()
        self._job.launched_ms, self._job.start_ms = first.launched_ms, first.start_ms
        return self.shared is not None and self.shared.leave(self._job)

    def close(self) -> None:
        self._log.finish()


def _copy_journal(source: JobFolder, target: JobFolder) -> bool:
    def copy() -> None:
        for segment in (*list_segments(source.journal), *list_segments(source.profiles)):
            (folder := target.path / segment.parent.name).mkdir(exist_ok=True)
            # Half a copy must never count as one, and the original may be deleted next.
            with replacing(folder / segment.name) as draft, draft.open("wb") as file:
                with segment.open("rb") as original:
                    copyfileobj(original, file)
                file.flush()
                confirm(file.fileno())

    try:
        within(PATIENCE_SECONDS, copy)
    except OSError:
        return False
    return True
