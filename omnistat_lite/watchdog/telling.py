"""Tells of an event: in the job's output, and to the user's own command."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import signal
import subprocess
import textwrap

from omnistat_lite.analysis.units import as_time, moment, show
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import describe, printable
from omnistat_lite.job.facts import Job
from omnistat_lite.watchdog.ledger import Event

HOOK_SECONDS = 30
_STACK_LINES = 14


def event_text(event: Event, now_ms: int, wait_seconds: float, stacks: str, stacks_file: str) -> str:
    found, lasted = event.current.finding, show(round((now_ms - event.current.since_ms) / 1000), "seconds")
    paragraphs = {
        "began": [f"{found.severity}, {found.rule}: {found.message}", f"-> {found.advice}"],
        "ended": [f"the {found.rule} that began about {lasted} ago has ended."],
        "stopping": [
            f"as --stop-on asks, the job will be ended in {show(wait_seconds, 'seconds')}, unless it resumes."
            f" Every process's stack is in {stacks_file}"
        ],
        "stopped": [f"as --stop-on asks, the job is being ended. It has been stalled for {lasted}."],
    }[event.kind]
    paragraphs[0] = f"omnistat-lite, {moment(as_time(now_ms))}: {paragraphs[0]}"
    lines = [
        line
        for place, words in enumerate(paragraphs)
        for line in textwrap.wrap(
            printable(words),
            100,
            initial_indent="  " if place else "",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]
    return "".join(f"{line}\n" for line in [*lines, *(f"  {s}" for s in stacks.splitlines()[:_STACK_LINES])])


def event_json(event: Event, job: Job, now_ms: int, text: str) -> dict[str, object]:
    found = event.current.finding
    return {
        "event": event.kind,
        "job": job.id,
        "time": as_time(now_ms).isoformat(timespec="seconds"),
        **{key: getattr(found, key) for key in ("rule", "severity", "message", "advice", "nodes", "gpus")},
        "text": text,
    }


def run_hook(settings: Settings, folder: str, finding: dict[str, object]) -> str | None:
    """Runs the user's command, and returns what went wrong with it.

    The finding reaches the command only through its standard input.
    """
    try:
        with subprocess.Popen(
            shlex.split(settings.on_finding or ""),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            start_new_session=True,
        ) as hook:
            try:
                hook.communicate(f"{json.dumps(finding)}\n".encode(), HOOK_SECONDS)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(OSError):
                    os.killpg(hook.pid, signal.SIGKILL)
                return f"it was ended after {HOOK_SECONDS} s"
    except OSError as error:
        return describe(error)
    return f"its exit code was {hook.returncode}" if hook.returncode else None
