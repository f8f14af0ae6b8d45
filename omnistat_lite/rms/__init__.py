"""The schedulers (resource management systems), one in each module."""

from __future__ import annotations

from collections.abc import Mapping

from omnistat_lite.errors import UsageError
from omnistat_lite.rms.base import Scheduler
from omnistat_lite.rms.flux import Flux
from omnistat_lite.rms.local import Local
from omnistat_lite.rms.pbs import Pbs
from omnistat_lite.rms.slurm import Slurm

SCHEDULERS: tuple[type[Scheduler], ...] = (Flux, Slurm, Pbs, Local)  # the first that is present wins


def detect(environ: Mapping[str, str], chosen: str | None = None) -> Scheduler:
    if chosen:
        if not (scheduler := named(chosen, environ)).present():
            raise UsageError(
                f"--scheduler is {chosen}, but this is not inside a job of it. Leave the flag out"
            )
        return scheduler
    return next(scheduler for kind in SCHEDULERS if (scheduler := kind(environ)).present())


def spellings(job_id: str) -> set[str]:
    """What a user's job id may be stored as, whichever scheduler it is from."""
    return {kind({}).canonical_id(job_id) for kind in SCHEDULERS}


def named(name: str, environ: Mapping[str, str]) -> Scheduler:
    return next(kind for kind in SCHEDULERS if kind.name == name)(environ)


def recorded_as(name: str) -> Scheduler:
    """The scheduler that a recording names, for reading. One that this release lacks counts as none."""
    return next((kind for kind in SCHEDULERS if kind.name == name), Local)({})
