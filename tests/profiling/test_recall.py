"""What is remembered of a thread that can no longer be sampled."""

import os
import subprocess
from types import SimpleNamespace

from omnistat_lite.journal.profile import MPI, UNKNOWN, Frame
from omnistat_lite.profiling.callers import Trace
from omnistat_lite.profiling.native import HERTZ, Observation, Plan
from omnistat_lite.profiling.recall import Recall, Sighting
from omnistat_lite.profiling.threads import Times


def test_a_rank_that_is_observed_as_it_ends_keeps_its_last_stacks_once():
    recall = Recall()
    recall.in_user_mode = {Trace((Frame("MPI_Finalize"),), MPI): 1}
    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        task = f"/proc/{child.pid}/task/{child.pid}"
        account = SimpleNamespace(task=task, tid=child.pid, booked=Times(), booked_at=0, cores=1)
        thread = Observation(SimpleNamespace(mpi=True, runs_python=False), account, None, Plan(HERTZ), None)
    assert not thread.was_sampled
    for expected in (MPI, UNKNOWN):
        Sighting(thread, None, in_mpi_program=True).update(recall, Recall(), hides_waits=True)
        assert [trace.state for trace in recall.in_user_mode] == [expected]
