"""`trace` on NVIDIA: the real library inside programs that run on a simulated driver and CUPTI."""

import contextlib
import csv
import os
import random
import select
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import pytest
from support.cuda import MS, REAL_CUPTI, SECOND, US, Cuda, Run, profiled_runs, until
from support.gpus import constant
from support.nvidia import Gpu
from support.tool import CHECKOUT
from support.waiting import wait_for

COPIES = {
    "Memcpy HtoD (Pageable -> Device)": "pageable host to GPU",
    "Memcpy HtoD (Pinned -> Device)": "pinned host to GPU",
    "Memcpy DtoH (Device -> Pageable)": "GPU to pageable host",
    "Memcpy DtoH (Device -> Pinned)": "GPU to pinned host",
    "Memcpy DtoD (Device -> Device)": "within the GPU",
    "Memcpy PtoP (Device -> Device)": "GPU to GPU",
    "Memset (Device)": "memory set",
}
ALL_TAKEN = "hold at most 0"


def gpu(**figures):
    return Gpu(decoder=constant(0), encoder=constant(0), **figures)


def counts(summary):
    return {each["name"]: each["count"] for each in summary["kernels"]}


def finding(summary, rule):
    (found,) = (each for each in summary["findings"] if each["rule"] == rule)
    return found


def random_runs():
    dice = random.Random(1)
    return [
        Run(
            f"void k<{dice.randrange(150)}>()",
            US * dice.randrange(1_200_000),
            US * dice.choice([2, 30, 900]),
            stream=n % 3,
        )
        for n in range(3000)
    ]


def painted(runs):
    """The microseconds of compute, communication, copies and idle, by painting each on a line of time."""
    line = np.zeros(max(run.start + run.length for run in runs) // 100, np.int8)
    for run in runs:
        part = line[run.start // 100 : (run.start + run.length) // 100]
        part[:] = np.maximum(part, 1 if run.name in COPIES else 2 if run.name.startswith("nccl") else 3)
    return np.bincount(line[min(run.start for run in runs) // 100 :], minlength=4)[::-1] / 10


@pytest.mark.parametrize(("major", "sanitizer"), [(12, "address,undefined"), (13, "thread")])
def test_replayed_kernels_add_up_to_an_independent_sum(tool, major, sanitizer, pytestconfig):
    ranks = [profiled_runs(path, 0) for path in pytestconfig.getoption("kernel_profile") or ()] or [
        random_runs()
    ]
    # Every kind of copy and a long collective, across the edge of a second and overlapping the kernels
    ranks.append(ranks[0] + [Run(name, 130 * MS * n, 170 * MS, stream=n) for n, name in enumerate(COPIES)])
    ranks[-1].append(
        Run("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", 50 * MS, 1100 * MS, stream=1)
    )
    cuda = Cuda(tool, [gpu() for _ in ranks], major, sanitizer)
    # Each rank sees only its own GPU, as number 0.
    script = "".join(
        f'CUDA_UUIDS={uuid} omnistat-lite trace -- {cuda.program(*runs, until(1.5))} & pids="$pids $!"\n'
        for uuid, runs in zip(cuda.uuids, ranks)
    )
    done = cuda.job(f"{script}for pid in $pids; do wait $pid; echo $?; done", status=0)
    assert (done.stdout.split(), done.stderr) == (["7"] * len(ranks), "")

    launches, lengths = Counter(), Counter()
    for card, runs in enumerate(ranks):
        for run in runs:
            launches[str(card), run.name] += 1
            lengths[str(card), run.name] += run.length
    exported = csv.DictReader(tool("export", "--kernels").stdout.splitlines())
    assert {(r["card"], r["kernel"]): (int(r["dispatches"]), int(r["duration_ns"])) for r in exported} == {
        key: (launches[key], lengths[key]) for key in launches if key[1] not in COPIES
    }
    summary = tool.report()
    kernel_ns = sum(ns for (_, name), ns in lengths.items() if name not in COPIES)
    assert sum(each["seconds"] for each in summary["kernels"]) == pytest.approx(kernel_ns / 1e9)
    assert float(tool.query("sum(omnistat_kernel_total_duration_ns)")[0]["value"][1]) == kernel_ns
    assert {each["name"]: each["count"] for each in summary["copies"]} == Counter(
        COPIES[run.name] for runs in ranks for run in runs if run.name in COPIES
    )
    for split, runs in zip(summary["gpu_time_splits"], ranks):
        percents = [split[f"{part}_percent"] for part in ("compute", "communication", "copies", "idle")]
        assert np.multiply(percents, split["seconds"] * 1e4) == pytest.approx(painted(runs), abs=20)
    assert [split["card"] for split in summary["gpu_time_splits"]] == [str(n) for n in range(len(ranks))]


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_it_survives_forks_and_an_exec_and_takes_no_signal(tool, sanitizer):
    cuda = Cuda(tool, [gpu()], sanitizer=sanitizer)
    lines = [
        "show SigCgt",
        "show SigBlk",
        Run("k", 0, US, 100, MS),
        ALL_TAKEN,
        "restart",
        until(0.8),
        "fork",
        "fork",
        "copies",
        "exec",
    ]
    alone = tool.shell(cuda.program(*lines), env=cuda.environ, status=5)
    traced = cuda.trace(*lines, status=5)
    # With a first thread, the C library sets a handler of its own for signal 33.
    caught = [int(each.stdout.split()[1], 16) & ~(1 << 32) for each in (alone, traced)]
    assert caught[0] == caught[1]
    assert traced.stdout.splitlines()[1:] == alone.stdout.splitlines()[1:]
    assert traced.stdout.splitlines()[2:] == ["child 0", "child 0", "1 of CUPTI", "0"]
    assert (counts(tool.report()), traced.stderr) == ({"k": 100}, "")


def test_it_never_writes_to_a_descriptor_that_the_program_has_reused(tool):
    cuda = Cuda(tool, [gpu()])
    cuda.trace(Run("before", 0, MS), until(0.8), "reuse", Run("after", 800 * MS, MS), until(1.4))
    assert counts(tool.report()) == {"before": 1, "after": 1}


@pytest.mark.full
def test_a_frozen_collector_costs_records_and_not_time_or_memory(tool):
    cuda = Cuda(tool, [gpu()])
    flood = [Run(f"{'x' * 4000}{n}", n * US, US, 3, 10 * MS) for n in range(4000)]
    wait = "shell touch {0}; until [ -e {1} ]; do sleep 0.05; done".format
    lines = [
        Run("first", 0, US),
        until(0.7),
        wait("began", "frozen"),
        "show VmHWM",
        *flood,
        "restart",
        until(1.2),
    ]
    program = cuda.program(*lines, "show VmHWM", wait("flooded", "thawed"), "restart", until(1.2))
    with tool.popen(
        "run", "--no-report", "omnistat-lite", "trace", *program.split(), env=cuda.environ
    ) as job:
        wait_for((tool.folder / "began").exists, "the program")
        os.kill(collector := tool.pid_of("omnistat-node"), signal.SIGSTOP)
        (tool.folder / "frozen").touch()
        wait_for((tool.folder / "flooded").exists, "the program to go on without the collector")
        os.kill(collector, signal.SIGCONT)
        (tool.folder / "thawed").touch()
        before, after = (int(line.split()[1]) >> 10 for line in job.communicate(timeout=60)[0].splitlines())
    assert after - before < 16 + 12  # MiB, of which the program's own names take the first
    kept, dropped = (
        int(tool.query(f"sum(omnistat_kernel_{name})")[0]["value"][1])
        for name in ("dispatch_count", "dropped_dispatches")
    )
    assert (kept + dropped, kept > 1000, dropped > 1000) == (12_001, True, True)
    assert f"lack {dropped:,} runs" in " ".join(tool.report()["notes"])


@pytest.mark.full
def test_records_beyond_its_buffers_and_unfinished_ones_are_counted_as_dropped(tool):
    cuda = Cuda(tool, [gpu()], sanitizer="address,undefined")
    cuda.trace("unfinished", Run("k", 30 * SECOND, 10, 400_000, 20))
    dropped = int(tool.query("sum(omnistat_kernel_dropped_dispatches)")[0]["value"][1])
    assert (counts(tool.report())["k"] + dropped, dropped > 200_000) == (400_001, True)


def test_a_cupti_that_crashes_when_refused_gets_every_buffer_and_gives_the_surplus_back(tool):
    cuda = Cuda(tool, [gpu()], 12)
    # These have not finished, so only a forced flush brings their buffers back.
    flood = [Run("k", 40 * SECOND, 10, 200_000, 20), f"hold at most {32 << 20}"]
    cuda.trace(*flood * 3, env={"CUPTI_VERSION": "26"})
    dropped = int(tool.query("sum(omnistat_kernel_dropped_dispatches)")[0]["value"][1])
    assert (counts(tool.report())["k"] + dropped, dropped > 0) == (600_000, True)


@pytest.mark.full
def test_a_cupti_that_hangs_does_not_keep_the_program_from_ending(tool):
    Cuda(tool, [gpu()]).trace(Run("k", 0, MS), ALL_TAKEN, "unfinished", env={"CUPTI_HANGS": "1"})
    assert counts(tool.report()) == {"k": 1}


def test_a_killed_program_keeps_what_it_had_run(tool):
    Cuda(tool, [gpu()]).trace(
        Run("k", 0, MS, 50, 2 * MS), ALL_TAKEN, "restart", until(0.7), "kill", status=-9
    )
    assert counts(tool.report()) == {"k": 50}


def test_where_another_tool_takes_cupti_over_the_trace_ends_and_the_rest_is_not_idle(tool):
    lines = [until(1), Run("ours", 0, 9 * MS, 100, 10 * MS), ALL_TAKEN]
    lines += ["restart", Run("lost", SECOND, MS), "take over"]
    Cuda(tool, [gpu()]).trace(*lines, Run("theirs", SECOND, 4 * SECOND), until(5.5))
    summary = tool.report()
    (split,) = summary["gpu_time_splits"]
    assert (counts(summary), round(split["seconds"], 3), round(split["idle_percent"])) == (
        {"ours": 100},
        0.999,
        10,
    )
    assert any("ends after" in note and "torch.profiler" in note for note in summary["notes"])
    assert any("took CUPTI over" in each["reason"] for each in summary["unavailable"])


@pytest.mark.full
@pytest.mark.parametrize(("pending", "most"), [([], 0), (["unfinished"], 1)])
def test_flushing_stops_when_another_tool_takes_cupti_over(tool, pending, most):
    lines = [Run("ours", 0, 0), ALL_TAKEN, *pending, "take over", "flushes", "restart"]
    for turn in range(1, 5):
        lines += [Run("theirs", 0, MS), until(0.5 * turn)]
    before, after = map(int, Cuda(tool, [gpu()]).trace(*lines, "flushes").stdout.split())
    assert after - before <= most


@pytest.mark.full
def test_a_long_kernel_is_no_takeover_and_flushing_goes_on_after_it(tool):
    lines = [Run("long", 0, 1600 * MS), until(1.6), Run("next", 1600 * MS, 0), ALL_TAKEN]
    Cuda(tool, [gpu()]).trace(*lines, Run("last", 1600 * MS, 20 * SECOND))
    summary = tool.report()
    assert counts(summary) == {"long": 1, "next": 1, "last": 1}
    assert not any("CUPTI" in each["reason"] for each in summary["unavailable"])


@pytest.mark.full
def test_no_flush_is_under_way_when_the_profiler_shuts_cupti_down(tool):
    lines = [Run("k", 0, MS), until(1), "take over", "shut down"]
    Cuda(tool, [gpu()]).trace(*lines, env={"TEARDOWN_CUPTI": "1", "CUPTI_FLUSHES_SLOWLY": "1"})
    assert any("took CUPTI over" in each["reason"] for each in tool.report()["unavailable"])


def test_a_child_that_is_forked_during_our_warning_does_not_repeat_it(tool):
    cuda, (reading, writing) = Cuda(tool, [gpu()]), os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)  # a full pipe holds the warning up
    os.set_blocking(writing, True)
    command = ["omnistat-lite", "trace", *cuda.program(until(0.3), "fork").split()]
    environ = cuda.environ | {"CUPTI_VERSION": "140000"}
    with tool.popen(
        "run", "--no-report", "sh", "-c", 'echo; "$@"', "sh", *command, env=environ, stderr=writing
    ) as job:
        os.close(writing)
        job.stdout.readline()
        select.select([job.stdout], [], [], 20)  # until the child has ended, unless it too waits to warn
        with open(reading) as errors:
            assert errors.read().count("runs untraced") == 1


@pytest.mark.parametrize("major", [12, 13])
def test_the_real_cupti_without_a_driver_leaves_the_program_unharmed(tool, major):
    cuda = Cuda(tool, [gpu()], major)
    done = cuda.job(f"omnistat-lite trace -- {cuda.program('copies', 'fork', cupti=REAL_CUPTI[major])}")
    assert done.stderr.count("\n") == 1, done.stderr
    warning = done.stderr
    assert (done.stdout, "untraced: CUPTI failed" in warning) == ("1 of CUPTI\nchild 0\n", True)
    assert any("CUPTI failed" in each["reason"] for each in tool.report()["unavailable"])


def test_whatever_is_amiss_the_program_runs_untraced_with_one_warning(tool):
    cuda = Cuda(tool, [gpu()])
    (tool.folder / "nsys").symlink_to("/usr/bin/env")
    own, bare = cuda.program(Run("k", 0, MS)), cuda.program(Run("k", 0, MS), cupti="")
    cases = {
        "doctor --install": f"XDG_CACHE_HOME=/nowhere omnistat-lite trace -- {own}",
        "no libcupti": f"DRIVER_VERSION=10020 omnistat-lite trace -- {bare}",  # any on this machine is too new
        "another tool, /x.so": f"CUDA_INJECTION64_PATH=/x.so omnistat-lite trace -- {own}",
        "nsys needs CUPTI": f"omnistat-lite trace -- ./nsys {own}",
        "Nsight is profiling": f"omnistat-lite trace -- env NSYS_PROFILING_SESSION_ID=1 {own}",
        "is not known": f"CUPTI_VERSION=140000 omnistat-lite trace -- {own}",
    }
    done = cuda.job("".join(f"{command}; echo $?\n" for command in cases.values()), status=0)
    warnings = done.stderr.splitlines()
    assert (done.stdout.split(), len(warnings)) == (["7"] * len(cases), len(cases)), done.stderr
    assert all("untraced" in line and cause in line for line, cause in zip(warnings, cases)), done.stderr
    assert not tool.report()["kernels"]


def test_doctor_builds_the_library_and_a_toolkits_cupti_is_found(tool):
    cuda = Cuda(tool, [gpu()], 12)
    shutil.rmtree(cuda.folder / "cache")
    (tool.folder / "toolkit/extras/CUPTI/lib64").mkdir(parents=True)
    shutil.move(cuda.cupti, tool.folder / "toolkit/extras/CUPTI/lib64")
    assert "'trace' needs a library" in tool("doctor", env=cuda.environ).stdout
    assert "'trace' will load" in tool("doctor", "--install", env=cuda.environ).stdout
    long = f"_ZN7cutlass13device_kernelI{'N4cute5tupleIJiEEE' * 70}EEvT_"
    program = cuda.program(Run("_Z4gemmIfEvPT_", 0, 2 * MS), Run(long, 0, MS), cupti="")
    cuda.job(f"CUDA_HOME=$PWD/toolkit PATH=/usr/bin:/bin {tool.program} trace -- {program}")
    first, second = counts(tool.report())
    assert (first, second[:23]) == ("void gemm<float>(float*)", "cutlass::device_kernel<")


def test_a_phase_has_only_its_own_kernels(tool):
    def phase(name, *runs):
        return [
            f"shell {sys.executable} {CHECKOUT}/omnistat_lite/marks.py annotate {name}",
            "restart",
            *runs,
            until(2.3),
        ]

    runs = [Run("b", 0, 5 * MS, 200, 10 * MS), Run("both", 0, MS, 220, 10 * MS)]
    lines = phase("one", Run("a", 0, MS, 200, 10 * MS), runs[1]) + phase("two", *runs)
    began = int(Cuda(tool, [gpu()]).trace(*lines, "began").stdout)
    summary = tool.report("--phase", "two")
    b, both = summary["kernels"]
    assert b == {"name": "b", "count": 200, "seconds": 1, "at_least": False}
    assert 100 <= both["count"] <= 220
    assert both["at_least"] == (both["count"] < 220)

    # The split is summed by the second, so it starts where one does, and lasts until the last kernel ends.
    (split,) = summary["gpu_time_splits"]
    end = 2191 * MS
    start = end - round(split["seconds"] * SECOND)
    assert (began + start + MS) % SECOND == pytest.approx(MS, abs=10 * US)
    assert start <= SECOND + 10 * US
    busy = np.zeros(end // US, bool)
    for run in runs:
        for at in range(run.start, run.start + run.times * run.step, run.step):
            busy[at // US : (at + run.length) // US] = True
    truth = 100 * US * busy[max(start, 0) // US :].sum() / (end - start)
    assert split["compute_percent"] == pytest.approx(truth, abs=0.01)


@pytest.mark.full
@pytest.mark.root
def test_a_step_has_only_its_own_kernels_on_each_of_its_nodes(slurm, tool):
    cuda = Cuda(tool, [gpu()])
    steps = [cuda.program(until(0.5), Run(name, 500 * MS, MS, 10, 2 * MS), until(1.2)) for name in "ab"]
    script = "".join(f"srun omnistat-lite trace -- {step}\n" for step in steps)
    slurm.run(
        f"omnistat-lite start --interval 0.2\n{script}omnistat-lite stop",
        "-N2 --gpus-per-node=1",
        env=cuda.environ,
    )
    summary = tool.report("--step", tool.report()["steps"][-1]["id"])
    assert counts(summary) == {"b": 20}
    assert [split["node"] for split in summary["gpu_time_splits"]] == ["node1", "node2"]


def steady(name, start, length, step, **more):
    return Run(name, start, length, 4 * SECOND // step, step, **more)


def test_tiny_kernels_with_gaps_are_launch_bound_and_those_that_wait_for_data_are_not(tool):
    bursts = [Run("add", 200 * MS * n, 4 * US, 1000, 20 * US, gpu=1) for n in range(20)]
    gpus = [gpu(utilization=constant(10)), gpu(utilization=constant(10))]
    Cuda(tool, gpus).trace(steady("add", 0, 4 * US, 40 * US), *bursts, until(4.2))
    found = finding(tool.report(), "launch-bound")
    assert ([name[-5:] for name in found["gpus"]], found["severity"] != "info") == (["GPU 0"], True)
    assert all(words in found["message"] for words in ("90% of the time", "25,000 kernels a second", "4 us"))
    assert "CUDA graphs" in found["advice"]


def test_findings_name_the_kernel_and_the_copy(tool):
    figures = {"fp32": constant(50), "tensor": constant(1), "busy_multiprocessors": constant(70)}
    copying = steady("Memcpy HtoD (Pageable -> Device)", 0, 80 * MS, 100 * MS, gpu=1)
    lines = [
        steady("sm80_xmma_gemm_f32f32", 0, 9 * MS, 10 * MS),
        copying,
        steady("k", 80 * MS, MS, 100 * MS, gpu=1),
    ]
    Cuda(tool, [gpu(**figures), gpu()]).trace(*lines, until(4.2))
    summary = tool.report()
    assert "in sm80_xmma_gemm_f32f32" in finding(summary, "tensor-cores-unused")["message"]
    assert "40 copies from pageable host to GPU" in finding(summary, "transfer-bound")["message"]


@pytest.mark.full
@pytest.mark.parametrize("hidden", [False, True])
def test_the_gpu_that_waits_least_in_collectives_is_the_straggler(tool, hidden):
    lines = []
    for card, work in enumerate([30, 90, 30]):
        lines.append(steady("gemm", 0, (90 if hidden else work) * MS, 100 * MS, gpu=card))
        lines.append(
            steady("_Z23ncclDevKernel_AllReducev", work * MS, (98 - work) * MS, 100 * MS, gpu=card, stream=1)
        )
    Cuda(tool, [gpu() for _ in range(3)]).trace(*lines, until(4.2))
    found = [each for each in tool.report()["findings"] if each["rule"] == "straggler"]
    assert [name[-5:] for each in found for name in each["gpus"]] == ["GPU 1"] * (not hidden)
    assert hidden or "68% of their time in collectives, against 8" in found[0]["message"]
