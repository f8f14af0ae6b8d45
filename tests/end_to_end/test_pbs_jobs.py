"""Whole jobs under stand-ins for OpenPBS and Torque."""

import json
import os
import re
import signal
import subprocess

import pytest
from support import nvidia
from support.gpus import Gpu, constant, simulate_amd
from support.pbs import PbsJob
from support.record import tick_times
from support.tool import CHECKOUT
from support.waiting import wait_for

from omnistat_lite.process import read_strings

pytestmark = pytest.mark.root

UNTIL_GO = "omnistat-lite run --no-report -- sh -c 'touch began; until [ -e go ]; do sleep 0.1; done'"


def loads(summary):
    return [(gpu["node"], gpu["card"], gpu["utilization_percent"]["mean"]) for gpu in summary["gpus"]]


def assert_whole(tool, summary):
    ticks = len(tick_times(tool.job_folder))
    assert summary["coverage"] == {
        "expected_samples": ticks,
        "stored_samples": ticks,
        "gaps": [],
        "lost_on": [],
    }
    assert summary["job"]["state"] == "finished"
    tool.await_no_processes()
    assert not list(tool.job_folder.glob(".*"))


@pytest.mark.full
def test_a_torque_array_member_reports_each_nodes_own_cpu_time_and_gpus(tool):
    gpus = {
        node: [Gpu(utilization=constant(base + card)) for card in range(3)]
        for node, base in (("n1", 10), ("n2", 20))
    }
    job = PbsJob(
        tool,
        ["n1.example", "n1.example", "n2.example"],
        "41[7]",
        torque=True,
        gpus=["n1.example-gpu0", "n1.example-gpu2", "n2.example-gpu1"],
    )
    job.run(
        f"""
        omnistat-lite start
        pbsdsh -n 2 {tool.python} workload.py 3 50 n2.json &
        python3 workload.py 2 50 n1.json
        wait
        omnistat-lite stop
        """,
        simulate_amd(tool.folder / "rocm", [], by_host=gpus) | {"API_KEY": "s3cret"},
    )
    summary = tool.report("--job", "41[7].head")
    assert_whole(tool, summary)
    assert [summary["job"][key] for key in ("id", "name", "scheduler", "time_limit_seconds")] == [
        "41[7]",
        "solver",
        "pbs",
        600,
    ]
    assert [(node["node"], node["cpu_cores_allocated"]) for node in summary["nodes"]] == [
        ("n1", 2),
        ("n2", 1),
    ]
    for node in summary["nodes"]:
        truth = json.loads((tool.folder / f"{node['node']}.json").read_text())
        assert node["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.05)
    assert loads(summary) == [("n1", "0", 10), ("n1", "2", 12), ("n2", "1", 21)]
    assert len(job.output.splitlines()) == 2, job.output  # one from start and one from stop
    assert "s3cret" not in repr(job.commands)


def test_the_shipped_script_and_epilogue_under_openpbs(tool):
    gpus = {
        node: [nvidia.Gpu(utilization=constant(base + card)) for card in range(2)]
        for node, base in (("n1", 10), ("n2", 20))
    }
    hook = {
        "n1": {"CUDA_VISIBLE_DEVICES": gpus["n1"][1].uuid},
        "n2": {"CUDA_VISIBLE_DEVICES": gpus["n2"][0].uuid},
    }
    job = PbsJob(tool, ["n1", "n2"], on_host=hook)
    job.run(
        (CHECKOUT / "pbs/one-line.pbs").read_text(),
        nvidia.simulate_nvidia(tool.folder / "lib", [], by_host=gpus),
    )
    assert "no gaps" in job.output
    assert "warning" not in job.output
    assert {path.stat().st_mode & 0o777 for path in tool.job_folder.glob("journal/*")} == {0o644}
    summary = tool.report("--job", "41")
    assert_whole(tool, summary)
    assert loads(summary) == [("n1", "1", 11), ("n2", "0", 20)]

    (line,) = ledger_after_epilogue(tool, tool.program)
    pairs = dict(word.split("=") for word in line.split())
    assert [pairs[key] for key in ("pbs_jobid", "pbs_user", "gpus")] == ["41.head.example", "nobody", "2"]
    assert float(pairs["gpu_utilization_percent_mean"]) == pytest.approx(15.5, rel=0.02)


def ledger_after_epilogue(tool, program):
    ledger, script = tool.folder / "ledger", (CHECKOUT / "pbs/epilogue").read_text()
    ledger.touch(0o600)
    for name, value in (("program", program), ("ledger", ledger), ("data", tool.data)):
        script = re.sub(rf"(?m)^{name}=.*", f"{name}={value}", script)
    arguments = [
        "41.head.example",
        "nobody",
        "nogroup",
        "solver",
        "1",
        "ncpus=2",
        "cput=0",
        "workq",
        "null",
        "0",
    ]
    done = subprocess.run(["bash", "-c", script, "epilogue", *arguments], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    return ledger.read_text().splitlines()


@pytest.mark.parametrize(
    ("says", "kept"),
    [
        (
            'echo "jobid=41 as=$(id -un)"; echo jobid=42',
            ["pbs_jobid=41.head.example pbs_user=nobody jobid=41 as=nobody"],
        ),
        (r"printf 'jobid=41 \033[2J\n'", []),
        ("echo no such job >&2; exit 1", []),
    ],
)
def test_the_epilogue_reads_as_the_user_and_keeps_one_plain_line(tool, says, kept):
    program = tool.folder / "program"
    program.write_text(f"#!/bin/sh\n{says}\n")
    program.chmod(0o755)
    assert ledger_after_epilogue(tool, program) == kept


def test_nodes_that_fail_to_start_are_gaps_with_their_reasons(tool):
    tool.data.mkdir()
    tool.data.chmod(0o777)
    job = PbsJob(tool, ["n1", "n2", "n3", "n4"], down=["n2"], unshared=["n4"])
    job.run("omnistat-lite run --no-report sleep 1")
    assert "no samples yet from n2 and 1 more" in job.output
    reasons = {gap["node"]: gap["reason"] for gap in tool.report()["coverage"]["gaps"]}
    assert sorted(reasons) == ["n2", "n4"]
    assert "error 15010 on spawn" in reasons["n2"]
    assert "does not see the data folder" in reasons["n4"]
    tool.await_no_processes()


def test_after_qdel_the_checkpoint_is_recorded_and_nothing_stays(tool):
    job = PbsJob(tool, ["n1", "n2"])
    application = "trap 'sleep 1; date +%s%3N >saved; exit 3' TERM; touch began; while :; do sleep 0.1; done"
    with job.running(f'exec omnistat-lite run -- sh -c "{application}"'):
        wait_for((tool.folder / "began").exists, "the application")
        job.qdel()
    tool.await_no_processes()
    assert job.exit_status == 3
    summary = tool.report()
    assert (summary["job"]["state"], summary["coverage"]["gaps"]) == ("interrupted", [])
    assert summary["job"]["ending"] == "unknown"  # without qstat, the time limit would look the same
    for node in ("n1", "n2"):
        assert tick_times(tool.job_folder, node)[-1] >= int((tool.folder / "saved").read_text())


@pytest.mark.full
@pytest.mark.parametrize("victim", ["omnistat-node", "omnistat-task", "omnistat-bridge"])
def test_whatever_of_ours_is_killed_the_node_gets_one_new_collector(tool, victim):
    job = PbsJob(tool, ["n1", "n2"])
    with job.running(UNTIL_GO):
        wait_for((tool.folder / "began").exists, "the application")
        on_n2 = [pid for pid in tool.processes(victim) if b"PBS_NODENUM=1" in read_strings(pid, "environ")]
        os.kill(on_n2[0] if on_n2 else tool.pid_of(victim), signal.SIGKILL)
        log = tool.job_folder / "job.log"
        wait_for(
            lambda: len(re.findall(r"n2: collector \d+ is ready", log.read_text())) == 2, "a new collector"
        )
        wait_for(lambda: len(tool.processes("omnistat-node")) == 2, "the old one to end")
        (tool.folder / "go").touch()
    tool.await_no_processes()
    assert tool.report()["job"]["state"] == "finished"
