"""Decides whose waiting is the job's. Where something works, what merely waits beside it takes no blame."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

from omnistat_lite.journal.profile import BESIDE, BLOCKED, IDLE, Who

_WORKING_CORES = 0.5
_ALIKE = 0.25  # of the busiest one's CPU time


class Suspect(Protocol):
    """A process, as far as its blame goes."""

    stance: str  # the account to which its sleep goes

    @property
    def who(self) -> Who: ...

    @property
    def busy_cores(self) -> float: ...

    @property
    def cpu_seconds(self) -> float: ...

    def waits_for_child(self) -> bool: ...


def assign_stances(processes: Iterable[Suspect]) -> None:
    """Judges each rank by itself, since all of them hold cores, and workers apart from whom they work for."""
    groups: dict[tuple[int | None, bool], list[Suspect]] = defaultdict(list)
    for process in processes:
        process.stance, who = IDLE, process.who
        groups[who.rank, who.worker].append(process)
    cores = {key: sum(each.busy_cores for each in group) for key, group in groups.items()}
    has_ranks = any(rank is not None for rank, _ in groups)
    for (rank, worker), group in groups.items():
        if rank is None and has_ranks and cores[rank, worker] < _WORKING_CORES:
            continue  # they are launchers
        theirs = cores.get((rank, not worker), 0)
        stance = BESIDE if theirs >= max(_WORKING_CORES, cores[rank, worker]) else BLOCKED
        for process in _principals(group):
            process.stance = stance


def _principals(group: Sequence[Suspect]) -> list[Suspect]:
    """Returns the busy copies of the program that works, or where none does, those that have done most."""
    programs: dict[str, list[Suspect]] = defaultdict(list)
    for process in group:
        programs[process.who.program].append(process)
    copies = max(programs.values(), key=lambda copies: sum(each.busy_cores for each in copies))
    if sum(each.busy_cores for each in copies) < _WORKING_CORES:
        copies = [each for each in group if not each.waits_for_child()]
    most = max((each.cpu_seconds for each in copies), default=0)
    return [each for each in copies if each.cpu_seconds >= _ALIKE * most or each.busy_cores >= _WORKING_CORES]
