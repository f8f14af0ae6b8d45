"""What the job itself uses on a node, on real processes and on recorded cgroup trees."""

import itertools
import json
import math
import mmap
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.record import journal_samples
from support.trees import context_at, reading_of, write_tree

from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Stat, uptime
from omnistat_lite.rms.flux import FluxTasks
from omnistat_lite.rms.pbs import PbsTasks
from omnistat_lite.rms.slurm_tasks import SlurmTasks
from omnistat_lite.sources.usage import memory, source, tree
from omnistat_lite.sources.usage.accounts import Accounts
from omnistat_lite.sources.usage.table import Process, Role
from omnistat_lite.sources.usage.top import TopProcesses

MIB = 1 << 20

MEASURED = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
json.dump(sum(each.ru_utime + each.ru_stime for each in used), open("truth.json", "w"))
"""


def test_short_lived_processes_count_and_make_few_series(tool):
    churn = "for i in $(seq 2500); do /bin/true; done; python3 workload.py 1 10"
    tool("run", "--no-report", "--interval", "0.1", "python3", "-c", MEASURED, "bash", "-c", churn)
    summary = tool.report()
    truth = json.loads((tool.folder / "truth.json").read_text())
    assert summary["nodes"][0]["cpu_seconds"] == pytest.approx(truth, rel=0.05)
    assert len({name for _, name, _, _ in journal_samples(tool.job_folder) if "pid=" in name}) < 300


@pytest.mark.full
def test_our_own_brief_commands_are_not_the_jobs(tool):
    script = "for i in $(seq 15); do omnistat-lite fom rate $i; omnistat-lite annotate a$i; done"
    tool("run", "--no-report", "--interval", "0.1", "python3", "-c", MEASURED, "bash", "-c", script)
    summary = tool.report()
    with_ours = json.loads((tool.folder / "truth.json").read_text())
    # The kernel rounds each command's time down, by a hundredth on average, and its exit follows our look.
    assert summary["nodes"][0]["cpu_seconds"] < 30 * 0.01 + 0.2 * with_ours


class Proc:
    """A recorded /proc, in which a process can be held at any stage of its start."""

    def __init__(self, root, job, root_pid, tasks=Tasks):
        self._root, self._started, self._faults = root, int(100 * uptime()), 0
        write_tree(root, {"proc/self/io": ""})
        self.usage = tree.TreeUsage(
            context_at(root, job=job, node="n", tasks=tasks(job, root_pid, root / "proc")), {}
        )

    def show(self, pid, parent, name, arguments="", environ="", forked=False, state="R"):
        self._faults += 1
        stat = f"{pid} ({name}) {state} {parent} 1 1 0 -1 {0x40 * forked} {self._faults} 0 0 0 0 0 0 0 20 0 1 0 {self._started} 0"
        files = {"stat": stat, "status": "", "io": ""}
        for file, words in (("cmdline", arguments), ("environ", environ)):
            files[file] = "".join(f"{word}\0" for word in words.split())
        write_tree(self._root, {f"proc/{pid}/{file}": text for file, text in files.items()})

    def look(self, pid):
        self.usage.scan()
        return self.usage.table.processes[pid].role, self.usage.table.processes[pid].step


BROKER, CHILD, TASK = 4_000_001, 4_000_002, 4_000_003


@pytest.fixture
def under_flux(tmp_path):
    job = Job("fOuter", "ada", "flux", {"n": Allocation()}, step_variable="FLUX_JOB_ID")
    proc = Proc(tmp_path, job, BROKER, FluxTasks)
    proc.show(BROKER, 1, "flux-broker-2", "broker", "FLUX_JOB_ID=fOuter")
    return proc


@pytest.mark.parametrize(
    ("arguments", "role"),
    [
        ("/usr/libexec/flux/flux-shell 17", Role.DAEMON),
        ("python3 /usr/libexec/flux/cmd/flux-job-validator.py", Role.DAEMON),
        ("bash ./job.sh /usr/libexec/flux/", Role.JOB),
    ],
)
def test_a_brokers_child_is_judged_only_when_its_exec_is_done(under_flux, arguments, role):
    under_flux.show(CHILD, BROKER, "job-exec", "broker", "FLUX_JOB_ID=fOuter", forked=True)
    assert under_flux.look(CHILD) == (Role.DAEMON, None)
    under_flux.show(CHILD, BROKER, "program")
    assert under_flux.look(CHILD) == (Role.DAEMON, None)
    under_flux.show(CHILD, BROKER, "program", arguments)
    assert under_flux.look(CHILD) == (role, None)


def test_a_task_that_is_seen_amid_its_exec_still_gets_its_step(under_flux):
    under_flux.show(CHILD, BROKER, "flux-shell", "/usr/libexec/flux/flux-shell 17")
    under_flux.show(TASK, CHILD, "solver")
    assert under_flux.look(TASK) == (Role.JOB, None)
    under_flux.show(TASK, CHILD, "solver", "./solver", "FLUX_JOB_ID=fStep")
    assert under_flux.look(TASK) == (Role.JOB, "fStep")


def test_the_whole_jobs_id_is_no_step(under_flux):
    shell = ("flux-shell", "/usr/libexec/flux/flux-shell 17", "FLUX_JOB_ID=fOuter")
    under_flux.show(CHILD, BROKER, *shell)
    under_flux.show(TASK, CHILD, *shell, forked=True)
    assert under_flux.look(TASK) == (Role.JOB, None)
    under_flux.show(TASK, CHILD, "solver", "./solver", "FLUX_JOB_ID=fStep")
    assert under_flux.look(TASK) == (Role.JOB, "fStep")


def test_a_child_is_found_when_the_pids_have_come_round(tmp_path):
    proc = Proc(tmp_path, Job("1", "ada", "local", {"n": Allocation()}), 4_000_009)
    proc.show(4_000_009, 1, "sh", "sh")
    proc.show(4_000_001, 4_000_009, "solver", "./solver")
    proc.usage.scan()
    assert proc.look(4_000_001) == (Role.JOB, None)


@pytest.mark.parametrize(
    ("parent", "age", "busy", "pause"),
    [(BROKER, 3, True, 0.3), (BROKER, 3, False, 1.1), (1, 10, True, 0.3), (BROKER, 100, True, 1.1)],
)
def test_only_a_young_process_at_work_is_read_between_two_samples(
    tmp_path, monkeypatch, parent, age, busy, pause
):
    """With no reaper that we can read, it is read three times as often."""
    job = Job("1", "ada", "pbs", {"n": Allocation()}, process_marks={"JOB": "1"})
    proc, now = Proc(tmp_path, job, BROKER), uptime() + age
    proc.show(BROKER, 1, "sh", "sh", state="S")
    proc.show(TASK, parent, "solver", "./solver", "JOB=1", state="R" if busy else "S")
    monkeypatch.setattr(tree, "uptime", lambda: now)
    for _ in range(3):
        proc.usage.scan()
        time.sleep(0.05)
    assert proc.usage.tend_at() - now == pytest.approx(pause, abs=0.02)
    monkeypatch.setattr(time, "thread_time", itertools.count(step=0.1).__next__)  # a scan costs 0.1 s
    proc.usage.scan()
    assert proc.usage.tend_at() - now == pytest.approx(0.1 / 0.02)  # 2 % of a core at most


@pytest.mark.full
@pytest.mark.parametrize("name", ["omnistat-test.sh", "omnistat-run", "omnistat-node", "omnistat-lite-main"])
def test_a_program_that_is_named_like_ours_is_the_jobs(tool, name):
    (tool.folder / name).write_text("#!/bin/bash\npython3 workload.py 1 10 truth.json\n")
    (tool.folder / name).chmod(0o755)
    tool("run", "--no-report", "--", f"./{name}")
    truth = json.loads((tool.folder / "truth.json").read_text())
    summary = tool.report()
    assert summary["totals"]["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.05)
    assert {each["command"] for each in summary["processes"]} == {name[:15], "python3"}


def test_with_a_cgroup_every_processs_io_is_current_although_few_are_read_whole(tmp_path):
    inside = "0::/job_17/step_0/user/task_0\n"

    def state(read):
        write_tree(tmp_path, {"proc/self/cgroup": inside, "proc/self/io": "", **v2("/job_17", 1, 1, 1, 1, 1)})
        for pid in range(4_000_000, 4_000_200):
            write_tree(tmp_path, process(pid, "solver", 0, 1, inside, read))

    state(0)
    job = Job("17", "me", "slurm", {"n": Allocation()}, cgroup="above-step")
    usage, _ = source.discover(context_at(tmp_path, job=job, node="n", tasks=SlurmTasks(job)))
    state(5)
    assert reading_of(usage)["omnistat_job_read_bytes_total"] == 200 * 5


@pytest.mark.parametrize(("state", "seen", "its_own"), [("R", 1.5, 0.4), ("S", 1.5, 0.05), ("R", 0.01, 0.05)])
def test_a_process_gets_the_last_moments_that_it_could_have_used(state, seen, its_own):
    """It had a tenth of a core, and 0.4 s later its parent has been given 0.4 s more than was seen."""
    shell = Process(Stat(1, "sh", "S", 0, False, 0, 0, 0), Role.JOB)
    child = Process(Stat(2, "solver", state, 1, False, seen, 0, 0), Role.JOB, recent_cores=0.1)
    accounts = Accounts()
    accounts.post({1: shell, 2: child}, [shell, child], [], 0)
    shell.stat = shell.stat._replace(children_cpu_seconds=seen + 0.4)
    assert accounts.post({1: shell}, [shell], [child], 0.4) == {child: pytest.approx(its_own)}


def test_a_hundred_thousand_processes_leave_room_for_a_heavy_one():
    def member(pid, name, seconds):
        return Process(Stat(pid, name, "R", 1, False, seconds, 0, float(pid)), Role.JOB, peak=MIB)

    top, series = TopProcesses([]), set()
    for batch in range(1000):
        brief = [member(100 * batch + pid, "brief", 0.9) for pid in range(100)]
        top.update(brief, {})
        top.update([], dict.fromkeys(brief, 0))
        series.update(top.read())
    top.update([member(200_000, "heavy", 60)], {})
    assert any('command="heavy"' in name for name in top.read())
    assert len(series) < 200


def test_processes_are_listed_by_program_name_alone(tool):
    script = "python3 workload.py 2 200 a.json s3cret & python3 workload.py 1 100 b.json; wait"
    tool("run", "--no-report", "bash", "-c", script, env={"TOKEN": "s3cret"})
    listed = tool.report()["processes"]
    for process, name in zip(listed, "ab"):
        truth = json.loads((tool.folder / f"{name}.json").read_text())
        assert process["command"] == "python3"
        assert process["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.05)
        own = truth["peak_bytes"] - truth["mapped_bytes"]
        assert process["max_memory_bytes"] == pytest.approx(own, rel=0.02)
    assert [process["command"] for process in listed[2:]] == ["bash"]
    stored = [name for _, name, _, _ in journal_samples(tool.job_folder)]
    assert "s3cret" not in "".join([*stored, *(path.read_text() for path in tool.job_folder.glob("job.*"))])


FORKS = """
import mmap, os, time
inherited = b"x" * (300 << 20)
shared = mmap.mmap(-1, 200 << 20)
for _ in range(3):
    if os.fork() == 0:
        for page in range(0, len(shared), 4096):
            shared[page] = 1
        own = b"y" * (50 << 20)
        time.sleep(3)
        os._exit(0)
for _ in range(3):
    os.wait()
"""


def test_memory_that_processes_share_counts_once(tool):
    tool("run", "--no-report", "python3", "-c", FORKS)
    assert tool.report()["nodes"][0]["memory_bytes"]["max"] == pytest.approx(
        (300 + 200 + 3 * 50) * MIB, rel=0.05
    )


@pytest.mark.parametrize("leaver", [1, 2, 3])
@pytest.mark.parametrize("reads_before", range(8))
def test_a_sharer_that_ends_amid_a_reading_raises_no_peak(monkeypatch, leaver, reads_before):
    """A parent and three forks, which have 300 MiB between them."""
    family = [
        Process(Stat(pid, "solver", "S", 0, pid > 0, 0, 0, 0), Role.JOB, anonymous=300 * MIB)
        for pid in range(4)
    ]
    reads, leaves_at = 0, math.inf

    def kernel(path):
        nonlocal reads
        reads += 1
        left = reads > leaves_at
        if left and path.parent.name == str(leaver):
            raise ProcessLookupError
        return b"Anonymous: %d kB\nPss_Anon: %d kB\nPss_Shmem: 0 kB\n" % (300 << 10, (300 << 10) / (4 - left))

    monkeypatch.setattr(memory, "read_small", kernel)
    count = memory.MemoryCount(Path("/proc"))
    assert count.count(family) == 300 * MIB
    leaves_at = reads + reads_before
    assert count.count(family) == 300 * MIB


@pytest.mark.parametrize("churn", [0, 20_000], ids=["no faults", "steady faults"])
def test_settled_workers_are_seldom_walked_and_their_writes_to_inherited_pages_show_at_once(
    monkeypatch, churn
):
    """A parent and three forks have 300 MiB between them, until each has written to all of it."""
    family = [
        Process(Stat(pid, "solver", "S", 0, pid > 0, 0, 0, 0), Role.JOB, anonymous=300 * MIB)
        for pid in range(4)
    ]
    now, reads, holders = 1000.0, 0, 4

    def kernel(path):
        nonlocal now, reads
        now, reads = now + 0.0005, reads + 1
        return b"Anonymous: %d kB\nPss_Anon: %d kB\nPss_Shmem: 0 kB\n" % (300 << 10, (300 << 10) / holders)

    def a_second_later(faults):
        nonlocal now
        now += 1
        for each in family[1:]:
            each.stat = each.stat._replace(faults=each.stat.faults + faults)
        return count.count(family)

    monkeypatch.setattr(memory, "read_small", kernel)
    monkeypatch.setattr(memory, "time", SimpleNamespace(monotonic=lambda: now))
    count = memory.MemoryCount(Path("/proc"))
    assert {a_second_later(churn) for _ in range(300)} == {300 * MIB}
    assert reads < 0.15 * 300 * 2 * len(family)
    holders = 1
    assert a_second_later(churn + 300 * MIB // mmap.PAGESIZE) == 1200 * MIB


def test_io_counts_on_any_file_system_and_from_orphans(tool):
    # Like a network file system, /dev/zero and /dev/null never show in a block device's counters.
    copy = "dd if=/dev/zero of=/dev/null bs=1M status=none count="
    tool("run", "--no-report", "bash", "-c", f"{copy}300; (setsid {copy}200 &); sleep 1.5")
    (node,) = tool.report()["nodes"]
    assert (node["read_bytes"], node["written_bytes"]) == (pytest.approx(500 * MIB, rel=0.01),) * 2


def test_our_own_use_is_left_out_and_given_apart(tool):
    tool.shell("omnistat-lite start --interval 0.05; sleep 4; omnistat-lite stop")
    summary = tool.report()
    assert summary["nodes"][0]["cpu_seconds"] < 0.15 < summary["overhead"]["cpu_seconds"]
    assert summary["nodes"][0]["memory_bytes"]["max"] < 25 * MIB < summary["overhead"]["max_memory_bytes"]


def process(pid, name, cpu_ticks, anonymous_mib, cgroup, read=0):
    return {
        f"proc/{pid}/stat": f"{pid} ({name}) S 1 1 1 0 -1 0 0 0 0 0 {cpu_ticks} 0 0 0 20 0 1 0 500 0 0",
        f"proc/{pid}/status": f"Name:\t{name}\nVmHWM:\t{anonymous_mib * 1024} kB\nRssAnon:\t{anonymous_mib * 1024} kB\n",
        f"proc/{pid}/io": f"rchar: {read}\nwchar: 0\n",
        f"proc/{pid}/cgroup": cgroup,
    }


def v1(path, seconds, anonymous, shared, cache, written):
    return {
        f"sys/fs/cgroup/cpuacct{path}/cpuacct.usage": int(seconds * 1e9),
        f"sys/fs/cgroup/memory{path}/memory.stat": f"cache 0\nrss 0\ntotal_cache {cache + shared}\ntotal_rss {anonymous}\ntotal_rss_huge 0\ntotal_shmem {shared}\n",
        f"sys/fs/cgroup/blkio{path}/blkio.throttle.io_service_bytes_recursive": f"253:0 Write {written}\n8:0 Read 0\n8:0 Write {written}\nTotal 9",
    }


def v2(path, seconds, anonymous, shared, cache, written):
    return {
        f"sys/fs/cgroup{path}/cpu.stat": f"usage_usec {int(seconds * 1e6)}\nuser_usec 1\n",
        f"sys/fs/cgroup{path}/memory.stat": f"anon {anonymous}\nfile {cache + shared}\nshmem {shared}\nfile_mapped 7\n",
        f"sys/fs/cgroup{path}/io.stat": f"253:0 rbytes=0 wbytes={written} rios=1\n8:0 rbytes=0 wbytes={written} rios=1\n",
    }


V1_LINES = "7:blkio:{0}\n4:memory:{0}\n2:cpu,cpuacct:{0}\n0::/user.slice\n"


@pytest.mark.parametrize(
    ("files", "lines", "rule", "path", "below"),
    [
        (v1, V1_LINES, "above-step", "/slurm/uid_9/job_17", "/step_0/task_0"),
        (v2, "0::{0}\n", "above-step", "/system.slice/slurmstepd.scope/job_17", "/step_0/user/task_0"),
        (
            v2,
            "0::{0}\n",
            "above-step",
            "/system.slice/slurmstepd.scope/sEKNKTV3WPV500",
            "/step_0/user/task_0",
        ),
        (v1, V1_LINES, "named", "/pbs_jobs.service/jobid/17.server", ""),
    ],
)
def test_a_cgroup_full_of_file_cache(tmp_path, files, lines, rule, path, below):
    inside, neighbour = lines.format(path + below), lines.format(f"{path}0{below}")

    def state(cgroup_seconds, our_ticks, written, read):
        write_tree(
            tmp_path, {"proc/self/cgroup": inside, "proc/self/io": "", "sys/dev/block/8:0/device/model": ""}
        )
        write_tree(tmp_path, files(path, cgroup_seconds, 1040 * MIB, 500 * MIB, 6000 * MIB, written))
        write_tree(tmp_path, process(os.getpid(), "omnistat-node", our_ticks, 40, inside))
        write_tree(tmp_path, process(4_000_001, "solver", 0, 1000, inside, read))
        write_tree(tmp_path, process(4_000_002, "neighbour", 0, 9000, neighbour, 50 * read))

    state(100, 30, 4096, 0)
    job = Job("17", "me", "slurm", {"n": Allocation(8, 8000 * MIB)}, cgroup=rule)
    tasks = (PbsTasks if rule == "named" else SlurmTasks)(job, proc=tmp_path / "proc")
    share, processes = source.discover(context_at(tmp_path, job=job, node="n", tasks=tasks))
    state(161, 130, 12288, 777)
    reading = reading_of(share)
    assert reading['omnistat_job_cpu_seconds_total{method="cgroup"}'] == 60
    assert reading['omnistat_job_memory_bytes{method="cgroup"}'] == 1500 * MIB
    assert reading["omnistat_job_memory_cache_bytes"] == 6000 * MIB
    assert (reading["omnistat_job_read_bytes_total"], reading["omnistat_job_disk_written_bytes_total"]) == (
        777,
        8192,
    )
    assert reading["omnistat_job_cpu_cores_allocated"] == 8
    assert all("solver" in series for series in reading_of(processes) if "pid=" in series)


def test_a_login_sessions_cgroup_is_not_taken_for_the_jobs(tmp_path):
    write_tree(tmp_path, {"proc/self/cgroup": "0::/user.slice/session-3.scope\n"})
    write_tree(tmp_path, v2("/user.slice", 5, 1, 1, 1, 1))
    job = Job("17", "me", "slurm", {"n": Allocation()}, cgroup="above-step")
    share, *_ = source.discover(context_at(tmp_path, job=job, node="n", tasks=SlurmTasks(job)))
    assert 'omnistat_job_memory_bytes{method="processes"}' in reading_of(share)
