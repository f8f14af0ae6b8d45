"""Why some ranks' I/O took so long, and what to do about each cause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from omnistat_lite.analysis.io_summary import (
    METADATA,
    OTHER,
    READING,
    SYNCING,
    WRITING,
    FileUsage,
    IoTime,
    RankIo,
)
from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import show
from omnistat_lite.journal.file_use import FileUse
from omnistat_lite.journal.profile import Frame
from omnistat_lite.mounts import is_shared

GOOD_RATE = 100e6  # bytes a second, for a node while it is in I/O
_TINY, _SMALL, _LARGE = 10 << 10, 128 << 10, 1 << 20  # bytes a call
_LEAST_CALLS, _MUCH = 100, 0.3
# A call that waits or runs for longer than these is not slow merely for being small.
_SLOW_CALL_SECONDS, _COSTLY_CALL_SECONDS = 0.02, 0.0002
_MANY_OPENS, _SOME_REREADS, _EPOCHS = 10, 3, 2.5
_LASTING_SECONDS = 15  # below this, waits without a call are a program's libraries being loaded
_THE_NODE = "the node's own disk, such as $TMPDIR"
_TO_THE_NODE = f"{_THE_NODE}, as the job starts"


class Diagnosis(NamedTuple):
    """What was seen, and the advice for it."""

    evidence: str
    advice: str


class Load:
    """The I/O of some ranks, in the direction that took most of their time."""

    def __init__(self, summary: Summary, ranks: Sequence[RankIo], times: Sequence[IoTime]) -> None:
        self.summary, self.time = summary, IoTime()
        for each in times:
            self.time.add(each)
        self.kinds = kinds = self.time.by_kind
        read, written = sum(each.read_bytes for each in ranks), sum(each.written_bytes for each in ranks)
        self.reads = (kinds[READING], read) > (kinds[WRITING] + kinds[SYNCING], written)
        self.verb = "read" if self.reads else "write"
        self.bytes = read if self.reads else written
        self.calls = sum(each.read_operations if self.reads else each.write_operations for each in ranks)
        self.size = self.bytes / max(self.calls, 1)
        self.nodes = {each.node for each in ranks}
        self.seconds = sum(each.share for each in times) / len(times) * summary.job.run_seconds
        self.rate = (read + written) / len(self.nodes) / max(self.seconds, 1e-9)
        self.file = busiest_file(summary, self.nodes, self.reads)
        self.is_waiting = sum(self.time.blocked.values()) > sum(self.time.running.values())

    def share(self, *kinds: str) -> float:
        return sum(self.kinds[each] for each in kinds) / self.time.seconds

    @property
    def is_on_pipes(self) -> bool:
        """Whether more of its bytes were seen in pipes and sockets than in files."""
        if not (io := self.summary.io):
            return False
        in_pipes, *in_files = (
            each.read_bytes if self.reads else each.written_bytes
            for each in (io.pipes, *io.by_file_system.values())
        )
        return in_pipes > max(sum(in_files), self.bytes / 10)

    @property
    def call_words(self) -> str:
        return f"{show(self.calls, 'count')} {self.verb} calls of {show(self.size, 'bytes')} each"


def busiest_file(summary: Summary, nodes: set[str], reads: bool) -> FileUsage | None:
    """The file that has most of the time, or else most of the bytes, of those read or of those written."""
    files = [
        each
        for each in summary.files
        if each.nodes & nodes and (each.read_bytes >= each.written_bytes) == reads
    ]
    ranks = [each for each in summary.io.ranks if each.node in nodes] if summary.io else []
    seconds = sum(each.time.seconds + each.loaders.seconds for each in ranks)
    moved = sum(each.read_bytes if reads else each.written_bytes for each in ranks)
    slowest = max(files, key=lambda each: each.seconds or 0, default=None)
    if slowest and (slowest.seconds or 0) > seconds / 4:
        return slowest
    return next((each for each in files if each.use.moved_bytes > moved / 4), None)


def streaming_cores(summary: Summary, nodes: set[str]) -> float:
    """How many threads on these nodes waited on average for files that moved at a good rate for each."""
    ranks = [each for each in summary.io.ranks if each.node in nodes] if summary.io else []
    waited = sum(sum(each.time.blocked.values()) for each in ranks)
    return (
        min(waited, sum(each.read_bytes + each.written_bytes for each in ranks) / GOOD_RATE)
        / summary.job.run_seconds
    )


def file_words(file: FileUsage) -> str:
    return (file.path or "unnamed files") + (f" on {file.file_system}" if file.file_system else "")


def line_words(file: FileUsage) -> str:
    return f", in {frame_text(Frame(file.function or '', file.file, file.line or 0))}" if file.file else ""


def diagnose(load: Load) -> list[Diagnosis]:
    """The causes, of which there are none for large blocks at a good rate."""
    cause = _small_files(load) or _syncs(load) or _text(load) or _small_calls(load)
    causes = [each for each in (cause, _rereading(load)) if each]
    return causes or [each for each in [_slow_storage(load) or _library_work(load)] if each]


def _small_files(load: Load) -> Diagnosis | None:
    use, metadata = load.file.use if load.file else FileUse(), load.share(METADATA)
    if max(use.extent, load.size) > _LARGE:  # closing a large file waits for what was written to it
        return None
    in_metadata = f"{show(100 * metadata, 'percent')} of that went to opening, closing and finding files."
    if load.file and use.opens >= _MANY_OPENS and "*" in (load.file.path or "*"):
        return Diagnosis(
            f"It {'read' if load.reads else 'wrote'} very many small files."
            + f" {in_metadata}" * (metadata >= 0.1),
            "Pack them into a few large files, such as tar shards, HDF5 or LMDB."
            if load.reads
            else "Write into a few large files instead, such as HDF5 or an archive.",
        )
    if metadata >= 0.5 and load.rate < GOOD_RATE:
        return Diagnosis(in_metadata, "Keep files open between uses, and use fewer and larger ones.")
    return None


def _syncs(load: Load) -> Diagnosis | None:
    is_flag = load.file and load.file.use.synced_bytes > load.file.use.written_bytes / 2
    is_call = load.share(SYNCING) >= _MUCH
    if load.reads or not (is_flag or is_call) or load.size >= _LARGE or load.rate >= GOOD_RATE:
        return None
    how = (
        f"{show(100 * load.share(SYNCING), 'percent')} of that went to" if is_call else "Each one waited for"
    )
    return Diagnosis(
        f"It made {load.call_words}. {how} a sync with the storage.",
        f"Sync only at checkpoints, and not after each write. Look for"
        f" {'fsync or a commit' if is_call else 'O_SYNC'}.",
    )


def _small_calls(load: Load) -> Diagnosis | None:
    slowest = _SLOW_CALL_SECONDS if load.is_waiting else _COSTLY_CALL_SECONDS
    if load.calls < _LEAST_CALLS or load.time.seconds / load.calls > slowest:
        return None
    # The kernel joins the pieces of a stream on their way to the storage, unless they are direct.
    use = load.file.use if load.file else FileUse()
    is_stream = max(use.estimated_bytes, use.unbuffered_bytes, use.extent / 4) < use.moved_bytes / 2
    largest = _SMALL if load.is_waiting and load.rate < GOOD_RATE else _TINY
    if load.size >= largest or (load.is_waiting and (is_stream or load.share(OTHER) >= 0.5)):
        return None
    if not load.reads:
        advice = "Buffer the data, so that each write moves 1 MiB or more. Do not flush after each line."
    else:
        advice = f"Read in blocks of 1 MiB or more{'' if is_stream else ', and in order'}."
        if is_shared(load.file.file_system or "" if load.file else "") and not is_stream:
            advice += f" If the order must be random, copy the data to {_TO_THE_NODE}."
    return Diagnosis(f"It made {load.call_words}, which is too small to be fast.", advice)


def _text(load: Load) -> Diagnosis | None:
    if (share := load.time.formatting / load.time.seconds) <= 0.5:
        return None
    work = "text into numbers" if load.reads else "numbers into text"
    return Diagnosis(
        f"{show(100 * share, 'percent')} of that went to turning {work}.",
        f"{load.verb.capitalize()} a binary format, such as HDF5, NetCDF or Fortran's unformatted files.",
    )


def _rereading(load: Load) -> Diagnosis | None:
    file = load.file
    if not (file and load.reads and load.is_waiting and is_shared(file.file_system or "")):
        return None
    readers = max(len(file.ranks), len(file.nodes))
    is_one_file = "*" not in (file.path or "*")
    passes = file.read_bytes / readers / file.use.extent if is_one_file and file.use.extent else 0
    if file.use.rereads < _SOME_REREADS and passes < _EPOCHS:
        return None
    return Diagnosis(
        "It read the same data again and again from shared storage.",
        f"Copy the data to {_TO_THE_NODE}, and read it there.",
    )


def _library_work(load: Load) -> Diagnosis | None:
    if load.is_waiting or load.rate >= GOOD_RATE:
        return None
    return Diagnosis(
        f"Only {show(load.rate, 'bytes/s')} came of it on a node, and the time went into computing, not"
        f" waiting.",
        "Give the I/O library fewer and larger pieces, and check its compression and its chunk sizes.",
    )


def _slow_storage(load: Load) -> Diagnosis | None:
    if not load.is_waiting or load.rate >= GOOD_RATE:
        return None
    if load.share(OTHER) >= 0.5 and not (load.file and load.file.use.waited_seconds):
        if load.seconds < _LASTING_SECONDS:
            return None
        return Diagnosis(
            "Most of that was no read or write, but waits such as those for the pages of a mapped file.",
            f"If the job maps files, give it the memory to hold them, or copy them to {_TO_THE_NODE}.",
        )
    rate = show(load.rate, "bytes/s")
    if max(load.size, load.file.use.extent if load.file else 0) < _SMALL:
        return Diagnosis(
            f"Only {rate} came of it on a node. Either the storage was slow, or the files were many and"
            f" small.",
            f"To tell which, try the same run with its files on {_THE_NODE}.",
        )
    kind = load.file.file_system if load.file else None
    delays = [
        each.data_delay_seconds
        for each in load.summary.file_servers
        if each.node in load.nodes and each.type == kind and each.data_delay_seconds
    ]
    delay = f" The server took {show(max(delays), 'brief')} for a request." if delays else ""
    return Diagnosis(
        f"The storage moved only {rate} for a node, so it was slow itself.{delay}",
        "That is not your program's fault. Try another file system or another time, and tell your site's"
        " operators if it lasts.",
    )
