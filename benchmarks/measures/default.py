"""The whole cost with default settings, once a job has settled, beside Omnistat's at the same time."""

import contextlib
import subprocess
import time
from pathlib import Path

from benchmarks.meters import cpu_seconds, pss_mib
from benchmarks.table import amount, bounded, compared
from omnistat_lite.process import read_stat

# The programs rest much of the time, so that all fit on a small machine. Stacks cost the same share anyway.
_TRAINING = """
import multiprocessing, os, time, numpy
def load(number):
    with open(f"shard-{number % 50}", "rb") as file:
        return numpy.sort(numpy.frombuffer(file.read(), "f4"))[:10_000].reshape(100, 100)
for number in range(50):
    numpy.random.rand(100_000).astype("f4").tofile(f"shard-{number}")
with multiprocessing.Pool(4) as workers:
    step = 0
    while os.path.exists("running"):
        for batch in workers.imap(load, range(step, step + 8)):
            step, loss = step + 1, sum((batch @ batch).mean() for _ in range(100))
            time.sleep(0.05)
        print(f"step {step}/1000000 loss={loss:.4f}", flush=True)
"""
_HYBRID = """
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    int level, rank, going = 1;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long step = 1; going; step++) {
        double sum = 0;
#pragma omp parallel for reduction(+ : sum) num_threads(2)
        for (int i = 1; i < 2000000; i++) sum += 1.0 / i;
        going = !access("running", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &going, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
        if (rank == 0 && step % 20 == 0) printf("step %ld/1000000 %g\\n", step, sum), fflush(stdout);
        usleep(50000);
    }
    return MPI_Finalize();
}
"""
_THREADS = """
#include <unistd.h>
int main(void) {
#pragma omp parallel num_threads(256)
    while (!access("running", F_OK)) {
        for (volatile int i = 0; i < 100000; i++) {}
        usleep(500000);
    }
}
"""
_BUILD = "mpicc.mpich -O2 -g -fopenmp -x c input -o app && OMP_WAIT_POLICY=passive "
_PROGRAMS = {  # its GPUs, the text of its file, and its command
    "a Python training loop with 4 workers": (4, _TRAINING, "OPENBLAS_NUM_THREADS=1 python3 input"),
    "2 MPI ranks with OpenMP": (4, _HYBRID, f"{_BUILD}mpiexec.mpich -launcher fork -n 2 ./app"),
    "256 threads and 8 GPUs": (8, _THREADS, f"{_BUILD}./app"),
}
_ORDINARY = ("omnistat-node", "omnistat-gpu", "py-spy", "omnistat-unwind")
_FIRST = (*_ORDINARY, "omnistat-run", "omnistat-watch", "omnistat-judge", "victoria-metric")


def _groups(tool):
    """The processes of an ordinary node, and of the first."""
    named = tool.processes()
    return [[pid for pid, name in named.items() if name in names] for names in (_ORDINARY, _FIRST)]


def _spent(pids):
    """Their CPU time, with that of the helpers that they have reaped. `run` reaps the job's own orphans."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, AttributeError):  # a helper has just ended
            stat = read_stat(pid)
            total += cpu_seconds([pid]) + stat.children_cpu_seconds * (stat.name != "omnistat-run")
    return total


@contextlib.contextmanager
def _running(bench, gpus, text, command):
    tool = bench.tool(gpus=gpus)
    (tool.folder / "input").write_text(text)
    (tool.folder / "running").touch()
    words = [tool.program, "run", "--no-report", "--", "sh", "-c", command]
    with (tool.folder / "job.out").open("w") as log:
        run = subprocess.Popen(words, cwd=tool.folder, env=tool.environ, stdout=log, stderr=log)
    yield tool
    (tool.folder / "running").unlink()
    assert run.wait(120) == 0, Path(log.name).read_text()[-2000:]
    assert tool.report()["hotspots"], "no stack was sampled"


def measure(bench):
    """All run side by side, since the figures are CPU times."""
    # Judging begins after 10 minutes and recurs every 4, so these 8 minutes have their due of it.
    skipped, seconds = bench.size((380, 480), (8, 4))
    with contextlib.ExitStack() as stack:
        peers, began = {}, time.monotonic()
        ours = {name: stack.enter_context(_running(bench, *each)) for name, each in _PROGRAMS.items()}
        for gpus in (4, 8) if bench.options.omnistat else ():
            peers[gpus] = peer = bench.omnistat(gpus)
            if gpus == 4:  # one server is enough, since it only idles
                stack.enter_context(peer.serving())
            stack.enter_context(peer.collecting(1, port=8000 + gpus))

        def totals():
            found = {name: list(map(_spent, _groups(tool))) for name, tool in ours.items()}
            for gpus, peer in peers.items():
                own, server = cpu_seconds(peer.ordinary_node()), cpu_seconds(peers[4].first_node()[1:])
                found[gpus] = [own, own + server]
            return found

        time.sleep(max(began + skipped - time.monotonic(), 0))
        start, before = time.monotonic(), totals()
        memory = {name: [[], []] for name in ours}
        while time.monotonic() < start + seconds:
            time.sleep(0.25)
            for name, tool in ours.items():
                for sizes, pids in zip(memory[name], _groups(tool)):
                    sizes.append(pss_mib(pids, "Pss_Anon"))
        after, seconds = totals(), time.monotonic() - start
    rates = {key: [1000 * (z - a) / seconds for a, z in zip(before[key], after[key])] for key in after}
    for name, (gpus, *_) in _PROGRAMS.items():
        theirs = rates.get(gpus, (None, None))
        yield compared(f"CPU a second by default, for {name}", "ms", rates[name][0], theirs[0], "3/10")
        yield compared("The same on the first node", "ms", rates[name][1], theirs[1])
        for sizes, node, most in zip(memory[name], ("an ordinary node", "the first node"), (40, 65)):
            usual = f"usually {amount(sorted(sizes)[len(sizes) // 2], 'MiB')}"
            yield bounded(f"Its peak anonymous memory on {node}", "MiB", max(sizes), most, usual)
    yield (
        "The default cost includes py-spy, the unwinder, open files, the job's output and the rounds of "
        "judging. What the kernel spends on copying stacks is the job's own time, and shows in the slowdown."
    )
