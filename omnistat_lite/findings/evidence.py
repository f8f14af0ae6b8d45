"""What the rules look at: a few sums for each node and GPU, whatever the job's length.

"Steady" time is all but the start-up, the last moments and the stalls. NaN stands for what was not measured.
"""

from __future__ import annotations

import enum
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import nan
from typing import TYPE_CHECKING, NamedTuple

from omnistat_lite import rms
from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, GpuUsage, NodeUsage, ProcessUsage, Summary, Team
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.analysis.traces import Runs
from omnistat_lite.analysis.uncounted import nodes_short_of_cpu_time
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings.code import Code
from omnistat_lite.findings.growth import Growth
from omnistat_lite.findings.life import Life, Stretch
from omnistat_lite.findings.pauses import Pause
from omnistat_lite.findings.rhythm import Serial, Write
from omnistat_lite.logs.kinds import GPU_MEMORY
from omnistat_lite.rms.base import Scheduler

if TYPE_CHECKING:
    from omnistat_lite.findings.found import Found

PART_OF_THE_JOB = "this report covers a part of the job"
SHARED = "it shared its allocation with other tasks"
EXPLAINED = "another finding explains it"
CROWDED = 1.25  # processes or threads to a core
_LEAST_TRACED_SECONDS = 1.0
_AWAKE_CORES = 0.2
_ROOMY = 0.75  # of a GPU's memory


class NotChecked(Exception):
    """A rule could not be checked. The message says why."""


class NotApplicable(NotChecked):
    """A rule has nothing to check in this job."""


class Loss(NamedTuple):
    """Time that one GPU wasted, and what it drew meanwhile."""

    seconds: float = 0
    joules: float = 0

    def plus(self, other: Loss) -> Loss:
        return Loss(self.seconds + other.seconds, self.joules + other.joules)


class Kernels(NamedTuple):
    """Means over the steady time in which a GPU was busy."""

    seconds: float = 0
    busy: float = nan
    clock_mhz: float = nan
    measured_seconds: float = 0  # in which GPM told of its units
    percent: Mapping[str, float] = {}  # each unit's activity while a kernel ran


class Traced(NamedTuple):
    """What a trace shows of one GPU, in seconds. Long rests, such as those of a start-up, are left out."""

    seconds: float
    gaps: float  # of under 0.2 ms, between one kernel or copy and the next
    communicating: float  # and not computing
    copying: float  # to or from the host, and doing nothing else
    in_collectives: float  # whatever else it did
    kernels: Runs  # the computing ones
    top_kernel: tuple[str, Runs] | None
    top_copy: tuple[str, Runs] | None


class Cause(enum.Enum):
    """Why a node's GPUs waited."""

    WRITING = enum.auto()
    SATURATED = enum.auto()
    HEAVY_IO = enum.auto()
    SLOW_STORAGE = enum.auto()
    FEW_LOADERS = enum.auto()
    UNKNOWN = enum.auto()


class Starvation(NamedTuple):
    """What a node did while its GPUs waited."""

    cause: Cause
    cores: float
    runnable: float
    read_rate: float
    write_rate: float


@dataclass(eq=False)
class GpuEvidence:
    """What the rules know of one GPU."""

    usage: GpuUsage
    node: NodeEvidence = field(repr=False)
    ours: bool
    telling: bool  # it is ours, and its utilisation tells of its work
    heard_seconds: float = 0
    blind_seconds: float = 0  # in which its node was heard, and its utilisation was not
    unused: Loss | None = None
    growth: Growth | None = None
    last_memory_bytes: float = nan  # the most in its last moments
    full_share: float = 0  # of the time, in which its memory was full
    writing: Loss = field(default_factory=Loss)  # while one rank of its node wrote
    # Of the steady time
    seconds: float = 0
    idle: Loss = field(default_factory=Loss)  # all that was not busy
    resting: Loss = field(default_factory=Loss)  # the part of that in deep dips
    starved: Loss = field(default_factory=Loss)  # the part in dips that the host explains
    copying: Loss = field(default_factory=Loss)
    copy_rate: float = nan  # NaN: its PCIe traffic is unknown
    spinning: Loss = field(default_factory=Loss)  # it looked busy, and did nothing
    spinning_lately: float = 0  # seconds, without a break up to the last sample
    empty: Loss = field(default_factory=Loss)  # it was busy, and its SMs were not
    kernels: Kernels = field(default_factory=Kernels)
    traced: Traced | None = None

    @property
    def busy(self) -> float:
        """The mean utilisation."""
        return 100 * (1 - self.idle.seconds / self.seconds)

    def loss_of(self, seconds: float) -> Loss:
        return Loss(seconds, seconds * self.usage.power_watts.mean if self.usage.power_watts else 0)

    def traced_loss(self, share: float) -> Loss:
        """The loss of this share of the time that was both traced and steady."""
        return self.loss_of(share * min(self.traced.seconds if self.traced else 0, self.seconds))


def traces_of(gpus: Iterable[GpuEvidence]) -> dict[GpuEvidence, Traced]:
    return {gpu: gpu.traced for gpu in gpus if gpu.traced and gpu.traced.seconds >= _LEAST_TRACED_SECONDS}


@dataclass(eq=False)
class NodeEvidence:
    """What the rules know of one node."""

    usage: NodeUsage
    cores: float  # physical ones, of those granted
    gpus: list[GpuEvidence] = field(default_factory=list)
    unseen_gpus: bool = False  # it has GPUs whose work cannot be told, or not told from others'
    runs_python: bool = False
    heard: tuple[float, float] = (0, 0)  # from and until, in seconds into the job
    cpu_heard_seconds: float = 0
    memory_heard_seconds: float = 0
    mean_cpu: float = nan  # cores busy, in all its time
    idle: bool = False  # it did next to nothing in all its time
    pauses: list[Pause] = field(default_factory=list)
    growth: Growth | None = None
    starvation: Starvation | None = None
    writes: list[Write] = field(default_factory=list)
    takes_turns: bool = False  # its GPUs do
    processes: list[ProcessUsage] = field(default_factory=list)
    ranks: int = 0  # distinct ones among its listed processes
    code: Code = field(default_factory=Code)
    time_ms: Callable[[float], float] = float  # the time at so many seconds into the job
    # Of the steady time
    seconds: float = 0
    cpu: float = nan  # cores busy
    usual_cpu: float = nan  # what three quarters of the samples stay under
    high_cpu: float = nan  # and nineteen in twenty
    beyond_one_core: float = 0  # the CPU time that it got from its other cores
    serial: Serial = field(default_factory=Serial)
    runnable: float = nan
    crowded_share: float = nan  # of the time, in which its processes were bound to too few cores
    crowd: tuple[float, float] = (nan, nan)  # those processes, and those cores
    core_wait: float = nan  # the share of the time in which a thread needed a core, and had none

    @property
    def working_gpus(self) -> list[GpuEvidence]:
        return [gpu for gpu in self.gpus if gpu.telling and gpu.heard_seconds and not gpu.unused]

    def with_waits(self, busy_cores: float) -> float:
        """The cores that would have been busy in place of these, had no thread waited for one."""
        return busy_cores / max(1 - self.core_wait, 0.01) if self.core_wait > 0 else busy_cores

    def as_granted(self, physical_cores: float) -> float:
        """These physical cores in the scheduler's own unit, which may be hardware threads."""
        return physical_cores * (self.usage.cpu_cores_allocated or 0) / self.cores


class Standstill(NamedTuple):
    """The longest time in which every node's ranks stood still."""

    shared: Stretch
    own: dict[NodeEvidence, Stretch]  # each node's stretch around it
    goes_on: bool


@dataclass
class Evidence:
    """All that the rules look at, and what earlier rules have found."""

    summary: Summary
    limits: Thresholds
    nodes: list[NodeEvidence]
    life: Life
    whole: bool  # not narrowed to a step or phase
    earlier_seconds: float = 0  # for which a running job had run before the stretch that is judged
    timeline: Timeline = field(default_factory=lambda: Timeline(0, []))
    component: int | None = None  # of a heterogeneous job, if these are only its nodes
    found: dict[str, Found] = field(default_factory=dict)  # by the names of the rules so far
    explained: set[NodeEvidence | GpuEvidence] = field(default_factory=set)  # their low use, by those

    @functools.cached_property
    def gpus(self) -> list[GpuEvidence]:
        """The job's own GPUs."""
        return [gpu for node in self.nodes for gpu in node.gpus if gpu.ours]

    @functools.cached_property
    def scheduler(self) -> Scheduler:
        return rms.recorded_as(self.summary.job.scheduler)

    @functools.cached_property
    def cpu_only(self) -> bool:
        return not self.gpus and not any(node.unseen_gpus for node in self.nodes)

    @functools.cached_property
    def needed_seconds(self) -> float:
        """The shortest time that may be judged, which is the span of `min_samples` samples."""
        return max((self.limits.min_samples - 1) * self.summary.job.interval_seconds - 1e-6, 1e-9)

    @functools.cached_property
    def standstill(self) -> Standstill | None:
        nodes = [node for node in self.nodes if node.code.has_ranks]
        unseen = any(node.ranks and not node.code.has_ranks for node in self.nodes)
        if unseen or not nodes or not any(rank.mpi_percent for rank in self.summary.ranks):
            return None
        overlaps: list[tuple[Stretch, dict[NodeEvidence, Stretch]]] = [((0, math.inf), {})]
        for node in nodes:
            overlaps = [
                ((max(start, own[0]), min(end, own[1])), {**parts, node: own})
                for (start, end), parts in overlaps
                for own in node.code.standstills
                if max(start, own[0]) < min(end, own[1])
            ]
        if not overlaps:
            return None
        shared, parts = max(overlaps, key=lambda each: each[0][1] - each[0][0])
        interval = self.summary.job.interval_seconds
        return Standstill(shared, parts, all(end >= n.heard[1] - interval for n, (_, end) in parts.items()))

    @functools.cached_property
    def _teams(self) -> dict[str, list[Team]]:
        teams = defaultdict(list)
        for team in self.summary.teams:
            teams[team.node].append(team)
        return teams

    def teams_on(self, node: NodeEvidence) -> list[Team]:
        """The threads of the processes that worked side by side for most of the node's time."""
        teams = self._teams[node.usage.node]
        return [
            team
            for team in teams
            if team.seconds > node.usage.seconds / 2
            and team.running + team.queued >= _AWAKE_CORES * team.seconds
        ]

    def slower_on(self, node: NodeEvidence, cores: float) -> float:
        """How many times as long the job may take on fewer physical cores.

        Between two samples, all its threads may work at once and then only one, as in Amdahl's law.
        """
        threads = sum(team.threads for team in self.teams_on(node))
        peak = node.usage.cpu_cores.max if node.usage.cpu_cores else 0
        width = min(max(threads, node.ranks, peak), node.cores)
        if width <= max(cores, 1):
            return 1
        parallel_seconds = node.beyond_one_core / (width - 1)
        return 1 + parallel_seconds * (width / cores - 1) / self.summary.job.run_seconds

    @functools.cached_property
    def has_room_on_gpus(self) -> bool:
        """Whether a larger batch would fit on every GPU."""
        cause, usages = self.summary.job.cause, [gpu.usage for gpu in self.gpus]
        return not (cause and cause.kind == GPU_MEMORY) and all(
            each.memory_bytes and each.memory_bytes.max <= _ROOMY * (each.memory_total_bytes or 0)
            for each in usages
        )

    def waits_for_cores(self, node: NodeEvidence) -> bool:
        # A mostly sleeping process may wait for most of the little that it runs.
        return 100 * node.core_wait * min(node.cpu / _AWAKE_CORES, 1) >= self.limits.contention_percent

    def ending(self) -> str:
        if not self.whole:
            raise NotApplicable(PART_OF_THE_JOB)
        if (ending := self.summary.job.ending) is None:
            raise NotChecked("it is still running")
        if ending == "unknown":
            raise NotChecked("that was not recorded")
        return ending

    def need_own_figures(self) -> None:
        if self.summary.job.whole_nodes_only:
            raise NotChecked("Omnistat does not record a job's own CPU, memory or requests")

    def need_all_cpu_time(self) -> None:
        if nodes_short_of_cpu_time(self.summary):
            raise NotChecked("part of the job's CPU time could not be counted")

    def our_gpus(self) -> list[GpuEvidence]:
        if self.cpu_only:
            raise NotApplicable("the job has no GPUs")
        if not self.gpus:
            raise NotChecked("its GPUs could not be read, or not told from other jobs'")
        return self.gpus

    def heard_gpus(self) -> list[GpuEvidence]:
        telling = [gpu for gpu in self.our_gpus() if gpu.telling]
        if not telling:
            raise NotChecked("the GPUs' utilisation is missing, or leaves out their video work")
        if not (heard := [gpu for gpu in telling if gpu.heard_seconds >= self.needed_seconds]):
            raise NotChecked(TOO_FEW_SAMPLES)
        return heard

    def steady_gpus(self, *, unexplained: bool = True) -> list[GpuEvidence]:
        """The GPUs that worked for long enough to be judged."""
        heard = [gpu for gpu in self.heard_gpus() if not gpu.unused]
        left = [gpu for gpu in heard if not (unexplained and gpu in self.explained)]
        if not (steady := [gpu for gpu in left if gpu.seconds > self.needed_seconds / 2]):
            raise self._none_steady(any_left=bool(left))
        return steady

    def heard_nodes(self) -> list[NodeEvidence]:
        self.need_own_figures()
        if not (heard := [node for node in self.nodes if node.cpu_heard_seconds >= self.needed_seconds]):
            raise NotChecked(TOO_FEW_SAMPLES)
        return heard

    def steady_nodes(self) -> list[NodeEvidence]:
        left = [node for node in self.heard_nodes() if node not in self.explained]
        if not (steady := [node for node in left if node.seconds > self.needed_seconds / 2]):
            raise self._none_steady(any_left=bool(left))
        return steady

    def cpu_nodes(self) -> list[NodeEvidence]:
        """The nodes whose use of their cores is the measure of the job."""
        if not self.cpu_only:
            raise NotApplicable("a job with GPUs is judged by those")
        if not any(node.cores > 0 for node in self.heard_nodes()):
            raise NotChecked(SHARED if self.summary.job.shares_allocation else "no scheduler granted cores")
        return [node for node in self.steady_nodes() if node.cores > 0]

    def _none_steady(self, any_left: bool) -> NotChecked:
        if any_left and not self.found.keys() & {"stall", "idle-start"}:
            return NotChecked(TOO_FEW_SAMPLES)
        if not any_left and not self.explained:
            return NotChecked("the GPUs had not begun to work")
        return NotApplicable(EXPLAINED)
