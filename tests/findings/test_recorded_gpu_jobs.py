"""The findings on recordings of real jobs, whose faults are known from their programs."""

import shutil

import pytest
from support.in_memory import text_of
from support.real_jobs import FINDINGS, FOLDER, lengthened, recording

from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings import review
from omnistat_lite.store.journal_reader import opened_journals

pytestmark = pytest.mark.heavy

ADVICE = {
    "fp32": "TF32 or mixed precision",
    "copies": "pinned memory",
    "leak": "loss.item()",
    "hang": "a kernel that never ends",
    "loader-0": "Add workers first",
    "loader-2": "--cpus-per-task",
}


def summary_of(name):
    with opened_journals([real := recording(name)]) as reader:
        return review(reader, [real.job], Thresholds())[0]


@pytest.mark.parametrize("name", ADVICE)
def test_each_gives_exactly_its_own_finding_and_its_fix(name):
    (found,) = summary_of(name).findings
    assert [found.rule] == FINDINGS[name]
    assert found.severity != "info"
    assert ADVICE[name] in found.advice
    assert ("cpus-per-task" in found.advice) == name.startswith("loader")


def test_the_healthy_one_rides_its_power_cap_and_is_not_called_slowed():
    summary = summary_of("healthy")
    assert summary.gpus[0].throttled_seconds_by_reason["power"] > 20
    text = text_of(summary)
    assert "this job looks healthy" in text
    assert "the job ran for under 5 minutes" in text
    assert "Slowed" not in text


@pytest.mark.full
@pytest.mark.parametrize("name", FINDINGS)
def test_twelve_hours_of_each_give_the_same_finding(name):
    reader, job = lengthened(name, 12)
    summary = review(reader, [job], Thresholds())[0]
    assert summary.job.seconds == pytest.approx(12 * 3600, rel=0.01)
    assert [found.rule for found in summary.findings if found.severity != "info"] == FINDINGS[name]


def test_a_user_is_told_when_the_leak_would_fill_the_card(tool):
    shutil.copytree(FOLDER / "leak", tool.data / recording("leak").job.id)
    (found,) = tool.report()["findings"]
    # 66 GiB came in 28 s, and 65 GiB of the card were left.
    assert float(found["message"].partition("after another ")[2].split()[0]) == pytest.approx(28, rel=0.1)
