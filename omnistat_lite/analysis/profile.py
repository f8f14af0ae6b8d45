"""The profile table. Every view of stacks or kernels is a filter and a group-by over it.

A job's table is never held whole: its stacks come a node at a time, and its kernels a block at a time.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from omnistat_lite.analysis.geometry import Array, Indices
from omnistat_lite.analysis.readings import Mask
from omnistat_lite.analysis.window import Window
from omnistat_lite.journal.block import MALFORMED
from omnistat_lite.journal.profile import (
    IDLE,
    NATIVE,
    PYTHON,
    SLEEP,
    Gpu,
    Rows,
    Stack,
    Who,
    gpu_of,
    stack_of,
    who_of,
)

MAX_STACKS = 20_000  # of one node. A block of kernels has fewer.
_COLUMNS = ("times", "who", "stack", "samples", "ns", "span_ms")
_SETTLING_MS = 5000  # the last rows are written just after the last sample
_BURST_MS = 2000
_ALWAYS = 0.98  # of a process's time

Owner = TypeVar("Owner", Who, Gpu)
Key = TypeVar("Key")
Self = TypeVar("Self", bound="Profile[Any]")


@dataclass
class Profile(Generic[Owner]):
    """One node's rows in the order of time, with a column for each field of the journal's `Row`.

    `who` holds places in `whos`, which tell the process, rank and thread, or else the GPU. `stack` holds
    places in `stacks`, which tell the state and the frames.
    """

    node: str = ""
    whos: list[Owner] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    times: Array = field(default_factory=lambda: np.empty(0))
    who: Indices = field(default_factory=lambda: np.empty(0, int))
    stack: Indices = field(default_factory=lambda: np.empty(0, int))
    samples: Array = field(default_factory=lambda: np.empty(0))
    ns: Array = field(default_factory=lambda: np.empty(0))
    span_ms: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def decode(cls: type[Self], node: str, blocks: Iterable[Rows], owner_of: Callable[[str], Owner]) -> Self:
        whos: dict[Owner, int] = {}
        stacks: dict[Stack, int] = {}

        @functools.lru_cache(1024)
        def who_number(name: str) -> int:
            return whos.setdefault(owner_of(name), len(whos))

        @functools.lru_cache(1024)
        def stack_number(name: str) -> int:
            stack = stack_of(name)
            fits = stack in stacks or len(stacks) < MAX_STACKS
            return stacks.setdefault(stack if fits else stack.as_other(), len(stacks))

        tables = [np.empty((0, len(_COLUMNS)))]
        for names, times, values in blocks:
            with contextlib.suppress(*MALFORMED):
                table = np.column_stack([np.frombuffer(times, "<i8"), np.frombuffer(values).reshape(-1, 5)])
                # Each block numbers its names in its own way.
                for column, number in ((1, who_number), (2, stack_number)):
                    used, places = np.unique(table[:, column].astype(int), return_inverse=True)
                    table[:, column] = np.array([number(names[each]) for each in used.tolist()])[places]
                tables.append(table)
        rows = np.concatenate(tables)
        at, who, stack, *figures = rows[rows[:, 0].argsort(kind="stable")].T
        return cls(node, list(whos), list(stacks), at, who.astype(int), stack.astype(int), *figures)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def seconds(self) -> Array:
        return self.ns / 1e9

    def only(self: Self, keep: Mask) -> Self:
        return replace(self, **{name: getattr(self, name)[keep] for name in _COLUMNS})

    def whose(self, test: Callable[[Owner], bool]) -> Mask:
        """Marks the rows whose process or GPU passes the test."""
        return np.fromiter(map(test, self.whos), bool)[self.who]

    def where(self, test: Callable[[Stack], bool]) -> Mask:
        """Marks the rows whose stack passes the test."""
        return np.fromiter(map(test, self.stacks), bool)[self.stack]

    def groups(self, key: Callable[[Owner, Stack], Key]) -> tuple[list[Key], Indices]:
        """Returns the rows' distinct keys, and for each row the place of its key among them."""
        pairs, places = self._pairs()
        keys: dict[Key, int] = {}
        numbers = [keys.setdefault(key(who, stack), len(keys)) for who, stack in pairs]
        return list(keys), np.array(numbers, int)[places]

    def sums_by(self, key: Callable[[Owner, Stack], Key], *weights: Array) -> dict[Key, list[float]]:
        """Adds up each of `weights` over the rows of each key."""
        keys, group = self.groups(key)
        return dict(zip(keys, _totals(group, weights)))

    def sums(self, *weights: Array) -> Iterator[tuple[Owner, Stack, list[float]]]:
        """Adds up each of `weights` for each process or GPU, and each stack."""
        pairs, places = self._pairs()
        return ((who, stack, totals) for (who, stack), totals in zip(pairs, _totals(places, weights)))

    def _pairs(self) -> tuple[Iterator[tuple[Owner, Stack]], Indices]:
        numbers, places = np.unique(self.who * len(self.stacks) + self.stack, return_inverse=True)
        whos, stacks = np.divmod(numbers, len(self.stacks))
        return ((self.whos[w], self.stacks[s]) for w, s in zip(whos.tolist(), stacks.tolist())), places


def _totals(group: Indices, weights: Iterable[Array]) -> Iterator[list[float]]:
    return map(list, zip(*(np.bincount(group, each).tolist() for each in weights)))


def kernel_tables(node: str, blocks: Iterable[Rows]) -> Iterator[Profile[Gpu]]:
    """Yields a table for each block, since a node's kernels may have any number of names."""
    return (Profile[Gpu].decode(node, [rows], gpu_of) for rows in blocks)


class NodeStacks(Profile[Who]):
    """One node's stack samples, with the filters that choose among its processes."""

    @classmethod
    def of(cls, blocks: Iterable[Rows], node: str = "") -> NodeStacks:
        return cls.decode(node, blocks, _with_workers_as_one)

    def from_source(self, source: str) -> NodeStacks:
        return self.only(self.where(lambda stack: stack.source == source))

    def inside(self, window: Window) -> NodeStacks:
        """Keeps the rows in a window. In a part of the job, so must be all the time for which they stand."""
        if window.part:
            return self.only(window.holds(self.times - self.span_ms, self.times))
        end = window.spans.ends[-1]
        times = np.where(self.times <= end + _SETTLING_MS, np.minimum(self.times, end), self.times)
        return replace(self, times=times).only(window.holds(times, times))

    @property
    def has_accounts(self) -> bool:
        """Tells whether the kernel's account of each thread was recorded, which release f401e11 did not."""
        return any(stack.account for stack in self.stacks)

    def ranks_only(self) -> NodeStacks:
        """Keeps the native rows of the MPI ranks."""
        pids = {who.pid for who in self.whos if who.mpi and not who.worker}
        return self.only(self.whose(lambda who: who.pid in pids)).from_source(NATIVE)

    def without_bystanders(self) -> NodeStacks:
        """Leaves out what sleeps all along beside the program, in a folder whose rows do not say so."""
        if self.has_accounts:
            return self
        sums = self.sums_by(
            lambda who, _: who,
            np.where(self.where(lambda stack: stack.state == SLEEP), self.ns, 0),
            np.where(self.where(lambda stack: stack.source == NATIVE), self.ns, 0),
            self.where(lambda stack: stack.source == PYTHON).astype(float),
        )
        pids = {who.pid for who in self.whos if who.mpi}
        pids |= {who.pid for who, (slept, seen, python) in sums.items() if python or slept < _ALWAYS * seen}
        return self.only(self.whose(lambda who: who.pid in pids or who.rank is not None)) if pids else self

    def most_telling(self) -> NodeStacks:
        """Keeps Python's stacks for a process that has any, and the native ones for the others.

        Python's are scaled to the time that the kernel counted. What is idle is left out.
        """
        python = self.where(lambda stack: stack.source == PYTHON)
        native = self.where(lambda stack: stack.source == NATIVE)
        counted = native & self.where(lambda stack: stack.account != IDLE)
        processes: dict[tuple[int, str], int] = {}
        process = np.array([processes.setdefault(who[:2], len(processes)) for who in self.whos], int)[
            self.who
        ]
        ns = self._with_tails(process, python) if self.has_accounts else self.ns
        in_python, in_account, sampled, accounted = (
            np.bincount(process, weights, len(processes))[process]
            for weights in (ns * python, ns * counted, python, native)
        )
        is_scaled = python & (in_python > 0) & (accounted > 0) & self.has_accounts
        ns = np.where(is_scaled, ns * in_account / np.maximum(in_python, 1), ns)
        return replace(self, ns=ns).only(python | (counted & (sampled == 0)))

    def _with_tails(self, process: Indices, python: Mask) -> Array:
        """Lets each process's last stacks of Python stand for the rest of its life as well."""
        last_seen, end = np.zeros((2, process.max(initial=0) + 1))
        np.maximum.at(last_seen, process, self.times * python)
        np.maximum.at(end, process, self.times)
        last_ns = self.ns * (python & (self.times >= last_seen[process] - _BURST_MS))
        tail_ns = 1e6 * (end - last_seen)[process]
        return np.asarray(self.ns + tail_ns * last_ns / np.maximum(np.bincount(process, last_ns)[process], 1))


def _with_workers_as_one(name: str) -> Who:
    """Reads a process's name. Workers come and go by the thousand, so they are not told apart."""
    who = who_of(name)
    return who._replace(pid=0, thread=0, cores=0) if who.worker else who
