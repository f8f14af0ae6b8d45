"""Databases in Omnistat's shape, written into a real VictoriaMetrics from known figures."""

import contextlib
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cluster import USER, as_user
from support.debian_victoria import debian_victoria
from support.sample import copy_sample
from support.waiting import wait_for

import omnistat_lite
from omnistat_lite.store.server import start_reading

pytestmark = pytest.mark.heavy

GIB = 2**30
START = 1_690_000_000_000  # before the sample job
PACE = 10_300  # asked for 10 s, and sampling takes the rest
LAST = 59
VICTORIA = Path(sys.prefix, "bin/victoria-metrics")


def at(tick):
    return START + round(tick * PACE)


def line(metric, value, tick, **labels):
    return metric + "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + f"}} {value} {at(tick)}\n"


def sample(job, node, tick, busy, nodes=1, step=-1, old=False):
    """Card 0 draws 400 W, and card 1 is an idle second die. An `old` version has no omnistat_info."""
    seconds = tick * PACE / 1000
    facts = {"partition": "gpu", "nodes": nodes, "batchflag": 1, "jobstep": step, "type": "slurm"}
    yield line("rmsjob_info", 1, tick, instance=node, jobid=job, user="ada", **facts)
    here = {"instance": node} if old else {"instance": node, "user": "ada"}
    if not old:
        yield line("omnistat_info", 1, tick, mode="user", interval_secs="10.0", **here)
    for name, value in {
        "host_cpu_aggregate_core_utilization": 0.01,
        "host_cpu_num_logical_cores": 64,
        "host_mem_total_bytes": 100 * GIB,
        "host_mem_available_bytes": GIB,
        "vendor_energy_joules": 5e6 + 1000 * seconds,
    }.items():
        yield line(f"omnistat_{name}", value, tick, **here)
    for card in range(2 * (busy is not None)):
        yield line("rocm_version_info", 1, tick, card=card, type="MI250X", **here)
        for name, value in {
            "utilization_percentage": 0 if card else busy,
            "vram_total_bytes": 64 * GIB,
            "vram_used_percentage": 25,
            "average_socket_power_watts": 0 if card else 400,
            "energy_joules": 0 if card else 1e6 + 400 * seconds,
            "ras_umc_correctable_count": 7 + (tick > 30),
            "ras_gfx_correctable_count": 2 * (tick > 40),
        }.items():
            yield line(f"rocm_{name}", value, tick, card=card, **here)


def history():
    for tick in range(LAST + 1):  # job 1: 20% busy in its step 0, on n1 alone, and else 80%
        stepping = 10 <= tick < 20
        yield from sample(1, "n1", tick, 20 if stepping else 80, nodes=2, step=0 if stepping else -1)
        yield from sample(1, "n2", tick, 80, nodes=2)
    for first, beyond in ((10, 20), (30, 35)):
        for tick in range(first, beyond + 1):
            began = at(first) // 1000 * (tick < beyond)
            yield line("rmsjob_annotations", began, tick, instance="n1", user="ada", jobid=1, marker="solve")
    for tick, value in ((5, 10), (6, "inf"), (LAST + 0.5, 30), (LAST + 1.5, 99)):  # the last is job 2's
        yield line("omnistat_fom", value, tick, instance="n1", name="rate")
    for tick in range(LAST + 1, 120):  # job 2 follows at once, loses a push, and one node altogether
        yield from () if 80 <= tick < 90 else sample(2, "n1", tick, 100, nodes=2)
    for tick in range(130, 160):  # job 3 runs before and after job 4, which has no GPUs
        job = 4 if 140 <= tick < 150 else 3
        yield from sample(job, "n3:8001", tick, 50 if job == 3 else None, old=True)
    for tick in range(160, 190):  # jobs 5 and 6 share a node
        yield from (*sample(5, "n4", tick, 90), *sample(6, "n4", tick + 0.5, 90))


@contextlib.contextmanager
def writing(data, binary=VICTORIA):
    server = start_reading(binary, data)
    try:
        yield server.client
    finally:
        assert server.stop(20)


def checksums(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    data = tmp_path_factory.mktemp("old") / "data_prom"
    with writing(data) as client:
        client.import_text("".join(history()))
    before = checksums(data)
    yield data
    assert checksums(data) == before


@pytest.fixture(scope="module")
def first_job(database):
    with omnistat_lite.open_job(database, 1) as job:
        yield job


def summary_of(database, job_id):
    with omnistat_lite.open_job(database, job_id) as job:
        return job.summary


def test_a_job_has_its_facts_and_its_gpus_figures(first_job):
    summary, seconds = first_job.summary, LAST * PACE / 1000
    facts = [summary["job"][key] for key in ("user", "scheduler", "partition", "interval_seconds", "seconds")]
    assert facts == ["ada", "slurm", "gpu", 10, seconds]
    assert summary["coverage"] == {"expected_samples": 120, "stored_samples": 120, "gaps": [], "lost_on": []}
    gpu, die = summary["gpus"][:2]
    assert gpu["utilization_percent"] == {"mean": pytest.approx(80 - 60 * 10 / LAST), "max": 80, "min": 20}
    assert (gpu["model"], gpu["memory_bytes"]["max"], gpu["ecc_corrected"]) == ("MI250X", 16 * GIB, 3)
    assert gpu["energy_joules"] == pytest.approx(400 * seconds)
    assert (gpu["power_scope"], die["power_scope"]) == ("shared", "elsewhere")
    assert summary["totals"]["energy_joules"] == pytest.approx(2 * 1000 * seconds)


def test_a_nodes_figures_are_neither_the_jobs_nor_grounds_for_a_finding(first_job):
    summary = first_job.summary
    node = summary["nodes"][0]
    assert (node["cpu_cores"], node["memory_bytes"], summary["totals"]["cpu_seconds"]) == (None, None, None)
    assert node["whole_node"]["memory_used_bytes"]["max"] == 99 * GIB
    assert "whole nodes" in summary["notes"][0]
    assert not any(gpu["owner_known"] for gpu in summary["gpus"])
    (finding,) = summary["findings"]  # though the cores idle and the memory is full
    assert (finding["rule"], finding["gpus"]) == ("idle-gpu", ["n1 GPU 1", "n2 GPU 1"])
    assert "takes every GPU of its nodes to be the job's" in finding["message"]


def test_annotations_steps_and_the_last_figure_of_merit_are_read(first_job):
    summary = first_job.summary
    phases = [(p["name"], p["seconds"], p["gpu_utilization_percent"]) for p in summary["phases"]]
    assert phases == [("solve", 103, pytest.approx(25)), ("solve", 51.5, pytest.approx(40))]
    assert [(step["id"], step["seconds"], step["nodes"]) for step in summary["steps"]] == [("0", 103, ["n1"])]
    assert [(m["count"], m["last"], m["mean"]) for m in summary["figures_of_merit"]] == [(2, 30, 20)]


def test_promql_sees_one_job_of_two_that_follow_each_other(first_job, database, tool):
    assert list(first_job.query("max(max_over_time(rocm_utilization_percentage[1d]))")["value"]) == [80]
    promql = 'count_over_time(rocm_utilization_percentage{card="0",jobid="2"}[$span])'
    (row,) = tool.query(promql, "--data", database, "--job", 2)
    assert row["value"][1] == "50"


def test_what_omnistat_lost_is_told(database):
    summary = summary_of(database, 2)
    coverage = summary["coverage"]
    assert (coverage["stored_samples"], coverage["expected_samples"], len(coverage["gaps"])) == (50, 60, 1)
    assert summary["gpus"][0]["utilization_percent"]["min"] == 100
    assert "The job had 2 nodes, but the database holds only 1 of them." in summary["notes"]


def test_an_older_versions_job_that_ran_twice_leaves_out_the_job_between(database):
    summary = summary_of(database, 3)
    assert [each["seconds"] for each in summary["attempts"]] == [9 * PACE / 1000] * 2
    assert (summary["job"]["interval_seconds"], summary["nodes"][0]["node"]) == (10.3, "n3")
    assert summary["gpus"][0]["energy_joules"] == pytest.approx(400 * 18 * PACE / 1000)


def test_the_newest_job_shared_its_node_so_its_gpus_are_not_judged(database):
    summary = summary_of(database, None)
    assert (summary["job"]["id"], len(summary["gpus"]), summary["findings"]) == ("6", 2, [])


def test_a_step_is_reported_in_words_that_name_the_whole_node(database, tool):
    text = " ".join(tool("report", "--data", database, "--job", 1, "--step", 0).stdout.split())
    assert "The figures are those of whole nodes" in text
    assert "n1 GPU 0 20% 20%" in text
    assert not any(words in text for words in ("n2", "The job's use", "healthy"))


def test_a_folder_with_both_kinds_of_job_gives_both(database, tool):
    own = copy_sample(tool).name
    shutil.copytree(database, tool.data, dirs_exist_ok=True)
    listed = json.loads(tool("jobs", "--json", "--wait", 0).stdout)["jobs"]
    kinds = {job["id"]: job["recorded_by"] for job in listed}
    assert kinds == {own: "omnistat-lite", **dict.fromkeys("123456", "omnistat")}
    (second,) = json.loads(tool("jobs", "--json", "--job", 2).stdout)["jobs"]
    assert (second["gpu_utilization_percent"], second["folder"]) == (50, str(tool.data))
    assert f"newest: {own}, 6, 5" in tool("query", "1", "--job", 9, status=1).stderr
    assert summary_of(tool.data, None)["job"]["id"] == own


def test_a_flux_job_is_found_by_its_number_behind_a_link(tmp_path):
    with writing(tmp_path / "db") as client:
        text = "".join(text for tick in range(3) for text in sample("ƒ211111", "n1", tick, 70))
        client.import_text(text.replace("slurm", "flux"))
    (tmp_path / "db/data/small").rename(tmp_path / "moved")
    (tmp_path / "db/data/small").symlink_to(tmp_path / "moved")
    assert (
        summary_of(tmp_path / "db", 58**5)["coverage"]["stored_samples"] == 3
    )  # Flux counts in base 58, from 1


@pytest.mark.full
def test_every_format_draws_a_job_without_gpus(database, tool):
    done = tool(
        "report", "--data", database, "--job", 4, "--pdf", "r.pdf", "--html", "r.html", "--png", "png"
    )
    assert "not judged: Omnistat does not record a job's own CPU" in " ".join(done.stdout.split())
    assert any("node_memory" in path.name for path in (tool.folder / "png").iterdir())
    assert "recorded by Omnistat" in " ".join(tool("compare", 1, 4, "--data", database).stdout.split())


@pytest.mark.full
def test_a_database_is_read_while_its_server_runs(database, tool):
    shutil.copytree(database, tool.data)
    with writing(tool.data) as client:
        client.import_text("".join(text for tick in range(200, 210) for text in sample(7, "n1", tick, 70)))
        wait_for(lambda: tool("query", "1", "--job", 7, status=None).returncode == 0, "job 7 on the disk", 60)
        assert tool.report("--job", 7)["gpus"][0]["utilization_percent"]["mean"] == 70
        assert client.request("/api/v1/query", data={"query": "1"}).ok


@pytest.mark.full
@pytest.mark.root
def test_another_user_reads_it_or_is_told_to_ask(database, tool):
    shutil.copytree(database, tool.data)
    command = [*as_user(USER), tool.program, "jobs", "--job", "2"]
    for mode, words in (("a=rX", "by Omnistat"), ("go=", "Ask its owner")):
        subprocess.run(["chmod", "-R", mode, *tool.data.iterdir()], check=True)
        done = subprocess.run(command, cwd=tool.folder, env=tool.environ, capture_output=True, text=True)
        assert words in done.stdout + done.stderr


@pytest.mark.full
def test_a_newer_victoriametrics_database_names_the_fix(tool):
    with writing(tool.data, debian_victoria("trixie")) as client:
        client.import_text("".join(history()))
    older, newer = (
        f"[omnistat.usermode]\nvictoria_binary = {debian_victoria(r)}" for r in ("bookworm", "trixie")
    )
    assert "Set victoria_binary" in tool("report", "--config", tool.configure(older), status=1).stderr
    summary = tool.report("--config", tool.configure(newer), "--job", 1)
    assert (summary["coverage"]["stored_samples"], summary["figures_of_merit"][0]["count"]) == (120, 2)
    (tool.data / "data/indexdb").mkdir()  # as from 1.133 on, whose series 1.112 would not see
    assert "Set victoria_binary" in tool("report", "--config", tool.configure(newer), status=1).stderr
