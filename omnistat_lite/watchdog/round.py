"""One round of judging, in a process that ends afterwards, so that the job has its memory back."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder, Recording, replacing
from omnistat_lite.job.output import say
from omnistat_lite.journal.profile import ProfileReader
from omnistat_lite.process import refuse_huge_pages, set_name
from omnistat_lite.reading.stacks import recent_stacks
from omnistat_lite.report.latest_stacks import latest_stacks
from omnistat_lite.store.journal_reader import JournalReader
from omnistat_lite.supervisor.watchdog_rounds import Answer, Round, lag_ms
from omnistat_lite.watchdog.judging import judge, wait_seconds
from omnistat_lite.watchdog.ledger import Event, Ledger
from omnistat_lite.watchdog.telling import event_json, event_text, run_hook

FORMAT = 1


@dataclass
class _Memory:
    """What one round leaves for the next, in the supervisor's private folder."""

    ledger: Ledger
    reader: JournalReader = field(default_factory=JournalReader)
    profile_offsets: dict[Path, int] = field(default_factory=dict)


def main() -> None:
    set_name("omnistat-judge")
    refuse_huge_pages()
    orders = Round(**json.loads(sys.stdin.readline()))
    job, settings, folder = (
        Job.from_json(orders.job),
        Settings(**orders.settings),
        JobFolder(Path(orders.folder)),
    )
    if orders.hook_input:
        _run_hook(orders, settings, orders.hook_input)
        os._exit(0)
    saved, wait = Path(orders.scratch, "memory"), wait_seconds(settings, job)
    memory = pickle.loads(saved.read_bytes()) if saved.exists() else _Memory(Ledger(1000 * wait))
    now_ms = orders.now_ms - lag_ms(job)
    first_ms = memory.ledger.first_ms(now_ms)
    journals = list(map(Path, orders.journals))
    memory.reader.forget(first_ms - lag_ms(job))
    memory.reader.catch_up(journals, Path(orders.scratch, f"{now_ms}.spool"))
    profiles = ProfileReader((each.parent for each in journals), first_ms, memory.profile_offsets)
    judgement = judge(memory.reader, profiles, job, settings, first_ms, now_ms)
    events = memory.ledger.take(judgement, now_ms, orders.stop_on_stall)
    with replacing(saved) as draft:
        draft.write_bytes(pickle.dumps(memory))
    with contextlib.suppress(OSError), replacing(folder.findings) as draft:
        findings = [
            {"rule": rule, "message": each.finding.message, "endless": each.rule.outlasts_any_limit}
            for rule, each in memory.ledger.warned.items()
        ]
        record = {"format": FORMAT, "time_ms": now_ms, "findings": findings, "phases": judgement.phases}
        draft.write_text(json.dumps(record))
    answer = Answer((memory.ledger.next_ms(now_ms) - now_ms) / 1000, None)
    for event in events:
        if event.kind != "stopped":
            _tell(event, Recording(folder, job), settings, orders)
        elif len(events) == 1:  # the job may resume while the others are told, so the next round decides
            text = event_text(event, orders.now_ms, wait, "", "")
            stalled_seconds = (now_ms - event.current.since_ms) / 1000
            answer = Answer(
                answer.pause_seconds, stalled_seconds, text, event_json(event, job, orders.now_ms, text)
            )
    print(json.dumps(answer), flush=True)
    os._exit(0)


def _tell(event: Event, recording: Recording, settings: Settings, orders: Round) -> None:
    now_ms, file, stacks = orders.now_ms, recording.folder.path / "stacks.txt", ""
    if event.kind == "stopping":
        with contextlib.suppress(OSError), replacing(file) as draft:
            draft.write_text(latest_stacks(recent_stacks(recording), time.time() * 1000, most=None), "utf-8")
    elif event.kind == "began" and event.current.rule.shows_stacks:
        stacks = latest_stacks(recent_stacks(recording, fresh=False), now_ms)
    text = event_text(event, now_ms, wait_seconds(settings, recording.job), stacks, str(file))
    say(orders.output, text)
    _run_hook(orders, settings, event_json(event, recording.job, now_ms, text))


def _run_hook(orders: Round, settings: Settings, finding: dict[str, object]) -> None:
    if settings.on_finding and (problem := run_hook(settings, orders.working_folder, finding)):
        say(orders.output, f"omnistat-lite: warning: the command of --on-finding failed: {problem}\n")
