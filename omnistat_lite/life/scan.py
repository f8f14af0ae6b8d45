"""One reading of all that a job's processes have done on this node, and the signs of life between two."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping

from omnistat_lite import metrics
from omnistat_lite.journal.profile import MPI
from omnistat_lite.life import sockets
from omnistat_lite.life.heartbeats import FAINT_BYTES, FAINT_CORES, FAINT_PAGES_BYTES, Count, Heartbeats
from omnistat_lite.life.waiters import channel_of, is_awaited
from omnistat_lite.process import read_small
from omnistat_lite.profiling.joins import Join
from omnistat_lite.profiling.threads import Thread, Threads

_LEAST_CORES = 0.005  # a loop that sleeps and checks takes less
_TICKS_SECONDS, _SKEW = 0.02, 0.02  # by which a process's CPU time and that of its threads may disagree
_RECEIVING = (b"unix_stream", b"wait_for_more_packets")
_CPU, _IN, _OUT, _STORED, _RECEIVED, _SENT = "cpu", "in", "out", "stored", "received", "sent"


class Scan:
    """The totals of the job's processes, threads and sockets at one moment."""

    def __init__(self, time: float, processes: dict[int, Threads], before: Scan | None) -> None:
        self.time, self.processes = time, processes
        self.threads = {tid: thread for each in processes.values() for tid, thread in each.each.items()}
        self.brief_traffic = sockets.brief_traffic()
        self.tcp = sockets.tcp_traffic()
        self.counts: dict[Hashable, Count] = {}
        for tid, thread in self.threads.items():
            self.counts[_CPU, tid] = Count(thread.cpu_seconds, thread.began, FAINT_CORES)
            self.counts[_IN, tid] = Count(thread.bytes_in, thread.began, FAINT_BYTES)
            self.counts[_OUT, tid] = Count(thread.bytes_out, thread.began, FAINT_BYTES)
            self.counts[_STORED, tid] = Count(thread.bytes_stored, thread.began, FAINT_PAGES_BYTES)
        for inode, (received, sent) in self.tcp.items():
            known = before and before.counts.get((_SENT, inode))
            since = known.since if known else before.time if before else 0
            self.counts[_RECEIVED, inode] = Count(received, since, FAINT_BYTES)
            self.counts[_SENT, inode] = Count(sent, since, FAINT_BYTES)
        # The CPU time and bytes of each process's ended threads. A reading can only fall short of them.
        self.ended: dict[int, tuple[float, float]] = {}
        for pid, process in processes.items():
            cpu_seconds, moved = before.ended.get(pid, (0, 0)) if before else (0, 0)
            living = process.each.values()
            self.ended[pid] = (
                max(cpu_seconds, process.cpu_seconds - sum(each.cpu_seconds for each in living)),
                max(
                    moved, (process.moved_bytes or 0) - sum(each.bytes_in + each.bytes_out for each in living)
                ),
            )


class Stretch:
    """What a job did between two scans.

    `spins_in` tells which of MPI and a GPU a process has, and `verdicts` whether a thread was seen to spin.
    """

    def __init__(
        self,
        before: Scan,
        after: Scan,
        heartbeats: Heartbeats,
        spins_in: Callable[[int], set[str]],
        verdicts: Mapping[int, bool],
        output: str,
    ) -> None:
        """Compares two scans. `output` is the pipe or file to which our own warnings go."""
        self._before, self._after, self._heartbeats, self._output = before, after, heartbeats, output
        self._spins_in = spins_in
        self.seconds = after.time - before.time
        self._ran = {tid: each for tid, each in after.threads.items() if each is not before.threads.get(tid)}
        self.suspects = {
            tid: thread.pid
            for tid, thread in self._ran.items()
            if verdicts.get(tid)
            or (self._growth(_CPU, tid) > FAINT_CORES * self.seconds and spins_in(thread.pid))
        }
        self.spin_seconds = sum(self._growth(_CPU, tid) for tid in self.suspects if verdicts.get(tid))
        self.unknown_seconds = sum(self._growth(_CPU, tid) for tid in self.suspects if tid not in verdicts)
        waiting = {tid for tid in self.suspects if verdicts.get(tid, True)}
        # A heartbeat is of no account only while a thread that did the work is still there, and stuck.
        self._has_worker = any(heartbeats.is_strong((_CPU, tid)) for tid in after.threads)
        self._awake = {
            tid: thread
            for tid, thread in self._ran.items()
            if tid not in waiting and not self._is_beat(_CPU, tid) and not self._is_relay(tid, thread)
        }
        self.work_seconds = sum(self._growth(_CPU, tid) for tid in self._awake) + sum(
            self._ended_threads_cpu()
        )

    def signs(self, joins: Mapping[int, Join]) -> Iterator[str]:
        """The signs in this stretch, as values of the metric's label. A plain one ends the search."""
        states = {thread.state for thread in self._after.threads.values()}
        plain = {
            metrics.CPU_SIGN: self.work_seconds > _LEAST_CORES * self.seconds,
            metrics.PROCESS_SIGN: self._processes_changed(),
            metrics.STOPPED_SIGN: bool(states & {"T", "t"}),
        }
        yield from (sign for sign, seen in plain.items() if seen)
        awaited = set() if any(plain.values()) else set(self._awaited_beats(joins))
        if True in awaited or self._moved_bytes() or (not any(plain.values()) and self._used_sockets()):
            yield metrics.BYTES_SIGN
        # The bytes of a call are counted only when it returns, which may take storage a long time.
        elif None in awaited or states & {"D", "I"} or self._may_have_moved_unseen():
            yield metrics.DOUBTFUL_SIGN

    def _growth(self, kind: str, number: int) -> float:
        before = self._before.counts.get((kind, number))
        return self._after.counts[kind, number].total - (before.total if before else 0)

    def _is_beat(self, kind: str, number: int) -> bool:
        growth = self._growth(kind, number)
        return self._has_worker and self._heartbeats.explains((kind, number), growth, self._after.time)

    def _is_progress(self, inwards: str, outwards: str, number: int) -> bool:
        """Whether the traffic is more than a heartbeat.

        A heartbeat goes out, and may get an answer. What only comes in is a download.
        """
        comes, goes = self._growth(inwards, number) > 0, self._growth(outwards, number) > 0
        if not goes:
            return comes
        return not self._is_beat(outwards, number) or (comes and not self._is_beat(inwards, number))

    def _ended_threads_cpu(self) -> Iterator[float]:
        for pid in {thread.pid for thread in self._ran.values()} & self._before.processes.keys():
            used = self._after.processes[pid].cpu_seconds - self._before.processes[pid].cpu_seconds
            if (
                ended := self._after.ended[pid][0] - self._before.ended[pid][0]
            ) > _TICKS_SECONDS + _SKEW * used:
                yield ended

    def _processes_changed(self) -> bool:
        before, after = self._before.processes, self._after.processes
        return before.keys() != after.keys() or any(
            before[pid].childrens_faults != after[pid].childrens_faults for pid in after
        )

    @functools.cached_property
    def _relays(self) -> set[int]:
        """The processes, such as `tee`, through which the job's output and our own warnings pass."""
        relays: set[int] = set()
        if not self._output.startswith("pipe:"):
            return relays
        readers = {sockets.opened_as(each.pid, 0): each.pid for each in self._ran.values()}
        pipe = self._output
        while pipe.startswith("pipe:") and (pid := readers.pop(pipe, None)):
            relays.add(pid)
            pipe = sockets.opened_as(pid, 1)
        return relays

    def _is_relay(self, tid: int, thread: Thread) -> bool:
        """Whether the thread only passes on output, which was counted where it was written."""
        return self._growth(_CPU, tid) <= FAINT_CORES * self.seconds and thread.pid in self._relays

    @functools.cached_property
    def _awake_pids(self) -> set[int]:
        return {thread.pid for thread in self._awake.values()}

    def _moved_bytes(self) -> bool:
        for tid, thread in self._ran.items():
            called = self._growth(_IN, tid) + self._growth(_OUT, tid) > 0
            if not (called or self._growth(_STORED, tid) > 0) or self._is_relay(tid, thread):
                continue
            # A faint thread may write for one that works, as a logger does.
            if thread.pid in self._awake_pids:
                return True
            if self._is_progress(_IN, _OUT, tid) if called else not self._is_beat(_STORED, tid):
                return True
        before, after = self._before.ended, self._after.ended
        return any(after[pid][1] > before[pid][1] for pid in after.keys() & before.keys())

    def _is_worker(self, tid: int) -> bool:
        return self._heartbeats.is_strong((_CPU, tid))

    def _awaited_beats(self, joins: Mapping[int, Join]) -> Iterator[bool | None]:
        """For each process that moved any bytes, whether a worker waits for that to be done."""
        ran = {thread.pid for thread in self._ran.values()}
        moved = {
            thread.pid
            for tid, thread in self._ran.items()
            if any(self._growth(kind, tid) > 0 for kind in (_IN, _OUT, _STORED))
            and not self._is_relay(tid, thread)
        }
        for pid in ran:
            # A main thread that goes on beside its resting workers is an event loop, and they wait for it.
            leads = pid in self._ran and pid not in self.suspects and not self._is_worker(pid)
            leads = leads and any(map(self._is_worker, self._after.processes[pid].each))
            awaited = leads or is_awaited(pid, self._after.processes, self._is_worker, joins)
            if awaited is not False and (pid in moved or self._used_tcp & sockets.sockets_of(pid)):
                yield awaited

    @functools.cached_property
    def _used_tcp(self) -> set[int]:
        before = self._before.tcp
        return {inode for inode, traffic in self._after.tcp.items() if traffic != before.get(inode, (0, 0))}

    def _used_sockets(self) -> bool:
        after, used, sockets_of = self._after, self._used_tcp, functools.cache(sockets.sockets_of)
        progress = {inode for inode in used if self._is_progress(_RECEIVED, _SENT, inode)}
        # What srun receives is no download but its tasks' output, which was judged where they wrote it.
        if progress and any(progress & sockets_of(pid) and not _is_srun(pid) for pid in after.processes):
            return True
        listeners = functools.cache(sockets.unix_listeners)
        for pid in itertools.filterfalse(_is_srun, self._awake_pids):
            # Nothing counts what passes through MPI's shared memory, or a local or UDP socket.
            uncounted = sockets_of(pid) - after.tcp.keys()
            if (
                used & sockets_of(pid)
                or MPI in self._spins_in(pid)
                or (uncounted and uncounted - listeners())
            ):
                return True
        return any(
            _is_receiving(tid, thread) for tid, thread in self._ran.items() if tid not in self.suspects
        )

    def _may_have_moved_unseen(self) -> bool:
        """Whether bytes may have moved uncounted, as on a connection that came and went between scans."""
        traffic = self._after.brief_traffic
        if self._awake and (traffic is None or traffic != self._before.brief_traffic):
            return True
        return any(self._after.processes[each.pid].moved_bytes is None for each in self._ran.values())


def _is_srun(pid: int) -> bool:
    try:
        return read_small(f"/proc/{pid}/comm").strip() == b"srun"
    except OSError:
        return False


def _is_receiving(tid: int, thread: Thread) -> bool:
    """Whether the thread is back in a call that waits for a message on a socket without a count."""
    channel = channel_of(thread.pid, tid)
    return any(word in channel for word in _RECEIVING)
