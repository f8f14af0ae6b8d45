"""Kernels, counters and hardware activity in reports, from journals whose totals are known."""

import io
import json
import os
import random
import time
import tracemalloc
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from support.gpus import constant
from support.in_memory import MemoryReader
from support.nvidia import Gpu, simulate_nvidia
from support.summaries import frame

from omnistat_lite import metrics
from omnistat_lite.analysis.summarize import summarize
from omnistat_lite.analysis.summary import KernelUsage
from omnistat_lite.compat.export import export
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.kernel_totals import Tally
from omnistat_lite.journal.profile import KernelPacker, ProfileReader, Rows
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.profiling.kernel_rows import KernelSums
from omnistat_lite.report.html.page import write_html
from omnistat_lite.report.pdf import write_pdf
from omnistat_lite.report.sections.kernels import top_kernels
from omnistat_lite.report.text import print_summary
from omnistat_lite.store.binary import find_binary
from omnistat_lite.store.private import private_server
from omnistat_lite.store.reader import Series
from omnistat_lite.store.server_reader import ServerReader

START = (int(time.time()) // 3600 - 24) * 3_600_000
END = START + 100_000
MS = 10**6
ODD = 'void <script>alert("x")</script> $\\frac$ [bold]' + "Tensor<float, 3ul>, " * 40 + "(int)"


def at(second):
    return START + round(1000 * second)


def record(folder, job_id, blocks):
    job = Job(job_id, "ada", "slurm", {"a": Allocation(), "b": Allocation()}, interval_seconds=1)
    job.launched_ms, job.start_ms, job.end_ms, job.state = START, START, END, "finished"
    made = JobFolder(folder / job_id)
    made.create()
    made.save(job, Settings())
    for node, tables in blocks:
        writer = new_writer_id()
        segment = SegmentWriter(made.journal, node, writer)
        segment.append(Packer(writer).pack({"instance": node, "jobid": job_id, "user": "ada"}, tables))
        segment.close()
    return Recording(made, job)


def traced(node, trace, runs=(), counters=(), card="0", since=0, until=100, **options):
    """A run is a name, the seconds at which it ends, and its milliseconds."""
    tally = Tally(trace, 1000, at(since), **options)
    for name, seconds, milliseconds in runs:
        for second in seconds:
            tally.add(card, name, at(second), round(milliseconds * MS))
    for name, value in dict(counters).items():
        tally.add_counter(card, name, at(since + 1), value)
    return [(node, tables) for tables in tally.finish(at(until))]


def event(metric, second, value=1, **labels):
    return "a", [Table((metric.series(**labels),), [at(second)], [value])]


def busy_job():
    f64 = {f"SQ_INSTS_VALU_{kind}_F64": n for kind, n in (("ADD", 1e9), ("MUL", 2e9), ("TRANS", 3e9))}
    whole = {**f64, "SQ_INSTS_VALU_FMA_F64": 4e9, "SQ_INSTS_VALU_ADD_F32": 5, "KERNEL_NS": 2e9}
    yield from traced("a", "r0", [("gemm", range(1, 41), 500), (ODD, range(1, 41), 0.02)], whole, until=40)
    yield from traced(
        "a", "r1", [("gemm", range(61, 103), 250)], f64 | {"KERNEL_NS": 9e9}, since=60, until=102
    )
    memory = {"FETCH_SIZE": 2**20, "SQ_INSTS_VALU_MFMA_MOPS_BF16": 1e9, "KERNEL_NS": 5e8}
    yield from traced("b", "r2", [("gemm", [5], 100), (ODD, [6], 7)], memory, card="1", named={"gemm"})
    yield from traced("b", "old", [("gemm", [1], 900)], {"WRITE_SIZE": 3}, card="1", unmatched=True)
    yield "a", [Table(("omnistat_kernel_dropped_dispatches",), [at(1), at(2)], [2, 3])]
    yield event(metrics.PHASE_BEGIN, 70, name="solve")
    yield event(metrics.PHASE_END, 80, name="solve")


def late_job():
    """A kernel is too light to be named at first, and heavy later."""
    tally = Tally("live", 1000, START)
    for number in range(100):
        tally.add("0", f"k{number}", at(1), 2 * MS)
    tally.add("0", "late", at(1), MS)
    blocks = tally.take(at(2))
    tally.add("0", "late", at(5), 900 * MS)
    return [("a", tables) for tables in blocks + tally.finish(END)]


def staggered_job():
    """A hundred kernels of about 2,000 samples each, no two of which begin together."""
    for first in range(100):
        series = metrics.KERNEL_DURATION.series(card=0, kernel=f"k{first}", trace="t")
        yield "a", [Table((series,), list(range(START + 50 * first, END, 50)), list(range(2000 - first)))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    untraced = [event(metrics.KERNEL_DURATION, 5, 7e12, card=0, kernel="before the job")]
    made = {"busy": busy_job(), "late": late_job(), "plain": [event(metrics.HEARTBEAT, 1)], "old": untraced}
    made["staggered"] = staggered_job()
    recordings = {name: record(folder, name, blocks) for name, blocks in made.items()}
    with private_server(find_binary(Settings(), os.environ), list(recordings.values())) as client:
        yield client, {name: each.job for name, each in recordings.items()}


def report(jobs, name, **options):
    return summarize(ServerReader(jobs[0]), [jobs[1][name]], **options)


def text(summary):
    print_summary(summary, out := io.StringIO())
    return out.getvalue()


def test_totals_are_over_all_traces_and_a_kernel_that_one_hides_is_a_lower_bound(jobs):
    summary, _ = report(jobs, "busy")
    gemm, odd, other = json.loads(json.dumps(summary.to_json()))["kernels"]
    assert gemm == {"name": "gemm", "count": 84, "seconds": 20 + 10.5 + 0.1 + 0.9, "at_least": False}
    assert (odd["name"][:100], odd["count"], odd["seconds"], odd["at_least"]) == (ODD[:100], 40, 0.0008, True)
    assert other == {"name": "other", "count": 1, "seconds": 0.007, "at_least": False}
    words = " ".join(text(summary).split())
    for phrase in (
        ">=800 us >=40 20 us",
        "125 runs took 31.5 s",
        "could not be matched",
        "lack 3 runs",
    ):
        assert phrase in words


def test_a_kernel_that_was_named_late_is_a_lower_bound(jobs):
    found = report(jobs, "late")[0].kernels
    assert (found[0].name, found[0].at_least, found[-1].name, found[-1].at_least) == (
        "late",
        True,
        "other",
        False,
    )
    assert sum(each.seconds for each in found) == pytest.approx(0.002 * 100 + 0.901)


def test_the_plot_has_each_gpus_kernel_time_and_nothing_where_no_trace_ran(jobs):
    (panel,) = report(jobs, "busy")[1].panels
    assert panel.columns == ["a GPU 0", "b GPU 1"]
    first = frame(panel)["a GPU 0"]
    assert np.allclose(first.loc[:40], 50.002)
    assert first.loc[40:60].isna().all()
    assert np.allclose(first.loc[60:], 25)
    assert frame(panel)["b GPU 1"].sum() / 100 * 0.25 == pytest.approx(0.107)  # without the unmatched trace


def test_rates_are_over_the_kernel_time_of_the_traces_that_have_all_their_counters(jobs):
    summary, _ = report(jobs, "busy")
    assert {each.name: (each.total, each.per_second) for each in summary.counter_rates} == {
        "FP64 vector": (896e9, 448e9),
        "BF16 matrix": (512e9, 1024e9),
        "Memory read": (2**30, 2**31),
        "Memory written": (3072, None),
    }
    assert "FP64 vector 448 GFLOP/s 896 GFLOP 2 s 1" in " ".join(text(summary).split())


def test_what_cannot_be_right_is_left_out_with_a_note(jobs):
    omnistats = summarize(ServerReader(jobs[0]), [replace(jobs[1]["old"], recorded_by="omnistat")])
    for summary, timeline in (report(jobs, "busy", phase="solve"), omnistats):
        assert summary.kernels == summary.counter_rates == timeline.panels == []
        assert any("ernel" in note and "out" in note for note in summary.notes)


def test_a_job_without_traces_says_nothing_of_them(jobs):
    assert "kernel" not in text(report(jobs, "plain")[0]).lower()


def test_a_long_name_stays_text_and_within_the_page(jobs, tmp_path):
    summary, timeline = report(jobs, "busy")
    assert max(map(len, text(summary).splitlines())) <= 80
    write_pdf(summary, timeline, tmp_path / "r.pdf")
    words = "".join(page.extract_text() for page in PdfReader(tmp_path / "r.pdf").pages)
    assert '<script>alert("x")' in words
    assert "Time in traced kernels" in words
    write_html(summary, timeline, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;alert" in page
    assert "<script>alert" not in page


def test_instances_of_one_template_can_be_told_apart(jobs):
    summary, _ = report(jobs, "plain")
    functors = ("Add", "Mul", "Gelu")
    template = "void at::native::vectorized_elementwise_kernel<4, at::native::%sFunctor<float>, Array<char*, 3> >(int)"
    summary.kernels = [KernelUsage(template % functor, 1, 1) for functor in functors]
    for functor, row in zip(functors, top_kernels(summary).table.rows):
        assert f"{functor}Functor<float>" in row.cells[0]
    assert max(map(len, text(summary).splitlines())) <= 80


def test_the_times_of_kernels_that_were_summed_are_not_kept(jobs):
    tracemalloc.start()
    try:
        summary, _ = report(jobs, "staggered")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(summary.kernels) == 100
    assert peak < 5e6  # all their times take 10 MB


@pytest.mark.full
def test_gpm_reaches_the_report_and_the_finding(tool):
    no_video = {"decoder": constant(0), "encoder": constant(0)}
    empty = Gpu(utilization=constant(99), busy_multiprocessors=constant(4), tensor=None, **no_video)
    env = simulate_nvidia(tool.folder / "nvidia", [Gpu(**no_video), empty]) | {"CUDA_VISIBLE_DEVICES": "0,1"}
    tool("run", "--no-report", "--interval", "0.1", "sleep", "4", env=env)
    summary = tool.report()
    means = {key: round(stat["mean"]) for key, stat in summary["gpus"][1]["activity_percent"].items()}
    assert means == {"sm": 4, "occupancy": 15, "fp64": 1, "fp32": 6, "fp16": 3, "memory_bandwidth": 18}
    (found,) = (each for each in summary["findings"] if each["rule"] == "busy-but-empty")
    assert [name[-5:] for name in found["gpus"]] == ["GPU 1"]


@pytest.mark.parametrize("source", ["index", "profiles"])
def test_too_many_names_keep_the_totals_exact_and_no_figure_wrong(source):
    rng, truth = random.Random(1), Counter()
    reader, profiles = MemoryReader(), {}
    for trace in "abc":
        sums = KernelSums(trace, Tally(trace, 1000, START))
        for number in rng.sample(range(2500), 2500):
            truth[f"k{number}"] += (count := rng.randint(1, 9) * (1 + number))
            sums.add_sum("0", "compute", f"k{number}", (START * MS, START * MS + 1), count, count)
            for metric in (metrics.KERNEL_DURATION, metrics.KERNEL_COUNT) * (source == "index"):
                labels = {"__name__": metric.name, "instance": "a", "trace": trace, "kernel": f"k{number}"}
                reader.series.append(Series(labels, np.array([END]), np.array([float(count)])))
        profiles[trace] = list(KernelPacker({"instance": "a"}).pack(sums.take_rows()))
    blocks = (block.packed_tables()[1] for each in profiles.values() for block in each)
    rows = [Rows(names[0][1:], *table[1:]) for names, table in blocks] * (source == "profiles")
    job = Job("1", "ada", "slurm", {"a": Allocation()}, launched_ms=START, start_ms=START, end_ms=END)
    found = SimpleNamespace(read=lambda node, kernels=False: rows * kernels, file_rows=lambda node: ())
    *named, other = summarize(reader, [job], profiles=found)[0].kernels
    assert (len(named), other.count + sum(each.count for each in named)) == (1000, sum(truth.values()))
    for each in named:
        assert each.count == round(each.seconds * 1e9) <= truth[each.name]
        assert each.at_least >= (each.count < truth[each.name])


@pytest.mark.parametrize("marker", [None, "solve"])
def test_exported_files_add_up_the_traces_even_those_that_have_ended(jobs, tmp_path, marker):
    summary, _ = report(jobs, "busy", phase=marker)
    export(jobs[0], jobs[1]["busy"], summary, marker, 1, tmp_path)
    runs, counters = (
        pd.read_csv(tmp_path / f"omnistat-{name}.gpu.csv", header=[0, 1, 2, 3], index_col=0)
        for name in ("kernel-trace", "rocprofiler")
    )
    seconds = range(70, 81) if marker else range(101)
    expected = [min(second, 40) + max(second - 60, 0) for second in seconds]
    assert list(runs["omnistat_kernel_dispatch_count", "a", "0", "gemm"]) == expected
    assert runs["omnistat_kernel_dispatch_count", "b", "1", "gemm"].iloc[-1] == 1
    assert counters["omnistat_hardware_counter", "a", "0", "SQ_INSTS_VALU_ADD_F64"].iloc[-1] == 2e9


def test_a_long_trace_has_fewer_rows_and_its_phase_still_has_only_its_own_kernels(tmp_path):
    job = Job("1", "ada", "slurm", {"a": Allocation()}, launched_ms=START, start_ms=START, end_ms=at(7200))
    sums, packer = KernelSums("t", Tally("t", 10_000, START)), KernelPacker({"instance": "a"})
    for second in range(7200):
        sums.add_dispatch("0", "k", at(second) * MS, at(second + 0.25) * MS)
    rows = list(sums.take_rows())
    assert sum(row.stack.state == "compute" for row in rows) == 600 + 660
    (tmp_path / "profiles").mkdir()
    segment = SegmentWriter(tmp_path / "profiles", "a", packer.writer)
    for block in packer.pack(rows):
        segment.append(block)
    edges = {metrics.PHASE_BEGIN.name: 3005, metrics.PHASE_END.name: 4005}
    reader = MemoryReader(
        Series({"__name__": name, "instance": "a", "name": "p"}, np.array([at(second)]), np.ones(1))
        for name, second in edges.items()
    )
    whole, part = (
        summarize(reader, [job], profiles=ProfileReader([tmp_path]), phase=p)[0] for p in (None, "p")
    )
    assert [whole.kernels, part.kernels] == [
        [KernelUsage("k", 7200, 1800)],
        [KernelUsage("k", 990, 247.5, True)],
    ]
    assert [round(each.gpu_time_splits[0].idle_percent) for each in (whole, part)] == [75, 75]
