"""What reports make of threads, on jobs whose stacks are given."""

import pytest
from support.in_memory import Run

from omnistat_lite.demangling import short_name
from omnistat_lite.journal.profile import Frame, Stack, Who

MAIN, GOMP = Frame("main", "/src/app.f90", 9), Frame("GOMP_parallel", "/usr/lib/libgomp.so.1")


def stack(state, *frames, account="running"):
    return Stack("native", (MAIN, *frames), state, account=account)


RELAX = stack("compute", GOMP, Frame("relax", "/src/app.f90", 30))
REFINE = stack("compute", GOMP, Frame("refine", "/src/app.f90", 41))
SET_UP = stack("compute", Frame("set_up", "/src/app.f90", 55))
SPIN, QUEUED = stack("thread_wait", GOMP), RELAX._replace(state="core_wait", account="queued")
REDUCE = stack("mpi", Frame("solve", "/src/solver.f90", 212), Frame("MPI_Allreduce", "/usr/lib/libmpi.so.40"))


def threaded(first, others, ranks=1, threads=16, cores=lambda rank, thread: 0xFFFF, **node):
    job = Run(interval=10).node(**{"cores": 16, **node})
    for rank in range(ranks):
        for thread in range(threads):
            who = Who(
                100 + rank,
                "app",
                rank if ranks > 1 else None,
                False,
                ranks > 1,
                1 + thread,
                cores(rank, thread),
            )
            job.sampled(who, lambda at, own=others if thread else first: own, every=300)
    return job


def test_uneven_work_names_the_line_that_one_thread_has_more_of():
    summary = threaded({RELAX: 0.6, REFINE: 0.4}, {RELAX: 0.6, SPIN: 0.4}).review()[0]
    (found,) = summary.findings
    assert "The 16 threads of app waited for one another in OpenMP for 38% of their time" in found.message
    assert "The extra work is in refine (app.f90:41)." in found.message
    assert found.wasted_core_hours == pytest.approx(15 * 0.4)
    assert summary.time_split["thread_wait"] == pytest.approx(100 * 15 * 0.4 / 16)


def test_a_serial_section_is_named_although_a_parallel_line_is_hotter():
    (found,) = threaded({RELAX: 0.6, SET_UP: 0.4}, {RELAX: 0.6, SPIN: 0.4}).findings()
    assert "serial section for 40% of the run. Its hottest place is set_up (app.f90:55)." in found.message


def test_a_little_waiting_is_healthy():
    assert "healthy" in threaded({RELAX: 0.88, SPIN: 0.12}, {RELAX: 0.88, SPIN: 0.12}).text()


def test_threads_that_wait_for_cores_are_not_told_to_balance_their_work():
    both = {RELAX: 0.3, QUEUED: 0.22, SPIN: 0.48}
    assert threaded(both, both, cores=lambda *_: 0xFFFF, waits=0.45).rules() == ["cpu-contention"]
    text = threaded(both, both, waits=0.1).text()
    assert "its threads also waited for cores" in text
    assert "healthy" not in text


def test_threads_that_wait_while_their_rank_is_in_mpi_are_that_rules_matter():
    job = threaded({RELAX: 0.59, REDUCE: 0.41}, {RELAX: 0.59, SPIN: 0.41}, ranks=4, threads=4)
    (found,) = job.findings()
    assert found.rule == "mpi-wait"
    assert "41% of all the ranks' time is in MPI_Allreduce, from solver.f90:212." in found.message
    summary = job.review()[0].to_json()
    assert summary["mpi_calls"] == [
        {"function": "MPI_Allreduce", "file": "/src/solver.f90", "line": 212, "percent": pytest.approx(41)}
    ]
    assert list(summary["efficiency"].values()) == pytest.approx([59, 100, 59])
    assert {(each["threads"], each["cores"]) for each in summary["ranks"]} == {(4, 16)}


def test_ranks_that_are_each_bound_to_one_core_with_all_their_threads():
    both = {RELAX: 0.25, QUEUED: 0.75}
    job = threaded(both, both, ranks=4, threads=4, cores=lambda rank, thread: 1 << rank, waits=0.75)
    job.reader.series = Run(interval=10).node(4, waits=0.75).reader.series
    (found,) = job.findings()
    assert (found.rule, "16 threads bound to 4 of 16 cores" in found.message) == ("bad-binding", True)


def test_the_python_stacks_of_a_process_stand_for_the_time_that_the_kernel_counted():
    job = Run(seconds=100).node()
    for pid, (function, cores) in enumerate({"light": 1, "heavy": 3}.items(), 1):
        job.sampled(
            Who(pid, "app.py", thread=pid),
            lambda at, f=function: {Stack("python", (Frame(f, "a.py", 1),)): 1},
        )
        for thread in range(cores):
            job.sampled(Who(pid, "app.py", thread=10 * pid + thread), lambda at: {SET_UP: 1})
    assert [(each.function, each.percent) for each in job.review()[0].hotspots] == [
        ("heavy", 75),
        ("light", 25),
    ]


def test_a_hot_call_of_any_package_is_divided_where_its_time_branches():
    def python(*names):
        inner = (Frame(name, "/env/site-packages/fit.py", 3) for name in names)
        return Stack("python", (Frame("<module>", "/home/ada/app.py", 7), *inner))

    shares = {
        python("fit", "loop", "split"): 0.5,
        python("fit", "loop", "score", "sum"): 0.4,
        python("fit", "check"): 0.1,
    }
    (spot,) = Run(seconds=100).node().sampled(Who(5, "app.py"), lambda at: shares).review()[0].hotspots
    assert [(each.name, round(each.percent)) for each in spot.parts] == [
        ("split (fit.py)", 50),
        ("score (fit.py)", 40),
        ("check (fit.py)", 10),
    ]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("relax._omp_fn.0", "relax"),
        ("_ZN4Grid5solveEi.constprop.0.isra.0", "Grid::solve"),
        ("__fields_MOD_save._omp_fn.2", "fields::save"),
        ("_ZN5lines4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "lines::main::{{closure}}"),
    ],
)
def test_a_function_is_named_as_in_its_source(symbol, name):
    assert short_name(symbol) == name
