"""Searches the logs of a job that has failed, in bounded time and memory, however large they are."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from omnistat_lite.job.facts import Job
from omnistat_lite.logs.cause import choose
from omnistat_lite.logs.clues import Clue, Scan
from omnistat_lite.logs.lines import open_log
from omnistat_lite.logs.record import Cause, Log, Record

SECONDS = 4.0
_ALL_BYTES, _LEAST_BYTES, _PIECE_BYTES = 1 << 20, 16 << 10, 64 << 10
_EDGE_BYTES = 32 << 10  # of the start, of what the script wrote before, and of the scheduler's last words
_GRACE_SECONDS = 600  # a file that was written later than this after the job's end is another's by now
_ENDED_BY_OTHERS = ("time-limit", "preempted", "node-failure", "cancelled", "stalled", "unknown")


def search(record: Record, job: Job, ending: str | None, ways: Mapping[str, str] = {}) -> Cause | None:
    """`ways` has other paths to some of the files. Raises OSError if none of them is as the job left it."""
    logs = [log for log in record.logs if not (log.is_scripts and job.shares_allocation)]
    deadline, size = time.monotonic() + SECONDS, max(_ALL_BYTES // max(len(logs), 1), _LEAST_BYTES)
    files: list[tuple[float, list[Clue]]] = []
    before: list[Clue] = []
    for log in logs:
        with contextlib.suppress(OSError), open_log(ways.get(log.path, log.path)) as file:
            found = os.fstat(file.fileno())
            if (
                time.monotonic() > deadline
                or found.st_ino != log.inode
                or log.print_of(file) != log.fingerprint
            ):
                continue
            is_open_ended = not record.is_settled and found.st_mtime < _last_heard(job) + _GRACE_SECONDS
            end, scan = found.st_size if is_open_ended else log.seen, Scan(record.failure_pattern, log.rank)
            for piece in _pieces(file, log, end, size):
                scan.feed(piece)
            scan.feed(_last_words(os.pread(file.fileno(), _EDGE_BYTES, end), job))
            files.append((found.st_mtime, scan.finish()))
            before += _clues_before(file, log, job)
    if not files:
        raise OSError("no log could be read")
    ordered = [clues for _, clues in sorted(files, key=lambda each: each[0])]
    return choose(ordered, job.exit_code, ending in _ENDED_BY_OTHERS, before)


def search_again(record: Record, job: Job, ending: str | None) -> Cause | None:
    """Searches unless that has been done, and the scheduler has added nothing since."""
    for log in record.logs[:2] if record.is_settled else ():
        with contextlib.suppress(OSError), open_log(log.path) as file:
            if _last_words(os.pread(file.fileno(), _EDGE_BYTES, log.seen), job):
                return search(record, job, ending)
    return record.cause if record.is_settled else search(record, job, ending)


def _last_heard(job: Job) -> float:
    if job.end_ms or job.signal_ms:
        return max(job.end_ms or 0, job.signal_ms or 0) / 1000
    return job.start_ms / 1000 + (job.time_limit_seconds or 0)


def _pieces(file: BinaryIO, log: Log, end: int, size: int) -> Iterator[bytes]:
    """Yields whole lines from just after the last progress, where a cascade begins, and from the end."""
    start = max(log.start, log.outlived)
    spans = [(start, end)] if end - start <= size else [(start, start + size // 2), (end - size // 2, end)]
    for first, last in spans:
        rest = b""
        for offset in range(first, last, _PIECE_BYTES):
            data = rest + os.pread(file.fileno(), min(_PIECE_BYTES, last - offset), offset)
            lines, _, rest = data.rpartition(b"\n") if len(data) < 2 * _PIECE_BYTES else (data, b"", b"")
            yield lines
        yield rest


def _last_words(data: bytes, job: Job) -> bytes:
    """Of what came after the recording, only the scheduler's lines about this very job are its own."""
    its_own = re.compile(
        rb"slurmstepd.*(?:JOB |STEP |StepId=|step )%b[ .]|=>> PBS: job killed"
        % re.escape(job.scheduler_id.encode())
    )
    return b"\n".join(line[found.start() :] for line in data.splitlines() if (found := its_own.search(line)))


def _clues_before(file: BinaryIO, log: Log, job: Job) -> list[Clue]:
    """The job's script may have failed to load a module before it started us, and so may its first lines."""
    scan, is_first = Scan(), log.is_scripts and not job.restarts and log.start <= _EDGE_BYTES
    first = 0 if is_first else log.start
    scan.feed(os.pread(file.fileno(), min(_EDGE_BYTES, max(log.start, log.outlived) - first), first))
    return scan.finish()
