"""The findings on real processes, and the figures that a collector records for them."""

import json
import os

import pytest
from support.trees import context_at, reading_of, write_tree
from support.waiting import wait_for

from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.rms.slurm_tasks import SlurmTasks
from omnistat_lite.sources.usage import source


def findings_of(tool):
    return {each["rule"]: each for each in tool.report()["findings"]}


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job_17/step_0", "job_17/memory.events"),
        ("4:memory:/job_17/step_0", "memory/job_17/step_1/task_0/memory.oom_control"),
    ],
)
def test_the_collector_counts_kills_and_the_cores_of_running_processes(tmp_path, line, file):
    def kills(count):
        write_tree(tmp_path, {f"sys/fs/cgroup/{file}": f"oom_kill_disable 0\noom 9\noom_kill {count}\n"})

    write_tree(tmp_path, {"proc/self/cgroup": line})
    for pid, state, mask in ((4_000_001, "R", "1,00000001"), (4_000_002, "R", "3"), (4_000_003, "S", "ff")):
        stat = f"{pid} (solver) {state} 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 500 0 0"
        files = {"stat": stat, "status": f"Cpus_allowed:\t{mask}\n", "cgroup": line}
        write_tree(tmp_path, {f"proc/{pid}/{name}": text for name, text in files.items()})
    kills(1)
    job = Job("17", "me", "slurm", {"n": Allocation()}, cgroup="above-step")
    share, *_ = source.discover(context_at(tmp_path, job=job, node="n", tasks=SlurmTasks(job)))
    kills(3)
    reading = reading_of(share)
    names = ("oom_kills_total", "runnable_processes", "cpu_cores_allowed")
    assert [reading[f"omnistat_job_{name}"] for name in names] == [2, 2, 3]


LEAK = """
import time
kept, start = [], time.monotonic()
while (seconds := time.monotonic() - start) < 4:
    kept += [b"x" * 2**20 for _ in range(int(50 * seconds) - len(kept))]
    time.sleep(0.02)
"""


@pytest.mark.full
def test_a_real_leak_is_found_and_the_closing_report_follows_the_configuration(tool):
    config = tool.configure("[omnistat.findings]\nmin_samples = 1000")
    closing = tool("run", "--config", config, "--interval", "0.1", "python3", "-c", LEAK).stderr
    assert "too short to judge" in closing
    assert "memory-growth" not in closing
    found = findings_of(tool)["memory-growth"]
    gibibytes = float(found["message"].partition("memory: ")[2].partition(" GiB a minute")[0])
    assert gibibytes == pytest.approx(50 * 60 / 1024, rel=0.25)


@pytest.mark.full
@pytest.mark.root
@pytest.mark.alone  # a program that waits for cores is not told to ask for fewer
def test_a_real_serial_program_on_two_nodes(slurm, tool):
    spin = "import time\nend = time.monotonic() + 4\nwhile time.monotonic() < end: pass"
    slurm.run(f"omnistat-lite run --no-report --interval 0.1 -- python3 -c '{spin}'", "-N2 -c8")
    found = findings_of(tool)
    assert {rule: each["nodes"] for rule, each in found.items()} == {
        "idle-node": ["node2"],
        "serial-code": ["node1"],
    }
    assert "--nodes=1" in found["idle-node"]["advice"]
    assert "--cpus-per-task=1" in found["serial-code"]["advice"]


def test_a_crash_and_a_failure_open_the_report_and_differ_in_the_listing(tool):
    crash = tool("run", "python3", "-c", "import ctypes; ctypes.string_at(0)", status=None).stderr
    assert "Critical, job-failed: The job was ended by SIGSEGV" in " ".join(crash.split())
    tool("run", "--no-report", "sh", "-c", "exit 3", status=3)
    assert [job["ending"] for job in json.loads(tool("jobs", "--json").stdout)["jobs"]] == [
        "crashed",
        "failed",
    ]
    listing = tool("jobs").stdout
    assert " crashed " in listing
    assert " exit 3 " in listing


def test_a_figure_that_becomes_nan_is_a_finding(tool):
    script = "for v in 2 0.5 nan inf; do omnistat-lite fom loss $v; done"
    tool("run", "--no-report", "sh", "-c", script)
    summary = tool.report()
    (loss,) = summary["figures_of_merit"]
    assert (loss["last"], loss["min"], loss["count"], loss["not_finite"]) == (None, 0.5, 2, 2)
    assert (summary["findings"][0]["rule"], summary["findings"][0]["severity"]) == ("diverged", "critical")


THREADS_ON_ONE_CORE = """
import hashlib, os, threading, time
os.sched_setaffinity(0, {%d})
def work(end=time.monotonic() + 5, data=bytes(1 << 20)):
    while time.monotonic() < end: hashlib.sha256(data)
for _ in range(6): threading.Thread(target=work).start()
"""


def test_six_threads_on_one_core_wait_for_it(tool):
    program = THREADS_ON_ONE_CORE % min(os.sched_getaffinity(0))
    tool("run", "--no-report", "--interval", "0.1", "--stacks", "off", "python3", "-c", program)
    message = findings_of(tool)["cpu-contention"]["message"]
    assert (
        75 <= int(message.partition("core for ")[2].partition("%")[0]) <= 97
    )  # five in six, or more under load


ONE_THREAD_AT_A_TIME = """
import threading, time
def work(end):
    while time.monotonic() < end: pass
for _ in range(150): t = threading.Thread(target=work, args=[time.monotonic() + 0.04]); t.start(); t.join()
"""


@pytest.mark.full
def test_the_waits_of_a_thread_that_only_starts_others_are_not_the_jobs(tool):
    tool("run", "--no-report", "--interval", "0.1", "--stacks", "off", "python3", "-c", ONE_THREAD_AT_A_TIME)
    counts = tool.query("count_over_time(omnistat_job_cpu_wait_ratio[$span])")
    assert sum(float(each["value"][1]) for each in counts) <= 1  # while Python starts, that thread does work


def test_with_their_stacks_those_threads_are_known_to_be_bound(tool):
    program = THREADS_ON_ONE_CORE % min(os.sched_getaffinity(0))
    tool("run", "--no-report", "--interval", "0.1", "python3", "-c", program)
    assert "had 6 threads bound to 1 of" in findings_of(tool)["bad-binding"]["message"]


def test_a_pipe_is_not_storage(tool):
    script = "head -c 200M /dev/zero | cat >/dev/null; head -c 20M /dev/zero >file; sync file"
    tool("run", "--no-report", "sh", "-c", script)
    totals = tool.report()["totals"]
    assert totals["written_bytes"] == pytest.approx(420 << 20, rel=0.02)
    if totals["storage_written_bytes"] is None:
        assert "Written or sent" in tool("report").stdout
    else:
        assert totals["storage_written_bytes"] == pytest.approx(20 << 20, rel=0.1)


def test_a_job_that_is_told_to_end_still_gets_its_text(tool):
    with tool.popen("run", "sh", "-c", "echo begun; exec sleep 60") as process:
        assert process.stdout.readline()
        wait_for(lambda: tool.pid_of("omnistat-node"), "the collector")
        process.terminate()
        said = process.communicate(timeout=60)[1]
    assert said.index("left for later") < said.index("This job was interrupted")
    assert "healthy" not in said
