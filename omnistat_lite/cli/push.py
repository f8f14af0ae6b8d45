"""The command `push`, which sends ended jobs to a central server."""

from __future__ import annotations

from pathlib import Path

import click

from omnistat_lite import rms
from omnistat_lite.analysis.listing import state_of
from omnistat_lite.analysis.units import counted
from omnistat_lite.cli import options
from omnistat_lite.errors import OmnistatError, describe, tell
from omnistat_lite.job.folder import survey
from omnistat_lite.reading.choice import recordings_in
from omnistat_lite.report.progress import progress_bar
from omnistat_lite.store.external import ExternalClient, NotTaken
from omnistat_lite.store.fallback import with_all_parts
from omnistat_lite.store.upload import upload


@click.command()
@options.data
@options.job_option("Which job. [default: all that have ended]")
@options.config
def push(data: str | None, job_id: str | None, config: str | None) -> None:
    """Upload ended jobs to the external server. Only what it lacks is sent.

    \b
    Example:
      omnistat-lite push --job 1234 --config central.config
    """
    settings = options.settings(config, data)
    server = ExternalClient(settings)
    folder = Path(settings.victoria_datadir)
    recordings, damaged = ([], []) if job_id else survey(folder)
    recordings = [] if job_id else with_all_parts(folder, recordings)
    recordings = recordings or recordings_in(folder, rms.spellings(job_id) if job_id else None)
    failures = len(damaged)
    for problem in damaged:
        tell(str(problem))
    for each in recordings:
        name = each.folder.path.name
        if state_of(each) == "running":
            tell(f"{name} is still running. Push it when it has ended")
            if job_id:
                failures += 1
            continue
        try:
            with progress_bar(f"Sending {name}") as progress:
                sent = upload(server, each, progress)
            counts = {"block": sent.blocks, "lost sample": sent.samples}
            what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
            print(f"{name}: {what} sent" if what else f"{name}: already there", flush=True)
        except NotTaken:
            raise  # nor would any other job be
        except (OmnistatError, OSError) as error:
            tell(f"{name}: {describe(error)}")
            failures += 1
    if failures:
        raise OmnistatError(f"{counted(failures, 'job')} not pushed. Pushing again sends only the rest")
