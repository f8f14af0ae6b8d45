"""Advice is followed: its lines are pasted into real scripts, and real programs are mended."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.gpus import Fault, Gpu, constant, simulate_amd
from support.profiles import OPEN_MPI, RUN, TIMED, build, findings_of

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.next_time import next_time
from omnistat_lite.config.settings import Settings
from omnistat_lite.reading.opening import Source, opened_job

full, alone = pytest.mark.full, pytest.mark.alone
# Each gets 8 cores, 4 GPUs and 6 GiB on every node.
WAYS = {
    "by node": "--nodes=1 --cpus-per-task=8 --gpus-per-node=4 --mem=6G",
    "by cpu": "--ntasks=2 --nodes=1 --cpus-per-task=4 --gres=gpu:4 --mem-per-cpu=768M",
    "by gpu": "--nodes=1 --gpus=4 --cpus-per-gpu=2 --mem-per-gpu=1536M",
    "by task": "--nodes=1 --ntasks=4 --gpus-per-task=1 --cpus-per-task=2 --mem-per-cpu=768M",
    "ranks": "--ntasks=16 --gres=gpu:4 --mem-per-cpu=768M",
    "two nodes": "--nodes=2 --ntasks-per-node=4 --cpus-per-task=2 --gpus=8 --mem=6G",
}
CHANGES = [{"memory": 2}, {"cores": 4}, {"gpus": 2}, {"cores": 2, "gpus": 1, "memory": 1}, {"nodes": 1}]


def run_script(slurm, tool, lines, body):
    (tool.folder / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, body]))
    done = slurm.login("sbatch", "--parsable", "job.sh")
    assert done.returncode == 0, (lines, done.stderr)
    slurm.wait(job := done.stdout.strip())
    return slurm.output(job)


@pytest.mark.parametrize(
    "way", [each if each == "by cpu" else pytest.param(each, marks=full) for each in WAYS]
)
def test_pasted_lines_get_the_next_job_just_what_was_advised(slurm, tool, way):
    asked = [f"#SBATCH {flag}" for flag in WAYS[way].split()]
    environ = simulate_amd(tool.folder / "rocm", [Gpu() for _ in range(4)])
    exports = "".join(f"export {name}={value}\n" for name, value in environ.items())
    run_script(slurm, tool, asked, f"{exports}{RUN} -- sleep 1")
    with opened_job(Settings(victoria_datadir=str(tool.data)), None, sources=Source.JOURNALS) as job:
        summary = job.review()[0]
    before = {"nodes": len(summary.nodes), "cores": 8, "gpus": 4, "memory": 6}
    for change in CHANGES[: 4 + (len(summary.nodes) > 1)]:
        findings = [Finding("rule", "info", "", "", request=each) for each in change.items()]
        lines = next_time(replace(summary, findings=findings)).lines
        details = run_script(slurm, tool, asked + lines, "scontrol show job $SLURM_JOB_ID")
        held = dict(each.split("=") for each in re.search(r" (?:Alloc)?TRES=(\S+)", details)[1].split(","))
        nodes, wanted = int(held["node"]), before | change
        mebibytes = float(held["mem"][:-1]) * (1024 if held["mem"].endswith("G") else 1)
        got = {"nodes": nodes, "cores": int(held["cpu"]) / nodes, "memory": mebibytes / 1024 / nodes}
        gpus = run_script(slurm, tool, asked + lines, "echo $SLURM_GPUS_ON_NODE")
        assert got | {"gpus": int(gpus)} == pytest.approx(wanted, rel=0.01), lines


@full
def test_the_lines_of_a_heterogeneous_job_go_into_its_components(slurm, tool):
    first, second = (
        "#SBATCH --nodes=1 --ntasks=1 --mem=7000M",
        "#SBATCH --nodes=1 --cpus-per-task=2 --mem=4G",
    )
    run_script(slurm, tool, [first, "#SBATCH hetjob", second], f"{RUN} -- sleep 6")
    text = tool("report", "--config", tool.configure("[omnistat.findings]\nrequest_minutes = 0")).stdout
    one, other = (re.findall(r"(?m)^#SBATCH.*", each) for each in text.split("# In component ")[1:])
    details = run_script(
        slurm, tool, [first, *one, "#SBATCH hetjob", second, *other], "scontrol show job $SLURM_JOB_ID"
    )
    assert sorted(re.findall(r"TRES=cpu=(\d+),mem=(\w+)", details)) == [("1", "1G")] * 2


def assert_bound_is_fair(slurm, tool, record, rule, faulty, mended, env=None):
    slurm.run(f"{RUN} --data faulty -- {faulty}", "-N1 -c2" + " --gres=gpu:1" * bool(env), env)
    slurm.run(f"{RUN} --data mended -- {mended}", "-N1 -c2" + " --gres=gpu:1" * bool(env), env)
    before, after = (tool.report("--data", each) for each in ("faulty", "mended"))
    gain, bound = before["job"]["seconds"] / after["job"]["seconds"], findings_of(before)[rule]["max_speedup"]
    record("result", f"{rule}: {gain:.2f} times as fast, with a bound of {bound}")
    assert (bound - 1) / 2 <= gain - 1 <= bound - 1, json.dumps(before["findings"])


@alone
def test_a_slow_rank_that_is_mended_gains_about_the_bound(slurm, tool, record_property):
    build(tool, "mpicc.openmpi", "-g", "-O2", "-fopenmp", TIMED / "hybrid.c")
    command = f"env OMP_NUM_THREADS=1 {OPEN_MPI} -n 2 ./app"
    assert_bound_is_fair(
        slurm, tool, record_property, "straggler", f"{command} -200 0 90 10", f"{command} -200 0 50 50"
    )


@alone
def test_uneven_threads_that_are_mended_gain_about_the_bound(slurm, tool, record_property):
    build(tool, "mpicc.openmpi", "-g", "-O2", "-fopenmp", TIMED / "hybrid.c")
    command = f"env OMP_NUM_THREADS=2 {OPEN_MPI} -n 1 ./app"
    assert_bound_is_fair(
        slurm, tool, record_property, "thread-wait", f"{command} -200 0 90 10", f"{command} -200 0 50 50"
    )


# The simulated GPU works for as long as the file `resting` is absent.
TRAINS = """import os, sys, time, torch
class Images(torch.utils.data.Dataset):
    def __len__(self): return 150
    def __getitem__(self, place):
        end = time.thread_time() + 0.13
        while time.thread_time() < end: sum(range(999))
        return place
for batch in torch.utils.data.DataLoader(Images(), num_workers=int(sys.argv[1])):
    os.unlink("resting")
    time.sleep(0.08)
    open("resting", "w").close()
"""


@alone
def test_loader_workers_gain_about_the_bound(slurm, tool, record_property):
    (tool.folder / "train.py").write_text(TRAINS)
    (resting := tool.folder / "resting").touch()
    gpu = Gpu(utilization=constant(100), power=constant(500), faults=[Fault("rest", while_exists=resting)])
    train = f"{Path(sys.prefix, 'frameworks/bin/python')} train.py"
    assert_bound_is_fair(
        slurm,
        tool,
        record_property,
        "starved-gpu",
        f"{train} 0",
        f"{train} 2",
        simulate_amd(tool.folder / "rocm", [gpu]),
    )
