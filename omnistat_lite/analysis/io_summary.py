"""The parts of the summary that tell of a job's I/O: its ranks', its files' and its nodes' servers'."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from omnistat_lite.analysis.publishing import INTERNAL
from omnistat_lite.journal.file_use import FileUse

# What a thread in I/O was doing. OTHER is mostly a wait for a mapped file's page.
READING, WRITING, SYNCING, METADATA, OTHER = "read", "write", "sync", "metadata", "other"


@dataclass
class IoTime:
    """The seconds that some threads spent in I/O, by what they did."""

    running: Counter[str] = field(default_factory=Counter)
    blocked: Counter[str] = field(default_factory=Counter)
    formatting: float = 0  # the part of `running` that turned numbers into text, or back
    share: float = 0  # of the job's duration
    exposed: float = 0  # the part of that in which no other thread computed

    @property
    def by_kind(self) -> Counter[str]:
        return self.running + self.blocked

    @property
    def seconds(self) -> float:
        return sum(self.by_kind.values())

    def add(self, other: IoTime) -> None:
        self.running.update(other.running)
        self.blocked.update(other.blocked)
        self.formatting += other.formatting


@dataclass
class RankIo:
    """The read and write calls of one rank with its workers, or of a node's processes that have no rank."""

    rank: int | None
    node: str
    read_bytes: float
    written_bytes: float
    read_operations: float
    write_operations: float
    mean_read_bytes: float | None
    mean_write_bytes: float | None
    io_percent: float | None = None  # of the job's duration
    time: IoTime = field(default_factory=IoTime, metadata=INTERNAL)
    loaders: IoTime = field(default_factory=IoTime, metadata=INTERNAL)  # workers that feed a GPU or a rank


@dataclass
class FileUsage:
    """One file, folder or pattern. Its bytes are those that sampling placed there, so there may be more."""

    path: str | None  # None: the paths were not stored, or were too many
    file_system: str | None
    read_bytes: float
    written_bytes: float
    estimated: bool  # much of that was not told by its position
    seconds: float | None  # about how long threads spent on it, added up
    ranks: list[int]
    # The user's code that read or wrote it
    function: str | None = None
    file: str | None = None
    line: int | None = None
    use: FileUse = field(default_factory=FileUse, metadata=INTERNAL)
    nodes: set[str] = field(default_factory=set, metadata=INTERNAL)


@dataclass
class Io:
    """Who did the job's I/O, and how much of it is known by its file."""

    placed_percent: float  # of the bytes of all calls
    pipes_percent: float  # that were seen to pass through pipes and sockets
    ranks: list[RankIo]
    pipes: FileUse = field(default_factory=FileUse, metadata=INTERNAL)
    by_file_system: dict[str, FileUse] = field(default_factory=dict, metadata=INTERNAL)


@dataclass
class FileServer:
    """A whole node's requests to one kind of file server, those of other jobs included."""

    node: str
    type: str
    read_requests: float | None
    write_requests: float | None
    metadata_requests: float | None
    mean_read_bytes: float | None
    mean_write_bytes: float | None
    # The mean delay of a request. Lustre's is that since it was mounted
    data_delay_seconds: float | None
    metadata_delay_seconds: float | None
    timeouts: float | None


def per_call(amount: float | None, calls: float | None) -> float | None:
    return amount / calls if amount is not None and calls else None
