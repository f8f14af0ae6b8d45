"""Jobs under Flux, from submission to report: on a stand-in, and with --flux on the real one."""

import json
import os
import shutil

import pytest
from support.cluster import SYSTEM_PATH
from support.flux import Flux
from support.gpus import Gpu, constant, simulate_amd
from support.pdfs import after_the_verdict
from support.record import seconds_of, tick_times
from support.tool import CHECKOUT

NODES = ["node1", "node2", "node3"]
LOADS = (90, 10, 40, 70)
REAL = pytest.param(True, id="real", marks=pytest.mark.flux)
# The slower cases run on the stand-in under --full, and on the real one under --flux alone.
slower = pytest.mark.parametrize(
    "flux", [pytest.param(False, id="stand-in", marks=pytest.mark.full), REAL], indirect=True
)


@pytest.fixture(params=[pytest.param(False, id="stand-in"), REAL])
def flux(request, tool):
    return Flux(tool, real=request.param)


@pytest.fixture
def gpus(tool):
    return simulate_amd(tool.folder / "rocm", [Gpu(utilization=constant(load)) for load in LOADS])


def plain(job):
    return job.replace("ƒ", "f")


def nodes_of(summary):
    return [node["node"] for node in summary["nodes"]]


def cards_of(summary):
    assert all(gpu["utilization_percent"]["mean"] == LOADS[int(gpu["card"])] for gpu in summary["gpus"])
    held = {gpu["node"] for gpu in summary["gpus"]}
    return {node: ",".join(gpu["card"] for gpu in summary["gpus"] if gpu["node"] == node) for node in held}


def whole_report(tool, *arguments):
    tool.await_no_processes()
    summary = tool.report(*arguments)
    assert (summary["job"]["scheduler"], summary["job"]["state"]) == ("flux", "finished"), tool.logs()
    assert summary["coverage"]["gaps"] == [], tool.logs()
    return summary


def test_a_batch_job_reports_each_nodes_own_share_and_its_steps(flux, tool, gpus):
    task = "echo $CUDA_VISIBLE_DEVICES >$FLUX_TASK_RANK.gpus; exec python3 workload.py 2.$((4 * FLUX_TASK_RANK)) 200 $FLUX_TASK_RANK.json"
    # The first step takes every core and GPU. The clients that submit steps are node1's work too.
    flux.script(
        f"flux run -N3 -n3 -g2 --job-name=solve sh -c '{task}'\n"
        "flux run -N2 -n2 --job-name=rest sleep 1\ntimes >clients\n",
        "steps.sh",
    )
    job = flux.batch(
        "omnistat-lite run -- ./steps.sh\nflux jobs -a -c0 --json >jobs.json",
        "-N3 -n3 -c1 -g2 -t 5m --job-name=demo",
        before="flux submit -N1 -n1 -g1 sleep 300",  # so that node1 holds other GPUs than the rest
        env=gpus,
    )
    summary = whole_report(tool, "--job", job)
    assert "warning" not in flux.read("flux.out")
    assert "node3" in after_the_verdict(tool.data / plain(job) / "report.pdf")
    assert [summary["job"][key] for key in ("id", "name", "time_limit_seconds")] == [plain(job), "demo", 300]
    assert cards_of(summary) == {node: flux.read(f"{rank}.gpus") for rank, node in enumerate(NODES)}
    assert cards_of(summary)["node1"] != cards_of(summary)["node2"]
    assert nodes_of(summary) == NODES
    clients = sum(float(word[2:-1]) for word in flux.read("clients").split())
    for rank, node in enumerate(summary["nodes"]):
        truth = json.loads(flux.read(f"{rank}.json"))
        assert node["cpu_seconds"] == pytest.approx(truth["cpu_seconds"] + clients * (rank == 0), rel=0.05)
        assert node["cpu_cores_allocated"] == 1
        if rank:
            assert node["memory_bytes"]["max"] == pytest.approx(truth["peak_bytes"], rel=0.05)

    records = sorted(json.loads(flux.read("jobs.json"))["jobs"], key=lambda record: record["t_run"])
    assert [(step["id"], step["name"], step["nodes"]) for step in summary["steps"]] == [
        (plain(records[0]["jobid"]), "solve", NODES),
        (plain(records[1]["jobid"]), "rest", NODES[:2]),
    ]
    for step, record in zip(summary["steps"], records):
        assert seconds_of(step["start"]) == pytest.approx(record["t_run"], abs=0.01)
        assert seconds_of(step["end"]) == pytest.approx(record["t_cleanup"], abs=0.01)
    assert nodes_of(tool.report("--step", records[1]["id"])) == NODES[:2]


@pytest.mark.full
def test_a_nested_job_is_found_by_its_id_and_by_its_path(flux, tool, gpus):
    inner = flux.script(
        "flux getattr jobid-path >path; echo $CUDA_VISIBLE_DEVICES >gpus\n"
        "omnistat-lite start; flux run -N2 sleep 1; omnistat-lite stop"
    )
    flux.site(f"flux alloc -N3 flux alloc -N2 -n2 -g1 {inner}", gpus)
    _, outer, job = flux.read("path").split("/")
    summary = whole_report(tool, "--job", flux.read("path"))
    assert summary["job"]["id"] == plain(job)
    assert cards_of(summary) == dict.fromkeys(NODES[:2], flux.read("gpus"))
    assert tool.query("count(rmsjob_info)", "--job", outer)[0]["value"][1] == "2"


# Goes on for two seconds after it is told to end.
CHECKPOINTING = """
trap 'told=1' TERM ALRM HUP
until [ "$told" ]; do sleep 0.1 & wait; touch began; done
date +%s.%N >told
for _ in $(seq 10); do sleep 0.2; done
"""


@pytest.mark.full
def test_a_cancelled_job_keeps_its_last_samples(flux, tool):
    end_early(flux, tool, "-N3", "until [ -e began ]; do sleep 0.1; done; flux cancel $id")
    assert tool.report()["job"]["ending"] == "cancelled"


@slower
def test_a_job_at_its_time_limit_keeps_its_last_samples(flux, tool):
    end_early(flux, tool, "-N3 -t 15s")
    assert tool.report()["job"]["ending"] == "time-limit"


def end_early(flux, tool, options, meanwhile=""):
    script = f"exec omnistat-lite run --interval 0.2 -- {flux.script(CHECKPOINTING, 'app.sh')}"
    flux.batch(script, options, meanwhile=meanwhile, status=None)
    tool.await_no_processes()
    summary = tool.report()
    assert (summary["job"]["state"], nodes_of(summary)) == ("interrupted", NODES)
    told = 1000 * float(flux.read("told"))
    for node in NODES:
        assert tick_times(tool.job_folder, node)[-1] > told, node
    assert tick_times(tool.job_folder, "node1")[-1] > told + 1800


@slower
def test_a_killed_collector_comes_back(flux, tool):
    flux.batch(
        """
        omnistat-lite start --interval 0.2
        ready() { sed -n 's/.*node2: collector \\([0-9]*\\) is ready.*/\\1/p' omnistat-data/*/job.log; }
        until [ "$(ready)" ]; do sleep 0.1; done
        kill -STOP $(ready); sleep 1; kill -9 $(ready)  # or it may be back before it misses a sample
        for _ in $(seq 300); do [ $(ready | wc -l) = 2 ] && break; sleep 0.1; done
        date +%s.%N >back
        sleep 1
        omnistat-lite stop
        """
    )
    tool.await_no_processes()
    gaps = tool.report()["coverage"]["gaps"]
    assert [(gap["node"], gap["reason"]) for gap in gaps] == [("node2", "the collector ended unexpectedly")]
    assert tick_times(tool.job_folder, "node2")[-1] > 1000 * float(flux.read("back"))


@slower
def test_nothing_outlives_a_script_that_forgets_to_stop(flux, tool):
    flux.batch("omnistat-lite start; sleep 1; date +%s.%N >last")
    tool.await_no_processes()
    assert tool.report()["job"]["state"] == "interrupted"
    for node in NODES:
        assert tick_times(tool.job_folder, node)[-1] > 1000 * float(flux.read("last"))


@slower
def test_no_collector_outlives_a_killed_broker(flux, tool):
    flux.batch(
        """
        omnistat-lite start
        collector=$(sed -n 's/.*node3: collector \\([0-9]*\\) is ready.*/\\1/p' omnistat-data/*/job.log)
        kill -9 $(flux exec --rank=2 flux getattr broker.pid </dev/null)
        trap '' TERM HUP
        for _ in $(seq 300); do grep -qs . /proc/$collector/cmdline || { echo $collector >gone; break; }; sleep 0.1; done
        """,
        status=None,
    )
    assert flux.read("gone").isdecimal()
    tool.await_no_processes()
    assert nodes_of(tool.report()) == NODES


@slower
def test_run_inside_the_tasks_of_a_step_makes_one_recording(flux, tool):
    task = "omnistat-lite run --no-report python3 workload.py 2 50 '$FLUX_TASK_RANK.json'"
    job = flux.batch(f"flux run -N2 -n3 {task}")
    summary = whole_report(tool)
    assert (tool.job_folder.name, nodes_of(summary)) == (plain(job), NODES[:2])
    truth = [json.loads(flux.read(f"{task}.json"))["cpu_seconds"] for task in range(3)]
    assert [node["cpu_seconds"] for node in summary["nodes"]] == pytest.approx(
        [truth[0] + truth[1], truth[2]], rel=0.05
    )


@slower
def test_brokers_on_one_host_are_told_apart(flux, tool):
    tool.shell("flux start --test-size=3 omnistat-lite run --no-report flux run -N3 sleep 1")
    host = os.uname().nodename.partition(".")[0]
    assert nodes_of(whole_report(tool)) == [f"{host}-{rank}" for rank in range(3)]


@slower
@pytest.mark.root
def test_flux_inside_a_slurm_job_has_its_id_and_each_nodes_gpus(flux, tool, slurm, gpus):
    other = slurm.submit("sleep 300", "-w node1 --gpus=1")
    job = slurm.run(
        "srun sh -c 'echo $ROCR_VISIBLE_DEVICES >$SLURMD_NODENAME.gpus'\n"
        "srun --mpi=pmi2 flux start omnistat-lite run --no-report flux run -N2 sleep 2",
        "-N2 --gpus-per-node=2",
        {**gpus, "FLUX_IPADDR_INTERFACE": "lo"},
    )
    slurm.cluster.ask("scancel", other)
    summary = whole_report(tool, "--job", job)
    assert cards_of(summary) == {node: flux.read(f"{node}.gpus") for node in NODES[:2]}
    assert cards_of(summary)["node1"] != cards_of(summary)["node2"]
    assert [step["name"] for step in summary["steps"]] == ["sleep"]


@slower
@pytest.mark.parametrize(("script", "pdf"), [("one-line", "*/*/report.pdf"), ("start-stop", "report.pdf")])
def test_the_shipped_scripts_work_as_they_stand(flux, tool, script, pdf):
    shutil.copy(CHECKOUT / f"flux/{script}.sh", tool.folder)
    flux.site(f"flux job status $(flux batch --output=flux.out ./{script}.sh)")
    (path,) = tool.folder.glob(pdf)
    assert "node2" in after_the_verdict(path)
    assert "no gaps" in flux.read("flux.out")


def test_an_instance_that_does_not_answer_is_passed_over(flux, tool):
    tool("run", "--no-report", "true", env={"FLUX_URI": f"local://{tool.folder}/gone/local-0"})
    assert json.loads((tool.job_folder / "job.json").read_text())["scheduler"] == "local"


def test_without_the_flux_command_this_node_is_monitored(tool):
    env = {"FLUX_URI": f"local://{tool.folder}/gone/local-0", "FLUX_ENCLOSING_ID": "ƒ26baC8w", "LANG": "C"}
    (tool.folder / "bin").mkdir()
    for name in set(os.listdir("/usr/bin")) - {"flux"}:
        (tool.folder / "bin" / name).symlink_to(f"/usr/bin/{name}")
    env["PATH"] = tool.environ["PATH"].replace(SYSTEM_PATH, str(tool.folder / "bin"))
    assert "There is no flux here" in tool("run", "true", env=env).stderr
    assert tick_times(tool.data / "f26baC8w", os.uname().nodename.partition(".")[0])


@pytest.mark.parametrize("flux", [REAL], indirect=True)
def test_a_job_is_found_by_every_spelling_that_flux_has(flux, tool):
    job = flux.batch("omnistat-lite run --no-report true", "-N1")
    for form in ("dec", "hex", "dothex", "kvs", "words", "emoji", "f58", "f58plain"):
        spelled = tool.shell(f"flux job id --to={form} {job}").stdout.strip()
        assert tool.report("--job", spelled)["job"]["id"] == plain(job)
