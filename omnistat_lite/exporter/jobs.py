"""The jobs on a node that they may share, and which GPU is whose."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.exporter.gpus import GpuView
from omnistat_lite.job import jobfile
from omnistat_lite.job.jobfile import Tags
from omnistat_lite.sources.base import Context, Row
from omnistat_lite.sources.tags import HALF_WRITTEN_READS, JobTags, written_ms

MAX_JOBS = 1000


class Tenant(NamedTuple):
    """A job on this node, and the GPUs that it names."""

    tags: Tags
    gpus: tuple[str, ...] | None  # None: its file does not say


class NodeJobs(JobTags):
    """The job of the job file, and those of the job folder, which has one such file for each."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.tenants: Sequence[Tenant] = ()
        self._folder = context.settings.job_detection_folder
        self._filed: dict[str, Tenant] = {}  # by path
        self._failures: dict[str, int] = {}
        self._began_by = ""  # the file that `began_ms` was taken from

    def labels(self) -> dict[str, str]:
        return {"instance": self._context.node, **job_labels(sole(self.tenants))}

    def read(self) -> Row:
        row = super().read()
        if self.follows:
            self._read_folder()
        by_id = {each.tags.jobid: each for each in self._filed.values()}
        if tags := self._tags:  # which may tell the step too
            by_id[tags.jobid] = by_id.get(tags.jobid, Tenant(tags, None))._replace(tags=tags)
        self.tenants = list(by_id.values())
        if len(self._filed) == 1 and not tags and self._began_by != (path := next(iter(self._filed))):
            with contextlib.suppress(OSError):
                self.began_ms, self._began_by = written_ms(os.lstat(path), self._context), path
        return row

    def _read_folder(self) -> None:
        """Read the job files. A job whose file cannot be read stays as it was."""
        filed, failures = {}, {}
        for path in self._paths():
            try:
                if found := jobfile.read_job_and_gpus(path):
                    filed[path] = Tenant(*found)
            except (OmnistatError, OSError) as error:
                failures[path] = self._failures.get(path, 0) + 1
                if failures[path] == HALF_WRITTEN_READS:
                    self._context.note(self.name, describe(error))
                if path in self._filed:
                    filed[path] = self._filed[path]
        self._filed, self._failures = filed, failures

    def _paths(self) -> list[str]:
        try:
            names = sorted(name for name in os.listdir(self._folder) if not name.startswith("."))
        except FileNotFoundError:
            return []
        except OSError as error:
            self._context.note(self.name, f"{describe(error)}. Check job_detection_folder.")
            return []
        if len(names) > MAX_JOBS:
            self._context.note(self.name, f"only the first {MAX_JOBS} files of {self._folder} are read")
        return [os.path.join(self._folder, name) for name in names[:MAX_JOBS]]


def sole(tenants: Sequence[Tenant]) -> Tags | None:
    return tenants[0].tags if len(tenants) == 1 else None


def job_labels(tags: Tags | None) -> dict[str, str]:
    return {"jobid": tags.jobid, "user": tags.user} if tags else {}


def holder(gpu: GpuView, gpus: Sequence[GpuView], count: int, tenants: Sequence[Tenant]) -> Tags | None:
    """The job that holds a GPU, or None if it is free or shared.

    `gpus` are those that answer, of the node's `count`.
    """
    if len(tenants) == 1 and tenants[0].gpus is None:
        return tenants[0].tags
    names = {name.lower() for name in (gpu.uuid, gpu.pci, _number(gpu, gpus, count)) if name}
    return sole([each for each in tenants if names.intersection(map(str.lower, each.gpus or ()))])


def _number(gpu: GpuView, gpus: Sequence[GpuView], count: int) -> str | None:
    """The scheduler's number for a GPU, where it is certain.

    It counts MIG slices as GPUs, and all vendors' in one row.
    """
    if len({each.vendor for each in gpus}) > 1:
        return None
    if all(each.card.isdigit() for each in gpus):
        return gpu.card
    return str(gpus.index(gpu)) if len(gpus) == count else None
