"""The job file, as people and prologs write it, and as others might plant it."""

import os
import pwd

import pytest
from support.cluster import USER

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.jobfile import read_job_file
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.tags import JobTags

TEXT = '{\n "RMS_JOB_ID": "17",\n "RMS_JOB_USER": "zoë",\n "RMS_JOB_NUM_NODES": 2\n}\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job"


def follower(path, notes, job=None):
    settings = Settings(job_detection_file=str(path))
    return JobTags(Context(settings, "node", job, note=lambda _, reason: notes.append(reason)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [TEXT, TEXT.replace("\n", "\r\n"), TEXT.lower(), TEXT.replace('"17"', "17.0").replace("2", '" 2 "')],
    ids=["plain", "crlf", "lower-case", "other-types"],
)
def test_every_spelling_reads_the_same(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    tags = read_job_file(str(path))
    assert (tags.jobid, tags.user, tags.nodes) == ("17", "zoë", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace('"zoë"', "zoë"), "line 3"),
        ("[" * 60_000, "not whole JSON"),
        ('["17"]', "no RMS_JOB_ID"),
        ('{"RMS_JOB_ID": 1e999}', "no RMS_JOB_ID"),
    ],
    ids=["unquoted", "deep", "list", "infinite"],
)
def test_a_mistake_names_the_file_and_the_fix(path, text, message):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(OmnistatError, match=f"{path}.*{message}.*Write one JSON object"):
        read_job_file(str(path))


def test_the_line_that_is_not_utf_8_is_named(path):
    path.write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(OmnistatError, match="line 3: not UTF-8"):
        read_job_file(str(path))


def test_a_huge_file_is_refused_unread(path):
    path.touch()
    os.truncate(path, 2**36)
    with pytest.raises(OmnistatError, match="over 64 KiB"):
        read_job_file(str(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_half_written_file_leaves_the_tags_as_they_were(path, encoding):
    notes = []
    source = follower(path, notes)
    path.write_text('{"RMS_JOB_ID": "16"}')
    source.read()
    data = TEXT.rstrip().encode(encoding)
    for length in range(len(data) + 1):
        assert source.labels()["jobid"] == "16"
        path.write_bytes(data[:length])
        source.read()
    assert (source.labels()["jobid"], len(notes)) == ("17", 1)


def plant_link(path):
    path.with_name("target").write_text(TEXT, encoding="utf-8")
    path.symlink_to("target")


def plant_dangling_link(path):
    path.symlink_to("target")


def plant_strangers_file(path):
    path.write_text(TEXT, encoding="utf-8")
    os.chown(path, pwd.getpwnam(USER).pw_uid, -1)


@pytest.mark.parametrize(
    "job", [None, Job("17", "me", "local", {"node": Allocation()})], ids=["alone", "job"]
)
@pytest.mark.parametrize(
    "plant",
    [plant_link, plant_dangling_link, os.mkfifo, pytest.param(plant_strangers_file, marks=pytest.mark.root)],
)
def test_what_is_planted_is_not_believed_written_or_removed(path, plant, job):
    plant(path)
    before, notes = sorted(os.listdir(path.parent)), []
    source = follower(path, notes, job)
    for _ in range(3):
        source.read()
    source.close()
    assert source.labels().get("user") == (job and "me")
    assert [str(path) in note for note in notes] == [True]
    assert sorted(os.listdir(path.parent)) == before
