"""The child's main function.

Its arguments are the descriptor of the spool, the CPU time that it may spend on new names, and where libdw
may be. It reads one request from its input, and writes its answers.
"""

from __future__ import annotations

import contextlib
import ctypes
import marshal
import mmap
import os
import resource
import sys
import time
from collections.abc import Iterator

from omnistat_lite.profiling.unwinding import NO_LIBRARY, SLOT_BITS, Answer, Request, libdw
from omnistat_lite.profiling.unwinding.names import FileNames
from omnistat_lite.profiling.unwinding.session import Session

_LIMITS = {resource.RLIMIT_DATA: 128 << 20, resource.RLIMIT_CPU: 2, resource.RLIMIT_CORE: 0}


def main() -> None:
    for kind, most in _LIMITS.items():
        with contextlib.suppress(ValueError):  # the job's own limit is lower
            resource.setrlimit(kind, (most, most))
    for path, words in (("/proc/self/comm", "omnistat-unwind"), ("/proc/self/oom_score_adj", "1000")):
        with contextlib.suppress(OSError), open(path, "w") as file:
            file.write(words)
    spool, seconds, *libraries = sys.argv[1:]
    for path in libraries:
        with contextlib.suppress(OSError, AttributeError):
            dw = libdw.load(path)
            break
    else:
        os._exit(NO_LIBRARY)
    copies = mmap.mmap(int(spool), 0, prot=mmap.PROT_READ) if os.fstat(int(spool)).st_size else b""
    request = marshal.loads(sys.stdin.buffer.read())
    for answer in answers(dw, request, copies, float(seconds), os.uname().machine):
        sys.stdout.buffer.write(marshal.dumps(answer))
        sys.stdout.flush()
    os._exit(0)


def answers(
    dw: ctypes.CDLL, request: Request, spool: mmap.mmap | bytes, seconds: float, machine: str
) -> Iterator[Answer]:
    """Yields an answer without new lines and then one with them, since debug data may be too much for us."""
    facts, layouts, copies, bare = request
    session = Session(dw, facts, machine)
    chains = [session.unwind(copy, layouts[copy[0]], spool) for copy in copies]
    counts, patient = dict.fromkeys(bare, 1), set(bare)
    for (chain, _), copy in zip(chains, copies):
        inside = [address for address in chain if address >> SLOT_BITS != chain[0] >> SLOT_BITS]
        patient.update(chain if copy[-1] > len(chain) else inside[: copy[-1]])
        for address in chain:
            counts[address] = counts.get(address, 0) + 1
    files = {
        slot: FileNames(dw, session.modules[slot], session.version_of(slot), *facts[slot][3:])
        for slot in {address >> SLOT_BITS for address in counts}
    }
    ordered = [(files[each >> SLOT_BITS], each) for each in sorted(counts, key=lambda each: -counts[each])]

    def answer() -> Answer:
        memos = {slot: file.memo() for slot, file in files.items() if file.has_news}
        return chains, {address: file.names(address) for file, address in ordered}, memos

    began = time.process_time()
    for file, address in ordered:  # the commonest come first
        if time.process_time() < began + 0.6 * seconds:
            file.find_function(address, address in patient)
    yield answer()
    for file, address in ordered:
        if time.process_time() < began + seconds:
            file.find_lines(address)
    yield answer()
