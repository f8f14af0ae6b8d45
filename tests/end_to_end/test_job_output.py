"""Real programs that fail or count, and the places where a job's output can go."""

import json
import os
import pty
import re
import sys
from datetime import datetime
from pathlib import Path

import pytest
from support.flux import Flux
from support.profiles import OPEN_MPI, RUN, build
from support.waiting import wait_for

full = pytest.mark.full
FRAMEWORKS = Path(sys.prefix, "frameworks/bin")
FAILS = """import os, sys, time
rank = int(os.environ.get("SLURM_PROCID", 0))
for step in range(1, 9):
    print(f"step {step}/20 loss 0.{step}", flush=True)
    time.sleep(0.2)
if rank == int(os.environ.get("SLURM_NTASKS", 1)) - 1:
    {}["salinity"]
"""
KEY_ERROR = "KeyError: 'salinity'"


def cause_of(tool, *flags):
    cause = tool.report(*flags)["job"]["cause"]
    return cause and (cause["text"], cause["rank"], cause["file"] and Path(cause["file"]).name, cause["line"])


@pytest.mark.parametrize(
    ("script", "options", "rank"),
    [
        ("omnistat-lite run -- srun -l python3 app.py", "-e errors", 1),
        *(
            pytest.param(*each, marks=full)
            for each in (
                (f"{RUN} -- srun -o rank-%j-%t.log python3 app.py", "", 1),
                (f"set -o pipefail; {RUN} -- srun python3 app.py 2>&1 | tee copy", "", 1),
                (f"srun -l {RUN} -- python3 app.py", "", 1),
                ("set -e; omnistat-lite start; srun python3 app.py >own.log 2>&1; omnistat-lite stop", "", 1),
                (
                    f"{RUN} --log own.log -- srun -n1 -N1 sh -c 'python3 app.py 2>&1 | cat >own.log; exit 1'",
                    "",
                    0,
                ),
            )
        ),
    ],
)
def test_the_output_is_found_wherever_the_script_sends_it(slurm, tool, script, options, rank):
    (tool.folder / "app.py").write_text(FAILS)
    slurm.run(script, f"-N2 -n2 {options}", state="FAILED")
    slurm.login("omnistat-lite", "report")  # what the job left unsearched, only its owner's report searches
    summary = tool.report()
    assert cause_of(tool) == (KEY_ERROR, rank, "app.py", 7)
    assert (summary["progress"]["done"], summary["progress"]["total"]) == (8, 20)
    assert summary["figures_of_merit"][0]["last"] == 0.8
    if options:
        assert f'exit code 1: "{KEY_ERROR}" (rank 1, app.py:7).' in " ".join(
            (tool.folder / "errors").read_text().split()
        )


def test_a_redirection_is_read_from_where_it_stood_and_stores_one_masked_line(tool):
    (tool.folder / "log").write_text("ValueError: of yesterday\nstep 7/9\n")
    program = "print('private words'); raise OSError('no login with token=hunter2hunter2 <blink>')"
    tool.shell(f'{RUN} -- python3 -c "{program}" >>log 2>&1', status=1)
    summary = tool.report("--html", "page.html")
    assert (summary["job"]["cause"]["text"], summary["progress"]) == (
        "OSError: no login with token=*** <blink>",
        None,
    )
    assert "<blink>" not in (tool.folder / "page.html").read_text()
    assert "token=***" in tool("jobs").stdout
    stored = b"".join(path.read_bytes() for path in tool.data.rglob("*") if path.is_file())
    assert not re.search(b"hunter2|private words", stored)
    assert "no login" not in tool("export").stdout  # and so not on a central server


@full
def test_nothing_is_read_when_it_is_off_and_a_terminal_is_said_to_be_unread(tool):
    tool.shell(f"{RUN} --log off -- python3 -c 1/0 >log 2>&1", status=1)
    assert cause_of(tool) is None
    assert not (tool.job_folder / "output.json").exists()
    ours, its = pty.openpty()
    tool.popen(*RUN.split()[1:], "--", "python3", "-c", "1/0", stdout=its, stderr=its).wait()
    assert b"ZeroDivisionError" in os.read(ours, 9999)
    assert "The job's output was not read: it went to a terminal." in tool.report()["notes"]


@full
def test_the_failures_of_an_array_are_grouped_by_their_cause(slurm, tool):
    program = (
        "import os; n = int(os.environ['SLURM_ARRAY_TASK_ID']); n < 3 and {}[f'case{n}']; n == 3 and 1 / 0"
    )
    (tool.folder / "app.py").write_text(program)
    array = slurm.submit(f"{RUN} -- python3 app.py", "-N1 --array=0-4")
    slurm.cluster.wait(array)
    (listed,) = json.loads(tool("jobs", "--job", array, "--json").stdout)["jobs"]
    assert [sorted(each["tasks"]) for each in listed["causes"]] == [
        [f"{array}_{n}" for n in range(3)],
        [f"{array}_3"],
    ]
    assert re.search(r'3 tasks \(.*\): "KeyError', " ".join(tool("jobs", "--job", array).stdout.split()))


@full
def test_named_tasks_that_share_one_file_are_not_given_each_others_lines(slurm, tool):
    slurm.run(
        f"{RUN} --name a -- sh -c 'sleep 2; exit 1' & {RUN} --name b -- python3 -c 'import time; time.sleep(1); 1/0' & wait",
        "-N1 -c2",
    )
    assert [each["cause"] for each in json.loads(tool("jobs", "--json").stdout)["jobs"]] == [None, None]


@full
@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.flux)])
def test_under_flux(tool, real):
    (tool.folder / "app.py").write_text(FAILS)
    Flux(tool, real).batch(f"{RUN} -- python3 app.py", status=1)
    assert cause_of(tool) == (KEY_ERROR, None, "app.py", 7)


READS = "program solver\n  real x\n  open(10, file='input')\n  read(10, *) x\nend program\n"
ABORTS = """#include <mpi.h>
#include <stdio.h>
int main() {
    int rank;
    MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1) { fprintf(stderr, "ERROR: the mesh has no cells\\n"); MPI_Abort(MPI_COMM_WORLD, 3); }
    MPI_Barrier(MPI_COMM_WORLD);
}
"""


@full
def test_a_runtime_error_of_gfortran(slurm, tool):
    (tool.folder / "solver.f90").write_text(READS)
    (tool.folder / "input").touch()
    (tool.folder / "input").chmod(0o666)
    build(tool, "gfortran", "-g", "solver.f90")
    slurm.run(f"{RUN} -- srun ./app", "-N1", state="FAILED")
    assert cause_of(tool) == ("Fortran runtime error: End of file", 0, "solver.f90", 4)


@full
@pytest.mark.parametrize(("mpi", "launcher"), [("openmpi", f"{OPEN_MPI} -n 2"), ("mpich", "srun --mpi=pmi2")])
def test_what_a_rank_says_before_mpi_abort(slurm, tool, mpi, launcher):
    (tool.folder / "app.c").write_text(ABORTS)
    build(tool, f"mpicc.{mpi}", "app.c")
    job = slurm.run(f"{RUN} -- {launcher} ./app", "-N1 -n2", state="FAILED")
    rank = 1 if "rank 1" in slurm.output(job) else None  # Open MPI sometimes loses its own message
    assert cause_of(tool)[:2] == ("ERROR: the mesh has no cells", rank)


@full
def test_a_missing_library(slurm, tool):
    (tool.folder / "app.c").write_text("int main() {}")
    build(tool, "cc", "-shared", "app.c", name="libmesh.so")
    build(tool, "cc", "app.c", "-Wl,--no-as-needed", "-L.", "-lmesh")
    slurm.run(f"{RUN} -- srun ./app", "-N2", state="FAILED")
    assert "error while loading shared libraries: libmesh.so" in cause_of(tool)[0]
    assert "ldd" in tool.report()["findings"][0]["advice"]


@full
@pytest.mark.parametrize("log", ["../log", "log"])
def test_a_full_disk_is_told_even_if_the_log_itself_has_filled_it(slurm, tool, log):
    file = "open('checkpoint', 'w')" if log == "../log" else "None"
    (tool.folder / "app.py").write_text(f"print('x' * 999_999, file={file}, flush=True)")
    inner = f"mount -t tmpfs -o size=256k small small; cd small; {RUN} --data ../omnistat-data -- python3 ../app.py >{log} 2>&1"
    slurm.run(f"mkdir small; unshare --map-root-user --mount sh -c '{inner}'", "-N1", state="FAILED")
    found = tool.report()["findings"][0]
    assert "the disk of the working folder was full" in found["message"]
    assert ("No space left on device" in found["message"]) == (log == "../log")
    assert "Free some space" in found["advice"]


RANKS = """import torch, torch.distributed as dist
dist.init_process_group("gloo")
for step in range(99):
    if dist.get_rank() == 1 and step == 5:
        torch.ones(2, 3) @ torch.ones(2, 3)
    dist.all_reduce(torch.ones(9))
"""


@full
def test_an_exception_on_one_rank_of_torchrun(slurm, tool):
    (tool.folder / "train.py").write_text(RANKS)
    torchrun = f"{FRAMEWORKS}/torchrun --master-addr 127.0.0.1 --nproc-per-node 3"
    slurm.run(f"GLOO_SOCKET_IFNAME=lo {RUN} -- {torchrun} train.py", "-N1 -c2", state="FAILED")
    text, *place = cause_of(tool)
    assert ("mat1 and mat2 shapes cannot be multiplied" in text, place) == (True, [1, "train.py", 5])


COUNTS = """import time, tqdm
for _ in tqdm.trange(5, desc="Loading shards"): time.sleep(0.2)
began = time.time()
for step in tqdm.trange(6000):
    time.sleep(max(began + (step + 1) / 12.5 - time.time(), 0))
    open("truth", "a").write(".")
"""


@full
def test_a_tqdm_job_is_warned_early_and_then_told_a_time_that_would_do(slurm, tool):
    (tool.folder / "train.py").write_text(COUNTS)
    job = slurm.submit(f"date +%s >began; omnistat-lite run -- {FRAMEWORKS}/python train.py", "-N1 -t2")
    output = tool.folder / f"slurm-{job}.out"
    warned = wait_for(
        lambda: (
            output.exists()
            and re.search(r"omnistat-lite, (\S+ \S+) .* will-not-finish: At (\S+)", output.read_text())
        ),
        "the warning",
        90,
    )
    assert (
        datetime.fromisoformat(f"{warned[1]}+00:00").timestamp() - int((tool.folder / "began").read_text())
        <= 30
    )
    assert float(warned[2]) == pytest.approx(12.5, rel=0.05)
    assert re.search(r"Progress: [\d,]+ of 6,000 steps", tool("top").stdout)
    slurm.cluster.ask("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    slurm.wait(job, "TIMEOUT")
    progress = tool.report()["progress"]
    assert progress["done"] == pytest.approx((tool.folder / "truth").stat().st_size, rel=0.05)
    assert progress["per_second"] == pytest.approx(12.5, rel=0.05)
    # It needs 8 minutes. The warning, the line at the limit and the report all say so.
    assert set(re.findall(r"--time=[\d:]+", output.read_text() + tool("report").stdout)) == {
        "--time=00:10:00"
    }
    assert output.read_text().count("will-not-finish:") == 1


MELT = """units lj
lattice fcc 0.8442
region box block 0 10 0 10 0 10
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.4 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
fix 1 all nve
thermo 10
thermo_style custom step cpu
timer timeout 20 every 10
run 1000000
"""


@pytest.mark.alone
def test_lammps_agrees_with_its_own_count_and_rate(slurm, tool):
    (tool.folder / "in.melt").write_text(MELT)
    output = slurm.output(slurm.run(f"{RUN} -- {OPEN_MPI} -n 1 lmp -in in.melt", "-N1 -c2"))
    seconds, steps = map(float, re.search(r"Loop time of (\S+) on 1 procs for (\d+) steps", output).groups())
    progress = tool.report()["progress"]
    assert (progress["done"], progress["total"]) == (steps, 1_000_000)
    # Our rate is that of the later half, and the machine's speed may drift.
    rows = [(int(step), float(at)) for step, at in re.findall(r"(?m)^ +(\d+) +([\d.]+) *$", output)]
    step, at = next(row for row in rows if row[1] >= seconds / 2)
    assert progress["per_second"] == pytest.approx((steps - step) / (seconds - at), rel=0.05)
