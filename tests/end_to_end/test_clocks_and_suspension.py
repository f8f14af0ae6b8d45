"""Clocks that step or disagree, and a job that is suspended."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.record import journal_samples, seconds_of, span_of, stored_count, tick_times
from support.tool import SUPPORT
from support.waiting import wait_for


@pytest.fixture
def wrong_clock(tool):
    library = tool.folder / "wrong_clock.so"
    source = SUPPORT / "wrong_clock.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library), "WRONG_CLOCK": str(tool.folder / "shift")}


def test_steps_either_way_change_nothing_even_for_a_new_collector(tool, wrong_clock):
    before = time.time()
    tool("start", "--interval", "0.25", env=wrong_clock)
    for shift in (3600, -3600):
        time.sleep(2)
        (tool.folder / "shift").write_text(str(shift))
    first = tool.pid_of("omnistat-node")
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: (tool.job_folder / "job.log").read_text().count("is ready") == 2, "the new collector")
    time.sleep(1)
    tool("stop", env=wrong_clock)
    after = time.time()
    assert all(before <= tick / 1000 <= after for tick in tick_times(tool.job_folder))
    summary = tool.report()
    start, end = span_of(summary)
    assert before <= start <= end - 5 <= after - 5
    assert [gap["reason"] for gap in summary["coverage"]["gaps"]] == ["the collector ended unexpectedly"]
    assert stored_count(tool) == len(journal_samples(tool.job_folder))


@pytest.mark.root
@pytest.mark.parametrize("shift", [90, pytest.param(-90, marks=pytest.mark.full)])
def test_a_node_whose_clock_is_off_lines_up_with_the_others(slurm, tool, wrong_clock, shift):
    (tool.folder / "shift").write_text(str(shift))
    script = "omnistat-lite run --no-report --interval 0.5 -- sleep 3"
    job = slurm.run(script, env={**wrong_clock, "WRONG_NODE": "node2"})
    assert f"off by {shift:+}" in (tool.data / job / "job.log").read_text().replace("89.9", "90")
    last_ticks = [tick_times(tool.data / job, node)[-1] for node in ("node1", "node2")]
    assert last_ticks[1] == pytest.approx(last_ticks[0], abs=1000)
    assert tool.report()["coverage"]["gaps"] == []


@pytest.mark.full
@pytest.mark.root
def test_a_suspension_is_a_gap_with_its_reason(slurm, tool):
    job = slurm.submit(
        "omnistat-lite run --no-report -- srun sh -c 'touch began; until [ -e go ]; do sleep 0.2; done; sleep 1.5'"
    )
    wait_for((tool.folder / "began").exists, "the step", 60)
    slurm.cluster.ask("scontrol", "suspend", job)
    collectors = tool.processes("omnistat-node")
    wait_for(
        lambda: all(") T " in Path(f"/proc/{pid}/stat").read_text() for pid in collectors), "the suspension"
    )
    stopped = time.time()
    time.sleep(3)
    slurm.cluster.ask("scontrol", "resume", job)
    (tool.folder / "go").touch()
    slurm.wait(job)
    summary = tool.report()
    assert summary["job"]["state"] == "finished"
    assert [(gap["node"], gap["reason"]) for gap in summary["coverage"]["gaps"]] == [
        (node, "the job was suspended") for node in ("node1", "node2")
    ]
    for gap in summary["coverage"]["gaps"]:
        # A sample that is up to a quarter of an interval late carries its tick's time.
        assert seconds_of(gap["start"]) <= stopped <= seconds_of(gap["end"]) + 0.25 - 3


def test_a_restart_between_two_ticks_is_still_a_gap(tool):
    tool("start", "--interval", "1h")
    os.kill(tool.pid_of("omnistat-node"), signal.SIGKILL)
    wait_for(lambda: (tool.job_folder / "job.log").read_text().count("is ready") == 2, "the new collector")
    tool("stop")
    assert [gap["reason"] for gap in tool.report()["coverage"]["gaps"]] == [
        "the collector ended unexpectedly"
    ]


SPIN_IN_PHASES = """
import json, time, omnistat_lite
open("began", "w")
lengths = []
for name in ("first", "second"):
    with omnistat_lite.phase(name):
        began, end = time.monotonic(), time.process_time() + 1.5
        while time.process_time() < end: pass
        lengths.append(time.monotonic() - began)
json.dump(lengths, open("lengths.json", "w"))
"""


@pytest.mark.full
@pytest.mark.parametrize("frozen", ["", "omnistat-node"], ids=["whole job", "collector"])
def test_only_time_in_which_the_job_itself_was_stopped_is_left_out(tool, frozen):
    with tool.popen("run", "--no-report", "--interval", "0.1", "python3", "-c", SPIN_IN_PHASES):
        wait_for((tool.folder / "began").exists, "the application")
        time.sleep(0.5)
        pids = tool.processes(frozen)
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        stopped = time.monotonic()
        time.sleep(6)
        lost = 0 if frozen else time.monotonic() - stopped
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    summary = tool.report()
    reasons = {gap["reason"] for gap in summary["coverage"]["gaps"]}
    assert ("the job was suspended" in reasons) == (not frozen)
    assert ("the collector was stopped, while the job ran on" in reasons) == bool(frozen)
    (node,), (first, second) = summary["nodes"], summary["phases"]
    assert node["seconds"] == pytest.approx(summary["job"]["seconds"] - lost, abs=0.5)
    assert summary["totals"]["cpu_cores_mean"] == pytest.approx(
        node["cpu_seconds"] / node["seconds"], rel=0.1
    )
    lengths = json.loads((tool.folder / "lengths.json").read_text())
    lengths[lengths.index(max(lengths))] -= lost
    assert [first["seconds"], second["seconds"]] == pytest.approx(lengths, abs=0.5)
    assert min(first["seconds"], second["seconds"]) >= 1.4
