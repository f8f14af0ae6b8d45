"""Threaded programs: who takes the blame, and what OpenMP's threads lose by waiting for one another."""

import re
import subprocess
from collections import Counter

import pytest
from support.profiles import OPEN_MPI, RUN, TIMED, build, checked_report, findings_of, share_of
from support.pythons import find_pythons

alone, full = pytest.mark.alone, pytest.mark.full
WORK = """
import asyncio, concurrent.futures, subprocess, threading, time
def crunch(seconds=6):
    end = time.time() + seconds
    while time.time() < end: sum(range(20000))
def heartbeat():
    while True: time.sleep(0.2)
for _ in range(3): threading.Thread(target=heartbeat, daemon=True).start()
"""
WAYS = {
    "poll": "worker = threading.Thread(target=crunch); worker.start()\nwhile worker.is_alive(): time.sleep(0.5)",
    "asyncio": "async def main(): await asyncio.to_thread(crunch)\nasyncio.run(main())",
    "pool": "list(concurrent.futures.ThreadPoolExecutor(4).map(crunch, [0.2] * 100))",
    "a thread for each task": "for _ in range(150): t = threading.Thread(target=crunch, args=[0.04]); t.start(); t.join()",
    "helper": "helper = subprocess.Popen(['cat'], stdin=subprocess.PIPE); crunch()",
}


@pytest.mark.parametrize(
    "way", [each if each == "asyncio" else pytest.param(each, marks=full) for each in WAYS]
)
def test_what_sleeps_beside_a_python_thread_that_works_takes_no_blame(slurm, tool, way):
    (tool.folder / "app.py").write_text(WORK + WAYS[way])
    slurm.run(f"{RUN} -- python3 app.py", "-N1 -c1")
    summary = checked_report(tool)
    assert share_of(summary, "crunch") > 80
    assert summary["time_split"]["compute"] + summary["time_split"]["core_wait"] > 80


@full
def test_the_threads_of_an_old_python_are_told_apart(tool):
    (tool.folder / "app.py").write_text(WORK + WAYS["poll"])
    tool.shell(f"{RUN} -- {find_pythons()[3, 9]} app.py")
    assert share_of(checked_report(tool), "crunch") > 80


HANG = """
def wait_for_peer(): time.sleep(9)
helper = subprocess.Popen(['cat'], stdin=subprocess.PIPE)
crunch(1)
"""


@full
@pytest.mark.parametrize(
    "call", ["wait_for_peer()", "t = threading.Thread(target=wait_for_peer); t.start(); t.join()"]
)
def test_where_nothing_works_the_report_shows_where_the_program_waits(slurm, tool, call):
    (tool.folder / "app.py").write_text(WORK.replace("range(3)", "range(0)") + HANG + call)
    slurm.run(f"{RUN} -- python3 app.py", "-N1 -c1")
    summary = tool.report()
    assert share_of(summary, "wait_for_peer") == pytest.approx(90, abs=12)
    assert summary["time_split"]["sleep"] == pytest.approx(90, abs=5)


@full
def test_neither_end_of_a_pipe_is_blamed_for_waiting_on_the_stage_between_them(slurm, tool):
    slurm.run(f"{RUN} -- sh -c 'base64 /dev/urandom | timeout 7 xz -T1 | wc -c'", "-N1 -c2")
    summary = checked_report(tool)
    assert "liblzma" in summary["hotspots"][0]["file"]
    assert summary["time_split"]["sleep"] + summary["time_split"]["io"] < 10


def test_a_task_that_starts_ranks_is_not_one_itself(slurm, tool):
    ranks = "for i in 0 1; do RANK=$i LOCAL_RANK=$i sleep 2 & done; wait"
    slurm.run(f"{RUN} -- srun -n1 bash -c '{ranks}'", "-N1 -c1")
    ranked = [
        (each["command"], each["rank"]) for each in tool.report()["processes"] if each["rank"] is not None
    ]
    assert sorted(ranked) == [("sleep", 0), ("sleep", 1)]


def run_hybrid(slurm, tool, compiler, ranks, words, variables=""):
    build(tool, "env", f"OMPI_CC={compiler}", "mpicc.openmpi", "-g", "-O2", "-fopenmp", TIMED / "hybrid.c")
    threads = (len(words.split()) - 2) // ranks
    command = f"OMP_NUM_THREADS={threads} {variables} {RUN} -- {OPEN_MPI} -n {ranks} ./app {words}"
    truth = re.search(r"efficiencies (\S+) (\S+) (\S+)", slurm.output(slurm.run(command, "-N1 -c2")))
    return checked_report(tool), list(map(float, truth.groups()))


@alone
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("policy", ["", "OMP_WAIT_POLICY=passive"])
def test_a_hybrid_program_agrees_with_its_own_timers(slurm, tool, compiler, policy):
    summary, truth = run_hybrid(slurm, tool, compiler, 2, "20 10 120 60 30 20", policy)
    assert list(summary["efficiency"].values()) == pytest.approx(truth, abs=5)
    assert [(each["threads"], each["cores"]) for each in summary["ranks"]] == [(2, 2), (2, 2)]
    assert "thread-wait" not in findings_of(summary)  # four threads on two cores wait for those first
    assert policy or "4 threads shared 2 cores" in findings_of(summary)["cpu-contention"]["message"]


@alone
@pytest.mark.parametrize(
    ("compiler", "policy", "words", "expected"),
    [
        ("gcc", "active", "0 2 20", "The work is uneven"),
        ("clang", "passive", "0 2 20", "The work is uneven"),
        ("gcc", "passive", "30 5 5", "in a serial section"),
        ("clang", "active", "30 5 5", "in a serial section"),
        ("gcc", "active", "0 20 20", None),
    ],
)
def test_uneven_work_is_told_from_a_serial_section(slurm, tool, compiler, policy, words, expected):
    summary, truth = run_hybrid(slurm, tool, compiler, 1, f"10 {words}", f"OMP_WAIT_POLICY={policy}")
    assert list(summary["efficiency"].values()) == pytest.approx(truth, abs=5)
    assert summary["time_split"]["thread_wait"] == pytest.approx(100 - truth[0], abs=6)
    assert list(found := findings_of(summary)) == ["thread-wait"] * bool(expected)
    if expected:
        assert expected in found["thread-wait"]["message"]
        assert "work (hybrid.c:15)" in found["thread-wait"]["message"]


@alone
def test_threads_that_are_bound_to_one_core_are_counted(slurm, tool):
    summary, _ = run_hybrid(slurm, tool, "gcc", 1, "7 0 20 20", "OMP_PROC_BIND=master OMP_PLACES=threads")
    assert list(found := findings_of(summary)) == ["bad-binding"]
    assert "2 threads bound to 1 of 2 cores" in found["bad-binding"]["message"]


TOPOLOGY = (
    '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n[ system ]\nwater\n[ molecules ]\n'
)


@alone
def test_gromacs_agrees_with_perf_and_is_healthy(slurm, tool):
    (tool.folder / "topol.top").write_text(TOPOLOGY)
    (tool.folder / "grompp.mdp").write_text("dt = 0.002\nnsteps = -1\ncoulombtype = PME\ngen-vel = yes\n")
    tool.shell("gmx solvate -cs spc216 -box 4 -o conf.gro -p topol.top && gmx grompp")
    mdrun = "gmx mdrun -ntmpi 1 -ntomp 2 -maxh 0.007"
    slurm.run(f"perf record -N -F 499 {mdrun} && {RUN} -- {mdrun}", "-N1 -c2")
    perf = subprocess.check_output(
        ["perf", "report", "-f", "--stdio", "--sort", "symbol"], cwd=tool.folder, text=True
    )
    shares = Counter()  # perf may give one function several rows
    for share, name in re.findall(r"(\S+)% +\[.\] (?!0x)(\S+)", perf):
        shares[name] += float(share)
    named, summary = shares.most_common(3), checked_report(tool)
    assert summary["hotspots"][0]["function"] == named[0][0]
    assert {name: share_of(summary, name) for name, _ in named} == pytest.approx(dict(named), abs=6)
    assert "looks healthy" in " ".join(tool("report").stdout.split())
