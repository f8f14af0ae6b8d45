"""The same one line in each kind of SLURM job."""

import json

import pytest
from support.gpus import Gpu, constant, simulate_amd
from support.record import journal_samples, seconds_of, stored_count
from support.waiting import wait_for

from omnistat_lite.job.facts import Job
from omnistat_lite.rms import slurm_text
from omnistat_lite.rms.base import RemoteCommand
from omnistat_lite.rms.slurm import Slurm

pytestmark = pytest.mark.root

LOADS = (10, 20, 30, 40)
WORK = "python3 workload.py 2 20 '$SLURMD_NODENAME-$SLURM_PROCID.json'"
BRIEF = "omnistat-lite run --no-report -- "


def assert_whole(tool, summary, nodes=("node1", "node2")):
    assert [node["node"] for node in summary["nodes"]] == list(nodes)
    assert (summary["job"]["state"], summary["coverage"]["gaps"], summary["unavailable"]) == (
        "finished",
        [],
        [],
    ), tool.logs()
    tool.await_no_processes()


def assert_cpu_agrees(tool, summary, rel=0.05):
    for node in summary["nodes"]:
        truths = [
            json.loads(path.read_text())["cpu_seconds"] for path in tool.folder.glob(f"{node['node']}-*.json")
        ]
        assert node["cpu_seconds"] == pytest.approx(sum(truths), rel=rel)


@pytest.fixture
def gpus(tool):
    return simulate_amd(tool.folder / "rocm", [Gpu(utilization=constant(load)) for load in LOADS])


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("-N2 --gpus=8", [4, 4]),
        ("-N2 --gpus=5", [4, 1]),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1", [2, 2]),
        ("-N2 -n4 --ntasks-per-gpu=2", [1, 1]),
        ("-N2 --exclusive", [4, 4]),
    ],
)
def test_each_way_to_ask_for_gpus(slurm, tool, gpus, options, counts):
    job = slurm.run(f"{BRIEF} srun sleep 1\nscontrol -d show job $SLURM_JOB_ID >granted", options, gpus)
    summary = tool.report()
    assert_whole(tool, summary)
    assert sorted(
        sum(gpu["node"] == node for gpu in summary["gpus"]) for node in ("node1", "node2")
    ) == sorted(counts)
    assert all(gpu["utilization_percent"]["mean"] == LOADS[int(gpu["card"])] for gpu in summary["gpus"])
    # A step that could not see its GPUs is the last thing tried.
    assert "--gres=none" not in (tool.data / job / "job.log").read_text(), tool.logs()


@pytest.mark.full
def test_an_arrays_tasks_have_a_folder_each_and_answer_to_both_ids(slurm, tool):
    array = slurm.run(
        f"echo $SLURM_JOB_ID >$SLURM_ARRAY_TASK_ID.id; {BRIEF} sh -c 'sleep 1; exit $SLURM_ARRAY_TASK_ID'; true",
        "--array=3,7",
    )
    raw = {task: (tool.folder / f"{task}.id").read_text().strip() for task in (3, 7)}
    assert sorted(path.name for path in tool.data.iterdir()) == sorted(raw.values())
    for task, job in raw.items():
        summary = tool.report("--job", f"{array}_{task}")
        assert (summary["job"]["id"], summary["job"]["exit_code"]) == (job, task)
        assert summary["nodes"][0]["cpu_cores_allocated"] == 1
        assert tool.report("--job", job) == summary


@pytest.mark.full
def test_a_heterogeneous_job(slurm, tool, gpus):
    script = f"#SBATCH -w node1 --gpus=1\n#SBATCH hetjob\n#SBATCH -w node2 -c3 --gpus=2\n{BRIEF} srun --het-group=0,1 {WORK}"
    job = slurm.run(script, "", gpus)
    summary = tool.report("--job", f"{job}+1")
    assert_whole(tool, summary)
    assert_cpu_agrees(tool, summary)
    assert [node["cpu_cores_allocated"] for node in summary["nodes"]] == [1, 3]
    assert [gpu["node"] for gpu in summary["gpus"]] == ["node1", "node2", "node2"]


@pytest.mark.full
def test_salloc_from_the_login_host(slurm, tool):
    (tool.folder / "session.sh").write_text(f"omnistat-lite start\nsrun {WORK}\nomnistat-lite stop\n")
    assert "warning" not in slurm.login("salloc", "-N2", "bash", "session.sh").stderr
    summary = tool.report()
    assert_whole(tool, summary)
    assert_cpu_agrees(tool, summary)


def test_export_none(slurm, tool):
    mark = tool.environ["PATH"]
    script = f"export SLURM_CONF={slurm.cluster.environ['SLURM_CONF']} PATH=/usr/bin:/bin:{mark.rpartition(':')[2]}\n{tool.program} run --no-report -- srun /bin/sleep 1"
    slurm.run(script, "-N2 --export=NONE")
    assert_whole(tool, tool.report())


def test_a_tcsh_script(slurm, tool):
    slurm.run(
        "omnistat-lite start\nsrun sleep 1 &\nwait\nomnistat-lite stop",
        shell="/bin/tcsh -f",
        env={"SHELL": "/bin/tcsh"},
    )
    assert_whole(tool, tool.report())


def test_a_warning_signal_to_every_step_ends_no_collector(slurm, tool):
    # This is what --signal=USR1@60 sends, without the wait for it.
    job = slurm.submit(
        f"""{BRIEF} srun bash -c 'trap "touch warned" USR1; touch began; until [ -e warned ]; do sleep 0.2; done; sleep 2'"""
    )
    wait_for((tool.folder / "began").exists, "the step", 60)
    slurm.cluster.ask("scancel", "--signal=USR1", job)
    slurm.cluster.wait(job)
    assert_whole(tool, tool.report())
    assert len(list((tool.data / job / "journal").glob("node*"))) == 2


@pytest.mark.full
def test_the_signal_option_itself(slurm, tool):
    task = """bash -c 'trap "touch warned" USR1; until [ -e warned ]; do sleep 0.2; done; sleep 2'"""
    slurm.run(f"{BRIEF} srun {task}", "-N2 -t2 --signal=USR1@70")
    assert_whole(tool, tool.report())


@pytest.mark.full
def test_run_inside_srun_with_several_tasks_a_node(slurm, tool):
    job = slurm.run(f"srun omnistat-lite run -- {WORK}", "-N2 --ntasks-per-node=3")
    assert slurm.output(job).count("the PDF is") == 1
    assert "warning" not in slurm.output(job)
    assert tool.job_folder.name == job
    assert not list(tool.job_folder.glob("nodes*"))
    summary = tool.report()
    assert_whole(tool, summary)
    assert_cpu_agrees(tool, summary)
    assert [node["cpu_cores_allocated"] for node in summary["nodes"]] == [3, 3]
    assert stored_count(tool) == len(journal_samples(tool.job_folder))


@pytest.mark.full
def test_steps_are_listed_and_one_can_be_picked(slurm, tool):
    script = f"""
        omnistat-lite start --interval 0.25
        date +%s.%N >times; srun -J rest sleep 2; date +%s.%N >>times
        srun -N1 -n1 -w node2 {WORK}
        omnistat-lite stop
    """
    job = slurm.run(script)
    rest, work = tool.report()["steps"]
    assert [(step["id"], step["name"], step["nodes"]) for step in (rest, work)] == [
        ("1", "rest", ["node1", "node2"]),
        ("2", "python3", ["node2"]),
    ]
    before, after = map(float, (tool.folder / "times").read_text().split())
    assert before - 0.02 <= seconds_of(rest["start"]) <= seconds_of(rest["end"]) - 1.9 <= after - 1.6
    narrowed = tool.report("--step", f"{job}.2")
    assert [node["node"] for node in narrowed["nodes"]] == ["node2"]
    assert narrowed["job"]["seconds"] == work["seconds"]
    assert [process["command"] for process in narrowed["processes"]] == ["python3"]
    assert_cpu_agrees(tool, narrowed)
    assert "1, 2" in tool("report", "--step", "9", status=1).stderr


@pytest.mark.full
def test_steps_from_the_accounts_and_a_handful_of_calls_in_all(slurm, tool):
    (tool.folder / "bin").mkdir()
    for name in ("scontrol", "sinfo", "squeue", "sacct", "srun"):
        rows = 'now=$(date +%s); printf "%s\\n" "$SLURM_JOB_ID.batch|$now|Unknown|node1|batch" "$SLURM_JOB_ID.0|$now|Unknown|node[1-2]|omnistat-lite" "$SLURM_JOB_ID.1|$((now - 2))|$((now - 1))|node[1-2]|a|b"'
        program = tool.folder / "bin" / name
        program.write_text(
            f"#!/bin/bash\necho {name} >>{tool.folder}/calls\n"
            + (rows if name == "sacct" else f'exec /usr/bin/{name} "$@"')
        )
        program.chmod(0o755)
    slurm.run("PATH=$PWD/bin:$PATH omnistat-lite run --no-report --interval 0.05 sleep 4")
    assert [
        (step["id"], step["name"], step["seconds"], step["cpu_seconds"]) for step in tool.report()["steps"]
    ] == [("1", "a|b", 1, None)]
    assert len((tool.folder / "calls").read_text().split()) <= 8


def assert_attempts_add_up(tool, job):
    whole = tool.report("--job", job)
    first, second = (tool.report("--job", job, "--attempt", number) for number in (1, 2))
    assert [each["seconds"] for each in whole["attempts"]] == [
        first["job"]["seconds"],
        second["job"]["seconds"],
    ]
    assert whole["job"]["seconds"] == pytest.approx(first["job"]["seconds"] + second["job"]["seconds"])
    for key in ("cpu_seconds", "gpu_energy_joules", "gpu_hours_held"):
        assert whole["totals"][key] == pytest.approx(first["totals"][key] + second["totals"][key], rel=0.001)
    assert whole["totals"]["gpu_energy_joules"] == pytest.approx(300 * whole["job"]["seconds"], rel=0.02)
    assert whole["totals"]["cpu_seconds"] == pytest.approx(4, rel=0.05)
    assert whole["coverage"]["gaps"] == []
    assert "Attempts" in tool("report", "--job", job).stdout
    assert "1 to 2" in tool("report", "--attempt", "3", status=2).stderr
    return whole


@pytest.mark.parametrize("requeue", [False, True])
@pytest.mark.full
def test_a_job_that_ran_twice_is_totalled_without_the_time_between(slurm, tool, requeue):
    env = simulate_amd(tool.folder / "rocm", [Gpu(power=constant(300))] * 4)
    work = "python3 workload.py 2 20"
    script = f"{BRIEF} {work}; sleep 2; {BRIEF} {work}"
    if requeue:
        script = f"""{BRIEF} bash -c '{work}; [ "$SLURM_RESTART_COUNT" ] || {{ scontrol requeue $SLURM_JOB_ID; sleep 60; }}'"""
    job = slurm.submit(script, "-N1 --gpus=1 --requeue", env)
    slurm.wait(job, seconds=250)
    states = [each["state"] for each in assert_attempts_add_up(tool, job)["attempts"]]
    assert states == ["interrupted" if requeue else "finished", "finished"]


@pytest.mark.parametrize("version", ["22.05.8", "23.02.7", "24.11.5"])
@pytest.mark.parametrize("switch", ["switch/hpe_slingshot", "switch/none"])
def test_on_slingshot_our_step_takes_no_network_slot(tmp_path, version, switch):
    """SLURM gives a slot to each step on several nodes, unless it declines. An external launcher cannot."""
    for name, answer in (("srun", f"slurm {version}"), ("scontrol", f"SwitchType              = {switch}")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (tmp_path / name).chmod(0o755)
    scheduler = Slurm({"PATH": str(tmp_path), "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "a,b"})
    launches = scheduler.launches(
        Job("7", "ada", "slurm", {}), ["a", "b"], RemoteCommand(["x"], {}, tmp_path)
    )
    assert sorted(node for launch in launches for node in launch.nodes) == ["a", "b"]
    take_a_slot = [
        command
        for launch in launches
        for command in launch.commands
        if "--nodes=1" not in command
        and ("--network=no_vni" not in command or "--external-launcher" in command)
    ]
    assert bool(take_a_slot) == (switch == "switch/none")


def test_run_inside_a_step_with_a_gpu_for_each_task_sees_them_all(slurm, tool, gpus):
    slurm.run(f"srun -n4 --gpus-per-task=1 {BRIEF} sleep 1", "-N1 -n4 --gpus=4", gpus)
    assert [gpu["utilization_percent"]["mean"] for gpu in tool.report()["gpus"]] == list(LOADS)


@pytest.mark.parametrize(
    ("gres", "cards", "share"),
    [
        ("shard:1(IDX:2)", ["2"], "shard:1"),
        ("shard:a100:3(0/4,3/4,0/4,0/4)", ["1"], "shard:a100:3"),
        ("mps:50(0/100,50/100)", ["1"], "mps:50"),
        ("gpu:a100:2(IDX:0,3),nic:1(IDX:1)", ["0", "3"], None),
    ],
)
def test_a_share_of_a_gpu_is_that_gpu_alone(gres, cards, share):
    ((_, _, held),) = slurm_text.grants(f"     Nodes=n1 CPU_IDs=0 Mem=100 GRES={gres}\n")
    assert (held.gpus, held.gpu_share) == (cards, share)


def test_mpiruns_step_is_not_given_the_jobs_start(tmp_path):
    for name, says in (
        ("srun", "slurm 24.11.7"),
        ("scontrol", ""),
        ("sacct", "7.1|100|190|n1|prted\n7.2|195|199|n1|app"),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / name).chmod(0o755)
    scheduler = Slurm({"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert [step.name for step in scheduler.steps(Job("7", "ada", "slurm", {}))] == ["app"]
