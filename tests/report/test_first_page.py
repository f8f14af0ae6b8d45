"""What a report puts first, what it leaves out, and what it asks for next time."""

import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import real_jobs
from support.nvidia import Gpu, simulate_nvidia
from support.pdfs import pages_of
from support.summaries import GIB, made_up_summary, made_up_timeline

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.next_time import next_time
from omnistat_lite.analysis.summary import Stat
from omnistat_lite.report.pdf import write_pdf
from omnistat_lite.report.plots import telling_plots
from omnistat_lite.report.text import print_brief


def real_pages(tool, name):
    shutil.copytree(real_jobs.FOLDER / name, tool.data / name)
    tool("report", "--pdf", "r.pdf")
    return pages_of(tool.folder / "r.pdf")


def test_a_hang_is_told_before_the_tiles_and_no_tile_reassures(tool):
    first = real_pages(tool, "hang")[0]
    order = (
        "This job finished",
        "not efficient",
        "▲ Warning: stall",
        "Look for a kernel",
        "GPU in use, mean",
        "580.178.04",
    )
    assert [first.index(words) for words in order] == sorted(first.index(words) for words in order)
    assert re.search(r"GPU in use, mean \d+% ▲ but the job stalled; \d+% by the driver", first)


def test_a_healthy_job_needs_three_pages_and_says_what_is_left_out(tool):
    pages = real_pages(tool, "healthy")
    assert len(pages) <= 3
    assert "looks healthy" in pages[0]
    assert all(
        words in " ".join(pages) for words in ("so not plotted: ", "Network, sending at 0 B/s", "Zero: FP64")
    )


def asking(scheduler, *requests, tasks=None):
    summary = made_up_summary(2, 4, seconds=3600)
    summary.job.scheduler, summary.job.tasks_per_node = scheduler, tasks
    summary.findings = [Finding("r", "info", "m", "a", request=each) for each in requests]
    return next_time(summary)


@pytest.mark.parametrize(
    ("scheduler", "lines"),
    [
        (
            "slurm",
            [
                "#SBATCH --gpus-per-node=2",
                "#SBATCH --mem=113G",
                "#SBATCH --ntasks-per-node=4",
                "#SBATCH --cpus-per-task=2",
            ],
        ),
        ("pbs", ["#PBS -l select=2:ncpus=8:ngpus=2:mem=113gb"]),
        (
            "flux",
            [
                "#flux: --nodes=2",
                "#flux: --nslots=2",
                "#flux: --cores-per-slot=8",
                "#flux: --gpus-per-slot=2",
            ],
        ),
    ],
)
def test_next_time_is_in_the_schedulers_words_with_what_it_saves(scheduler, lines):
    advice = asking(scheduler, ("gpus", 2), ("memory", 113), ("cores", 8), tasks=4)
    assert advice.lines == lines
    assert "This saves 4 GPU-hours and 96 core-hours" in advice.saving


def test_fewer_nodes_do_not_come_with_less_memory_on_each():
    assert asking("slurm", ("nodes", 1), ("memory", 113)).lines == ["#SBATCH --nodes=1"]
    assert asking("local", ("nodes", 1)) is asking("slurm") is None


def test_slurm_grants_what_next_time_asks_for(slurm, tool):
    lines = asking("slurm", ("gpus", 2), ("memory", 3), ("cores", 4), tasks=2).lines
    (tool.folder / "next.sh").write_text("\n".join(["#!/bin/sh", *lines, "scontrol show job $SLURM_JOB_ID"]))
    job = slurm.login("sbatch", "--parsable", "--wait", "next.sh").stdout.strip()
    assert all(words in slurm.output(job) for words in ("NumCPUs=4 ", "MinMemoryNode=3G", "gres:gpu:2"))


def test_the_closing_text_fits_a_screen_however_much_was_found():
    summary = made_up_summary(1000, 8)
    summary.findings = [
        Finding(f"r{n}", "warning", "word " * 60, "fix " * 40, request=("memory", 9)) for n in range(9)
    ]
    print_brief(summary, "omnistat-lite report --data d", out := io.StringIO())
    lines = out.getvalue().splitlines()
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80
    assert "#SBATCH --mem=9G" in lines
    shown = out.getvalue().count("Warning, r")
    assert lines[-2:] == [
        f"The recording has 1 gap. The whole report, with {9 - shown} more findings:",
        "  omnistat-lite report --data d",
    ]


def test_a_peak_above_its_plot_is_explained():
    summary = made_up_summary(1, 0)
    summary.totals.max_memory_bytes = 200 * GIB
    remarks = {
        panel.key: panel.remark for panel in telling_plots(summary, made_up_timeline(summary))[0].panels
    }
    assert (remarks["memory"], remarks["cpu"]) == ("its peak of 200 GiB came between two samples", "")


@pytest.mark.parametrize(("interval", "remark"), [(0.1, "its peak of 1.9 is a mean over 0.75 s"), (1, "")])
def test_a_plot_of_cores_above_its_peak_is_explained_at_short_intervals(interval, remark):
    summary = made_up_summary(1, 0)
    summary.job.interval_seconds, summary.nodes[0].cpu_cores = interval, Stat(1, 1.9)
    panels = telling_plots(summary, made_up_timeline(summary))[0].panels
    assert [panel.remark for panel in panels if panel.key == "cpu"] == [remark]


def test_names_in_other_scripts_are_letters_where_a_font_has_them(tmp_path):
    summary = made_up_summary(2, 0)
    summary.job.name = summary.nodes[0].node = "作业 Ωμέγα {nb} \U000e0100"
    write_pdf(summary, made_up_timeline(summary, 5), tmp_path / "r.pdf")
    text = subprocess.check_output(["pdftotext", tmp_path / "r.pdf", "-"], text=True)
    assert "作业 Ωμέγα {nb}" in text
    assert "u4f5c" not in text


@pytest.mark.full
def test_phases_show_small_files_short_processes_and_their_own_processes(tool):
    (tool.folder / "small.py").write_text(
        "import time\nfor n in range(3000):\n    open('f', 'w').write('x' * 10)\n    time.sleep(0.0005)\n"
    )
    script = f"""
        omnistat-lite annotate files; sleep 0.4; {tool.python} small.py; sleep 0.4
        omnistat-lite annotate forks; sleep 0.4; for n in $(seq 400); do /bin/true; done
        {tool.python} workload.py 1 10; sleep 0.4; omnistat-lite annotate --end
        for n in 4 3 2 -1; do omnistat-lite fom loss $n; done
    """
    tool("run", "--no-report", "--interval", "0.1", "sh", "-c", script)
    summary = tool.report("--pdf", "r.pdf")
    files, forks = summary["phases"]
    assert files["write_operations"] == pytest.approx(3000, abs=60)
    assert files["written_bytes"] == pytest.approx(30_000, abs=6000)
    assert (forks["write_operations"] < 60, forks["processes_started"] >= 400) == (True, True)
    scripts = {
        name: {each["script"] for each in tool.report("--phase", name)["processes"]}
        for name in ("files", "forks")
    }
    assert {name: each - {None} for name, each in scripts.items()} == {
        "files": {"small.py"},
        "forks": {"workload.py"},
    }
    text = " ".join(pages_of(tool.folder / "r.pdf"))
    assert all(words in text for words in ("loss a figure of merit", str(tool.folder), "omnistat-lite 0."))


def test_a_query_for_the_other_vendor_is_given_in_this_ones_names(tool):
    tool("run", "--no-report", "true", env=simulate_nvidia(tool.folder / "nvidia", [Gpu()]))
    better = tool("query", "max(rocm_utilization_percentage)").stderr.splitlines()[-1].partition(": ")[2]
    assert np.isclose(float(tool.query(better)[0]["value"][1]), 80)
