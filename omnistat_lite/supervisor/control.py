"""How commands reach a job's supervisor: one JSON line each way, over an abstract Unix socket.

Such a socket needs no file and vanishes with its process. It has no permissions, so both ends check
the other's uid.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Union, get_args

from omnistat_lite.peers import peer_of

_MAX_MESSAGE_BYTES = 1 << 20


class Task(NamedTuple):
    """What `--name` asks for."""

    name: str
    alone: bool  # only its own processes count, and not all that run in the allocation
    marked: bool  # those carry its mark in their environment


class Orders(NamedTuple):
    """What a supervisor is started with."""

    scheduler: str
    settings: dict[str, Any]
    root: tuple[int, float]  # the pid and start of `run`, or of the script that called `start`
    script_started: float  # seconds after boot
    name: str | None
    job_id: str | None
    config_file: str | None
    binary: str | None
    binary_problem: str
    recording_key: str  # a random name, and no secret
    listener: int
    output: int | None  # the caller's standard error, unless that is a pipe
    working_folder: str
    task: Task | None = None
    script: int | None = None  # the pid of the job's own
    command: Sequence[str] = ()  # a launcher's options may name the files of its ranks' output


class AskStatus(NamedTuple):
    """The request for a Status, which is answered at once in any state."""


class AskServer(NamedTuple):
    """The request for a ServerAddress."""


class Hold(NamedTuple):
    """The request to keep monitoring until this line is released or, if `lasting`, until `owner` ends."""

    owner: tuple[int, float]
    lasting: bool
    stop_after: float | None = None  # the caller's --warn-after, if it gave --stop-on


class Neighbour(NamedTuple):
    """The notice that another named task runs in this allocation. It has no answer."""


class Signalled(NamedTuple):
    """The notice that `run` got a signal. It has no answer. `waiter` spells this and Release by hand."""

    number: int


class Release(NamedTuple):
    """The notice that the command under `run` has ended."""

    exit_code: int
    peak_bytes: int


class Stop(NamedTuple):
    """The request to end the collectors, the server, or both."""

    collectors: bool
    server: bool


class Status(NamedTuple):
    """What a supervisor says of itself and its job."""

    process: tuple[int, float]
    host: str
    data: str
    job: str
    scope: str
    root: int
    script: int | None
    folder: str
    binary: str | None
    external: bool
    oom_kills: int  # under the supervisor's memory limit, before it began
    whole: bool  # every node has a collector, and there is a server to read them with
    partial: bool  # a collector took no last sample
    hurry: bool  # the job has been told to end
    warnings: list[str]
    over: bool = False  # the supervisor is ending
    closed: bool = False  # and was the one to close the job's folder
    stalled: bool = False  # we have ended the job's work
    named: bool = False
    seconds_left: float | None = None  # until the time limit


class ServerAddress(NamedTuple):
    """Where the job's VictoriaMetrics listens, and its password."""

    url: str  # empty if there is none
    password: str


class Failure(NamedTuple):
    """The answer to a request that could not be met."""

    text: str
    stop_refused: bool = False


Request = Union[AskStatus, AskServer, Hold, Neighbour, Signalled, Release, Stop]
Message = Union[Request, Status, ServerAddress, Failure]
_KINDS = {kind.__name__: kind for kind in get_args(Message)}


class Line:
    """One connection between a command and a supervisor."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket, self.fileno, self.close = connection, connection.fileno, connection.close
        self._received = b""
        if not peer_of(connection)[1]:
            connection.close()
            raise PermissionError("the other end is another user's")
        connection.settimeout(1)

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # then `read` tells
            self.socket.sendall(
                json.dumps([type(message).__name__, *message]).encode() + b"\n", socket.MSG_NOSIGNAL
            )

    def read(self) -> list[Any]:
        """The messages that one read completes. Raises EOFError if the other end is gone or garbled."""
        try:
            data = self.socket.recv(65536)
            *lines, self._received = (self._received + data).split(b"\n")
            if data and len(self._received) < _MAX_MESSAGE_BYTES:
                return [_KINDS[kind](*fields) for kind, *fields in map(json.loads, lines)]
        except (ConnectionError, ValueError, LookupError, TypeError):
            pass
        raise EOFError


def _stem(key: Sequence[str]) -> str:
    """The socket's name for a key. A shorter key gives the beginning of a longer one's."""
    import hashlib  # with it comes OpenSSL, which a supervisor does without

    digests = (hashlib.sha256(os.fsencode(part)).hexdigest()[:24] for part in key)
    return f"omnistat-lite/{os.geteuid()}/{'+'.join(digests)}"


def _connect(name: str) -> Line | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(1)
        connection.connect(f"\0{name}")
        return Line(connection)
    except OSError:
        connection.close()
        return None


def connect_all(key: Sequence[str] = ()) -> Iterator[Line]:
    """Lines to this user's supervisors on this machine: all, or those whose key begins so."""
    try:
        words = Path("/proc/net/unix").read_text(errors="replace").split()
    except OSError:
        words = [f"@{_stem(key)}"]
    names = {word[1:] for word in words if word.startswith(f"@{_stem(key)}")}
    return filter(None, map(_connect, sorted(names)))


def connect_or_listen(key: Sequence[str]) -> tuple[Line, socket.socket | None]:
    """A line to the supervisor for `key`. If there is none yet, also the socket that one is to be given."""
    for attempt in range(5):
        if line := next(connect_all(key), None):
            return line, None
        # A name that stays taken and does not answer is another user's doing.
        name = _stem(key) + (f"/{os.urandom(8).hex()}" if attempt >= 3 else "")
        listener = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            listener.bind(f"\0{name}")
            listener.listen(1024)
            if line := _connect(name):
                return line, listener
        listener.close()
        time.sleep(0.02)
    raise OSError(0, "cannot open a Unix socket")
