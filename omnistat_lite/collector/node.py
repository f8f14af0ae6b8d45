"""The collector that the supervisor starts on each node of a job.

It stops when its standard input ends, which also happens when the supervisor dies, or on SIGINT.
The scheduler's other signals make it flush and go on: the application may still be writing a checkpoint.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import logging
import math
import os
import select
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite import metrics, rms
from omnistat_lite.cgroup import MemoryLimit
from omnistat_lite.collector import messages
from omnistat_lite.collector.core import BUSY, Collector
from omnistat_lite.collector.ending import Ending
from omnistat_lite.collector.headroom import Headroom, why_lean
from omnistat_lite.collector.instance_lock import take_lock
from omnistat_lite.collector.plan import ALIVE_SECONDS, END_TASKS, PLAN_VARIABLE, Plan
from omnistat_lite.collector.timekeeping import job_clock
from omnistat_lite.collector.uplink import Uplink
from omnistat_lite.errors import describe
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import UPTIME, Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.journal.writer import JournalWriter
from omnistat_lite.process import set_name, uptime, why_not_on, within
from omnistat_lite.signals import ENDING_SIGNALS, NOTICES, signal_pipe
from omnistat_lite.sources.base import Context, Source

if TYPE_CHECKING:
    from omnistat_lite.collector.kernel_recorder import KernelRecorder
    from omnistat_lite.collector.sender import Sender
    from omnistat_lite.collector.service import Service
    from omnistat_lite.profiling.profiler import Profiler

_LATE_BATCH_SECONDS = 0.2


class _NodeCollector:
    """One node's collector in a job, with its journal, its profiler and its line to the supervisor."""

    def __init__(self, plan: Plan, signals: int) -> None:
        self._plan, self._signals, job = plan, signals, plan.job
        self._scheduler = scheduler = rms.named(job.scheduler, os.environ)
        self._node = node = scheduler.collector_node(job)
        job.process_marks.update(scheduler.node_marks(job))
        # Before any thread or child is started, since they inherit it.
        core = plan.settings.exporter_corebinding
        self._unpinned = why_not_on(core, "exporter_corebinding")
        if core is not None and not self._unpinned:
            os.sched_setaffinity(0, {core})
        self._uplink = Uplink(node)
        logging.getLogger().addHandler(self._uplink)
        self._clock = job_clock(plan.sent_ms)
        self._beside_supervisor = node == plan.supervisor_node
        tasks = scheduler.tasks(job, plan.root[0] if self._beside_supervisor else None)
        tasks.ours.update([plan.supervisor[0]] if self._beside_supervisor else [])
        context = Context(plan.settings, node, job, scheduler.node_environ(), clock=self._clock, tasks=tasks)
        self._collector = Collector(context, job.interval_seconds, plan.flush_seconds, logging.warning)
        self._collector.gap_reason = self._gap_reason
        self._folder, self._writer_id = JobFolder(Path(plan.folder)), new_writer_id()
        self._packer = Packer(self._writer_id)
        self._segment = SegmentWriter(self._folder.journal, node, self._writer_id)
        self._journal = JournalWriter(self._segment, self._uplink.send_block)
        self._writing = threading.Lock()  # posted kernels come from the server's threads
        self._service: Service | None = None
        self._kernels: KernelRecorder | None = None
        self._sender: Sender | None = None
        self._profiler: Profiler | None = None
        self._parent, self._alive_at, self._resumed_ms = os.getppid(), uptime() + ALIVE_SECONDS, 0
        self._warned_ms = 0
        self._replaced = False
        self._ending = Ending(plan, scheduler, node, self._folder, self._clock)

    def run(self) -> None:
        plan, collector, limit = self._plan, self._collector, MemoryLimit.find()
        self._limit, self._shortage = limit, why_lean(limit)
        self._headroom = Headroom(limit) if limit and not self._shortage else None
        if not self._shortage:
            from omnistat_lite.collector.service import Service  # with it comes Flask, which holds 11 MiB

            host = self._scheduler.supervisor_address() or plan.supervisor_host
            self._service = Service(plan, collector, None if self._beside_supervisor else host)
        # A process that reads GPUs leaves no room for these in the 40 MiB that a small limit allows us.
        self._no_room = self._shortage if collector.reads_gpus else None
        if plan.settings.stacks != "off" and not self._no_room:
            importlib.import_module("omnistat_lite.profiling.profiler")  # now, so that no sample waits for it
        self._lock = take_lock(plan.recording_key, self._node)
        collector.recorder.event(UPTIME, self._clock.at_ms(now := uptime()), now)
        collector.prepare(self._own_sources, plan.collector_tag(self._node))
        if collector.inbox:
            collector.inbox.take_kernels = lambda batch: self._kernel_recorder().take_batch(batch)
        collector.sampler.watch(self._signals, self._take_signals)
        collector.sampler.watch(0, self._take_input)
        failure = None
        try:
            collector.run(self._begin, self._after_round)
        except Exception as error:
            failure = describe(error)
            raise
        finally:
            self._finish(failure)

    def _own_sources(self) -> Iterator[Source]:
        context, usage, inbox = self._collector.context, self._collector.usage, self._collector.inbox
        if self._headroom:
            yield self._headroom
        if usage and inbox and context.settings.files != "off" and self._has_room_for("files"):
            from omnistat_lite.file_io.source import Files

            try:
                yield Files(
                    context,
                    usage.tree,
                    self._folder.profiles,
                    self._uplink.send_block,
                    lambda: inbox.phase_edge_at,
                )
            except RuntimeError as error:  # the job may have used up its threads
                context.note(Files.name, describe(error))

    def _has_room_for(self, source: str) -> bool:
        if self._no_room:
            self._collector.context.note(source, f"{self._no_room}, of which reading the GPUs takes our part")
        return not self._no_room

    def _begin(self) -> None:
        service, unpinned = self._service, self._unpinned and f"{self._unpinned} on {self._node}"
        if service:
            service.start(self._kernel_recorder() if self._plan.settings.enable_kernel_trace else None)
        self._flush()
        if self._shortage:
            self._uplink.send(messages.Yielded(self._shortage))
        target, warning = (service.target, service.warning) if service else (None, None)
        self._uplink.send(messages.Ready(os.getpid(), target, warning or unpinned))
        if self._plan.settings.external_victoria and service:
            from omnistat_lite.collector.sender import Sender

            self._sender = Sender(self._plan.settings, self._plan.job, self._segment.path)
        self._sample_stacks()
        gc.freeze()  # what has been loaded stays, and need not be searched again

    def _sample_stacks(self) -> None:
        if self._plan.settings.stacks != "off" and self._has_room_for("stacks"):
            try:
                self._start_profiler()
            except Exception as error:  # stacks are not worth the node's samples
                self._collector.context.note("stacks", describe(error))

    def _start_profiler(self) -> None:
        from omnistat_lite.profiling.profiler import Profiler
        from omnistat_lite.profiling.store import ProfileStore

        collector, labels = self._collector, {"instance": self._node, "jobid": self._plan.job.id}
        store = ProfileStore(
            self._folder, labels, self._clock, self._plan.flush_seconds, self._uplink.send_block
        )
        if collector.usage and collector.life:
            room = self._limit.headroom if self._limit else lambda: math.inf
            tree, spins = collector.usage.tree, collector.life.spins
            self._profiler = Profiler(collector.context, tree, spins, store, self._memory_shortage, room)

    def _kernel_recorder(self) -> KernelRecorder:
        """The node's recorder of kernels, which is loaded and made when it is first needed."""
        if not self._kernels:
            from omnistat_lite.collector.kernel_recorder import KernelRecorder

            self._kernels = KernelRecorder(
                self._collector, self._folder, self._write, self._uplink.send_block
            )
            self._kernels.hurried = self._ending.under_way
        return self._kernels

    def _memory_shortage(self) -> str | None:
        return self._shortage or (self._headroom.shortage if self._headroom else None)

    def _after_round(self) -> float:
        collector, now = self._collector, uptime()
        flush_at = collector.recorder.unsaved_since + collector.sampler.flush_seconds + _LATE_BATCH_SECONDS
        if collector.has_new_batch() or now >= flush_at:
            self._flush()
            flush_at = now + 2
        else:
            with self._writing:
                self._journal.tend()
        if self._kernels:
            self._kernels.tend()
        if now >= self._alive_at:
            self._alive_at = now + ALIVE_SECONDS - 0.1
            self._uplink.send(messages.Alive())
        if self._headroom and self._headroom.shortage and self._service:
            self._service.stop()
            self._service = None
            self._uplink.send(messages.Yielded(self._headroom.shortage))
        if self._ending.is_survived(now):
            self._carry_on()
        # Without its parent, the scheduler's daemon is gone and cannot end us any more.
        if os.getppid() != self._parent or self._ending.job_is_over(now, collector.usage):
            collector.stop()
        return min(flush_at - now, 0.5 if self._ending.under_way else 2)

    def _carry_on(self) -> None:
        """Sample as before, since the job has outlived a signal that might have ended it."""
        self._ending.forget()
        self._collector.sampler.flush_seconds = self._plan.flush_seconds
        if self._kernels:
            self._kernels.hurried = False
        self._sample_stacks()

    def _take_input(self) -> None:
        data, usage = os.read(0, 4096), self._collector.usage
        if not data:
            self._collector.stop()
        elif END_TASKS in data and usage:
            since = (self._plan.job.launched_ms - self._clock.offset_ms) / 1000
            for task in usage.tree.step_processes(since):
                with contextlib.suppress(OSError):
                    os.kill(task.stat.pid, signal.SIGTERM)

    def _take_signals(self) -> None:
        for number in os.read(self._signals, 256):
            if number == signal.SIGINT:
                self._replaced = True
                self._collector.stop()
                continue
            ending = number in ENDING_SIGNALS and self._ending.take_signal(number)
            if ending:
                if self._kernels:
                    self._kernels.hurried = True
                if self._profiler:  # a KILL may come, and the last stacks tell where the job hung
                    self._profiler.stop()
            self._uplink.send(messages.Signalled(number))
            if number == signal.SIGCONT:
                self._resumed_ms = self._clock.now_ms()
            elif number == signal.SIGTSTP:  # SLURM warns of a suspension
                self._warned_ms = self._clock.now_ms()
            elif number in NOTICES:
                self._flush()
                self._collector.save_now(ending)

    def _gap_reason(self, missed_from_ms: int) -> str | None:
        # The signal that ends a suspension goes through the watchdog's thread, and so comes a moment late.
        if (
            self._resumed_ms < missed_from_ms < self._clock.now_ms() - 200
            and select.select([self._signals], [], [], 0.02)[0]
        ):
            self._take_signals()
        if self._replaced:  # its successor has resumed it, only so that it saves what it has
            return messages.HUNG
        if self._resumed_ms < missed_from_ms:
            return BUSY
        warned, self._warned_ms = self._warned_ms, 0
        if not warned:  # only the supervisor can tell whether more than this process was stopped
            self._uplink.send(messages.Resumed(missed_from_ms))
        return metrics.SUSPENDED if warned else None

    def _flush(self) -> None:
        self._write(self._collector.recorder.take())

    def _write(self, blocks: list[list[Table]]) -> None:
        for tables in blocks:
            with self._writing:
                block = self._packer.pack(self._collector.tags.labels(), tables)
                self._journal.put(block)
                if (service := self._service) and self._plan.scraped:
                    service.backlog.add(block)

    def _finish(self, failure: str | None) -> None:
        collector, unsent = self._collector, None
        if self._profiler:
            self._profiler.stop()
        if self._kernels:
            self._kernels.finish(collector.sampler.last_ms)
        self._flush()
        self._journal.close()
        if self._profiler:
            self._profiler.join(2)  # its last stacks have yet to be named
        if self._plan.settings.external_victoria:
            unsent = self._sender.close() if self._sender else self._shortage
        with contextlib.suppress(OSError):
            within(1, collector.close)
        oom_kills = collector.usage.oom_kills if collector.usage else None
        self._uplink.send(messages.Stopped(unsent, oom_kills, failure))
        self._ending.finish()
        self._uplink.drain(2)


def main() -> None:
    set_name("omnistat-node")
    os.chdir("/")  # the job's own folder may be on a file system that stalls
    signals = signal_pipe(*NOTICES, signal.SIGTSTP, signal.SIGCONT)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    _NodeCollector(Plan.decode(os.environ.pop(PLAN_VARIABLE)), signals).run()
    os._exit(0)  # threads may be stuck in a source
