"""The rules, on jobs whose waste can be worked out by hand."""

import dataclasses
from dataclasses import replace

import numpy as np
import pytest
from support.in_memory import GPU, NAN, Run
from support.pdfs import pages_of

from omnistat_lite import metrics
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings.rules import RULES
from omnistat_lite.report.pdf import write_pdf


def near(*values):
    return pytest.approx(values if len(values) > 1 else values[0], rel=0.005)


def dips(low, high, seconds=27):
    """So many seconds of every minute at `low`."""
    return lambda time: np.where(time % 60 >= 60 - seconds, low, high)


def after(seconds, before, then):
    return lambda time: np.where(time <= seconds, before, then)


def percent_in(found):
    return int(found.message.partition("%")[0].split()[-1])


# Any length


@pytest.mark.parametrize("minutes", [5, 15, 120, 48 * 60])
def test_the_same_dips_give_the_same_share_at_any_length(minutes):
    (found,) = Run(seconds=60 * minutes).node(dips(16, 6), runnable=16).gpu(dips(0, 100)).findings()
    assert (found.rule, found.severity) == ("starved-gpu", "warning")
    assert percent_in(found) == pytest.approx(45, abs=1)
    assert found.wasted_gpu_hours == pytest.approx(0.45 * minutes / 60, rel=0.02)


def test_a_rhythm_of_two_samples_does_not_fool_a_long_job():
    (found,) = Run(seconds=65_534).node(16, runnable=16).gpu(lambda time: 100 * (time % 2)).findings()
    assert percent_in(found) == pytest.approx(50, abs=1)


# How it ended


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (1, "exit code 1"),
        (127, "not found"),
        (139, "SIGSEGV"),
        (134, "SIGABRT"),
        (137, "SIGKILL"),
        (255, "255"),
    ],
)
def test_a_failed_job_is_told_so_first(code, words):
    failed, idle = Run(exit_code=code).node(4).gpu(0).findings()
    assert (failed.rule, failed.severity, idle.rule) == ("job-failed", "critical", "idle-gpu")
    assert words in failed.message


@pytest.mark.parametrize("facts", [{"ending": "time-limit"}, {"exit_code": 143}], ids=["told", "inferred"])
def test_a_job_at_its_time_limit_is_told_to_ask_for_more(facts):
    (found,) = Run(time_limit_seconds=3600, **facts).node().findings()
    assert found.rule == "time-limit"
    assert "ask for more time" in found.advice


def test_a_job_that_hung_until_its_limit_is_not_given_more_time():
    limit, stall = Run(ending="time-limit", time_limit_seconds=3600).node([15, 0]).findings()
    assert (limit.rule, stall.rule) == ("time-limit", "stall")
    assert "--time" not in limit.advice


@pytest.mark.parametrize(
    "facts",
    [{"ending": "cancelled"}, {"state": "interrupted", "exit_code": None}, {"exit_code": None}],
)
def test_only_a_job_known_to_have_ended_well_is_healthy(facts):
    text = Run(**facts).node().text()
    assert "Nothing to change was found" in text
    assert "healthy" not in text


@pytest.mark.parametrize(("bad", "severity"), [(range(60, 100), "critical"), ([5], "info")])
def test_a_figure_that_stays_nan_is_worse_than_one_that_recovers(bad, severity):
    job = Run().node().events(metrics.FOM, sorted(set(range(100)) - set(bad)), 0.5, name="loss {0}")
    (found,) = job.events(metrics.FOM_NOT_FINITE, bad, 1, name="loss {0}").findings()
    assert (found.rule, found.severity) == ("diverged", severity)
    assert '"loss {0}"' in found.message


# What was checked


def test_every_rule_has_one_check_and_a_skip_has_its_reason():
    summary = Run(seconds=120).node(4).gpu(10).review()[0].to_json()
    checks = {check["rule"]: (check["result"], check["reason"]) for check in summary["checks"]}
    assert len(checks) == len(summary["checks"]) == len(RULES)
    assert checks["low-gpu-use"] == ("found", None)
    assert checks["stall"] == ("passed", None)
    assert checks["time-request"] == ("skipped", "the job ran for under 5 minutes")
    assert all(reason for result, reason in checks.values() if result == "skipped")


def test_healthy_too_short_and_not_judged_are_told_apart():
    assert "Nothing to change: this job looks healthy. Findings Checked: how it ended" in Run().node().text()
    short, local = Run(interval=240).node(4).gpu(0).text(), Run("local").node(1).text()
    assert "This job is too short to judge" in short
    assert "not judged: no scheduler granted cores" in local
    assert "healthy" not in short + local


@pytest.mark.parametrize(
    ("busy", "severities"),
    [(10, ["critical"]), (24, ["warning"]), (26, ["warning"]), (45, ["info"]), (60, [])],
)
def test_severity_rises_by_steps(busy, severities):
    assert [found.severity for found in Run().node(4).gpu(busy).findings()] == severities


def test_imports_are_no_fault_in_a_trial_run_but_a_steady_mistake_is():
    assert Run(seconds=40).node(after(20, 1, 15)).rules() == []
    assert Run(seconds=40).node(1).gpu(after(20, 0, 95)).rules() == []
    (found,) = Run(seconds=40).node(1).gpu(after(20, 0, 10)).findings()
    assert (found.rule, found.severity) == ("low-gpu-use", "critical")


def test_findings_come_worst_first_on_page_one(tmp_path):
    summary, timeline = Run(time_limit_seconds=86400).node(4, kills=1).gpu().gpu().gpu(0).review()
    assert [found.rule for found in summary.findings] == ["memory-limit", "idle-gpu", "time-request"]
    write_pdf(summary, replace(timeline, panels=[]), tmp_path / "r.pdf")
    page, second, *_ = pages_of(tmp_path / "r.pdf")
    places = [page.index(words) for words in ("memory-limit", "time-request", "GPU busy")]
    assert places == sorted(places)
    assert "use of each node" in second


# Idle time


def test_an_idle_node_is_one_finding_with_all_its_waste():
    (found,) = Run().node(4).gpu().gpu().node(0).gpu(0, 100).gpu(0, 100).findings()
    assert (found.rule, found.nodes, found.gpus) == ("idle-node", ["n1"], ["n1 GPU 0", "n1 GPU 1"])
    assert (found.wasted_gpu_hours, found.wasted_core_hours, found.wasted_kwh) == near(2, 16, 0.2)
    assert "Wasted: 2 GPU-hours, 16 core-hours, 0.2 kWh." in found.message
    assert "--nodes=1" in found.advice


@pytest.mark.parametrize(("cores", "rule"), [(0, "stall"), (4, "idle-gpu")])
def test_a_pause_is_not_also_low_use(cores, rule):
    (found,) = Run().node([4, cores, cores, cores]).gpu([80, 0, 0, 0], [500, 100, 100, 100]).findings()
    assert (found.rule, found.severity) == (rule, "critical")
    assert (found.wasted_gpu_hours, found.wasted_kwh) == near(0.75, 0.075)


@pytest.mark.parametrize("scheduler", ["slurm", "local"])
def test_a_job_that_hangs_from_its_second_second(scheduler):
    assert Run(scheduler).node(after(1, 1, 0)).rules() == ["stall"]


@pytest.mark.parametrize(("link", "rules"), [([5e9, 0], ["stall"]), ([5e9, 4e9], [])])
def test_full_utilisation_at_low_power_is_a_hang_only_without_traffic(link, rules):
    assert Run().node(4).gpu([95, 100], [600, 200], link=link).rules() == rules


@pytest.mark.parametrize(
    ("watts", "memory_busy", "rules"), [(125, 0, ["stall"]), (125, 20, []), (400, 0, [])]
)
def test_a_gpu_that_spins_from_the_very_start(watts, memory_busy, rules):
    assert Run().node(4).gpu(100, watts, memory_busy=memory_busy).rules() == rules


def test_one_gpu_that_hangs_beside_working_ones_is_idle():
    (found,) = Run().node(4).gpu(memory_busy=40).gpu(100, [600, 120], memory_busy=[40, 0]).findings()
    assert (found.rule, found.gpus, found.wasted_gpu_hours) == ("idle-gpu", ["n0 GPU 1"], near(0.5))


def test_a_hung_collective_is_a_stall_and_not_also_an_empty_gpu():
    units = {key: [20, 0, 0] for key in ("tensor", "fp64", "fp32", "fp16", "memory_bandwidth")}
    assert Run().node(4).gpu(100, [600, 150, 150]).inside([90, 5, 5], [40, 1, 1], **units).rules() == [
        "stall"
    ]


def test_a_node_that_ends_early_is_imbalance_and_no_stall():
    (found,) = Run().node(4).gpu(90).node(4).gpu([90, 0, 0]).findings()
    assert (found.rule, found.gpus, found.wasted_gpu_hours) == ("imbalance", ["n1 GPU 0"], near(0.6))


def test_a_second_attempts_warm_up_is_no_stall():
    job = Run().node([4, 4, 0, 4]).gpu([90, 90, 0, 90])
    assert job.rules() == ["stall"]
    assert job.requeued_at(1800).rules() == ["idle-start"]


def test_missing_data_is_never_idle():
    assert Run().node(4).gpu([NAN, NAN, 90, 90]).gpu([NAN, NAN, 90, 90]).rules() == ["data-gap"]
    assert Run().node(4).gpu(NAN).node(0).gpu(NAN).rules() == ["data-gap"]  # MIG has no utilisation


def test_gpus_that_may_be_anyones_are_not_held_against_the_job():
    assert Run().node(15).gpu(0, held="unknown").rules() == []
    assert Run().node(1).gpu(0, held="unknown").rules() == ["serial-code"]
    assert Run().node(1).gpu(10, held="unknown").rules() == []


def test_an_idle_die_is_not_charged_with_its_siblings_power():
    (found,) = Run().node(4).gpu(0, 400, power="shared").gpu(90, NAN, power="elsewhere").findings()
    assert (found.gpus, found.wasted_kwh) == (["n0 GPU 0"], None)


@pytest.mark.full
def test_a_thousand_nodes_give_one_short_finding():
    job = Run(interval=120)
    for _ in range(1000):
        job.node(4).gpu().gpu().gpu(0).gpu(0)
    (found,) = job.findings()
    assert (len(found.gpus), found.wasted_gpu_hours) == (2000, near(2000))
    assert len(found.message) < 200


# The GPUs' use


@pytest.mark.parametrize(
    ("host", "rule", "words"),
    [
        ({"cores": 1, "runnable": 1}, "starved-gpu", "Add workers"),
        ({"cores": 16, "runnable": 1}, "starved-gpu", "Add workers"),
        ({"cores": 16, "runnable": 16}, "starved-gpu", "cheaper"),
        ({"cores": dips(0.1, 1), "read": 5e6}, "starved-gpu", "slow storage"),
        ({"cores": 1, "read": dips(9e8, 0)}, "starved-gpu", "read ahead"),
        ({"cores": 1, "write": dips(9e8, 0)}, "starved-gpu", "checkpoints"),
        ({"cores": dips(0, 1)}, "starved-gpu", "what the program waits for"),
    ],
)
def test_dips_are_laid_to_what_the_host_did_meanwhile(host, rule, words):
    found = Run().node(**host).gpu(dips(0, 100)).findings()[0]
    assert (found.rule, percent_in(found)) == (rule, 45)
    assert words in found.message + found.advice


def test_a_host_that_launches_tiny_kernels_starves_nothing():
    assert Run(seconds=200).node(1, runnable=1).gpu(30).inside(2, 1).rules() == ["low-gpu-use"]


@pytest.mark.parametrize(("busy", "pcie", "rules"), [(15, 8e9, ["transfer-bound"]), (95, 8e9, [])])
def test_copies_count_only_where_they_hold_the_gpu_up(busy, pcie, rules):
    assert Run().node(4).gpu(busy, pcie=pcie).rules() == rules


def test_a_busy_gpu_with_few_sms_at_work_wastes_the_rest():
    (found,) = Run().node(4).gpu(100).inside(10, 2).gpu(100).inside().findings()
    assert (found.rule, found.gpus) == ("busy-but-empty", ["n0 GPU 0"])
    assert (found.wasted_gpu_hours, found.wasted_kwh) == near(0.9, 0.45)
    assert "100% busy, but in kernels SM activity averaged 10% and occupancy averaged 2%" in found.message


@pytest.mark.parametrize(
    ("busy", "inside", "thresholds", "rules"),
    [
        (95, {"occupancy": 2}, {}, ["busy-but-empty"]),
        (95, {"occupancy": 2, "tensor": 60}, {}, []),
        (95, {"occupancy": 2, "memory_bandwidth": 60}, {}, []),
        (95, {"occupancy": 2, "tensor": NAN}, {}, []),
        (95, {"sm": NAN, "occupancy": NAN}, {}, []),
        (95, {"sm": [5, NAN, NAN], "occupancy": NAN}, {}, []),
        (95, {"sm": 5, "occupancy": NAN}, {}, ["busy-but-empty"]),
        (75, {"sm": 18}, {}, []),  # 24 % while a kernel runs
        (95, {"sm": 25}, {"empty_sm_percent": 30}, ["busy-but-empty"]),
        (10, {"sm": 2, "occupancy": 2}, {}, ["low-gpu-use"]),
        ([0, 95, 95], {"sm": [0, 25, 25]}, {}, ["idle-start"]),
        (100, {"fp32": 60, "tensor": 2, "memory_bandwidth": 15}, {}, ["tensor-cores-unused"]),
        (100, {"fp32": 40, "tensor": 0, "memory_bandwidth": 75}, {}, []),  # a stencil
        (100, {"fp32": 40, "tensor": 0, "fp64": 60}, {}, []),
        (100, {"fp32": 40, "tensor": 35}, {}, []),
    ],
)
def test_a_gpus_units_are_judged_by_its_busy_time(busy, inside, thresholds, rules):
    assert Run().node(4).gpu(busy).inside(**inside).rules(**thresholds) == rules


def test_a_throttled_gpu_explains_its_waiting_peers():
    job = Run().node(4).gpu(100, clock=[2000, 1000], uuid="GPU-1f").throttled(thermal=[0, 1])
    (found,) = job.gpu(50).gpu(50).findings()
    assert (found.rule, found.gpus, found.wasted_gpu_hours) == ("throttled", ["n0 GPU 0"], near(0.25))
    assert "GPU-1f" in found.advice


def test_the_power_cap_counts_only_where_the_clock_falls_behind():
    job = Run().node(4).gpu(clock=1950).throttled(power=1).gpu(clock=1900).throttled(power=1)
    assert job.rules() == []
    assert job.gpu(clock=1300).throttled(power=1).findings()[0].gpus == ["n0 GPU 2"]


def test_errors_from_before_the_job_are_not_its_own():
    job = Run().node(4).gpu().gauge(GPU.ecc_errors, 7, card="0", kind="uncorrected")
    assert job.rules() == []
    assert job.gpu().gauge(GPU.ecc_errors, [7, 8], card="1", kind="uncorrected").rules() == ["ecc-errors"]


# Cores and memory


def test_cores_are_physical_ones():
    assert Run().node(14, threads=32).rules() == []
    (found,) = Run().node(8, threads=32).findings()
    assert (found.rule, found.wasted_core_hours) == ("low-cpu-use", near(8))
    assert "--cpus-per-task=16" in found.advice


def test_no_fewer_cores_are_advised_than_the_busy_stretches_use():
    (found,) = Run().node(dips(1, 16, 40)).findings()
    assert (found.rule, "ask for" in found.advice) == ("low-cpu-use", False)


@pytest.mark.parametrize(("cores", "words"), [(16, "OMP_NUM_THREADS"), (8, "nothing else runs")])
def test_waiting_for_a_core_is_contention(cores, words):
    (found,) = Run().node(cores, waits=0.5).findings()
    assert (found.rule, percent_in(found)) == ("cpu-contention", 50)
    assert words in found.advice


@pytest.mark.parametrize("threads", [2, 4, 16])
def test_threads_that_together_get_one_core_are_not_serial_code(threads):
    (found,) = Run().node(1, waits=1 - 1 / threads).findings()
    assert (found.rule, found.request) == ("cpu-contention", None)
    assert found.wasted_core_hours == near(threads - 1)


def test_threads_that_hardly_get_a_core_are_told_all_of_their_wait():
    (found,) = Run().node(0.16, waits=0.92).findings()
    assert (found.rule, percent_in(found)) == ("cpu-contention", 92)


def test_a_process_that_mostly_sleeps_does_not_suffer_from_contention():
    assert "cpu-contention" not in Run().node(0.01, waits=0.98, read=1e8).rules()


def test_a_serial_program_on_a_crowded_node_has_both_faults_and_each_loss_counts_once():
    found = {each.rule: each for each in Run().node(0.4, runnable=1, waits=0.6).findings()}
    assert {rule: each.wasted_core_hours for rule, each in found.items()} == {
        "serial-code": near(15),
        "cpu-contention": near(0.6),
    }
    assert [each.request for each in found.values()] == [None, None]


def test_no_fewer_cores_are_advised_while_another_node_waits_for_its_own():
    found = {each.rule: each.request for each in Run().node(6, waits=0.5).node(6, waits=0).findings()}
    assert (found["cpu-contention"], found["low-cpu-use"]) == (None, None)


def test_the_cores_that_are_advised_include_those_that_were_waited_for():
    (found,) = Run().node(6, waits=0.15).findings()
    assert (found.rule, tuple(found.request)) == ("low-cpu-use", ("cores", 7))


def test_a_leak_says_when_it_would_hit_the_limit():
    (found,) = Run().node(gibibytes=lambda time: 16 + time / 112.5).findings()
    assert found.rule == "memory-growth"
    assert "after another 30 min" in found.message  # 16 GiB to go, at 32 an hour


@pytest.mark.parametrize(
    ("gibibytes", "rules"),
    [
        (lambda time: 10 + time / 90, ["gpu-memory-growth"]),
        (lambda time: 10 + 2 * (time // 200), ["gpu-memory-growth"]),  # a leak, taken in blocks
        ([10, 20, 30, 40, 40, 40], []),
        ([10, 25, 40], []),
        (lambda time: 60 - 50 * np.exp(-time / 500), []),
        (lambda time: 10 + time % 300 / 10, []),
    ],
)
def test_gpu_memory_that_levels_off_is_no_leak(gibibytes, rules):
    assert Run().node(4).gpu(gibibytes=gibibytes).rules() == rules


# Requests


@pytest.mark.parametrize(
    ("scheduler", "flags"),
    [
        ("slurm", ["--gpus-per-node=1", "--cpus-per-task=4", "--mem=5G", "--time=01:30:00"]),
        ("flux", ["--gpus-per-slot=1", "--cores-per-slot=4", "5 GiB of memory a node.", "--time-limit=90m"]),
        (
            "pbs",
            [
                "select=1:ncpus=16:ngpus=1:mem=64gb",
                "select=1:ncpus=4:ngpus=2:mem=64gb",
                "select=1:ncpus=16:ngpus=2:mem=5gb",
                "walltime=01:30:00",
            ],
        ),
        ("other", ["1 GPU a node.", "4 cores a node,", "5 GiB of memory a node.", "90 minutes."]),
    ],
)
def test_advice_is_in_the_schedulers_words(scheduler, flags):
    found = Run(scheduler, time_limit_seconds=86400).node(2, gibibytes=4).gpu().gpu(0).findings()
    assert [each.rule for each in found] == ["idle-gpu", "cpu-request", "memory-request", "time-request"]
    assert [flag for flag, each in zip(flags, found) if flag not in each.advice] == []


def test_requests_are_judged_only_by_a_whole_job_that_ended_well():
    job = Run(time_limit_seconds=86400).node(2, gibibytes=4).gpu().gpu(0).phase("all", [0], [3600])
    (narrowed,) = job.findings(phase="all")
    assert "ask for" not in narrowed.advice.lower()
    assert job.rules(request_minutes=61) == ["idle-gpu"]
    job.job = replace(job.job, state="running")
    assert job.rules() == ["idle-gpu"]
    job.job = replace(job.job, state="finished", exit_code=1)
    assert job.rules() == ["job-failed", "idle-gpu"]


def test_a_request_that_sufficed_is_not_raised():
    (found,) = Run().node(gibibytes=62).findings()
    assert (found.rule, found.severity, "--mem" in found.advice) == ("memory-limit", "info", False)
    assert "--mem=96G" in Run(exit_code=137).node(gibibytes=62).findings()[1].advice


@pytest.mark.parametrize(("gibibytes", "halved"), [(20, True), (60, False)])
def test_fewer_gpus_are_advised_only_if_the_data_would_fit(gibibytes, halved):
    (found,) = Run().node(4).gpu(20, gibibytes=gibibytes).gpu(20, gibibytes=gibibytes).findings()
    assert ("--gpus-per-node=1" in found.advice) == halved


def test_a_rule_that_raises_is_not_checked_and_the_others_still_are(monkeypatch):
    (broken,) = (rule for rule in RULES if rule.name == "memory-growth")
    monkeypatch.setattr(broken, "check", lambda seen: 1 / 0)
    assert Run().node(1).rules() == ["serial-code"]
    text = Run().node().text()
    assert "memory growth (omnistat-lite's rule memory-growth failed: " in text
    assert "healthy" not in text


def test_each_threshold_that_a_rule_names_is_a_setting():
    named = {name for rule in RULES for name in rule.thresholds}
    assert {each.name for each in dataclasses.fields(Thresholds)} - named == {
        "min_samples",
        "request_minutes",
    }
    assert all(hasattr(Thresholds, name) for name in named)
