"""Finds which stacks and kernels a job's folder has lost, for which node and stretch.

That comes before any node is summed, since one node's losses decide whether the rules may see the others'.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from omnistat_lite import metrics
from omnistat_lite.analysis.attempts import Attempt
from omnistat_lite.analysis.phases import merged
from omnistat_lite.analysis.profile import kernel_tables
from omnistat_lite.analysis.summary import Missing, Summary
from omnistat_lite.analysis.units import counted, show
from omnistat_lite.analysis.window import Window
from omnistat_lite.journal.losses import Chain, Loss
from omnistat_lite.journal.profile import ProfileReader, Rows
from omnistat_lite.store.reader import SampleReader, Selector

STACKS, KERNELS = "stacks", "kernels"
_TOLERATED = 0.02  # of the time: a share is then off by less than its sampling makes it
_IN_FLIGHT_MS = 120_000  # NFS may take so long to show a running job's blocks to another host
_MOST_STRETCHES = 3
_NOTE = (
    "Some {kind} of {nodes} were lost, since the job's folder is damaged or incomplete. "
    "The figures that come from {kind} cover only the rest{findings}."
)

Span = tuple[int, int]


@dataclass
class Lost(Missing):
    """A source whose record a node has lost in part."""


def has_lost(summary: Summary, kind: str) -> bool:
    return any(isinstance(each, Lost) and each.source == kind for each in summary.unavailable)


class LostProfiles:
    """The stretches of the report's time for which each node has lost one kind of profile."""

    def __init__(
        self, kind: str, losses: dict[str, list[Loss]], attempts: Sequence[Attempt], window: Window
    ) -> None:
        self._kind, self._window, self._start_ms = kind, window, int(window.spans.starts[0])
        self.nodes: dict[str, list[Span]] = {}
        for node, own in losses.items():
            spans = [span for each in attempts if node in each.job.nodes for span in _within(each, own)]
            if spans := [span for span in spans if self._share([span]) > 0]:
                self.nodes[node] = merged(sorted(spans))
        everywhere = len({node for each in attempts for node in each.job.nodes})
        self._much = sum(map(self._share, self.nodes.values())) > _TOLERATED * everywhere

    def _share(self, spans: list[Span]) -> float:
        window = self._window
        return (
            sum(float(window.elapsed(end) - window.elapsed(start)) for start, end in spans) / window.seconds
        )

    def can_be_judged(self, node: str) -> bool:
        """Tells whether the rules may see a node's rows. They take what they are given for the whole job."""
        return not self._much and self._share(self.nodes.get(node, [])) <= _TOLERATED

    def tell(self, summary: Summary) -> None:
        if not self.nodes:
            return
        for node, spans in self.nodes.items():
            summary.unavailable.append(Lost(node, self._kind, f"they were lost {self._stretches(spans)}"))
        first, *others = self.nodes
        nodes = f"{first} and {counted(len(others), 'other node')}" if others else first
        findings = "" if all(map(self.can_be_judged, self.nodes)) else ", and no finding rests on them"
        summary.notes.append(_NOTE.format(kind=self._kind, nodes=nodes, findings=findings))

    def _stretches(self, spans: list[Span]) -> str:
        texts = [
            "from {} to {}".format(*(show(max(at - self._start_ms, 0) / 1000, "seconds") for at in span))
            for span in spans[:_MOST_STRETCHES]
        ]
        more = len(spans) - len(texts)
        return f"{' and '.join(texts)} into the job" + (f", and {counted(more, 'more time')}" if more else "")


def _within(attempt: Attempt, losses: list[Loss]) -> Iterator[Span]:
    for since_ms, until_ms in losses:
        known_ms = since_ms or until_ms
        if known_ms and not attempt.bounds[0] <= known_ms < attempt.bounds[1]:
            continue
        start, end = max(since_ms or 0, attempt.job.start_ms), until_ms or attempt.end_ms
        if attempt.job.state != "running" or end < attempt.end_ms - _IN_FLIGHT_MS:
            yield start, min(end, attempt.end_ms)


def find_losses(
    reader: SampleReader, profiles: ProfileReader | None, attempts: Sequence[Attempt], window: Window
) -> tuple[LostProfiles, LostProfiles]:
    """Returns the losses of stacks, and those of kernels."""
    stacks: dict[str, list[Loss]] = {}
    kernels: dict[str, list[Loss]] = {}
    if isinstance(profiles, ProfileReader) and profiles.reads_all:
        indexed = _indexed_runs(reader, attempts[-1].job.id)
        for node in dict.fromkeys(node for each in attempts for node in each.job.nodes):
            stacks[node] = profiles.lost_stacks(node)
            kernels[node] = lost_kernels(profiles, node, indexed.get(metrics.clean_label(node), {}))
    return LostProfiles(STACKS, stacks, attempts, window), LostProfiles(KERNELS, kernels, attempts, window)


def lost_kernels(profiles: ProfileReader, node: str, indexed: Mapping[str, tuple[float, Loss]]) -> list[Loss]:
    """Returns a node's losses. `indexed` has each trace's runs and stretch, as far as the index knows."""
    runs: Counter[str] = Counter()
    chains: dict[str, Chain] = {}

    def count(rows: Rows, chain: Chain) -> None:
        for table in kernel_tables(node, [rows]):
            kernels = table.only(table.where(lambda stack: stack.is_kernel))
            for trace, (samples,) in kernels.sums_by(lambda gpu, _: gpu.trace, kernels.samples).items():
                runs[trace] += round(samples)
                chains[trace] = chain

    losses = [loss for chain in profiles.kernel_chains(node, count).values() for loss in chain.losses()]
    for trace, (total, stretch) in indexed.items():
        if runs[trace] >= total:
            continue
        if trace in chains:
            losses += chains[trace].shortfall(stretch)
        elif profiles.keeps_kernels_as_rows:
            losses.append(stretch)
    return losses


def _indexed_runs(reader: SampleReader, job_id: str) -> dict[str, dict[str, tuple[float, Loss]]]:
    """Returns, by node and trace, how many kernels the index has counted, and from when until when."""
    counts: Counter[tuple[str, str]] = Counter()
    spans: dict[tuple[str, str], Span] = {}
    for labels, times, values in reader.read(Selector(job_id, [metrics.KERNEL_COUNT])):
        key = labels.get("instance", ""), labels.get("trace", "")
        counts[key] += int(values[-1])
        first, last = int(times[0]), int(times[values.argmax()])
        before = spans.get(key, (first, last))
        spans[key] = min(before[0], first), max(before[1], last)
    found: dict[str, dict[str, tuple[float, Loss]]] = {}
    for (node, trace), (first, last) in spans.items():
        # A trace whose clock could not be matched has one sample, at its end.
        found.setdefault(node, {})[trace] = counts[node, trace], Loss(first if first < last else None, last)
    return found
