"""The findings, scored on generated jobs whose faults are known."""

import os
from collections import Counter

import numpy as np
import pytest
from support.synthetic import Scenario, scenarios, score, summarized_jobs, write_job
from support.synthetic.faults import FAULTS, faults_of

from omnistat_lite.analysis import fetch
from omnistat_lite.config.settings import Settings
from omnistat_lite.findings import review
from omnistat_lite.findings.rules import RULES
from omnistat_lite.store.binary import find_binary
from omnistat_lite.store.private import private_server
from omnistat_lite.store.server_reader import ServerReader

pytestmark = pytest.mark.heavy


def test_half_the_set_is_healthy_and_every_rule_is_planted_twice():
    """The other tests of findings plant the faults that need stacks, kernels, output or a shape of their own."""
    elsewhere = ("straggler", "mpi-wait", "thread-wait", "launch-bound", "will-not-finish", "slowdown")
    elsewhere += ("gpu-out-of-memory", "one-writer", "gpus-take-turns", "io-bound")
    chosen = scenarios(np.random.default_rng(1))
    counts = [len(faults_of(scenario)) for scenario in chosen]
    planted = Counter(fault.rule for scenario in chosen for fault in faults_of(scenario))
    assert counts.count(0) == len(chosen) / 2 >= 64
    assert max(counts) == 3
    assert set(FAULTS) <= {kind for scenario in chosen for kind in scenario.kind.split(" + ")}
    assert min(planted[rule.name] for rule in RULES if rule.name not in elsewhere) >= 2
    minutes = [(scenario.samples - 1) * scenario.interval / 60 for scenario in chosen]
    assert (min(minutes), max(minutes)) == (5, 48 * 60)


def test_planted_faults_are_found_and_healthy_jobs_are_left_alone(tmp_path, record_property):
    result = score(summarized_jobs(tmp_path, seed=1))
    record_property("result", result.headline())
    assert result.found >= 0.95 * result.planted, str(result)
    assert len(result.false_alarms) <= 1, str(result)


def test_a_planted_fault_reaches_the_report(tool):
    scenario = Scenario("7", "small kernels", vendor="amd", nodes=2, gpus=2, gpu_percent=21)
    recording = write_job(tool.folder / "data", scenario, np.random.default_rng(1))
    summary = tool.report("--data", str(recording.folder.path))
    assert summary["totals"]["gpu_utilization_percent"] == pytest.approx(21, abs=0.5)
    assert summary["coverage"]["gaps"] == []
    assert [finding["rule"] for finding in summary["findings"]] == ["low-gpu-use"]


def test_a_long_job_is_read_a_series_at_a_time_and_gives_the_same_summary(tmp_path, monkeypatch):
    scenario = Scenario("7", "training", vendor="nvidia", nodes=2, gpus=2, marks_phases=True)
    recording = write_job(tmp_path, scenario, np.random.default_rng(1))
    with private_server(find_binary(Settings(), os.environ), [recording]) as client:
        at_once = review(ServerReader(client), [recording.job], Settings())[0]
        monkeypatch.setattr(fetch, "TICKS_PER_REQUEST", 10)
        assert review(ServerReader(client), [recording.job], Settings())[0] == at_once
