"""What `run` becomes once monitoring has begun: a bare Python that only waits for the command."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence

from omnistat_lite.errors import describe, hold_standard_streams, share_output, warn
from omnistat_lite.supervisor.application import Application


def wait(application: Application, control: int, closing: str, command: Sequence[str]) -> None:
    """Run the command, close the job and exit.

    `control` is the line to the supervisor, and `closing` is for `closing.close`.
    """

    def send(request: str) -> None:
        with contextlib.suppress(OSError):  # the supervisor may have been killed
            os.write(control, f"[{request}]\n".encode())

    os.set_inheritable(control, False)
    application.on_notice = lambda number: send(f'"Signalled", {number}')
    share_output()
    application.run(command)
    send(f'"Release", {application.exit_code}, {application.peak_bytes or 0}')
    try:
        from omnistat_lite.supervisor.closing import close

        close(application, control, closing)
    except Exception as error:
        warn(f"there is no report now: {describe(error)}")
    application.exit_alike()


def main() -> None:
    hold_standard_streams()
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("omnistat-run")
    handed_over, control, closing, *command = sys.argv[1:]
    wait(Application(handed_over), int(control), closing, command)
