"""Each module speaks one scheduler."""

from __future__ import annotations

from collections.abc import Mapping

from omnistat_lite.rms.base import Scheduler
from omnistat_lite.rms.local import Local
from omnistat_lite.rms.slurm import Slurm

SCHEDULERS: tuple[type[Scheduler], ...] = (Slurm, Local)  # the first that is present wins


def detect(environ: Mapping[str, str]) -> Scheduler:
    return next(scheduler for kind in SCHEDULERS if (scheduler := kind(environ)).present())


def named(name: str, environ: Mapping[str, str]) -> Scheduler:
    return next(kind for kind in SCHEDULERS if kind.name == name)(environ)
