"""The line that is picked from a failed job's output. The logs and their labels here are model-written."""

import csv
import re

import pytest
from support.logs import SAMPLES, Followed

from omnistat_lite.logs import kinds

EXPECTED = list(csv.DictReader((SAMPLES / "expected.tsv").read_text().splitlines(), delimiter="\t"))


def cause_in(folder, text, exit_code=1, ending="failed", **settings):
    return Followed(folder, **settings).write(text).cause(exit_code, ending)


def traceback(error, file="/home/ada/train.py", line=40, prefix="", function="<module>"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "{file}", line {line}, in {function}',
        "    out = model(batch)",
        '  File "/env/lib/python3.12/site-packages/torch/nn/module.py", line 1736, in _call_impl',
        "    return forward_call(*args)",
        error,
    ]
    return "".join(f"{prefix}{each}\n" for each in lines)


def steps(first, last):
    return "".join(f"step {step}/9000 loss 0.{step}\n" for step in range(first, last))


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["file"])
def test_each_sample_gets_its_line(tmp_path, row):
    # A healthy log must give no line even if its job had then been killed without a word.
    cause = cause_in(tmp_path, (SAMPLES / row["file"]).read_bytes(), int(row["exit_code"]) or 137)
    assert cause is None if row["cause"] == "-" else re.search(row["cause"], cause.text)


LINES = {
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.": "gpu-memory",
    "torch.cuda.OutOfMemoryError: HIP out of memory. Tried to allocate 448.00 MiB": "gpu-memory",
    "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes": "gpu-memory",
    "OOM when allocating tensor with shape[64,512] on /device:GPU:0 by allocator GPU_0_bfc": "gpu-memory",
    "OOM when allocating tensor with shape[64,512] on /device:CPU:0 by allocator cpu": "host-memory",
    "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB for an array": "host-memory",
    "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes": "host-memory",
    "Error: cannot allocate vector of size 12.3 Gb": "host-memory",
    "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.batch.": "host-memory",
    "RuntimeError: DataLoader worker (pid 31) is killed by signal: Bus error.": "shared-memory",
    'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space': "java-heap",
    "slurmstepd: error: *** JOB 7 ON n0 CANCELLED AT 2026-03-01T10:00:00 DUE TO PREEMPTION ***": "preempted",
    "slurmstepd: error: *** JOB 7 ON n0 CANCELLED AT 2026-03-01T10:00:00 DUE TO NODE FAILURE ***": "node-failure",
    "=>> PBS: job killed: walltime 3620 exceeded limit 3600": "time-limit",
    "/var/spool/slurmd/job7/slurm_script: line 12: gmx_mpi: command not found": "missing-program",
    "CondaError: Run 'conda init' before 'conda activate'": "conda-inactive",
    "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory": "missing-library",
    "./app: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.29' not found (required by ./app)": "missing-library",
    "cp: error writing '/tmp/a': No space left on device": "disk-full",
    "RuntimeError: [enforce fail] PytorchStreamWriter failed writing file data/3": "checkpoint-write",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered": "gpu-hardware",
    "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7f. Reason: Page not present": "gpu-error",
    "[E ProcessGroupNCCL.cpp:563] [Rank 2] Watchdog caught collective operation timeout": "collective-timeout",
    "ncclRemoteError: A call failed possibly due to a network error": "peer-lost",
    "E0301 10:00:00 api.py:869] failed (exitcode: -9) local_rank: 3 (pid: 9) of binary: python": "killed",
    "torch.distributed.DistNetworkError: The server socket has failed to listen on any address": "port-in-use",
    "MPI_ABORT was invoked on rank 5 in communicator MPI_COMM_WORLD": "mpi-abort",
    "mpirun noticed that process rank 4 with PID 0 on node n3 exited on signal 9 (Killed).": "killed",
    "There are not enough slots available in the system to satisfy the 8": "too-few-slots",
    "forrtl: severe (174): SIGSEGV, segmentation fault occurred": "segfault",
    "forrtl: severe (24): end-of-file during read, unit 10, file /run/input.dat": "fortran-input",
    "Too many LINCS warnings (1001)": "unstable-simulation",
    "ERROR: Lost atoms: original 4000 current 3987 (src/thermo.cpp:488)": "unstable-simulation",
    "|     ZBRENT: fatal error in bracketing                    |": "zbrent",
    "     convergence NOT achieved after 100 iterations: stopping": "no-convergence",
    "#1  Foam::sigFpe::sigHandler(int) at ??:?": "diverged-flow",
    "app: solver.c:88: relax: Assertion `n > 0' failed.": "assertion",
}


@pytest.mark.parametrize(("line", "kind"), LINES.items(), ids=LINES.values())
def test_each_kind_is_known_and_has_a_fix(tmp_path, line, kind):
    cause = cause_in(tmp_path, f"{steps(0, 50)}\x1b[31m{line}\x1b[0m\nsrun: Force Terminated StepId=7.0\n")
    assert (cause.kind, cause.text) == (kind, " ".join(line.split()))
    assert kinds.FIXES[kind]


VICTIMS = "".join(
    traceback(
        "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer", prefix=f"[rank{rank}]: "
    )
    for rank in (0, 1, 2)
)
LAUNCHER = (
    "W0301 10:00:00 api.py:897] Sending process 71 closing signal SIGTERM\n"
    "E0301 10:00:00 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: /env/bin/python\n"
    + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "/env/bin/torchrun", 8)
    + "Root Cause (first observed failure):\n  rank      : 0 (local_rank: 0)\nsrun: error: n0: task 0: Exited with exit code 1\n"
)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CASCADES = {
    "the victims write first": (
        VICTIMS + traceback("IndexError: list index out of range", line=77, prefix="[rank3]: ") + LAUNCHER,
        '"IndexError: list index out of range" (rank 3, train.py:77)',
    ),
    "a later command misses the file that was never made": (
        traceback("ZeroDivisionError: division by zero")
        + traceback(
            "FileNotFoundError: [Errno 2] No such file or directory: 'model.pt'", "/home/ada/plot.py"
        ),
        '"ZeroDivisionError: division by zero" (train.py:40)',
    ),
    "a chain of exceptions": (
        traceback("OSError: [Errno 28] No space left on device\nwhile saving", line=91, function="save")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + traceback("RuntimeError: [enforce fail at inline_container.cc:603] . unexpected pos 704 vs 598"),
        '"OSError: [Errno 28] No space left on device" (train.py:91)',
    ),
    "an error that the job went on after": (
        traceback(OOM) + steps(0, 40) + traceback("ValueError: bad label", line=12),
        '"ValueError: bad label" (train.py:12)',
    ),
    "an error in a loader's worker": (
        traceback("KeyError: Caught KeyError in DataLoader worker process 0.")
        + "Original "
        + traceback("KeyError: 'image'", "/home/ada/data.py", 31),
        "\"KeyError: 'image'\" (data.py:31)",
    ),
    "an error that was logged and dealt with": (
        "2026-03-01 10:00:00 ERROR no cache\n"
        + traceback("KeyError: 'cache'")
        + "loaded the data\n"
        + traceback("TimeoutError: no answer from the tracker", function="report")
        + "2026-03-01 10:00:09 INFO training\n"
        + traceback("ValueError: bad label", line=12),
        '"ValueError: bad label" (train.py:12)',
    ),
    "an error that is printed before the program leaves": (
        "Error executing job with overrides: []\n"
        + traceback("KeyError: 'lr'", function="main")
        + "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
        + LAUNCHER,
        "\"KeyError: 'lr'\" (rank 0, train.py:40)",
    ),
    "a worker's error inside the library": (
        traceback("RuntimeError: Caught RuntimeError in DataLoader worker process 0.")
        + "Original "
        + traceback("RuntimeError: unequal sizes", "/env/lib/python3.12/site-packages/torch/collate.py"),
        '"RuntimeError: unequal sizes" (train.py:40)',
    ),
    "two ranks crash before the first backtrace": (
        "Program received signal SIGSEGV: Segmentation fault\n\nBacktrace for this error:\n" * 2
        + "#3  0x564242aa118d in relax\n\tat /src/solver.f90:7\n",
        '"Program received signal SIGSEGV: Segmentation fault" (solver.f90:7)',
    ),
    "an error glued to a bar": (
        "\r 37%|███▋      | 370/1000 [12:20<21:00,  2.00s/it]" + traceback("AssertionError"),
        '"AssertionError" (train.py:40)',
    ),
    "an error at exit follows": (
        traceback("TypeError: no len()")
        + "Exception ignored in: <function Loader.__del__ at 0x7f>\n"
        + traceback("AttributeError: 'NoneType' object has no attribute 'close'"),
        '"TypeError: no len()" (train.py:40)',
    ),
    "ranks write line by line, with srun's labels": (
        "".join(
            a + b
            for a, b in zip(
                traceback("BrokenPipeError: [Errno 32] Broken pipe", line=5, prefix=" 0: ").splitlines(True),
                traceback("KeyError: 9", line=6, prefix="17: ").splitlines(True),
            )
        ),
        '"KeyError: 9" (rank 17, train.py:6)',
    ),
    "the program says why before it aborts": (
        steps(0, 9)
        + "ERROR: negative density in cell 4411\n"
        + "-" * 70
        + "\nMPI_ABORT was invoked on rank 12 in communicator MPI_COMM_WORLD\nwith errorcode 1.\n"
        + "forrtl: error (78): process killed (SIGTERM)\n" * 40,
        '"ERROR: negative density in cell 4411" (rank 12)',
    ),
    "a workflow's rule": (
        "samtools: cannot open 'a.bam'\nError in rule sort:\n    message: None\n    jobid: 3\n",
        "\"samtools: cannot open 'a.bam'\"",
    ),
    "a panic of Rust": (
        "thread 'main' panicked at src/main.rs:14:9:\nindex out of bounds: the len is 3\nnote: run with `RUST_BACKTRACE=1`\n",
        "\"thread 'main' panicked at src/main.rs:14:9: index out of bounds: the len is 3\" (main.rs:14)",
    ),
    "the second line of GROMACS": (
        "Program:     gmx mdrun, version 2022.5\n\nFatal error:\nThere is no domain decomposition for 64 ranks\n\n"
        "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD\n",
        '"Fatal error: There is no domain decomposition for 64 ranks" (rank 0)',
    ),
    "a flood of victims": (
        traceback(OOM, prefix="[rank9]: ") + VICTIMS * 3000 + LAUNCHER,
        f'"{OOM}" (rank 9, train.py:40)',
    ),
}


@pytest.mark.parametrize("name", CASCADES)
def test_the_culprit_is_picked_from_its_cascade(tmp_path, name):
    text, expected = CASCADES[name]
    assert str(cause_in(tmp_path, text)) == expected


def test_an_error_that_the_job_outlived_on_our_clock_is_no_cause(tmp_path):
    log = Followed(tmp_path).write(traceback(OOM)).each(steps(step, step + 1) for step in range(9))
    assert log.cause() is None


def test_a_job_that_others_ended_has_a_cause_only_if_a_process_had_died(tmp_path):
    limit = "slurmstepd: error: *** JOB 7 ON n0 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n"
    error, death = traceback("KeyError: 1"), "srun: error: n0: task 2: Exited with exit code 1\n"
    assert cause_in(tmp_path, error + limit, 143, "time-limit").kind == "time-limit"
    assert cause_in(tmp_path, error, 143, "cancelled") is None
    assert (
        str(cause_in(tmp_path, error + death + limit, 143, "time-limit"))
        == '"KeyError: 1" (rank 2, train.py:40)'
    )


def test_only_what_this_job_wrote_counts_and_never_our_own_warnings(tmp_path):
    ours = "omnistat-lite, 2026-03-01 10:00:00 UTC: critical, x: It said\n  No space left on device, step 5/10.\n"
    log = Followed(tmp_path, before=traceback("KeyError: 'yesterday'").encode()).write(ours)
    assert (log.cause(), log.progress()) == (None, None)


def test_a_pattern_of_the_users_own_beats_the_table(tmp_path):
    text = "*** halted: CFL number is 3.1\nMPI_ABORT was invoked on rank 1 in communicator MPI_COMM_WORLD\n"
    assert cause_in(tmp_path, text).kind == "mpi-abort"
    assert (
        str(cause_in(tmp_path, text, failure_pattern="halted:")) == '"*** halted: CFL number is 3.1" (rank 1)'
    )


SECRET = "Zk3p9QvT7xLm"


@pytest.mark.parametrize(
    "words",
    [
        f"postgresql://ada:{SECRET}@db/runs",
        f"https://host/file?X-Amz-Signature={SECRET}&part=1",
        f"{{'api_key': '{SECRET}'}}",
        f"AWS_SECRET_ACCESS_KEY={SECRET}",
        f"Authorization: Bearer {SECRET}",
        f"mysql --password {SECRET} -h db",
        f"Invalid user token hf_{SECRET}{SECRET}",
        f"wandb login 0a1b2c3d4e5f{SECRET}60718293a4b5",
        f"Command '['curl', '--token', '{SECRET}']' timed out",
        f"{'x ' * 101}token={SECRET}",
    ],
)
def test_what_looks_like_a_credential_is_masked(tmp_path, words):
    text = cause_in(tmp_path, traceback(f"RuntimeError: {words}")).text
    assert text.startswith("RuntimeError: ")
    assert SECRET[:5] not in text
