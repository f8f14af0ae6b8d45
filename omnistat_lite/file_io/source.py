"""The source that records which files the job's processes use on this node."""

from __future__ import annotations

import contextlib
import math
import operator
import threading
import time
from collections.abc import Callable
from pathlib import Path

from omnistat_lite.errors import describe
from omnistat_lite.file_io.watch import NodeFiles, ProcessFiles
from omnistat_lite.journal.block import Block
from omnistat_lite.journal.file_use import EVERYTHING, FILES_WRITER, FileName, FileUse, pack_file_use
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.journal.writer import JournalWriter
from omnistat_lite.moments import shared_moment
from omnistat_lite.process import in_background, set_name, uptime
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.usage.table import Process
from omnistat_lite.sources.usage.tree import TreeUsage

_FIRST_SECONDS, _FIRST_SHARE, _SHARE = 60, 0.005, 0.0003  # of one core
_TRIAL_SHARE = 0.05  # where the user has asked for more stacks than usual
_SAVED_SECONDS = 20  # for which an unused budget is kept
_LOOK_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1, 2.0  # the first is of the job's age
_WRITE_SHARE, _SHORTEST_STRETCH, _LONGEST_STRETCH = 0.2, 2.0, 30.0
_PATIENCE_SECONDS = 0.3
_MOST_A_ROUND = 32  # processes


class Files(Source):
    """The source of the files' use. It looks from a thread of its own, so that no sample has to wait."""

    name = "files"
    period = 3600.0
    at_phases = True

    def __init__(
        self,
        context: Context,
        tree: TreeUsage,
        folder: Path,
        fallback: Callable[[Block], None],
        edge_at: Callable[[], float],
    ) -> None:
        """`fallback` takes the blocks that the folder refuses. `edge_at` gives a phase's last edge."""
        self._context, self._tree, self._edge_at = context, tree, edge_at
        self._node = NodeFiles(stores_paths=context.settings.files == "auto")
        self._writer = new_writer_id() | FILES_WRITER
        self._journal = JournalWriter(SegmentWriter(folder, context.node, self._writer), fallback)
        self._labels = {"instance": context.node, "jobid": context.job.id if context.job else ""}
        self._watched: dict[Process, ProcessFiles] = {}  # those that are next come first
        self._totals: dict[int | None, tuple[float, ...]] = {}
        self._written_ms = context.clock.now_ms()
        self._asked, self._closed = threading.Event(), False
        self._thread = in_background(self._run)

    def read(self) -> Row:
        """Has the sums written now, so that they divide where a phase or the job ends."""
        self._asked.set()
        return ()

    def close(self) -> None:
        self._closed = True
        self._asked.set()
        self._thread.join(2 * _PATIENCE_SECONDS)

    def _run(self) -> None:
        set_name("omnistat-files", "thread-self")
        began = paid_at = write_at = uptime()
        is_trial = self._context.settings.stacks.isdigit()
        try:
            while not self._closed:
                now, spent = uptime(), time.thread_time()
                pause = min(max(_LOOK_SHARE * (now - began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
                rest = max(pause / 1.2, min(paid_at, write_at) - now)
                is_asked = self._asked.wait(shared_moment(self._context.clock, now, rest) - now)
                self._asked.clear()
                age = (now := uptime()) - began
                if now >= paid_at - rest / 4:  # a shared moment may come a little early
                    self._look()
                self._journal.tend()
                if now >= write_at or (is_asked and now >= paid_at - _SAVED_SECONDS):
                    self._save(self._edge_at())
                    write_at = now + min(max(_WRITE_SHARE * age, _SHORTEST_STRETCH), _LONGEST_STRETCH)
                share = _TRIAL_SHARE if is_trial else _FIRST_SHARE if age < _FIRST_SECONDS else _SHARE
                paid_at = max(paid_at, now - _SAVED_SECONDS) + (time.thread_time() - spent) / share
            for files in self._watched.values():
                files.finish()
            self._save()
            self._journal.confirm(_PATIENCE_SECONDS)
        except Exception as error:
            self._context.note(self.name, f"sampling stopped: {describe(error)}")

    def _look(self) -> None:
        with self._tree.lock:
            living = dict.fromkeys(each for each in self._tree.job_processes() if each.stat.state != "Z")
        for process in self._watched.keys() - living:
            self._watched[process].finish()
        known = {each: files for each, files in self._watched.items() if each in living}
        self._watched = {
            **known,
            **{each: ProcessFiles(each, self._node) for each in living if each not in known},
        }
        for process in list(self._watched)[:_MOST_A_ROUND]:
            files = self._watched[process] = self._watched.pop(process)
            with contextlib.suppress(OSError, IndexError):
                files.look(len(living))

    def _save(self, edge_at: float = -math.inf) -> None:
        with self._tree.lock:
            before, self._totals = self._totals, dict(self._tree.accounts.by_rank)
        uses = self._node.take(edge_at)
        for rank, totals in self._totals.items():
            if totals != before.get(rank):
                read, written, _, _, *calls = map(operator.sub, totals, before.get(rank, (0,) * len(totals)))
                uses[FileName(EVERYTHING, rank=rank)] = FileUse(read, written, *calls)
        since, self._written_ms = self._written_ms, max(self._context.clock.now_ms(), self._written_ms + 1)
        if uses:
            self._journal.put(
                pack_file_use(self._writer, self._labels, self._written_ms, self._written_ms - since, uses)
            )
