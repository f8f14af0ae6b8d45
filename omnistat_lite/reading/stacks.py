"""Gets a job's newest stacks. A running job is asked for fresh ones, through its folder."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from omnistat_lite.analysis.listing import state_of
from omnistat_lite.analysis.stacks import NodeStacks
from omnistat_lite.errors import describe, warn
from omnistat_lite.job.folder import Recording, replacing
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.store.fallback import journals_of

PATIENCE_SECONDS = 30
_CLOCKS_DIFFER_MS = 300_000
_RECENT_MS = 300_000


def recent_stacks(recording: Recording, fresh: bool = True) -> list[tuple[str, NodeStacks]]:
    """By node. They are those since the request, or where it has no answer, those of the last minutes."""
    folder, nodes = recording.folder, list(recording.job.nodes)
    answers = (
        _ask(recording) if fresh and state_of(recording) == "running" and folder.profiles.is_dir() else {}
    )
    running = state_of(recording) == "running"
    parts = [journal.parent for journal in journals_of(recording)]
    profiles = ProfileReader(parts, running * (int(time.time() * 1000) - 2 * _RECENT_MS))
    return [(node, answers.get(node) or _last_of(NodeStacks.of(profiles.read(node)))) for node in nodes]


def _last_of(stacks: NodeStacks) -> NodeStacks:
    return stacks.only(stacks.times >= stacks.times[-1] - _RECENT_MS) if len(stacks) else stacks


def _ask(recording: Recording) -> dict[str, NodeStacks]:
    request, since_ms = os.urandom(8).hex(), int(time.time() * 1000) - _CLOCKS_DIFFER_MS
    try:
        with replacing(recording.folder.stacks_request) as draft:
            draft.write_text(request)
    except OSError as error:
        warn(f"cannot ask the job for fresh stacks ({describe(error)}), so these are its last ones")
        return {}
    passed: dict[Path, int] = {}
    answers, deadline = {}, time.monotonic() + PATIENCE_SECONDS
    while (waiting := [n for n in recording.job.nodes if n not in answers]) and time.monotonic() < deadline:
        time.sleep(0.5)
        profiles = ProfileReader([recording.folder.path], since_ms, passed)
        for node in waiting:
            blocks = list(profiles.read(node))
            if any(json.dumps(request) in name for rows in blocks for name in rows.names):
                stacks = NodeStacks.of(blocks)
                # An answer has a row at its start, and one at its end.
                began = stacks.times[stacks.of_whos(who.program == request for who in stacks.whos)]
                if len(began) > 1:
                    answers[node] = stacks.only(stacks.times >= began[0])
    if waiting:
        warn(f"{len(waiting):,} of the job's nodes did not answer, so theirs are older stacks")
    return answers
