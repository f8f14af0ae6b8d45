"""The interface that every source has.

A source module offers `discover(context) -> list[Source]`. It returns nothing where there is nothing to
measure, and raises `Unavailable` where there is something that it cannot read.
"""

from __future__ import annotations

import math
import select
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Clock

Row = Sequence[Optional[float]]  # a value for each of a source's series; None: it could not be read
Reading = dict[str, float]  # by series


class Unavailable(OmnistatError):
    """The error that a source cannot be read.

    The message is the reason that the report gives, so it should not vary from read to read.
    """


class Source:
    """One thing that can fail on its own. Its calls never overlap, but may come from different threads."""

    name: str
    series: tuple[str, ...] = ()
    period = 0.0  # seconds; it is read no more often, apart from the first and last sample
    at_phases = False  # a total that is read seldom is also read where a long phase ends
    is_total = False  # its row is one running total, whose growth must match the time between its samples
    slow = False  # one that is known to block is read in a thread of its own
    longest_read = 0.0  # seconds that such a read may rightly take
    # `tend` is called at this time since boot, and whenever one of these descriptors can be read.
    tend_at = math.inf
    wakers: select.epoll | None = None

    def read(self) -> Row:
        return ()

    def row_of(self, reading: Reading) -> Row:
        """The row of a reading, for a source whose series come and go."""
        self.series = tuple(reading)
        return list(reading.values())

    def tend(self) -> None:
        """Do what cannot wait for the next sample."""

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
    tasks: Tasks = field(default_factory=Tasks)
    # note(source, reason) tells the report, once, of a figure that is missing from a working source.
    note: Callable[[str, str], None] = lambda source, reason: None
    # event(series, time_ms, value) records one sample apart from the clock's.
    event: Callable[[str, int, float], None] = lambda series, time_ms, value: None

    @property
    def allocation(self) -> Allocation:
        return self.job.nodes.get(self.node, Allocation()) if self.job else Allocation()
