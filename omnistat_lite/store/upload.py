"""Gives an external server what it lacks of a job that has ended."""

from __future__ import annotations

import time

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import Recording
from omnistat_lite.journal.segment import list_segments
from omnistat_lite.store.external import HIDDEN_SECONDS, ExternalClient
from omnistat_lite.store.fallback import journals_of, lasting_facts
from omnistat_lite.store.fill import NotStored, Progress, fill, lacks_blocks
from omnistat_lite.store.job_facts import facts_block

_DAY_MS = 86_400_000
_SHARD_LAG_SECONDS = 2.0  # a cluster's storage nodes each show new samples at a moment of their own


def receipts_view(server: ExternalClient, job: Job) -> ExternalClient:
    """A wide view of the job's receipts.

    A writer's id is unique anyway, and a receipt that is overlooked doubles its block.
    """
    return server.about(job, (job.launched_ms - _DAY_MS, (job.end_ms or round(time.time() * 1000)) + _DAY_MS))


def upload(server: ExternalClient, recording: Recording, progress: Progress | None = None) -> int:
    """Send the blocks that the server lacks, and return how many once it shows them all."""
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
    if (missing or age < HIDDEN_SECONDS) and server.url != server.write_url:
        time.sleep(_SHARD_LAG_SECONDS)
    return missing
