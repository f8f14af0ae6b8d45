"""What a source is.

A source module offers `discover(context) -> list[Source]`. It returns nothing where there is nothing to
measure, and raises `Unavailable` where there is something that it cannot read.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.process import Clock

Reading = dict[str, float]  # by series; what could not be read is left out


class Unavailable(OmnistatError):
    """The message is the reason that the report gives, so it should not vary from read to read."""


class Source:
    """One thing that can fail on its own. Its reads never overlap, but may come from different threads."""

    name: str
    period = 0.0  # seconds; a costly source is read no more often, apart from the first and last sample
    slow = False  # a source that is known to block gets a thread to itself from the start
    instant = False  # one that the kernel answers from memory, waiting for nothing, needs no other thread

    def read(self) -> Reading:
        raise NotImplementedError

    def close(self) -> None:
        """End whatever processes the source started."""


@dataclass
class Context:
    """All that a source may know of its surroundings."""

    settings: Settings = field(default_factory=Settings)
    node: str = "localhost"
    job: Job | None = None  # None: the collector serves the whole node
    environ: Mapping[str, str] = field(default_factory=dict)
    proc: Path = Path("/proc")
    sys: Path = Path("/sys")
    dev: Path = Path("/dev")
    clock: Clock = field(default_factory=Clock)
    # Where known: the process that the job's others here descend from, and our own supervisor.
    root_pid: int | None = None
    launcher_pid: int | None = None
    # note(source, reason) tells the report, once, of a figure that is missing from a working source.
    note: Callable[[str, str], None] = lambda source, reason: None
    # event(series, time_ms, value) records one sample apart from the clock's.
    event: Callable[[str, int, float], None] = lambda series, time_ms, value: None

    @property
    def allocation(self) -> Allocation:
        return self.job.nodes.get(self.node, Allocation()) if self.job else Allocation()
