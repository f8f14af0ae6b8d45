"""A job's facts as series, so that a server alone is enough for its report."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import zlib
from collections import defaultdict
from dataclasses import asdict

from omnistat_lite import metrics
from omnistat_lite.errors import warn
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import FORMAT, MAX_FACTS_BYTES
from omnistat_lite.journal.block import MALFORMED, Block, Table
from omnistat_lite.store.client import Client

_FACTS_WRITER = 1 << 62  # a bit that no real writer's id has


def facts_block(job: Job) -> Block:
    """A job's facts as a block.

    The same facts make the same block, so its receipt tells whether a server has them.
    """
    record = json.dumps({"format": FORMAT, **asdict(job)}, sort_keys=True)
    text = base64.b64encode(zlib.compress(record.encode())).decode()
    edition = hashlib.sha256(text.encode()).hexdigest()[:12]
    size = metrics.MAX_LABEL_CHARACTERS
    series = tuple(
        metrics.JOB_FACTS.series(edition=edition, part=start // size, text=text[start : start + size])
        for start in range(0, len(text), size)
    )
    stamp = job.end_ms or job.start_ms
    table = Table(series, [stamp], [len(series)] * len(series))
    return Block.pack(int(edition, 16) | _FACTS_WRITER, stamp, {"jobid": job.id, "user": job.user}, [table])


def stored_jobs(client: Client, **labels: str) -> list[Job]:
    """The newest facts of each recording with these labels, oldest first."""
    editions: dict[str, dict[str, str]] = defaultdict(dict)
    for row in client.export([f'__name__="{metrics.JOB_FACTS.name}",{metrics.label_text(labels)}']):
        editions[row.labels.get("edition", "")][row.labels.get("part", "")] = row.labels.get("text", "")
    jobs, too_new = [], False
    for parts in editions.values():
        with contextlib.suppress(*MALFORMED):  # some parts may still be hidden
            packed = base64.b64decode("".join(parts[str(number)] for number in range(len(parts))))
            record = json.loads(zlib.decompressobj().decompress(packed, MAX_FACTS_BYTES))
            if record.get("format", 1) > FORMAT:
                too_new = True
            else:
                jobs.append(Job.from_json(record))
    if too_new:
        warn("jobs that a later release sent to the server are passed over. Upgrade omnistat-lite")
    jobs.sort(key=lambda job: (job.launched_ms, job.end_ms or 0, job.start_ms))
    return list({(job.id, job.user, job.launched_ms): job for job in jobs}.values())
