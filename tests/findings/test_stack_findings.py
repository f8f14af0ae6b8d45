"""What reports make of stacks, on jobs whose stacks are given."""

import random

import pytest
from support.in_memory import Run

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.journal.profile import (
    MAX_STACKS_PER_BLOCK,
    OTHER,
    Frame,
    ProfileReader,
    Row,
    Stack,
    Who,
    new_profile_writer,
    pack_rows,
    stack_of,
)
from omnistat_lite.journal.segment import SegmentWriter

TORCH = "/env/lib/python3.11/site-packages/torch"


def native(state, function="", library="/usr/lib/libc.so.6", still=False):
    return Stack("native", (Frame(function, library),), state, still)


def python(*frames):
    return Stack("python", (Frame("<module>", "/home/ada/train.py", 90), *(Frame(*each) for each in frames)))


SOLVE, WAIT = native("compute", "_ZN4Grid5solveEi", "/home/ada/app"), native("mpi", "", "/usr/lib/libmpi.so")
STUCK = WAIT._replace(still=True)
LOAD = python(("Photos.__getitem__", "/home/ada/train.py", 27), ("decode_jpeg", f"{TORCH}/io.py", 5))
STEP = python(
    ("step", "/home/ada/train.py", 60),
    ("Module._call_impl", f"{TORCH}/m.py", 1),
    ("Conv.forward", f"{TORCH}/c.py", 2),
)


def mpi_job(stacks_of, nodes=4, ranks=16, seconds=3600, every=60, **facts):
    job = Run(seconds=seconds, interval=10, **facts)
    for node in range(nodes):
        job.node(16)
        for rank in range(node * ranks, (node + 1) * ranks):
            job.sampled(
                Who(100 + rank, "app", rank, mpi=True), lambda at, rank=rank: stacks_of(rank, at), every
            )
    return job


def waiting(share):
    return {WAIT: share, SOLVE: 1 - share}


def test_a_straggler_is_named_with_its_node_and_cost():
    (found,) = mpi_job(lambda rank, at: waiting(0.05 if rank == 17 else 0.55)).findings()
    assert (found.rule, found.nodes) == ("straggler", ["n1"])
    assert "wait for rank 17 on n1: they spent 55% of their time in MPI, against 5%" in found.message
    assert found.wasted_core_hours == pytest.approx(63 * 0.5)


def test_ranks_that_differ_only_by_chance_have_no_straggler():
    dice = random.Random(1)
    job = mpi_job(lambda rank, at: waiting(dice.random() < 0.6), nodes=16, every=600)
    assert job.rules() == ["mpi-wait"]


@pytest.mark.parametrize(("share", "rules"), [(0.15, []), (0.5, ["mpi-wait"]), (1, ["mpi-wait"])])
def test_much_communication_is_no_stall(share, rules):
    assert mpi_job(lambda rank, at: waiting(share)).rules() == rules


@pytest.mark.parametrize("seconds", [3600, 36_000])
def test_a_deadlock_groups_the_ranks_and_names_the_open_phase(seconds):
    def stacks(rank, at):
        stuck = native("io", "write", still=True) if rank == 17 else STUCK
        return waiting(0.1) if at < seconds / 2 else {stuck: 1}

    job = mpi_job(stacks, seconds=seconds, every=seconds / 60).phase("exchange", [seconds / 3], [seconds])
    (found,) = job.findings()
    assert found.rule == "stall"
    assert "(50% of the job)" in found.message
    assert '63 ranks in MPI; rank 17 on n1 in write(). The phase "exchange" was open.' in found.message
    assert found.wasted_core_hours == pytest.approx(64 * seconds / 7200, rel=0.02)


def test_one_rank_that_works_on_another_node_rules_out_a_deadlock():
    assert mpi_job(lambda rank, at: {SOLVE if rank == 40 else STUCK: 1}).rules() == ["straggler"]


def test_ranks_that_could_not_be_seen_are_not_called_healthy():
    job = mpi_job(lambda rank, at: {native("unknown", library=""): 0.9, native("sleep"): 0.1})
    summary = job.review()[0]
    percent = summary.time_splits[0].percent
    assert (percent["mpi"], percent["compute"], round(percent["unknown"])) == (None, None, 90)
    assert "waits in MPI (the ranks' functions could not be sampled)" in job.text()
    assert "healthy" not in job.text()
    assert "healthy" in mpi_job(lambda rank, at: waiting(0.1)).text()


def test_each_phase_has_its_own_split_and_a_compiled_function_is_readable():
    job = mpi_job(lambda rank, at: waiting(0.2 if at < 1800 else 0.1), nodes=1).phase("late", [1800], [3600])
    summary = job.review()[0]
    assert [(each.phase, round(each.percent["mpi"])) for each in summary.time_splits] == [
        (None, 15),
        ("late", 10),
    ]
    assert [(each.function, round(each.percent)) for each in summary.hotspots] == [
        ("Grid::solve", 85),
        ("MPI", 15),
    ]
    assert round(job.review(phase="late")[0].ranks[0].mpi_percent) == 10


def test_a_starved_gpu_cites_the_line_that_ran_while_it_idled():
    job = Run(seconds=600).node(1, runnable=1).gpu(lambda seconds: 95 * (seconds % 20 >= 12))
    job.sampled(Who(5, "train.py"), lambda at: {LOAD if at % 20 < 11.5 else STEP: 1}, every=0.5)
    summary = job.review()[0]
    loading, stepping = summary.hotspots
    assert (loading.line, loading.calls, stepping.calls) == (27, "decode_jpeg (io.py)", "Conv.forward (c.py)")
    assert loading.percent == pytest.approx(57.5, abs=1)
    assert loading.gpu_idle_percent > 90
    (found,) = [each for each in summary.findings if each.rule == "starved-gpu"]
    assert "of the idle time is in Photos.__getitem__ (train.py:27), in the main process." in found.message
    assert "Where the code was while the GPU idled" in job.text()


def test_the_main_process_is_told_apart_only_where_there_are_workers():
    job = Run(seconds=100).node().sampled(Who(5, "train.py"), lambda at: {STEP: 1})
    assert "This leaves out the workers" not in job.text()
    job.sampled(Who(6, "train.py", worker=True), lambda at: {LOAD: 1})
    assert "This leaves out the workers" in job.text()


def test_a_hung_gpu_job_names_its_line():
    job = Run(seconds=600).node(1).gpu([95, 100], [600, 110], memory_busy=[50, 0])
    job.sampled(Who(5, "train.py"), lambda at: {LOAD if at < 300 else STEP: 1})
    assert "Meanwhile: train.py on n0 in step (train.py:60)." in job.findings()[0].message


def test_distinct_stacks_are_bounded_and_the_rest_is_summed():
    rows = [Row(1, Who(1, "a"), python(("f", "a.py", line)), 1, line) for line in range(1, 1001)]
    _, (names, table) = pack_rows(1, 1, {}, rows).unpack()
    stacks = [stack_of(name) for name in names.series[2:]]
    assert len(stacks) == MAX_STACKS_PER_BLOCK + 1
    assert stacks[0].frames == (OTHER,)
    assert sum(table.values[3::5]) == 500_500


def test_a_block_that_came_twice_counts_once(tmp_path):
    block = pack_rows(
        writer := new_profile_writer(), 1, {"instance": "n0"}, [Row(1, Who(5, "a"), SOLVE, 1, 10**9)]
    )
    for folder, name in (("profiles", "n0"), ("journal", "supervisor")):
        (tmp_path / folder).mkdir()
        SegmentWriter(tmp_path / folder, name, writer).append(block)
    assert NodeStacks.of(ProfileReader([tmp_path]).read("n0")).seconds.sum() == 1


def test_a_helper_that_only_sleeps_is_left_out_unless_all_do():
    job = Run(seconds=100).node().sampled(Who(5, "tee"), lambda at: {native("sleep", "read"): 1})
    assert job.review()[0].time_splits[0].percent["sleep"] == 100
    assert job.sampled(Who(6, "app"), lambda at: {SOLVE: 1}).review()[0].time_splits[0].percent["sleep"] == 0
