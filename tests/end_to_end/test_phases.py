"""Phases and figures of merit, from the application to the report."""

import json
import shutil
import subprocess

import pytest
from pypdf import PdfReader
from support.gpus import Gpu, constant, simulate_amd
from support.record import seconds_of
from support.tool import CHECKOUT

TRAINING = """
import json, time
from omnistat_lite import fom, phase

def spin(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass

clocks = []

def now():
    clocks.append((time.time(), time.process_time()))

now()
with phase("load $x$"):
    now()
    time.sleep(1.5)
    now()
with phase("train"):
    now()
    for epoch in range(3):
        with phase("epoch"):
            spin(0.7)
            fom("loss", 3 - epoch)
    now()
now()
time.sleep(0.5)
json.dump(clocks, open("times.json", "w"))
"""


def test_nested_phases_get_their_own_figures_and_a_report_of_their_own(tool):
    env = simulate_amd(tool.folder / "rocm", [Gpu(power=constant(250), utilization=constant(60))] * 2)
    tool("run", "--interval", "0.1", "python3", "-c", TRAINING, env=env)
    summary = tool.report()
    load, train, *epochs = summary["phases"]
    assert [each["name"] for each in summary["phases"]] == ["load $x$", "train", "epoch", "epoch", "epoch"]
    times, cpu = zip(*json.loads((tool.folder / "times.json").read_text()))
    for edge, (before, after) in zip(
        (load["start"], train["start"], train["end"]), zip(times[::2], times[1::2])
    ):
        assert before - 0.005 <= seconds_of(edge) <= after + 0.005
    loading, training = cpu[2] - cpu[1], cpu[4] - cpu[3]
    assert (load["cpu_seconds"], train["cpu_seconds"]) == pytest.approx((loading, training), abs=0.15)
    for each in summary["phases"]:
        assert each["energy_joules"] == pytest.approx(500 * each["seconds"], rel=0.1)
        assert each["gpu_utilization_percent"] == pytest.approx(60)
    assert summary["figures_of_merit"] == [
        {"name": "loss", "count": 3, "last": 1, "mean": 2, "min": 1, "max": 3, "not_finite": 0}
    ]
    pages = "".join(page.extract_text() for page in PdfReader(tool.job_folder / "report.pdf").pages)
    assert pages.count("load $x$") > 5  # in the table, and on each plot

    narrowed = tool.report("--phase", "epoch")
    assert narrowed["job"]["seconds"] == pytest.approx(sum(each["seconds"] for each in epochs), abs=0.005)
    assert narrowed["totals"]["cpu_seconds"] == pytest.approx(training, abs=0.15)
    assert narrowed["totals"]["gpu_energy_joules"] == pytest.approx(
        500 * narrowed["job"]["seconds"], rel=0.05
    )
    assert "train, epoch" in tool("report", "--phase", "test", status=1).stderr


RANKS = """
import os, time
from marks import phase
for rank in range(128):
    if os.fork() == 0:
        with phase("solve"):
            time.sleep(1)
        os._exit(0)
for rank in range(128):
    os.wait()
if os.fork() == 0:
    with phase("crashes"):
        os._exit(1)
os.wait()
time.sleep(3)
"""


@pytest.mark.full
def test_128_ranks_mark_one_phase_with_a_copy_of_the_file(tool):
    shutil.copy(CHECKOUT / "omnistat_lite/marks.py", tool.folder)
    tool("run", "--no-report", "env", "-i", tool.python, "-S", "-c", RANKS)
    summary = tool.report()
    solve, crashes = summary["phases"]
    assert (solve["name"], crashes["name"]) == ("solve", "crashes")
    assert solve["seconds"] >= 1
    assert seconds_of(crashes["end"]) < seconds_of(summary["job"]["end"]) - 0.5


def test_outside_a_job_nothing_happens_and_another_job_gets_nothing(tool):
    script = """
import sys
import omnistat_lite

class Awkward:
    def __str__(self):
        raise RuntimeError

with omnistat_lite.phase(Awkward()), omnistat_lite.phase("stray"):
    omnistat_lite.fom("stray", "no number")
    omnistat_lite.fom("stray", 1)
print(sorted(name for name in sys.modules if name.partition(".")[0] in ("omnistat_lite", "click", "typing")))
"""
    with tool.popen("run", "--no-report", "sh", "-c", "echo; cat", stdin=subprocess.PIPE) as other:
        other.stdout.readline()
        done = subprocess.run([tool.python, "-S", "-c", script], cwd=CHECKOUT, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("['omnistat_lite', 'omnistat_lite.marks']\n", "")
        assert tool("annotate", "stray").stderr == ""
        other.communicate("", timeout=60)
    summary = tool.report()
    assert (summary["phases"], summary["figures_of_merit"]) == ([], [])


@pytest.mark.root
def test_a_script_marks_from_any_node_and_from_a_container(slurm, tool):
    shutil.copy(CHECKOUT / "omnistat_lite/marks.py", tool.folder)
    slurm.run(
        """
        omnistat-lite start --interval 0.25
        omnistat-lite annotate prepare; sleep 1
        srun omnistat-lite annotate solve; sleep 1
        srun -N1 -n1 -w node2 omnistat-lite annotate --end
        omnistat-lite fom speed -2.5
        srun -N1 -n1 -w node2 unshare --map-root-user --pid --fork --mount-proc env -i /usr/bin/python3 marks.py annotate save
        omnistat-lite stop
        """,
        "-N2 --ntasks-per-node=3",
    )
    summary = tool.report()
    prepare, solve, save = summary["phases"]
    assert [each["name"] for each in summary["phases"]] == ["prepare", "solve", "save"]
    assert (
        prepare["end"] == solve["start"] < solve["end"] < save["start"] < save["end"] == summary["job"]["end"]
    )
    assert [(each["name"], each["last"]) for each in summary["figures_of_merit"]] == [("speed", -2.5)]


EVERY_STEP = """
import json, time, omnistat_lite as o
inside = 0
for epoch in range(8):
    with o.phase("epoch"):
        for step in range(500):
            with o.phase("step"):
                began = time.monotonic()
                time.sleep(0.001)
                o.fom("step", step)
                inside += time.monotonic() - began
json.dump(inside, open("inside.json", "w"))
"""


@pytest.mark.full
def test_a_loop_that_marks_every_step_loses_none_and_crowds_out_no_epoch(tool):
    tool("run", "--no-report", "python3", "-c", EVERY_STEP)
    summary = tool.report()
    epochs, steps = (
        [each for each in summary["phases"] if each["name"] == name] for name in ("epoch", "step")
    )
    assert ([each["rounds"] for each in epochs], sum(each["rounds"] for each in steps)) == ([1] * 8, 4000)
    assert len(steps) < 2000
    inside = float((tool.folder / "inside.json").read_text())
    assert (
        0.95 * inside
        <= sum(each["seconds"] for each in steps)
        <= 1.02 * sum(each["seconds"] for each in epochs)
    )
    (figure,) = summary["figures_of_merit"]
    assert [figure[key] for key in ("count", "last", "min", "max", "mean")] == [4000, 499, 0, 499, 249.5]
    assert summary["unavailable"] == []


SLOW = """
import socket, time, omnistat_lite
send = socket.socket.send
socket.socket.send = lambda *arguments: (time.sleep(0.5), send(*arguments))[1]
omnistat_lite.fom("late", 1)
"""


def test_a_sender_that_is_held_up_is_still_heard(tool):
    tool("run", "--no-report", "python3", "-c", SLOW)
    assert [each["name"] for each in tool.report()["figures_of_merit"]] == ["late"]
