"""The flags that several commands share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click

from omnistat_lite import rms
from omnistat_lite.cli import completion
from omnistat_lite.config import values
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.mistakes import Tolerance
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe, warn

Command = Callable[..., None]


def _checked_by(parse: Callable[[str, Mapping[str, str]], object]) -> Callable[..., str | None]:
    def check(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
        try:
            if text:
                parse(text, os.environ)
        except ValueError as fix:
            raise click.BadParameter(f"{text!r}: {fix}") from None
        return text

    return check


def job_option(help: str) -> Callable[[Command], Command]:
    return click.option("--job", "job_id", metavar="ID", shell_complete=completion.job_ids, help=help)


data = click.option(
    "--data",
    metavar="DIR",
    shell_complete=completion.folders,
    help="The data folder. [default: ./omnistat-data]",
)
job = job_option("Which job. [default: the surrounding one, else the newest]")
attempt = click.option(
    "--attempt",
    type=click.IntRange(min=1),
    metavar="N",
    help="One run of a requeued job, from 1. [default: all]",
)
config = click.option(
    "--config", metavar="FILE", shell_complete=completion.files, help="A configuration file. None is needed."
)
pdf = click.option(
    "--pdf", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Also write a PDF."
)
png = click.option(
    "--png", metavar="DIR", type=click.Path(file_okay=False, path_type=Path), help="Also write pictures."
)
html = click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Also write a web page."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
name = click.option(
    "--name", metavar="NAME", help="Label this recording, as one task of a workflow. See 'jobs --by name'."
)
interval = click.option(
    "--interval",
    metavar="S",
    callback=_checked_by(values.interval),
    help="Time between samples: 10, 0.5, 500ms... [default: auto]",
)
stacks = click.option(
    "--stacks",
    metavar="auto|off|N",
    callback=_checked_by(values.stacks),
    help="Sample where the code is. Give a rate per second for a closer look. [default: auto]",
)
log = click.option(
    "--log",
    metavar="auto|off|PATH",
    callback=_checked_by(values.log),
    shell_complete=completion.files,
    help="Read the job's output for its progress and why it failed. PATH adds a log. [default: auto]",
)
warn_after = click.option(
    "--warn-after",
    metavar="TIME",
    callback=_checked_by(values.wait),
    help="Warn of a finding that has lasted this long, or never. [default: 10m]",
)
on_finding = click.option(
    "--on-finding",
    metavar="COMMAND",
    callback=_checked_by(values.command),
    help="Also give each warning to this command, as JSON on its input.",
)
stop_on = click.option(
    "--stop-on", type=click.Choice(["stall"]), help="End the job if it stays stalled for twice --warn-after."
)
scheduler = click.option(
    "--scheduler",
    type=click.Choice(rms.SCHEDULERS),
    help="The scheduler that runs this job. [default: detected]",
)
strict = click.option(
    "--strict", is_flag=True, help="Fail if monitoring does. Otherwise that is only a warning."
)


def settings(
    config: str | None, data: str | None, interval: str | None = None, **flags: str | None
) -> Settings:
    """The settings of a command that may refuse to go on.

    `collector` refuses any mistake, since the line that it lost may be the one that keeps others out.
    """
    context = click.get_current_context(silent=True)
    exact = not context or context.command.name in ("collector", "doctor") or context.params.get("strict")
    return _load(config, data, interval, flags, Tolerance.NONE if exact else Tolerance.IF_DATA_FOLDER_KNOWN)


def settings_or_defaults(
    config: str | None, data: str | None, interval: str | None = None, **flags: str | None
) -> Settings:
    """The settings of a command in a job script, where a slip must cost neither the job nor its report."""
    return _load(config, data, interval, flags, Tolerance.ALL)


def _load(
    config: str | None,
    data: str | None,
    interval: str | None,
    flags: Mapping[str, str | None],
    tolerance: Tolerance,
) -> Settings:
    # So that a job hears once of the settings that have no effect, and not from each of its commands.
    context = click.get_current_context(silent=True)
    begins = not context or context.command.name in ("run", "start", "collector", "doctor")
    return load_settings(
        config,
        os.environ,
        data=data,
        interval=interval,
        flags=flags,
        name_foreign=begins,
        tolerance=tolerance,
    )


@contextlib.contextmanager
def sparing_the_job(consequence: str, strict: bool = False) -> Iterator[None]:
    """Whatever fails in here costs the job one line of warning."""
    try:
        yield
    except Exception as error:
        if strict:
            raise error if isinstance(error, OmnistatError) else OmnistatError(describe(error)) from None
        warn(f"{consequence}: {describe(error)}")
