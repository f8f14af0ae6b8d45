"""Adds up CPU time and I/O over processes that come and go, counting everything once.

When a process is reaped, the kernel adds its totals to its reaper's. That is how processes that were
never seen are counted. The part that was seen is a debt, which the reaper's growth pays off first.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from omnistat_lite.sources.usage.table import Process, Role

_Totals = tuple[float, ...]  # CPU seconds, and then a process's `io`
NOTHING: _Totals = (0,) * 7
_ROUNDING = 0.1  # seconds
_HALF_A_TICK = 0.005  # seconds that the kernel rounds off a total, which adds up over many steps
_DEBT_SECONDS = 0.5  # one that stays unpaid for longer never will be: nobody waited for that child


@dataclass
class _Account:
    """What has been counted of one process and its children."""

    own_cpu: float = 0
    inherited: _Totals = NOTHING  # the totals that grow when a child is reaped
    debt: _Totals = NOTHING
    debt_since: float = 0
    childrens_cpu: float = 0  # what its ended children were seen to use
    unread_cpu: float = 0  # what they may have used since, until its totals have grown to tell


def _add(a: _Totals, b: _Totals) -> _Totals:
    return tuple(map(operator.add, a, b))


def _beyond(a: _Totals, b: _Totals) -> _Totals:
    return tuple([x - y if x > y else 0 for x, y in zip(a, b)])


def _could_use(process: Process, now: float) -> float:
    """The CPU time that it may have used since it was last read.

    One that wanted a core may have got one, but not one so brief that it is likelier to have just ended.
    """
    seconds = now - process.read_at
    wanted_a_core = process.stat.state == "R" and process.stat.cpu_seconds > seconds
    return seconds * max(process.recent_cores, 1 if wanted_a_core else 0)


def _rank_of(process: Process, ended_children: Iterable[Process]) -> int | None:
    """A daemon moves no bytes of its own, so those that it gains are its ended tasks' last."""
    ranks = {child.rank for child in ended_children}
    return ranks.pop() if process.role is Role.DAEMON and len(ranks) == 1 else process.rank


class Accounts:
    """The running totals of CPU time and I/O over all the job's processes."""

    def __init__(self) -> None:
        self.job: _Totals = NOTHING
        self.tool_cpu = 0.0
        self.misses_children = (
            False  # a parent does not wait for its children, so the kernel drops their totals
        )
        self.lost_step_cpu = 0.0  # about what tasks used after they were last read, which no reaper told
        self.step_cpu: dict[str, float] = defaultdict(float)
        self.by_rank: dict[int | None, _Totals] = {}  # as in a process's `io`
        self._accounts: dict[Process, _Account] = defaultdict(_Account)
        self._debtors: set[Process] = set()

    def post(
        self, running: dict[int, Process], changed: list[Process], ended: list[Process], now: float
    ) -> dict[Process, float]:
        """Returns the CPU time that each ended process used after it was last read, as its reaper tells."""
        for parent in self._debtors:  # it has been read again since its children ended
            account = self._accounts[parent]
            if parent.role is Role.JOB and parent.read_at > account.debt_since:
                self.misses_children |= parent.stat.children_cpu_seconds + _ROUNDING < account.childrens_cpu
        exited_children = self._charge_reapers(running, ended, now) if ended else {}
        unseen_cpu = dict.fromkeys(ended, 0.0)
        for process in changed:
            account = self._accounts[process]
            inherited = (process.stat.children_cpu_seconds, *process.io)
            own, growth = (
                max(process.stat.cpu_seconds - account.own_cpu, 0),
                _beyond(inherited, account.inherited),
            )
            account.own_cpu, account.inherited = process.stat.cpu_seconds, inherited
            if growth[0]:
                account.unread_cpu = 0
            if process in self._debtors:
                growth, account.debt = _beyond(growth, account.debt), _beyond(account.debt, growth)
            # Siblings that were never seen are in the growth too, so none gets much more than it could use.
            children = exited_children.get(process)
            if children and (most := sum(_could_use(child, now) for child in children)):
                for child in children:
                    unseen_cpu[child] = _could_use(child, now) * min(growth[0] / most, 1.25)

            if process.role in (Role.TOOL, Role.RUN):
                self.tool_cpu += own + (growth[0] if process.role is Role.TOOL else 0)
            if process.role is not Role.TOOL:
                used = (growth[0] + own, *growth[1:]) if process.role is Role.JOB else growth
                self.job = _add(self.job, used)
                if any(used[1:]):
                    rank = _rank_of(process, children or ())
                    self.by_rank[rank] = _add(self.by_rank.get(rank, NOTHING), used[1:])
                if process.step is not None:
                    self.step_cpu[process.step] += used[0]
        for process in [
            each for each in self._debtors if each.read_at > self._accounts[each].debt_since + _DEBT_SECONDS
        ]:
            self._debtors.remove(process)
            self._accounts[process].debt = NOTHING
        return unseen_cpu

    def _charge_reapers(
        self, running: dict[int, Process], ended: list[Process], now: float
    ) -> dict[Process, list[Process]]:
        """Returns the ended processes by their reaper, which is the nearest ancestor that still runs."""
        exited_children = defaultdict(list)
        parents = {process.stat.pid: process.stat.parent for process in ended}
        for process in ended:
            account, pid = self._accounts.pop(process, _Account()), process.stat.parent
            self._debtors.discard(process)
            for _ in parents:
                if pid not in parents:
                    break
                pid = parents[pid]
            unread_cpu = account.unread_cpu
            if process.role is Role.JOB and process.stat.state != "Z":
                unread_cpu += _could_use(process, now)
            if reaper := running.get(pid):
                seen = _add(_add(account.inherited, account.debt), (account.own_cpu, *NOTHING[1:]))
                owing = self._accounts[reaper]
                owing.debt, owing.debt_since = _add(owing.debt, seen), now
                if pid == process.stat.parent:
                    owing.childrens_cpu += account.own_cpu
                owing.unread_cpu += unread_cpu
                self._debtors.add(reaper)
                exited_children[reaper].append(process)
            elif process.step is not None:
                self.lost_step_cpu += unread_cpu + _HALF_A_TICK
        return exited_children
