"""The fix that is advised, what it would gain, and the request that goes with it."""

import numpy as np
import pytest
from support import shapes
from support.in_memory import GIB, GPU, NAN, Run, text_of
from support.shape_verdicts import is_right, summary_of

from omnistat_lite import metrics
from omnistat_lite.analysis.next_time import next_time
from omnistat_lite.job.facts import Allocation, Component
from omnistat_lite.logs.record import Cause, Record


@pytest.mark.heavy
@pytest.mark.parametrize(
    "seeds", [[1], pytest.param(range(2, 21), marks=pytest.mark.full)], ids=["one", "more"]
)
@pytest.mark.parametrize("name", shapes.SHAPES)
def test_each_shape_of_a_real_job_gets_the_experts_verdict(tmp_path, name, seeds):
    summaries = {seed: summary_of(name, tmp_path, seed) for seed in seeds}
    assert {seed: each.findings for seed, each in summaries.items() if not is_right(name, each)} == {}


def words_of(job, rule):
    (found,) = (each for each in job.findings() if each.rule == rule)
    return f"{found.message} {found.advice}"


def test_the_log_makes_a_full_gpu_sure_and_another_error_rules_it_out():
    job = Run(exit_code=1).node(4).gpu(gibibytes=[40, 40, 79])
    assert "probably ran out" in words_of(job, "gpu-out-of-memory")
    job.output = Record(cause=Cause("CUDA out of memory", "gpu-memory"))
    assert 'The job ran out of GPU memory: "CUDA out of memory". n0 GPU 0 was 99% full.' in job.text()
    job.output = Record(cause=Cause("KeyError: 1", "python-exception"))
    assert job.rules() == ["job-failed"]


def test_a_gpu_that_was_full_long_before_the_failure_or_all_along_is_not_blamed_outright():
    assert Run(exit_code=1).node(4).gpu(gibibytes=[40, 79, 40]).rules() == ["job-failed"]
    assert "may keep it on purpose" in words_of(
        Run(exit_code=1).node(4).gpu(gibibytes=79), "gpu-out-of-memory"
    )


@pytest.mark.parametrize(("gibibytes", "has_room"), [(20, True), (75, False), (NAN, False)])
def test_a_larger_batch_is_advised_only_where_it_is_known_to_fit(gibibytes, has_room):
    low, empty = (
        Run().node(4).gpu(20, gibibytes=gibibytes),
        Run().node(4).gpu(gibibytes=gibibytes).inside(5, 2),
    )
    assert ["larger batch" in job.findings()[0].advice for job in (low, empty)] == [has_room] * 2


def checkpointing(writes=(0, 0, 0, 2e8) * 3):
    """Two nodes of two GPUs. For a quarter of the time the first GPU's rank writes, and the others spin."""
    spins = {"busy": 100, "watts": [600, 600, 600, 120] * 3, "memory_busy": [40, 40, 40, 0] * 3}
    job = (
        Run()
        .node(4, write=writes)
        .gpu([100, 100, 100, 0] * 3, spins["watts"], memory_busy=spins["memory_busy"])
    )
    return job.gpu(**spins).node(4).gpu(**spins).gpu(**spins)


def test_one_writer_costs_every_gpu_of_every_node_and_spinning_is_no_use():
    summary = checkpointing().review()[0]
    (found,) = summary.findings
    assert (found.rule, found.max_speedup) == ("one-writer", 1.4)
    assert found.wasted_gpu_hours == pytest.approx(1, rel=0.01)
    totals = summary.totals
    assert (totals.gpu_utilization_percent, totals.gpu_hours_used) == pytest.approx((93.75, 3), rel=0.01)
    assert "GPU in use, mean 75% !! waited for one rank's writing; 94% by the driver" in text_of(summary)


def test_the_same_waits_without_writing_are_no_checkpoints():
    assert "one-writer" not in checkpointing(writes=0).rules()


@pytest.mark.parametrize(("pids", "rule"), [([7] * 4, "gpus-take-turns"), ([7, 8, 9, 10], "low-gpu-use")])
def test_turns_too_brief_to_see_are_told_by_the_one_process_that_drives_them_all(pids, rule):
    job = Run().node(1)
    for card, pid in enumerate(pids):
        job.gpu(24).gauge(GPU.process_memory, 20 * GIB, card=str(card), pid=str(pid))
    assert job.rules()[0] == rule


def test_the_workers_that_are_advised_would_keep_up_and_come_with_their_cores():
    job = Run().node(1, runnable=1).gpu(lambda time: 100 * (time % 10 < 2))
    job.job.nodes["n0"] = Allocation(2, 64 * GIB)
    (found,) = job.findings()  # a batch takes four times as long to load as to use
    assert "About 4 for each GPU" in found.advice
    assert "--cpus-per-task=5" in found.advice
    assert 5 <= found.max_speedup <= 5.4


def test_findings_come_by_gain_after_failures_and_wrong_results():
    job = Run().node(4).gpu(45).gpu(45).gpu(45).gpu(0).events(metrics.FOM_NOT_FINITE, [9], 1, name="loss")
    ranked = [(each.rule, each.severity) for each in job.findings()]
    assert ranked == [("diverged", "critical"), ("low-gpu-use", "info"), ("idle-gpu", "warning")]


def test_the_longest_gap_is_given_and_not_their_sum():
    job = Run().node()
    labels = next(
        each.labels for each in job.reader.series if each.labels["__name__"] == metrics.HEARTBEAT.name
    )
    heard = (job.seconds % 900 < 300) | (job.seconds % 900 > 599)
    job.reader.series = [each for each in job.reader.series if each.labels is not labels]
    job.events(metrics.HEARTBEAT, job.seconds[heard], 1)
    assert "unseen for up to 5 min" in words_of(job, "data-gap")


def test_a_job_that_only_waits_and_ends_well_did_work():
    words = words_of(Run().node(0.001), "idle-node")
    assert "mostly waited" in words
    assert "--cpus-per-task=1" in words
    assert "times as fast" not in words


def leaking(command, ranks=1):
    job = Run().node(gibibytes=lambda time: 16 + time / 150)
    for rank in range(3):
        labels = {"pid": str(50 + rank), "started": "1", "command": command, "rank": str(rank)}
        job.counter(metrics.PROCESS_CPU_SECONDS, 5, **labels)
        rate = (rank >= 3 - ranks) / 150 / ranks
        job.gauge(
            metrics.PROCESS_MEMORY_PEAK,
            lambda time, rate=rate, rank=rank: 8 - 3 * rank + rate * time,
            GIB,
            **labels,
        )
    return job


def test_a_leak_names_the_rank_that_grew_and_not_the_largest():
    assert "What grew is solver (rank 2, pid 52 on n0)." in words_of(leaking("solver"), "memory-growth")
    assert "3 processes grew alike" in words_of(leaking("solver", ranks=3), "memory-growth")


def test_a_java_heap_that_fills_is_no_leak():
    text = leaking("java").text()
    assert "memory growth (a Java heap grows up to its -Xmx without any leak)" in text
    assert "hit the limit" not in text
    assert "its Java heap was still filling" in text


def test_mapped_files_keep_their_room_in_a_smaller_request():
    words = words_of(Run().node(gibibytes=1).gauge(metrics.JOB_MAPPED, 11 * GIB), "memory-request")
    assert "--mem=15G" in words
    assert "11 GiB of mapped files" in words


@pytest.mark.parametrize(("limit", "time"), [(3700, "01:45:00"), (24 * 3600, "02:15:00")])
def test_fewer_cores_come_with_the_time_that_they_need(limit, time):
    # 4 % of the time on 16 cores, and the rest on 1.4. On two cores, Amdahl's law gives 87.5 min.
    summary = Run(time_limit_seconds=limit).node(lambda at: np.where(at % 100 < 4, 16, 1.4)).review()[0]
    assert next_time(summary).lines[-2:] == ["#SBATCH --cpus-per-task=2", f"#SBATCH --time={time}"]
    assert "would then take up to 1 h 27 min" in next_time(summary).saving


def test_each_component_of_a_heterogeneous_job_is_judged_by_its_own_kind_and_grant():
    job = Run(components=[Component(["n0"]), Component(["n1"], flags={"mem-per-cpu": "2048"})])
    job.node(8, gibibytes=8).gpu().node(1, gibibytes=20)
    job.job.nodes["n1"] = Allocation(16, 32 * GIB)
    summary = job.review()[0]
    assert {(each.rule, *each.nodes) for each in summary.findings} == {
        ("memory-request", "n0"),
        ("serial-code", "n1"),
    }
    assert next_time(summary).lines == [
        *("# In component 0:", "#SBATCH --mem=10G"),
        *("# In component 1:", "#SBATCH --mem-per-cpu=32G", "#SBATCH --cpus-per-task=1"),
    ]
