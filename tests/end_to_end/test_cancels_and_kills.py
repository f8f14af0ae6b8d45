"""Jobs that are cancelled, preempted or killed, on a real two-node SLURM."""

import random
import re
import signal
import time

import pytest
from support.faults import INTERVAL_MS, NODES, SCRIPTS, Victim, now_ms, send
from support.record import journal_samples, span_of
from support.waiting import wait_for

pytestmark = pytest.mark.root
full = pytest.mark.full


def pause_at_random(seed):
    """Anywhere in the cycle of flushes, and late enough for a whole tick to have passed."""
    time.sleep(random.Random(seed).uniform(1.1, 2.6))


def assert_nothing_lost(victim, summary):
    count = victim.audit(summary)
    assert (count["lost"], count["doubled"]) == (0, 0), (count, summary["coverage"], victim.tool.logs())
    assert count["stored"] or count["last_moments"]


def assert_whole_until_the_end(victim, summary):
    """The samples that were waiting for their block are saved too."""
    assert summary["job"]["state"] == "interrupted"
    for node in NODES:
        assert victim.ticks(node)[1][-1] >= victim.ended_ms - INTERVAL_MS, victim.tool.logs()
    assert_nothing_lost(victim, summary)


def assert_never_killed_by_slurm(victim):
    """A collector that takes a last sample went by itself, and did not hold its node for KillWait."""
    for node in NODES:
        regular, every = victim.ticks(node)
        assert every[-1] not in regular, victim.tool.logs()


@pytest.mark.parametrize("form", ["run", pytest.param("start", marks=full)])
def test_a_cancelled_job_keeps_every_sample_and_frees_its_nodes(slurm, tool, form):
    victim = Victim(slurm, tool, SCRIPTS[form].replace("--no-report", ""))
    pause_at_random(form)
    victim.cancel()
    summary = victim.wait("CANCELLED")
    assert_whole_until_the_end(victim, summary)
    assert_never_killed_by_slurm(victim)
    assert "interrupted" in tool("report").stdout
    assert summary["job"]["ending"] == "cancelled"
    assert not (tool.job_folder / "report.pdf").exists()


@full
def test_a_cancel_that_also_reaches_our_detached_processes_keeps_every_sample(slurm, tool):
    """As where SLURM tracks a job by its cgroup. A TERM makes srun kill its step at once."""
    victim = Victim(slurm, tool, SCRIPTS["run"])
    pause_at_random("cgroup")
    detached = [tool.pid_of("omnistat-watch"), tool.pid_of("victoria-metric"), *victim.sruns()]
    victim.cancel()
    send(detached, signal.SIGTERM)
    assert_whole_until_the_end(victim, victim.wait("CANCELLED"))


@full
def test_a_job_that_reaches_its_time_limit_keeps_every_sample(slurm, tool):
    script = SCRIPTS["run"].replace("touch began;", 'trap "touch told; exit" TERM; touch began;')
    victim = Victim(slurm, tool, script, "-N2 -t 1")
    slurm.cluster.ask("scontrol", "update", f"JobId={victim.job}", "EndTime=now+3")
    told = tool.folder / "told"
    wait_for(told.exists, "the time limit", 150)
    victim.ended_ms = int(told.stat().st_mtime * 1000)
    summary = victim.wait("TIMEOUT")
    assert_whole_until_the_end(victim, summary)
    assert summary["job"]["ending"] == "time-limit"


@full
def test_every_form_of_job_gets_its_verdict_at_the_time_limit(slurm, tool):
    waits = "sh -c 'touch $SLURM_JOB_ID.began; exec sleep 600'"
    lingers = "sh -c 'trap \"\" TERM; touch $SLURM_JOB_ID.began; until [ -e go ]; do sleep 0.2; done'"
    with_report = [f"omnistat-lite run -- {waits}", f"exec omnistat-lite run -- srun {waits}"]
    in_step = f"srun omnistat-lite run -- {waits}"
    others = [
        f"omnistat-lite start; srun {waits}; omnistat-lite stop",
        f"exec omnistat-lite run -- {lingers}",
    ]
    jobs = {script: slurm.submit(script, "-N2 -t 1") for script in (*with_report, in_step, *others)}
    wait_for(lambda: len(list(tool.folder.glob("*.began"))) == len(jobs), "the applications", 90)
    for job in jobs.values():
        slurm.cluster.ask("scontrol", "update", f"JobId={job}", "EndTime=now+3")
    verdict = re.compile(
        r"^omnistat-lite, .*: critical, time-limit: .*\n  -> .*ask for more time", re.MULTILINE
    )
    for job in jobs.values():  # the one that lingers has not ended yet
        wait_for(lambda job=job: verdict.search(slurm.output(job)), "the verdict", 150)
    (tool.folder / "go").touch()
    tool.await_no_processes(60)
    for script, job in jobs.items():
        output = slurm.output(job)
        assert len(verdict.findall(output)) == 1, output
        if script in with_report:
            assert "Critical, time-limit" in output
            assert "--time" not in output  # nothing tells how much would do


def test_a_script_that_ends_without_stop_keeps_every_sample(slurm, tool):
    victim = Victim(slurm, tool, SCRIPTS["start"])
    pause_at_random("leave")
    victim.leave_without_stop()
    assert_whole_until_the_end(victim, victim.wait())
    assert_never_killed_by_slurm(victim)


@pytest.mark.parametrize(
    ("name", "reach"),
    [
        ("TERM", "everything"),
        pytest.param("USR1", "everything", marks=full),
        pytest.param("TERM", "steps", marks=full),
        pytest.param("USR1", "steps", marks=full),
    ],
)
def test_sampling_goes_on_while_a_preempted_job_writes_its_checkpoint(slurm, tool, name, reach):
    (tool.folder / "app").write_text(
        f"""
        trap 'until [ -e go ]; do sleep 0.2; done; echo checkpoint; exit 7' {name}
        touch $SLURMD_NODENAME.began began
        while true; do sleep 0.2; done
        """
    )
    command = "srun bash app" if reach == "steps" else "bash app"
    victim = Victim(slurm, tool, f"exec omnistat-lite run --interval {INTERVAL_MS}ms -- {command}")
    victim.await_samples()
    if reach == "steps":
        wait_for(lambda: len(list(tool.folder.glob("*.began"))) == 2, "both tasks")
        slurm.cluster.ask("scancel", f"--signal={name}", victim.job)
    else:  # as SLURM does where cgroups tell it of detached processes too
        send(sorted(tool.processes(), key=victim.sruns().__contains__), signal.Signals[f"SIG{name}"])
    time.sleep(3)  # longer than a collector lingers on a node that the job has left
    victim.await_samples()
    victim.finish()
    summary = victim.wait("FAILED")
    assert (summary["job"]["exit_code"], "checkpoint" in slurm.output(victim.job)) == (7, True)
    assert summary["job"]["state"] == ("interrupted" if name == "TERM" else "finished")
    assert ("told to end" in slurm.output(victim.job)) == (name == "TERM")
    assert (tool.job_folder / "report.pdf").exists() == (name != "TERM")
    assert_nothing_lost(victim, summary)


def test_what_is_killed_comes_back_and_a_node_never_has_two_collectors(slurm, tool):
    victim = Victim(slurm, tool, SCRIPTS["run"])
    database = tool.pid_of("victoria-metric")
    victim.kill_database()
    victim.await_samples()
    pause_at_random("collector")
    victim.kill_collector("node2")
    victim.await_samples()
    for kill in (victim.kill_srun, victim.kill_srun_and_its_child):
        old = set(tool.processes("omnistat-node"))
        kill()
        wait_for(lambda old=old: not old & set(tool.processes("omnistat-node")), "the old collectors to go")
        victim.await_samples()
        assert [len(victim.collectors(node)) for node in NODES] == [1, 1]
    for node in NODES:  # without srun's child nobody killed them, so it was their successors that ended them
        assert any(
            at == node and "collector_stopped" in name for at, name, *_ in journal_samples(tool.job_folder)
        )
    assert tool.pid_of("victoria-metric") != database
    victim.finish()
    summary = victim.wait()
    assert slurm.output(victim.job).endswith("result\nstatus 7\n")
    assert (summary["job"]["state"], summary["job"]["exit_code"]) == ("finished", 7)
    gaps = {(gap["node"], gap["reason"]) for gap in summary["coverage"]["gaps"]}
    assert ("node2", "the collector ended unexpectedly") in gaps
    assert_nothing_lost(victim, summary)


@pytest.mark.parametrize(
    ("form", "fault"),
    [
        ("start", "kill_all"),
        pytest.param("run", "kill_all", marks=full),
        pytest.param("run", "kill_run", marks=full),
        pytest.param("run", "kill_supervisor", marks=full),
        pytest.param("start", "kill_supervisor", marks=full),
    ],
)
def test_a_killed_monitor_spares_the_application_and_leaves_a_report(slurm, tool, form, fault):
    victim = Victim(slurm, tool, SCRIPTS[form])
    victim.await_samples()
    pause_at_random(form + fault)
    getattr(victim, fault)()
    wait_for(lambda: not tool.processes("omnistat-node"), "the collectors to go")
    victim.finish()
    summary = victim.wait()
    output = slurm.output(victim.job)
    assert "result\n" in output
    assert ("status 137" if form == "run" and fault != "kill_supervisor" else "status 7") in output
    assert summary["job"]["state"] == "interrupted"
    assert_nothing_lost(victim, summary)


def failing_on_node2(slurm, tool, action):
    """An environment whose srun does `action` there, in place of starting the task.

    A task's output and its end reach srun by two ways. Here the end is always the faster.
    """
    (tool.folder / "bin").mkdir()
    for name, text in {
        "task": f'[ "$SLURMD_NODENAME" != node2 ] || {action}\nexec "$@"',
        "srun": 'while [[ $1 == --* ]]; do options+=("$1"); shift; done\n'
        'exec > >(while read -r; do [[ $REPLY == no\\ * ]] && sleep 0.2; echo "$REPLY"; done)\n'
        f'exec /usr/bin/srun "${{options[@]}}" ${{1:+{tool.folder}/bin/task}} "$@"',
    }.items():
        (tool.folder / "bin" / name).write_text(f"#!/bin/bash\n{text}\n")
        (tool.folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{tool.folder}/bin:{tool.environ['PATH']}"}


def assert_only_node2_is_missing(victim, summary):
    start, end = span_of(summary)
    assert {int(t / 1000) for t in victim.ticks("node1")[1]} >= set(range(int(start) + 1, int(end)))
    assert any(gap["node"] == "node2" for gap in summary["coverage"]["gaps"])
    assert "did not answer" not in victim.slurm.output(victim.job)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ("{ echo no such python; exit 1; }", "did not start: no such python"),
        pytest.param("exit 3", "Exited with exit code 3", marks=full),
        pytest.param("kill -STOP $$", "had not started", marks=full),
    ],
)
def test_a_node_whose_collector_never_starts_costs_only_itself(slurm, tool, action, reason):
    script = SCRIPTS["start"].replace("ms\n", "ms\nomnistat-lite start --strict || echo strict $?\n")
    victim = Victim(slurm, tool, script, env=failing_on_node2(slurm, tool, action))
    victim.await_samples(["node1"])
    victim.finish()
    summary = victim.wait()
    output = slurm.output(victim.job)
    assert all(words in output for words in ("no samples yet from node2", "strict 1", "status 7"))
    assert any(reason in gap["reason"] for gap in summary["coverage"]["gaps"]), summary["coverage"]
    assert "cpu binding" not in output + str(summary["coverage"])  # srun says so at every launch here
    assert_only_node2_is_missing(victim, summary)


@full
@pytest.mark.parametrize(("flag", "state"), [("", "COMPLETED"), (" --strict", "FAILED")])
def test_stop_gives_up_on_a_collector_that_hangs(slurm, tool, flag, state):
    victim = Victim(slurm, tool, SCRIPTS["start"] + flag)
    send(victim.collectors("node2"), signal.SIGSTOP)
    frozen_ms = now_ms()
    victim.await_samples(["node1"])
    victim.finish()
    summary = victim.wait(state)
    assert "no last sample from node2" in slurm.output(victim.job)
    assert victim.ticks("node2")[1][-1] <= frozen_ms
    assert_only_node2_is_missing(victim, summary)


@full
def test_a_healthy_node_comes_back_when_a_hung_slurmd_aborts_the_step(slurm, tool):
    daemon = int((slurm.cluster.folder / "state/node2.pid").read_text())
    script = f"touch waiting; until [ -e frozen ]; do sleep 0.1; done\n{SCRIPTS['start']}"

    def freeze():
        wait_for((tool.folder / "waiting").exists, "the script", 60)
        send([daemon], signal.SIGSTOP)
        (tool.folder / "frozen").touch()

    try:
        victim = Victim(slurm, tool, script, on_submit=freeze)
        blame = "node2: the collector did not start: srun: error: Task launch"
        wait_for(lambda: blame in (tool.job_folder / "job.log").read_text(), "srun to give up", 60)
        victim.await_samples(["node1"])
        victim.finish()
        wait_for(lambda: not victim.ours(), "our processes to end", 60)
    finally:
        send([daemon], signal.SIGCONT)
    assert_nothing_lost(victim, victim.wait())
    assert "status 7" in slurm.output(victim.job)
