"""What the rules leave in a summary. Nothing outside `findings` knows a rule by its name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from omnistat_lite.analysis.publishing import INTERNAL


@dataclass
class Finding:
    """One thing to change, with its evidence and its waste."""

    rule: str
    severity: str  # one of SEVERITIES
    message: str  # the evidence and the waste
    advice: str  # what to change
    nodes: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)  # such as "node1 GPU 0"
    wasted_gpu_hours: float | None = None
    wasted_core_hours: float | None = None  # of physical cores
    wasted_kwh: float | None = None  # of the GPUs
    # The most that following the advice would gain in one run
    max_speedup: float | None = None
    max_saved_gpu_hours: float | None = None
    max_saved_core_hours: float | None = None
    slower: float = field(default=1, metadata=INTERNAL)  # how many times as long its request may make the job
    component: int | None = field(default=None, metadata=INTERNAL)  # of a heterogeneous job
    request: tuple[str, float] | None = field(
        default=None, metadata=INTERNAL
    )  # what to ask for, and how much
    # What it says against a figure that would otherwise reassure, by that figure's key in `Totals`
    caveats: Mapping[str, str] = field(default_factory=dict, metadata=INTERNAL)
    about_efficiency: bool = field(default=True, metadata=INTERNAL)
    slows_gpus: bool = field(default=False, metadata=INTERNAL)  # their throttling is a fault


@dataclass
class Check:
    """What came of one rule."""

    rule: str
    result: str  # "passed", "found" or "skipped"
    reason: str | None = None  # why it was skipped
    topic: str = field(default="", metadata=INTERNAL)  # what it checks, in plain words
    applies: bool = field(
        default=True, metadata=INTERNAL
    )  # False: the job has nothing of the kind, so nothing is left unchecked
    leaves_doubt: bool = field(default=False, metadata=INTERNAL)  # so the job is not called healthy
