"""Jobs of an unprivileged user under a SLURM that confines them by cgroup, on both versions."""

import fcntl
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.cluster import Jobs
from support.confined import NODE_MIB, ConfinedCluster
from support.folders import open_folder
from support.nvidia import Gpu, simulate_nvidia
from support.record import seconds_of, span_of, tick_times
from support.tool import SUPPORT, Tool
from support.waiting import wait_for

pytestmark = [pytest.mark.confined, pytest.mark.root, pytest.mark.timeout(900)]

MIB = 1 << 20
RUN = "omnistat-lite run --no-report --"
# A function for job scripts: the pids of the job's processes that have a given name, on this node.
NAMED = """named() {
    for pid in $(pgrep -x "$1"); do
        [ "$(readlink /proc/$pid/ns/uts)" = "$(readlink /proc/self/ns/uts)" ] && echo $pid
    done
}
"""


@pytest.fixture(
    scope="module", params=[pytest.param(each, marks=pytest.mark.xdist_group(each)) for each in ("v2", "v1")]
)
def cluster(request, program_folder):
    with (
        open_folder() as folder,
        ConfinedCluster(folder, request.param, program_folder=program_folder) as made,
    ):
        subprocess.run(["gcc", "-O2", SUPPORT / "hog.c", "-o", folder / "hog"], check=True)
        # The guest's first reading of our files can outlast the wait for the collectors.
        Jobs(made, new_tool(made, program_folder)).run(f"{RUN} sleep 10", f"-c2 --mem={NODE_MIB}M")
        yield made


def new_tool(cluster, program_folder):
    """It reads jobs from outside the virtual machine, as from a login node."""
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    folder.chmod(0o777)
    for file in (cluster.folder / "hog", SUPPORT / "workload.py"):
        shutil.copy(file, folder)
    return Tool(program_folder, folder)


@pytest.fixture
def tool(cluster, program_folder):
    return new_tool(cluster, program_folder)


@pytest.fixture
def slurm(cluster, tool):
    yield Jobs(cluster, tool)
    cluster.cancel_all()
    assert cluster.ask("pgrep", "-l", "-u", "nobody", check=False) == ""
    assert cluster.ask("ls", "-A", cluster.environ["TMPDIR"]) == ""


@pytest.fixture(autouse=True)
def cores(tmp_path_factory):
    """A lock on this machine's cores, which the two virtual machines share while their tests run."""
    with (tmp_path_factory.getbasetemp().parent / "cores.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield lock


@pytest.fixture
def all_cores(cores):
    """Beside a second emulator, a server and a collector can take longer to start than `run` waits."""
    fcntl.flock(cores, fcntl.LOCK_EX)


def memory_findings(summary):
    return " ".join(json.dumps(each) for each in summary["findings"] if each["rule"] == "memory-limit")


def assert_whole(tool, summary, since=None):
    """Emulation can make a tick late, but nothing of ours may have died."""
    assert (summary["job"]["state"], summary["job"]["ending"]) == ("finished", "completed")
    assert {gap["reason"] for gap in summary["coverage"]["gaps"]} <= {
        "the node was too busy to sample on time"
    }
    times = tick_times(tool.job_folder)
    start, end = (1000 * each for each in span_of(summary))
    assert min(times) <= (1000 * since if since else start) < end <= max(times) + 100
    assert "killed" not in memory_findings(summary)


def await_start(tool):
    wait_for((tool.folder / "started").exists, "the application", 180, 0.2)


@pytest.mark.parametrize("gpus", [0, 4])
def test_a_job_with_40_mib_to_spare_completes_however_fast_it_allocates(slurm, tool, gpus):
    env = simulate_nvidia(tool.folder / "driver", [Gpu() for _ in range(gpus)]) if gpus else {}
    # With its script, its page tables and SLURM's daemon, that makes 260 MiB.
    job = slurm.run(f"{RUN} sh -c 'sleep 5; exec ./hog 257 8'", f"-c2 --mem=300M --gres=gpu:{gpus}", env)
    assert "does without a live server and HTTP" in slurm.output(job)
    summary = tool.report()
    if gpus:  # under emulation the driver's first samples come late
        summary["coverage"]["gaps"] = [
            gap for gap in summary["coverage"]["gaps"] if "GPU" not in gap["reason"]
        ]
    assert_whole(tool, summary)
    assert [gpu["utilization_percent"]["mean"] for gpu in summary["gpus"]] == [80] * gpus
    assert summary["nodes"][0]["memory_bytes"]["max"] == pytest.approx(258 * MIB, abs=3 * MIB)


def test_many_small_processes_do_not_get_ours_killed(slurm, tool):
    slurm.run(f"{RUN} sh -c 'for each in $(seq 12); do ./hog 20 10 & done; wait'", "-c2 --mem=300M")
    summary = tool.report()
    assert_whole(tool, summary)
    assert summary["nodes"][0]["memory_bytes"]["max"] == pytest.approx(242 * MIB, abs=4 * MIB)


def test_a_report_that_would_not_fit_is_left_for_later(slurm, tool):
    job = slurm.run("omnistat-lite run -- ./hog 2 3", "-c2 --mem=90M")
    later = slurm.output(job).partition("would not fit in the job's memory: ")[2]
    assert "finished, exit code 0" in tool.shell(later).stdout


@pytest.mark.parametrize(("limit", "pdf"), [(110, False), (190, True)])
def test_the_closing_report_is_drawn_as_far_as_it_fits(slurm, tool, limit, pdf):
    job = slurm.run("omnistat-lite run -- ./hog 2 3", f"-c2 --mem={limit}M")
    assert "with exit code 0" in slurm.output(job)
    assert (tool.job_folder / "report.pdf").exists() == pdf
    assert ("--pdf report.pdf" in slurm.output(job)) != pdf


def test_we_give_up_the_server_when_the_headroom_shrinks(slurm, tool, all_cores):
    steps = f"""{NAMED}
    named victoria-metric >before
    ./hog {NODE_MIB - 280} 600 &
    until [ -z "$(named victoria-metric)" ]; do sleep 1; done
    ./hog 210 3
    kill $!
    """
    (tool.folder / "steps").write_text(steps)
    job = slurm.run(f"{RUN} bash steps", f"-c2 --mem={NODE_MIB}M -t 5")
    assert (tool.folder / "before").read_text()
    assert "less than 256 MiB of the memory limit was left" in slurm.output(job)
    assert_whole(tool, tool.report())


@pytest.mark.parametrize("limit", ["300M", f"{NODE_MIB}M"])
def test_a_cancelled_job_has_its_cause_and_leaves_nothing(slurm, tool, limit):
    job = slurm.submit(f"{RUN} sh -c 'touch started; exec sleep 600'", f"-N2 -c2 --mem={limit}")
    await_start(tool)
    slurm.cluster.ask("scancel", job)
    slurm.wait(job, "CANCELLED")
    facts = tool.report()["job"]
    assert (facts["state"], facts["ending"]) == ("interrupted", "cancelled")
    assert "SIGTERM" in facts["interruption"]


def test_a_job_at_its_time_limit_has_its_cause_and_leaves_nothing(slurm, tool):
    job = slurm.run(f"{RUN} sleep 600", f"-c2 --mem={NODE_MIB}M -t 1", state="TIMEOUT")
    assert "time-limit: The job reached its time limit of 1 min" in slurm.output(job)
    facts = tool.report()["job"]
    assert (facts["state"], facts["ending"]) == ("interrupted", "time-limit")


def test_a_job_that_outgrows_its_limit_is_told_so_with_our_share(slurm, tool):
    slurm.run(f"{RUN} sh -c 'sleep 3; ./hog 400 1'", "-c2 --mem=300M", state="OUT_OF_MEMORY")
    summary = tool.report()
    assert summary["job"]["ending"] == "out-of-memory"
    assert "killed 1 of the job's processes" in memory_findings(summary)
    assert "omnistat-lite itself held" in memory_findings(summary)


def test_a_kill_of_our_collector_is_reported_as_that_with_its_gap(slurm, tool):
    # The kernel takes the collector first, which makes room for the rest of the allocation.
    steps = f"""{NAMED}
    victim=$(named omnistat-node)
    echo 1000 >/proc/$victim/oom_score_adj
    ./hog 255 600 &
    hogs=$!
    while [ -e /proc/$victim ]; do ./hog 2 600 & hogs="$hogs $!"; sleep 1; done
    kill $hogs
    until [ -n "$(named omnistat-node)" ]; do sleep 1; done
    sleep 15
    """
    (tool.folder / "steps").write_text(steps)
    job = slurm.submit(f"{RUN} bash steps", "-c2 --mem=300M -t 5")
    assert slurm.cluster.wait(job) in ("COMPLETED", "OUT_OF_MEMORY")  # the batch step itself had no kill
    summary = tool.report()
    assert "our collector was killed for want of memory" in [
        gap["reason"] for gap in summary["coverage"]["gaps"]
    ]
    assert summary["job"]["ending"] == "completed"
    assert "a process of omnistat-lite's, not of the job's" in memory_findings(summary)
    assert "less memory" not in memory_findings(summary)


def test_each_node_reports_what_the_kernel_says_of_its_task(slurm, tool, all_cores):
    def script_seconds(file):
        times = re.findall(r"(\d+)m([\d.]+)s", (tool.folder / file).read_text())
        return sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)

    task = "exec python3 workload.py $((6 + 4 * SLURM_PROCID)) $((200 + 100 * SLURM_PROCID)) $SLURMD_NODENAME.json"
    # Emulated, two collectors can take longer to start than `run` waits for them.
    (tool.folder / "steps").write_text(f"""
    until journals=(omnistat-data/*/journal/node[12].*); [ ${{#journals[@]}} = 2 ]; do sleep 2; done
    times >before
    srun sh -c '{task}'
    times >after
    """)
    slurm.run(f"{RUN} bash steps", f"-N2 -c2 --mem={NODE_MIB}M")
    summary = tool.report()
    gaps, (step,) = summary["coverage"]["gaps"], summary["steps"]
    gaps[:] = [gap for gap in gaps if gap["end"] > step["start"]]
    assert_whole(tool, summary, since=seconds_of(step["start"]))
    methods = tool.query("count by (method) (last_over_time(omnistat_job_memory_bytes[1h]))")
    assert [each["metric"]["method"] for each in methods] == ["cgroup"]
    for node in summary["nodes"]:
        truth = json.loads((tool.folder / f"{node['node']}.json").read_text())
        before, after = (script_seconds(name) * (node["node"] == "node1") for name in ("before", "after"))
        # The script may have begun before its collector. SLURM's work for the step is slow when emulated.
        assert after - before - 0.2 <= node["cpu_seconds"] - truth["cpu_seconds"] <= after + 2.5, node["node"]
        assert node["memory_bytes"]["max"] == pytest.approx(truth["peak_bytes"], rel=0.02)
        assert (node["cpu_cores_allocated"], node["memory_allocated_bytes"]) == (2, NODE_MIB * MIB)


def test_the_collector_may_open_the_jobs_gpus_and_no_others(slurm, tool):
    devices = [f"/dev/gpu{index}" for index in range(4)]
    gpus = [Gpu(device_file=Path(device)) for device in devices]
    env = simulate_nvidia(tool.folder / "driver", gpus)
    # Another job holds the first GPU, so that ours are not simply the first two.
    other = slurm.submit("sleep 600", "-w node1 --mem=100M --gres=gpu:1")
    wait_for(
        lambda: slurm.cluster.ask("squeue", "-h", "-j", other, "-o", "%T") == "RUNNING", "its start", 60, 1
    )
    probe = f"for device in {' '.join(devices)}; do cat $device; done 2>opened; sleep 8"
    slurm.run(f"{RUN} sh -c '{probe}'", "-w node1 --mem=500M --gres=gpu:2", env)
    allowed = ["not permitted" not in line for line in (tool.folder / "opened").read_text().splitlines()]
    assert allowed == [False, True, True, False]
    assert [gpu["uuid"] for gpu in tool.report()["gpus"]] == [gpus[1].uuid, gpus[2].uuid]


def test_under_yama_the_job_runs_and_the_report_says_what_it_lacks(cluster, slurm, tool):
    shutil.copy(SUPPORT / "lines.py", tool.folder)
    before = cluster.ask("cat", "/proc/sys/kernel/yama/ptrace_scope")
    cluster.ask("sh", "-c", "echo 1 >/proc/sys/kernel/yama/ptrace_scope")
    try:
        slurm.run(f"{RUN} python3 lines.py lines 20", "-N1 --mem=1500M")
        checkup = slurm.login("omnistat-lite", "doctor").stdout
    finally:
        cluster.ask("sh", "-c", f"echo {before} >/proc/sys/kernel/yama/ptrace_scope")
    summary = tool.report()
    (reason,) = [each["reason"] for each in summary["unavailable"] if each["source"] == "python-stacks"]
    assert "kernel.yama.ptrace_scope is 1" in reason
    assert "kernel.yama.ptrace_scope is 1" in " ".join(checkup.split())
    assert not any(each["line"] for each in summary["hotspots"])
    assert summary["time_splits"][0]["percent"]["sleep"] > 0
