"""The lines and callers of compiled programs that time themselves, as jobs of an unprivileged user."""

import json
import shutil

import pytest
from support.profiles import RUN, TIMED, build, checked_report, share_of, timed_lines

full = pytest.mark.full
SOLVER = """
#include <time.h>
static volatile double sink;
void solve(int seconds) {
    for (time_t end = time(0) + seconds; time(0) < end;) for (int i = 0; i < 3000000; i++) sink += 1;
}
"""
MAIN = """#include <stdlib.h>
#include <unistd.h>
void solve(int);
int main(int count, char **words) {
    sleep(atoi(words[1]));
    solve(4);
    return 0;
}
"""


@pytest.fixture
def sources(tool):
    (tool.folder / "solver.c").write_text(SOLVER)
    (tool.folder / "main.c").write_text(MAIN)


@pytest.mark.parametrize(
    "command",
    [
        "g++ -std=c++17 -O2 lines.cpp",
        pytest.param("gfortran -O2 lines.f90", marks=full),
        pytest.param("gfortran -O3 -no-pie lines.f90", marks=full),
        pytest.param("clang++ -std=c++17 -O2 lines.cpp", marks=full),
        pytest.param("rustc -O lines.rs", marks=full),
    ],
)
def test_each_line_of_an_optimised_program_gets_its_share(slurm, tool, command):
    *words, source = command.split()
    shutil.copy(TIMED / source, tool.folder)
    build(tool, *words, "-g", source)
    truth = timed_lines(slurm.output(slurm.run(f"{RUN} -- ./app 20", "-N1 -c1")))
    for name in ("app", source):  # the report needs neither
        (tool.folder / name).unlink()
    summary = checked_report(tool)
    own = [each for each in summary["hotspots"] if each["file"] == str(tool.folder / source)]
    assert len(truth) >= 2
    seen = {line: sum(each["percent"] for each in own if each["line"] == line) for line in truth}
    assert seen == pytest.approx(truth, abs=8)
    assert not any("-g" in note for note in summary["notes"])


def test_a_program_and_library_that_are_built_anew_keep_their_names(tool, sources):
    make = "cc -g -O1 -shared -fPIC solver.c -o libsolver.so && cc -g -O1 main.c -L. -lsolver -o app"
    tool.shell(
        f"{make}; LD_LIBRARY_PATH=. {RUN} -- sh -c './app 3 & sleep 2.5; {make} -O0; wait; rm app *.so'"
    )
    folded = tool("export", "--stacks").stdout
    assert f"compute;main ({tool.folder}/main.c:6);solve ({tool.folder}/solver.c:5) " in folded
    assert f"sleep;main ({tool.folder}/main.c:5);sleep " in folded


@full
def test_a_library_without_its_source_is_not_the_users_code(tool, sources):
    build(tool, "cc", "-g", "-O1", "-shared", "-fPIC", "solver.c", name="libsolver.so")
    build(tool, "cc", "-g", "-O1", "main.c", "-L.", "-lsolver")
    (tool.folder / "solver.c").unlink()
    tool.shell(f"LD_LIBRARY_PATH=. {RUN} -- ./app 0")
    spot = checked_report(tool)["hotspots"][0]
    assert (spot["function"], spot["line"], spot["calls"]) == ("main", 6, "solve (libsolver.so)")


def test_without_debug_data_the_report_has_functions_and_says_once_how_to_get_lines(tool, sources):
    build(tool, "cc", "-O1", "main.c", "solver.c")
    tool.shell(f"{RUN} -- ./app 0")
    spot = tool.report()["hotspots"][0]
    assert (spot["function"], spot["line"]) == ("solve", None)
    assert " ".join(tool("report").stdout.split()).count("Compile it with -g") == 1


def test_without_libdw_the_report_says_what_it_lacks_and_doctor_how_to_get_it(tool, sources):
    build(tool, "cc", "-g", "-O1", "main.c", "solver.c")
    config = tool.configure("[omnistat.usermode]\nlibdw = /nowhere/libdw.so.1\n")
    tool.shell(f"{RUN} --config {config} -- ./app 0")
    summary = checked_report(tool)
    spot = summary["hotspots"][0]
    assert (spot["function"], spot["file"]) == (None, str(tool.folder / "app"))
    assert "without functions, lines or MPI calls" in json.dumps(summary["unavailable"])
    assert not any("-g" in note for note in summary["notes"])
    assert "conda-forge elfutils" in " ".join(tool("doctor", "--config", config).stdout.split())


@full
@pytest.mark.alone  # the other tests' collectors would hold the little that this user may lock
def test_a_small_limit_of_locked_memory_still_gives_callers(tool, sources):
    build(tool, "cc", "-g", "-O1", "main.c", "solver.c")
    tool.shell(f"ulimit -l 64; {RUN} -- ./app 0")
    assert "main.c:6);solve (" in tool("export", "--stacks").stdout


IN_THE_KERNEL = """#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
static char buffer[1 << 26];
int main(void) {
    int random = open("/dev/urandom", O_RDONLY);
    for (time_t end = time(0) + 5; time(0) < end;) read(random, buffer, sizeof buffer);
    for (time_t end = time(0) + 5; time(0) < end;) {
        char *pages = mmap(0, 1 << 28, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int i = 0; i < 1 << 28; i += 4096) pages[i] = 1;
        munmap(pages, 1 << 28);
    }
}
"""


@full
def test_time_in_the_kernel_belongs_to_what_caused_it(slurm, tool):
    (tool.folder / "app.c").write_text(IN_THE_KERNEL)
    build(tool, "cc", "-w", "-g", "-O1", "app.c")
    slurm.run(f"{RUN} -- ./app", "-N1 -c1")
    summary = checked_report(tool)
    lines = {each["line"]: each["percent"] for each in summary["hotspots"] if each["line"]}
    assert share_of(summary, "read") + lines.get(8, 0) == pytest.approx(48, abs=15)
    assert lines[11] + lines.get(12, 0) == pytest.approx(52, abs=15)
    assert share_of(summary, None) < 2


@full
@pytest.mark.parametrize(("tasks", "rounds"), [(100, 1_000_000), (10, 20_000_000)])
def test_the_profile_of_a_task_farm_has_all_its_cpu_time(slurm, tool, tasks, rounds):
    farm = f"seq {tasks} | xargs -P2 -n1 awk 'BEGIN {{ for (i = 0; i < {rounds}; i++) s += sin(i) }}'"
    (tool.folder / "farm.sh").write_text(farm)
    slurm.run(f"{RUN} -- sh farm.sh", "-N1 -c2")
    assert checked_report(tool)["time_split"]["sleep"] < 10
