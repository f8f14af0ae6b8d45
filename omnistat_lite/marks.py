"""Mark an application's phases and progress for omnistat-lite.

    with phase("train"):
        ...
        fom("samples_per_second", 1520)

Outside a monitored job this does nothing, and it never blocks or raises. The file needs only the standard
library, so it can be copied into any environment or container, where it is also a command:

    python omnistat_lite.py annotate NAME | annotate --end | fom NAME VALUE
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterator

__all__ = ["fom", "phase"]

SOCKET_PREFIX = "omnistat-lite-marks/"  # then the scheduler's job id, a slash and something unique
_MAX_NAME_CHARACTERS = 256
_SEARCH_SECONDS = 1.0

_occurrences: dict[str, Iterator[int]] = {}
_collectors: list[bytes] = []
_overrun: set[bytes] = set()  # those that had no room for a mark, and are yet to be told
_searched_at = -_SEARCH_SECONDS


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """A stretch of the job that the report shades and gives figures for. Phases may nest and repeat."""
    text, occurrence = "", 0
    with contextlib.suppress(Exception):
        text = str(name)[:_MAX_NAME_CHARACTERS]
        # By this number, the ranks' marks of one round are told from those of the next.
        counted = text in _occurrences or len(_occurrences) < 10_000
        occurrence = next(_occurrences.setdefault(text, itertools.count(1))) if counted else 1
    send("begin", text, occurrence)
    try:
        yield
    finally:
        send("end", text, occurrence)


def fom(name: str, value: float) -> None:
    """Record the application's own figure of merit, such as its throughput or its loss."""
    send("fom", name, value)


def job_key() -> str:
    """The scheduler's id of this job, which spares a rank from calling on the collectors of other jobs."""
    return (os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID") or "")[:40].replace("/", "")


def send(kind: str, name: str, value: float, linger: float = 0) -> None:
    """Send a mark to this user's collectors on this node. Each knows whether the sender is in its job.

    A command that ends at once may `linger` for some seconds, so that the collector can still see it.
    """
    with contextlib.suppress(Exception):
        if collectors := _find_collectors():
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            if _overrun and kind != "lost":
                _overrun.clear()
                send("lost", "", 0)
            fields = (kind, now, os.getpid(), os.getppid(), float(value), str(name)[:_MAX_NAME_CHARACTERS])
            message = " ".join(map(str, fields)).encode(errors="replace")
            for address in list(collectors):
                if not _deliver(address, message, linger):
                    collectors.remove(address)


def _find_collectors() -> list[bytes]:
    global _collectors, _searched_at
    # Looking again now and then also finds a collector that has been restarted.
    age = time.monotonic() - _searched_at
    if age >= (10 * _SEARCH_SECONDS if _collectors else _SEARCH_SECONDS):
        _searched_at = time.monotonic()
        with open("/proc/net/unix", "rb") as table:
            names = {
                word[1:] for word in table.read().split() if word.startswith(f"@{SOCKET_PREFIX}".encode())
            }
        wanted = (os.fsencode(job_key()), b"")
        _collectors = [b"\0" + name for name in names if not job_key() or name.split(b"/")[1] in wanted]
    return _collectors


def _deliver(address: bytes, message: bytes, linger: float) -> bool:
    """Whether the address is worth another try. Unlike a datagram, a connection shows who is listening."""
    import socket
    import struct

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.setblocking(False)
        try:
            line.connect(address)
            if (
                struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
                != os.geteuid()
            ):
                return False
            line.send(message, socket.MSG_NOSIGNAL)
            if linger:
                line.settimeout(linger)
                line.recv(1)
        except BlockingIOError:
            _overrun.add(address)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
    return True


def rank() -> int:
    ranks = (
        os.environ.get(variable, "")
        for variable in ("FLUX_TASK_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
    )
    return next((int(text) for text in ranks if text.isdecimal()), 0)


def annotate(name: str | None) -> None:
    """Begin a phase from a script, which ends the one before it. None only ends that."""
    send("annotate", name or "", rank(), linger=0.2)


def _main(words: list[str]) -> None:
    with contextlib.suppress(ValueError):
        if len(words) == 2 and words[0] == "annotate":
            return annotate(None if words[1] == "--end" else words[1])
        if len(words) == 3 and words[0] == "fom":
            return send("fom", words[1], float(words[2]), linger=0.2)
    print(f"usage: python {sys.argv[0]} annotate NAME | annotate --end | fom NAME NUMBER", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    _main(sys.argv[1:])
