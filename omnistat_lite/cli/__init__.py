"""The command line: parse, call, print. One file per command, imported only when it is used."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Callable

import click

from omnistat_lite import __version__
from omnistat_lite.errors import OmnistatError, describe, tell
from omnistat_lite.process import set_name

COMMANDS = (
    "run",
    "start",
    "stop",
    "annotate",
    "fom",
    "trace",
    "report",
    "query",
    "serve",
    "top",
    "jobs",
    "compare",
    "export",
    "push",
    "collector",
    "doctor",
)


def load_command(name: str) -> click.Command | None:
    return getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="omnistat-lite")
def program() -> None:
    """Learn what a batch job did with its GPUs, CPUs, memory, disks and network.

    \b
    Example, in a job script:
      omnistat-lite run -- srun ./my_app
    """


def main(instead: Callable[[], None] | None = None) -> None:
    """Carry out the command line, or `instead` under the same care."""
    set_name("omnistat-lite")
    # Importing pandas and matplotlib makes many objects and no garbage. Nor is there any to
    # collect at exit, since servers and files are closed by then.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Leave by the `finally` blocks, which end what we started.
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        if instead:
            instead()
        else:
            program(prog_name="omnistat-lite")
    except (OmnistatError, OSError) as error:
        tell(describe(error))
        sys.exit(error.exit_code if isinstance(error, OmnistatError) else 1)
