"""Tells from a library, a function or a wait channel what a thread is doing."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from typing import NamedTuple

from omnistat_lite.journal.profile import COMPUTE, GPU, IO, MPI, SLEEP, THREAD, Frame
from omnistat_lite.libraries import GPU_LIBRARY, MPI_LIBRARY, SYSTEM_LIBRARY, THREAD_LIBRARY, TRANSPORT

POLLING = "polling"  # on behalf of whoever called it
COPYING = "copying"  # likewise, but it is work

Place = tuple[str, Frame]  # a state, and where

_COPY_CALLS = {"process_vm_readv", "process_vm_writev"}
_WAIT_CALLS = {
    *("sched_yield", "poll", "ppoll", "select", "epoll_wait", "epoll_pwait", "recv", "recvmsg"),
    *("nanosleep", "clock_nanosleep"),
}
_MPI_FUNCTION = re.compile(r"P?MPI[A-Z]*_|ompi_|opal_|mca_")  # where MPI is linked into the program
_THREAD_FUNCTION = re.compile(
    r"blas_thread_server|exec_blas_async_wait|tMPI_|_*kmp_.*(wait|barrier)|gomp_.*wait"
)
_FILE_CALL = re.compile(
    r"_*(p?(read|write)v?|f(read|write|flush|open|close|sync|datasync)|open(at)?|close|[fl]?x?stat(at|x)?"
    r"|lseek|getdents|unlink|rename|mkdir|msync|sendfile|copy_file_range|IO_file_\w+)(64)?(_nocancel)?"
)
_POLL_CALL = re.compile(
    r"_*(sched_yield|p?poll|p?select|epoll_p?wait|clock_gettime|gettimeofday|time|syscall|ioctl|recv\w*"
    r"|pthread_(spin|mutex|rwlock|cond|barrier)_\w+|errno_location|tls_get_addr|getpid|(clock_nano|nano|u)sleep)"
)
_OTHER_SYSTEM_CALL = re.compile(
    r"mmap(64)?|munmap|mremap|madvise|mprotect|s?brk|v?fork|Fork|clone3?|execve|wait\w+|kill|getrandom|send\w*"
    r"|connect|accept4?|socket|process_vm_\w+|access|readlink|getrusage|fcntl(64)?|f?truncate(64)?|lll_lock_\w+"
)
_STAYS_IN_USER_MODE = re.compile(
    r".*time(ofday)?|pthread_\w+|errno_location|tls_get_addr|usleep|f(read|write)|IO_\w+"
)
_FILE_WAIT = re.compile(
    r"(^|_)(io_schedule|folio_|wait_on_page|dirty_pages|nfs|rpc_|fuse|request_wait_answer"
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
    if in_mpi_program and TRANSPORT.match(library):
        return MPI
    if GPU_LIBRARY.match(library):
        return GPU
    if THREAD_LIBRARY.match(library) or _THREAD_FUNCTION.match(frame.function):
        return THREAD
    if not SYSTEM_LIBRARY.match(library):
        return COMPUTE
    if _FILE_CALL.fullmatch(frame.function):
        return IO
    return POLLING if library == "[vdso]" or _POLL_CALL.fullmatch(frame.function) else COPYING


@functools.lru_cache(256)
def is_system_call(function: str) -> bool:
    """Tells whether a function of the C library does its work in the kernel."""
    known = any(each.fullmatch(function) for each in (_FILE_CALL, _POLL_CALL, _OTHER_SYSTEM_CALL))
    return known and not _STAYS_IN_USER_MODE.fullmatch(function)


def blocked_state(wait: Wait, in_mpi_program: bool) -> str:
    """What a blocked thread waits for. A wait for an event, a pipe, a peer or a terminal is not I/O."""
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
    if any(state == COMPUTE for state, _ in seen):
        return True
    calls = {frame.function.lstrip("_") for _, frame in seen}
    # Between ranks on one node the kernel does the copying. Nothing else takes a polling rank there for long.
    copies_in_kernel = bool(calls & _COPY_CALLS) or (kernel_share > 0.06 and not calls & _WAIT_CALLS)
    return copies_in_kernel or by_state(seen)[COPYING] > 0.1 * sum(seen.values())


def only_spins(seen: Counter[Place], kernel_share: float) -> bool:
    """Whether a thread stayed in the waiting loop of MPI, a GPU's driver or OpenMP."""
    in_loop = any(state in (MPI, GPU, THREAD) for state, _ in seen)
    return in_loop and not does_work(seen, kernel_share)


def yields_its_core(seen: Counter[Place]) -> bool:
    return any(frame.function.endswith("sched_yield") for _, frame in seen)
