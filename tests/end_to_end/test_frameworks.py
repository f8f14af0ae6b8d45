"""Real PyTorch, Dask and mpi4py, as jobs of an unprivileged user."""

import re
import sys
from pathlib import Path

import pytest
from support.profiles import OPEN_MPI, RUN, checked_report, findings_of, share_of

pytestmark = pytest.mark.alone
PYTHON = Path(sys.prefix, "frameworks/bin/python")
SOLVE = """import time
def solve(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(5000))
"""
DASK = """
from distributed import Client, LocalCluster
if __name__ == "__main__":
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        with Client(cluster) as client: client.gather(client.map(solve, [0.4] * 80, pure=False))
"""
RANKS = """{start}
waited = 0
for step in range(200):
    solve(0.1 if rank else 0.02)
    began = time.time()
    {call}
    waited += time.time() - began
if not rank: print("waited", waited)
"""
TORCHRUN = f"GLOO_SOCKET_IFNAME=lo {RUN} -- {PYTHON} -m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2"
GLOO = """import atexit, torch, torch.distributed as dist; dist.init_process_group('gloo'); rank = dist.get_rank(); \
atexit.register(dist.destroy_process_group)"""  # or gloo's threads may abort the exit
FRAMEWORK = """
import collections, time, torch
def fit(model, loader, steps):
    optimizer, spent = torch.optim.Adam(model.parameters()), collections.Counter()
    def lap(name):
        nonlocal last
        spent[name] += time.time() - last
        last = time.time()
    last = time.time()
    while sum(spent.values()) < steps:
        batch = next(iter(loader)); lap("loading")
        loss = model(batch).sum(); lap("forward")
        loss.backward(); lap("backward")
        optimizer.step(); lap("optimizer")
    return spent
"""
TRAIN = """import sys, torch; sys.path.append("site-packages"); import framework
model = torch.nn.Sequential(*(torch.nn.Linear(700, 700) for _ in range(6)))
spent = framework.fit(model, torch.utils.data.DataLoader(torch.rand(400, 700), 400, shuffle=True), 30)
print(dict(spent))
"""


def test_dask_shows_the_function_that_computes(slurm, tool):
    (tool.folder / "app.py").write_text(SOLVE + DASK)
    slurm.run(f"{RUN} -- {PYTHON} app.py", "-N1 -c2")
    summary = checked_report(tool)
    assert (summary["hotspots"][0]["function"], summary["hotspots"][0]["worker"]) == ("solve", True)
    assert share_of(summary, "solve") > 75
    assert not findings_of(summary).keys() & {"thread-wait", "serial-code"}


@pytest.mark.parametrize(
    ("launch", "start", "call", "name"),
    [
        (TORCHRUN, GLOO, "dist.all_reduce(torch.ones(9))", "all_reduce"),
        (
            f"{RUN} -- {OPEN_MPI} -n 2 {PYTHON}",
            "from mpi4py.MPI import COMM_WORLD as comm; rank = comm.rank",
            "comm.Barrier()",
            "MPI_Barrier",
        ),
    ],
    ids=["gloo", "mpi4py"],
)
def test_the_slow_one_of_two_python_ranks_is_named_with_its_function(slurm, tool, launch, start, call, name):
    (tool.folder / "app.py").write_text(SOLVE + RANKS.format(start=start, call=call))
    waited = float(re.search(r"waited (\S+)", slurm.output(slurm.run(f"{launch} app.py", "-N1 -c2")))[1])
    summary = checked_report(tool)
    assert summary["hotspots"][0]["function"] == "solve"
    assert "Meanwhile rank 1 was in solve (app.py:4)" in findings_of(summary)["straggler"]["message"]
    assert "serial-code" not in findings_of(summary)
    assert (summary["mpi_calls"][0]["function"], summary["mpi_calls"][0]["line"]) == (name, 10)
    assert summary["ranks"][0]["mpi_percent"] == pytest.approx(
        100 * waited / summary["job"]["seconds"], abs=12
    )


def test_a_frameworks_one_call_is_divided_into_its_stages(slurm, tool):
    (tool.folder / "site-packages").mkdir()
    (tool.folder / "site-packages/framework.py").write_text(FRAMEWORK)
    (tool.folder / "app.py").write_text(TRAIN)
    output = slurm.output(slurm.run(f"OMP_NUM_THREADS=1 {RUN} -- {PYTHON} app.py", "-N1 -c1"))
    truth = {name: 100 * float(seconds) / 30 for name, seconds in re.findall(r"'(\w+)': ([\d.]+)", output)}
    spot = checked_report(tool)["hotspots"][0]
    parts = {each["name"]: 100 * each["percent"] / spot["percent"] for each in spot["parts"]}
    assert {name: parts.get(name, 0) for name in truth} == pytest.approx(truth, abs=10)
    assert "Inside <module> (app.py:3)" in tool("report").stdout
