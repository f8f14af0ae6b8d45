"""`trace` around a stand-in for rocprofv3, and `trace --import`."""

import csv
import io
import os
import re
import shutil
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rocprofv3
from support.central import Central
from support.flux import Flux
from support.folders import open_folder
from support.gpus import Gpu, simulate_amd
from support.pbs import PbsJob
from support.record import journal_samples
from support.rocprofv3 import COUNTER_COLUMNS, KERNEL_COLUMNS, counted, dispatch, write_agents, write_csv
from support.tool import CHECKOUT, Tool
from support.waiting import wait_for

from omnistat_lite.config.profiles import counter_sets
from omnistat_lite.errors import UsageError
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.kernel_totals import Tally, kernel_label
from omnistat_lite.metrics import split_series
from omnistat_lite.profiling.kernel_rows import KernelSums
from omnistat_lite.report.kernels_csv import write_kernels
from omnistat_lite.tracing.files import TraceFile, find_files
from omnistat_lite.tracing.importer import Importer

COUNT, DURATION = "omnistat_kernel_dispatch_count", "omnistat_kernel_total_duration_ns"
COUNTER = "omnistat_hardware_counter"
PROFILES = """
[omnistat.collectors.rocprofiler.HBM]
sampling_mode = gpu-id
counters = [
    ["FETCH_SIZE",  # in KiB
     "SQ_WAVES"],
    ["WRITE_SIZE"]
    ]
[omnistat.collectors.rocprofiler.bare]
counters = A, B
[omnistat.collectors.rocprofiler.odd]
sampling_mode = often
counters = ["A"]
"""


def totals(folder, metric, *labels):
    """The sum of each series' last value, by these labels."""
    last = {}
    for node, series, _, value in sorted(journal_samples(folder), key=lambda sample: sample[2]):
        last[node, series] = value
    sums = Counter()
    for (node, series), value in last.items():
        name, own = split_series(series)
        if name == metric:
            sums[tuple({**own, "instance": node}.get(label) for label in labels)] += value
    return dict(sums)


def ledger(text):
    rows = csv.DictReader(io.StringIO(text))
    return {row["kernel"]: (int(row["dispatches"]), int(row["duration_ns"])) for row in rows}


@pytest.fixture(scope="module")
def recorded(program_folder):
    """A finished job on two GPUs, and a moment of it in nanoseconds since boot."""
    with open_folder() as folder:
        tool = Tool(program_folder, folder)
        script = "import time; print(time.clock_gettime_ns(time.CLOCK_BOOTTIME), time.time()); time.sleep(1)"
        environ = simulate_amd(folder / "rocm", [Gpu(), Gpu()])
        done = tool("run", "--no-report", "--interval", "0.1", tool.python, "-c", script, env=environ)
        boot_ns, unix = done.stdout.split()
        yield tool.job_folder, int(boot_ns), float(unix)


class Copy:
    def __init__(self, recorded, tool):
        original, self.ns, self.unix = recorded
        self.folder = shutil.copytree(original, tool.data / original.name)
        self.files = tool.folder / "out"
        self.notes = []

    def add(self):
        job = JobFolder(self.folder).load()
        importer = Importer(self.folder / "journal", job, job.end_ms, self.notes.append)
        for path in find_files(self.files):
            importer.add(path)

    def ledger(self):
        write_kernels([self.folder / "journal"], JobFolder(self.folder).load().nodes, text := io.StringIO())
        return ledger(text.getvalue())

    def rows(self, count, kernel="k", **more):
        return [dispatch(n, kernel, self.ns + 1000 * n, 100, **more) for n in range(count)]


@pytest.fixture
def job(recorded, tool):
    return Copy(recorded, tool)


def test_ranks_land_on_their_cards_and_the_jobs_clock_and_keep_their_status(tool):
    environ = rocprofv3.install(tool) | simulate_amd(tool.folder / "rocm", [Gpu(), Gpu()])
    config = os.path.relpath(tool.configure(PROFILES), tool.folder)
    script = """
        ROCR_VISIBLE_DEVICES=1 omnistat-lite trace --counters SQ_WAVES,GRBM_COUNT -- $APP 1
        (mkdir rank; cd rank; PMI_RANK=3 omnistat-lite trace --profile hbm -- $APP 2)
        echo 'read line; echo $line $PYTHONHOME; exit 3' > bare; chmod +x bare
        echo in | PYTHONHOME=/no omnistat-lite trace -- ./bare; echo status $?
        omnistat-lite trace -- no-such-app; echo status $?
        omnistat-lite trace -- sh -c 'kill -TERM $PPID; exec sleep 30'; echo status $?
    """
    flags = ("--config", config, "--no-report", "--interval", "0.1")
    done = tool("run", *flags, "sh", "-c", script, env=environ)
    assert done.stdout.splitlines()[2:] == ["in /no", "status 3", "status 127", "status 143"]
    assert done.stderr.count("serialise") == 2
    assert "no effect" not in done.stderr
    assert not list(tool.folder.rglob(".rocprofv3"))
    # The agent file lists the GPUs in the other order.
    assert totals(tool.job_folder, COUNT, "card", "clock") == {("0", None): 3, ("1", None): 3}
    assert totals(tool.job_folder, COUNTER, "card", "name") == {
        ("1", "SQ_WAVES"): 31.5,
        ("1", "GRBM_COUNT"): 31.5,
        ("1", "KERNEL_NS"): 3e6,
        ("0", "WRITE_SIZE"): 31.5,
        ("0", "KERNEL_NS"): 3e6,
    }
    samples = [each for each in journal_samples(tool.job_folder) if each[1].startswith(COUNT + '{card="1"')]
    assert samples[0][3] == 0
    assert samples[-1][2] / 1000 == pytest.approx(float(done.stdout.split()[2]), abs=0.3)
    assert tool.query(f"sum(last_over_time({DURATION}[$span]))")[0]["value"][1] == "6000000"


def test_whatever_is_amiss_the_command_runs_untraced_with_one_warning(tool):
    environ = rocprofv3.install(tool) | simulate_amd(tool.folder / "rocm", [Gpu()])
    broken = tool.folder / "broken/rocprofv3"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho no library >&2; exit 1")
    broken.chmod(0o755)
    app = "sh -c 'echo ran$ROCPROF_OUTPUT_PATH; exit 4'; echo $?"
    script = f"""
        ROCM_HOME= omnistat-lite trace -- {app}
        PATH=$PWD/broken:$PATH omnistat-lite trace -- {app}
        omnistat-lite trace --profile absent -- {app}
    """
    inside = tool("run", "--no-report", "sh", "-c", script, env=environ)
    outside = tool.shell(f"omnistat-lite trace -- {app}", env=environ)
    assert (inside.stdout + outside.stdout).split() == ["ran", "4"] * 4
    warnings = (inside.stderr + outside.stderr).splitlines()
    causes = ("was not found", "no library", "rocprofiler.absent", "no job is being monitored")
    assert len(warnings) == 4
    assert all("untraced" in line and cause in line for line, cause in zip(warnings, causes))


def test_an_import_reaches_the_saved_index_once(job, tool):
    write_csv(job.files / "9_kernel_trace.csv", KERNEL_COLUMNS[::-1], job.rows(5, "=f<a, b>(int)"))
    write_csv(job.files / "8_kernel_trace.csv", ["Name"], [{}])
    (job.folder / "headline.json").write_text("{}")
    said = tool("trace", "--import", "out", status=1).stderr
    assert "added 5 dispatches" in said
    assert "8_kernel_trace.csv has no column Agent_Id" in said
    assert not (job.folder / "headline.json").exists()
    (job.files / "8_kernel_trace.csv").unlink()
    assert "added 0 dispatches" in tool("trace", "--import", "out").stderr
    (found,) = tool.query(f"last_over_time({COUNT}[$span])")
    assert (found["metric"]["card"], found["value"][1]) == ("?", "5")
    assert ledger(tool("export", "--kernels").stdout) == {"'=f<a, b>(int)": (5, 500)}


def test_the_index_names_the_heaviest_and_the_journal_every_kernel(job):
    names = [f"{'long' * 100}{n}" for n in range(150)] + ["other", "\u00e9", "f(\\)"]
    rows = [dispatch(n, name, job.ns + n * 5 * 10**6, 1000 + n) for n, name in enumerate(names)]
    write_csv(job.files / "kernel_trace.csv", KERNEL_COLUMNS, rows)
    job.add()
    assert job.ledger() == {name: (1, 1000 + n) for n, name in enumerate(names)}
    indexed = totals(job.folder, DURATION, "kernel")
    assert indexed.pop(("other",)) == sum(range(1000, 1053))
    assert sorted(indexed.values()) == list(range(1053, 1153))
    other = [each for each in journal_samples(job.folder) if re.match(f'{COUNT}.*kernel="other"', each[1])]
    for _, _, time_ms, count in other:  # one ends every 5 ms
        assert count == pytest.approx(min(max((time_ms - 1000 * job.unix) / 5, 0), 53), abs=3)


def test_a_file_cut_anywhere_keeps_its_whole_rows(tmp_path):
    rows = counted([dispatch(n, "f(a, b)", 1000 * n, 123) for n in (1, 2)], A=45)
    path = write_csv(tmp_path / "counter_collection.csv", COUNTER_COLUMNS, rows)
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        expected = [(1123, 45), (2123, 45)][: max(whole[:size].count(b"\n") - 1, 0)]
        assert [(row.end_ns, row.value) for row in TraceFile(path).rows()] == expected


def test_rows_count_once_as_files_grow_move_and_multiply(job):
    path = write_csv(job.files / "1_kernel_trace.csv", KERNEL_COLUMNS, job.rows(10))
    whole = path.read_bytes()
    path.write_bytes(whole[:-60])
    job.add()
    assert job.ledger() == {"k": (9, 900)}
    assert "1 cut-off" in job.notes[0]
    path.write_bytes(whole)
    (job.files / "copy_kernel_trace.csv").write_bytes(whole[:-400])
    write_csv(job.files / "2_kernel_trace.csv", KERNEL_COLUMNS, job.rows(4, "new", thread=8))
    job.add()
    job.add()
    assert job.ledger() == {"k": (10, 1000), "new": (4, 400)}
    assert totals(job.folder, COUNT) == {(): 14}


@pytest.mark.parametrize("order", ["together", "kernels first", "counters first"])
def test_a_runs_two_files_give_its_dispatches_once(job, order):
    files = [
        (job.files / "1_kernel_trace.csv", KERNEL_COLUMNS, job.rows(6)),
        (job.files / "1_counter_collection.csv", COUNTER_COLUMNS, counted(job.rows(6), A=2, B=0.5)),
    ]
    for file in files[::-1] if order == "counters first" else files:
        write_csv(*file)
        if order != "together":
            job.add()
            assert job.ledger() == {"k": (6, 600)}
            file[0].unlink()
    job.add()
    assert job.ledger() == {"k": (6, 600)}
    assert totals(job.folder, COUNTER, "name") == {("A",): 12, ("B",): 3, ("KERNEL_NS",): 600}


def test_old_files_from_another_clock_keep_their_totals_and_say_so(job):
    rows = [dispatch(n, "k", 8 * 10**15 + n * 10**10, 50, agent=2) for n in range(4)]
    write_csv(job.files / "kernel_trace.csv", KERNEL_COLUMNS, rows)
    write_csv(job.files / "counter_collection.csv", COUNTER_COLUMNS[:-2], counted(rows, A=3))
    write_agents(job.files / "agent_info.csv", (0x10, 0x11))
    job.add()
    assert len(job.notes) == 2
    assert all("only its totals are kept" in note for note in job.notes)
    assert totals(job.folder, DURATION, "card", "clock") == {("1", "unmatched"): 200}
    assert totals(job.folder, COUNTER, "name", "clock") == {("A", "unmatched"): 12}
    facts = JobFolder(job.folder).load()
    (time_ms,) = (each[2] for each in journal_samples(job.folder) if each[1].startswith(COUNT))
    assert facts.start_ms < time_ms <= facts.end_ms


def test_agents_by_each_numbering_and_never_by_a_guess(tmp_path):
    gpus = [
        {"Node_Id": n + 1, "Logical_Node_Id": n, "Agent_Type": "GPU", "Location_Id": n << 8, "Domain": 0}
        for n in (1, 2)
    ]
    write_csv(tmp_path / "agent_info.csv", rocprofv3.AGENT_COLUMNS, gpus)
    file = TraceFile(tmp_path / "kernel_trace.csv")
    for agent, bus in {"Agent 2": 2, "GPU 0": 1, "Agent 3": 2, "1": 1, "2": None, "Agent 9": None}.items():
        assert file.addresses([agent]).get(agent) == (bus and f"0000:0{bus}:00.0")


@given(st.lists(st.tuples(st.text(max_size=3), st.integers(0, 10**4), st.integers(0, 99), st.booleans())))
def test_a_tally_taken_at_any_moments_rises_from_zero_to_the_totals(dispatches):
    tally, blocks, truth = Tally("t", 1000, 500), [], Counter()
    for kernel, end_ms, duration_ns, take in dispatches:
        tally.add("0", kernel, end_ms, duration_ns)
        truth[kernel] += duration_ns
        blocks += tally.take(end_ms) if take else []
    tables = [table for block in blocks + tally.finish(9500) for table in block]
    samples = {}
    for table in (each for each in tables if each.indexed):
        label = split_series(table.series[1])[1]["kernel"]
        samples.setdefault(label, []).extend(zip(table.times, table.values[1::2]))
    for times, values in (zip(*each) for each in samples.values()):
        assert (list(times), list(values), values[0]) == (sorted(set(times)), sorted(values), 0)
    last = {label: each[-1][1] for label, each in samples.items()}
    assert last == {kernel_label(kernel): total for kernel, total in truth.items()}
    assert len(last) == len(truth)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 300), st.integers(1, 150)), min_size=1))
def test_unions_of_dispatches_in_any_order_equal_the_time_that_they_paint(dispatches):
    sums, unit = KernelSums("t", Tally("t", 1000, 0)), 10**7
    computing, anything = set(), set()
    for collective, start, length in dispatches:
        sums.add_dispatch(
            "0", "rccl_main_kernel" if collective else "k", start * unit, (start + length) * unit
        )
        anything.update(range(start, start + length))
        computing.update(() if collective else range(start, start + length))
    painted = {
        "computing": computing,
        "anything": anything,
        "traced": range(min(anything), max(anything) + 1),
    }
    rows = [row for row in sums.take_rows() if row.stack.frames[0].function in painted]
    assert {(row.stack.frames[0].function, row.time_ms // 1000): row.ns / unit for row in rows} == Counter(
        (name, moment // 100) for name, moments in painted.items() for moment in moments
    )


@pytest.mark.full
def test_an_imported_trace_is_narrowed_to_a_phase(tool):
    script = (
        "for name in a b; do omnistat-lite annotate $name; sleep 0.2; omnistat-lite trace -- $APP 1; done"
    )
    environ = rocprofv3.install(tool) | simulate_amd(tool.folder / "rocm", [Gpu(), Gpu()])
    tool("run", "--no-report", "--interval", "0.1", "sh", "-c", script, env=environ)
    whole, part = tool.report(), tool.report("--phase", "b")
    assert [each["kernels"][0]["count"] for each in (whole, part)] == [6, 3]
    assert whole["gpu_time_splits"][0]["compute_percent"] == pytest.approx(100)


def test_without_its_python_the_command_still_runs(tool):
    shutil.copy(CHECKOUT / "scripts/omnistat-lite", tool.folder)
    (tool.folder / "omnistat-lite-main").write_text("#!/gone/python\n")
    assert "Python is missing" in tool.shell("./omnistat-lite trace -- sh -c 'exit 5'", status=5).stderr


@pytest.mark.full
def test_a_trace_that_cannot_be_added_is_left_for_an_import_into_the_running_job(tool):
    script = """
        omnistat-lite start --interval 0.1
        omnistat-lite trace -- sh -c '$APP 1; mv omnistat-data/*/journal aside; exit 6' 2> said
        echo $? >&2
        mv aside $(echo omnistat-data/*)/journal
        eval "$(cut -d"'" -f2 said)"
        omnistat-lite query 'last_over_time(omnistat_kernel_dispatch_count[1h] offset -1m)' --format csv
        rm -r "$(grep -o '/[^ ]*/omnistat-trace-[^/ ]*' said | head -1)"
        omnistat-lite stop
    """
    done = tool.shell(script, env=rocprofv3.install(tool))
    assert "6" in done.stderr.splitlines()
    (row,) = csv.DictReader(done.stdout.splitlines()[1:3])
    assert (row["value"], row.get("clock")) == ("3", None)


@pytest.mark.full
def test_an_external_server_gets_each_traced_sample_once(tool, tmp_path):
    with Central(tmp_path) as central:
        urls = f"external_write_url = {central.write_url}\nexternal_read_url = {central.read_url}"
        environ = rocprofv3.install(tool) | {
            "OMNISTAT_CONFIG": tool.configure(f"[omnistat.usermode]\n{urls}")
        }
        tool("run", "--no-report", "sh", "-c", "omnistat-lite trace -- $APP 1", env=environ)
        write_csv(tool.folder / "out/kernel_trace.csv", KERNEL_COLUMNS, [dispatch(1, "k", 5, 5)])
        for _ in range(2):
            tool("trace", "--import", "out", env=environ)
        job = JobFolder(tool.job_folder).load()
        truth = sorted(
            (node, name.partition("{")[0], at) for node, name, at, _ in journal_samples(tool.job_folder)
        )
        assert totals(tool.job_folder, COUNT) == {(): 4}
        wait_for(lambda: central.samples(job.id, job.user) == truth, "just the journal's samples", pause=0.2)


def test_profiles(tool):
    file = tool.configure(PROFILES)
    assert counter_sets("hbm", file, {}) == [["FETCH_SIZE", "SQ_WAVES"], ["WRITE_SIZE"]]
    for name, fix in {
        "bare": "line 10: write counters as",
        "odd": "use constant",
        "x": "one of bare",
    }.items():
        with pytest.raises(UsageError, match=fix):
            counter_sets(name, file, {})


@pytest.mark.full
def test_memory_stays_bounded_however_many_names_come(job):
    rows = (dispatch(n, f"{'x' * 10_000}{n}", job.ns + n, 7) for n in range(10_000))
    write_csv(job.files / "kernel_trace.csv", KERNEL_COLUMNS, rows)
    tracemalloc.start()
    job.add()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 << 20
    assert totals(job.folder, DURATION) == {(): 70_000}
    assert list(job.ledger().values()) == [(1, 7)] * 10_000


@pytest.mark.full
def test_the_imports_work_is_not_the_jobs(tool):
    environ = rocprofv3.install(tool)
    rows = (dispatch(n, "k", 10**9 + n, 7) for n in range(100_000))
    size = write_csv(tool.folder / "made/kernel_trace.csv", KERNEL_COLUMNS, rows).stat().st_size
    script = """omnistat-lite trace -- sh -c 'ln -s $PWD/made/kernel_trace.csv $(mkdir $ROCPROF_OUTPUT_PATH
        echo $ROCPROF_OUTPUT_PATH)'; sleep 0.5"""
    tool("run", "--no-report", "--interval", "60", "sh", "-c", script, env=environ)
    (node,) = tool.report()["nodes"]
    assert totals(tool.job_folder, COUNT) == {(): 100_000}
    assert node["cpu_seconds"] < 0.6
    assert node["read_bytes"] < size


@pytest.mark.full
def test_an_import_that_takes_long_is_not_cut_short(tool):
    rows = (dispatch(n, "k", 10**9 + n, 7) for n in range(100_000))
    write_csv(tool.folder / "made/kernel_trace.csv", KERNEL_COLUMNS, rows)
    script = """omnistat-lite trace -- sh -c 'cp -r made $ROCPROF_OUTPUT_PATH' &
        until ls -l /proc/$!/fd 2>&1 | grep -q kernel_trace; do sleep 0.05; done
        sleep 0.3; kill -STOP $!; sleep 6; kill -CONT $!; wait"""
    tool("run", "--no-report", "sh", "-c", script, env=rocprofv3.install(tool))
    assert totals(tool.job_folder, COUNT) == {(): 100_000}


@pytest.mark.root
def test_each_slurm_rank_lands_under_its_own_node(slurm, tool):
    script = "omnistat-lite run --no-report -- srun sh -c 'exec omnistat-lite trace -- $APP 1'"
    slurm.run(script, env=rocprofv3.install(tool))
    nodes = JobFolder(tool.job_folder).load().nodes
    assert len(nodes) == 2
    assert totals(tool.job_folder, COUNT, "instance", "clock") == {(node, None): 3 for node in nodes}


@pytest.mark.parametrize(
    "real", [pytest.param(False, marks=pytest.mark.full), pytest.param(True, marks=pytest.mark.flux)]
)
def test_each_flux_rank_lands_under_its_own_node(tool, real):
    script = "omnistat-lite run --no-report -- flux run -N3 sh -c 'exec omnistat-lite trace -- $APP 1'"
    Flux(tool, real).batch(script, env=rocprofv3.install(tool))
    assert totals(tool.job_folder, COUNT, "instance", "clock") == {(f"node{n}", None): 3 for n in (1, 2, 3)}


@pytest.mark.full
@pytest.mark.root
def test_each_pbs_rank_lands_under_its_own_node(tool):
    environ = rocprofv3.install(tool)
    # pbsdsh passes on no variable.
    rank = " ".join(["env", *(f'{name}="${name}"' for name in environ), f"{tool.program} trace -- $APP 1"])
    script = f"omnistat-lite start; {rank}; pbsdsh -n 1 -- {rank}; omnistat-lite stop"
    PbsJob(tool, ["n1", "n2"]).run(script, environ)
    assert totals(tool.job_folder, COUNT, "instance", "clock") == {("n1", None): 3, ("n2", None): 3}


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_spreadsheets_total_row_is_no_dispatch(tmp_path, label):
    path = write_csv(tmp_path / "kernel_trace.csv", KERNEL_COLUMNS, [dispatch(1, "total", 1000, 123)])
    sums = ["1123" if "Timestamp" in column else "" for column in KERNEL_COLUMNS[1:]]
    with path.open("a") as file:
        print(",".join([label, *sums]), file=file)
    assert [row.kernel for row in TraceFile(path).rows()] == ["total"]
