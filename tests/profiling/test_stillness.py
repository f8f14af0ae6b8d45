"""Ranks on a crowded node, with the figures that were seen of Open MPI 4.1 in a deadlock there."""

from collections import Counter
from types import SimpleNamespace

import pytest

from omnistat_lite.journal.profile import COMPUTE, MPI, OMITTED, SLEEP, Frame
from omnistat_lite.profiling.callers import Trace
from omnistat_lite.profiling.native import Moved, Period
from omnistat_lite.profiling.recall import Recall
from omnistat_lite.profiling.states import COPYING, POLLING
from omnistat_lite.profiling.stillness import stands_still
from omnistat_lite.profiling.threads import Times

NAP, MAIN = Frame("clock_nanosleep", "libc.so.6"), Frame("main", "ranks.c", 32)
IN_FINALIZE = Trace((MAIN, Frame("MPI_Finalize", "libmpi.so.40")), MPI, NAP.function)
IN_OWN_CODE = Trace((MAIN, NAP), SLEEP, NAP.function)
NO_CALLER = Trace((OMITTED, NAP), SLEEP, NAP.function)


def observed(times, glances=0):
    return SimpleNamespace(
        window=Period(1, times), gap=Period(0, Times()), moved=Moved(), glances=[0] * glances
    )


@pytest.mark.parametrize(
    ("slices", "system", "still"), [(3156, 0.05, True), (100, 0.05, False), (20_000, 0.2, False)]
)
def test_switches_between_threads_are_not_taken_for_copying_in_the_kernel(slices, system, still):
    thread = observed(Times(0.5, 0.5, slices, 0.5 - system, system))
    seen = Counter({(MPI, Frame("opal_progress", "libopen-pal.so.40")): 225})
    assert stands_still(thread, seen, Recall()) is still


@pytest.mark.parametrize(
    ("waits", "beside_naps", "other_sample", "still"),
    [
        ([IN_FINALIZE, NO_CALLER], [], COPYING, True),
        ([], [IN_FINALIZE], COPYING, True),
        ([], [IN_FINALIZE], COMPUTE, False),
        ([NO_CALLER], [], COPYING, False),
        ([IN_OWN_CODE], [IN_FINALIZE], COPYING, False),
    ],
)
def test_a_rank_naps_in_mpi_if_every_known_caller_says_so(waits, beside_naps, other_sample, still):
    recall = Recall()
    recall.waits, recall.parts = (
        dict.fromkeys(waits, 1),
        {(None, NAP.function): dict.fromkeys(beside_naps, 1)},
    )
    seen = Counter({(POLLING, NAP): 1, (other_sample, Frame("")): 1})
    assert stands_still(observed(Times(0.07, 0.48, 2364, 0.06, 0.01), len(waits)), seen, recall) is still
