"""Tells from one observation of its threads whether a rank got on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from omnistat_lite.journal.profile import COMPUTE, GPU, MPI, OMITTED, Frame
from omnistat_lite.profiling import states
from omnistat_lite.profiling.native import Observation
from omnistat_lite.profiling.recall import Recall
from omnistat_lite.profiling.states import Place

_RESTING, _NAPPING = 0.02, 0.25  # of the time
_BUSY_IO_BYTES = 1e6  # a second


def places_in(
    addresses: Mapping[int, int], symbols: Mapping[int, Frame], in_mpi_program: bool
) -> Counter[Place]:
    seen: Counter[Place] = Counter()
    for address, count in addresses.items():
        seen[states.running_state(symbols[address], in_mpi_program), symbols[address]] += count
    return seen


def is_resting(thread: Observation) -> bool:
    return thread.window.times.running + thread.window.times.queued < _RESTING * thread.window.seconds


def naps_in_mpi(thread: Observation, recall: Recall) -> bool:
    """Tells whether it sleeps between its polls inside one call, as in Open MPI's MPI_Finalize.

    Such a thread is mostly in the kernel, and so gives few samples. Its timer often fires together with ours,
    so that no glance finds it asleep. Until one does, the samples beside its naps tell where it takes them.
    """
    # A nap that ends while we read its stack shows no caller.
    waits = [each for each in recall.waits if "sleep" not in each.call or each.frames[-2:-1] != (OMITTED,)]
    waits = waits or [each for mix in recall.parts.values() for each in mix if "sleep" in each.call]
    places = {(each.state, "sleep" in each.call, each.frames) for each in waits}
    slept = bool(thread.glances) or thread.window.blocked > _NAPPING * thread.window.seconds
    return slept and [place[:2] for place in places] == [(MPI, True)]


def saw_work(thread: Observation, seen: Counter[Place], naps: bool) -> bool:
    if naps:
        return COMPUTE in states.by_state(seen)
    return bool(seen) and states.does_work(seen, thread.window.times.sure_kernel_share)


def stands_still(thread: Observation, seen: Counter[Place], recall: Recall) -> bool | None:
    """Returns None for a thread that hardly got a core, and so has shown nothing."""
    waits, naps = list(recall.waits) if thread.glances else [], naps_in_mpi(thread, recall)
    moved_bytes = thread.moved.read + thread.moved.written
    is_busy = saw_work(thread, seen, naps) or moved_bytes > _BUSY_IO_BYTES * thread.window.seconds
    if naps:
        return not is_busy
    if is_resting(thread):
        return not thread.gap.times.slices + thread.window.times.slices
    if not seen and thread.window.times.running <= 0.2:
        return None
    in_mpi = states.by_state(seen).keys() & {COMPUTE, MPI, GPU} == {MPI}
    return in_mpi and not is_busy and all(each.state == MPI for each in waits)
