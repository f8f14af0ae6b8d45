"""Logs of any size and content, and folders that someone else wrote."""

import json
import os
import shutil
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.logs import SAMPLES, Followed

from omnistat_lite.config import values
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.logs import discovery, lammps
from omnistat_lite.logs.record import MAX_TEXT_CHARACTERS, Record
from omnistat_lite.reading.output import output_of

LINES = [line for path in sorted(SAMPLES.rglob("*.log")) for line in path.read_bytes().splitlines(True)]
WORDS = [
    b"step ",
    b"Epoch ",
    b"/",
    b" of ",
    b"0",
    b"9" * 30,
    b"1e999",
    b"loss ",
    b"nan",
    b"\r",
    b"\n",
    b"\xff",
    b"Step T\n",
]
PIECES = st.lists(st.sampled_from(LINES) | st.sampled_from(WORDS) | st.binary(max_size=20), max_size=30)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(PIECES.map(b"".join), max_size=6), st.sampled_from([1, 134, 137]))
def test_any_bytes_give_sound_numbers_and_one_short_line(tmp_path, writes, exit_code):
    log = Followed(tmp_path).each(writes)
    if progress := log.progress():
        assert all(each is None or 0 <= each < float("inf") for each in progress)
        assert progress[0] <= (progress[1] or progress[0])
    if cause := log.cause(exit_code):
        assert 0 < len(cause.text) <= MAX_TEXT_CHARACTERS
        assert str(cause).isprintable()


def test_ten_gigabytes_and_a_line_with_no_end_take_little_memory(tmp_path):
    log = Followed(tmp_path).write("step 1/9\n")
    os.truncate(log.path, 10 << 30)
    with log.path.open("ab") as file:
        file.write(b"x" * (20 << 20) + b"\nstep 2/9\nValueError: at last\n")
    tracemalloc.start()
    progress, cause = log.read().progress(), log.cause()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (progress[:2], cause.text) == ((2, 9), "ValueError: at last")
    assert peak < 4 << 20


def test_a_log_that_is_truncated_or_replaced_is_read_from_its_start(tmp_path):
    log = Followed(tmp_path, before=b"old\n" * 99).write("KeyError: 'gone'\nstep 1/9\n")
    log.path.write_text("step 2/9\n")
    assert log.read().progress()[0] == 2
    log.path.rename(tmp_path / "rotated")
    assert log.write("step 3/9\nKeyError: 'new'\n").progress()[0] == 3
    assert log.cause().text == "KeyError: 'new'"


def test_a_pipe_in_place_of_a_log_is_not_opened(tmp_path):
    log = Followed(tmp_path).write("step 1/9\n")
    log.path.unlink()
    os.mkfifo(log.path)
    pipe = os.open(log.path, os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"step 2/9\n")
    assert log.read().progress()[0] == 1
    assert os.read(pipe, 99) == b"step 2/9\n"
    os.close(pipe)


@pytest.fixture
def killed(tmp_path):
    """A recording whose supervisor died before the job's last lines."""
    log, folder = Followed(tmp_path).write("step 1/9\n"), JobFolder(tmp_path / "7")
    folder.create()
    log.watch.record.save(folder)
    with log.path.open("a") as file:
        file.write("KeyError: 'private'\n")
    job = replace(log.job, end_ms=log.job.start_ms + 1, state="finished", exit_code=1)
    return Recording(folder, job), log.path


def test_a_later_look_finds_the_last_words_and_keeps_them(killed):
    recording, path = killed
    assert output_of(recording).cause.text == "KeyError: 'private'"
    path.unlink()
    assert output_of(recording).cause.text == "KeyError: 'private'"


def test_the_log_of_a_later_job_in_the_same_file_is_not_this_ones(killed):
    recording, path = killed
    path.write_text("step 5/9\nKeyError: 'another job'\n")
    assert output_of(recording).cause is None


def test_a_job_that_ended_well_has_no_cause(killed):
    recording, _ = killed
    recording.job.exit_code = 0
    assert output_of(recording).cause is None


@pytest.mark.parametrize(
    "way", ["copied", "writable by others", pytest.param("owned", marks=pytest.mark.root)]
)
def test_a_folder_that_someone_else_may_have_written_opens_no_file(killed, tmp_path, way):
    recording, _ = killed
    if way == "copied":
        recording.folder = JobFolder(shutil.copytree(recording.folder.path, tmp_path / "copy"))
    elif way == "owned":
        os.chown(recording.folder.output, 65534, 65534)
    else:
        recording.folder.output.chmod(0o664)
    assert output_of(recording).cause is None


@pytest.mark.parametrize(
    "cause", [7, [], {"text": 1}, {"text": "x" * 9999, "kind": [], "rank": "1", "file": 2, "line": -1}]
)
def test_a_strangers_record_is_only_short_text(killed, cause):
    folder = killed[0].folder
    folder.output.write_text(json.dumps({**json.loads(folder.output.read_text()), "cause": cause, "seal": 1}))
    record = Record.load(folder)
    assert not record or not record.cause or str(record.cause) == f'"{"x" * MAX_TEXT_CHARACTERS}"'


@pytest.mark.parametrize("pattern", [r"(?P<done>\d+)+x", r"(?P<done>\d+).*a.*b.*c", r"step (\d+)", "("])
def test_a_pattern_that_could_hang_or_names_no_count_is_refused(pattern):
    with pytest.raises(ValueError, match=r"write|name the count"):
        values.progress_pattern(pattern, {})


@pytest.mark.parametrize(
    ("words", "files"),
    [
        ("srun -n 4 -l -o r-%j-%t.log ./app -o result", {"r-7-0.log": 0, "r-7-12.log": 12}),
        ("srun --output=r-%j-%t.log --error e.%n ./app", {"r-7-0.log": 0, "r-7-12.log": 12, "e.0": None}),
        ("srun --label ./app -o result", {}),
        ("./app -o result", {}),
    ],
)
def test_only_a_launchers_own_options_name_its_ranks_files(tmp_path, words, files):
    for name in ("r-7-0.log", "r-7-12.log", "r-8-0.log", "e.0", "result"):
        (tmp_path / name).touch()
    patterns = discovery.patterns_in(words.split(), str(tmp_path))
    assert {os.path.basename(path): rank for each in patterns for path, rank in each.files("7")} == files


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("run 100 # warm\r\nvariable n index 5\nrun ${n}\n", [100, 900]),
        ("label again\nrun 100\njump SELF again\n", []),
        ("variable m equal 2*v_n\nrun $m\n", []),
    ],
)
def test_the_steps_of_lammps_are_known_only_where_its_input_spells_them(tmp_path, text, runs):
    (tmp_path / "in").write_text(text)
    assert lammps.runs_in(str(tmp_path / "in"), ["lmp", "-var", "n", "900"]) == runs
