"""Reads samples straight from the journals, for a job with no server or no memory for one."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import END_OF_TIME_MS, Job
from omnistat_lite.job.folder import Recording
from omnistat_lite.journal.block import MALFORMED, UNINDEXED, Labels
from omnistat_lite.journal.segment import list_segments, read_with_damage_noted
from omnistat_lite.store.fallback import journals_of
from omnistat_lite.store.reader import Selector, Series

_PENDING_BYTES = 4 << 20
_MOST_OPEN = 32

_MARKS = (metrics.PHASE_BEGIN.name, metrics.PHASE_END.name, metrics.ANNOTATION.name)

_Names = tuple[str, ...]


class _Chunk(NamedTuple):
    """Some rows of one table, in the spool: first their times, and then each series' values."""

    shared: Labels
    names: _Names
    offsets: NDArray[np.int64]
    spool: Path
    last_ms: int


class JournalReader:
    """A SampleReader on the journals.

    A journal holds rows, and analysis wants columns. One pass turns them, into spool files.
    """

    def __init__(self) -> None:
        self._chunks: dict[tuple[str, str], list[_Chunk]] = defaultdict(list)  # by job and node
        self._read_up_to: dict[Path, int] = {}

    def catch_up(self, journals: Sequence[Path], spool: Path) -> None:
        """Take in what the journals have gained. `spool` is a new file's name."""
        # Nodes and rounds share their tables' names, which would otherwise be most of what is kept.
        self._names = {chunk.names: chunk.names for chunks in self._chunks.values() for chunk in chunks}
        try:
            with spool.open("wb") as self._spool:
                for segment in (each for journal in journals for each in list_segments(journal)):
                    self._take(segment)
        except OSError as error:
            raise OmnistatError(f"cannot read the journal ({describe(error)}).") from None
        finally:
            vars(self).pop("_spool", None)

    def forget(self, before_ms: int) -> None:
        """Drop older samples and their files, but for each phase's last marks, since it may still be open."""
        spools = {chunk.spool for chunks in self._chunks.values() for chunk in chunks}
        for chunks in self._chunks.values():
            marks = {chunk.names: chunk for chunk in chunks if chunk.names[0].startswith(_MARKS)}
            chunks[:] = [
                each for each in chunks if each.last_ms >= before_ms or marks.get(each.names) is each
            ]
        for spool in spools - {chunk.spool for chunks in self._chunks.values() for chunk in chunks}:
            spool.unlink(missing_ok=True)

    def _take(self, segment: Path) -> None:
        pending: dict[tuple[Labels, _Names], tuple[bytearray, bytearray]] = {}
        size = 0
        for block in read_with_damage_noted(segment, self._read_up_to):
            try:
                shared, tables = block.packed_tables()
            except MALFORMED:
                continue
            for names, times, values in tables:
                if names and not names[0].startswith(UNINDEXED):
                    rows = pending.setdefault((shared, names), (bytearray(), bytearray()))
                    rows[0].extend(times)
                    rows[1].extend(values)
                    size += len(values)
            if size > _PENDING_BYTES:
                self._spill(pending)
                size = 0
        self._spill(pending)

    def _spill(self, pending: dict[tuple[Labels, _Names], tuple[bytearray, bytearray]]) -> None:
        for (shared, names), (times, values) in pending.items():
            columns = np.frombuffer(values, "<f8").reshape(-1, len(names)).T
            offsets = [self._spool.tell()]
            for column in (np.frombuffer(times, "<i8").astype("<f8"), *columns):
                offsets.append(offsets[-1] + self._spool.write(zlib.compress(column.tobytes(), 1)))
            labels, last_ms = dict(shared), int(np.frombuffer(times, "<i8").max(initial=0))
            names = self._names.setdefault(names, names)
            owner = labels.get("jobid", ""), labels.get("instance", "")
            self._chunks[owner].append(
                _Chunk(shared, names, np.array(offsets), Path(self._spool.name), last_ms)
            )
        pending.clear()

    def sample_range(self, job: Job, before_ms: int | None = None) -> tuple[int, int] | None:
        found = self.read(Selector(job.id, [metrics.HEARTBEAT], bounds=(1, before_ms or END_OF_TIME_MS)))
        ends = [int(time_ms) for series in found for time_ms in series.times[[0, -1]]]
        return (min(ends), max(ends)) if ends else None

    def read(self, selector: Selector) -> Iterator[Series]:
        job_id = metrics.clean_label(selector.job_id)
        owners = [(job_id, metrics.clean_label(node)) for node in selector.nodes]
        wanted = frozenset(metric.name for metric in selector.metrics)
        with contextlib.closing(_Spools()) as spools:
            for owner in owners or [each for each in self._chunks if each[0] == job_id]:
                for shared, name, chunks, columns in self._columns(owner, wanted):
                    labels = {**_labels(name), **dict(shared)}
                    if _fits(labels, selector):
                        series = spools.series(labels, chunks, columns, selector.bounds)
                        if len(series.times):
                            yield series

    def _columns(
        self, owner: tuple[str, str], wanted: frozenset[str]
    ) -> Iterator[tuple[Labels, str, list[_Chunk], list[int]]]:
        """Each series of the wanted metrics, with the chunks that have it and its column in each."""
        places: dict[tuple[Labels, str], tuple[list[_Chunk], list[int]]] = defaultdict(lambda: ([], []))
        for chunk in self._chunks.get(owner, ()):
            for column in _columns_of(chunk.names, wanted):
                chunks, columns = places[chunk.shared, chunk.names[column]]
                chunks.append(chunk)
                columns.append(column)
        return ((*key, *place) for key, place in places.items())


class _Spools:
    """The spool files during one read. A table's series share their times, so those are sorted out once."""

    def __init__(self) -> None:
        self._descriptors: dict[Path, int] = {}
        self._times_of: list[int] = []  # the identities of the chunks

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def series(
        self, labels: dict[str, str], chunks: list[_Chunk], columns: list[int], bounds: tuple[int, int]
    ) -> Series:
        """The series as a server would give it: in order, each time once, and without what was not read."""
        if (identities := list(map(id, chunks))) != self._times_of:
            self._times_of, self._times = identities, self._load(chunks, [-1] * len(chunks))
            self._keep = _in_order(self._times, (self._times >= bounds[0]) & (self._times <= bounds[1]))
            self._kept_times = self._times[self._keep]
        values = self._load(chunks, columns)
        if (unread := np.isnan(values)).any():
            keep = _in_order(self._times, ~unread & (self._times >= bounds[0]) & (self._times <= bounds[1]))
            return Series(labels, self._times[keep], values[keep])
        return Series(labels, self._kept_times, values[self._keep])

    def _load(self, chunks: list[_Chunk], columns: list[int]) -> NDArray[np.float64]:
        parts = []
        for chunk, column in zip(chunks, columns):
            if (descriptor := self._descriptors.get(chunk.spool)) is None:
                if len(self._descriptors) >= _MOST_OPEN:  # a stall of days leaves thousands of spools
                    self.close()
                descriptor = self._descriptors[chunk.spool] = os.open(chunk.spool, os.O_RDONLY)
            start, end = chunk.offsets[column + 1 : column + 3].tolist()
            parts.append(zlib.decompress(os.pread(descriptor, end - start, start)))
        return np.frombuffer(b"".join(parts), "<f8")


@contextlib.contextmanager
def opened_journals(recordings: Sequence[Recording]) -> Iterator[JournalReader]:
    with tempfile.TemporaryFile() as spool:  # it has no name, so a kill leaves nothing behind
        reader = JournalReader()
        journals = [journal for each in recordings for journal in journals_of(each)]
        reader.catch_up(journals, Path(f"/proc/self/fd/{spool.fileno()}"))
        yield reader


@functools.lru_cache(4096)
def _labels(name: str) -> dict[str, str]:
    metric, labels = metrics.split_series(name)
    return {"__name__": metric, **labels}


@functools.lru_cache(256)
def _columns_of(names: _Names, wanted: frozenset[str]) -> list[int]:
    return [column for column, name in enumerate(names) if name.partition("{")[0] in wanted]


def _fits(labels: dict[str, str], selector: Selector) -> bool:
    having = (labels.get(key, "") == value for key, value in selector.having.items())
    lacking = (labels.get(key, "") != value for key, value in selector.lacking.items())
    return all(having) and all(lacking)


def _in_order(times: NDArray[np.float64], keep: NDArray[np.bool_]) -> slice | NDArray[np.intp]:
    """The places of the times to keep, in the order of time, and only the first of equal ones."""
    if keep.all() and (times[1:] > times[:-1]).all():
        return slice(None)
    places = np.flatnonzero(keep)
    return places[np.unique(times[places], return_index=True)[1]]
