"""The main job, on a real two-node SLURM, as a user without root."""

import json
import shutil
import socket

import pytest
from support.gpus import GIB, Gpu, constant, ramp, simulate_amd, square
from support.pdfs import after_the_verdict, pages_of
from support.record import journal_samples, span_of, stored_count, tick_times
from support.tool import CHECKOUT
from support.waiting import wait_for

pytestmark = pytest.mark.root


def test_one_line_gives_a_report_with_every_sample_once(slurm, tool):
    job = slurm.run(
        "omnistat-lite run -- srun sleep 8\nomnistat-lite report --png pictures >/dev/null",
        "-N2 -J 'my job' -t 5",
    )
    folder = tool.data / job
    assert sorted(path.name for path in folder.iterdir()) == [
        "headline.json",
        "job.json",
        "job.log",
        "journal",
        "output.json",
        "output.seal",
        "profiles",
        "report.pdf",
        "victoria.tar",
    ]
    assert all(word in pages_of(folder / "report.pdf")[0] for word in (job, "my job", "nobody"))
    assert all(node in after_the_verdict(folder / "report.pdf") for node in ("node1", "node2"))
    assert (tool.folder / "pictures/cpu.png").read_bytes().startswith(b"\x89PNG")
    assert f"{folder}/report.pdf" in slurm.output(job)
    assert "warning" not in slurm.output(job)
    assert not tool.processes()

    summary = tool.report()
    assert summary["job"]["id"] == job
    assert (summary["job"]["state"], summary["job"]["time_limit_seconds"]) == ("finished", 300)
    assert [(node["node"], node["cpu_cores_allocated"]) for node in summary["nodes"]] == [
        ("node1", 1),
        ("node2", 1),
    ]
    ticks = len(tick_times(folder))
    assert summary["coverage"] == {
        "expected_samples": ticks,
        "stored_samples": ticks,
        "gaps": [],
        "lost_on": [],
    }
    start, end = span_of(summary)
    for node in ("node1", "node2"):
        assert set(range(int(start) + 1, int(end))) <= {
            time_ms // 1000 for time_ms in tick_times(folder, node)
        }
    sampled = len(journal_samples(folder))
    assert stored_count(tool) == sampled
    assert stored_count(tool, selector=f',jobid="{job}",user="nobody",instance=~"node[12]",job=""') == sampled


def test_samples_arrive_by_scraping_and_can_be_queried_while_the_job_runs(slurm, tool):
    # With the journals gone, a scrape is the only way that a sample can have come.
    job = slurm.run(
        """
        omnistat-lite start --interval 0.5
        rm omnistat-data/*/journal/*
        for attempt in $(seq 40); do
            omnistat-lite query 'count_over_time(omnistat_host_mem_total_bytes[1m]) > 5' --format json >live.json
            grep -q node1 live.json && grep -q node2 live.json && break
            sleep 1
        done
        omnistat-lite stop
        """
    )
    live = json.loads((tool.folder / "live.json").read_text())["result"]
    assert sorted(tuple(sorted(each["metric"].items())) for each in live) == [
        (("instance", node), ("jobid", job), ("user", "nobody")) for node in ("node1", "node2")
    ]
    assert not journal_samples(tool.data / job)
    assert not tool.processes()


def test_gpus_of_known_loads_report_their_means_peaks_and_joules(slurm, tool):
    loads = {
        "node1": [
            Gpu(utilization=constant(93), power=constant(480), memory=constant(60 * GIB)),
            Gpu(utilization=ramp(40, 90, 60), power=ramp(300, 420, 60), memory=ramp(8 * GIB, 12 * GIB, 60)),
        ],
        "node2": [
            Gpu(
                utilization=square(60, 80, 3), power=square(300, 400, 3), memory=square(20 * GIB, 24 * GIB, 3)
            ),
            Gpu(utilization=constant(7), power=constant(130), memory=constant(GIB)),
        ],
    }
    env = simulate_amd(tool.folder / "rocm", [], by_host=loads)
    slurm.run("omnistat-lite run --interval 0.1 -- srun sleep 10", "-N2 --gpus-per-node=2", env)
    summary = tool.report()
    start, end = span_of(summary)
    assert [(gpu["node"], gpu["card"]) for gpu in summary["gpus"]] == [(n, c) for n in loads for c in "01"]
    for gpu in summary["gpus"]:
        truth = loads[gpu["node"]][int(gpu["card"])]
        for key, load in (
            ("utilization_percent", truth.utilization),
            ("power_watts", truth.power),
            ("memory_bytes", truth.memory),
        ):
            assert gpu[key]["mean"] == pytest.approx(load.mean(start, end), rel=0.01), key
            assert gpu[key]["max"] == pytest.approx(load.peak(start, end), rel=0.01), key
        assert gpu["energy_joules"] == pytest.approx(truth.joules(start, end), rel=0.01)
        assert not gpu["energy_estimated"]


def test_each_node_reports_its_own_cpu_time_and_memory(slurm, tool):
    step = "'exec python3 workload.py $((2 + 2 * SLURM_NODEID)) $((600 - 300 * SLURM_NODEID)) $SLURMD_NODENAME.json'"
    slurm.run(f"omnistat-lite run --no-report -- srun bash -c {step}", "-N2 --mem=1000")
    for node in tool.report()["nodes"]:
        truth = json.loads((tool.folder / f"{node['node']}.json").read_text())
        assert node["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.05)
        assert node["memory_bytes"]["max"] == pytest.approx(truth["peak_bytes"], rel=0.05)
        assert node["memory_allocated_bytes"] == 1000 << 20


def test_nothing_is_taken_from_the_users_steps_and_a_bare_wait_returns(slurm, tool):
    job = slurm.run(
        """
        export SRUN_CPUS_PER_TASK=99 SLURM_LABELIO=1
        omnistat-lite start
        unset SRUN_CPUS_PER_TASK SLURM_LABELIO
        srun --immediate=5 -n16 --mem=8000 --gres=gpu:4 printenv ROCR_VISIBLE_DEVICES &
        wait
        omnistat-lite stop
        squeue -h -s -j $SLURM_JOB_ID -o 'step %j'
        """,
        "-N2 -n16 --mem=8000 --gres=gpu:4",
    )
    assert slurm.output(job).count("0,1,2,3") == 16
    assert "warning" not in slurm.output(job)
    assert tool.report()["coverage"]["gaps"] == []


@pytest.mark.full
def test_two_jobs_share_a_configuration_file_without_sharing_port_or_id(slurm, tool):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = tool.configure(
            f"""
            [omnistat.collectors]
            port = {taken.getsockname()[1]}
            enable_amd_smi = True
            enable_rms = True
            [omnistat.collectors.rms]
            job_detection_mode = file-based
            job_detection_file = {tool.folder}/omni_rmsjobinfo_user
            [omnistat.usermode]
            victoria_binary = {tool.program.with_name("victoria-metrics")}
            victoria_datadir = data_prom
            victoria_logfile = vic_server.log
            """
        )
        script = f"omnistat-lite run --no-report --config {config} -- sh -c 'touch $SLURM_JOB_ID.began; until [ -e go ]; do sleep 0.2; done; sleep 2'"
        jobs = [slurm.submit(script) for _ in range(2)]
        wait_for(lambda: len(list(tool.folder.glob("*.began"))) == 2, "both jobs", 60)
        assert json.loads((tool.folder / "omni_rmsjobinfo_user").read_text())["RMS_JOB_ID"] in jobs
        (tool.folder / "go").touch()
        for job in jobs:
            slurm.wait(job)
    for job in jobs:
        assert "is taken" in slurm.output(job)
        tagged = tool.query(
            "count by (jobid) (last_over_time(rmsjob_info[$span]))", "--config", config, "--job", job
        )
        assert [(each["metric"]["jobid"], each["value"][1]) for each in tagged] == [(job, "2")]
    assert (tool.folder / "vic_server.log").stat().st_size > 0
    assert not (tool.folder / "omni_rmsjobinfo_user").exists()


@pytest.mark.parametrize(
    ("script", "pdf"), [("one-line", "omnistat-data/{}/report.pdf"), ("start-stop", "report-{}.pdf")]
)
@pytest.mark.full
def test_the_shipped_scripts_work_as_they_stand(slurm, tool, script, pdf):
    job = slurm.login(
        "sbatch", "--parsable", shutil.copy(CHECKOUT / f"slurm/{script}.sbatch", tool.folder)
    ).stdout.strip()
    slurm.wait(job)
    assert "node2" in after_the_verdict(tool.folder / pdf.format(job))
    assert "no gaps" in slurm.output(job)


@pytest.mark.full
def test_the_wrapper_submits_a_script_unchanged(slurm, tool):
    script = tool.folder / "my train.sh"
    script.write_text(
        '#!/bin/bash -e\n#SBATCH --nodes=2\n#SBATCH --output=train.out\nsrun true\necho "line $LINENO got [$1]"\n(exit 3)\necho past\n'
    )
    wrapper = shutil.copy(CHECKOUT / "slurm/omnistat-sbatch", tool.folder)
    job = slurm.login(wrapper, "--parsable", "-t", "7", script, "two words").stdout.strip()
    slurm.wait(job, "FAILED")
    output = (tool.folder / "train.out").read_text()
    assert "line 5 got [two words]" in output
    assert "past" not in output
    summary = tool.report()
    assert (summary["job"]["name"], summary["job"]["exit_code"]) == ("my train.sh", 3)
    assert (len(summary["nodes"]), summary["job"]["time_limit_seconds"]) == (2, 420)


@pytest.mark.full
def test_two_jobs_on_one_node_each_report_only_their_own(slurm, tool):
    gpus = [Gpu(utilization=constant(load), power=constant(100 + load)) for load in (90, 0, 40, 70)]
    env = simulate_amd(tool.folder / "rocm", gpus)
    script = """
        omnistat-lite start
        echo $ROCR_VISIBLE_DEVICES >$SLURM_JOB_ID.gpus
        srun env -i {python} workload.py {seconds} {mebibytes} $SLURM_JOB_ID.json
        until [ -e $SLURM_JOB_ID.go ]; do sleep 0.5; done
        omnistat-lite stop
    """
    jobs = [
        slurm.submit(
            script.format(python=tool.python, seconds=seconds, mebibytes=size),
            "-w node1 --gpus=2 --mem=900",
            env,
        )
        for seconds, size in ((3, 300), (5, 600))
    ]
    wait_for(lambda: len(list(tool.folder.glob("*.json"))) == 2, "both workloads", 90)
    for job in jobs:  # the second goes on after the first has stopped
        (tool.folder / f"{job}.go").touch()
        slurm.wait(job)
    seen = []
    for job in jobs:
        summary = tool.report("--job", job)
        truth = json.loads((tool.folder / f"{job}.json").read_text())
        cards = (tool.folder / f"{job}.gpus").read_text().strip().split(",")
        assert (summary["job"]["state"], summary["coverage"]["gaps"]) == ("finished", [])
        assert summary["nodes"][0]["cpu_seconds"] == pytest.approx(truth["cpu_seconds"], rel=0.05)
        assert summary["nodes"][0]["memory_bytes"]["max"] == pytest.approx(truth["peak_bytes"], rel=0.05)
        assert [(gpu["card"], gpu["utilization_percent"]["mean"]) for gpu in summary["gpus"]] == [
            (card, (90, 0, 40, 70)[int(card)]) for card in cards
        ]
        line = dict(word.split("=") for word in tool("report", "--job", job, "--accounting").stdout.split())
        assert float(line["gpu_hours_held"]) == pytest.approx(2 * summary["job"]["seconds"] / 3600, rel=0.01)
        assert ("Held but idle" in tool("report", "--job", job).stdout) == ("1" in cards)
        seen += cards
    assert sorted(seen) == list("0123")


def test_a_job_that_asked_for_no_gpu_is_charged_for_none(slurm, tool):
    slurm.run("omnistat-lite run --no-report true", "-N1", simulate_amd(tool.folder / "rocm", [Gpu()] * 4))
    summary = tool.report()
    assert (summary["gpus"], summary["unavailable"], summary["totals"]["gpu_hours_held"]) == ([], [], 0)
