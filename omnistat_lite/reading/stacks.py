"""Gets a job's newest stacks. A running job is asked for fresh ones, through its folder."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from omnistat_lite.analysis.listing import state_of
from omnistat_lite.analysis.profile import NodeStacks
from omnistat_lite.errors import describe, warn
from omnistat_lite.job.folder import Recording, replacing
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.store.fallback import journals_of

PATIENCE_SECONDS = 30
_CLOCKS_DIFFER_MS = 300_000
_RECENT_MS = 300_000


def recent_stacks(recording: Recording, fresh: bool = True) -> Iterator[NodeStacks]:
    """Yields each node's stacks since the request, or where it has no answer, those of its last minutes."""
    running = state_of(recording) == "running"
    since_ms = int(time.time() * 1000) - _CLOCKS_DIFFER_MS - _RECENT_MS if running else 0
    passed: dict[Path, int] = {}
    asks = fresh and running and recording.folder.profiles.is_dir()
    answered = _ask(recording, since_ms, passed) if asks else {}
    profiles = ProfileReader((journal.parent for journal in journals_of(recording)), since_ms, passed)
    for node in recording.job.nodes:
        if stacks := NodeStacks.of(profiles.read(node), node):
            yield stacks.only(stacks.times >= answered.get(node, stacks.times[-1] - _RECENT_MS))


def _ask(recording: Recording, since_ms: int, passed: dict[Path, int]) -> dict[str, float]:
    """Asks for fresh stacks, and returns when each node that has answered began to take them."""
    request = os.urandom(8).hex()
    try:
        with replacing(recording.folder.stacks_request) as draft:
            draft.write_text(request)
    except OSError as error:
        warn(f"cannot ask the job for fresh stacks ({describe(error)}), so these are its last ones")
        return {}
    answers, deadline = {}, time.monotonic() + PATIENCE_SECONDS
    while (waiting := [n for n in recording.job.nodes if n not in answers]) and time.monotonic() < deadline:
        time.sleep(0.5)
        profiles = ProfileReader([recording.folder.path], since_ms, passed)
        for node in waiting:
            blocks = list(profiles.read(node))
            if any(json.dumps(request) in name for rows in blocks for name in rows.names):
                stacks = NodeStacks.of(blocks)
                # An answer has a row at its start, and one at its end.
                began = stacks.times[stacks.whose(lambda who: who.program == request)]
                if len(began) > 1:
                    answers[node] = float(began[0])
    if waiting:
        warn(f"{len(waiting):,} of the job's nodes did not answer, so theirs are older stacks")
    return answers
