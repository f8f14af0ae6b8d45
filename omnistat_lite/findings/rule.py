"""What a rule is: one object with its name, its page of the manual, its check and its way of warning."""

from __future__ import annotations

import abc
import enum
import inspect
import string
from typing import NamedTuple

from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found


class Caveats(NamedTuple):
    """What a finding says on each tile whose figure would otherwise reassure."""

    gpu_busy: str = ""
    gpu_memory: str = ""
    cores: str = ""
    memory: str = ""

    def by_figure(self) -> dict[str, str]:
        keys = "gpu_utilization_percent", "max_gpu_memory_bytes", "cpu_cores_mean", "max_memory_bytes"
        return {key: words for key, words in zip(keys, self) if words}


class Live(enum.Enum):
    """How a rule warns while the job runs."""

    WHILE_ONGOING = "once its result's `ongoing` has lasted for the wait"
    OVER_THE_WAIT = "also when it is found in the last wait alone"
    UNTIL_THE_END = "likewise once it has lasted for the wait, but the warning never ends"
    WHILE_FOUND = "as soon as its result is `ongoing`"
    FOR_GOOD = "as soon as its result is `ongoing`, and the warning never ends"


class Rule(abc.ABC):
    """One thing that a job can be checked for.

    A rule's docstring is its entry in docs/findings.md. It names each of its thresholds there, in braces.
    """

    name: str
    topic: str  # what the verdict calls it
    caveats = Caveats()
    about_efficiency = True
    is_grave = False  # it is about failure or wrong results, and so comes before what only wastes
    by_component = False  # each component of a heterogeneous job is judged apart
    vouches = False  # unless it could be checked, a job is not called healthy
    judges = False  # unless it could be checked, a job is not judged at all
    live = Live.WHILE_ONGOING
    shows_stacks = False  # its warning comes with each process's stack
    allows_stop = False  # --stop-on ends a job that has it, given proof that the job is dead
    outlasts_any_limit = False  # a job that has it would not finish with more time

    @abc.abstractmethod
    def check(self, seen: Evidence) -> Found | None:
        """What the rule found, or None if all is well. Where it cannot tell, it raises NotChecked."""

    @property
    def entry(self) -> str:
        return inspect.cleandoc(self.__doc__ or "")

    @property
    def thresholds(self) -> list[str]:
        """The names of the settings that say where its finding begins."""
        return [name for _, name, _, _ in string.Formatter().parse(self.entry) if name]
