"""What a job is called where it is only named after an interpreter or a launcher."""

from __future__ import annotations

import re

from omnistat_lite.analysis.summary import ProcessUsage, Summary
from omnistat_lite.sources.usage.naming import is_launcher

_PYTHON = re.compile(r"python[0-9.]*[dt]?")


def busiest_first(summary: Summary) -> list[ProcessUsage]:
    return sorted(
        summary.processes, key=lambda each: (not each.max_gpu_memory_bytes, -(each.cpu_seconds or 0))
    )


def _says_little(name: str) -> bool:
    return bool(_PYTHON.fullmatch(name)) or is_launcher(name) or name == "torchrun"


def title_of(summary: Summary) -> str | None:
    """Return the job's own name, or else the script or program that did its work."""
    name = summary.job.name
    if not name or summary.job.named or not _says_little(name):
        return name
    # What a Python script starts is only its helper.
    found = (
        each.script or (None if _PYTHON.fullmatch(name) else each.command) for each in busiest_first(summary)
    )
    return next((each for each in found if each and not _says_little(each)), name)
