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

_MARKS = (metrics.PHASE_BEGIN.name, metrics.PHASE_END.name, metrics.ANNOTATION.name)

_Names = tuple[str, ...]
_Place = tuple[Path, int, int]  # a spool, and from where to where in it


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
        for owner in owners or [each for each in self._chunks if each[0] == job_id]:
            for (shared, name), places in self._places(owner, selector).items():
                labels = {**_labels(name), **dict(shared)}
                having = (labels.get(key, "") == value for key, value in selector.having.items())
                lacking = (labels.get(key, "") != value for key, value in selector.lacking.items())
                if all(having) and all(lacking):
                    times, values = zip(*places)
                    series = _tidy(Series(labels, _load_times(*times), _load(*values)), selector.bounds)
                    if len(series.times):
                        yield series

    def _places(
        self, owner: tuple[str, str], selector: Selector
    ) -> dict[tuple[Labels, str], list[tuple[_Place, _Place]]]:
        """Where the times and values of each series of the wanted metrics lie in each chunk."""
        wanted = {metric.name for metric in selector.metrics}
        places = defaultdict(list)
        for shared, names, offsets, spool, _ in self._chunks.get(owner, ()):
            for metric in wanted.intersection(by_metric := _columns_by_metric(names)):
                for column in by_metric[metric]:
                    first, second, start, end = offsets[[0, 1, column + 1, column + 2]].tolist()
                    places[shared, names[column]].append(((spool, first, second), (spool, start, end)))
        return places


@contextlib.contextmanager
def opened_journals(recordings: Sequence[Recording]) -> Iterator[JournalReader]:
    with tempfile.TemporaryFile() as spool:  # it has no name, so a kill leaves nothing behind
        _load_times.cache_clear()  # another spool may have had this descriptor
        reader = JournalReader()
        journals = [journal for each in recordings for journal in journals_of(each)]
        reader.catch_up(journals, Path(f"/proc/self/fd/{spool.fileno()}"))
        yield reader


def _load(*places: _Place) -> NDArray[np.float64]:
    columns = []
    for spool, start, end in places:
        with spool.open("rb", buffering=0) as file:
            columns.append(zlib.decompress(os.pread(file.fileno(), end - start, start)))
    return np.frombuffer(b"".join(columns), "<f8")


_load_times = functools.lru_cache(2)(_load)  # a table's series share them


@functools.lru_cache(4096)
def _labels(name: str) -> dict[str, str]:
    metric, labels = metrics.split_series(name)
    return {"__name__": metric, **labels}


@functools.lru_cache(256)
def _columns_by_metric(names: _Names) -> dict[str, list[int]]:
    columns = defaultdict(list)
    for column, name in enumerate(names):
        columns[name.partition("{")[0]].append(column)
    return columns


def _tidy(series: Series, bounds: tuple[int, int]) -> Series:
    """The series as a server would give it: in order, each time once, and without what was not read."""
    labels, times, values = series
    keep = ~np.isnan(values) & (times >= bounds[0]) & (times <= bounds[1])
    if not keep.all():
        times, values = times[keep], values[keep]
    if (np.diff(times) <= 0).any():
        times, first = np.unique(times, return_index=True)
        values = values[first]
    return Series(labels, times, values)
