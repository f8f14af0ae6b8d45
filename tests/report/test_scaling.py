"""Scaling studies of made-up runs, whose times follow Amdahl's law, and what changed between two runs."""

import io

import pytest
from pypdf import PdfReader
from support.summaries import comparison_of, made_up_summary

from omnistat_lite.analysis.finding import Check, Finding
from omnistat_lite.analysis.summary import Hotspot, Merit, Progress
from omnistat_lite.errors import OmnistatError
from omnistat_lite.report import comparison_files
from omnistat_lite.report.comparison import print_comparison


def spot(function, line, percent, calls=None):
    return Hotspot(function, "/src/a.c", line, False, percent, None, 100, calls)


def run(nodes, seconds=None, ending="completed", gpus=0, serial="mpi", suffix="", **fields):
    """5 % of the work on one node does not shrink, and is spent in `serial`."""
    summary = made_up_summary(nodes, gpus, seconds or 1000 * (0.05 + 0.95 / nodes))
    summary.job.id, summary.job.ending = f"{nodes}{suffix}", ending
    summary.totals.gpu_hours_held = nodes * gpus * summary.job.seconds / 3600
    share = min(5000 / summary.job.seconds, 100)
    summary.time_split = {"compute": 100 - share, serial: share} if serial != "line" else {"compute": 100}
    summary.hotspots = [
        spot("solve", 9, 100 - share),
        spot("setup", 3, share, "MPI_Bcast" * (serial == "mpi")),
    ]
    vars(summary).update(fields)
    return summary


def text_of(comparison):
    print_comparison(comparison, text := io.StringIO())
    assert max(map(len, text.getvalue().splitlines())) <= 80
    return " ".join(text.getvalue().split())


def speedups(*runs, **options):
    return [each["speedup"] for each in comparison_of(*runs, **options).to_json()["scaling"]]


@pytest.mark.parametrize(
    ("serial", "words"),
    [
        ("mpi", "Time in MPI grew from 5% to 46%"),
        ("io", "I/O grew"),
        ("line", "setup (a.c:3) did not shrink"),
    ],
)
def test_the_largest_efficient_size_is_named_with_what_grew_beyond_it(serial, words):
    comparison = comparison_of(*(run(nodes, serial=serial) for nodes in (16, 1, 2, 32, 4, 8)))
    scaling, sizes = comparison.to_json()["scaling"], (1, 2, 4, 8, 16, 32)
    assert [each["cores"] for each in scaling] == [56 * n for n in sizes]
    assert [each["speedup"] for each in scaling] == pytest.approx([1 / (0.05 + 0.95 / n) for n in sizes])
    assert [each["efficiency_percent"] for each in scaling] == pytest.approx(
        [100 / (0.05 * n + 0.95) for n in sizes]
    )
    assert scaling[0]["core_hours"] == pytest.approx(56 * 1000 / 3600)
    text = text_of(comparison)
    assert "still 70% efficient is 448 cores" in text and "At 896 cores the efficiency is 57%" in text
    assert words in text and "solve" not in text and "Strong scaling, by the duration" in text


@pytest.mark.parametrize(
    "how",
    [
        {"ending": "failed"},
        {"ending": "time-limit"},
        {"figures_of_merit": [Merit("loss", 5, None, 1, 1, 1, not_finite=3)]},
        {"progress": Progress(10, 100, 10, 1, 90, "steps")},
    ],
)
def test_a_run_that_broke_off_never_counts_as_fast(how):
    comparison = comparison_of(run(1), run(2), run(2, 3, suffix="b", **how), run(4, 1, **how))
    assert [each["job"] for each in comparison.to_json()["scaling"]] == ["1", "2"]
    assert "Left out of the scaling Job 2b: it" in text_of(comparison)


def test_repeats_give_a_spread_around_the_median():
    runs = [run(1, seconds, suffix=f".{seconds}") for seconds in (90, 100, 130)]
    runs += [run(2, seconds, suffix=f".{seconds}") for seconds in (50, 62.5, 80)]
    comparison = comparison_of(*runs)
    larger = comparison.to_json()["study"]["sizes"][1]
    assert [larger[key] for key in ("min_speedup", "speedup", "max_speedup")] == pytest.approx([1.25, 1.6, 2])
    assert "112 80% 1.6 1.25 2 3 " in text_of(comparison)


def counting(nodes, rate, total=100, **more):
    return run(nodes, 100, progress=Progress(total, total, 100, rate, 0, "steps"), **more)


def test_the_speed_comes_from_the_best_thing_that_all_runs_have():
    def merit(name, value):
        return {"figures_of_merit": [Merit(name, 1, value, value, value, value)]}

    assert speedups(counting(1, 2), counting(2, 3)) == [1, 1.5]
    assert speedups(counting(1, 2), run(2, 80)) == [1, 1.25]
    assert speedups(counting(1, 2, 100, gpus=1), counting(2, 1.8, 50, gpus=1)) == [1, pytest.approx(1.8)]
    for name, expected in (
        ("tokens_per_second", 1.6),
        ("step_time", 1 / 1.6),
        ("loss", 2),
        ("learning_rate", 2),
    ):
        runs = run(1, 100, **merit(name, 5)), run(2, 50, **merit(name, 8))
        assert speedups(*runs) == [1, pytest.approx(expected)], name
    assert speedups(*runs, merit="learning_rate") == [1, 1.6]
    with pytest.raises(OmnistatError, match="one of: learning_rate"):
        speedups(*runs, merit="speed")


def test_weak_scaling_holds_the_time_against_the_smallest():
    (_, larger) = comparison_of(run(1, 100), run(4, 125), weak=True).to_json()["scaling"]
    assert (larger["efficiency_percent"], larger["speedup"]) == pytest.approx((80, 3.2))


def test_runs_of_one_size_or_of_different_hardware_are_no_study():
    assert speedups(run(2, 100), run(2, 50, suffix="b")) == speedups(run(1), run(2, gpus=4)) == []


def test_a_study_of_many_runs_is_drawn_in_every_format(tmp_path):
    runs = [run(nodes, gpus=4, suffix=f"_{n}") for nodes in (1, 2, 4, 16) for n in range(16)]
    runs[0].job.name = "<b>$x$"
    comparison = comparison_of(*runs)
    comparison_files.write_pdf(comparison, tmp_path / "a.pdf")
    comparison_files.write_pngs(comparison, tmp_path)
    comparison_files.write_html(comparison, tmp_path / "a.html")
    first, *others = (page.extract_text() for page in PdfReader(tmp_path / "a.pdf").pages)
    assert all(words in first for words in ("is 16 GPUs", "Speed-up over 4 GPUs", "ideal", "GPU-"))
    assert "16_15" in others[-1]
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "a.html").read_text()
    assert page.count("<img") == 2 and "<b>$x$" not in page


def test_two_runs_tell_which_findings_and_lines_changed():
    before = run(
        1,
        100,
        hotspots=[spot("solve", 9, 60), spot("solve", 12, 10), spot("save", 30, 29), spot("init", 2, 1)],
    )
    after = run(
        1,
        50,
        suffix="b",
        hotspots=[spot("solve", 9, 20), spot("solve", 12, 20), spot("save", 33, 6), spot("new", 5, 54)],
    )
    before.findings = [Finding(rule, "warning", "", "") for rule in ("io-bound", "mpi-wait", "memory-leak")]
    after.findings = [Finding(rule, "warning", "", "") for rule in ("memory-leak", "serial-code")]
    after.checks = [Check("io-bound", "passed"), Check("mpi-wait", "skipped", "no stacks")]
    text = text_of(comparison_of(before, after))
    assert (
        "Went away: io-bound. New in B: serial-code. Found in one run, but not checked in the other: mpi-wait."
        in text
    )
    assert (
        "solve (a.c:9) 1 min 10 s -83.3% save (a.c) 29 s 3 s -89.7% new (a.c:5) 0 s 27 s from 0 Each" in text
    )
