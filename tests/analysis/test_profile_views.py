"""Every view of the profile table, on made-up rows that have threads and compiled frames with lines."""

import io
import json

import pytest
from support.in_memory import START_MS, Run

from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.profile import Frame, Row, Stack, Who, new_profile_writer, pack_rows
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.reading.news import News
from omnistat_lite.report.folded_stacks import write_stacks
from omnistat_lite.report.latest_stacks import latest_stacks

MAIN, SOLVE = Frame("main", "/src/main.cpp", 9), Frame("_ZN4Grid5solveEi", "/src/grid.cpp", 40)
SORT = Frame("_ZSt4sortIPiEvT_S1_", "/usr/include/c++/12/bits/stl_algo.h", 4820)
COPY = Frame("memmove", "../sysdeps/x86_64/memmove.S", 7)
SAVE, WRITE = Frame("__fields_MOD_save", "/src/fields.f90", 12), Frame("write", "/usr/lib/libc.so.6")
SORTING = Stack("native", (MAIN, SOLVE, SORT, COPY), "compute")
SAVING = Stack("native", (MAIN, SAVE, WRITE), "io")
REDUCING = Stack("native", (MAIN, SOLVE, Frame("PMPI_Allreduce", "/build/ompi/allreduce.c", 113)), "mpi")
THREADS = Who(5, "app", thread=5), Who(5, "app", thread=6)


@pytest.fixture
def job():
    """One thread sorts all along, and the other for half of its time."""
    job = Run(seconds=100).node().sampled(THREADS[0], lambda at: {SORTING: 1})
    return job.sampled(THREADS[1], lambda at: {SORTING: 0.5, SAVING: 0.5})


def test_hot_lines_are_the_users_own_with_the_library_that_they_called(job):
    summary = job.review()[0]
    assert [(each.function, each.file, each.line, each.calls, each.percent) for each in summary.hotspots] == [
        ("Grid::solve", "/src/grid.cpp", 40, "std::sort (stl_algo.h)", 75),
        ("fields::save", "/src/fields.f90", 12, "write (libc.so.6)", 25),
    ]
    assert (summary.time_split["compute"], summary.time_split["io"]) == (75, 25)
    assert "Grid::solve (grid.cpp:40) > std::sort (stl_algo.h)" in job.text()


def test_the_flame_graph_and_the_folded_stacks_name_every_frame(job):
    sorting = ("Grid::solve (grid.cpp:40)", "std::sort (stl_algo.h:4820)", "memmove (memmove.S:7)")
    assert job.review()[1].flame == {
        ("app", "compute", "main (main.cpp:9)", *sorting): 150,
        ("app", "io", "main (main.cpp:9)", "fields::save (fields.f90:12)", "write (libc.so.6)"): 50,
    }
    write_stacks(job.profiles, ["n0"], folded := io.StringIO())
    first, second = folded.getvalue().splitlines()
    assert first.startswith("app (n0);compute;main (/src/main.cpp:9);Grid::solve(int) (/src/grid.cpp:40);")
    assert first.endswith(" 150000")
    assert second.endswith(";fields::save (/src/fields.f90:12);write (/usr/lib/libc.so.6) 50000")


def test_the_latest_stacks_show_a_process_once_with_its_callers(job):
    assert latest_stacks([NodeStacks.of(job.profiles.read("n0"), "n0")], START_MS).splitlines() == [
        "app on n0 in Grid::solve (grid.cpp:40), 0 s ago",
        "    memmove (memmove.S:7)",
        "    std::sort (stl_algo.h:4820)",
        "    Grid::solve (grid.cpp:40)",
        "    main (main.cpp:9)",
    ]


def test_top_names_the_line(job, tmp_path):
    folder, writer = JobFolder(tmp_path / "7"), new_profile_writer()
    folder.create()
    block = pack_rows(writer, START_MS, {"instance": "n0"}, job.profiles.rows["n0"])
    SegmentWriter(folder.profiles, "n0", writer).append(block)
    (remark,) = News(folder).remarks(job.job, {}, START_MS)
    assert remark.startswith("Hottest: Grid::solve (grid.cpp:40), 75%")


def test_a_finding_cites_the_line():
    job = Run(seconds=600).node(1, runnable=1).gpu(lambda seconds: 95 * (seconds % 20 >= 12))
    job.sampled(THREADS[0], lambda at: {SORTING if at % 20 < 11.5 else SAVING: 1}, every=0.5)
    (found,) = [each for each in job.findings() if each.rule == "starved-gpu"]
    assert "of the idle time is in Grid::solve (grid.cpp:40)" in found.message


def test_ranks_count_once_however_many_threads_they_have():
    def stacks(rank, at):
        stuck = SAVING if rank == 2 else REDUCING
        return {SORTING: 1} if at < 1800 else {stuck._replace(still=True): 1}

    job = Run(interval=10).node(16)
    for rank in range(8):
        for thread in (1, 2):
            who = Who(100 + rank, "app", rank, mpi=True, thread=thread)
            job.sampled(who, lambda at, rank=rank: stacks(rank, at), every=60)
    summary = job.review()[0]
    assert [each.mpi_percent for each in summary.ranks] == [50, 50, 0, 50, 50, 50, 50, 50]
    assert (summary.hotspots[0].function, summary.hotspots[0].calls) == (
        "Grid::solve",
        "std::sort (stl_algo.h)",
    )
    assert (
        "7 ranks in MPI_Allreduce (grid.cpp:40); rank 2 on n0 in write (fields.f90:12)."
        in summary.findings[0].message
    )


def test_a_whole_process_is_stored_as_before_there_were_threads():
    names, _ = pack_rows(1, 1, {}, [Row(1, Who(5, "app"), SAVING, 1, 1)]).unpack()[1]
    assert json.loads(names.series[1]) == [5, "app", None, False, False]
