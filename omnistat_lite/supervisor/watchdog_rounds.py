"""The supervisor's side of the watchdog: it starts a round of judging when one is due."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import shutil
import signal
import subprocess
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from omnistat_lite.cgroup import MemoryLimit
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import Job
from omnistat_lite.job.output import say
from omnistat_lite.process import in_background, our_command
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.supervisor.stop_conditions import why_not_judged

_CPU_SHARE = 0.04
_WRITING_MS = 2000
_ROUND_SECONDS = 600.0  # then a round is taken to hang
# A verdict is stale once its round has taken this long, and this many times as long as it has computed.
_FRESH_SECONDS, _FRESH_FACTOR = 10.0, 4
_HOOK_SECONDS = 40.0  # the round itself ends a hook before then
log = logging.getLogger(__name__)


class Round(NamedTuple):
    """What a round of judging is started with."""

    job: dict[str, Any]
    settings: dict[str, Any]
    folder: str
    journals: list[str]
    scratch: str
    working_folder: str
    output: int | str  # the job's standard error, as a descriptor or a path
    now_ms: int
    stop_on_stall: bool
    hook_input: dict[str, object] | None = None  # then it only gives this to the command of --on-finding


class Answer(NamedTuple):
    """What a round of judging asks of the supervisor."""

    pause_seconds: float
    stalled_seconds: float | None  # given if the job is to be ended
    # How that is told, in the job's output and to the hook. The supervisor has the last word.
    text: str = ""
    hook_input: dict[str, object] | None = None


def lag_ms(job: Job) -> int:
    """By how much a round stays behind, since the newest samples may still be on their way to the journal."""
    return round(_WRITING_MS + len(job.nodes) * 2 + 1000 * job.interval_seconds)


class WatchdogRounds:
    """Starts the watchdog's rounds when they are due, and takes their answers."""

    def __init__(self, job: Job, settings: Settings, output: int | None, working_folder: str) -> None:
        self._job, self._settings, self._output, self._working_folder = job, settings, output, working_folder
        wait = max(settings.warn_after or math.inf, settings.min_samples * job.interval_seconds)
        self._wait, self._usual_pause, self._due = wait, wait / 2.5, time.monotonic() + wait
        self._began = 0.0
        self._orders: Round | None = None
        self._round: subprocess.Popen[bytes] | None = None
        self._scratch: Path | None = None

    def is_due(self) -> bool:
        return not self._round and time.monotonic() >= self._due

    def pause(self) -> float:
        """The seconds until it is next needed, if no round ends before."""
        return 60 if self._round else self._due - time.monotonic()

    def hurry(self) -> None:
        """Have a round as soon as what has just been written is within its sight."""
        if self._settings.warn_after:
            self._due = min(self._due, time.monotonic() + lag_ms(self._job) / 1000)

    def postpone(self) -> None:
        self._due = time.monotonic() + self._wait

    def start(
        self, folder: Path, journals: list[Path], nodes: list[str], caller: int, now_ms: int, may_stop: bool
    ) -> None:
        self._due = time.monotonic() + self._usual_pause
        job = replace(self._job, nodes={node: self._job.nodes[node] for node in nodes})
        facts = asdict(job), asdict(self._settings), str(folder), list(map(str, journals))
        try:
            self._scratch = self._scratch or make_scratch()
            if shortage := why_not_judged(MemoryLimit.find(), len(nodes)):
                raise OmnistatError(shortage)
            output = f"/proc/{caller}/fd/2" if self._output is None else self._output
            self._launch(Round(*facts, str(self._scratch), self._working_folder, output, now_ms, may_stop))
        except (OSError, OmnistatError) as error:
            log.warning("the job is not judged now: %s", describe(error))

    def _launch(self, orders: Round) -> None:
        scratch, self._orders, self._began = Path(orders.scratch), orders, time.monotonic()
        (scratch / "orders").write_text(json.dumps(orders._asdict()))
        with (scratch / "orders").open() as given, (scratch / "answer").open("w") as answer:
            self._round = subprocess.Popen(
                our_command("watchdog.round"),
                stdin=given,
                stdout=answer,
                stderr=subprocess.STDOUT,
                pass_fds=[] if self._output is None else [self._output],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )

    def take_answer(self) -> Answer | None:
        """The answer of a round that has just ended, unless it has gone stale."""
        if not self._round or not self._scratch:
            return None
        pid, status, usage = os.wait4(self._round.pid, os.WNOHANG)
        age, cpu_seconds = time.monotonic() - self._began, usage.ru_utime + usage.ru_stime
        if not pid:
            if age >= _ROUND_SECONDS:
                os.kill(self._round.pid, signal.SIGKILL)
            return None
        self._round.returncode = status
        self._round, text = None, ""
        try:
            text = (self._scratch / "answer").read_text(errors="replace")
            answer = Answer(*json.loads(text.splitlines()[-1]))
        except (OSError, ValueError, LookupError, TypeError):
            log.warning("a round of judging failed: %s", text[-2000:])
            answer = Answer(self._usual_pause, None)
        # A short wait is for a trial, whose warnings must come on time.
        least = cpu_seconds / _CPU_SHARE if self._usual_pause >= 24 else 0
        self._due = self._began + max(answer.pause_seconds, least)
        return answer if age <= max(_FRESH_SECONDS, _FRESH_FACTOR * cpu_seconds) else None

    def announce(self, answer: Answer) -> None:
        """Tell of a stop that is being carried out."""
        assert self._orders
        in_background(say, self._orders.output, answer.text).join(2)
        if self._settings.on_finding:
            with contextlib.suppress(OSError):
                self._launch(self._orders._replace(hook_input=answer.hook_input))

    def tend_hook(self) -> float:
        """The seconds after which to call this again, which are infinite once the stop has been announced."""
        if self._round and self._round.poll() is None:
            if time.monotonic() < self._began + _HOOK_SECONDS:
                return 0.2
            self._round.kill()
        self._round = None
        return math.inf

    def close(self) -> None:
        if self._round:
            self._round.kill()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
