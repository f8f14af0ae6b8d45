"""The table of what jobs print when they fail, and the fix for each kind of failure."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Role(enum.Enum):
    """What a line says about a failure."""

    SPECIFIC = "it names the cause, and explains a symptom that came before it"
    GENERAL = "it names the cause"
    SYMPTOM = "a process failed, but a specific line may say why"
    SCHEDULER = "the scheduler ended the job"
    DEATH = "a launcher tells that one of its processes has died"
    VICTIM = "it only follows from another's failure"


CAUSES = (Role.SPECIFIC, Role.GENERAL, Role.SYMPTOM)


class Row(NamedTuple):
    """One form of message. `continued` means that its text goes on in the next line."""

    kind: str
    role: Role
    pattern: str
    continued: bool = False


GPU_MEMORY, HOST_MEMORY, SHARED_MEMORY, JAVA_HEAP = "gpu-memory", "host-memory", "shared-memory", "java-heap"
DISK_FULL, QUOTA, CHECKPOINT, GPU_ASSERTION = "disk-full", "disk-quota", "checkpoint-write", "gpu-assertion"
PYTHON, ERROR, CUSTOM, KILLED, SEGFAULT = "python-exception", "error", "custom", "killed", "segfault"
SET_UP = ("unknown-module", "conda-inactive")  # a script runs on after these, and fails later
VAGUE = (PYTHON, ERROR, CUSTOM, "exception", "fortran-error", "assertion")  # only their lines tell them apart
CRASHES = (KILLED, SEGFAULT, "bus-error", "arithmetic", "abort", "illegal-instruction")  # they give no reason
MISSING = ("missing-library", "missing-program", "missing-python-module")

FIXES = {
    "time-limit": "Ask for more time, or write checkpoints.",
    "preempted": "The program is not at fault. Run it again, from a checkpoint if it has one.",
    "node-failure": "The program is not at fault. Run it again, and tell your site which node failed.",
    HOST_MEMORY: "That is the node's memory. Ask for more of it, or run fewer ranks or workers on each node.",
    GPU_MEMORY: "That is the GPU's memory, so asking for more of the node's will not help. Use a smaller"
    " batch or"
    " input, activation checkpoints or sharding, and run one process on each GPU.",
    SHARED_MEMORY: "That is the shared memory in /dev/shm. Use fewer loader workers or less prefetching,"
    " or give"
    " the container more of it.",
    JAVA_HEAP: "That is Java's own limit. Raise -Xmx, and keep it below the memory that the job asks for.",
    DISK_FULL: "Free some space. If it is the node's temporary folder, point TMPDIR at scratch storage.",
    QUOTA: "The quota may be on bytes or on files. Free some, or move caches and output to scratch storage.",
    CHECKPOINT: "Check the free space and your quota, and do not resume from the file that was being"
    " written.",
    "unknown-module": "Find the module's name and what it needs with 'module spider'. Put 'set -e' in the"
    " script.",
    "conda-inactive": "Source conda's etc/profile.d/conda.sh in the script, before 'conda activate'.",
    "missing-library": "Load the modules that the program was built with, and check it with ldd inside a"
    " job.",
    "missing-program": "Load its module or give its full path, and check that it is executable.",
    "missing-python-module": "Activate the right environment in the job's script, or install the package"
    " there.",
    "missing-file": "Check the path and its permissions, and that every node can see it.",
    "illegal-instruction": "Build the program for these nodes' CPUs, without -march=native, or ask for"
    " newer ones.",
    GPU_ASSERTION: "A label or an index is probably out of range. CUDA_LAUNCH_BLOCKING=1 gives the true"
    " line.",
    "gpu-hardware": "The GPU is faulty. Avoid that node, and tell your site.",
    "gpu-error": "Find the kernel with CUDA_LAUNCH_BLOCKING=1 or AMD_SERIALIZE_KERNEL=3, and check that the"
    " libraries' versions fit the driver.",
    "port-in-use": "Another run on that node has the port. Derive yours from the job's id.",
    "too-few-slots": "Start no more ranks than the job asked for.",
    "collective-timeout": "Another rank died, skipped the collective, or was still saving. Look at the"
    " rank that did"
    " not print this.",
    "peer-lost": "Another process failed first. If none says why, run again, and tell your site if it"
    " recurs.",
    "mpi-abort": "The program gave up. Read what that rank printed just before, or in its own log.",
    "mpi-error": "Check the arguments of that call, and that the program runs with the MPI that it was"
    " built with.",
    KILLED: "That is most often for lack of memory. Ask for more, or use less.",
    SEGFAULT: "Look for an index out of bounds, and check that ulimit -s and OMP_STACKSIZE are large enough.",
    "bus-error": "Check the free space in /dev/shm, and that nothing replaced the program while it ran.",
    "arithmetic": "Look for a division by zero, or a solution that has diverged.",
    "abort": "The program stopped itself. Run it under a debugger to see where.",
    "assertion": "Find out why that condition does not hold for this input.",
    "fortran-input": "Check that the file is there, is complete, and has the expected form.",
    "fortran-error": "Mend that line, or the input that it reads.",
    "unstable-simulation": "The system blew up. Minimise and equilibrate it, check the input, and shorten"
    " the step.",
    "zbrent": "Go on from CONTCAR with a tighter EDIFF, or with IBRION = 1.",
    "diagonalisation": "Try -ndiag 1 or diagonalization = 'cg', and check the structure.",
    "no-convergence": "Lower mixing_beta, or try local-TF mixing.",
    "diverged-flow": "The solution has diverged. Shorten the step, and check the mesh and the boundaries.",
    PYTHON: "Mend that line, or the data that reaches it.",
    "exception": "Mend the cause of that exception, or catch it.",
    ERROR: "Read the job's output around that line.",
    CUSTOM: "Read the job's output around that line.",
}

HARMLESS = (
    r"\b(WARN(ING)?|INFO|DEBUG)\b|[a-z]Warning:|\b[Ww]arning\b ?[:(]|(^|: )[WI](\d{4} | tensorflow| external)"
    r"|Unable to register cu|not a failure|are signalling|initializing an OpenFabrics|exception trapping"
    r"|\b(?i:retrying|will retry|trying (again|to restart)|falling back|ignoring|ignored|skipping)\b"
)
# The error before one of these was dealt with.
HANDLED = r"(?i)\b(retrying|will retry|trying (again|to restart)|falling back|reducing (the )?batch)"

_S, _G, _Y, _D, _V = Role.SPECIFIC, Role.GENERAL, Role.SYMPTOM, Role.DEATH, Role.VICTIM
_BY_SHELL = (
    r"(?:: line \d+: +\d+ |\btasks? [\d,-]+: |^|Signal: |on signal \d+ \(|SIGNAL: \d+ \(|EXIT STRING: )"
)
# The first row that fits a line counts.
TABLE = (
    Row(
        "time-limit",
        Role.SCHEDULER,
        r"DUE TO TIME LIMIT|PBS: job killed: walltime|job\.exception.*type=timeout",
    ),
    Row("preempted", Role.SCHEDULER, r"DUE TO PREEMPTION"),
    Row("node-failure", Role.SCHEDULER, r"DUE TO NODE FAILURE|[Nn]ode failure on"),
    Row(
        GPU_MEMORY,
        _S,
        r"(CUDA|HIP|XPU)( error:| failure \d+ ')? ?out of memory|RESOURCE_EXHAUSTED: Out of memory",
    ),
    Row(
        GPU_MEMORY,
        _S,
        r"(cuda|hip)Error(MemoryAllocation|OutOfMemory)|CUDA_ERROR_OUT_OF_MEMORY|STATUS_ALLOC_FAILED",
    ),
    Row(
        GPU_MEMORY,
        _S,
        r"OOM when allocating tensor(?!.*allocator (mkl)?cpu)|cupy\.cuda\.memory\.OutOfMemoryError",
    ),
    Row(
        SHARED_MEMORY,
        _S,
        r"killed by signal: Bus error|(insufficient|out of) shared memory|(/torch_\w+>|/dev/shm).*No space",
    ),
    Row(JAVA_HEAP, _S, r"OutOfMemoryError: (Java heap space|GC overhead limit exceeded)"),
    Row(
        HOST_MEMORY,
        _S,
        r"Detected \d+ oom[_-]kill|: Out Of Memory|Exceeded (job|step) memory limit|job killed: v?mem",
    ),
    Row(
        HOST_MEMORY,
        _S,
        r"std::bad_alloc|MemoryError\b|[Cc]an(not|'t) allocate (vector|memory)|OOM when allocating",
    ),
    Row(
        HOST_MEMORY,
        _S,
        r"insufficient virtual memory|Allocation would exceed memory|memory allocation of \d+ bytes failed",
    ),
    Row(QUOTA, _S, r"[Dd]isk quota exceeded"),
    Row(DISK_FULL, _S, r"No space left on device"),
    Row(
        "unknown-module",
        _S,
        r"module\(s\) (are unknown|or extension\(s\) exist but)|Unable to locate a modulefile",
    ),
    Row(
        "conda-inactive",
        _S,
        r"Run 'conda init' before|not been properly configured to use 'conda activate'"
        r"|conda: command not found",
    ),
    Row(
        "missing-library",
        _G,
        r"error while loading shared libraries|symbol lookup error|version `\w+_[\d.]+' not found",
    ),
    Row("missing-library", _G, r"(Import|OS)Error: .*(cannot open shared object|undefined symbol)"),
    Row("missing-python-module", _G, r"ModuleNotFoundError: |: No module named "),
    Row(
        "missing-program",
        _Y,
        r"execve\(\): |: command not found|sh: \d+: \S+: not found|: line \d+: \S+: (Permission denied"
        r"|No such file)",
    ),
    Row(
        "missing-program",
        _Y,
        r"bad interpreter|was unable to (find|launch) the specified|execvp error on file",
    ),
    Row(GPU_ASSERTION, _S, r"block: \[.*Assertion .* failed"),
    Row("gpu-hardware", _S, r"uncorrectable (ECC|NVLink) error|GPU has fallen off the bus"),
    Row(GPU_ASSERTION, _Y, r"device-side assert triggered"),
    Row("gpu-error", _G, r"Memory access fault by GPU"),
    Row("port-in-use", _S, r"server socket has failed to listen|Address already in use|EADDRINUSE"),
    Row("too-few-slots", _S, r"not enough slots available|More processors requested than permitted"),
    Row(
        "unstable-simulation",
        _S,
        r"Too many LINCS warnings|Lost atoms: original|Out of range atoms|Bond atoms .*missing",
    ),
    Row("unstable-simulation", _S, r"Non-numeric (atom coords|pressure)|can not be settled\.$"),
    Row("zbrent", _S, r"ZBRENT: fatal error"),
    Row("diagonalisation", _S, r"Error in routine +[cr]diaghg", continued=True),
    Row("no-convergence", _G, r"convergence NOT achieved after"),
    Row("diverged-flow", _S, r"Foam::sigFpe::sigHandler"),
    Row(
        "collective-timeout",
        _V,
        r"caught collective operation timeout|Timed out waiting \d+ms for|[Ww]ait timeout after",
    ),
    Row(
        "peer-lost",
        _V,
        r"ncclRemoteError|Connection (closed|reset) by (remote )?peer|OFI poll failed|Other MPI error",
    ),
    Row(
        "peer-lost",
        _V,
        r"BrokenPipeError|Broken pipe|forrtl: error \((78|69)\)|Dist(Network|Backend|Store)Error"
        r"|recvValue failed",
    ),
    Row(
        "",
        _V,
        r"ChildFailedError|SignalException|KeyboardInterrupt|CalledProcessError|Caught \w+ in (DataLoader"
        r"|replica|pin)",
    ),
    Row(
        "",
        _V,
        r"queue\.Empty|RemoteTraceback|ProcessRaisedException|ExceptionGroup|closing signal|CANCELLED AT"
        r"|srun: (Job step|Terminating|Force)",
    ),
    Row(
        "",
        _V,
        r"tasks? [\d,-]+: Terminated|^Error termination|^Execution halted|taking the entire process down"
        r"|^make.*\*\*\*",
    ),
    Row("", _V, r"ORTE_ERROR_LOG|PMIX ERROR|MPI_ABORT causes"),
    Row("mpi-abort", _D, r"MPI_ABORT was invoked|application called MPI_Abort"),
    Row(
        KILLED,
        _D,
        r"failed \(exitcode: -9\)|KILLED BY SIGNAL: 9|EXIT STRING: Killed|on signal 9 \("
        r"|killed by signal: Killed",
    ),
    Row(KILLED, _D, rf"{_BY_SHELL}Killed\b|died with <Signals.SIGKILL"),
    Row("peer-lost", _D, r"BrokenProcessPool|DataLoader worker \(pid.*exited unexpectedly"),
    Row(
        SEGFAULT,
        _Y,
        rf"{_BY_SHELL}Segmentation fault|severe \(174\)|received signal SIGSEGV|Fatal Python error: Segm",
    ),
    Row(
        SEGFAULT,
        _Y,
        r"Caught signal 11|\*\*\* caught segfault|failed \(exitcode: -11\)|signal: Segmentation fault",
    ),
    Row(
        "illegal-instruction",
        _G,
        rf"{_BY_SHELL}Illegal instruction|severe \(168\)|signal SIGILL|Caught signal 4\b",
    ),
    Row("bus-error", _Y, rf"{_BY_SHELL}Bus error|signal SIGBUS|Caught signal 7\b"),
    Row("arithmetic", _Y, rf"{_BY_SHELL}Floating.point exception|signal SIGFPE|forrtl: error \((65|72|73)\)"),
    Row(ERROR, _D, r"^Error in rule \w+:$|^ERROR ~ Error executing process"),
    Row("abort", _D, rf"{_BY_SHELL}Aborted\b|failed \(exitcode: -6\)"),
    Row(
        "",
        _D,
        r"tasks? [\d,-]+: Exited with exit code|failed \(exitcode: \d+\)|BAD TERMINATION"
        r"|Primary job +terminated",
    ),
    Row(
        "abort",
        _Y,
        r"double free or corruption|(free|malloc|realloc)\(\): (invalid|corrupted)|stack smashing detected",
    ),
    Row(CHECKPOINT, _Y, r"PytorchStreamWriter failed|unexpected pos \d+ vs"),
    Row("gpu-error", _Y, r"(CUDA|HIP|cuDNN|NCCL) error\b|nccl(UnhandledCuda|System|Internal)Error"),
    Row(
        "fortran-input",
        _G,
        r"Fortran runtime error: (End of file|Cannot open file|Bad \w+)|forrtl: severe \((24|29|59|64)\)",
    ),
    Row(
        "fortran-error",
        _G,
        r"Fortran runtime error: |forrtl: severe |^ERROR STOP|^Error allocating \d+ bytes",
    ),
    Row("mpi-error", _G, r"Fatal error in (P?MPI|internal)_\w+: (Invalid|Message truncated)|\*\*\* MPI_ERR_"),
    Row("assertion", _G, r":\d+: .*Assertion .* failed"),
    Row("exception", _G, r"terminate called after throwing|thread '.*panicked at", continued=True),
    Row("exception", _G, r'Exception in thread "main" '),
    Row("missing-file", _Y, r"(FileNotFound|Permission|NotADirectory)Error: "),
    Row(ERROR, _G, r"Error in routine|^Fatal error:$|FOAM FATAL (IO )?ERROR|^Error in .*:$", continued=True),
    Row(ERROR, _G, r"^ERROR( on proc \d+)?: .*\(\S+:\d+\)$|^Error in \S+\(.* : |^ERROR: LoadError"),
)
# A program's own words count only close to its end.
ERROR_WORD = (
    r"(?:^|[\]:|*-] *|^\S+ \S+ )(?:ERROR|Error|error|FATAL|Fatal|fatal"
    r"|CRITICAL)(?: [Ee][Rr]+[Oo][Rr])?(?:[:!\]]| -| in | [A-Z])|^ *ERROR\b"
)
COMPLAINT = (
    r"(?i)\b(?:cannot|can't|could ?n[o']t|unable to|failed to|not found|no such file|permission denied"
    r"|invalid|illegal"
    r"|unknown|missing|mismatch|negative|diverged|aborting|giving up|must be|too (?:many|few|large|small))\b"
)
