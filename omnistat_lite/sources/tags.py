"""Which job the samples belong to, kept in step with the job file and the step file."""

from __future__ import annotations

import contextlib
import os
import re
import time

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job import jobfile
from omnistat_lite.job.jobfile import Tags
from omnistat_lite.sources.base import Context, Reading, Row, Source

HALF_WRITTEN_READS = 3


def _info(tags: Tags | None) -> Reading:
    labels = tags._asdict() if tags else {}
    own_labels = {key: value for key, value in labels.items() if key not in metrics.SHARED_LABELS}
    return {metrics.JOB_INFO.series(**own_labels): 1}


class _Followed:
    """A file's tags, which stay as they were while it cannot be read."""

    def __init__(self, path: str, context: Context) -> None:
        self.path = path
        self.tags: Tags | None = None
        self._context = context
        self._failures = 0

    def refresh(self, own: Tags | None = None) -> None:
        """Read the file again. Where there is none, one is written from `own`."""
        try:
            self.tags = jobfile.read_job_file(self.path)
            if own and not self.tags:
                jobfile.create_job_file(self.path, own)
            self._failures = 0
        except (OmnistatError, OSError) as error:
            self._failures += 1
            if self._failures == HALF_WRITTEN_READS:
                self._context.note(JobTags.name, describe(error))


class JobTags(Source):
    """The tags that a collector puts on its series.

    On its own a collector follows the files wherever they lead. In a job it never takes another's id.
    """

    name = "job-file"
    period = 0.1

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own = self._tags = Tags.of(context.job) if context.job else None
        settings = context.settings
        self.follows = settings.enable_rms and not (
            settings.host_skip and re.match(settings.host_skip, context.node)
        )
        path = settings.job_detection_file or (None if self._own else jobfile.DEFAULT_PATH)
        self._job_file = _Followed(path, context) if path and self.follows else None
        self._step_file = _Followed(settings.step_detection_file, context)
        self._reading = _info(self._tags) if self._own or self.follows else {}
        self.began_ms = context.job.launched_ms if context.job else 0

    def labels(self) -> dict[str, str]:
        """The labels that every series carries."""
        tags = self._own or self._tags
        return {"instance": self._context.node, **({"jobid": tags.jobid, "user": tags.user} if tags else {})}

    def read(self) -> Row:
        files = [self._step_file] if self._has_step_file() else []
        files += [self._job_file] if self._job_file else []
        for file in files:
            file.refresh(self._own if file is self._job_file else None)
        for file in files:
            if file.tags and (not self._own or file.tags.jobid == self._own.jobid):
                return self._take(file.tags, file.path)
        return self._take(self._own, "")

    def _has_step_file(self) -> bool:
        path = self._step_file.path
        if self.follows and os.access(path, os.F_OK):
            with contextlib.suppress(OSError):  # every user's jobs share the name, so another's is no fault
                return not self._own or os.lstat(path).st_uid in (0, os.geteuid())
        self._step_file.tags = None
        return False

    def _take(self, tags: Tags | None, path: str) -> Row:
        if tags != self._tags:
            if tags and not (self._tags and self._tags.jobid == tags.jobid):
                self.began_ms = written_ms(os.lstat(path), self._context)
            self._tags, self._reading = tags, _info(tags)
        return self.row_of(self._reading)

    def close(self) -> None:
        with contextlib.suppress(OmnistatError, OSError):
            if self._job_file and self._own:
                tags = jobfile.read_job_file(self._job_file.path)
                if tags and tags.jobid == self._own.jobid:
                    os.unlink(self._job_file.path)


def written_ms(status: os.stat_result, context: Context) -> int:
    """When a file was written, by the job's clock, from which the node's may differ."""
    return context.clock.now_ms() - max(round(1000 * (time.time() - status.st_mtime)), 0)
