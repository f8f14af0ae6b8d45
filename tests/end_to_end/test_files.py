"""Real programs' I/O: how much, in what pieces, to which files, and why it was slow."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.central import DIRECT, Central
from support.gpus import Gpu, simulate_amd, square
from support.profiles import OPEN_MPI, RUN, build, findings_of
from support.waiting import wait_for

from omnistat_lite.journal.segment import list_segments, read_segment

full = pytest.mark.full
SOURCES = {
    "tiny.c": """#include <fcntl.h>
#include <time.h>
#include <unistd.h>
int main() { int f = creat("out.dat", 0600);
  for (time_t t = time(0); time(0) - t < 9;) for (int i = 0; i < 1000; i++) write(f, "12345678", 8); }""",
    "text.f90": """real(8) :: a = 0.1; integer :: t0, t, rate
open(10, file='out.dat'); call system_clock(t0, rate); t = t0
do while (t - t0 < 9 * rate)
  do i = 1, 1000
    write(10, *) a * i, a / i
  end do; call system_clock(t)
end do; end""",
    "records.c": """#include <netcdf.h>
#include <time.h>
int main() { int f, d, v; nc_create("out.dat", NC_NETCDF4, &f); nc_def_dim(f, "t", NC_UNLIMITED, &d);
  nc_def_var(f, "x", NC_DOUBLE, 1, &d, &v); nc_enddef(f); double x = 1; size_t i = 0;
  for (time_t t = time(0); time(0) - t < 9; i++) nc_put_var1_double(f, v, &i, &x); return nc_close(f); }""",
    "matmul.f90": """real(8) :: a(400, 400), b(400, 400); integer :: t0, t, rate
call random_number(a); open(10, file='out.dat'); call system_clock(t0, rate); t = t0
do while (t - t0 < 7 * rate)
  b = matmul(a, a); write(10, *) b(1, 1); call system_clock(t)
end do; end""",
    "collective.c": """#include <mpi.h>
int main() { int rank, go = 1; long i = 0; MPI_File f; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_File_open(MPI_COMM_WORLD, "out.dat", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &f);
  for (double t = MPI_Wtime(); go; go = MPI_Wtime() - t < 9, MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD))
    for (int k = 0; k < 200; k++) MPI_File_write_at_all(f, (2 * i++ + rank) * 8, &t, 1, MPI_DOUBLE, MPI_STATUS_IGNORE);
  MPI_File_close(&f); MPI_Finalize(); }""",
    "dump.c": """#include <mpi.h>
#include <stdio.h>
int main() { int rank, go = 1; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); FILE *f = rank ? 0 : fopen("out.dat", "w");
  for (double t = MPI_Wtime(); go; go = MPI_Wtime() - t < 9, MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD))
    for (int i = 0; f && i < 100000; i++) fprintf(f, "%.15e\\n", t * i);
  MPI_Finalize(); }""",
}


def run_built(slurm, tool, name, compiler, *libraries, ranks=1):
    (tool.folder / name).write_text(SOURCES[name])
    build(tool, compiler, "-g", "-O2", "-w", name, *libraries)
    slurm.run(f"{RUN} -- {f'{OPEN_MPI} -n {ranks}' * (ranks > 1)} ./app", f"-N1 -c{ranks}")
    return tool.report()


def io_share(summary):
    """Of the time for which it had a core, since other tests run beside it."""
    split = summary["time_split"]
    return split["io"] / (100 - split["core_wait"])


def assert_names_the_file(summary, tool, line):
    file, written = summary["files"][0], (tool.folder / "out.dat").stat().st_size
    assert (file["path"], file["line"]) == (str(tool.folder / "out.dat"), line)
    assert file["written_bytes"] == pytest.approx(written, rel=0.15)
    assert summary["io"]["placed_percent"] == pytest.approx(100, abs=15)


def test_tiny_writes_are_named_with_their_file_and_line(slurm, tool):
    summary = run_built(slurm, tool, "tiny.c", "gcc")
    assert_names_the_file(summary, tool, line=5)
    calls = (tool.folder / "out.dat").stat().st_size / 8
    assert summary["totals"]["write_operations"] == pytest.approx(calls, rel=0.01)
    finding = findings_of(summary)["io-bound"]
    assert "write calls of 8 B each" in finding["message"] and "Buffer" in finding["advice"]
    assert f"{tool.folder}/out.dat" in tool("report").stdout


@full
def test_fortrans_write_is_io_and_its_matmul_is_not(slurm, tool):
    summary = run_built(slurm, tool, "text.f90", "gfortran")
    assert_names_the_file(summary, tool, line=5)
    assert io_share(summary) > 0.85
    assert "binary format" in findings_of(summary)["io-bound"]["advice"]
    assert io_share(run_built(slurm, tool, "matmul.f90", "gfortran")) < 0.1


@full
def test_netcdf_and_hdf5_are_io(slurm, tool):
    summary = run_built(slurm, tool, "records.c", "gcc", "-lnetcdf")
    assert io_share(summary) > 0.9
    assert "fewer and larger pieces" in findings_of(summary)["io-bound"]["advice"]


@pytest.mark.alone
def test_mpi_io_is_io_and_not_messages(slurm, tool):
    summary = run_built(slurm, tool, "collective.c", "mpicc.openmpi", ranks=2)
    assert list(findings_of(summary)) == ["io-bound"]
    assert summary["files"][0]["ranks"] == [0, 1]
    for rank in summary["io"]["ranks"][:2]:
        assert rank["written_bytes"] == pytest.approx((tool.folder / "out.dat").stat().st_size / 2, rel=0.15)
        assert rank["mean_write_bytes"] == pytest.approx(8, rel=0.05) and rank["io_percent"] > 75


@pytest.mark.alone
def test_ranks_that_wait_for_one_writer_are_no_stragglers(slurm, tool):
    summary = run_built(slurm, tool, "dump.c", "mpicc.openmpi", ranks=2)
    assert_names_the_file(summary, tool, line=5)
    assert list(findings_of(summary)) == ["one-writer"]
    assert "while rank 0 " in findings_of(summary)["one-writer"]["message"]


LOADS = {
    "sequential": ("--rw=write --bs=1M --ioengine=sync --direct=1", "write", None),
    "streaming": ("--rw=read --bs=4M --direct=1", "read", None),
    "random": ("--rw=randread --bs=4k --direct=1", "read", "in order"),
    "random and cached": ("--rw=randwrite --bs=1k", "write", "Buffer"),
    "synced": ("--rw=write --bs=4k --fsync=1", "write", "Sync only"),
}


@pytest.mark.alone
@pytest.mark.parametrize("load", LOADS)
def test_fio_agrees_with_our_bytes_and_calls(slurm, tool, load):
    flags, way, advice = LOADS[load]
    (tool.folder / "data").write_bytes(bytes(200 << 20))
    (tool.folder / "data").chmod(0o666)
    fio = f"fio --name=a --filename=data --time_based --runtime=8 --output-format=json {flags}"
    slurm.run(f"sync data; {RUN} -- {fio} >fio.json", "-N1 -c1")
    truth, summary = json.loads((tool.folder / "fio.json").read_text())["jobs"][0][way], tool.report()
    key = "read_bytes" if way == "read" else "written_bytes"
    assert summary["totals"][key] == pytest.approx(truth["io_bytes"], rel=0.05)
    # Starting fio takes some 200 reads of its own.
    assert summary["totals"][f"{way}_operations"] == pytest.approx(truth["total_ios"], rel=0.05, abs=250)
    assert summary["files"][0][key] == pytest.approx(truth["io_bytes"], rel=0.15)
    assert advice in findings_of(summary)["io-bound"]["advice"] if advice else not findings_of(summary)


STAGES = """import os, threading, time, omnistat_lite
def write(name, size, seconds):
    with omnistat_lite.phase(name), open(name + ' "$(x)"<b>.dat', "wb", 0) as file:
        for _ in range(20 * seconds): file.write(bytes(size)); time.sleep(0.05)
write("small", 10_000, 3); write("large", 2_000_000, 3)
"""


@full
def test_each_phase_has_its_own_calls_and_files(tool):
    tool("run", "--no-report", "--interval", "0.25", tool.python, "-c", STAGES)
    for name, size in (("small", 10_000), ("large", 2_000_000)):
        summary = tool.report("--phase", name)
        (phase,) = summary["phases"]
        assert phase["written_bytes"] / phase["write_operations"] == pytest.approx(size, rel=0.1)
        assert summary["files"][0]["path"] == f'{tool.folder}/{name} "$(x)"<b>.dat'
    assert re.search(r"I/O of each phase\n.*Mean\b", tool("report", "--html", "job.html").stdout)
    assert "<b>.dat" not in (tool.folder / "job.html").read_text()


BACKGROUND = """import os, threading, time
def save():
    with open("out", "wb", 0) as file:
        while True: file.write(b"."); os.fsync(file.fileno())
threading.Thread(target=save, daemon=True).start()
import hashlib; block, end = bytes(1 << 24), time.time() + 9
while time.time() < end: hashlib.sha512(block)
open("computed", "w").write(str(time.thread_time()))
"""


@pytest.mark.alone
def test_a_thread_that_writes_beside_one_that_computes_holds_nothing_up(slurm, tool):
    (tool.folder / "app.py").write_text(BACKGROUND)
    slurm.run(f"{RUN} -- python3 app.py", "-N1 -c2")
    summary = tool.report()
    assert summary["time_split"]["io"] > 25
    # The writer is nearly always in the kernel, and none of that is computing.
    computed = float((tool.folder / "computed").read_text())
    assert summary["time_split"]["compute"] == pytest.approx(100 * computed / (2 * 9), abs=7)
    assert "io-bound" not in findings_of(summary)


LOADER = """import glob, os, time, torch
class Images(torch.utils.data.Dataset):
    paths = glob.glob("images/*/*.jpg")
    def __len__(self): return len(self.paths)
    def __getitem__(self, place):
        with open(self.paths[place], "rb") as file: size = len(file.read()); os.posix_fadvise(file.fileno(), 0, 0, 4)
        return size
end = time.time() + 25
while time.time() < end: list(torch.utils.data.DataLoader(Images(), 500, shuffle=True, num_workers=1))
"""


@pytest.mark.alone
def test_a_starved_gpu_names_the_folder_of_its_many_small_files(slurm, tool):
    for number in range(20_000):
        (folder := tool.folder / f"images/class{number % 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(bytes(20_000))
    (tool.folder / "app.py").write_text(LOADER)
    environ = simulate_amd(tool.folder / "rocm", [Gpu(utilization=square(0, 100, 4, 0.3))])
    slurm.run(
        f"sync; {RUN} -- {Path(sys.prefix, 'frameworks/bin/python')} app.py", "-N1 -c2 --gres=gpu:1", environ
    )
    findings = findings_of(tool.report())
    assert f"its input from {tool.folder}/images/class*" in findings["starved-gpu"]["message"]
    assert "very many small files" in findings["io-bound"]["message"]


WRITER = "exec 3>private-name; for i in $(seq 20); do printf %100000s >&3; sleep 0.1; done"


def stored_bytes(tool):
    segments = [path for part in ("journal", "profiles") for path in list_segments(tool.job_folder / part)]
    return b"".join(block.opening(1 << 24) for path in segments for block in read_segment(path))


@pytest.mark.parametrize("setting", ["no-paths", pytest.param("off", marks=full)])
def test_a_setting_keeps_paths_out_of_the_folder(tool, setting):
    tool(
        "run",
        "--no-report",
        "--config",
        tool.configure(f"[omnistat.usermode]\nfiles = {setting}"),
        "bash",
        "-c",
        WRITER,
    )
    assert b"private-name" not in stored_bytes(tool)
    assert [each["path"] for each in tool.report()["files"]] == [None] * (setting != "off")


@full
def test_paths_go_to_no_server(tool, tmp_path):
    with Central(tmp_path) as central:
        urls = f"external_write_url = {central.write_url}\nexternal_read_url = {central.read_url}"
        config = tool.configure(f"[omnistat.usermode]\nexternal_victoria = true\n{urls}")
        tool("run", "--no-report", "--config", config, "bash", "-c", WRITER)
        tool("push", "--config", config)
        assert b"private-name" in stored_bytes(tool)
        job = tool.report()["job"]
        wait_for(lambda: central.samples(job["id"], job["user"]), "the samples")
        everything = DIRECT.post(f"{central.read_url}/api/v1/export", data={"match[]": '{jobid!=""}'}).text
        assert "omnistat_job_written_bytes_total" in everything and "private-name" not in everything


LATE_MOUNT = """sleep 1; mkdir late; exec 9<>/dev/fuse
mount -i -t fuse -o ro,fd=9,rootmode=40000,user_id=0,group_id=0 none late; head -c 5M /dev/zero >out; sleep 1"""


@full
@pytest.mark.root
def test_a_read_only_mount_that_comes_later_changes_what_the_figure_is_called(tool):
    (tool.folder / "app.sh").write_text(LATE_MOUNT)
    tool.shell(f"unshare --mount --propagation private {RUN} -- bash -e app.sh")
    summary = tool.report()
    assert "FUSE" in summary["nodes"][0]["uncounted_file_systems"]
    assert summary["totals"]["storage_written_bytes"] is None
    assert summary["totals"]["written_bytes"] == pytest.approx(5 << 20, rel=0.01)
    assert "does not count all that reaches FUSE" in " ".join(tool("report").stdout.split())
