"""The command line: parse, call, print. One file per command, imported only when it is used."""

from __future__ import annotations

import atexit
import functools
import gc
import importlib
import inspect
import io
import os
import signal
import sys
from collections.abc import Callable

import click

from omnistat_lite import __version__
from omnistat_lite.errors import OmnistatError, describe, hold_standard_streams, tell
from omnistat_lite.process import set_name

COMMANDS = (
    "run",
    "start",
    "stop",
    "annotate",
    "fom",
    "marks",
    "trace",
    "report",
    "query",
    "serve",
    "top",
    "stacks",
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
    """The group of all commands, each of which is imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in COMMANDS and not ctx.resilient_parsing:
            _refuse_misplaced(ctx, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # As in `report 1234`, or a query without quotes. The example shows where the words go.
            if error.ctx and (isinstance(error, click.MissingParameter) or "extra argument" in error.message):
                example = inspect.cleandoc(error.ctx.command.help or "").partition("\b\n")[2]
                raise click.UsageError(f"{error.format_message()}\n\n{example}", error.ctx) from None
            raise


def _refuse_misplaced(ctx: click.Context, words: list[str]) -> None:
    """Says what is likely wrong with a command line whose first word is none of our commands."""
    import difflib
    import shutil

    first = words[0]
    if first in ("-h", "--help", "--version"):
        return
    if first.startswith("-") and first != "--":
        if command := next((word for word in words if word in COMMANDS), None):
            ctx.fail(f"Flags go after the command: omnistat-lite {command} {first} ...")
        return
    if first == "--" or "/" in first or shutil.which(first):
        ctx.fail(f"No such command {first!r}. To monitor a program: omnistat-lite run -- PROGRAM")
    if close := difflib.get_close_matches(first, COMMANDS, n=1):
        ctx.fail(f"No such command {first!r}. Did you mean {close[0]!r}?")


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
    """Carries out the command line, or else `instead`, and turns our errors into a message and a status."""
    hold_standard_streams()
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
    set_name("omnistat-lite")
    # Importing numpy and matplotlib makes many objects and no garbage. Nor is there any to
    # collect at exit, since servers and files are closed by then.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Leave by the `finally` blocks, which end what we started.
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        try:
            (instead or functools.partial(program, prog_name="omnistat-lite"))()
        finally:
            _flush_output()
    except BrokenPipeError:  # its reader has seen enough
        sys.exit(1)
    except (OmnistatError, OSError) as error:
        tell(describe(error))
        sys.exit(error.exit_code if isinstance(error, OmnistatError) else 1)


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        raise
