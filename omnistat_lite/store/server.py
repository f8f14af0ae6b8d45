"""Runs a VictoriaMetrics on loopback, behind a password of its own."""

from __future__ import annotations

import base64
import contextlib
import functools
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.process import tied_to_us
from omnistat_lite.store.listener import our_listener

if TYPE_CHECKING:
    from omnistat_lite.store.client import Client

USERNAME = "omnistat"
_FLAGS = (
    "-retentionPeriod=100y",  # the default deletes a month-old job on opening it
    "-dedup.minScrapeInterval=1ms",  # a sample may arrive both by scrape and from the journal
    "-search.disableCache",  # the cache moves the ends of a range
    "-search.latencyOffset=1ms",
    "-search.maxQueryDuration=5m",
    "-search.maxUniqueTimeseries=3000000",
    "-search.maxSeries=3000000",
    "-envflag.enable",  # the password must not show in ps
    "-envflag.prefix=VM_",
)
_READING_FLAGS = ("-memory.allowedBytes=1GB", "-loggerLevel=ERROR")
_START_SECONDS = 30.0
_PORT_TRIES = 3


class Server:
    """A VictoriaMetrics process. It dies with the thread that started it."""

    def __init__(
        self,
        binary: Path,
        storage: Path,
        log: IO[bytes],
        flags: Sequence[str] = (),
        threads: int = 2,
        core: int | None = None,
        frugal: bool = False,
        newer_flags: Mapping[str, str] | None = None,
    ) -> None:
        """A `frugal` one collects its garbage early, which saves memory and costs time.

        A version that lacks one of the `newer_flags` passes it over.
        """
        self.password = password = os.urandom(18).hex()
        environ = {
            "VM_httpAuth_username": USERNAME,
            "VM_httpAuth_password": password,
            # Old versions leave these pages outside the password. One that lacks a key passes it over.
            **{f"VM_{page}AuthKey": password for page in ("metrics", "pprof", "flags")},
            **{f"VM_{flag.replace('.', '_')}": value for flag, value in (newer_flags or {}).items()},
            "GOMAXPROCS": str(threads),
            **({"GOGC": "10"} if frugal else {}),
        }
        environ.update({name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PATH") if name in os.environ})
        for _ in range(_PORT_TRIES):
            port = _free_port()
            address = f"127.0.0.1:{port}"
            try:
                self._process = subprocess.Popen(
                    [binary, f"-storageDataPath={storage}", f"-httpListenAddr={address}", *_FLAGS, *flags],
                    env=environ,
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=_preparation(core),
                )
            except OSError as error:
                raise OmnistatError(f"cannot run VictoriaMetrics ({describe(error)})") from None
            self.url = f"http://{address}"
            if self._await_ready(port):
                return
        raise OmnistatError(f"{binary} ended at once, with status {self._process.returncode}")

    def _await_ready(self, port: int) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while self.running():
            if our_listener(port) and self._knows_password(port):
                return True
            if time.monotonic() > deadline:
                self.kill()
                raise OmnistatError(f"VictoriaMetrics did not start within {_START_SECONDS:g} s")
            time.sleep(0.01)
        return False

    def _knows_password(self, port: int) -> bool:
        """Whether the port is this server's, and not another of this user's.

        It asks by hand, so that a supervisor loads no client.
        """
        login = base64.b64encode(f"{USERNAME}:{self.password}".encode())
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 2) as line:
            if not our_listener(port):  # it has changed hands
                return False
            line.sendall(b"GET /api/v1/status/buildinfo HTTP/1.0\r\nAuthorization: Basic %s\r\n\r\n" % login)
            return line.recv(12)[9:] not in (b"", b"401")
        return False

    @functools.cached_property
    def client(self) -> Client:
        from omnistat_lite.store.client import Client

        return Client(self.url, self.password)

    def status(self) -> int | None:
        return self._process.poll()

    def running(self) -> bool:
        return self.status() is None

    def reload(self) -> None:
        self._process.send_signal(signal.SIGHUP)

    def die_first(self) -> None:
        """Have the kernel, when memory runs out, kill it rather than the application."""
        with contextlib.suppress(OSError):
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")

    def stop(self, seconds: float) -> bool:
        """Stop the server, and return whether it ended cleanly.

        Only then does its storage hold all that it was given.
        """
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self.kill()
        return self._process.returncode == 0

    def kill(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)


def start_reading(binary: Path, storage: Path) -> Server:
    """A reader's own server. Its log lies beside `storage`."""
    log = storage.with_name("victoria.log")
    with log.open("wb") as file:
        try:
            return Server(binary, storage, file, _READING_FLAGS, threads=min(len(os.sched_getaffinity(0)), 4))
        except OmnistatError as error:
            last_words = log.read_text(errors="replace").strip().partition("\n")[0][:300]
            raise OmnistatError(f"{error}: {last_words}. 'omnistat-lite doctor' checks it.") from None


def _preparation(core: int | None) -> Callable[[], None]:
    tie = tied_to_us()

    def prepare() -> None:
        tie()
        if core is not None:
            os.sched_setaffinity(0, {core})

    return prepare


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
