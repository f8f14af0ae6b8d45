"""Disks that are full, closed or stalled, and folders that are damaged, old, shared or someone else's."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.cluster import USER, as_user
from support.debian_victoria import debian_victoria
from support.record import journal_samples, seconds_of, stored_count, tick_times
from support.sample import START, copy_sample, damage_block
from support.tool import SUPPORT
from support.waiting import wait_for

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.profile import ProfileReader

RUN = "omnistat-lite run --no-report --interval 0.2 --"
AWAIT_SPARE = "until test -e tmp/omnistat-data-*/*/journal/*; do sleep 0.1; done"


@pytest.fixture(autouse=True)
def own_temporary_folder(tool):
    (tool.folder / "tmp").mkdir()
    (tool.folder / "tmp").chmod(0o1777)
    tool.environ["TMPDIR"] = str(tool.folder / "tmp")


@pytest.fixture
def bad_disk(tool):
    """The environment in which the data folder has no flock, and stalls while the file `stall` exists.

    While the file `quota` exists, it refuses writes after it has accepted them.
    """
    library = tool.folder / "bad_disk.so"
    source = SUPPORT / "bad_disk.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    flags = {"BAD_DISK_STALL": f"{tool.folder}/stall", "BAD_DISK_QUOTA": f"{tool.folder}/quota"}
    return {"LD_PRELOAD": str(library), "BAD_DISK": str(tool.data), **flags}


@pytest.mark.full
def test_a_log_that_hangs_holds_up_neither_the_samples_nor_the_end(tool, bad_disk):
    (tool.folder / "logs").mkdir()
    command = "sh -c 'echo step 1/9 >logs/own; sleep 1; touch stall; sleep 3; exit 3'"
    script = f"omnistat-lite run --interval 0.2 --log logs/own -- {command}"
    tool.shell(script, bad_disk | {"BAD_DISK": f"{tool.folder}/logs"}, status=3)
    summary = tool.report()
    assert (summary["coverage"]["gaps"], summary["progress"]["done"]) == ([], 1)
    assert "The job's output was not read whole: its file did not answer." in summary["notes"]


def on_small_disks(tool, script, *folders, status=3):
    """Each folder is a disk of 256 KiB that only the script sees. What it held is then in FOLDER.after."""
    mounts = "".join(f"mkdir -p {each}; mount -t tmpfs -o size=256k small {each}\n" for each in folders)
    copies = "".join(f"cp -a {each} {each}.after\n" for each in folders)
    (tool.folder / "inner.sh").write_text(f"{mounts}{script}\nstatus=$?\n{copies}exit $status\n")
    return tool.shell("unshare --mount bash inner.sh", status=status)


def fill(folder):
    return f"cat /dev/zero >{folder}/ballast 2>/dev/null"


def folder_named_in(done):
    (line,) = done.stderr.removeprefix("\n").splitlines()  # the job may have left a line unfinished
    assert done.stdout == "out\n"
    return Path(re.search(r"(?:goes to|data is in) (\S+)", line)[1])


def assert_nothing_lost(tool, folder, seconds, parts=()):
    summary = tool.report("--data", folder)
    assert (summary["job"]["state"], summary["job"]["exit_code"]) == ("finished", 3)
    assert summary["job"]["seconds"] >= seconds
    assert [gap for gap in summary["coverage"]["gaps"] if "too busy" not in gap["reason"]] == []
    ticks = {tick for each in parts for tick in tick_times(each)} if parts else tick_times(folder)
    assert summary["coverage"]["stored_samples"] == len(ticks) > 2 * seconds
    assert [note for note in summary["notes"] if "lost" in note or "cannot be read" in note] == []
    return summary


@pytest.mark.root
def test_a_disk_that_is_full_from_the_start(tool):
    script = f"{fill('omnistat-data')}; {RUN} sh -c 'sleep 1; echo out; exit 3'"
    assert_nothing_lost(tool, folder_named_in(on_small_disks(tool, script, "omnistat-data")), 1)
    assert [path.name for path in (tool.folder / "omnistat-data.after").iterdir()] == ["ballast"]


@pytest.mark.full
@pytest.mark.root
def test_a_disk_that_fills_and_at_the_end_has_room_for_only_part_of_the_rest(tool):
    application = f"{fill('omnistat-data')}; {AWAIT_SPARE}; sleep 15; truncate -s -8192 omnistat-data/ballast; echo out; exit 3"
    done = on_small_disks(tool, f"{RUN} sh -c '{application}'", "omnistat-data")
    assert_nothing_lost(tool, folder_named_in(done), 15)


@pytest.mark.full
@pytest.mark.root
def test_a_disk_that_gets_room_again_ends_with_the_whole_record(tool):
    application = f"{fill('omnistat-data')}; {AWAIT_SPARE}; rm omnistat-data/ballast; exit 3"
    done = on_small_disks(tool, f"{RUN} sh -c '{application}'", "omnistat-data")
    assert done.stderr == ""
    assert_nothing_lost(tool, next(tool.folder.glob("omnistat-data.after/*")), 1)
    assert not list((tool.folder / "tmp").iterdir())


@pytest.mark.full
@pytest.mark.root
def test_when_the_spare_disk_fills_too_the_next_one_is_taken(tool):
    application = f"{fill('omnistat-data')}; {AWAIT_SPARE}; {fill('tmp')}; sleep 12; echo out; exit 3"
    folder = folder_named_in(on_small_disks(tool, f"{RUN} sh -c '{application}'", "omnistat-data", "tmp"))
    assert tool.folder not in folder.parents
    shutil.move(folder.parent, tool.folder / "moved")
    assert_nothing_lost(tool, tool.folder / "moved" / folder.name, 12)


@pytest.mark.root
def test_an_unwritable_data_folder(tool):
    tool.data.mkdir(mode=0o755)
    done = tool.shell(f"{' '.join(as_user(USER))} {RUN} sh -c 'sleep 1; echo out; exit 3'", status=3)
    assert_nothing_lost(tool, folder_named_in(done), 1)


@pytest.mark.full
def test_a_data_folder_that_is_stalled_from_the_start(tool, bad_disk):
    done = tool.shell(f"touch stall; {RUN} sh -c 'sleep 1; echo out; exit 3'", env=bad_disk, status=3)
    assert_nothing_lost(tool, folder_named_in(done), 1)
    tool.await_no_processes()


@pytest.mark.full
def test_a_data_folder_that_stalls_for_good_in_the_job(tool, bad_disk):
    done = tool.shell(
        f"{RUN} sh -c 'sleep 2; touch stall; sleep 3; echo out; exit 3'", env=bad_disk, status=3
    )
    spare = folder_named_in(done)
    assert f"less what is already in {tool.job_folder}/journal" in done.stderr
    tool.await_no_processes()
    for named in (spare, tool.job_folder, tool.data):
        assert_nothing_lost(tool, named, 5, parts=(spare, tool.job_folder))
    stacks = ProfileReader([spare]).read(next(iter(JobFolder(spare).load().nodes)))
    assert NodeStacks.of(stacks).seconds.sum() > 1  # they were sampled in the stall too


@pytest.mark.full
def test_writes_that_are_refused_late_for_a_while_cost_nothing(tool, bad_disk):
    application = "sleep 2; touch quota; sleep 5; rm quota; sleep 2; exit 3"
    done = tool.shell(f"{RUN} sh -c '{application}'", env=bad_disk, status=3)
    assert done.stderr == ""
    assert assert_nothing_lost(tool, tool.job_folder, 9)["time_split"]["sleep"] > 90
    (tool.job_folder / "victoria.tar").unlink()  # which has had every sample by scrape
    assert_nothing_lost(tool, tool.job_folder, 9)
    assert not list((tool.folder / "tmp").iterdir())


@pytest.mark.full
def test_writes_that_are_refused_late_until_the_end_cost_nothing(tool, bad_disk):
    done = tool.shell(
        f"{RUN} sh -c 'sleep 2; touch quota; sleep 3; echo out; exit 3'", env=bad_disk, status=3
    )
    spare = folder_named_in(done)
    (spare / "victoria.tar").unlink()
    for named in (spare, tool.job_folder):
        assert_nothing_lost(tool, named, 5, parts=(spare, tool.job_folder))
    shutil.move(spare.parent, tool.folder / "out of sight")
    assert any(str(spare) in note for note in tool.report()["notes"])


@pytest.mark.full
def test_a_job_that_is_killed_in_a_stall_is_read_with_its_spare_folder(tool, bad_disk):
    with tool.popen(*RUN.split()[1:], "sh", "-c", "touch stall; sleep 100", env=bad_disk):
        spare = wait_for(lambda: next(tool.folder.glob("tmp/omnistat-data-*/*"), None), "a spare folder")
        wait_for(lambda: len(tick_times(spare)) > 10, "samples in it")
        tool.kill_processes("omnistat-watch")
        tool.kill_processes()
    tool.await_no_processes()
    taken = {*tick_times(tool.job_folder), *tick_times(spare)}
    assert tool.report()["coverage"]["stored_samples"] == len(taken)


def test_a_stall_that_passes_and_no_flock_cost_nothing(tool, bad_disk):
    application = f"touch stall; {AWAIT_SPARE}; sleep 1; rm stall; exit 3"
    done = tool.shell(f"{RUN} sh -c '{application}'", env=bad_disk, status=3)
    assert done.stderr == ""
    assert (tool.job_folder / "victoria.tar").exists()
    assert_nothing_lost(tool, tool.job_folder, 2)


def test_a_temporary_folder_without_flock_is_passed_over(tool, bad_disk):
    copy_sample(tool)
    with tool.popen("serve", env=bad_disk | {"BAD_DISK": tool.environ["TMPDIR"]}) as server:
        assert server.stdout.readline().startswith("http")
        assert not list((tool.folder / "tmp").iterdir())
        server.terminate()


def assert_known_figures(summary):
    assert seconds_of(summary["job"]["start"]) == START
    assert (summary["job"]["id"], summary["job"]["seconds"]) == ("4711", 60)
    assert summary["coverage"] == {"expected_samples": 122, "stored_samples": 122, "gaps": [], "lost_on": []}
    figures = [(n["node"], n["cpu_seconds"], n["memory_bytes"]["max"]) for n in summary["nodes"]]
    assert figures == [("n1", 120, 2**30), ("n2", 240, 2**31)]


def test_a_folder_of_years_ago_reads_from_its_journal_and_then_from_its_index(tool):
    folder = copy_sample(tool)
    assert_known_figures(tool.report())
    count = len(journal_samples(folder))
    shutil.rmtree(folder / "journal")
    assert_known_figures(tool.report())
    assert stored_count(tool) == count


def test_a_damaged_block_costs_only_itself_and_is_a_gap_with_its_reason(tool):
    folder = copy_sample(tool)
    for number in (5, 2, 0):
        damage_block(folder, "n1", number)
    damage_block(folder, "n2", 5, tear=True)
    coverage = tool.report()["coverage"]
    gaps = [
        (g["node"], seconds_of(g["start"]) - START, seconds_of(g["end"]) - START) for g in coverage["gaps"]
    ]
    assert gaps == [("n1", 0, 10), ("n1", 19, 30), ("n1", 49, 60), ("n2", 49, 60)]
    assert {gap["reason"] for gap in coverage["gaps"]} == {"a block of the journal is damaged"}
    assert coverage["stored_samples"] == 122 - 10 - 10 - 11 - 11


def test_a_damaged_index_is_built_anew_even_by_two_reports_at_once(tool):
    folder = copy_sample(tool)
    tool.report()
    index = folder / "victoria.tar"
    index.write_bytes(
        index.read_bytes().replace(b"RowsCount", b"RowsCounT").replace(b"\x28\xb5\x2f\xfd", b"oops")
    )
    assert "damaged" in tool("doctor", "--job").stdout
    for report in [tool.popen("report", "--json") for _ in range(2)]:
        assert_known_figures(json.loads(report.communicate(timeout=100)[0]))
    shutil.rmtree(folder / "journal")
    assert_known_figures(tool.report())


def test_a_killed_reader_leaves_nothing_for_good(tool):
    folder = copy_sample(tool)
    (folder / ".victoria.tar.0badf00d").write_bytes(b"what a reader left that was killed while saving")
    with tool.popen("serve") as server:
        server.stdout.readline()
        assert tool.processes("victoria")
        server.kill()
    tool.await_no_processes()
    assert_known_figures(tool.report())
    assert not list((tool.folder / "tmp").iterdir())
    assert sorted(path.name for path in folder.iterdir()) == [
        "headline.json",
        "job.json",
        "job.log",
        "journal",
        "victoria.tar",
    ]


@pytest.mark.root
def test_another_user_reads_a_folder_that_they_cannot_write(tool):
    folder = copy_sample(tool)
    subprocess.run(["chmod", "-R", "a=rX", tool.data], check=True)
    done = tool.shell(f"{' '.join(as_user(USER))} omnistat-lite report --json")
    assert_known_figures(json.loads(done.stdout))
    assert (done.stderr, (folder / "victoria.tar").exists()) == ("", False)


@pytest.mark.parametrize("change", [None, '{"format": 1, "id', {"start_ms": "soon"}, {"interval_seconds": 0}])
def test_an_older_job_with_lost_or_damaged_facts_is_reported_from_its_samples(tool, change):
    facts = copy_sample(tool) / "job.json"
    if change is None:
        facts.unlink()
    else:
        facts.write_text(
            change if isinstance(change, str) else json.dumps(json.loads(facts.read_text()) | change)
        )
    summary = tool.report()
    assert_known_figures(summary)
    assert summary["job"]["exit_code"] is summary["job"]["name"] is None
    assert any("job.json is missing or damaged" in note for note in summary["notes"])


@pytest.mark.full
def test_a_job_that_has_lost_its_facts_has_the_same_report(tool):
    tool.shell(f"{RUN} sh -c 'sleep 0.5; exit 3'", status=3)
    before = tool.report()
    (tool.job_folder / "job.json").unlink()
    after = tool.report()
    assert "job.json is missing or damaged" in "".join(set(after.pop("notes")) - set(before.pop("notes")))
    assert after == before
    assert before["job"]["id"] in tool("jobs").stdout


def test_a_damaged_folder_is_not_passed_over_in_silence(tool):
    folder = shutil.copytree(
        copy_sample(tool), tool.data / "4712", ignore=shutil.ignore_patterns("*.journal")
    )
    (folder / "job.json").write_text("")
    assert "4712/job.json" in tool("report").stderr


@pytest.mark.full
@pytest.mark.parametrize("releases", [("bookworm", "trixie"), ("trixie", "bookworm")])
def test_an_index_of_another_victoriametrics(tool, releases):
    folder = copy_sample(tool)
    indexes = []
    for release in (*releases, releases[0]):
        config = tool.configure(f"[omnistat.usermode]\nvictoria_binary = {debian_victoria(release)}")
        assert_known_figures(tool.report("--config", config))
        indexes.append((folder / "victoria.tar").read_bytes())
    assert len(set(indexes)) == 1


@pytest.mark.full
def test_a_job_is_scraped_and_indexed_by_the_newer_victoriametrics(tool):
    config = tool.configure(f"[omnistat.usermode]\nvictoria_binary = {debian_victoria('trixie')}")
    tool("run", "--no-report", "--config", config, "--interval", "0.2", "sleep", "7")
    count = len(journal_samples(tool.job_folder))
    assert stored_count(tool) == count  # the older one, from the journal
    shutil.rmtree(tool.job_folder / "journal")
    assert stored_count(tool, "--config", config) == count
