"""The end of `run`: wait for the job's folder to be closed, and have the report drawn if it fits."""

from __future__ import annotations

import contextlib
import json
import math
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.cgroup import KILLED_FOR_MEMORY, MemoryLimit, OomWatch
from omnistat_lite.errors import STALLED_EXIT_CODE, OmnistatError, tell
from omnistat_lite.job.ending import SUPERVISOR_KILLED, ending_of
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.process import Clock, our_command, tied_to_us, within
from omnistat_lite.signals import STOP_SIGNALS
from omnistat_lite.store.scratch import sweep
from omnistat_lite.supervisor.application import Application
from omnistat_lite.supervisor.control import Line, Status
from omnistat_lite.supervisor.limits import why_no_server
from omnistat_lite.supervisor.session import Session, SupervisorKilled

REPORT_SECONDS = 120.0
HURRIED_SECONDS = 10.0  # schedulers allow about 30 s between their first signal and the kill
_LEAST_SECONDS = 1.0
# A report and its VictoriaMetrics were measured to need 40 MiB for a short job's text, 80 MiB for 10,000
# ticks and 163 MiB for 173,000, and 72 MiB more for a PDF. These leave room for the programs' own pages.
_TEXT_BYTES, _PDF_BYTES = 96 << 20, 72 << 20
_BYTES_PER_TICK, _BYTES_PER_DEVICE = 1000, 60 << 10


def close(application: Application, control: int, closing: str) -> None:
    """Wait for the job's end, and report on it.

    `closing` holds the supervisor's first status, and the report's settings or null.
    """
    first, settings = json.loads(closing)
    opened = Status(*first)
    try:
        closed = Session(Line(socket.socket(fileno=control))).await_end()
    except SupervisorKilled:
        oom = OomWatch(MemoryLimit.find(), opened.oom_kills).explains_a_kill()
        with contextlib.suppress(OSError, OmnistatError):
            within(5, lambda: close_abandoned(JobFolder(Path(opened.folder)), application.exit_code, oom))
        raise SupervisorKilled(oom) from None
    if closed.stalled:
        application.status = STALLED_EXIT_CODE
    if closed.closed and settings is not None:
        _report(application, closed, json.dumps(settings))


def close_abandoned(folder: JobFolder, exit_code: int | None, oom: bool = False) -> None:
    """Give a job whose supervisor was killed its real end, so that the time since then shows as a gap."""
    sweep()
    job = folder.load()
    if job.end_ms is not None or job.supervisor_alive() is not False:
        return
    job.end_ms, job.exit_code, job.state = Clock().now_ms(), exit_code, "interrupted"
    job.interruption = f"our supervisor {KILLED_FOR_MEMORY}" if oom else SUPERVISOR_KILLED
    job.ending = ending_of(job)
    writer = new_writer_id()
    segment, packer = SegmentWriter(folder.journal, "supervisor", writer), Packer(writer)
    for node in job.nodes:
        event = Table((metrics.GAP.series(reason=job.interruption),), [job.end_ms - 1], [1])
        segment.append(packer.pack({"instance": node, "jobid": job.id, "user": job.user}, [event]))
    segment.close()
    folder.amend(job)


def _bytes_needed(folder: JobFolder) -> int:
    """The memory that the text report needs.

    It holds one series at a time, and a row of buckets for each node and GPU.
    """
    job = within(5, folder.load)
    ticks = ((job.end_ms or 0) - job.start_ms) / 1000 / job.interval_seconds
    devices = sum(1 + len(allocation.gpus or ()) for allocation in job.nodes.values())
    return round(_TEXT_BYTES + ticks * _BYTES_PER_TICK + devices * _BYTES_PER_DEVICE)


def _report(application: Application, closed: Status, settings: str) -> None:
    """Draw the report in a process of its own, which can neither crash this one nor keep the job for long."""
    later = f"omnistat-lite report --data {shlex.quote(closed.folder)}"
    # The script may have lines left to run, so the report takes no more than half of what time there is.
    left = math.inf if closed.seconds_left is None else closed.seconds_left / 2
    told = closed.hurry or not application.take_signals().isdisjoint(STOP_SIGNALS)
    hurried = told or left < HURRIED_SECONDS
    seconds = HURRIED_SECONDS if told else min(left, REPORT_SECONDS)
    limit = MemoryLimit.find()
    spare = limit.headroom() - _bytes_needed(JobFolder(Path(closed.folder))) if limit else _PDF_BYTES
    if hurried:  # said first, since the job may be killed at any moment
        why = "was told to end" if told else "is close to its time limit"
        tell(f"the job {why}, so its full report is left for later: {later}")
    elif spare < 0:
        tell(f"the report is left for later, since it would not fit in the job's memory: {later}")
    if spare < 0 or seconds < _LEAST_SECONDS:
        return
    server = closed.binary or ("external" if closed.external else "journal")
    if hurried or why_no_server():
        server = "journal"
    command = [*our_command("cli.closing_report"), closed.folder, server, settings]
    with_pdf = spare >= _PDF_BYTES and not hurried
    if with_pdf:
        command.append("pdf")
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=2, stderr=2, preexec_fn=tied_to_us()
    ) as child:
        deadline = time.monotonic() + seconds
        stops = {signal.SIGINT} if told else STOP_SIGNALS  # at a time limit, SLURM sends its TERM twice
        while child.poll() is None:
            if not application.take_signals(0.2).isdisjoint(stops) or time.monotonic() > deadline:
                child.kill()
    if child.returncode and not hurried:
        sweep()
        raise OmnistatError(f"it was cut short. The samples are kept: {later}")
    if not with_pdf and not hurried:
        tell(f"the PDF would not fit in the job's memory. To draw it later: {later} --pdf report.pdf")
