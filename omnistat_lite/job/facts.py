"""What is known of a job without measuring anything. `rms` fills it in; `job.json` stores it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from omnistat_lite.config.settings import Settings
from omnistat_lite.process import is_alive, pid_space


@dataclass
class Allocation:
    """What a job holds on one node. None means that the scheduler did not say."""

    cores: int | None = None
    memory_bytes: int | None = None
    gpus: list[str] | None = None  # node-wide indices, or UUIDs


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
    id: str
    user: str
    scheduler: str
    nodes: dict[str, Allocation]
    name: str | None = None
    partition: str | None = None
    batch: bool = True
    time_limit_seconds: float | None = None
    # A process whose environment holds all of these belongs to the job. "{node}" is the node's name.
    process_marks: dict[str, str] = field(default_factory=dict)
    # Of the groups that a collector lies in, the job's is its "step", "above-step", or "named" by its id.
    cgroup: str | None = None
    step_variable: str | None = None  # in a process's environment, the id of its step
    aliases: list[str] = field(default_factory=list)  # other ids that users know it by
    # Set where each node starts its own monitoring, to what they all have in common.
    shared_by: str | None = None

    # Filled in by the launcher
    system: str | None = None
    co2_grams_per_kwh: float | None = None
    price_per_kwh: float | None = None
    currency: str | None = None
    interval_seconds: float = 1.0
    launched_ms: int = 0  # no sample is older
    start_ms: int = 0
    end_ms: int | None = None
    state: str = "running"  # then "finished" or "interrupted"
    interruption: str | None = None
    exit_code: int | None = None
    notes: list[str] = field(default_factory=list)
    supervisor: tuple[str, int, float] | None = None  # its pid space, pid and start, to see if it lives

    def adopt(self, settings: Settings) -> None:
        """Take on what the site has configured about itself."""
        self.system = settings.system_name or self.system
        for name in ("co2_grams_per_kwh", "price_per_kwh", "currency"):
            if getattr(settings, name) is not None:
                setattr(self, name, getattr(settings, name))

    def supervisor_alive(self) -> bool | None:
        """None where it ran on another machine."""
        if not self.supervisor or self.supervisor[0] != pid_space():
            return None
        return is_alive(*self.supervisor[1:])

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Job:
        """Keys that a later release added are passed over."""

        def known(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key in kind.__dataclass_fields__}

        nodes = {node: Allocation(**known(Allocation, held)) for node, held in data["nodes"].items()}
        return cls(**{**known(cls, data), "nodes": nodes})
