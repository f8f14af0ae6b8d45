"""Two runs side by side, as text and as a PDF."""

import io
from datetime import timedelta

import pytest
from pypdf import PdfReader
from support.summaries import START, comparison_of, frame, made_up_summary, made_up_timeline

from omnistat_lite.analysis.overlay import overlay
from omnistat_lite.analysis.summary import Merit, PhaseUsage
from omnistat_lite.analysis.units import Quantity
from omnistat_lite.report.comparison import print_comparison
from omnistat_lite.report.comparison_files import write_pdf
from omnistat_lite.report.side_by_side import change, compared

ODD_NAME = r"[b]$\frac$"


def two_runs():
    a, b = made_up_summary(2, 4, 6000), made_up_summary(1, 0, 3000)
    b.job.id = "48300"
    for run, phases in ((a, [("train", 100), ("train", 300), (ODD_NAME, 5)]), (b, [("train", 500)])):
        run.phases = [PhaseUsage(name, START, START + timedelta(seconds=s), s) for name, s in phases]
    a.figures_of_merit, b.figures_of_merit = [Merit("rate", 2, 0, 4, 0, 8)], [Merit("rate", 1, 6, 6, 6, 6)]
    a.totals.energy_joules, a.totals.energy_parts = 7200, ["gpu"]
    b.totals.energy_joules, b.totals.energy_parts = 3600, ["node"]
    return a, b


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("a", "b", "unit", "expected"),
    [
        (200, 150, "seconds", "-25%"),
        (-4, -2, "", "+50%"),
        (2, 50, "bytes", "25 times"),
        (2, 3040, "bytes", "1,520 times"),
        (40, 65, "percent", "+25 points"),
        (0, 0, "bytes", "same"),
        (0, 5, "bytes", "from 0"),
        (None, 5, "bytes", "n/a"),
        (1, float("inf"), "", "n/a"),
    ],
)
def test_the_change_from_a_to_b(a, b, unit, expected):
    assert str(change(Quantity(a, unit), Quantity(b, unit))) == expected


def test_each_of_many_runs_is_set_against_the_first():
    runs = [*two_runs(), made_up_summary(1, 1, 1500)]
    runs[2].totals.energy_joules, runs[2].totals.energy_parts = 10800, ["gpu"]
    described, whole, *_ = compared(*runs)
    assert [line[:2] for line in described.lines] == ["A:", "B:", "C:"]
    assert whole.table.headings[-2:] == [("Change", "to B"), ("Change", "to C")]
    assert [row.texts for row in whole.table.rows[:2]] == [
        ["Duration", "1 h 40 min", "50 min", "25 min", "-50%", "-75%"],
        ["Energy", "2 Wh", "1 Wh", "3 Wh", "n/a", "+50%"],
    ]
    assert len(compared(*runs * 10)[0].lines) == 30


def test_text_and_pdf_hold_the_same_rows(tmp_path):
    runs, text = two_runs(), io.StringIO()
    print_comparison(comparison_of(*runs), text)
    assert max(map(len, text.getvalue().splitlines())) <= 80
    timelines = [made_up_timeline(run, 20) for run in runs]
    for timeline in timelines:
        timeline.panels = timeline.panels[:1]
    write_pdf(comparison_of(*runs, timelines=timelines), tmp_path / "both.pdf")
    drawn = " ".join(" ".join(page.extract_text() for page in PdfReader(tmp_path / "both.pdf").pages).split())
    for row in (
        "Duration 1 h 40 min 50 min -50%",
        "Energy 2 Wh 1 Wh n/a",
        "GPU memory, peak 48 GiB n/a n/a",
        "train 6 min 40 s 8 min 20 s +25%",
        f"{ODD_NAME} 5 s n/a n/a",
        "rate 0 6 from 0",
        "rate 4 6 +50%",
    ):
        assert row in squeezed(text.getvalue())
        assert row in drawn
    assert "GPU utilisation mean over the GPUs" in drawn


def test_the_pdf_keeps_titles_whole_and_leaves_out_what_is_flat_in_both_runs(tmp_path):
    runs = two_runs()
    timelines = [made_up_timeline(run, 20) for run in runs]
    for timeline, cores in zip(timelines, (1, 2)):
        panels = {panel.key: panel for panel in timeline.panels}
        cpu, memory = panels["cpu"], panels["memory"]
        cpu.title = "Reading, pipes and sockets included"
        for panel, level in ((cpu, cores), (memory, 1024)):
            panel.mean = panel.low = panel.high = panel.mean * 0 + level
        timeline.panels = [cpu, memory]
    write_pdf(comparison_of(*runs, timelines=timelines), tmp_path / "both.pdf")
    drawn = " ".join(" ".join(page.extract_text() for page in PdfReader(tmp_path / "both.pdf").pages).split())
    assert "Reading, pipes and sockets included" in drawn
    assert "not plotted: Memory at 1 KiB." in drawn
    assert drawn.count("mean over the nodes") == 1


def test_overlaid_runs_keep_their_own_length_and_gaps():
    long, short = (made_up_timeline(made_up_summary(1, 2, seconds)) for seconds in (6000, 3000))
    for timeline, levels in ((long, [20, 40]), (short, [70, 90])):
        timeline.panels[0].mean = timeline.panels[0].mean * 0 + levels
    both = overlay({"A": long, "B": short})
    mean = frame(both.panels[0])
    assert both.seconds == 6000
    assert (set(mean["A"].dropna()), set(mean["B"].dropna())) == ({30}, {80})
    assert mean["B"].last_valid_index() == pytest.approx(3000, abs=7.5)
    assert mean["A"].last_valid_index() == pytest.approx(6000, abs=15)
    assert mean["A"].loc[3600:3900].isna().all()
    assert mean["A"].loc[15:3580].notna().all()


def test_real_runs_by_id_and_by_folder(tool):
    for data, rate in (("omnistat-data", 8), ("other", 10)):
        tool("run", "--no-report", "--data", data, "sh", "-c", f"omnistat-lite fom rate {rate}; sleep 0.2")
    (other,) = (tool.folder / "other").iterdir()
    assert "rate 8 10 +25%" in squeezed(tool("compare", tool.job_folder.name, other).stdout)
    assert "holds no job 99" in tool("compare", "99", other, status=1).stderr
