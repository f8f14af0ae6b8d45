"""Records the kernels that reach a node's collector while the job runs."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from omnistat_lite import metrics
from omnistat_lite.collector.core import Collector
from omnistat_lite.demangling import readable
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import Block, Table
from omnistat_lite.journal.kernel_totals import Tally
from omnistat_lite.journal.profile import BUSY, COMMUNICATION, COMPUTE, COPY, KernelPacker
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.journal.writer import JournalWriter
from omnistat_lite.profiling.kernel_rows import SECOND_NS, KernelSums

SOURCE = "kernel-trace"
UNKNOWN_CARD = "?"
_SAVE_MS = 10_000
# The step of the index's series and how long they wait for late records. Omnistat's library may sit on a
# record for twice its 13 s. Ours reports a hundred names for each GPU all job long, so its steps are wider.
_POSTED_MS, _INJECTED_MS = (1000, 30_000), (10_000, 5000)


class KernelRecorder:
    """The node's recorder of kernels.

    It takes batches from the library inside NVIDIA programs, and dispatches from `POST /kernel_trace`.
    """

    def __init__(
        self,
        collector: Collector,
        folder: JobFolder,
        write: Callable[[list[list[Table]]], None],
        fallback: Callable[[Block], None],
    ) -> None:
        """`write` takes the index's tables, and `fallback` the blocks that the folder refuses."""
        self.context = context = collector.context
        assert context.job
        self.hurried = False  # once the job is ending, a KILL may come, and nothing is held back
        self.finished = False
        self.dropped = 0
        self._recorder, self._write = collector.recorder, write
        self._packer = KernelPacker({"instance": context.node, "jobid": context.job.id})
        self._trace = f"{self._packer.writer:x}"[-12:]
        self._profiles = JournalWriter(
            SegmentWriter(folder.profiles, context.node, self._packer.writer), fallback
        )
        step_ms, self._hold_ms = _POSTED_MS if context.settings.enable_kernel_trace else _INJECTED_MS
        self._saved_ms, self._reported = context.clock.now_ms(), 0
        step_ms = max(step_ms, round(1000 * context.job.interval_seconds))
        self._sums = KernelSums(self._trace, Tally(self._trace, step_ms, self._saved_ms - 1000))
        self._cards: dict[str, str] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        with self._lock:
            yield
            self._save_if_due()

    def add_dispatch(self, card: str, name: str, start_ns: int, end_ns: int) -> None:
        """Count one dispatch. Call this within `adding`."""
        self._sums.add_dispatch(card, readable(name), start_ns, end_ns)
        if self._sums.full:
            self._save()

    def take_batch(self, batch: bytes) -> None:
        """Takes one message of tracing/injection: a line of UUIDs, and then a line for each sum."""
        heading, *lines = batch.decode(errors="replace").split("\n")
        cards = {str(gpu): self._card_of(uuid) for gpu, uuid in enumerate(heading.split()[1:])}
        # The library tells Unix time. Whole seconds of difference keep each sum within one second.
        shift = round(self.context.clock.now_ms() / 1000 - time.time()) * SECOND_NS
        with self.adding():
            for line in filter(None, lines):
                kind, gpu, start, end, count, ns, name = line.split(" ", 6)
                if kind == "note":
                    self.context.note(SOURCE, name)
                elif kind == "dropped":
                    self.dropped += int(count)
                elif kind in (COMPUTE, COMMUNICATION, COPY, BUSY):
                    card, span = cards.get(gpu, UNKNOWN_CARD), (int(start) + shift, int(end) + shift)
                    self._sums.add_sum(card, kind, readable(name), span, int(count), int(ns))
            if self._sums.full:
                self._save()

    def _card_of(self, uuid: str) -> str:
        if uuid not in self._cards:
            for series in self._recorder.latest():
                if series.startswith(metrics.GPU["nvidia"].info.name):
                    labels = metrics.split_series(series)[1]
                    self._cards[labels.get("uuid", "")[4:].replace("-", "").lower()] = labels["card"]
        return self._cards.get(uuid, UNKNOWN_CARD)

    def tend(self) -> None:
        """Save what is due. The sampling thread calls this, and so it never waits for a post."""
        if self._lock.acquire(blocking=False):
            try:
                self._save_if_due()
                self._profiles.tend()
            finally:
                self._lock.release()

    def finish(self, last_ms: int) -> None:
        """Save all that is left.

        `last_ms` is the time of the collector's last sample, at which queries look for totals.
        """
        with self._lock:
            self.finished = True
            self._save_rows()
            self._write([*self._sums.tally.finish(last_ms), self._dropped_at(last_ms)])
            self._profiles.close()

    def _save_if_due(self) -> None:
        if self.hurried or self.context.clock.now_ms() - self._saved_ms >= _SAVE_MS:
            self._save()

    def _save(self) -> None:
        if self.finished:
            return
        self._saved_ms = self.context.clock.now_ms()
        self._save_rows()
        blocks = self._sums.tally.take(self._saved_ms - (1 if self.hurried else self._hold_ms))
        if self.dropped > self._reported:
            blocks.append(self._dropped_at(self._saved_ms))
        self._write(blocks)
        self._reported = self.dropped

    def _save_rows(self) -> None:
        for block in self._packer.pack(self._sums.take_rows()):
            self._profiles.put(block)

    def _dropped_at(self, time_ms: int) -> list[Table]:
        return [Table((metrics.KERNEL_DROPPED.series(trace=self._trace),), [time_ms], [self.dropped])]
