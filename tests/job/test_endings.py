"""How a job ended. The schedulers' own tests cancel real jobs and let them run out of time."""

import json
import shutil
import signal
import time

import pytest
from support.tool import CHECKOUT
from support.waiting import wait_for

from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.rms import slurm_text
from omnistat_lite.rms.flux import Flux
from omnistat_lite.rms.pbs import Pbs
from omnistat_lite.rms.slurm import Slurm


@pytest.mark.parametrize(
    ("script", "ending"), [("true", "completed"), ("exit 3", "failed"), ("kill -SEGV $$", "crashed")]
)
def test_a_command_that_ends_by_itself(tool, script, ending):
    tool("run", "--no-report", "sh", "-c", script, status=None)
    assert tool.report()["job"]["ending"] == ending


def test_the_signal_is_on_disk_while_the_application_still_runs_and_outlasts_a_kill(tool):
    scratch = tool.folder / "scratch"
    scratch.mkdir()
    script = "trap '' TERM; echo; sleep 600"
    with tool.popen("run", "sh", "-c", script, env={"TMPDIR": str(scratch)}) as run:
        run.stdout.readline()
        assert tool.report()["job"]["ending"] is None
        sent_ms = 1000 * time.time()
        run.send_signal(signal.SIGTERM)
        notices = tool.job_folder / "ending.jsonl"
        wait_for(lambda: notices.exists() and "cancelled" in notices.read_text(), "the notice")
        seen_ms = 1000 * time.time()
        wait_for(lambda: not any(scratch.iterdir()), "the scratch folder to go")
        tool.kill_processes()
    first = json.loads(notices.read_text().splitlines()[0])
    assert (first["signal"], sent_ms - 5 <= first["time_ms"] <= seen_ms + 5) == ("SIGTERM", True)
    job = tool.report()["job"]
    assert (job["state"], job["ending"], "SIGTERM" in job["interruption"]) == (
        "interrupted",
        "cancelled",
        True,
    )


@pytest.mark.parametrize("damage", ["", '{"format": 1, "sig', "[]\n\0\0\n", '{"format": 2}\n'])
def test_notices_of_format_1_tell_of_a_job_whose_supervisor_saved_nothing(tool, damage):
    shutil.copytree(CHECKOUT / "tests/samples/format-1-notices", tool.data)
    with (tool.job_folder / "ending.jsonl").open("a") as file:
        file.write(damage)
    job = tool.report()["job"]
    assert (job["state"], job["ending"]) == ("interrupted", "cancelled")


def slurm_details(state, reason="None", exit_code="0:0", ran="00:10:00", preempted="None", name="solver"):
    return (
        f"JobId=7 JobName={name}\n   JobState={state} Reason={reason} Dependency=(null)\n"
        f"   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode={exit_code}\n"
        f"   RunTime={ran} TimeLimit=01:00:00 TimeMin=N/A\n"
        f"   PreemptEligibleTime=2026-01-01T00:00:00 PreemptTime={preempted}\n"
    )


@pytest.mark.parametrize(
    ("details", "script_ran", "ending"),
    [
        (slurm_details("COMPLETING", "TimeLimit"), True, "time-limit"),
        (slurm_details("TIMEOUT"), False, "time-limit"),
        (slurm_details("COMPLETING", preempted="2026-01-01T00:10:00"), True, "preempted"),
        (slurm_details("COMPLETING", "NodeDown"), True, "node-failure"),
        (slurm_details("NODE_FAIL"), False, "node-failure"),
        (slurm_details("COMPLETING"), True, "cancelled"),
        (slurm_details("COMPLETING", name="JobState=TIMEOUT Reason=TimeLimit"), True, "cancelled"),
        (slurm_details("COMPLETING", exit_code="0:15"), False, "cancelled"),
        (slurm_details("COMPLETING", exit_code="0:11"), False, "crashed"),
        (slurm_details("COMPLETING", exit_code="2:0"), False, "failed"),
        (slurm_details("COMPLETING"), False, "completed"),
        (slurm_details("RUNNING", ran="00:58:00"), True, "unknown"),  # it may be the warning of --signal
        (slurm_details("RUNNING"), False, "unknown"),  # only a part of the job's script has ended
        ("slurm_load_jobs error", True, "unknown"),
    ],
)
def test_what_slurm_says_of_a_job_that_got_a_signal(details, script_ran, ending):
    assert slurm_text.ending(details, script_ran) == ending


def test_slurm_names_the_failed_node_only_in_its_own_field():
    named = slurm_details("NODE_FAIL", "NodeDown FailedNode=gpu07")
    assert slurm_text.failed_node(named) == "gpu07"
    assert slurm_text.failed_node(slurm_details("NODE_FAIL", name="a FailedNode=gpu07")) == ""


def answering(folder, command, text):
    """An environment in which the command prints that text."""
    (folder / "answer").write_text(text)
    (folder / command).write_text(f"#!/bin/sh\nexec /bin/cat {folder}/answer\n")
    (folder / command).chmod(0o755)
    return {"PATH": str(folder)}


@pytest.mark.parametrize(
    ("details", "down", "expected"),
    [
        (slurm_details("COMPLETING", "NodeDown"), "n2\nother", ("node-failure", ["n2"])),
        (slurm_details("COMPLETING").replace("Restarts=0", "Restarts=1"), "n2", ("node-failure", ["n2"])),
        (slurm_details("COMPLETING").replace("Restarts=0", "Restarts=1"), "other", ("cancelled", [])),
        (slurm_details("COMPLETING"), "n2", ("cancelled", [])),  # it outlived the node, with --no-kill
    ],
)
def test_a_node_that_is_down_explains_only_an_end_that_slurm_chose(tmp_path, details, down, expected):
    for command, text in (("scontrol", details), ("sinfo", down)):
        (tmp_path / command).mkdir()
        answering(tmp_path / command, command, text)
    slurm = Slurm({"PATH": f"{tmp_path}/scontrol:{tmp_path}/sinfo", "SLURM_JOB_ID": "7"})
    job = Job("7", "ada", "slurm", {"n1": Allocation(), "n2": Allocation()})
    assert (slurm.ending(job, 0, script_ran=True), list(slurm.failed_nodes)) == expected


def test_flux_names_the_node_that_failed(tmp_path):
    context = {"type": "node-failure", "severity": 0, "note": "node failure on n12 (shell rank 1)"}
    flux = Flux(answering(tmp_path, "flux", json.dumps({"name": "exception", "context": context})))
    job = Job("f1", "ada", "flux", {"n1": Allocation(), "n12": Allocation()})
    assert (flux.ending(job, 0, script_ran=False), flux.failed_nodes) == ("node-failure", ["n12"])


def test_a_cancel_is_known_even_if_its_signal_reaches_only_the_script(tool):
    (stand_ins := tool.folder / "bin").mkdir()
    answering(stand_ins, "scontrol", slurm_details("CANCELLED", exit_code="0:15"))
    environ = f"PATH={stand_ins}:$PATH SLURM_JOB_ID=7 SLURM_JOB_NODELIST=$(hostname -s) SLURM_JOB_NUM_NODES=1"
    (stand_ins / "srun").write_text("#!/bin/sh\nexit 1\n")
    (stand_ins / "srun").chmod(0o755)
    tool.shell(f"{environ} sh -c 'omnistat-lite start; kill -TERM $$' || true")
    wait_for(lambda: not tool.processes(), "monitoring to end")
    assert tool.report()["job"]["ending"] == "cancelled"


def test_an_answer_that_comes_after_the_job_was_saved_still_counts(tool):
    tool.shell("sh -c 'omnistat-lite start; true'")
    wait_for(lambda: not tool.processes(), "monitoring to end")
    assert tool.report()["job"]["ending"] == "unknown"
    notice = {"format": 1, "signal": "SIGTERM", "time_ms": round(1000 * time.time()), "ending": "cancelled"}
    with (tool.job_folder / "ending.jsonl").open("a") as file:
        print(json.dumps(notice), file=file)
    assert tool.report()["job"]["ending"] == "cancelled"


@pytest.mark.parametrize(("seconds", "ending"), [(100, "cancelled"), (3601, "time-limit")])
def test_pbs_tells_its_limit_from_qdel_by_the_time(tmp_path, seconds, ending):
    pbs = Pbs(
        answering(tmp_path, "qstat", "Job Id: 7.head\n    Resource_List.walltime = 01:00:00\n")
        | {"PBS_JOBID": "7.head"}
    )
    job = Job("7", "ada", "pbs", {}, process_marks={"PBS_JOBID": "7.head"}, script_ms=5000)
    assert pbs.ending(job, 5000 + 1000 * seconds, script_ran=True) == ending


@pytest.mark.parametrize(
    ("kind", "ending"), [("timeout", "time-limit"), ("cancel", "cancelled"), ("preempt", "preempted")]
)
def test_flux_tells_by_the_first_fatal_exception(tmp_path, kind, ending):
    events = [
        {"name": "start"},
        {"name": "exception", "context": {"type": "node-failure", "severity": 2}},
        {"name": "exception", "context": {"type": kind, "severity": 0}},
    ]
    flux = Flux(answering(tmp_path, "flux", "\n".join(map(json.dumps, events))))
    assert flux.ending(Job("f1", "ada", "flux", {}), 0, script_ran=False) == ending
