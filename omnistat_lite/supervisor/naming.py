"""The names that are stored for what a user asked to run. A word that names no program may be a secret."""

from __future__ import annotations

import os
import re
import shutil

from omnistat_lite.job.facts import Job, Step

_FAILED_START_MS = 3000


def program_name(word: str) -> str | None:
    """The name of the program that a word runs, or None.

    Its shape does not tell a misplaced argument from a program.
    """
    return os.path.basename(word) if shutil.which(word) else None


def step_name(step: Step, job: Job) -> str:
    """The name under which a step is stored.

    A scheduler names a step after its first word, even if that could not be started.
    """
    lasted = step.end_ms is None or step.end_ms - step.start_ms > _FAILED_START_MS
    unsuspected = job.exit_code == 0 and not re.search(r"[=\s]", step.name)
    places = step.name, os.path.join(job.working_folder or "/", step.name)
    return step.name if lasted or unsuspected or any(map(program_name, places)) else ""
