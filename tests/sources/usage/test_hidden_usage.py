"""Memory and CPU time that a plain look at the job's processes does not show."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support.profiles import build
from support.trees import context_at, reading_of, write_tree
from support.waiting import wait_for

from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.rms.slurm_tasks import SlurmTasks
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.usage import source
from omnistat_lite.sources.usage.table import ProcessTable, Role

MIB, GIB = 1 << 20, 1 << 30
PARENT = 4_000_000


def show(root, pid, forked=False, rollup=None, **sizes):
    parent = 1 if pid == PARENT else PARENT
    files = {
        "stat": f"{pid} (app) S {parent} 1 1 0 -1 {0x40 * forked} 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0",
        "status": "Name:\tapp\n" + "".join(f"{key}:\t{size >> 10} kB\n" for key, size in sizes.items()),
        "smaps_rollup": "".join(f"{key}: {size >> 10} kB\n" for key, size in (rollup or {}).items()),
    }
    write_tree(root / f"proc/{pid}", files)


def job_memory(root):
    job = Job("17", "me", "slurm", {"n": Allocation()}, cgroup="above-step")
    context = context_at(root, job=job, node="n", tasks=SlurmTasks(job, PARENT, root / "proc"))
    usage, *_ = source.discover(context)
    return next(
        value for name, value in reading_of(usage).items() if name.startswith("omnistat_job_memory_bytes")
    )


def test_huge_pages_swap_and_page_tables_count_and_shared_huge_pages_once(tmp_path):
    for pid in (PARENT, PARENT + 1):
        sizes = {"RssAnon": 3 * MIB, "HugetlbPages": 12 * GIB, "VmSwap": GIB, "VmPTE": MIB}
        show(tmp_path, pid, rollup={"Shared_Hugetlb": 10 * GIB}, **sizes)
    assert job_memory(tmp_path) == (10 + 2 * 2 + 2) * GIB + 8 * MIB


@pytest.mark.parametrize(
    ("files", "more"),
    [
        ({}, 2 * GIB),
        ({"hugetlb.2MB.current": 5 * GIB, "hugetlb.2MB.rsvd.current": 5 * GIB}, 5 * GIB),
        (
            {"memory.stat": f"anon {GIB}\nfile {3 * GIB}\nshmem 0\nunevictable {4 * GIB}\nsock {GIB}\n"},
            6 * GIB,
        ),
    ],
    ids=["mapped huge pages", "a file of them", "locked files and sockets"],
)
def test_a_cgroup_counts_all_that_cannot_be_taken_back(tmp_path, files, more):
    show(tmp_path, PARENT, HugetlbPages=2 * GIB)
    write_tree(tmp_path, {"proc/self/cgroup": "0::/job_17/step_0"})
    write_tree(
        tmp_path / "sys/fs/cgroup/job_17", {"memory.stat": f"anon {GIB}\nfile {3 * GIB}\nshmem 0\n", **files}
    )
    assert job_memory(tmp_path) == pytest.approx(GIB + more, abs=5 * MIB)


def test_forked_workers_of_any_size_have_their_own_memory(tmp_path):
    for pid in range(PARENT, PARENT + 9):
        rollup = {"Anonymous": 4 * GIB, "Pss_Anon": 4 * GIB, "Pss_Shmem": 0}
        show(tmp_path, pid, pid != PARENT, rollup, RssAnon=4 * GIB)
    assert job_memory(tmp_path) == 36 * GIB


def test_forked_workers_that_cannot_be_looked_into_are_named(tmp_path, monkeypatch):
    for pid in (PARENT, PARENT + 1):
        show(tmp_path, pid, pid != PARENT, RssAnon=4 * GIB)
    notes, job = [], Job("17", "me", "slurm", {"n": Allocation()})
    tasks = SlurmTasks(job, PARENT, tmp_path / "proc")
    usage, *_ = source.discover(
        context_at(tmp_path, job=job, tasks=tasks, note=lambda name, _: notes.append(name))
    )
    usage.read()
    assert "job-memory" not in notes
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 60)
    monkeypatch.setattr(time, "clock_gettime", lambda clock, now=time.clock_gettime: now(clock) + 60)
    usage.read()
    assert "job-memory" in notes


def test_a_file_in_shared_memory_is_named_and_no_smaller_request_is_advised(tool):
    config = tool.configure("[omnistat.findings]\nrequest_minutes = 0")
    grant = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_JOB_NODELIST": "n", "SLURM_MEM_PER_NODE": "8000"}
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        script = f"PATH=/bin; head -c 200M /dev/zero >{file.name}; sleep 3"
        tool("run", "--no-report", "/bin/sh", "-c", script, env={**grant, "PATH": str(tool.program.parent)})
    summary = tool.report("--config", config)
    assert ["/dev/shm" in each["reason"] for each in summary["unavailable"]] == [True]
    assert {each["rule"]: each["result"] for each in summary["checks"]}["memory-request"] == "skipped"


MAIN_THREAD_ENDS = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
void *hold(void *none) { char *volatile p = malloc(200 << 20); memset(p, 1, 200 << 20); sleep(3); return p; }
int main(void) { pthread_t thread; pthread_create(&thread, 0, hold, 0); pthread_exit(0); }
"""


@pytest.fixture
def app(tool):
    (tool.folder / "app.c").write_text(MAIN_THREAD_ENDS)
    build(tool, "gcc", "-pthread", "app.c")
    return tool.folder / "app"


def test_a_process_whose_main_thread_has_ended_still_holds_its_memory(tool, app):
    tool("run", "--no-report", "--interval", "0.1", app)
    # Its main thread is gone before it allocates. How long the allocating takes depends on the machine's load.
    (highest,) = tool.query("max_over_time(omnistat_job_memory_bytes[1h])")
    assert 200 * MIB < float(highest["value"][1]) < 210 * MIB


def test_a_fork_of_ours_becomes_the_jobs_though_its_main_thread_ends_unseen(tool, app, monkeypatch):
    fork = tool.folder / "omnistat-lite-main"
    fork.write_text(
        f"import os; print(flush=True); input(); os.execve('{app}', ['app'], {{'PMI_RANK': '3'}})"
    )
    job, pipe = Job("17", "me", "slurm", {"n": Allocation()}), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-I", fork, "run"], stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        table = ProcessTable(Context(job=job, tasks=SlurmTasks(job, child.pid, Path("/proc"))), {})
        with monkeypatch.context() as patch:
            # Otherwise the test would count as the collector, and the child as its helper.
            patch.setattr(os, "getpid", lambda: 0)
            table.admit_new()
        process = table.processes[child.pid]
        assert process.role is Role.RUN
        child.stdin.write(b"\n")
        child.stdin.flush()
        wait_for(lambda: "zombie" in Path(f"/proc/{child.pid}/status").read_text(), "its main thread's end")
        table.read_known(None, ours_too=True)
        child.kill()
    assert (process.role, process.rank) == (Role.JOB, 3)


CHILDREN = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.%s)
for _ in range(8):
    if not os.fork():
        while time.process_time() < 0.2: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass
"""


@pytest.mark.full
@pytest.mark.parametrize(("handler", "sources"), [("SIG_IGN", ["job-cpu"]), ("SIG_DFL", [])])
def test_children_that_nobody_waits_for_are_named(tool, handler, sources):
    tool("run", "--no-report", "python3", "-c", CHILDREN % handler)
    assert [each["source"] for each in tool.report()["unavailable"]] == sources
