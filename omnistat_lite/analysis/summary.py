"""The summary that every report format draws. What was not measured is None."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from omnistat_lite.analysis.finding import Check, Finding
from omnistat_lite.analysis.io_summary import FileServer, FileUsage, Io
from omnistat_lite.analysis.publishing import INTERNAL, published
from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.units import gpu_name, rate_words, show
from omnistat_lite.job.facts import Component
from omnistat_lite.journal.profile import Frame
from omnistat_lite.logs.record import Cause, Record
from omnistat_lite.metrics import UNCOUNTED_MEMORY

FORMAT = 1
SEVERITIES = ("critical", "warning", "info")  # worst first
NODE_FAILED = "the node failed"  # a gap's reason
TOO_FEW_SAMPLES = "too few samples"  # as the reason for which a rule was skipped


@dataclass
class Stat:
    """The mean and extremes of one figure."""

    mean: float  # weighted by time, over the time that has samples
    max: float
    min: float | None = None


@dataclass
class JobFacts:
    """What the report says of the job itself: who ran it, when, and how it ended."""

    id: str
    name: str | None
    user: str
    scheduler: str  # "local" where there is none
    start: datetime
    end: datetime
    seconds: float
    interval_seconds: float
    exit_code: int | None
    state: str  # "running", "finished" or "interrupted"
    interruption: str | None = None  # why, in words
    partition: str | None = None
    system: str | None = None
    time_limit_seconds: float | None = None
    aliases: list[str] = field(default_factory=list)  # such as an array task's 17_3
    recorded_by: str = "omnistat-lite"  # or "omnistat"
    ending: str | None = None  # such as "completed" or "time-limit"; None while it runs
    cause: Cause | None = None
    failed_nodes: list[str] = field(
        default_factory=list
    )  # those that are known, if a node's failure ended it
    # Of the last attempt's time limit
    used_seconds: float = field(default=0, metadata=INTERNAL)
    seconds_to_limit: float | None = field(default=None, metadata=INTERNAL)
    suspended_seconds: float = field(default=0, metadata=INTERNAL)
    stalled_seconds: float | None = field(default=None, metadata=INTERNAL)
    narrowed: bool = field(default=False, metadata=INTERNAL)  # the report covers one step or phase
    # As in `Job`
    named: bool = field(default=False, metadata=INTERNAL)
    shares_allocation: bool = field(default=False, metadata=INTERNAL)
    tasks_per_node: int | None = field(default=None, metadata=INTERNAL)
    components: list[Component] = field(default_factory=list, metadata=INTERNAL)
    program: str | None = field(default=None, metadata=INTERNAL)
    working_folder: str | None = field(default=None, metadata=INTERNAL)
    version: str | None = field(default=None, metadata=INTERNAL)

    @property
    def run_seconds(self) -> float:
        return self.seconds - self.suspended_seconds

    @property
    def whole_nodes_only(self) -> bool:
        """Whether only whole nodes were measured, with all their GPUs, and no share of the job's."""
        return self.recorded_by == "omnistat"


@dataclass
class AttemptFacts:
    """One recording of the job: it has several if it was requeued, or monitored more than once."""

    attempt: int
    start: datetime
    end: datetime
    seconds: float
    state: str
    exit_code: int | None
    nodes: list[str]
    failed_nodes: list[str] = field(default_factory=list)


@dataclass
class StepUsage:
    """The time and CPU time of one step."""

    id: str
    name: str
    start: datetime
    end: datetime
    seconds: float
    nodes: list[str]
    cpu_seconds: float | None
    attempt: int


@dataclass
class PhaseUsage:
    """What the job used in one round of a phase."""

    name: str
    start: datetime
    end: datetime
    seconds: float
    cpu_seconds: float | None = None
    max_memory_bytes: float | None = None  # on one node
    gpu_utilization_percent: float | None = None
    energy_joules: float | None = None  # of the GPUs
    rounds: int = 1  # more, where they came too fast to be listed
    read_bytes: float | None = None  # pipes and sockets included
    written_bytes: float | None = None
    read_operations: float | None = None
    write_operations: float | None = None
    processes_started: float | None = None  # on the whole nodes, threads included


PHASE_COUNTS = ("read_bytes", "written_bytes", "read_operations", "write_operations", "processes_started")


@dataclass
class PhaseTotal:
    """All the rounds of one phase."""

    name: str
    count: int
    seconds: float
    cpu_cores: float | None
    max_memory_bytes: float | None
    gpu_utilization_percent: float | None
    energy_joules: float | None
    counts: dict[str, float | None]  # by each of PHASE_COUNTS

    @classmethod
    def of(cls, rounds: list[PhaseUsage]) -> PhaseTotal:
        def per_second(amounts: list[tuple[float, float]]) -> float | None:
            seconds = sum(seconds for _, seconds in amounts)
            return sum(amount for amount, _ in amounts) / seconds if seconds else None

        # Rounds that hold no sample count as like those that do.
        seconds = sum(each.seconds for each in rounds)

        def total(name: str) -> float | None:
            rate = per_second([(getattr(r, name), r.seconds) for r in rounds if getattr(r, name) is not None])
            return None if rate is None else rate * seconds

        busy = [
            (r.gpu_utilization_percent, r.seconds) for r in rounds if r.gpu_utilization_percent is not None
        ]
        return cls(
            rounds[0].name,
            sum(each.rounds for each in rounds),
            seconds,
            per_second([(each.cpu_seconds, each.seconds) for each in rounds if each.cpu_seconds is not None]),
            max(
                (each.max_memory_bytes for each in rounds if each.max_memory_bytes is not None), default=None
            ),
            per_second([(percent * seconds, seconds) for percent, seconds in busy]),
            total("energy_joules"),
            {name: total(name) for name in PHASE_COUNTS},
        )


@dataclass
class Merit:
    """One figure of merit, summed up over the job."""

    name: str
    count: int  # of its finite values
    last: float | None = None  # None if that one was NaN or infinite
    mean: float | None = None  # of the values, however they are spread in time
    min: float | None = None
    max: float | None = None
    not_finite: int = 0
    not_finite_after_seconds: float | None = field(default=None, metadata=INTERNAL)


@dataclass
class Progress:
    """How far the main count in the job's output had got when it last advanced."""

    done: float
    total: float | None
    percent: float | None
    per_second: float | None
    seconds_left: float | None
    unit: str  # "steps" or "epochs"
    least_seconds_left: float | None = field(default=None, metadata=INTERNAL)  # given once the rate is steady
    age_seconds: float = field(default=0, metadata=INTERNAL)  # from that last advance to the report's end
    made: float = field(default=0, metadata=INTERNAL)  # in this run, which may have been resumed
    is_even: bool = field(default=True, metadata=INTERNAL)  # its steps are alike, unlike a workflow's
    # Some of its counts, and the seconds into the job at which they came
    counts: list[float] = field(default_factory=list, metadata=INTERNAL)
    seconds: list[float] = field(default_factory=list, metadata=INTERNAL)

    def count_words(self) -> str:
        of = f" of {show(self.total, 'count')}" if self.total else ""
        share = f" ({show(math.floor(self.percent), 'percent')})" if self.percent is not None else ""
        return f"{show(self.done, 'count')}{of} {self.unit}{share}"

    def __str__(self) -> str:
        rate = f", at {rate_words(self.per_second, self.unit)}" if self.per_second else ""
        left = f", with {show(self.seconds_left, 'seconds')} to go" if self.seconds_left else ""
        return self.count_words() + rate + left


@dataclass
class KernelUsage:
    """The runs and time of one kernel, or of one kind of copy."""

    name: str  # "other" sums those that are not listed
    count: int
    seconds: float  # added up over the GPUs
    at_least: bool = False  # more of it may be in "other", or at the edge of a phase or step


@dataclass
class GpuTimeSplit:
    """What one GPU did while it was traced. A moment counts for the first of these that applies."""

    node: str
    card: str
    seconds: float
    compute_percent: float
    communication_percent: float
    copies_percent: float
    idle_percent: float


@dataclass
class CounterRate:
    """One kind of work that AMD's hardware counters measured."""

    name: str  # such as "FP64 vector"
    unit: str  # "flop" or "bytes"
    total: float
    seconds: float | None  # in which the counted kernels ran, added up over the GPUs
    per_second: float | None
    gpus: int | None  # on which it was counted


@dataclass
class Gap:
    """A stretch in which a node has no samples, and the reason."""

    node: str
    start: datetime
    end: datetime
    reason: str


class GpuGap(Gap):
    """A gap in one GPU's samples. The node's other figures are there."""


@dataclass
class Coverage:
    """How many samples were expected and stored, and the gaps."""

    expected_samples: int
    stored_samples: int
    gaps: list[Gap]
    lost_on: list[str] = field(default_factory=list)  # the nodes of which a central server has lost samples


@dataclass
class Missing:
    """A source that could not be read on a node, and the reason."""

    node: str
    source: str
    reason: str


@dataclass
class WholeNode:
    """What can only be known for the node as a whole, other jobs and the system included."""

    cpu_cores: Stat | None = None
    logical_cores: int | None = None
    memory_used_bytes: Stat | None = None
    memory_total_bytes: float | None = None
    disk_read_bytes: float | None = None
    disk_written_bytes: float | None = None
    network_received_bytes: float | None = None
    network_sent_bytes: float | None = None
    network_errors: float | None = None
    cpu_energy_joules: float | None = None
    memory_energy_joules: float | None = None
    energy_joules: float | None = None  # all of it, the GPUs included
    physical_cores: int | None = None
    # Of its RDMA packets, the share that met congestion. It is told only where it explains a finding.
    congested_percent: float | None = field(default=None, metadata=INTERNAL)


@dataclass
class NodeUsage:
    """What the job itself used of one node."""

    node: str
    cpu_seconds: float | None = None
    cpu_cores: Stat | None = None
    cpu_cores_allocated: int | None = None
    memory_bytes: Stat | None = None
    memory_allocated_bytes: int | None = None
    read_bytes: float | None = None
    written_bytes: float | None = None
    method: str | None = None  # how the share was told apart: "processes", "cgroup" or "both"
    whole_node: WholeNode = field(default_factory=WholeNode)
    cache_bytes: Stat | None = None  # file cache, which is no part of memory_bytes
    disk_read_bytes: float | None = None  # the part of the I/O that reached a local disk
    disk_written_bytes: float | None = None
    seconds: float = 0  # for which the job held the node
    oom_kills: float | None = None  # the job's own processes killed for want of memory
    storage_read_bytes: float | None = None  # the part of the I/O that was no pipe, socket or cached file
    storage_written_bytes: float | None = None
    max_mapped_bytes: float | None = None  # of files that it had mapped, which are no part of memory_bytes
    read_operations: float | None = None
    write_operations: float | None = None
    uncounted_file_systems: list[str] = field(default_factory=list)  # for which the storage figures are None


class NarrowLink(NamedTuple):
    """A GPU's PCIe link that never used all its lanes."""

    lanes: int
    fitted_lanes: int
    replays: float | None


@dataclass
class GpuUsage:
    """One GPU's figures over the job."""

    node: str
    card: str
    vendor: str  # "amd" or "nvidia"
    model: str | None = None
    uuid: str | None = None
    utilization_percent: Stat | None = None
    memory_bytes: Stat | None = None
    memory_total_bytes: float | None = None
    power_watts: Stat | None = None
    temperature_celsius: Stat | None = None
    clock_mhz: Stat | None = None
    energy_joules: float | None = None
    energy_estimated: bool = False  # integrated from power, as the GPU has no working energy counter
    # "shared": power and energy cover its sibling dies or slices. "elsewhere": a sibling has them.
    # "apu": they cover the CPU.
    power_scope: str | None = None
    seconds: float = 0  # for which the job held it
    memory_busy_percent: Stat | None = None
    memory_clock_mhz: Stat | None = None
    power_cap_watts: float | None = None
    throttled_seconds: float | None = None
    throttled_seconds_by_reason: dict[str, float] = field(default_factory=dict)
    ecc_corrected: float | None = None  # during the job
    ecc_uncorrected: float | None = None
    pcie_bytes_per_second: Stat | None = None  # both directions
    link_received_bytes: float | None = None  # XGMI or NVLink
    link_sent_bytes: float | None = None
    occupancy_percent: Stat | None = None
    decoder_percent: Stat | None = None
    encoder_percent: Stat | None = None
    owner_known: bool = True  # False: it is shown only because nothing says whose it is
    activity_percent: dict[str, Stat] = field(default_factory=dict)  # of its SMs and their units
    spinning_seconds: float | None = None  # in which it looked busy but only waited. The findings tell that
    driver_version: str | None = field(default=None, metadata=INTERNAL)
    # These are told only where they explain a finding.
    narrow_link: NarrowLink | None = field(default=None, metadata=INTERNAL)
    faulty_blocks: list[str] = field(default_factory=list, metadata=INTERNAL)  # in which AMD counted errors

    @property
    def name(self) -> str:
        return gpu_name(self.node, self.card)

    @property
    def faulty_seconds(self) -> float | None:
        """The time for which it was slowed, other than by the power cap, which is normal at full load."""
        reasons = self.throttled_seconds_by_reason
        others = [seconds for reason, seconds in reasons.items() if reason != "power"]
        return None if self.throttled_seconds is None else max(others, default=0)


@dataclass
class ProcessUsage:
    """One process's figures over its life."""

    node: str
    pid: int
    command: str | None  # None: only the GPU's driver saw it
    cpu_seconds: float | None = None
    max_memory_bytes: float | None = None
    max_gpu_memory_bytes: float | None = None
    gpu_utilization_percent: float | None = None  # its mean, added up over the GPUs that it used
    rank: int | None = None
    script: str | None = None  # of a Python program
    # By how much its memory rose in the later half of the job
    grown_bytes: float = field(default=0, metadata=INTERNAL)
    grown_gpu_bytes: float = field(default=0, metadata=INTERNAL)


@dataclass
class TimeSplit:
    """What the job's threads did. Those that only slept beside others' work are left out."""

    phase: str | None  # None: the whole job
    samples: int
    percent: dict[str, float | None]  # by state
    instructions_per_cycle: float | None


@dataclass
class Part:
    """One of the things that a hot line called, with its share of all the time."""

    name: str
    percent: float


@dataclass
class MpiCall:
    """One call of MPI or torch.distributed from one place, with its share of the ranks' time."""

    function: str
    file: str | None
    line: int | None
    percent: float
    caller: str | None = field(default=None, metadata=INTERNAL)


@dataclass
class Efficiency:
    """The efficiencies of the POP centre of excellence. The first is the product of the other two."""

    parallel_percent: float
    load_balance_percent: float
    communication_percent: float


@dataclass
class Hotspot:
    """A line of the user's own code, in Python or compiled, or else a function of a library."""

    function: str | None
    file: str | None  # or the library
    line: int | None
    worker: bool  # the shares are of the workers' time, and otherwise of the main processes'
    percent: float
    gpu_idle_percent: float | None  # of the time in which the GPUs idled
    samples: int
    calls: str | None  # what the line had most often called
    parts: list[Part] = field(default_factory=list)  # of a line that has most of the time

    @property
    def place(self) -> str:
        return frame_text(Frame(self.function or "", self.file or "", self.line or 0))


@dataclass
class RankUsage:
    """One MPI rank's share of time in MPI, and its threads."""

    rank: int | None
    node: str
    pid: int
    mpi_percent: float | None
    samples: int
    sampled_seconds: float = field(metadata=INTERNAL)
    moments: float = field(metadata=INTERNAL)  # at which it was seen
    variance: float = field(metadata=INTERNAL)  # of its share in MPI, between those
    threads: int | None = None  # that worked
    cores: int | None = None  # on which those may run
    # Its largest shares of time outside MPI
    places: dict[Frame, float] = field(default_factory=dict, metadata=INTERNAL)


@dataclass
class Team:
    """The working threads of one process. Times are in seconds, and those of threads are added up."""

    node: str
    program: str
    rank: int | None
    is_mpi: bool
    seconds: float  # for which it lived, after MPI had started
    threads: int
    cores: int  # a bit for each hardware thread on which any of them may run
    useful: list[float]  # for each thread that works in step, its share outside MPI and waits for the others
    running: float = 0
    queued: float = 0
    held_up: float = 0  # the part of `queued` in which a thread had work to do
    waiting: float = 0  # for other threads
    in_mpi: float = 0
    uses_openmp: bool = False
    most_threads: int = 1  # also those that worked only in a part of its life
    serial: dict[Frame, float] = field(default_factory=dict)  # its work outside any parallel region
    uneven: dict[Frame, float] = field(default_factory=dict)  # by how much one thread exceeds the mean there

    @property
    def core_count(self) -> int:
        return bin(self.cores).count("1")


@dataclass
class Totals:
    """A job's figures over all the nodes and GPUs that were measured. figures.py says how each is summed."""

    cpu_seconds: float | None = None
    cpu_cores_mean: float | None = None
    cpu_cores_allocated: int | None = None
    max_memory_bytes: float | None = None  # on the node that needed most
    memory_allocated_bytes: int | None = None  # on that node
    read_bytes: float | None = None
    written_bytes: float | None = None
    gpu_utilization_percent: float | None = None
    max_gpu_memory_bytes: float | None = None  # on the GPU that needed most
    gpu_memory_total_bytes: float | None = None  # of that GPU
    gpu_energy_joules: float | None = None
    gpu_hours_held: float | None = None
    gpu_hours_used: float | None = None  # held, times utilisation, less the time in which the GPUs spun
    gpu_spinning_percent: float | None = None  # the part of the utilisation that was no work
    energy_joules: float | None = None
    energy_parts: list[str] = field(default_factory=list)  # what that adds up: "gpu", "cpu", "memory", "node"
    co2_grams: float | None = None
    cost: float | None = None
    currency: str | None = None
    storage_read_bytes: float | None = None
    storage_written_bytes: float | None = None
    read_operations: float | None = None
    write_operations: float | None = None


@dataclass
class Overhead:
    """omnistat-lite's own use, which is left out of the job's figures."""

    cpu_seconds: float  # over all nodes
    max_memory_bytes: float  # on the node where it was highest


@dataclass
class Summary:
    """All that a report says of one job."""

    job: JobFacts
    coverage: Coverage
    totals: Totals
    nodes: list[NodeUsage]
    gpus: list[GpuUsage]
    unavailable: list[Missing] = field(default_factory=list)
    overhead: Overhead | None = None
    notes: list[str] = field(default_factory=list)  # sentences that qualify the figures
    processes: list[ProcessUsage] = field(default_factory=list)
    phases: list[PhaseUsage] = field(default_factory=list)
    figures_of_merit: list[Merit] = field(default_factory=list)
    steps: list[StepUsage] = field(default_factory=list)
    attempts: list[AttemptFacts] = field(default_factory=list)
    kernels: list[KernelUsage] = field(default_factory=list)  # longest first, and then "other"
    copies: list[KernelUsage] = field(default_factory=list)  # by direction and kind of memory
    gpu_time_splits: list[GpuTimeSplit] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)  # the names of those that were counted in kernels
    counter_rates: list[CounterRate] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # failures first, and then by gain
    judged: bool = True  # False: too little could be checked to say whether the job used what it held
    why_not_judged: str | None = field(default=None, metadata=INTERNAL)
    checks: list[Check] = field(default_factory=list)
    time_split: dict[str, float | None] | None = None  # per cent of the processes' time, by state
    time_splits: list[TimeSplit] = field(default_factory=list)  # the job's, and then each phase's
    hotspots: list[Hotspot] = field(default_factory=list)
    ranks: list[RankUsage] = field(default_factory=list)
    mpi_calls: list[MpiCall] = field(default_factory=list)
    efficiency: Efficiency | None = None
    progress: Progress | None = None
    files: list[FileUsage] = field(default_factory=list)  # largest first
    folders: list[FileUsage] = field(default_factory=list)
    io: Io | None = None
    file_servers: list[FileServer] = field(default_factory=list)
    output: Record | None = field(default=None, metadata=INTERNAL)
    teams: list[Team] = field(default_factory=list, metadata=INTERNAL)
    workers_lead: bool = field(default=False, metadata=INTERNAL)  # they do most of the computing

    @property
    def uncounted_memory(self) -> str | None:
        """Why the job may need more memory than it is shown to."""
        if any(gpu.power_scope == "apu" for gpu in self.gpus):
            return "these GPUs take their memory from the host's"
        return next((each.reason for each in self.unavailable if each.source == UNCOUNTED_MEMORY), None)

    def phase_totals(self) -> list[PhaseTotal]:
        rounds: dict[str, list[PhaseUsage]] = {}
        for phase in self.phases:
            rounds.setdefault(phase.name, []).append(phase)
        return [PhaseTotal.of(each) for each in rounds.values()]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **published(self)}
