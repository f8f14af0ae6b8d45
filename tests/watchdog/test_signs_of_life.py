"""A job that has every mark of a hang, and one sign of life anywhere, is neither stopped nor called stalled."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.in_memory import NAN, Run
from support.replay import replay

from omnistat_lite import metrics
from omnistat_lite.journal.profile import Frame, Stack, Who

pytestmark = pytest.mark.heavy

WAIT, INTERVAL, WORK, SECONDS = 600, 20, 1000, 3000
HANGS = ("asleep", "resting GPU", "spinning GPU", "MPI")
SCANNED = ("cpu", "bytes", "process", "stopped")
MARKS = {"figure": metrics.FOM, "NaN": metrics.FOM_NOT_FINITE, "annotation": metrics.ANNOTATION}
GPU_SIGNS = {
    "power": ("watts", 270),
    "memory": ("memory_busy", 2),
    "PCIe": ("pcie", 1e8),
    "kernels": ("busy", 3),
}
DOUBTS = ("doubtful", "unseen thread", "warm GPU", "no scans", "unread GPU")
SOLVE = Stack("native", (Frame("solve", "app"),), "compute")
STUCK = Stack("native", (Frame("", "libmpi.so"),), "mpi", still=True)


def hung_job(hang, nodes=1, sign=None, on_node=0, every=INTERVAL, offset=0, samples=1):
    """It works, and then hangs. On one node, `sign` shows for so many `samples` in each `every` seconds."""
    job = Run(seconds=SECONDS, interval=INTERVAL, time_limit_seconds=86400)
    beats = (job.seconds > WORK) & ((job.seconds + offset) % every < samples * INTERVAL)

    def course(working, hung, shown=None):
        return lambda at: np.where(
            at <= WORK, working, np.where(beats & (shown is not None), shown or 0, hung)
        )

    for node in range(nodes):
        own = sign if node == on_node else None
        spinning = {"spinning GPU": 1, "MPI": 2}.get(hang, 0)
        signs = {"cpu": course(1, 0)} | ({own: course(1, 0, 1)} if own in (*SCANNED, "doubtful") else {})
        if own == "no scans":
            signs["cpu"] = course(1, NAN)
        unseen = course(0, 0, 1.5) if own == "unseen thread" else 0
        job.node(course(4, spinning)).scanned(course(0, spinning), unseen, **signs)
        if own in MARKS:
            job.events(MARKS[own], job.seconds[beats], 1, name="step")
        if "GPU" in hang or sign in (*GPU_SIGNS, "warm GPU", "unread GPU"):
            spins = hang == "spinning GPU" or own in ("power", "warm GPU")
            figures = {"busy": (95, 100 if spins else 0), "watts": (600, 120), "memory_busy": (50, 0)}
            figures["pcie"] = (2e8, 5e6)
            key, value = {**GPU_SIGNS, "warm GPU": ("watts", 220), "unread GPU": ("busy", NAN)}.get(
                own, ("", 0)
            )
            job.gpu(**{each: course(*pair, value if each == key else None) for each, pair in figures.items()})
        for rank in range(2 * node, 2 * node + 2) if hang == "MPI" else ():
            job.sampled(
                Who(100 + rank, "app", rank, mpi=True), lambda at: {SOLVE if at < WORK else STUCK: 1}, 40
            )
    return job


def events_of(job):
    return [(kind, rule) for _, kind, rule in replay(job.reader, job.job, WAIT, job.profiles)]


@pytest.mark.parametrize("hang", HANGS)
def test_without_a_sign_each_hang_is_ended(hang):
    job = hung_job(hang, nodes=2)
    assert events_of(job) == [("began", "stall"), ("stopping", "stall"), ("stopped", "stall")]
    assert "stall" in job.rules()


@st.composite
def placings(draw):
    nodes, every = draw(st.integers(1, 3)), INTERVAL * draw(st.integers(1, 15))
    offset = INTERVAL * draw(st.integers(0, 14))
    return {"nodes": nodes, "on_node": draw(st.integers(0, nodes - 1)), "every": every, "offset": offset}


@pytest.mark.parametrize("sign", [*SCANNED, *MARKS, *GPU_SIGNS])
@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(hang=st.sampled_from(HANGS), placing=placings())
def test_a_job_with_any_one_sign_of_life_is_never_stopped_or_called_stalled(sign, hang, placing):
    job = hung_job(hang, sign=sign, **placing)
    assert "stall" not in [rule for _, rule in events_of(job)]
    assert "stall" not in job.rules()


@pytest.mark.full
@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(HANGS), st.sampled_from([*SCANNED, *MARKS, *GPU_SIGNS]), placings())
def test_many_more_jobs_with_one_sign_of_life(hang, sign, placing):
    assert "stall" not in [rule for _, rule in events_of(hung_job(hang, sign=sign, **placing))]


@pytest.mark.parametrize("doubt", DOUBTS)
def test_in_doubt_a_job_is_warned_and_not_stopped(doubt):
    events = events_of(
        hung_job("spinning GPU", nodes=2, sign=doubt, on_node=1, every=10 * INTERVAL, samples=3)
    )
    assert ("began", "stall") in events
    assert "stopped" not in [kind for kind, _ in events]


def test_a_sign_that_is_rarer_than_the_wait_still_restarts_the_countdown():
    events = events_of(hung_job("asleep", sign="bytes", every=50 * INTERVAL))
    assert ("stopping", "stall") in events
    assert ("stopped", "stall") not in events


@pytest.mark.parametrize(
    ("hang", "rule"), [("resting GPU", "idle-gpu"), ("spinning GPU", "idle-gpu"), ("MPI", "mpi-wait")]
)
def test_a_hang_beside_a_loop_that_starts_a_monitor_is_still_warned_of(hang, rule):
    job = hung_job(hang, sign="process", every=3 * INTERVAL)
    assert events_of(job) == [("began", rule)]
    (found,) = [each for each in job.findings() if each.rule == rule]
    assert "The job still started or ended processes." in found.message


def test_a_stall_after_a_slow_checkpoint_counts_from_the_last_byte():
    job = Run(seconds=6000, interval=INTERVAL).node([4, 0, 0]).scanned(cpu=[1, 0, 0], bytes=[1, 1, 0])
    stopped_at, kind, _ = replay(job.reader, job.job, WAIT)[-1]
    assert (kind, stopped_at) == ("stopped", pytest.approx(4000 + 2 * WAIT + 50, abs=60))
    (stall,) = [each for each in job.findings() if each.rule == "stall"]
    assert "for 33 min" in stall.message
