"""Writes and finds profile blocks, whose rows say who was where, and for how long."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.journal.block import MALFORMED, UNINDEXED, Block, Table
from omnistat_lite.journal.file_use import FILES_WRITER, FileRow, file_rows
from omnistat_lite.journal.kernel_totals import ledger_entries
from omnistat_lite.journal.losses import Chain, Loss
from omnistat_lite.journal.segment import FORWARDED, file_name, list_segments, new_writer_id, read_segment

PYTHON, NATIVE, COUNTER = "python", "native", "counter"  # the sources of stacks
# What a thread was doing. UNKNOWN is running, where the site does not let us see what.
COMPUTE, MPI, THREAD, IO, GPU, CORE, SLEEP, UNKNOWN = STATES = (
    "compute",
    "mpi",
    "thread_wait",
    "io",
    "gpu_wait",
    "core_wait",
    "sleep",
    "unknown",
)
# How the kernel accounts for a row's time. Two kinds of blocked time are no part of the job's: BESIDE is that
# of a process while its workers work, or the other way round, and IDLE is that of a mere bystander.
RUNNING, QUEUED, BLOCKED, BESIDE, IDLE = "running", "queued", "blocked", "beside", "idle"
# A kernel is a stack of one frame, and its state is COMPUTE or one of these. A BUSY row is no kernel. Its
# frame names a union of intervals, and it says how much of one second that union covered.
KERNEL, COMMUNICATION, COPY, BUSY = "kernel", "communication", "copy", "busy"
# Computing kernels; those and collectives; those and copies; those and the short gaps after them; and all
# from a trace's first record to its last.
COMPUTING, WORKING, ANYTHING, LAUNCHING, TRACED = "computing", "working", "anything", "launching", "traced"
MAX_STACKS_PER_BLOCK = 300

# Bits of a writer's id, so that a reader can pass over other blocks without unpacking them
_PROFILE_WRITER, _KERNEL_WRITER, _CHECKPOINT_WRITER = 1 << 62, 1 << 61, 1 << 60
_KERNEL_BLOCK_BYTES = 1 << 19  # JSON's escapes can make twelve times as much of it
_ROW_BYTES = 48
_INSTALLED = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python[0-9.]+t?/|^<frozen|/bin/[^./]+$"
    r"|^/usr/(include|lib/gcc|src/debug)/|/include/c\+\+/|(^|/)sysdeps/|^/rustc/|/\.cargo/registry/"
)
_NAMES = f"{UNINDEXED}names"
_FOLLOWS, _FOLLOWS_WITHIN = re.compile(rb'"tables":\[\[\["#names ([0-9]{1,19})"'), 1024
_CHECKPOINT = f"{UNINDEXED}stacks_since"
_COLUMNS = tuple(UNINDEXED + name for name in ("who", "stack", "count", "ns", "span_ms"))


class Frame(NamedTuple):
    """One function of a stack, in Python or compiled, with its file and line where those are known."""

    function: str  # empty where the library has no name for it
    file: str = ""  # a source file, or a library
    line: int = 0

    @property
    def is_own(self) -> bool:
        """Tells whether it is a line of the user's code, and not of a package, the compiler or the system."""
        return self.line > 0 and not _INSTALLED.search(self.file)


OTHER = Frame("other")
NOWHERE = Frame("")
OMITTED = Frame("...")  # stands for frames that are not known, or too many to keep


class Who(NamedTuple):
    """One process, or one of its threads."""

    pid: int
    program: str
    rank: int | None = None
    worker: bool = False  # a child that works for another process, such as a data loader
    mpi: bool = False
    thread: int = 0  # 0 stands for the whole process
    cores: int = 0  # a bit for each hardware thread on which that thread may run

    @property
    def process(self) -> Who:
        """Is the same for all threads of a process, before it has loaded MPI and after."""
        return self._replace(mpi=False, thread=0, cores=0)


class Gpu(NamedTuple):
    """One GPU, as one trace saw it."""

    card: str
    trace: str
    timed: bool = True  # False: the trace's clock could not be matched to the job's


class Stack(NamedTuple):
    """Where a thread was and what it was doing, or the name of a kernel."""

    source: str
    frames: tuple[Frame, ...]  # outermost first
    state: str = ""  # only NATIVE ones have it
    still: bool = False  # its process showed no sign of progress
    account: str = ""  # such as RUNNING. The stacks of release f401e11 lack it

    def as_other(self) -> Stack:
        return self._replace(frames=(OTHER,))

    @property
    def is_kernel(self) -> bool:
        """Tells whether it names a GPU's kernel, and not a copy or a union of intervals."""
        return self.source == KERNEL and self.state in (COMPUTE, COMMUNICATION)


# Stands before and after what a node saw on request. Its `Who` has the request as its program.
ANSWER = Stack("answer", (OTHER,))


class Row(NamedTuple):
    """The samples and time of one stack, for one process or GPU at one moment."""

    time_ms: int
    who: Who | Gpu
    stack: Stack
    samples: int
    ns: int  # the part of its process's time that it stands for, or the time that its kernels took
    # How long before `time_ms` its first kernel began, or the stretch in which its thread was not observed
    span_ms: int = 0


class Rows(NamedTuple):
    """One block's rows as they are stored: after each time, the other five fields of a `Row`."""

    names: Sequence[str]  # whos and stacks, by their numbers
    times: bytes
    values: bytes


def new_profile_writer() -> int:
    return new_writer_id() | _PROFILE_WRITER


def pack_rows(
    writer: int, stamp: int, labels: dict[str, str], rows: Sequence[Row], follows: int = 0
) -> Block:
    """Packs rows with all their names, so a lost block costs only itself. `follows` is the last stamp."""
    weights: Counter[Stack] = Counter()
    for row in rows:
        weights[row.stack] += row.ns
    kept = {stack for stack, _ in weights.most_common(MAX_STACKS_PER_BLOCK)}
    bounded = (
        row if row.stack in kept or not row.ns else row._replace(stack=row.stack.as_other()) for row in rows
    )
    return _pack(writer, stamp, follows, labels, bounded)


def pack_checkpoint(writer: int, stamp: int, labels: dict[str, str], began_ms: int) -> Block:
    """Says that a writer of stacks has come as far as `stamp`. It is kept apart from that writer's file."""
    table = Table((_CHECKPOINT,), [stamp], [began_ms])
    return Block.pack(writer & ~_PROFILE_WRITER | _CHECKPOINT_WRITER, stamp, labels, [table])


def _pack(writer: int, stamp: int, follows: int, labels: dict[str, str], rows: Iterable[Row]) -> Block:
    numbers: dict[Who | Gpu | Stack, int] = {}
    table = Table(_COLUMNS)
    for time_ms, who, stack, *figures in rows:
        table.times.append(time_ms)
        table.values += [*(numbers.setdefault(each, len(numbers)) for each in (who, stack)), *figures]
    names = Table((f"{_NAMES} {follows}", *map(_name, numbers)))
    return Block.pack(writer, stamp, labels, [names, table])


def _name(named: Who | Gpu | Stack) -> str:
    """Returns the name as it is stored. That of a whole process has no thread, and a kernel no account."""
    fields: tuple[object, ...] = named[:-2] if isinstance(named, Who) and not named.thread else named
    fields = named[:-1] if isinstance(named, Stack) and not named.account else fields
    return json.dumps(fields, separators=(",", ":"))


class KernelPacker:
    """Packs one writer's kernel rows. Every name is kept, in as many blocks as that takes."""

    def __init__(self, labels: dict[str, str], writer: int | None = None) -> None:
        self.writer = (new_writer_id() if writer is None else writer) | _KERNEL_WRITER
        self._labels, self._stamp = labels, 0

    def pack(self, rows: Iterable[Row]) -> Iterator[Block]:
        waiting = iter(sorted(rows, key=lambda row: (row.stack, row.who, row.time_ms)))
        while some := list(_one_blockful(waiting)):
            follows, self._stamp = self._stamp, max(self._stamp + 1, *(row.time_ms for row in some))
            yield _pack(self.writer, self._stamp, follows, self._labels, some)


def _one_blockful(rows: Iterator[Row]) -> Iterator[Row]:
    size, previous = 0, None
    for row in rows:
        yield row
        size += _ROW_BYTES + (len(row.stack.frames[0].function) if row.stack != previous else 0)
        previous = row.stack
        if size >= _KERNEL_BLOCK_BYTES:
            return


def gpu_of(name: str) -> Gpu:
    return Gpu(*json.loads(name))


def who_of(name: str) -> Who:
    return Who(*json.loads(name))


def stack_of(name: str) -> Stack:
    source, frames, *others = json.loads(name)
    return Stack(source, tuple(Frame(*each) for each in frames), *others)


class ProfileReader:
    """Finds each node's profile blocks in job folders."""

    def __init__(
        self, folders: Iterable[Path] = (), since_ms: int = 0, passed: dict[Path, int] | None = None
    ) -> None:
        """It keeps in `passed` how much of each file is older than `since_ms`, for a later reader to skip."""
        self._since_ms, self._passed = since_ms, {} if passed is None else passed
        self._folders = list(folders)
        self._own: dict[str, list[Path]] = {}
        self._forwarded: dict[str, list[Block]] = {}  # by nodes that could not write to the folder
        checkpoints: dict[int, Block] = {}
        for folder in self._folders:
            for path in list_segments(folder / "profiles"):
                self._own.setdefault(path.name.rsplit(".", 2)[0], []).append(path)
            shared = (path for name in FORWARDED for path in folder.glob(f"journal/{name}*.journal"))
            for block in self._blocks(sorted(shared)):
                if block.writer & _CHECKPOINT_WRITER:
                    checkpoints[block.writer] = max(block, checkpoints.get(block.writer, block))
                elif block.writer & (_PROFILE_WRITER | _KERNEL_WRITER | FILES_WRITER):
                    self._forwarded.setdefault(_unpacked(block)[0], []).append(block)
        self._checkpoints: dict[str, list[tuple[int, int, int]]] = {}  # writer, start and last stamp
        for block in checkpoints.values():
            with contextlib.suppress(*MALFORMED, OverflowError):
                labels, (table,) = block.unpack()
                writer = block.writer & ~_CHECKPOINT_WRITER | _PROFILE_WRITER
                own = self._checkpoints.setdefault(labels["instance"], [])
                own.append((writer, int(table.values[0]), block.stamp))

    @property
    def reads_all(self) -> bool:
        return bool(self._folders) and not self._since_ms

    def read(self, node: str, *, kernels: bool = False) -> Iterator[Rows]:
        """Yields a node's blocks of stacks, or else those of kernels."""
        for block in self._of_kind(node, _KERNEL_WRITER if kernels else _PROFILE_WRITER):
            owner, rows = _unpacked(block)
            if rows and owner == node:
                yield rows

    def file_rows(self, node: str) -> Iterator[FileRow]:
        return file_rows(self._of_kind(node, FILES_WRITER), node)

    def _of_kind(self, node: str, wanted: int) -> Iterator[Block]:
        seen = set()
        own = (path for path in self._own.get(file_name(node), ()) if _writer_of(path) & wanted)
        for block in itertools.chain(self._blocks(own), self._forwarded.get(node, ())):
            if block.writer & wanted and block[:2] not in seen:  # a block may have come two ways
                seen.add(block[:2])
                yield block

    def lost_stacks(self, node: str) -> list[Loss]:
        chains = self._chains(node, _PROFILE_WRITER)
        for writer, began_ms, written_ms in self._checkpoints.get(node, ()):
            chains[writer].began_ms, chains[writer].written_ms = began_ms, written_ms
        return [loss for chain in chains.values() for loss in chain.losses()]

    def kernel_chains(
        self, node: str, on_rows: Callable[[Rows, Chain], None] = lambda rows, chain: None
    ) -> dict[int, Chain]:
        """Returns what is left of each writer's blocks of kernels, and shows each block to `on_rows`."""

        def take(block: Block, chain: Chain) -> None:
            if rows := _unpacked(block)[1]:
                on_rows(rows, chain)
                if _ROW_BYTES * len(rows.times) // 8 + sum(map(len, rows.names)) >= _KERNEL_BLOCK_BYTES:
                    chain.continued.add(block.stamp)

        return self._chains(node, _KERNEL_WRITER, take)

    @functools.cached_property
    def keeps_kernels_as_rows(self) -> bool:
        """Tells whether kernels are profile rows here. An older folder has them in its journals instead."""
        segments = [path for folder in self._folders for path in list_segments(folder / "journal")]
        for block in (block for path in segments for block in filter(None, read_segment(path))):
            with contextlib.suppress(*MALFORMED):
                if any(ledger_entries(block.unpack()[1])):
                    return False
        return bool(segments)

    def _chains(
        self, node: str, kind: int, on_block: Callable[[Block, Chain], None] = lambda block, chain: None
    ) -> dict[int, Chain]:
        chains: dict[int, Chain] = defaultdict(Chain)

        def take(block: Block) -> None:
            chain = chains[block.writer]
            with contextlib.suppress(*MALFORMED):
                if block.stamp not in chain.follows:
                    found = _FOLLOWS.search(block.opening(_FOLLOWS_WITHIN))
                    on_block(block, chain)
                    chain.follows[block.stamp] = int(found[1]) if found else None

        for path in (path for path in self._own.get(file_name(node), ()) if _writer_of(path) & kind):
            stamp, damaged = None, False
            for block in read_segment(path):
                if block:
                    take(block)
                    if damaged:
                        chains[block.writer].damage.add(Loss(stamp, block.stamp))
                    stamp = block.stamp
                damaged = block is None
            if damaged or stamp is None:  # a file is made with its first block
                chains[_writer_of(path)].damage.add(Loss(stamp, None))
        for block in self._forwarded.get(node, ()):
            if block.writer & kind:
                take(block)
        return chains

    def _blocks(self, segments: Iterable[Path]) -> Iterator[Block]:
        for path in segments:
            for block in filter(None, read_segment(path, self._passed)):
                if block.stamp >= self._since_ms:
                    break
            for block in filter(None, read_segment(path, {path: self._passed.get(path, 0)})):
                if block.stamp >= self._since_ms:
                    yield block


def _writer_of(segment: Path) -> int:
    found = re.search(r"\.([0-9a-f]+)\.journal$", segment.name)
    return int(found[1], 16) if found else 0


def _unpacked(block: Block) -> tuple[str, Rows | None]:
    try:
        labels, ((names, _, _), (columns, times, values)) = block.packed_tables()
        return dict(labels)["instance"], Rows(names[1:], times, values) if columns == _COLUMNS else None
    except MALFORMED:
        return "", None
