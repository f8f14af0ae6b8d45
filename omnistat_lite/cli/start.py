"""The command `start`, which begins monitoring in a script."""

from __future__ import annotations

import os

import click

from omnistat_lite import rms
from omnistat_lite.cli import options
from omnistat_lite.errors import OmnistatError, StopRefused, share_output_with_script, tell
from omnistat_lite.rms.base import calling_script
from omnistat_lite.supervisor.control import Task
from omnistat_lite.supervisor.session import open_session


@click.command()
@options.name
@options.interval
@options.stacks
@options.log
@options.warn_after
@options.on_finding
@options.stop_on
@options.strict
@options.scheduler
@options.data
@options.config
def start(
    name: str | None,
    interval: str | None,
    stop_on: str | None,
    strict: bool,
    scheduler: str | None,
    data: str | None,
    config: str | None,
    **flags: str | None,
) -> None:
    """Start collecting on every node of the job, until 'stop'.

    \b
    Example:
      omnistat-lite start --interval 5
      srun ./my_app
      omnistat-lite stop
    """
    share_output_with_script()
    refusal = None
    with options.sparing_the_job("the job runs unmonitored", strict):
        settings = (options.settings if strict else options.settings_or_defaults)(
            config, data, interval, **flags
        )
        found = rms.detect(os.environ, scheduler)
        script, task = found.script(), None
        if name:  # a task that the job's own script starts has the allocation to itself
            whole, script = script, calling_script(subshells=True)
            alone = bool(found.job_id()) and script.pid != whole.pid and not found.in_parallel_step()
            task = Task(name, alone, marked=False)
        try:
            session, opened, joined = open_session(
                settings,
                found,
                script,
                lasting=True,
                name=script.name,
                config=config,
                stop_on_stall=bool(stop_on),
                task=task,
            )
        except StopRefused as error:
            refusal = error
        else:
            tell(f"{'already ' if joined else ''}collecting job {opened.job} into {opened.folder}")
            if strict and not opened.whole:
                raise OmnistatError("monitoring started only in part, and --strict was given")
            session.close()
    if refusal:
        raise refusal
