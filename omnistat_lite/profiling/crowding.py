"""How long a thread's work waits for a core, for threads whose own account cannot tell.

One that yields its core while it spins waits far longer there than in its work, and Linux counts both as one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from omnistat_lite.journal.profile import MPI, THREAD
from omnistat_lite.profiling.bookkeeper import memo_of
from omnistat_lite.profiling.native import Observation
from omnistat_lite.profiling.recall import Recall
from omnistat_lite.profiling.targets import Target

_BUSY = 0.05  # of the time


def crowding_of(observed: Sequence[Observation], targets: Sequence[Target]) -> dict[int, float]:
    """For each observed thread, the seconds that each second of its work waits.

    That is the larger of two estimates that both err low.
    """
    everyone = [
        (tid, recall.cores, target.ledger.accounts[tid].cores * _competing_share(recall))
        for target in targets
        for tid, recall in memo_of(target).recalls.items()
        if recall.cores and tid in target.ledger.accounts
    ]
    crowding = {}
    for thread in observed:
        windows = [each.window for each in observed if each.cores & thread.cores]
        busy = [each.times for each in windows if each.times.running > _BUSY * each.seconds > 0]
        least_seen = min((times.queued / times.running for times in busy), default=math.inf)
        loads = {tid: load for tid, cores, load in everyone if not cores & ~thread.cores}
        fair = fair_wait(loads.get(thread.account.tid, 0), list(loads.values()), bin(thread.cores).count("1"))
        crowding[thread.account.tid] = max(least_seen, fair)
    return crowding


def _competing_share(recall: Recall) -> float:
    """The share of a thread's running time in which it keeps others from a core."""
    spins = sum(share for trace, share in recall.in_user_mode.items() if trace.state in (MPI, THREAD))
    return 1 - spins if recall.yielding else 1


def fair_wait(own: float, loads: Sequence[float], cores: int) -> float:
    """The wait for each second of `own` work, if all the loads begin together and share the cores evenly.

    `loads` includes its own. A short piece of work waits the most, since all the others are still there.
    """
    waited = done = 0.0
    for place, load in enumerate(sorted(min(each, own) for each in loads)):
        waited += (load - done) * max((len(loads) - place) / cores - 1, 0)
        done = load
    return waited / own if own > 0 else 0
