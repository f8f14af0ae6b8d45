"""Which job the samples belong to, kept in step with the job file."""

from __future__ import annotations

import contextlib
import os

from omnistat_lite import metrics
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job import jobfile
from omnistat_lite.job.jobfile import Tags
from omnistat_lite.sources.base import Context, Reading, Source

_HALF_WRITTEN_READS = 3


def _info(tags: Tags) -> Reading:
    own_labels = {key: value for key, value in tags._asdict().items() if key not in metrics.SHARED_LABELS}
    return {metrics.JOB_INFO.series(**own_labels): 1}


class JobTags(Source):
    """On its own a collector follows the file wherever it leads. In a job it never takes another's id."""

    name = "job-file"
    period = 0.1

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own = self._tags = Tags.of(context.job) if context.job else None
        named = context.settings.job_detection_file
        self._path = (
            (named if self._own else named or jobfile.DEFAULT_PATH) if context.settings.enable_rms else None
        )
        self._failures = 0
        self._spelled: tuple[Tags | None, Reading] = (None, {})

    def labels(self) -> dict[str, str]:
        """The labels that every series carries."""
        tags = self._own or self._tags
        return {"instance": self._context.node, **({"jobid": tags.jobid, "user": tags.user} if tags else {})}

    def read(self) -> Reading:
        if self._path:
            try:
                self._follow(self._path)
                self._failures = 0
            except (OmnistatError, OSError) as error:  # the tags stay as they were
                self._failures += 1
                if self._failures == _HALF_WRITTEN_READS:
                    self._context.note(self.name, describe(error))
        if self._tags != self._spelled[0]:
            self._spelled = (self._tags, _info(self._tags) if self._tags else {})
        return self._spelled[1]

    def _follow(self, path: str) -> None:
        tags = jobfile.read_job_file(path)
        if self._own and not tags:
            jobfile.create_job_file(path, self._own)
        self._tags = tags if not self._own or (tags and tags.jobid == self._own.jobid) else self._own

    def close(self) -> None:
        with contextlib.suppress(OmnistatError, OSError):
            tags = jobfile.read_job_file(self._path) if self._path and self._own else None
            if self._path and tags and self._own and tags.jobid == self._own.jobid:
                os.unlink(self._path)
