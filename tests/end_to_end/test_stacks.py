"""Stacks of real programs that time themselves, as jobs of an unprivileged user."""

import json
import re
import shutil
import subprocess

import pytest
from support.manual import block
from support.tool import SUPPORT
from support.waiting import wait_for

RUN = "omnistat-lite run --no-report --interval 0.2"
MPIS = {
    "openmpi": "mpirun.openmpi --mca ras ^slurm --mca plm isolated --bind-to none --oversubscribe -n 2",
    "mpich": "mpirun.mpich -launcher fork -rmk user -n 2",
}
cluster = pytest.mark.root
full = pytest.mark.full


def run_ranks(slurm, tool, mpi, mode, seconds, state="COMPLETED", flags=""):
    subprocess.run(
        [f"mpicc.{mpi}", "-g", "-O1", SUPPORT / "ranks.c", "-o", tool.folder / "ranks"], check=True
    )
    job = slurm.run(f"{RUN} {flags} -- {MPIS[mpi]} ./ranks {mode} {seconds}", "-N1 -c2", state=state)
    waits = {
        int(rank): float(share) for rank, share in re.findall(r"rank (\d) waited (\S+)", slurm.output(job))
    }
    summary = tool.report()
    return summary, {each["rule"]: each for each in summary["findings"]}, waits


@cluster
@pytest.mark.parametrize("mpi", ["openmpi", pytest.param("mpich", marks=full)])
def test_the_share_in_mpi_is_right_and_the_slow_rank_is_named(slurm, tool, mpi):
    summary, found, waits = run_ranks(slurm, tool, mpi, "slow", 12)
    assert {each["rank"]: each["mpi_percent"] for each in summary["ranks"]} == pytest.approx(waits, abs=8)
    assert summary["time_split"]["mpi"] == pytest.approx(sum(waits.values()) / 2, abs=8)
    assert "wait for rank 1 on node1" in found["straggler"]["message"]
    assert "Meanwhile rank 1 was in relax_grid (ranks.c:12)" in found["straggler"]["message"]
    call = summary["mpi_calls"][0]
    assert (call["function"], call["file"], call["line"]) == ("MPI_Allreduce", str(SUPPORT / "ranks.c"), 38)
    assert call["percent"] == pytest.approx(sum(waits.values()) / 2, abs=8)
    assert {(each["rank"], each["pid"]) for each in summary["ranks"]} == {
        (each["rank"], each["pid"]) for each in summary["processes"] if each["command"] == "ranks"
    }
    assert "relax_grid" in [each["function"] for each in summary["hotspots"][:3]]
    assert sorted(each["rank"] for each in summary["processes"] if each["command"] == "ranks") == [0, 1]


@cluster
@pytest.mark.parametrize(
    ("mpi", "mode", "words"),
    [
        (
            "openmpi",
            "blocked",
            "rank 0 on node1 in MPI_Recv (ranks.c:34); rank 1 on node1 in write (ranks.c:33)",
        ),
        pytest.param("mpich", "deadlock", "ranks 0 and 1 in MPI_Recv (ranks.c:34)", marks=full),
        pytest.param("openmpi", "deadlock", "ranks 0 and 1 in MPI_Recv (ranks.c:34)", marks=full),
        pytest.param(
            "openmpi", "finalize", "rank 1 on node1 in MPI_Finalize (ranks.c:32); rank 0", marks=full
        ),
    ],
)
def test_a_deadlock_is_a_stall(slurm, tool, mpi, mode, words):
    summary, found, _ = run_ranks(slurm, tool, mpi, mode, 10, "FAILED")
    assert "stall" in found, tool("report").stdout + str(summary["checks"])
    assert words in found["stall"]["message"]
    assert not found.keys() & {"straggler", "mpi-wait"}


@pytest.mark.full
@cluster
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_a_balanced_run_raises_nothing(slurm, tool, mpi):
    summary, found, waits = run_ranks(slurm, tool, mpi, "balanced", 7)
    assert not found.keys() & {"stall", "straggler"}
    assert ("mpi-wait" in found) <= (sum(waits.values()) / 2 > 22)  # other tests may take its cores
    assert {"rule": "straggler", "result": "passed", "reason": None} in summary["checks"]


@pytest.mark.alone
@cluster
@pytest.mark.parametrize("mode", ["chatty", "bulky"])
@pytest.mark.parametrize("mpi", MPIS)
def test_a_job_that_only_communicates_is_no_stall(slurm, tool, mpi, mode):
    _, found, _ = run_ranks(slurm, tool, mpi, mode, 8)
    assert found.keys() & {"stall", "mpi-wait"} == {"mpi-wait"}


@pytest.mark.full
@cluster
def test_with_stacks_off_the_verdict_says_that_the_ranks_went_unseen(slurm, tool):
    summary, _, _ = run_ranks(slurm, tool, "mpich", "balanced", 1, flags="--stacks off")
    assert {
        "rule": "mpi-wait",
        "result": "skipped",
        "reason": "the ranks' stacks were not sampled",
    } in summary["checks"]
    assert (summary["hotspots"], summary["time_split"]) == ([], None)
    assert "has no stacks" in tool("stacks", status=1).stderr


@cluster
@pytest.mark.parametrize(
    "mode", ["lines", *(pytest.param(each, marks=pytest.mark.alone) for each in ("fork", "spawn"))]
)
def test_each_line_of_a_python_program_gets_its_share(slurm, tool, mode):
    """On a crowded machine a thread of Python's pool spins, and takes a share that the timers do not know."""
    shutil.copy(SUPPORT / "lines.py", tool.folder)
    job = slurm.run(f"omnistat-lite run --no-report -- srun python3 lines.py {mode} 30 s3cret", "-N1 -c2")
    truth, summary = json.loads(re.search(r"\{.*\}", slurm.output(job))[0]), tool.report()
    mains = [each for each in summary["hotspots"] if not each["worker"]]
    seen = {name: sum(each["percent"] for each in mains if each["function"] == name) for name in truth}
    assert seen == pytest.approx(truth, abs=10)
    assert {(each["script"], each["rank"]) for each in summary["processes"][:1]} == {("lines.py", 0)}
    exported = tool("export", "--stacks").stdout
    assert "s3cret" not in exported + json.dumps(summary)
    folded = [
        line.rpartition(" ") for line in exported.splitlines() if line.startswith("lines.py (node1, rank 0);")
    ]
    assert sum(int(weight) for _, _, weight in folded) == pytest.approx(30_000, abs=4000)
    if mode == "lines":
        assert summary["time_split"]["sleep"] == pytest.approx(truth["rest"], abs=10)
    else:
        busiest = next(each for each in summary["hotspots"] if each["worker"])
        assert (busiest["function"], busiest["percent"] > 90) == ("decode", True)


@cluster
def test_a_running_job_shows_its_stacks_on_a_login_node(slurm, tool):
    (tool.folder / "hang.py").write_text(
        "import os, pathlib, time\n"
        "def wait_for_ever():\n"
        "    pathlib.Path('began' + os.environ['SLURM_PROCID']).touch(); time.sleep(200)\n"
        "wait_for_ever()\n"
    )
    job = slurm.submit(f"{RUN} -- srun python3 hang.py", "-N2")
    wait_for(lambda: len(list(tool.folder.glob("began*"))) == 2, "the ranks", 60)
    shown = slurm.login("omnistat-lite", "stacks", "--job", job)
    assert shown.stderr == ""
    assert shown.stdout.startswith("ranks 0 and 1 in wait_for_ever (hang.py:3), ")
    assert "    <module> (hang.py:4)\n" in shown.stdout


LAMMPS = """
units lj
lattice fcc 0.8442
region box block 0 24 0 10 0 10
region filled block 0 {filled} 0 10 0 10
boundary f p p
processors 2 1 1
create_box 1 box
create_atoms 1 region filled
mass 1 1.0
velocity all create 0.5 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neigh_modify every 10 delay 0 check no
fix 1 all nve
fix 2 all wall/reflect xlo EDGE xhi EDGE
timestep 0.00001
timer timeout 20 every 100
run 1000000
"""


@pytest.mark.alone
@cluster
@pytest.mark.parametrize("filled", [24, 14])
def test_lammps_agrees_with_its_own_timing_table(slurm, tool, filled):
    (tool.folder / "in.lj").write_text(LAMMPS.format(filled=filled))
    output = slurm.output(slurm.run(f"{RUN} -- {MPIS['openmpi']} lmp -in in.lj", "-N1 -c2"))
    loop = float(re.search(r"Loop time of (\S+)", output)[1])
    least, _, most = map(float, re.search(r"(?m)^Comm *\|([^|]*)\|([^|]*)\|([^|]*)", output).groups())
    summary = tool.report()
    shares = sorted(each["mpi_percent"] for each in summary["ranks"])
    assert shares == pytest.approx([100 * least / loop, 100 * most / loop], abs=8)
    named = [each["message"] for each in summary["findings"] if each["rule"] == "straggler"]
    assert ["wait for rank 0 " in each for each in named] == [True] * (filled == 14)
    assert "LAMMPS_NS::PairLJCut::compute" in [each["function"] for each in summary["hotspots"][:3]]


WAITS = [
    "select.epoll().poll()",
    "select.poll().poll()",
    "select.select([], [], [])",
    "ends = socket.socketpair(); os.read(ends[0].fileno(), 1)",
    "os.read(os.openpty()[1], 1)",
    "os.read(ctypes.CDLL(None).timerfd_create(1, 0), 8)",
    "os.read(ctypes.CDLL(None).inotify_init(), 999)",
]


def test_a_wait_for_an_event_is_not_io(tool):
    for number, call in enumerate(WAITS):
        program = f"import ctypes, os, select, signal, socket; signal.alarm(5); {call}"
        (tool.folder / f"wait{number}.py").write_text(program)
    tool("run", "--no-report", "sh", "-c", "for each in wait*.py; do python3 $each & done; wait")
    split = tool.report()["time_split"]
    assert split["io"] < 5  # a wait of one of the seven would be 14
    assert split["sleep"] > 60


def test_a_wrong_rate_is_refused_with_the_fix(tool):
    assert (
        "write auto, off, or the samples a second" in tool("run", "--stacks", "5000", "true", status=2).stderr
    )


def test_doctor_tells_what_can_be_sampled(tool):
    assert re.search(r"ok +Python stacks .*\n.*ok +native stacks.*\n.*ok +libdw", tool("doctor").stdout)


@pytest.mark.full
def test_the_manuals_commands_for_stacks(tool):
    (tool.folder / "train.py").write_text("import time\ntime.sleep(5)\n")
    done = tool.shell("set -e\n" + block("stacks", "--stacks 20").replace(" --job 1234", ""))
    assert re.search(r"train.py on \S+ in <module> \(train.py:2\)", done.stdout)
    weight = re.search(r"(?m)^train.py \(\S+\);<module> \(\S*train.py:2\) (\d+)$", done.stdout)[1]
    assert int(weight) == pytest.approx(5000, abs=2000)
    assert 40 <= tool.report()["hotspots"][0]["samples"] <= 130
