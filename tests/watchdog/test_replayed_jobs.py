"""When the watchdog warns and stops, on jobs that are played back to it."""

import os
import re

import numpy as np
import pytest
from support.in_memory import NAN, Run
from support.real_jobs import lengthened, recording
from support.replay import replay
from support.synthetic.faults import faults_of
from support.synthetic.recording import write_job
from support.synthetic.scenarios import scenarios

from omnistat_lite import metrics
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.store.journal_reader import JournalReader, opened_journals
from omnistat_lite.store.reader import Selector

pytestmark = pytest.mark.heavy

HOURS = {"seconds": 7200, "interval": 5, "time_limit_seconds": 86400}


def events_of(job):
    return replay(job.reader, job.job)


def kinds_of(job):
    return [(kind, rule) for _, kind, rule in events_of(job)]


@pytest.mark.parametrize(
    "job",
    [
        Run(**HOURS).node([15, 0]),
        Run(**HOURS).node([4, 0]).gpu([90, 0], [500, 60]),
        Run(**HOURS).node(1).gpu([90, 100], [600, 110], memory_busy=[50, 0]),
    ],
    ids=["cores", "resting GPU", "hung GPU"],
)
def test_a_stall_is_warned_of_in_time_and_ended_after_another_wait(job):
    (warned, *first), (_, *second), (stopped, *third) = events_of(job)
    assert [first, second, third] == [["began", "stall"], ["stopping", "stall"], ["stopped", "stall"]]
    assert 3600 + 595 <= warned <= 3600 + 900
    assert warned + 600 <= stopped <= warned + 700


def test_a_stall_that_passes_is_said_to_have_ended():
    job = Run(**HOURS).node(lambda seconds: 15 * ((seconds < 3000) | (seconds > 3900)))
    assert kinds_of(job) == [("began", "stall"), ("stopping", "stall"), ("ended", "stall")]


@pytest.mark.parametrize(
    "job",
    [
        Run(**HOURS).node([15, NAN], [40, NAN]).gpu([90, NAN]),
        Run(**HOURS).node([4, 0.05], write=[0, 5e7]).gpu([90, 0]),
        Run(**HOURS).node([0.05, 0.05, 4], read=[3e5, 3e5, 0]).gpu([0, 0, 90]),
        Run(**HOURS).node([4, 0.02], read=[0, 1e5]).gpu([90, 0]),
        Run(**HOURS).node(1).gpu([0, 0, 90]),
        Run(**HOURS).node([4, 1]).gpu([90, 0]),
        Run(**HOURS).node([15, 0]).node([15, 15]),
        Run(**HOURS).node([4, 0]).gpu([90, 0]).node(15),
    ],
    ids=[
        "missing",
        "checkpoint",
        "reading first",
        "reading later",
        "compiling",
        "computing",
        "other node",
        "host node",
    ],
)
def test_these_are_never_stopped(job):
    assert not {"stopping", "stopped"} & {kind for kind, _ in kinds_of(job)}


def test_a_node_whose_samples_end_during_a_stall_keeps_the_job_from_being_stopped():
    job = Run(**HOURS).node([15, 0]).node([15, 0])
    job.reader.series = [
        each._replace(times=each.times[:800], values=each.values[:800])
        if each.labels["instance"] == "n1"
        else each
        for each in job.reader.series
    ]
    assert "stopped" not in [kind for kind, _ in kinds_of(job)]


def test_a_gpu_that_falls_idle_is_warned_of_once_and_so_is_its_return():
    events = events_of(Run(**HOURS).node(4).gpu().gpu([90, 0, 90]))
    assert [each[1:] for each in events] == [("began", "idle-gpu"), ("ended", "idle-gpu")]
    assert 2400 + 590 <= events[0][0] <= 2400 + 900


@pytest.mark.parametrize(("limit", "events"), [(86400, [("began", "memory-growth")]), (7300, [])])
def test_a_leak_is_warned_of_if_it_would_end_the_job(limit, events):
    job = Run(**{**HOURS, "time_limit_seconds": limit}).node(15, lambda seconds: 40 + seconds / 360)
    assert kinds_of(job) == events


def test_divergence_and_an_uncorrected_error_are_warned_of():
    job = Run(**HOURS).node(4).gpu()
    job.gauge(metrics.GPU["nvidia"].ecc_errors, [0, 1], card="0", kind="uncorrected")
    job.events(metrics.FOM, np.arange(0, 1000, 60), 1, name="loss")
    job.events(metrics.FOM_NOT_FINITE, np.arange(1020, 7200, 60), 1, name="loss")
    assert kinds_of(job) == [("began", "diverged"), ("began", "ecc-errors")]


def test_the_real_hang_is_caught():
    with opened_journals([real := recording("hang")]) as reader:
        assert [each[1:] for each in replay(reader, real.job, 10)][:1] == [("began", "stall")]
    assert replay(*lengthened("hang", 1))[-1][1:] == ("stopped", "stall")


def test_the_real_healthy_job_is_left_alone():
    with opened_journals([real := recording("healthy")]) as reader:
        assert replay(reader, real.job, 5) == []
    assert replay(*lengthened("healthy", 2)) == []


@pytest.mark.full
def test_no_healthy_generated_job_is_warned_of(tmp_path):
    rng, told = np.random.default_rng(101), {}
    healthy = [each for each in scenarios(rng) if not faults_of(each)]
    for scenario in healthy:
        with opened_journals([made := write_job(tmp_path, scenario, rng)]) as reader:
            if events := replay(reader, made.job):
                told[str(scenario)] = events
    assert len(healthy) > 50
    assert told == {}


def test_a_reader_takes_only_what_is_new_and_forgets_all_but_an_open_phase(tmp_path):
    segment, packer, reader = SegmentWriter(tmp_path, "n", 1), Packer(1), JournalReader()
    wanted = Selector("7", [metrics.HEARTBEAT, metrics.PHASE_BEGIN])
    for time_ms, metric in ((10, metrics.PHASE_BEGIN), (20, metrics.HEARTBEAT), (30, metrics.HEARTBEAT)):
        segment.append(packer.pack({"jobid": "7", "instance": "n"}, [Table((metric.name,), [time_ms], [1])]))
        reader.catch_up([tmp_path], tmp_path / f"{time_ms}.spool")
        segment.path.write_bytes(b"?" * segment.path.stat().st_size)
    assert sorted(each.times.tolist() for each in reader.read(wanted)) == [[10], [20, 30]]
    reader.forget(25)
    assert sorted(each.times.tolist() for each in reader.read(wanted)) == [[10], [30]]
    assert sorted(each.name for each in tmp_path.glob("*.spool")) == ["10.spool", "30.spool"]


def test_a_stall_that_has_lasted_many_rounds_needs_few_descriptors(tmp_path):
    segment, packer, reader = SegmentWriter(tmp_path, "n", 1), Packer(1), JournalReader()
    names = (metrics.HEARTBEAT.name, metrics.JOB_RUNNABLE.name)
    for time_ms in range(1, 201):
        segment.append(packer.pack({"jobid": "7", "instance": "n"}, [Table(names, [time_ms], [1, -time_ms])]))
        reader.catch_up([tmp_path], tmp_path / f"{time_ms}.spool")
    before = len(os.listdir("/proc/self/fd"))
    found = reader.read(Selector("7", [metrics.JOB_RUNNABLE]))
    assert next(found).values.tolist() == list(range(-1, -201, -1))
    assert len(os.listdir("/proc/self/fd")) < before + 50
    assert not list(found)
    assert len(os.listdir("/proc/self/fd")) <= before


def first_warning(job):
    replay(job.reader, job.job, messages=(messages := []))
    return messages[0]


def test_a_warning_counts_its_times_from_the_start_of_the_job():
    assert re.search(
        r"after 1 h, for 10 min [^(]*\(1[45]% of the job\)", first_warning(Run(**HOURS).node([15, 0]))
    )


def test_a_node_that_falls_idle_is_not_given_the_cores_that_it_used_before():
    assert "n1 did no work: 0.01 cores busy" in first_warning(Run(**HOURS).node(15).node([15, 0.01]))
