"""The command `stop`, which ends what `start` began."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

import click

from omnistat_lite import rms
from omnistat_lite.cli import options
from omnistat_lite.errors import STALLED_EXIT_CODE, OmnistatError, share_output, tell, typed_at_prompt
from omnistat_lite.job.ending import SUPERVISOR_KILLED
from omnistat_lite.process import within
from omnistat_lite.supervisor.session import SupervisorKilled, find_session


@click.command()
@click.option("--collectors", is_flag=True, help="Stop only the collectors. The server goes on answering.")
@click.option("--server", is_flag=True, help="Stop only VictoriaMetrics. The collectors go on journalling.")
@options.strict
@options.scheduler
@options.data
@options.job_option("Which job. [default: the one that this script started]")
@options.config
def stop(
    collectors: bool,
    server: bool,
    strict: bool,
    scheduler: str | None,
    data: str | None,
    job_id: str | None,
    config: str | None,
) -> None:
    """End what 'start' started, and save the job's folder.

    \b
    Example:
      omnistat-lite stop
    """
    if not typed_at_prompt():
        share_output()
    with options.sparing_the_job("stopping did not finish, but the samples so far are kept", strict):
        settings = (options.settings if strict else options.settings_or_defaults)(config, data)
        detected = rms.detect(os.environ, scheduler)
        found = find_session(detected, settings.victoria_datadir, job_id)
        if not found and _was_killed(settings.victoria_datadir, job_id, detected.job_id(), strict):
            raise SupervisorKilled
        if not found:
            tell("nothing to stop here. For a job that another shell started, give --job")
            return
        closed = found[0].stop(collectors=collectors or not server, server=server or not collectors)
        if closed.closed:
            tell(f"stopped. For the report: omnistat-lite report --data {shlex.quote(closed.folder)}")
        if closed.stalled:
            sys.exit(STALLED_EXIT_CODE)
        if strict and closed.partial:
            raise OmnistatError("not every node's collector ran to the end, and --strict was given")


def _was_killed(data: str, named: str | None, surrounding: str | None, strict: bool) -> bool:
    """Give the surrounding job its real end. Without one, only --strict asks: the folder may be stalled."""
    from omnistat_lite.job.folder import NoSuchJob, find_recordings
    from omnistat_lite.supervisor.closing import close_abandoned

    if not strict and (named or not surrounding):
        return False
    job_id = named or surrounding
    try:
        last = within(5, lambda: find_recordings(Path(data), rms.spellings(job_id) if job_id else None))[-1]
    except NoSuchJob:
        return False
    abandoned = last.job.end_ms is None and last.job.supervisor_alive() is False
    if abandoned and surrounding and not named:
        within(5, lambda: close_abandoned(last.folder, None))
    return abandoned or (strict and last.job.interruption == SUPERVISOR_KILLED)
