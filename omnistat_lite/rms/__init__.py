"""The schedulers (resource management systems), one in each module."""

from __future__ import annotations

import importlib
from collections.abc import Mapping

from omnistat_lite.errors import UsageError
from omnistat_lite.rms.base import Scheduler

# The first that is present wins. Each is loaded when it is needed, to save memory on the nodes.
SCHEDULERS = ("flux", "slurm", "pbs", "local")


def detect(environ: Mapping[str, str], chosen: str | None = None) -> Scheduler:
    if chosen:
        if not (scheduler := named(chosen, environ)).present():
            raise UsageError(
                f"--scheduler is {chosen}, but this is not inside a job of it. Leave the flag out"
            )
        return scheduler
    return next(scheduler for name in SCHEDULERS if (scheduler := named(name, environ)).present())


def spellings(job_id: str) -> set[str]:
    """What a user's job id may be stored as, whichever scheduler it is from."""
    return {named(name, {}).canonical_id(job_id) for name in SCHEDULERS}


def named(name: str, environ: Mapping[str, str]) -> Scheduler:
    """The scheduler of this name, such as the class `Slurm` in the module `slurm`."""
    kind: type[Scheduler] = getattr(importlib.import_module(f"{__name__}.{name}"), name.title())
    return kind(environ)


def recorded_as(name: str) -> Scheduler:
    """The scheduler that a recording names, for reading. One that this release lacks counts as none."""
    return named(name if name in SCHEDULERS else "local", {})
