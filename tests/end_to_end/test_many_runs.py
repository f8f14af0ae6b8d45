"""A real scaling study and a real sweep, on the test cluster."""

import csv
import json
import re

import pytest
from support.profiles import OPEN_MPI, RUN, build

# The ranks wait rather than compute, since the machine may have fewer cores than the job was granted.
SOLVER = r"""#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
int main(int argc, char **argv) { int rank, size; MPI_Init(0, 0);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank); MPI_Comm_size(MPI_COMM_WORLD, &size);
  double began = MPI_Wtime();
  for (int step = 1; step <= 100; step++) {
    usleep(400000 / size + (rank ? 0 : 90000)); MPI_Barrier(MPI_COMM_WORLD);
    if (!rank && argc > 1) printf("step %d/100\n", step), fflush(stdout); }
  if (!rank) printf("took %f\n", MPI_Wtime() - began);
  MPI_Finalize(); }"""


@pytest.mark.alone
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("argument", "basis"), [("counting", "progress"), ("", "duration")])
def test_the_speedups_are_those_of_the_programs_own_timer(slurm, tool, argument, basis):
    (tool.folder / "app.c").write_text(SOLVER)
    build(tool, "mpicc.openmpi", "-g", "-O2", "app.c")
    launch = f"{RUN} -- {OPEN_MPI} --mca mpi_yield_when_idle 1 -n {{}} ./app {argument}"
    jobs = [slurm.run(launch.format(ranks), f"-N1 -c{ranks} -J solver") for ranks in (1, 2, 4)]
    timed = [float(re.search(r"took (\S+)", slurm.output(job))[1]) for job in jobs]
    compared = json.loads(tool("compare", "solver", "--json").stdout)
    assert [(each["job"], each["cores"]) for each in compared["scaling"]] == list(zip(jobs, (1, 2, 4)))
    assert [each["speedup"] for each in compared["scaling"]] == pytest.approx(
        [timed[0] / t for t in timed], rel=0.05
    )
    assert (compared["study"]["basis"], compared["study"]["largest_efficient"]) == (basis, 2)
    assert "Time in MPI grew" in " ".join(tool("compare", *jobs).stdout.split())


TRAIN = """import os, time, omnistat_lite
task = int(os.environ["SLURM_ARRAY_TASK_ID"])
for step in range(1, 41):
    time.sleep(0.1)
    print(f"step {step}/40", flush=True)
    omnistat_lite.fom("=score", float("nan") if task == 2 and step > 20 else 1 / (task - 7))
if task == 3: raise ValueError("bad rate")
"""


@pytest.mark.full
def test_a_sweep_has_a_row_for_each_task_in_any_order(slurm, tool):
    (tool.folder / "train.py").write_text(TRAIN)
    array = slurm.run(f"{RUN} -- {tool.python} train.py; true", "--array=2,3,9,10 -N1 -c1")
    text = tool("jobs", "--job", array, "--wait", "inf").stdout
    rows = dict(re.findall(rf"(?m)^  {array}_(\d+) +(\w.*)$", text))
    assert list(rows) == ["2", "3", "9", "10"]
    assert re.match(r"diverged .* NaN +diverged", rows["2"]) and " 0.333333" in rows["10"]
    assert re.search(rf'{array}_3 +exit 1 .*\n +"ValueError: bad rate"', text)
    assert f"{array}_2 diverged" in " ".join(tool("jobs").stdout.split())

    table = list(
        csv.DictReader(
            tool("jobs", "--job", array, "--csv", "--sort", "=score", "--reverse").stdout.splitlines()
        )
    )
    assert [row["id"].partition("_")[2] for row in table] == ["9", "10", "3", "2"]
    assert [row["merit_=score"][:6] for row in table] == ["0.5", "0.3333", "-0.25", "nan"]
    # It makes just under ten steps a second, and each is seen up to a look late.
    assert 5 < float(table[0]["rate"]) < 10.5 and table[2]["cause"].startswith('"ValueError')
    assert "Give --sort one of" in tool("jobs", "--job", array, "--sort", "los", status=2).stderr
    assert len(json.loads(tool("compare", array, "--json").stdout)["runs"]) == 4
    assert "only one run" in tool("compare", f"{array}_9", status=1).stderr
