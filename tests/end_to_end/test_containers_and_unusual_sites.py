"""Containers, and sites that are unlike the plain test cluster."""

import json
import shutil
import subprocess

import pytest
from support.cluster import Cluster, Jobs
from support.folders import open_folder
from support.record import journal_samples, span_of, stored_count, tick_times
from support.tool import SUPPORT
from support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.xdist_group("sites")]

NODES = ["node1", "node2"]
SRUN_PORTS = "61000-61999"  # above those that the kernel hands out
CONTAINER = "unshare --user --map-current-user --pid --fork --mount --mount-proc"

AWAIT_SCRAPES = 'python3 await_scrapes.py "$PWD/omnistat-data/$SLURM_JOB_ID" 2 >scrapes.json'


@pytest.fixture(scope="module")
def cluster(program_folder):
    """Its nodes have addresses of their own, and host names that are not their names in SLURM."""
    with (
        open_folder() as folder,
        Cluster(
            folder / "c",
            program_folder=program_folder,
            hostnames={"node1": "x1000c0", "node2": "x1000c1.site.invalid"},
            settings=[f"SrunPortRange={SRUN_PORTS}"],
            own_network=True,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def site(cluster, tool):
    shutil.copy(SUPPORT / "await_scrapes.py", tool.folder)
    yield Jobs(cluster, tool)
    cluster.cancel_all()


def whole_report(tool, nodes=NODES, state="finished"):
    """The summary, once it is seen to hold each sample of the journals once, from start to end."""
    tool.await_no_processes()
    summary, folder = tool.report(), tool.job_folder
    assert summary["job"]["state"] == state
    assert [node["node"] for node in summary["nodes"]] == nodes
    ticks = len(tick_times(folder))
    assert summary["coverage"] == {
        "expected_samples": ticks,
        "stored_samples": ticks,
        "gaps": [],
        "lost_on": [],
    }
    start, end = span_of(summary)
    for node in nodes:
        assert set(range(int(start) + 1, int(end))) <= {at // 1000 for at in tick_times(folder, node)}
    assert stored_count(tool) == len(journal_samples(folder))
    return summary


def scraped(tool):
    return json.loads((tool.folder / "scrapes.json").read_text())


@pytest.fixture
def proxy(cluster, tool):
    """The variables that name a listener on the login host, which logs each request."""
    address = cluster.addresses["login"]
    command = [*cluster.on_network("login"), tool.python, "-um", "http.server", "--bind", address, "3128"]
    with (
        open(tool.folder / "proxy.log", "w") as log,
        subprocess.Popen(command, cwd=tool.folder, stdout=subprocess.PIPE, stderr=log) as listener,
    ):
        assert listener.stdout.readline().startswith(b"Serving")
        names = ("http_proxy", "https_proxy", "all_proxy")
        yield dict.fromkeys([*names, *map(str.upper, names)], f"http://{address}:3128")
        listener.terminate()


@pytest.mark.full
def test_nodes_are_scraped_without_their_names_and_past_the_jobs_proxy(site, tool, proxy):
    job = site.run(
        f"""
        omnistat-lite start
        srun hostname
        getent hosts node1 node2 $(hostname) || echo unresolved
        python3 -c 'import urllib.request as u; u.urlopen("http://application.invalid/")' 2>/dev/null
        {AWAIT_SCRAPES}
        omnistat-lite stop
        omnistat-lite report >/dev/null
        """,
        env=proxy,
    )
    assert {"x1000c0", "x1000c1.site.invalid", "unresolved"} <= set(site.output(job).splitlines())
    assert "warning" not in site.output(job)
    assert scraped(tool) == {"scraped": NODES, "failed": 0}
    requests = [line for line in (tool.folder / "proxy.log").read_text().splitlines() if '"' in line]
    assert [line.split('"')[1] for line in requests] == ["GET http://application.invalid/ HTTP/1.1"]
    whole_report(tool)


def test_every_node_takes_figures_at_localhost(site, tool):
    (tool.folder / "post.py").write_text(
        "import os, requests\n"
        "node = os.environ['SLURMD_NODENAME']\n"
        "requests.post('http://localhost:8001/fom', json={'name': node, 'value': 7}).raise_for_status()"
    )
    config = tool.configure("[omnistat.collectors]\nport = 8001")
    site.run(f"omnistat-lite run --no-report --config {config} srun python3 post.py")
    posted = [each["metric"] for each in tool.query("last_over_time(omnistat_fom[$span])")]
    assert {each["instance"]: each["name"] for each in posted} == dict(zip(NODES, NODES))


@pytest.fixture
def firewall(cluster):
    """Between the nodes only SLURM's ports are open. Any other connection gets no answer at all."""
    ip_rule = [*cluster.on_network("node2"), "ip", "rule"]
    open_ports = (f"sport {cluster.ports['node2']}", f"dport {cluster.ports['node1']}", f"dport {SRUN_PORTS}")
    rules = [f"priority 1 {ports} lookup main" for ports in open_ports]
    rules.append(f"priority 2 to {cluster.addresses['node1']} ipproto tcp blackhole")
    for rule in rules:
        cluster.ask(*ip_rule, "add", *rule.split())
    yield
    for rule in rules:
        cluster.ask(*ip_rule, "delete", *rule.split())


def hide_data_from_node2(site, tool):
    tool.data.mkdir()
    tool.data.chmod(0o777)
    site.cluster.hide("node2", tool.data)


@pytest.mark.full
@pytest.mark.parametrize("files", ["shared", "unshared"])
def test_a_firewall_stops_the_scrapes_but_the_report_is_whole(firewall, site, tool, files):
    if files == "unshared":
        hide_data_from_node2(site, tool)
    site.run(f"omnistat-lite start\n{AWAIT_SCRAPES}\nomnistat-lite stop")
    assert scraped(tool) == {"scraped": ["node1"], "failed": 1}
    whole_report(tool)


def test_a_node_without_the_data_folder_streams_its_samples_up_to_a_cancel(site, tool):
    hide_data_from_node2(site, tool)
    job = site.submit("omnistat-lite run -- srun sleep 600")
    wait_for(lambda: len(tick_times(tool.data / job, "node2")) > 2, "samples while the job runs", 60, 0.25)
    site.cluster.ask("scancel", job)
    site.wait(job, "CANCELLED")
    summary = whole_report(tool, state="interrupted")
    assert not list(tool.job_folder.glob("journal/node2*"))
    assert tick_times(tool.job_folder, "node2")[-1] / 1000 >= span_of(summary)[1] - 0.001


@pytest.mark.full
def test_fast_samples_stream_without_loss(site, tool):
    hide_data_from_node2(site, tool)
    site.run("omnistat-lite run --no-report --interval 0.05 -- sleep 4")
    tool.await_no_processes()
    folder, summary = tool.job_folder, tool.report()
    assert not list(folder.glob("journal/node2*"))
    assert stored_count(tool) == len(journal_samples(folder))
    # A busy machine may miss a tick this short, and says so. A lost block would be a gap without a cause.
    assert {gap["reason"] for gap in summary["coverage"]["gaps"]} <= {
        "the node was too busy to sample on time"
    }
    start, end = span_of(summary)
    ticks = tick_times(folder, "node2")
    assert ticks[0] / 1000 <= start and end - 0.001 <= ticks[-1] / 1000
    assert set(range(int(start), int(end))) <= {at // 1000 for at in ticks}


@pytest.mark.full
def test_a_container_is_measured_from_outside_on_each_node(site, tool):
    inside = f"{CONTAINER} env -i {tool.python} workload.py 2 $((600 - 300 * SLURM_NODEID))"
    site.run(
        f"omnistat-lite run --no-report -- srun bash -c 'exec {inside} $SLURMD_NODENAME.json'",
        "-N2 --mem=1000",
    )
    for node in whole_report(tool)["nodes"]:
        truth = json.loads((tool.folder / f"{node['node']}.json").read_text())
        assert node["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.1)
        assert node["memory_bytes"]["max"] == pytest.approx(truth["peak_bytes"], rel=0.05)


def test_inside_a_container_without_srun_one_node_is_monitored_and_the_report_says_so(site, tool):
    inside = f"{CONTAINER} env PATH={tool.program.parent}:{tool.environ['PATH'].rpartition(':')[2]}"
    job = site.run(f"{inside} omnistat-lite run -- python3 workload.py 2 300 truth.json", "-N2 --mem=1000")
    summary = whole_report(tool, ["node1"])
    note = "There is no srun here, as in a container, so only node1 is monitored."
    assert (summary["job"]["id"], summary["notes"]) == (job, [note])
    assert note in " ".join(site.output(job).split())
    truth = json.loads((tool.folder / "truth.json").read_text())
    assert summary["nodes"][0]["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.1)


def test_scheduler_local_in_a_slurm_job_watches_the_script_alone(site, tool):
    job = site.run(
        """
        set -e
        omnistat-lite start --strict --scheduler local
        squeue -h -s -j $SLURM_JOB_ID -o 'step %j'
        sleep 1
        omnistat-lite stop --strict
        """
    )
    summary = whole_report(tool, ["x1000c0"])
    assert (summary["job"]["scheduler"], summary["job"]["interruption"]) == ("local", None)
    assert [line for line in site.output(job).splitlines() if line.startswith("step")] == ["step batch"]


def test_a_scheduler_that_is_not_present_costs_the_command_only_a_warning(tool):
    done = tool("run", "--scheduler", "slurm", "--", "sh", "-c", "echo ran; exit 3", status=3)
    assert done.stdout == "ran\n"
    (warning,) = done.stderr.splitlines()
    assert "--scheduler is slurm, but this is not inside a job of it" in warning
    tool("start", "--strict", "--scheduler", "slurm", status=2)
    assert not tool.data.exists()
    assert not tool.processes()


def test_the_year_that_backfill_gives_an_unlimited_job_is_no_limit(site, tool):
    site.run("omnistat-lite run --no-report true", "-N2 --time=365-0")
    job = whole_report(tool)["job"]
    assert (job["time_limit_seconds"], job["interval_seconds"]) == (None, 1)


@pytest.mark.full
@pytest.mark.parametrize(
    ("version", "answer", "recipes"),
    [
        ("24.11.5", "--overlap", ["--external-launcher"]),
        ("23.11.0", "--refused", ["--external-launcher", "--overlap"]),
        pytest.param("23.02.7", "--refused", ["--overlap"], marks=pytest.mark.full),
    ],
)
def test_the_external_launcher_is_tried_where_srun_is_new_enough(site, tool, version, answer, recipes):
    wrapper = tool.folder / "srun"
    wrapper.write_text(
        f"""#!/bin/bash
        [[ $1 == --version ]] && exec echo slurm {version}
        printf '%s\\n' "$@" | grep -xE -e '--(external-launcher|overlap)' >>{tool.folder}/recipes
        exec {shutil.which("srun")} "${{@/#--external-launcher/{answer}}}"
        """
    )
    wrapper.chmod(0o755)
    job = site.run("PATH=$PWD:$PATH omnistat-lite run --no-report true", "-N2 --gres=gpu:2")
    assert (tool.folder / "recipes").read_text().split() == recipes
    assert site.output(job) == ""
    whole_report(tool)
