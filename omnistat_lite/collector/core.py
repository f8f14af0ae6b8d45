"""One node's sources, read on the clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from omnistat_lite import __version__, metrics
from omnistat_lite.collector.recorder import Recorder
from omnistat_lite.collector.sampler import Sampler, discover
from omnistat_lite.collector.vendor import VendorProcess
from omnistat_lite.life.source import Life
from omnistat_lite.process import uptime
from omnistat_lite.sources import external
from omnistat_lite.sources.annotations import Annotations
from omnistat_lite.sources.base import Context, Row, Source
from omnistat_lite.sources.gpu import VENDORS
from omnistat_lite.sources.host import congestion, energy, fabric, file_servers, network, slingshot, system
from omnistat_lite.sources.inbox import Inbox
from omnistat_lite.sources.tags import JobTags
from omnistat_lite.sources.usage import source as usage

SOURCES = (
    ("job", usage.discover),
    ("host-cpu", system.discover_cpu),
    ("host-memory", system.discover_memory),
    ("host-disks", system.discover_disks),
    ("network", network.discover),
    ("fabric", fabric.discover),
    ("congestion", congestion.discover),
    ("slingshot", slingshot.discover),
    ("energy", energy.discover),
    ("file-servers", file_servers.discover),
    ("external", external.discover),
)
BUSY = "the node was too busy to sample on time"
VENDOR_START_SECONDS = 5.0
_LONG_PHASE_SECONDS, _BRIEF_PHASE_SECONDS = 8.0, 1.0


class Heartbeat(Source):
    """A source that gives one sample at every tick, by which coverage is counted."""

    name = "clock"

    def __init__(self, context: Context, interval: float, flush_seconds: float) -> None:
        labels = {
            "version": __version__,
            "mode": "user" if context.job else "system",
            "schema": metrics.SCHEMA,
        }
        times = {
            "interval_secs": f"{interval:g}",
            "push_interval_secs": f"{flush_seconds:g}" if flush_seconds else "",
        }
        self.series = (metrics.HEARTBEAT.series(**labels, **times),)

    def read(self) -> Row:
        return (1,)


class Collector:
    """One node's sources, with the sampler that reads them and the recorder that takes their rows."""

    def __init__(
        self,
        context: Context,
        interval: float,
        flush_seconds: float = 0,
        log: Callable[[str], None] = lambda text: None,
        tags: type[JobTags] = JobTags,
    ) -> None:
        self.recorder = recorder = Recorder(context.clock, interval, log)
        self.context = context = replace(context, note=recorder.note, event=recorder.event)
        self.tags = tags(context)
        self.gap_reason: Callable[[int], str | None] = lambda missed_from_ms: BUSY
        self._interval, self._flush_seconds = interval, flush_seconds
        self._vendors = [
            VendorProcess(vendor, context, interval, flush_seconds, recorder)
            for vendor in VENDORS
            if vendor.suspected(context)
        ]
        self._taken_ms, self._phase_edge_at = 0, -math.inf

    @property
    def reads_gpus(self) -> bool:
        return bool(self._vendors)

    def prepare(self, more: Callable[[], Iterable[Source]] = tuple, tag: str = "") -> None:
        """Find the sources, while the vendors' libraries load. `tag` goes into the inbox's address.

        `more` makes further sources, which may need the job's usage.
        """
        context = self.context
        self._await_vendors(VENDOR_START_SECONDS)
        sources = discover(SOURCES, context)
        self.usage = next((each for each in sources if isinstance(each, usage.JobUsage)), None)
        self.inbox = Inbox(context, self.usage.tree, tag) if self.usage else None
        self.life = Life(context, self.usage.tree, self._interval) if self.usage else None
        sources += filter(None, (self.inbox, self.life, self.tags))
        if context.settings.enable_annotations:
            sources.append(Annotations(context, self.tags, self.inbox))
        sources = [Heartbeat(context, self._interval, self._flush_seconds), *sources, *more(), *self._vendors]
        self.sampler = Sampler(sources, self.recorder, context.clock, self._interval, self._flush_seconds)

    def run(self, began: Callable[[], None], after_round: Callable[[], float]) -> None:
        """Sample until `stop`. `began` is called once the first sample is whole."""
        sampler, waiting = self.sampler, [began]

        def tend() -> float:
            if waiting:
                self._await_vendors(1)
                waiting.pop()()
            self._note_missed_ticks()
            if self.inbox and self.inbox.phase_edge_at > self._phase_edge_at:
                if self.inbox.phase_edge_at > self._phase_edge_at + _LONG_PHASE_SECONDS:
                    self._order("phase", self.context.clock.now_ms())
                if self.inbox.phase_edge_at > self._phase_edge_at + _BRIEF_PHASE_SECONDS:
                    due = [source for source in sampler.sources if source.at_phases]
                    sampler.read_out_of_turn(due, self.context.clock.now_ms(), ends_batch=False)
                self._phase_edge_at = self.inbox.phase_edge_at
            return after_round()

        sampler.sample_edge()
        self._order("begin", sampler.last_ms)
        self.recorder.event(metrics.COLLECTOR_STARTED.name, sampler.last_ms)
        sampler.run(tend)
        self._note_missed_ticks()
        if self.inbox:
            self.inbox.flush()
        self.recorder.event(metrics.COLLECTOR_STOPPED.name, sampler.last_ms)
        self._await_vendors(1)
        for vendor in self._vendors:
            vendor.close()

    def stop(self) -> None:
        if self.usage:
            self.usage.tree.most = None
        self.sampler.stop()
        self._order("stop", self.sampler.last_ms)

    def save_now(self, ending: bool) -> None:
        """End the batch. Once the job is `ending`, a KILL may come: so read all, and keep batches short."""
        if self.inbox:
            self.inbox.flush()
        self.sampler.read_out_of_turn(self.sampler.sources[1:] if ending else [], self.context.clock.now_ms())
        if ending:
            self.sampler.flush_seconds = 0.05
        self._order("hurry" if ending else "flush", self.sampler.last_ms)

    def has_new_batch(self) -> bool:
        """Whether the vendors' children have sent their part of a new batch. It is true once for each."""
        batch_ms = self.sampler.batch_ms
        if batch_ms == self._taken_ms or any(vendor.owes(batch_ms) for vendor in self._vendors):
            return False
        self._taken_ms = batch_ms
        return True

    def close(self) -> None:
        for source in self.sampler.sources:
            source.close()

    def _order(self, word: str, time_ms: int) -> None:
        for vendor in self._vendors:
            vendor.order(word, time_ms)

    def _await_vendors(self, seconds: float) -> None:
        deadline = uptime() + seconds
        for vendor in self._vendors:
            vendor.wait(deadline)

    def _note_missed_ticks(self) -> None:
        if missed_from_ms := self.sampler.missed_from_ms:
            self.sampler.missed_from_ms = None
            if reason := self.gap_reason(missed_from_ms):
                self.recorder.event(metrics.GAP.series(reason=reason), missed_from_ms)
