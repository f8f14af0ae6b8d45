"""Gives an external server what it lacks of a job that has ended."""

from __future__ import annotations

import time
from typing import NamedTuple

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import Recording
from omnistat_lite.journal.segment import list_segments
from omnistat_lite.store.audit import audit, mend
from omnistat_lite.store.external import HIDDEN_SECONDS, ExternalClient
from omnistat_lite.store.fallback import journals_of, lasting_facts
from omnistat_lite.store.fill import NotStored, Progress, fill, lacks_blocks
from omnistat_lite.store.job_facts import facts_block

_DAY_MS = 86_400_000


class Upload(NamedTuple):
    """What was sent to a server, which now holds the whole job."""

    blocks: int
    samples: int  # of blocks for which it had a receipt
    repeats: bool  # it holds some sample twice


def receipts_view(server: ExternalClient, job: Job) -> ExternalClient:
    """A wide view of the job's receipts.

    A writer's id is unique anyway, and a receipt that is overlooked doubles its block.
    """
    return server.about(job, (job.launched_ms - _DAY_MS, (job.end_ms or round(time.time() * 1000)) + _DAY_MS))


def upload(server: ExternalClient, recording: Recording, progress: Progress | None = None) -> Upload:
    """Send what the server lacks, and return once it shows it all."""
    client = receipts_view(server, recording.job)
    journals, facts = journals_of(recording), [facts_block(lasting_facts(recording))]
    files = [recording.folder.facts, *(segment for each in journals for segment in list_segments(each))]
    age = max(time.time() - max((file.stat().st_mtime for file in files if file.exists()), default=0), 0)
    # What the job itself has just sent looks missing for a while, and must not be sent twice.
    deadline = time.monotonic() + HIDDEN_SECONDS - age
    while time.monotonic() < deadline and lacks_blocks(client, journals, facts):
        time.sleep(client.poll_seconds)
    try:
        missing = fill(client, journals, progress=progress, also=facts)
    except NotStored:
        raise OmnistatError(
            f"{server.write_url} took job {recording.job.id}, but {server.url} does not show it. Check that "
            "both name one server, and that its -retentionPeriod reaches back to the job"
        ) from None
    found, mended = audit(server, recording.job, just_sent=missing > 0), 0
    if found.short and (mended := mend(found, journals)):
        found = audit(server, recording.job, just_sent=True)
    if found.short:
        raise OmnistatError(
            f"{server.url} does not keep all the samples of job {recording.job.id}. Ask its administrator "
            "whether a storage node is missing, or -dedup.minScrapeInterval is longer than 1ms"
        )
    return Upload(missing, mended, found.repeats)
