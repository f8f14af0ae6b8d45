"""The command `run`, which monitors one command."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from dataclasses import fields

import click

from omnistat_lite import rms
from omnistat_lite.cli import completion, options
from omnistat_lite.config.settings import Settings, Thresholds
from omnistat_lite.errors import OmnistatError, StopRefused
from omnistat_lite.process import BOOT_FILE, adopt_orphans, read_stat, set_name
from omnistat_lite.supervisor.application import Application
from omnistat_lite.supervisor.waiter import wait


@click.command(context_settings={"allow_interspersed_args": False})
@options.name
@options.interval
@options.stacks
@options.log
@options.warn_after
@options.on_finding
@options.stop_on
@click.option("--no-report", is_flag=True, help="Only collect. 'omnistat-lite report' draws it later.")
@options.scheduler
@options.data
@options.config
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=completion.files)
def run(
    command: tuple[str, ...],
    name: str | None,
    interval: str | None,
    stop_on: str | None,
    no_report: bool,
    scheduler: str | None,
    data: str | None,
    config: str | None,
    **flags: str | None,
) -> None:
    """Collect around a command, print its report and save the PDF.

    The command keeps its input, output, signals and exit status. The report goes to stderr.

    \b
    Example:
      omnistat-lite run -- srun ./my_app --steps 1000
    """
    set_name("omnistat-run")
    application = Application()
    session = refusal = None
    with options.sparing_the_job("the command runs unmonitored"):
        from omnistat_lite.supervisor import named_task
        from omnistat_lite.supervisor.control import Task
        from omnistat_lite.supervisor.naming import program_name
        from omnistat_lite.supervisor.session import open_session

        settings = options.settings_or_defaults(config, data, interval, **flags)
        me = read_stat(os.getpid())
        if not me:
            raise OmnistatError("/proc is not mounted")
        found, program = rms.detect(os.environ, scheduler), program_name(command[0])
        task = (
            Task(name, bool(found.job_id()) and not found.in_parallel_step(), marked=True) if name else None
        )
        try:
            session, opened, _ = open_session(
                settings,
                found,
                me,
                lasting=False,
                name=program,
                config=config,
                stop_on_stall=bool(stop_on),
                task=task,
                command=command,
            )
        except StopRefused as error:
            refusal = error
        if task and task.alone:
            application.environ[os.fsencode(named_task.VARIABLE)] = os.fsencode(
                named_task.mark_of((me.pid, me.started))
            )
    if refusal:
        raise refusal
    if not session:
        with contextlib.suppress(OSError):
            os.waitpid(-1, os.WNOHANG)  # what our starter script forked
        application.become(command)
    with contextlib.suppress(OSError, ImportError):
        adopt_orphans()  # so that what the command leaves behind is still counted
    control, closing = (
        session.line.fileno(),
        json.dumps([opened, None if no_report else _for_report(settings)]),
    )
    with contextlib.suppress(OSError):  # an exec gives back all the memory that starting took
        os.set_inheritable(control, True)
        waiter = [sys.executable, "-I", "-S", BOOT_FILE, "supervisor.waiter"]
        os.execve(
            sys.executable,
            [*waiter, application.handover(), str(control), closing, *command],
            application.environ,
        )
    wait(application, control, closing, command)


def _for_report(settings: Settings) -> dict[str, object]:
    """The settings that the report needs. The others would show in `ps`, and may hold a secret."""
    names = [each.name for each in fields(Thresholds)]
    names += [each.name for each in fields(Settings) if each.name.startswith("external_")]
    return {
        name: getattr(settings, name) for name in names if getattr(settings, name) != getattr(Settings, name)
    }
