"""Tells from a library, a function or a wait channel what a thread is doing."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from typing import NamedTuple

from omnistat_lite.journal.profile import COMPUTE, GPU, IO, MPI, SLEEP, Frame

POLLING = "polling"  # on behalf of whoever called it
COPYING = "copying"  # likewise, but it is work

Place = tuple[str, Frame]  # a state, and where

MPI_LIBRARY = re.compile(r"lib(mpi|mpich|mpifort|mpicxx|mpiwrapper)[._-]")
GPU_LIBRARY = re.compile(r"lib(cuda|cudart|nccl|rccl|amdhip64|hsa-runtime64|hsakmt|ze_intel_gpu)[.-]")
COUNTER_LIBRARY = re.compile(r"lib(papi|likwid|pfm)")
_THREAD_LIBRARY = re.compile(r"lib(gomp|omp|iomp5|nvomp)[.-]")
_COPY_CALLS = {"process_vm_readv", "process_vm_writev"}
_WAIT_CALLS = {"sched_yield", "poll", "ppoll", "select", "epoll_wait", "epoll_pwait", "recv", "recvmsg"}
_TRANSPORT = re.compile(
    r"h?mca_|.*-fi\.so|lib(open-pal|open-rte|mca_|pmix|pmi2?\.|pals\.|ucp|uct|ucs|ucm|ucc|hcoll|sharp_coll"
    r"|fabric|psm|cxi|ibverbs|mlx5|efa|xpmem|event)"
)
_MPI_FUNCTION = re.compile(r"P?MPI[A-Z]*_|ompi_|opal_|mca_")  # where MPI is linked into the program
_SYSTEM = re.compile(r"lib(c|pthread|rt)[.-]|ld-|\[vdso\]")
_FILE_CALL = re.compile(
    r"_*(p?(read|write)v?|f(read|write|flush|open|close|sync|datasync)|open(at)?|close|[fl]?x?stat(at|x)?"
    r"|lseek|getdents|unlink|rename|mkdir|msync|sendfile|copy_file_range|IO_file_\w+)(64)?(_nocancel)?"
)
_POLL_CALL = re.compile(
    r"_*(sched_yield|p?poll|p?select|epoll_p?wait|clock_gettime|gettimeofday|time|syscall|ioctl|recv\w*"
    r"|pthread_(spin|mutex|rwlock)_\w+|errno_location|tls_get_addr|getpid)"
)
_FILE_WAIT = re.compile(
    r"(^|_)(pipe_write|io_schedule|folio_|wait_on_page|dirty_pages|nfs|rpc_|fuse|request_wait_answer"
    r"|ptlrpc|osc_|cl_|ll_|ldlm_|obd_)"
)
_PEER_WAIT = re.compile(r"poll|select|sk_wait|tcp_|wait_woken")
_OTHER_WAIT = re.compile(r"pipe_|unix_|tty_|eventfd|sleep|futex|do_wait")
_NO_FILE = re.compile(r"socket:|pipe:|anon_inode:|/dev/(?!shm/)")
_GPU_WAIT = re.compile(r"kfd_|amdgpu|dma_fence|^_?nv(?!me)|^os_|uvm_")


class Wait(NamedTuple):
    """What /proc says of a blocked thread. The last two are empty where the site hides them."""

    state: str  # the kernel's letter
    channel: str  # the kernel's function in which it sleeps
    function: str = ""  # the program's call
    opened_as: str = ""  # what the call's first argument is open on, if it is a descriptor


@functools.lru_cache(1024)
def running_state(frame: Frame, in_mpi_program: bool) -> str:
    library = os.path.basename(frame.file)
    if MPI_LIBRARY.match(library) or _MPI_FUNCTION.match(frame.function):
        return MPI
    if in_mpi_program and _TRANSPORT.match(library):
        return MPI
    if GPU_LIBRARY.match(library):
        return GPU
    if not _SYSTEM.match(library):
        return COMPUTE
    if _FILE_CALL.fullmatch(frame.function):
        return IO
    return POLLING if library == "[vdso]" or _POLL_CALL.fullmatch(frame.function) else COPYING


def blocked_state(wait: Wait, in_mpi_program: bool) -> str:
    """What a blocked thread waits for. A wait for an event, a peer or a terminal is not I/O."""
    if _GPU_WAIT.search(wait.channel):
        return GPU
    if wait.state in ("D", "I") or _FILE_WAIT.search(wait.channel):  # Lustre waits in state I
        return IO
    on_file = _FILE_CALL.fullmatch(wait.function) and not _NO_FILE.match(wait.opened_as)
    if on_file and not _OTHER_WAIT.search(wait.channel):
        return IO
    on_peer = _PEER_WAIT.search(wait.channel) or _PEER_WAIT.search(wait.function)
    return MPI if on_peer and in_mpi_program else SLEEP


def by_state(seen: Counter[Place]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (state, _), count in seen.items():
        counts[state] += count
    return counts


def does_work(seen: Counter[Place], kernel_share: float) -> bool:
    """Whether a thread's samples show more than a wait in a loop: code of its own, or copying."""
    if any(state == COMPUTE and not _is_thread_runtime(frame) for state, frame in seen):
        return True
    calls = {frame.function.lstrip("_") for _, frame in seen}
    # Between ranks on one node the kernel does the copying. Nothing else takes a polling rank there for long.
    copies_in_kernel = bool(calls & _COPY_CALLS) or (kernel_share > 0.06 and not calls & _WAIT_CALLS)
    return copies_in_kernel or by_state(seen)[COPYING] > 0.1 * sum(seen.values())


def only_spins(seen: Counter[Place], kernel_share: float) -> bool:
    """Whether a thread stayed in the waiting loop of MPI, a GPU's driver or OpenMP."""
    in_loop = any(state in (MPI, GPU) or _is_thread_runtime(frame) for state, frame in seen)
    return in_loop and not does_work(seen, kernel_share)


def yields_its_core(seen: Counter[Place]) -> bool:
    return any(frame.function.endswith("sched_yield") for _, frame in seen)


def _is_thread_runtime(frame: Frame) -> bool:
    return bool(_THREAD_LIBRARY.match(os.path.basename(frame.file)))
