"""Reports as text, PDF and pictures."""

import csv
import io
import os
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image, ImageColor
from pypdf import PdfReader
from support.summaries import comparison_of, frame, made_up_summary, made_up_timeline
from support.tool import CHECKOUT

from omnistat_lite.analysis.overlay import overlay
from omnistat_lite.analysis.summary import GpuUsage, Missing, NodeUsage, Totals
from omnistat_lite.analysis.timeline import Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.errors import OmnistatError, UsageError
from omnistat_lite.report import comparison_files
from omnistat_lite.report.content import Content
from omnistat_lite.report.fonts import Type
from omnistat_lite.report.pdf import write_document, write_pdf
from omnistat_lite.report.png import write_pngs
from omnistat_lite.report.query_plot import to_timeline, write_plot
from omnistat_lite.report.query_result import print_csv, print_table, series_of
from omnistat_lite.report.style import ACCENT, NO_DATA
from omnistat_lite.report.text import print_summary
from omnistat_lite.report.ticks import time_ticks, value_ticks

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")]

AWKWARD = "$\\frac{$ [red]x[/] \x1b[2J 作业 \udcff\n" + "w" * 200
HEAT_ZERO = "#440154"


def printed(printer, what, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    printer(what, file)
    file.seek(0)
    return file.read()


def pdf_pages(summary, folder, timeline=None):
    write_pdf(summary, timeline or Timeline(summary.job.seconds, []), folder / "report.pdf")
    return [" ".join(page.extract_text().split()) for page in PdfReader(folder / "report.pdf").pages]


def where(picture, colour):
    """Which pixels have this colour."""
    with Image.open(picture) as image:
        return (abs(np.asarray(image.convert("RGB"), dtype=int) - ImageColor.getrgb(colour)) <= 1).all(axis=2)


def cpu_picture(folder, summary, change=lambda grid: None, buckets=100):
    [panel] = [p for p in made_up_timeline(summary, buckets).panels if p.key == "cpu"]
    for grid in (panel.mean, panel.low, panel.high):
        change(grid)
    return write_pngs(summary, Timeline(summary.job.seconds, [panel]), folder)[1]


def awkward_summary():
    summary = made_up_summary()
    job = summary.job
    job.name = job.user = job.partition = job.interruption = AWKWARD
    job.state = "interrupted"
    summary.nodes[0].node = summary.gpus[0].node = summary.coverage.gaps[0].reason = AWKWARD
    summary.unavailable = [Missing(AWKWARD, "amd", AWKWARD)]
    return summary


def matrix(count, times):
    labels = [{"__name__": "up", "jobid": "7", "instance": f"n{i}"} for i in range(count)]
    result = [{"metric": m, "values": [[1.7e9 + t, str(i + t)] for t in times]} for i, m in enumerate(labels)]
    return {"resultType": "matrix", "result": result}


@pytest.mark.parametrize(
    ("value", "unit", "words"),
    [
        (None, "bytes", "n/a"),
        (float("nan"), "watts", "n/a"),
        (0, "bytes", "0 B"),
        (1.5 * 2**30, "bytes", "1.5 GiB"),
        (999.9, "watts", "1 kW"),
        (3.6e6, "joules as Wh", "1 kWh"),
        (0.3, "percent", "<1%"),
        (0.001, "cores", "<0.01"),
        (0.2, "seconds", "0.2 s"),
        (59.99, "seconds", "1 min"),
        (2 * 86400 + 3 * 3600 + 240, "seconds", "2 d 3 h 4 min"),
    ],
)
def test_figures_have_human_units(value, unit, words):
    assert show(value, unit) == words


@given(
    st.floats(-1e18, 1e18), st.floats(0, 1e18), st.sampled_from(["", "bytes", "celsius", "percent", "watts"])
)
def test_an_axis_holds_every_value_in_few_ticks(low, extent, unit):
    ticks = value_ticks(low, low + extent, unit)
    slack = (ticks[-1] - ticks[0]) * 1e-5
    assert ticks[0] - slack <= low <= low + extent <= ticks[-1] + slack
    assert 2 <= len(ticks) <= 8


@given(st.floats(0, 1e8))
def test_time_ticks_are_few_and_read_differently(seconds):
    labels = [show(tick, "seconds") for tick in time_ticks(seconds)]
    assert 3 <= len(set(labels)) == len(labels) <= 9


@given(st.text(max_size=80))
def test_fitted_text_stays_within_its_width(text):
    type_ = Type(8)
    assert type_.width(type_.shorten(text, 120)) <= 120.1


def test_text_and_the_first_two_pages_give_the_same_figures(tmp_path):
    summary = made_up_summary()
    text = " ".join(printed(print_summary, summary).split())
    for report in (text, " ".join(pdf_pages(summary, tmp_path)[:2])):
        assert "node1 42 50 56 70 GiB 90 GiB 480 GiB 559 GiB 186 GiB" in report
        assert "node1 GPU 0 80% 100% 48 GiB 430 W 520 W 78 °C 1.63 GHz 645 Wh" in report
        for words in (
            "train-llm",
            "3.92 kWh",
            "including other jobs",
            "4 min 30 s missing",
            "cgroup",
            "61 MiB",
        ):
            assert words in report


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_log_gets_whole_figures_in_80_plain_columns(monkeypatch, encoding):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "30")
    text = printed(print_summary, awkward_summary(), encoding)
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert "[red]x[/]" in text
    assert "42 50 56 70 GiB 90 GiB 480 GiB 559 GiB 186 GiB" in " ".join(text.split())


def test_a_terminal_gets_colour(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    file = io.StringIO()
    file.isatty = lambda: True
    print_summary(made_up_summary(), file)
    assert "\x1b[1;36m" in file.getvalue()


def test_what_was_not_measured_is_not_zero():
    summary = made_up_summary()
    summary.nodes, summary.gpus, summary.totals = [NodeUsage("a")], [GpuUsage("a", "0", "amd")], Totals()
    text = " ".join(printed(print_summary, summary).split())
    assert "Not measured: Cores mean, Cores peak, Cores granted, Memory mean, Memory peak" in text
    assert "Busy mean, Busy peak" in text.partition("Not measured:")[2]
    assert "Zero" not in text
    assert "GPU energy n/a" in text


def test_a_job_without_gpus_mentions_none(tmp_path):
    summary = made_up_summary(1, 0)
    pages = pdf_pages(summary, tmp_path, made_up_timeline(summary, 20))
    assert "GPU" not in printed(print_summary, summary) + "".join(pages)


@pytest.mark.parametrize(
    ("state", "words"), [("running", "still running"), ("interrupted", "was interrupted")]
)
def test_an_unfinished_job_says_so_first(state, words):
    summary = made_up_summary()
    summary.job.state = state
    assert words in printed(print_summary, summary).splitlines()[2]


def test_estimated_energy_is_marked():
    summary = made_up_summary()
    summary.gpus[0].energy_estimated = True
    text = printed(print_summary, summary)
    assert all(words in text for words in ("~645 Wh", " 525 Wh", "~3.92 kWh", "estimated from power"))


def test_a_thousand_nodes_are_summarised_and_the_idle_ones_named(tmp_path):
    summary = made_up_summary(1000, 8)
    summary.unavailable = [Missing(node.node, "network", "no counters") for node in summary.nodes]
    text = printed(print_summary, summary)
    assert len(text.splitlines()) < 100
    assert "node1, node2, node3 and 997 more: no counters" in text
    for report in (text, " ".join(pdf_pages(summary, tmp_path)[:2])):
        assert all(words in report for words in ("Median", "node6 ", "node1 GPU 5", "--json"))


def test_awkward_names_stay_text_and_push_nothing_off_its_page(tmp_path):
    summary = awkward_summary()
    first, second, *_ = pdf_pages(summary, tmp_path, made_up_timeline(summary, 5))
    assert all(words in first for words in ("$\\frac{$ [red]x[/]", "作", "was interrupted"))
    assert "node2 GPU 3" in second


def test_every_panel_is_drawn_on_the_same_time_axis(tmp_path):
    summary, steps = made_up_summary(), []
    timeline = made_up_timeline(summary, 20)
    write_pdf(summary, timeline, tmp_path / "r.pdf", lambda *step: steps.append(step))
    pages = PdfReader(tmp_path / "r.pdf").pages
    text = " ".join(" ".join(page.extract_text() for page in pages).split())
    assert text.count("0 s 15 min 30 min 45 min 1 h 1 h 15 min 1 h 30 min") == len(timeline.panels) - 1
    assert "not plotted: Disk writes at 0 B/s" in text
    assert "limit 56 (dashed)" in text
    assert "limit 480 GiB (off the scale)" in text
    assert steps == [(i + 1, len(steps)) for i in range(len(steps))]


def test_a_gap_breaks_the_line(tmp_path):
    picture = cpu_picture(tmp_path / "new", made_up_summary(1, 0))
    assert sorted(path.name for path in picture.parent.iterdir()) == ["cpu.png", "summary.png"]
    columns = np.flatnonzero(where(picture, ACCENT).any(axis=0))
    assert 0.05 < np.diff(columns).max() / np.ptp(columns) < 0.08


def test_a_job_of_one_bucket_shows_a_point(tmp_path):
    dots = where(cpu_picture(tmp_path, made_up_summary(1, 0, seconds=0.2), buckets=1), ACCENT)
    assert dots[:, dots.shape[1] // 3 :].sum() > 20


def test_a_heat_map_tells_a_gap_from_zero(tmp_path):
    def idle_then_silent(grid):
        grid[:25], grid[25:] = 0, np.nan

    picture = cpu_picture(tmp_path, made_up_summary(64, 0), idle_then_silent)
    assert where(picture, NO_DATA).sum() / where(picture, HEAT_ZERO).sum() == pytest.approx(3, rel=0.05)


def test_one_idle_node_in_a_thousand_shows_in_its_own_row(tmp_path):
    def first_idle_last_silent(grid):
        grid[:], grid[:, 0], grid[:, -1] = 50, 0, np.nan

    picture = cpu_picture(tmp_path, made_up_summary(1000, 0), first_idle_last_silent)
    idle, silent = (np.flatnonzero(where(picture, c).mean(axis=1) > 0.5) for c in (HEAT_ZERO, NO_DATA))
    assert idle.min() + 500 < silent.max()


def test_a_failed_write_keeps_the_old_report(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    path = tmp_path / "report.pdf"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_pdf(made_up_summary(), Timeline(1, []), path, interrupt)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(OmnistatError, match=r"cannot write .*report\.pdf: No such file"):
        write_pdf(made_up_summary(), Timeline(1, []), tmp_path / "absent" / "report.pdf")


def test_text_needs_no_matplotlib_and_pictures_ignore_its_settings(tmp_path):
    (tmp_path / "matplotlibrc").write_text(
        "text.usetex: True\nsavefig.bbox: tight\nfigure.facecolor: k\nx: 1\n"
    )
    script = """
import pathlib, sys
import omnistat_lite.report.text
assert "matplotlib" not in sys.modules
from omnistat_lite.report.png import write_pngs, Timeline
from support.summaries import made_up_summary
write_pngs(made_up_summary(), Timeline(1, []), pathlib.Path("theirs"))
assert "matplotlib.pyplot" not in sys.modules
"""
    tests = CHECKOUT / "tests"
    env = {**os.environ, "MPLBACKEND": "absent", "PYTHONPATH": f"{tests}:{tests.parent}"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    [ours] = write_pngs(made_up_summary(), Timeline(1, []), tmp_path)
    assert ours.read_bytes() == (tmp_path / "theirs" / "summary.png").read_bytes()


def test_a_query_table_gives_shared_labels_once_and_counts_in_order():
    data = matrix(11, [0])
    data["result"].reverse()
    shared, heading, *rows = printed(print_table, data).splitlines()
    assert (shared, heading.split()) == ("up, jobid=7", ["instance", "time", "value"])
    assert [row.split()[::2] for row in rows] == [[f"n{i}", str(i)] for i in range(11)]


def test_scalars_and_empty_results_print():
    assert printed(print_table, {"resultType": "scalar", "result": [1, "2.5"]}).endswith("  2.5\n")
    assert printed(print_table, matrix(0, [])) == "No series match.\n"
    assert printed(print_csv, matrix(0, [])) == "time,value\n"


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    labels = {"a": "=1+1", "b": "\t@x", "c": "-1+2", "d": 'x,"y"'}
    data = {"resultType": "vector", "result": [{"metric": labels, "value": [1, "-1.5e-07"]}]}
    [row] = csv.DictReader(io.StringIO(printed(print_csv, data)))
    del row["time"]
    assert row == {"a": "'=1+1", "b": "' @x", "c": "'-1+2", "d": 'x,"y"', "value": "-1.5e-07"}


def test_a_query_plot_keeps_gaps_and_peaks():
    data = matrix(1, [*range(2000), *range(3000, 4000)])
    data["result"][0]["values"][77][1] = "1e6"
    [panel] = to_timeline(series_of(data), "up", 1.7e9).panels
    assert frame(panel, "high")["value"].max() == 1e6
    assert frame(panel)["value"].isna().mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("count", "name", "magic"), [(1, "a.svg", b"<?xml"), (3, "a.PDF", b"%PDF"), (1000, "a.png", b"\x89PNG")]
)
def test_a_query_plot_takes_its_format_from_its_name(tmp_path, count, name, magic):
    data = matrix(count, [0, 1, 2])
    data["result"][0]["values"][1][1] = "+Inf"
    write_plot(data, AWKWARD, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_a_query_plot_refuses_what_it_cannot_draw(tmp_path):
    with pytest.raises(UsageError, match=r"\.png"):
        write_plot(matrix(1, [0]), "up", tmp_path / "a.txt")
    with pytest.raises(UsageError, match="only numbers"):
        write_plot({"resultType": "string", "result": [1, "x"]}, "up", tmp_path / "a.png")
    with pytest.raises(OmnistatError, match="nothing to plot"):
        write_plot(matrix(0, []), "up", tmp_path / "a.png")


@pytest.fixture
def saved(monkeypatch):
    """The words of each figure that is saved, with the figure's box and the box of each."""
    figures, save = [], Figure.savefig

    def noting(figure, *arguments, **options):
        save(figure, *arguments, **options)
        FigureCanvasAgg(figure).draw()
        texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
        figures.append((figure.bbox, [(t.get_text().strip(), t.get_window_extent()) for t in texts]))

    monkeypatch.setattr(Figure, "savefig", noting)
    return figures


@pytest.mark.parametrize(("runs", "nodes"), [(1, 1), (1, 8), (1, 300), (5, 1), (12, 1)])
def test_no_label_is_clipped_or_covers_another(tmp_path, saved, runs, nodes):
    summary = made_up_summary(nodes, 0, seconds=6300)
    summary.nodes[0].node = AWKWARD
    timeline = made_up_timeline(summary, 20)
    timeline.panels = timeline.panels[:2]
    timeline.panels[0].title, timeline.panels[1].remark = (
        AWKWARD,
        "its peak of 1 GiB came between two samples",
    )
    if runs > 1:
        timeline = overlay({f"job {run}": timeline for run in range(runs)})
    timeline.phases = [(0, 4000, "train"), *((300 * i, 300 * i + 50, f"_step $x_{i}$") for i in range(12))]
    write_document(Content("Job", ""), timeline, "", tmp_path / "r.pdf", None)
    words = {words for _, labels in saved for words, _ in labels}
    assert {"train", "_step $x_0$", "and 4 more"} <= words
    assert runs == 1 or {"job 0", f"job {runs - 1}"} <= words
    for edge, labels in saved:
        assert [words for words, box in labels if not all(edge.contains(*c) for c in box.corners())] == []
        assert [(a, b) for (a, one), (b, other) in combinations(labels, 2) if one.overlaps(other)] == []


def test_a_plot_draws_other_scripts_with_a_font_that_has_them(tmp_path, caplog):
    write_plot(matrix(1, [0, 1]), "作业 $x$", tmp_path / "a.pdf")  # a missing letter would warn
    assert "作业 $x$" in subprocess.check_output(["pdftotext", tmp_path / "a.pdf", "-"], text=True)
    assert not caplog.records


@pytest.mark.parametrize("module", ["pdf", "query_plot", "html.page"])
def test_a_backend_that_is_not_installed_stops_no_report(module):
    script = f"import os, omnistat_lite.report.{module}; print(os.environ['MPLBACKEND'])"
    env = {**os.environ, "MPLBACKEND": "absent"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "absent\n"


def test_a_comparison_plots_every_run(tmp_path, saved):
    runs = [made_up_summary(1, 0, seconds) for seconds in (600, 300, 200)]
    timelines = [Timeline(run.job.seconds, made_up_timeline(run, 20).panels[:1]) for run in runs]
    comparison_files.write_pdf(comparison_of(*runs, timelines=timelines), tmp_path / "r.pdf")
    [(_, labels)] = saved
    assert [words.partition(":")[0] for words, _ in labels if ": job" in words] == ["A", "B", "C"]
