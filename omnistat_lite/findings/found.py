"""A rule's result: whom it is about, what they wasted, and the sentences that say so."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistat_lite.analysis.units import counted
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NodeEvidence

_MOST_NAMES = 4


class Change(NamedTuple):
    """What to ask the scheduler for differently next time."""

    what: str  # a field of the schedulers' Request
    amount: float


class Ongoing(NamedTuple):
    """How a finding stands at the job's last sample, from which the watchdog times its warning."""

    seconds: float  # for which it has held
    is_pause: bool = False  # it can be told only from the work that came before it
    may_be_a_stage: bool = False  # such as a checkpoint, which only its length tells from a fault
    due_in: float = 0  # seconds before which it is not worth a warning
    fatal_in: float | None = None  # seconds; it is no matter if the time limit comes first


@dataclass
class Found:
    """One rule's result. It is about its `nodes`, or else about its `gpus`."""

    severity: str
    nodes: Sequence[NodeEvidence] = ()
    gpus: Mapping[GpuEvidence, Loss] = field(default_factory=dict)
    core_seconds: float = 0  # that were wasted
    explains: Sequence[NodeEvidence | GpuEvidence] = ()  # later rules say no more about their low use
    lost_seconds: float | None = None  # of the job's duration, where its waste does not tell that
    speeds_up: bool = True  # False: the advice only frees what was held
    ongoing: Ongoing | None = None
    may_be_start_up: bool = False
    is_the_ending: bool = False  # it says why the job ended, and so comes first
    slows_gpus: bool = False
    evidence: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    request: Change | None = None
    asking: str = ""  # the sentence for the request, which takes the place of its braces
    slower: float = 1  # how many times as long the job may take with that request

    @property
    def asks_for_time(self) -> bool:
        return bool(self.request and self.request.what == "minutes")

    @property
    def node_names(self) -> list[str]:
        return [node.usage.node for node in self.nodes or dict.fromkeys(gpu.node for gpu in self.gpus)]

    @property
    def gpu_names(self) -> list[str]:
        return [gpu.usage.name for gpu in self.gpus]

    @property
    def who(self) -> str:
        names, noun = (self.node_names, "node") if self.nodes else (self.gpu_names, "GPU")
        return few(names) if len(names) <= _MOST_NAMES else f"{counted(len(names), noun)} ({few(names)})"

    def say(self, evidence: str, advice: str = "") -> Found:
        self.evidence.append(evidence)
        return self.advise(advice)

    def advise(self, advice: str) -> Found:
        self.advice.append(advice)
        return self

    def ask_for(self, what: str, amount: float, sentence: str = "Or ask for {}.", slower: float = 1) -> Found:
        self.request, self.asking, self.slower = Change(what, amount), sentence, slower
        return self


def few(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def by_share(share: float, warning: float = 0.05, critical: float = 0.5) -> str:
    """The severity of wasting this share."""
    return "critical" if share >= critical else "warning" if share >= warning else "info"


def share_of_allocated(seen: Evidence, losses: Mapping[GpuEvidence, Loss]) -> float:
    return sum(loss.seconds for loss in losses.values()) / sum(gpu.usage.seconds for gpu in seen.gpus)


def share_of_steady(seen: Evidence, losses: Mapping[GpuEvidence, Loss]) -> float:
    """The share of the GPUs' steady time that was lost.

    Start-up is left out, so that a mistake weighs the same in a short trial run as in a long job.
    """
    return sum(loss.seconds for loss in losses.values()) / sum(gpu.seconds for gpu in seen.gpus)


def share_of_cores(seen: Evidence, core_seconds: float) -> float:
    allocated = sum(node.cores * node.usage.seconds for node in seen.nodes if node.cores > 0)
    return core_seconds / allocated if allocated else 0
