"""Four-node MPI jobs on separate hosts, which lose a link or a whole node."""

import json
import subprocess
import time

import pytest
from support.cluster import Jobs
from support.folders import open_folder
from support.hosts import Hosts
from support.record import tick_times
from support.tool import CHECKOUT
from support.waiting import wait_for

pytestmark = [pytest.mark.hosts, pytest.mark.root, pytest.mark.timeout(900)]

MIB = 1 << 20
RING = "omnistat-lite run -- mpirun.openmpi --bind-to none ./ring"
NODES = ["node1", "node2", "node3", "node4"]


@pytest.fixture
def hosts(request, tool, program_folder):
    """Its parameter is how long SLURM waits for a node."""
    build = ["mpicc.openmpi", "-g", "-o", tool.folder / "ring", CHECKOUT / "tests/support/ring.c"]
    subprocess.run(build, check=True)
    options = {"shared": [tool.folder], "settings": [f"SlurmdTimeout={getattr(request, 'param', 30)}"]}
    with open_folder() as folder, Hosts(folder / "c", 5, program_folder=program_folder, **options) as cluster:
        yield Jobs(cluster, tool)


def rounds(tool):
    path = tool.folder / "rounds"
    return int(path.read_text()) if path.exists() else 0


def await_rounds(tool, more):
    wanted = rounds(tool) + more
    wait_for(lambda: rounds(tool) >= wanted, f"round {wanted}", 300)


def final_report(tool):
    """From another host, a job that was killed is known to have ended once its samples have stopped."""
    wait_for(lambda: tool.report()["job"]["ending"], "the ending", 120, 3)
    return tool.report()


def assert_only_the_lost_node_has_a_gap(tool, summary, lost):
    assert [(gap["node"], gap["reason"]) for gap in summary["coverage"]["gaps"]] == [
        (lost, "the node failed")
    ]
    written = sum(len(tick_times(tool.job_folder, node)) for node in NODES)
    assert summary["coverage"]["stored_samples"] == written


@pytest.mark.parametrize("hosts", [150], indirect=True)
def test_a_link_is_cut_for_a_minute_and_then_a_node_is_lost(hosts, tool):
    job = hosts.submit(RING, "-N4 --no-requeue")
    await_rounds(tool, 100)
    with hosts.cluster.link_cut("node3"):
        time.sleep(60)
    await_rounds(tool, 200)
    sent = rounds(tool) * MIB
    hosts.cluster.lose("node4")
    hosts.wait(job, "NODE_FAIL", 400)

    summary = final_report(tool)
    assert (summary["job"]["ending"], summary["job"]["failed_nodes"]) == ("node-failure", ["node4"])
    assert_only_the_lost_node_has_a_gap(tool, summary, "node4")
    whole = {node["node"]: node["whole_node"] for node in summary["nodes"]}
    out, into = (
        {node: each[f"network_{way}_bytes"] for node, each in whole.items()} for way in ("sent", "received")
    )
    assert (out.pop("node2"), into.pop("node3")) == (pytest.approx(sent, rel=0.05),) * 2
    assert max(*out.values(), *into.values()) < 0.05 * sent
    # The others waited for minutes, which is no fault of the program's.
    assert [finding["rule"] for finding in summary["findings"]] == ["job-failed"]
    assert "This job was ended because node4 failed" in tool("report").stdout


def test_the_node_that_runs_the_script_is_lost(hosts, tool):
    job = hosts.submit(RING, "-N4 --no-requeue")
    await_rounds(tool, 100)
    hosts.cluster.lose("node1")
    hosts.wait(job, "NODE_FAIL", 300)
    summary = final_report(tool)
    assert (summary["job"]["ending"], summary["job"]["failed_nodes"]) == ("node-failure", ["node1"])
    assert_only_the_lost_node_has_a_gap(tool, summary, "node1")


def test_a_job_that_is_requeued_for_a_lost_node_names_it(hosts, tool):
    job = hosts.submit(RING, "-N4 --requeue")
    await_rounds(tool, 100)
    hosts.cluster.lose("node3")

    def is_running_again():
        hosts.cluster.ask("scontrol", "update", "job", job, "StartTime=now", check=False)
        return len(list(tool.data.iterdir())) == 2

    wait_for(is_running_again, "the second attempt", 400, 3)
    (tool.folder / "over").touch()
    hosts.wait(job, seconds=300)
    assert [each["failed_nodes"] for each in tool.report()["attempts"]] == [["node3"], []]
    assert tool.report("--attempt", "1")["job"]["ending"] == "node-failure"
    assert "node3 failed" in tool("report").stdout


def test_a_job_that_outlives_a_node_is_still_recorded_on_the_others(hosts, tool):
    job = hosts.submit("omnistat-lite run -- sh -c 'until [ -e over ]; do sleep 1; done'", "-N4 --no-kill")
    wait_for(
        lambda: tool.data.exists() and all(len(tick_times(tool.job_folder, each)) > 10 for each in NODES),
        "all",
        120,
        1,
    )
    hosts.cluster.lose("node3")
    wait_for(lambda: hosts.cluster.ask("squeue", "-h", "-o", "%D") == "3", "SLURM to notice", 200, 5)
    time.sleep(15)
    (tool.folder / "over").touch()
    hosts.wait(job, seconds=300)
    summary = tool.report()
    assert summary["job"]["ending"] == "completed"
    assert {gap["node"] for gap in summary["coverage"]["gaps"]} == {"node3"}
    assert json.loads((tool.job_folder / "job.json").read_text())["state"] == "finished"
