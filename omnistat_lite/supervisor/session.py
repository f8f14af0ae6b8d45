"""The commands' side of a job's monitoring. Nothing here touches the data folder, which may be stalled."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import stat
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from omnistat_lite import rms
from omnistat_lite.cgroup import KILLED_FOR_MEMORY
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, StopRefused, warn
from omnistat_lite.job.ending import SUPERVISOR_KILLED
from omnistat_lite.process import Stat, ancestors, is_alive, our_command, short_hostname, within
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.store.binary import find_binary
from omnistat_lite.supervisor import control
from omnistat_lite.supervisor.control import Line, Status
from omnistat_lite.supervisor.limits import require_room
from omnistat_lite.supervisor.stop_conditions import can_arm

START_SECONDS = 45.0
STOP_SECONDS = 60.0
_MOST_WORDS = 200
STATUS_SECONDS = 7.0  # a supervisor may wait 5 s for a stalled data folder


class SupervisorKilled(OmnistatError):
    """The error that the supervisor died before it had closed the job's folder."""

    def __init__(self, oom: bool = False) -> None:
        cause = f"our supervisor {KILLED_FOR_MEMORY}" if oom else SUPERVISOR_KILLED
        super().__init__(f"{cause}. 'omnistat-lite report' shows what had been recorded")


class Session:
    """A line to a supervisor."""

    def __init__(self, line: Line) -> None:
        self.line = line

    def ask(self, seconds: float, request: control.Request | None) -> Any:
        """Send the request, if any, and await the answer. Raises SupervisorKilled if there can be none."""
        if request is not None:
            self.line.send(request)
        self.line.socket.settimeout(seconds)
        try:
            while not (answers := self.line.read()):
                pass
        except socket.timeout:
            raise OmnistatError(f"the supervisor did not answer within {seconds:g} s") from None
        except EOFError:
            raise SupervisorKilled from None
        if isinstance(answers[0], control.Failure):
            raise (StopRefused if answers[0].stop_refused else OmnistatError)(answers[0].text)
        for warning in getattr(answers[0], "warnings", ()):
            warn(warning)
        return answers[0]

    def await_end(self, request: control.Stop | None = None) -> Status:
        status: Status = self.ask(STOP_SECONDS, request)
        deadline = time.monotonic() + 3
        while status.over and is_alive(*status.process) and time.monotonic() < deadline:
            time.sleep(0.005)
        return status

    def stop(self, collectors: bool, server: bool) -> Status:
        return self.await_end(control.Stop(collectors, server))

    def close(self) -> None:
        self.line.close()


def open_session(
    settings: Settings,
    scheduler: Scheduler,
    owner: Stat,
    *,
    lasting: bool,
    name: str | None,
    job_id: str | None = None,
    config: str | None = None,
    stop_on_stall: bool = False,
    task: control.Task | None = None,
    command: Sequence[str] = (),
) -> tuple[Session, Status, bool]:
    """Start monitoring, or join the monitoring that this job has already. Also returns whether it joined.

    It goes on until `owner` ends. Unless it is `lasting`, it also ends when the last session is released.
    `job_id` is the user's own name for a job that has no scheduler. `config` is the settings' file.
    """
    stop_after = settings.warn_after if stop_on_stall and can_arm(settings) else None
    require_room()
    job = job_id or scheduler.job_id() or owner.pid
    deadline, root = time.monotonic() + START_SECONDS, (owner.pid, owner.started)
    allocation = short_hostname(), scheduler.scope(), job
    key = [repr((*allocation, settings.victoria_datadir))]
    if task:  # the ranks of one step make one recording, and every other caller its own
        key = [repr(allocation), repr((task.name, scheduler.in_parallel_step() or root))]
    for _ in range(3):  # one that is just stopping hangs up
        line, listener = control.connect_or_listen(key)
        if listener:
            with listener:
                script = None
                with contextlib.suppress(OmnistatError):  # in a container, `run` may be the first process
                    script = scheduler.script() if scheduler.job_id() else None
                started = script.started if script and not lasting else owner.started
                facts = (root, started, name, job_id, _lasting_path(config), *_binary(settings))
                orders = control.Orders(
                    scheduler.name,
                    asdict(settings),
                    *facts,
                    os.urandom(32).hex(),
                    listener.fileno(),
                    _output(),
                    _working_folder(),
                    task,
                    script.pid if script else None,
                    command[:_MOST_WORDS],
                )
                _start_supervisor(orders)
        if task and task.alone and listener:
            _meet_neighbours(key)
        session = Session(line)
        with contextlib.suppress(SupervisorKilled):
            status = session.ask(
                round(max(deadline - time.monotonic(), 1)), control.Hold(root, lasting, stop_after)
            )
            return session, status, listener is None
        session.close()
        if listener:
            break
    raise OmnistatError("the supervisor ended as it started. 'omnistat-lite doctor' checks the installation")


def _meet_neighbours(key: list[str]) -> None:
    """Tell every named task of this allocation, ours included, if there is more than one."""
    lines = list(control.connect_all(key[:1]))
    for line in lines:
        if len(lines) > 1:
            line.send(control.Neighbour())
        line.close()


def _output() -> int | None:
    """A copy of our standard error for the supervisor.

    A pipe is not handed on, since its reader would wait for as long as the supervisor lives.
    """
    with contextlib.suppress(OSError):
        return None if stat.S_ISFIFO(os.fstat(2).st_mode) else os.dup(2)
    return None


def _working_folder() -> str:
    with contextlib.suppress(OSError):
        return os.getcwd()
    return "/"


def _lasting_path(file: str | None) -> str | None:
    """A file's real path, or None for a pipe, which can be read only once."""
    with contextlib.suppress(OSError):
        if file and within(2, lambda: os.path.isfile(os.path.expanduser(file))):
            return os.path.realpath(os.path.expanduser(file))
    return None


def _binary(settings: Settings) -> tuple[str | None, str]:
    """The path of VictoriaMetrics, or why there is none. Only the command knows which folder is beside it."""
    try:
        binary = None if settings.external_victoria else find_binary(settings, os.environ)
    except OmnistatError as error:
        return None, str(error)
    return str(binary) if binary else None, "VictoriaMetrics was not found"


def _start_supervisor(orders: control.Orders) -> None:
    subprocess.run(
        our_command("supervisor.machine"),
        input=json.dumps(orders._asdict()).encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[each for each in (orders.listener, orders.output) if each is not None],
        start_new_session=True,
        timeout=START_SECONDS,
    )
    if orders.output is not None:
        os.close(orders.output)


def _sessions() -> Iterator[tuple[Session, Status]]:
    # All are asked at once, so that those that are busy cost the time of one.
    sessions, deadline = list(map(Session, control.connect_all())), time.monotonic() + STATUS_SECONDS
    for session in sessions:
        session.line.send(control.AskStatus())
    for session in sessions:
        with contextlib.suppress(OmnistatError):
            status = session.ask(max(deadline - time.monotonic(), 0.1), None)
            if status.host == short_hostname():
                yield session, status


def find_session(
    scheduler: Scheduler, data: str, job_id: str | None = None, under_run: bool = False
) -> tuple[Session, Status] | None:
    """The session of that job, or else of the surrounding job or the calling script.

    Of several, the one in `data`, and then the one that the nearest caller started last.
    """
    # A shell becomes its last command instead of forking it, so the script may be this very process.
    callers = {pid: depth for depth, pid in enumerate([os.getpid(), *(each.pid for each in ancestors())])}
    owner = "root" if under_run else "script"
    surrounding = scheduler.job_id()

    def fits(status: Status) -> bool:
        if job_id:
            return status.job in rms.spellings(job_id)
        ours = (
            surrounding
            and status.job == surrounding
            and status.scope == scheduler.scope()
            and not status.named
        )
        return bool(ours) or getattr(status, owner) in callers

    def distance(each: tuple[Session, Status]) -> tuple[bool, int, float]:
        status = each[1]
        return status.data != data, callers.get(getattr(status, owner), len(callers)), -status.process[1]

    return min((each for each in _sessions() if fits(each[1])), key=distance, default=None)


def live_server(folder: Path) -> control.ServerAddress | None:
    """The server that is scraping into `folder`, if it runs on this machine."""
    for session, status in _sessions():
        if os.path.realpath(status.folder) == os.path.realpath(folder):
            with contextlib.suppress(OmnistatError):
                address: control.ServerAddress = session.ask(5, control.AskServer())
                return address if address.url else None
    return None
