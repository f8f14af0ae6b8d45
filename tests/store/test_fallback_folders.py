"""A job whose record lies partly in its own folder and partly in a fallback one."""

import json
import os
import shutil

import pytest
from support.record import journal_samples
from support.sample import copy_sample

from omnistat_lite.job.signposts import Signpost
from omnistat_lite.journal.segment import read_segment


def edit_facts(folder, **changes):
    path = folder / "job.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def split(tool):
    """The stored job, as if its folder had stalled half way. Returns that folder and the fallback one."""
    home, spare = copy_sample(tool), tool.folder / "tmp/omnistat-data-x/4711"
    tool.environ["TMPDIR"] = str(tool.folder / "tmp")
    (spare / "journal").mkdir(parents=True)
    shutil.copy(home / "job.json", spare)
    with (spare / "journal/fallback.1.journal").open("wb") as later:
        for path in (home / "journal").iterdir():
            blocks = [block.data for block in read_segment(path)]
            path.write_bytes(b"".join(blocks[:3]))
            later.writelines(blocks[2:])
    edit_facts(home, end_ms=None, state="running", exit_code=None)
    edit_facts(spare, continues=str(home), settings={"victoria_datadir": str(tool.data)})
    Signpost("n1", str(spare), "fallback.1.journal").put_up(home)
    return home, spare


def assert_whole(summary):
    assert summary["coverage"] == {"expected_samples": 122, "stored_samples": 122, "gaps": [], "lost_on": []}
    assert (summary["job"]["state"], summary["notes"]) == ("finished", [])


@pytest.mark.parametrize("named", [0, 1])
def test_either_folder_gives_the_whole_job(tool, split, named):
    assert_whole(tool.report("--data", split[named]))


def test_the_fallback_folder_of_an_earlier_release(tool, split):
    edit_facts(split[1], continues=None)
    assert_whole(tool.report("--data", split[1]))


def test_a_copy_beside_the_jobs_folder_is_part_of_it(tool, split):
    shutil.move(split[1], tool.data / "brought along")
    assert_whole(tool.report("--job", "4711"))


@pytest.mark.full
def test_the_other_readers_join_them_too(tool, split):
    samples = {sample for folder in split for sample in journal_samples(folder)}
    assert len(tool("export").stdout.splitlines()) == 1 + len(samples)
    assert tool.query("sum(count_over_time(omnistat_info[1d]))")[0]["value"][1] == "122"
    assert "finished" in tool("jobs").stdout
    assert "partial" not in tool("compare", *split).stdout


def test_a_job_of_which_the_data_folder_took_nothing_is_listed(tool, split):
    shutil.rmtree(split[0])
    assert "4711" in tool("jobs", "--wait", "0").stdout


@pytest.mark.parametrize("named", [0, 1])
def test_a_part_that_is_out_of_sight_is_named(tool, split, named):
    shutil.rmtree(other := split[1 - named])
    done = tool("report", "--json", "--data", split[named])
    assert str(other) in done.stderr
    assert str(other) in json.loads(done.stdout)["notes"][0]


@pytest.mark.root
@pytest.mark.parametrize("named", [0, 1])
def test_another_users_folder_is_not_believed(tool, split, named):
    os.chown(split[1 - named], 65534, 65534)
    coverage = json.loads(tool("report", "--json", "--data", split[named]).stdout)["coverage"]
    assert coverage["stored_samples"] == sum(
        s[1].startswith("omnistat_info") for s in journal_samples(split[named])
    )
