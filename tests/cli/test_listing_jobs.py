"""The listing of jobs and arrays."""

import json
import os
import shutil
import time
from dataclasses import replace

import pytest
from support.summaries import GIB, made_up_summary

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.headline import load_headline, save_headline
from omnistat_lite.analysis.listing import list_jobs
from omnistat_lite.analysis.summary import Missing
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder, Recording, find_recordings
from omnistat_lite.reading.choice import choose_job

DAY_MS = 1_741_000_000_000


def recording(data, job_id, seconds=600, start_ms=DAY_MS, scheduler="slurm", user="ada", **facts):
    facts = {"state": "finished", "exit_code": 0, "end_ms": start_ms + 1000 * seconds, **facts}
    job = Job(job_id, user, scheduler, {"n1": Allocation()}, start_ms=start_ms, launched_ms=start_ms, **facts)
    folder = next(each for each in JobFolder.candidates(data, job) if each.create())
    folder.save(job, Settings())
    return Recording(folder, job)


def summary_of(seconds, memory=GIB, state="finished", findings=()):
    summary = made_up_summary(1, 1, seconds)
    summary.job.state, summary.findings = state, list(findings)
    summary.totals.max_memory_bytes, summary.totals.memory_allocated_bytes = memory, 64 * GIB
    return summary


def saved(data, job_id, seconds=600, memory=GIB, findings=(), **facts):
    made = recording(data, job_id, seconds, **facts)
    summary = summary_of(seconds, memory, made.job.state, findings)
    summary.job.name = made.job.name
    assert save_headline([made], summary)
    return made


def saved_array(data, tasks, scheduler="slurm"):
    for index, facts in enumerate(tasks):
        names = {"job_id": str(17 + index), "aliases": [f"17_{index}"]}
        if scheduler == "pbs":
            names = {"job_id": f"17[{index}]"}
        saved(data, **names, **facts, scheduler=scheduler, start_ms=DAY_MS + index, time_limit_seconds=7200)


def listed(tool, *arguments):
    return json.loads(tool("jobs", "--json", *arguments).stdout)["jobs"]


def test_a_real_array_is_one_row_and_its_tasks_are_summed_up_once(slurm, tool):
    array = slurm.run(
        "omnistat-lite run --no-report --interval 0.2 sh -c 'sleep 0.5; exit $SLURM_ARRAY_TASK_ID'; true",
        "--array=0,7 -N1",
    )
    done = slurm.login("omnistat-lite", "jobs", "--json", "--wait", "inf")  # as the tasks' owner
    (row,) = json.loads(done.stdout)["jobs"]
    assert (row["id"], row["failures"]) == (array, [f"{array}_7"])
    for task in row["tasks"]:
        with open(f"{task['folder']}/job.json") as file:
            facts = json.load(file)
        assert task["seconds"] == pytest.approx((facts["end_ms"] - facts["start_ms"]) / 1000)
        assert task["max_memory_bytes"] > 0
    text = tool("jobs", "--job", array, "--wait", "0")
    assert text.stderr == ""
    assert f"{array}_7: exit 7" in text.stdout
    assert "no task ran for 5 minutes" in text.stdout


def test_a_report_saves_the_figures_and_a_second_attempt_outdates_them(tool):
    tool("run", "--no-report", "--interval", "0.1", "sleep", "0.3")
    summary = tool.report()
    (row,) = listed(tool, "--wait", "0")
    assert row["max_memory_bytes"] == summary["totals"]["max_memory_bytes"] > 0

    (first,) = find_recordings(tool.data, None)
    recording(tool.data, first.job.id, 5, first.job.end_ms + 60_000, "local", first.job.user)
    done = tool("jobs", "--json", "--wait", "0")
    (row,) = json.loads(done.stdout)["jobs"]
    assert (row["attempts"], row["summarized"], row["max_memory_bytes"]) == (2, False, None)
    assert row["seconds"] == pytest.approx(summary["job"]["seconds"] + 5)
    assert "1 job not summed up yet" in done.stderr


def test_a_renamed_folder_is_found_by_its_new_name_and_by_the_jobs_id(tool):
    tool("run", "--no-report", "--interval", "0.1", "sleep", "0.3")
    (made,) = find_recordings(tool.data, None)
    made.folder.path.rename(tool.data / "first try")
    (row,) = listed(tool)
    assert row["id"] == made.job.id and row["max_memory_bytes"] > 0
    for spelling in (made.job.id, "first try"):
        assert tool.report("--job", spelling)["job"]["id"] == made.job.id


def test_saved_figures_hold_only_for_what_they_cover(tmp_path):
    first, second = recording(tmp_path, "9"), recording(tmp_path, "9", start_ms=DAY_MS + 10**6, end_ms=None)
    assert not save_headline([first, second], summary_of(900, state="running"))
    assert save_headline([second], summary_of(300, state="interrupted"))
    assert load_headline([first, second]) is None
    assert save_headline([first, second], summary_of(900, state="interrupted"))
    assert not save_headline([second], summary_of(300, state="interrupted"))
    assert load_headline([first, second]).seconds == 900
    (second.folder.journal / "n1.journal").write_bytes(b"it had only fallen silent")
    assert load_headline([first, second]) is None


@pytest.mark.parametrize(
    "damage", [{"format": 2}, {"seconds": "1"}, {"seconds": float("nan")}, {"state": None}]
)
def test_unsound_saved_figures_are_passed_over(tmp_path, damage):
    made = saved(tmp_path, "9")
    made.folder.headline.write_text(json.dumps(json.loads(made.folder.headline.read_text()) | damage))
    assert load_headline([made]) is None


def test_saving_never_fails_and_keeps_out_of_a_strangers_folder(tmp_path, monkeypatch):
    blocked, strangers = recording(tmp_path, "1"), recording(tmp_path, "2")
    blocked.folder.headline.mkdir()
    assert not save_headline([blocked], summary_of(600))
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert not save_headline([strangers], summary_of(600))
    assert not strangers.folder.headline.exists()


def test_a_mixed_folder_is_listed_with_no_database_and_no_pandas(tool):
    idle = Finding("idle-gpu", "critical", "It was never used.", "Ask for none.")
    saved(tool.data, "1", 5400, 3 * GIB, [idle], name="[red]a\x1b[2Jb")
    recording(tool.data, "2", start_ms=int(time.time() * 1000), end_ms=None, state="running", exit_code=None)
    recording(tool.data, "3").folder.facts.write_text("{")
    saved_array(tool.data, [{"seconds": 60}, {"seconds": 120, "exit_code": 1}, {"seconds": 600}])
    done = tool.shell("python3 -X importtime -c 'from omnistat_lite.cli import main; main()' jobs")
    assert "omnistat_lite.report.listing" in done.stderr
    assert "pandas" not in done.stderr
    assert "summing up" not in done.stderr
    assert "3/job.json" in done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()[2:]]
    rows = {figures.split()[0]: f"{figures} {more}" for figures, more in zip(lines[::2], lines[1::2])}
    assert sorted(rows) == ["1", "17", "2"]
    assert rows["1"].startswith("1 finished 1 h 30 min 80% 42 3 GiB n/a")
    assert rows["1"].endswith("[red]a\ufffd[2Jb critical: idle-gpu")
    assert rows["17"].startswith("17 1 failed 2 min")
    assert rows["2"].startswith("2 running n/a n/a")
    assert "holds no job 99" in tool("jobs", "--job", "99", status=1).stderr
    shutil.rmtree(tool.data)
    assert "holds no job." in tool("jobs", status=1).stderr


@pytest.mark.parametrize(
    ("scheduler", "task", "flags"),
    [
        ("slurm", "17_4", ["--mem=13G", "--time=01:03:00"]),
        ("pbs", "17[4]", ["mem=13gb", "walltime=01:03:00"]),
    ],
)
def test_an_array_gets_its_spread_outliers_and_a_request_that_fits_all(tool, scheduler, task, flags):
    usual = [{"seconds": seconds} for seconds in (590, 600, 610, 620)]
    saved_array(tool.data, [*usual, {"seconds": 3000, "memory": 10 * GIB}], scheduler)
    (array,) = listed(tool, "--job", "17")
    assert array["spread"]["seconds"] == {"min": 590, "median": 610, "max": 3000, "tasks": 5}
    assert array["spread"]["energy_joules"] is None
    odd = {(each["task"], each["figure"]) for each in array["outliers"]}
    assert odd == {(task, "seconds"), (task, "max_memory_bytes")}
    assert all(flag in array["advice"] for flag in flags), array["advice"]
    assert [(each["id"], each["seconds"]) for each in listed(tool, "--job", task)] == [(task, 3000)]


def test_no_value_is_advised_that_was_never_seen(tool):
    saved_array(tool.data, [{"seconds": 600}, {"seconds": 7200, "state": "interrupted"}])
    advice = listed(tool)[0]["advice"]
    assert "Ask for more time: 17_1" in advice
    assert "--time" not in advice
    recording(tool.data, "30", aliases=["17_2"])
    assert listed(tool, "--wait", "0")[0]["advice"].startswith("No advice yet")


@pytest.mark.parametrize("name", ["17-copy", "17.2", "0 backup"])
@pytest.mark.parametrize("taken_while_running", [False, True])
def test_a_copy_of_a_folder_is_no_other_attempt(tool, name, taken_while_running):
    made = saved(tool.data, "17", 600)
    copy = JobFolder(shutil.copytree(made.folder.path, tool.data / name))
    if taken_while_running:
        copy.save(replace(made.job, end_ms=None, state="running"), Settings())
    assert [(each["id"], each["seconds"]) for each in listed(tool, "--wait", "0")] == [("17", 600)]
    settings = Settings(victoria_datadir=str(tool.data))
    assert [each.folder for each in choose_job(settings, "17", True)] == [made.folder]
    requeued = recording(tool.data, "17", start_ms=2 * DAY_MS)
    assert [each.folder for each in choose_job(settings, "17", True)] == [made.folder, requeued.folder]


def test_cores_that_are_a_lower_bound_are_listed_as_one_and_are_no_outlier(tool):
    saved_array(tool.data, [{}] * 4)
    short = summary_of(600)
    short.totals.cpu_cores_mean, short.unavailable = 3, [Missing("node1", "job-cpu", "some is missing")]
    assert save_headline([recording(tool.data, "30", aliases=["17_9"])], short)
    assert "80% >=3 1 GiB" in " ".join(tool("jobs", "--job", "30").stdout.split())
    array = " ".join(tool("jobs", "--job", "17").stdout.split())
    assert "Median 10 min 80% >=42 1 GiB" in array and "Outliers None." in array


def test_a_group_has_no_column_for_what_no_task_measured(tool):
    saved(tool.data, "1", name="align")
    assert "Median 10 min 80% 42 1 GiB Highest" in " ".join(tool("jobs", "--by", "name").stdout.split())


@pytest.mark.parametrize("ending", ["out-of-memory", "time-limit", "stalled", "completed"])
def test_a_task_with_no_exit_code_fails_by_its_ending(tmp_path, ending):
    made, summary = recording(tmp_path, "1", exit_code=None), summary_of(600)  # as under start and stop
    summary.job.ending = ending
    assert save_headline([made], summary)
    assert list_jobs([made])[0].failed == (ending != "completed")
