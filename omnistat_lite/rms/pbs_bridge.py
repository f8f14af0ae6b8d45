"""Makes pbsdsh, which carries no stream and exits 0 on failure, into a launch like any other.

Arguments: pbsdsh, the job's folder, and LINE:NODE for each node. Orders go out and output comes back
through files in that folder. The collectors are stopped when standard input ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from omnistat_lite.errors import describe
from omnistat_lite.process import our_command, set_name, tied_to_us
from omnistat_lite.rms.pbs_task import LAST_LINE, NOT_SHARED
from omnistat_lite.rms.redaction import redact
from omnistat_lite.signals import NOTICES

ORDERS_VARIABLE = "OMNISTAT_LITE_ORDERS"
ENDED = "no collector runs on "
_STOP_SECONDS = 6.0  # less than the supervisor waits, so that there is time to remove the files
_HASTY_SECONDS, _CALM_SECONDS = 0.05, 1.0


class _Remote:
    """One node's pbsdsh and its collector's output."""

    def __init__(self, pbsdsh: str, orders: Path, line: str, node: str) -> None:
        self.node = node
        self.relayed_bytes = 0
        self._output = orders.with_name(f"{line}.collector")
        self._complaints = orders.with_name(f"{line}.pbsdsh")
        self._last_words = ""
        self._output.touch()
        # Python itself may need this one. All else stays off the command line, which anyone can read.
        libraries = [f"{name}={value}" for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"]
        task = [
            "/usr/bin/env",
            *libraries,
            *our_command("rms.pbs_task"),
            str(orders),
            str(self._output),
            node,
        ]
        with self._complaints.open("wb") as complaints:
            self.pbsdsh = subprocess.Popen(
                [pbsdsh, "-n", line, "--", *task],
                stdin=subprocess.DEVNULL,
                stdout=complaints,
                stderr=complaints,
                preexec_fn=tied_to_us(signal.SIGINT),
            )

    def relay(self) -> bool:
        """Pass on the new lines, and return whether more may come."""
        status = self.pbsdsh.poll()
        for line in self._new_lines():
            if line.startswith(LAST_LINE):
                self._last_words = self._last_words or line.decode()
                return False
            _say(line)
            self._last_words = "" if line.endswith(b"}") else line.decode(errors="replace")
        # A pbsdsh that gets a signal fails at once, and leaves its task running.
        return status is None or (status != 0 and self.relayed_bytes > 0)

    def _new_lines(self) -> list[bytes]:
        try:
            with self._output.open("rb") as file:  # anew, which is when NFS looks for more
                file.seek(self.relayed_bytes)
                whole, end, _ = file.read().rpartition(b"\n")
        except OSError:
            return []
        if (redacted := redact(whole)) != whole:
            self._overwrite(redacted)
        self.relayed_bytes += len(whole + end)
        return [line for line in whole.split(b"\n") if line]

    def _overwrite(self, lines: bytes) -> None:
        """Overwrite part of the file, which must keep no secret, since it stays if we are killed."""
        # With O_DSYNC, NFS writes just these bytes, and not a whole page to which the collector is adding.
        flags = os.O_WRONLY | os.O_DSYNC
        with contextlib.suppress(OSError), open(os.open(self._output, flags), "wb") as file:
            file.seek(self.relayed_bytes)
            file.write(lines)

    def cause(self) -> str:
        complaint = ""
        with contextlib.suppress(OSError):
            complaint = " ".join(self._complaints.read_text(errors="replace").split())
        if re.search(rf"exit status {NOT_SHARED}\b", complaint):
            return "this node does not see the data folder. Name a shared one with --data"
        return self._last_words or complaint or "pbsdsh ended and gave no reason"


def _say(line: bytes) -> None:
    with contextlib.suppress(OSError):  # the supervisor may be dead, and the collectors must still be stopped
        os.write(1, line + b"\n")


def _serve(remotes: list[_Remote], orders: Path) -> None:
    while remotes:
        starting = not all(remote.relayed_bytes for remote in remotes)
        if select.select([0], [], [], _HASTY_SECONDS if starting else _CALM_SECONDS)[0] and not os.read(0, 1):
            break
        for remote in [remote for remote in remotes if not remote.relay()]:
            remotes.remove(remote)
            _say(f"{remote.cause()}\n{ENDED}{remote.node}".encode())
    for remote in remotes:
        remote.pbsdsh.send_signal(signal.SIGINT)
    orders.unlink()
    deadline = time.monotonic() + _STOP_SECONDS
    while remotes and time.monotonic() < deadline:
        time.sleep(_HASTY_SECONDS)
        remotes = [remote for remote in remotes if remote.relay()]


def main() -> None:
    set_name("omnistat-bridge")
    for number in NOTICES:
        signal.signal(number, lambda *_: None)
    pbsdsh, job_folder, *places = sys.argv[1:]
    umask = os.umask(0o077)
    details = {**json.loads(os.environ.pop(ORDERS_VARIABLE)), "umask": umask}
    try:
        with tempfile.TemporaryDirectory(prefix=".pbs-", dir=job_folder) as folder:
            orders = Path(folder, "orders")
            orders.write_text(json.dumps(details))
            _serve([_Remote(pbsdsh, orders, *place.split(":", 1)) for place in places], orders)
    except OSError as error:
        sys.exit(describe(error))
