"""The parts of the stack sampler, each against a truth of its own."""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time

import pytest

from omnistat_lite.journal.profile import Frame
from omnistat_lite.profiling import access, perf, states
from omnistat_lite.profiling.code_map import CodeFiles
from omnistat_lite.profiling.naming import Batch, Namer
from omnistat_lite.profiling.python import Burst, find_py_spy
from omnistat_lite.sources.usage.naming import rank_in, script_in


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python3 /home/ada/train.py --token secret", "train.py"),
        ("/env/bin/python3.12 -u -X dev -Wignore train.py", "train.py"),
        ("python -um torch.distributed.run train.py", "torch.distributed.run"),
        ("python -c print(secret)", None),
        ("python -ucprint(secret)", None),
        ("python - secret", None),
        ("pythia secret", None),
        ("python TOKEN=secret train.py", None),
        ("python secret", None),
        ("python -m TOKEN=secret", None),
        ("python /bin/sh", "sh"),
    ],
)
def test_a_script_is_named_and_no_argument_is(command, script):
    assert script_in(command.encode().split()) == script


@pytest.mark.parametrize(
    ("environ", "rank"),
    [
        ("SLURM_PROCID=0", None),  # the batch script
        ("SLURM_STEP_ID=0 SLURM_PROCID=3", 3),
        ("SLURM_STEP_ID=0 SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=17", 17),
        ("PMI_RANK=1 RANK=9 LOCAL_RANK=1", 9),
        ("RANK=9 MY_PMI_RANK=2", None),
    ],
)
def test_the_innermost_launcher_gives_the_rank(environ, rank):
    assert rank_in(environ.encode().split())[0] == rank


@pytest.mark.parametrize("name", ["write", "sched_yield", "qsort"])
def test_an_address_gets_the_name_that_the_linker_knows_it_by(name):
    batch, address = Batch(), ctypes.cast(getattr(ctypes.CDLL("libc.so.6"), name), ctypes.c_void_p).value
    batch.add_address(code := CodeFiles().map_of(os.getpid()), address + 2)
    for pause in Namer(None, {}).name(batch, 1):
        time.sleep(pause)
    frame = batch.site_at(code, address + 2).symbol
    assert (frame.function, os.path.basename(frame.file)[:4]) == (name, "libc")


@pytest.mark.parametrize(
    ("function", "library", "state"),
    [
        ("", "/opt/cray/libmpi_gnu_123.so.12", "mpi"),
        ("ofi_cq_progress", "/lib/libfabric.so.1", "mpi"),
        ("MPIDI_progress_test", "/home/ada/static_app", "mpi"),
        ("", "/opt/hcoll/lib/hcoll/hmca_bcol_ucx_p2p.so", "mpi"),
        ("", "/opt/sharp/lib/libsharp_coll.so.5", "mpi"),
        ("", "/opt/cray/pe/lib64/libpmi2.so.0", "mpi"),
        ("", "/opt/cray/pals/lib/libpals.so.0", "mpi"),
        ("mpi_setup", "/home/ada/app", "compute"),
        ("", "/lib/libcuda.so.550.1", "gpu_wait"),
        ("", "/lib/libgomp.so.1", "thread_wait"),
        ("", "/env/site-packages/torch/lib/libgomp-a34b3233.so.1", "thread_wait"),
        ("", "/opt/intel/libiomp5.so", "thread_wait"),
        ("", "/lib/libmpfr.so.6", "compute"),
        ("pwrite64", "/lib/libc.so.6", "io"),
        ("write", "/home/ada/app", "compute"),
    ],
)
def test_a_function_tells_what_a_thread_does(function, library, state):
    assert states.running_state(Frame(function, library), True) == state


@pytest.mark.parametrize(
    ("wait", "state"),
    [
        (states.Wait("S", "do_epoll_wait"), "sleep"),
        (states.Wait("S", "poll_schedule_timeout.constprop.0", "poll"), "sleep"),
        (states.Wait("S", "wait_woken", "read", "socket:[71]"), "sleep"),
        (states.Wait("S", "wait_woken", "read", "/dev/pts/3"), "sleep"),
        (states.Wait("S", "wait_woken"), "sleep"),
        (states.Wait("S", "pipe_read", "read", "/home/ada/fifo"), "sleep"),
        (states.Wait("S", "anon_pipe_write", "write", "pipe:[72]"), "sleep"),
        (states.Wait("D", "nvme_poll"), "io"),
        # These are Lustre's.
        (states.Wait("I", "wait_woken"), "io"),
        (states.Wait("S", "wait_woken", "read", "/lustre/ada/mesh"), "io"),
        (states.Wait("S", "wait_woken", "open64"), "io"),
        (states.Wait("S", "ldlm_completion_ast"), "io"),
        (states.Wait("S", "obd_get_mod_rpc_slot"), "io"),
        (states.Wait("S", "ll_file_read_iter"), "io"),
    ],
)
def test_the_kernels_account_of_a_wait_tells_storage_from_other_waits(wait, state):
    assert states.blocked_state(wait, in_mpi_program=False) == state


def test_two_counters_run_together():
    """No test machine has hardware counters, so two of the kernel's clocks stand in for them."""
    for _ in range(10):  # each is brief, so that some pass without a context switch
        pair, began = perf.CounterPair(threading.get_native_id(), (1, 1), perf.CPU_CLOCK), time.thread_time()
        while (seconds := time.thread_time() - began) < 0.02:
            sum(range(10_000))
        assert pair.finish() == pytest.approx([1e9 * seconds] * 2, rel=0.3)


@pytest.mark.parametrize(
    ("scope", "capabilities", "refused"),
    [(0, 0, False), (1, 0, True), (1, 1 << 19, False), (3, 1 << 19, True)],
)
def test_yama_is_obeyed(tmp_path, scope, capabilities, refused):
    for name, text in (
        ("sys/kernel/yama/ptrace_scope", scope),
        ("self/status", f"CapEff:\t{capabilities:016x}"),
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (f"ptrace_scope is {scope}" in (access.why_no_python(tmp_path) or "")) == refused


SECRET = """
import time
def crunch():
    password = "hunter2"
    print(flush=True)
    while True: time.sleep(1)
crunch()
"""


def test_a_python_stack_has_no_values(tmp_path):
    (tmp_path / "a b.py").write_text(SECRET)
    with subprocess.Popen([sys.executable, tmp_path / "a b.py"], stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            burst = Burst(find_py_spy(), program.pid, 20, 0)
            while not burst.has_ended():
                time.sleep(0.05)
        finally:
            program.kill()
    (stacks,) = burst.take().values()
    assert stacks[-1][-1] == ("crunch", str(tmp_path / "a b.py"), 6)
    assert "hunter2" not in json.dumps(stacks)
