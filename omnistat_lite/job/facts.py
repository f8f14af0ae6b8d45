"""What is known of a job without measuring anything. `rms` fills it in; `job.json` stores it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from omnistat_lite.config.settings import Settings
from omnistat_lite.process import is_alive, pid_space

MAX_TEXT_CHARACTERS = 4096
END_OF_TIME_MS = 4 * 10**12  # newer servers take any time past 2**32 seconds for milliseconds
_TIMES = (0, 2**42)  # up to the year 2109
_RANGES = {
    "launched_ms": _TIMES,
    "start_ms": _TIMES,
    "end_ms": _TIMES,
    "signal_ms": _TIMES,
    "interval_seconds": (0.01, 3600),
    "cores": (0, 2**32),
    "memory_bytes": (0, 2**64),
}


@dataclass
class Allocation:
    """What a job holds on one node. None means that the scheduler did not say."""

    cores: int | None = None
    memory_bytes: int | None = None
    gpus: list[str] | None = None  # node-wide indices, or UUIDs
    gpu_share: str | None = None  # such as "shard:2", where other jobs may use those GPUs too


@dataclass
class Component:
    """How a job asked for its nodes. A heterogeneous job has several."""

    nodes: list[str] = field(default_factory=list)  # listed only if there are several components
    tasks_per_node: int | None = None
    flags: dict[str, str] = field(default_factory=dict)  # those that advice must be written in, with values


@dataclass
class Step:
    """One `srun` or `flux run`, as the scheduler remembers it."""

    id: str
    name: str
    start_ms: int
    end_ms: int | None  # None while it runs
    nodes: list[str]


@dataclass
class Job:
    """The facts of one job: its id, its allocation, its times and its state."""

    id: str
    user: str
    scheduler: str
    nodes: dict[str, Allocation]
    name: str | None = None
    partition: str | None = None
    batch: bool = True
    time_limit_seconds: float | None = None
    deadline_ms: int | None = None  # when that limit runs out, where the scheduler is not asked at the end
    # A process whose environment holds all of these belongs to the job. "{node}" is the node's name.
    process_marks: dict[str, str] = field(default_factory=dict)
    # Of the groups that a collector lies in, the job's is its "step", "above-step", or "named" by its id.
    cgroup: str | None = None
    step_variable: str | None = None  # in a process's environment, the id of its step
    aliases: list[str] = field(default_factory=list)  # other ids that users know it by
    # These tell it from other jobs with its id. None means that the scheduler did not say.
    cluster: str | None = None
    restarts: int | None = None
    allocation: str | None = None  # differs for each time that the job is granted its nodes
    # Set where each node starts its own monitoring, to what they all have in common.
    shared_by: str | None = None
    tasks_per_node: int | None = None  # that the job asked for
    components: list[Component] = field(default_factory=list)

    # Of a recording that --name has made a task of its own
    named: bool = False
    parent_id: str | None = None  # the scheduler's id, where an earlier task has taken that
    own_processes_only: bool = False  # and not all that runs in the allocation
    visible_gpus: dict[str, str] = field(default_factory=dict)  # the variables that give it fewer GPUs
    shares_allocation: bool = False  # another task ran at the same time

    # Filled in by the supervisor
    program: str | None = None
    working_folder: str | None = None
    version: str | None = None  # ours
    system: str | None = None
    co2_grams_per_kwh: float | None = None
    price_per_kwh: float | None = None
    currency: str | None = None
    interval_seconds: float = 1.0
    script_ms: int = 0  # when the script or shell around us began
    launched_ms: int = 0  # no sample is older
    start_ms: int = 0
    end_ms: int | None = None
    state: str = "running"  # then "finished" or "interrupted"; "unknown" if only samples are left
    interruption: str | None = None
    exit_code: int | None = None
    signal: str | None = None  # the first that told the job to end
    signal_ms: int | None = None
    ending: str | None = None  # as `job.ending` has them
    failed_nodes: list[str] = field(default_factory=list)  # if that is "node-failure", and they are known
    stalled_seconds: float | None = None  # given if we ended it, as --stop-on asked
    notes: list[str] = field(default_factory=list)
    recorded_by: str = "omnistat-lite"  # or "omnistat", which measures only whole nodes
    supervisor: tuple[str, int, float] | None = None  # its pid space, pid and start, to see if it lives
    # Where the supervisor would make a fallback folder
    supervisor_host: str | None = None
    temporary_folders: list[str] = field(default_factory=list)
    continues: str | None = None  # in a fallback folder, the job's folder that has the earlier samples

    @property
    def whole_nodes_only(self) -> bool:
        return self.recorded_by == "omnistat"

    @property
    def limit_ms(self) -> int | None:
        """When the time limit runs out."""
        if self.deadline_ms or not self.time_limit_seconds:
            return self.deadline_ms
        return self.began_ms + round(1000 * self.time_limit_seconds)

    @property
    def began_ms(self) -> int:
        """When the time limit began to run, as near as is known."""
        return self.script_ms or self.launched_ms or self.start_ms

    @property
    def scheduler_id(self) -> str:
        return self.parent_id or self.id

    def allocation_on(self, node: str) -> Allocation:
        """What counts as its own there. Tasks that run at once share the GPUs, unless each chose some."""
        allocation = self.nodes[node]
        if self.visible_gpus:
            return replace(allocation, gpus=None)
        return (
            replace(allocation, gpu_share="tasks")
            if self.shares_allocation and allocation.gpus
            else allocation
        )

    def adopt(self, settings: Settings) -> None:
        """Take on what the site has configured about itself."""
        self.system = settings.system_name or self.system
        for name in ("co2_grams_per_kwh", "price_per_kwh", "currency"):
            if getattr(settings, name) is not None:
                setattr(self, name, getattr(settings, name))

    def supervisor_alive(self) -> bool | None:
        """Whether the job's supervisor lives, or None where it ran on another machine."""
        if not self.supervisor or self.supervisor[0] != pid_space():
            return None
        return is_alive(*self.supervisor[1:])

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Job:
        """The job that a record describes.

        The record may be a stranger's, so all is checked. Keys that a later release added are passed over.
        """
        values = _checked(cls, data)
        nodes = {
            node: Allocation(**_checked(Allocation, allocation))
            for node, allocation in values["nodes"].items()
        }
        components = [Component(**_checked(Component, each)) for each in values.get("components", ())]
        return cls(**{**values, "nodes": nodes, "components": components})


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= 2**64  # which NaN is not


def _are_texts(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


# By the annotation's own text, since Python 3.9 cannot evaluate `int | None`.
_FITS: dict[str, Callable[[Any], bool]] = {
    "str": lambda value: isinstance(value, str),
    "bool": lambda value: isinstance(value, bool),
    "int": lambda value: isinstance(value, int) and _is_number(value),
    "float": _is_number,
    "list[str]": lambda value: isinstance(value, list) and _are_texts(value),
    "dict[str, str]": lambda value: isinstance(value, dict) and _are_texts(value.values()),
    "dict[str, Allocation]": lambda value: (
        isinstance(value, dict) and all(isinstance(allocation, dict) for allocation in value.values())
    ),
    "list[Component]": lambda value: (
        isinstance(value, list) and all(isinstance(each, dict) for each in value)
    ),
    "tuple[str, int, float]": lambda value: (
        isinstance(value, (list, tuple))
        and len(value) == 3
        and all(_FITS[kind](part) for kind, part in zip(("str", "int", "float"), value))
    ),
}


def _checked(record: type[Job | Allocation | Component], data: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for each in fields(record):
        if each.name not in data:
            continue
        value, (kind, optional, _) = data[each.name], str(each.type).partition(" | None")
        if value is not None or not optional:
            if kind in _FITS and not _FITS[kind](value):
                raise ValueError(f"{each.name} is not a usable {kind}")
            if (limits := _RANGES.get(each.name)) and not limits[0] <= value <= limits[1]:
                raise ValueError(f"{each.name} is not between {limits[0]} and {limits[1]}")
        values[each.name] = value[:MAX_TEXT_CHARACTERS] if isinstance(value, str) else value
    return values
