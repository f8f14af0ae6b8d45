"""The node's annotation, from `annotate` or from Omnistat's annotation file, as `rmsjob_annotations`."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import stat
from collections import Counter

from omnistat_lite import metrics
from omnistat_lite.errors import describe
from omnistat_lite.sources.base import Context, Row, Source, Unavailable
from omnistat_lite.sources.inbox import MAX_NAMES, Inbox
from omnistat_lite.sources.tags import HALF_WRITTEN_READS, JobTags, written_ms

PATH = "/tmp/omnistat_{user}_annotate.json"
MAX_BYTES = 64 << 10
_COARSE_MS = 10  # a file's time is no finer

Annotation = tuple[str, int]  # its text, and its start in Unix time


class Annotations(Source):
    """The source of the node's annotation.

    One at a time: the later of the two. The file's are phases too, as those of `annotate` already are.
    """

    name = "annotations"
    period = 0.1

    def __init__(self, context: Context, tags: JobTags, inbox: Inbox | None) -> None:
        self._context = context
        self._tags = tags
        self._inbox = inbox
        self._edition: tuple[int, ...] | None = None  # of the file, as last read
        self._filed: Annotation | None = None
        self._rounds: Counter[str] = Counter()
        self._phase: str | None = None
        self._shown: Annotation | None = None
        self._failures = 0

    def read(self) -> Row:
        try:
            self._follow_file()
            self._failures = 0
        except (Unavailable, OSError) as error:  # the annotation stays as it was
            self._failures += 1
            if self._failures == HALF_WRITTEN_READS:
                self._context.note(self.name, describe(error))
        given = filter(None, (self._filed, self._inbox.annotation if self._inbox else None))
        before, self._shown = self._shown, max(given, key=lambda each: each[1], default=None)
        values = [*([(before[0], 0)] if before else []), *filter(None, [self._shown])]
        return self.row_of({metrics.JOB_ANNOTATIONS.series(marker=text): value for text, value in values})

    def _follow_file(self) -> None:
        user = self._tags.labels().get("user")
        path = PATH.format(user=user)
        status = os.lstat(path) if user and self._tags.follows and os.access(path, os.F_OK) else None
        edition = status and (status.st_ino, status.st_mtime_ns, status.st_size, self._tags.began_ms)
        if edition == self._edition:
            return
        when = written_ms(status, self._context) if status else 0
        if status and when >= self._tags.began_ms - _COARSE_MS:
            self._change(self._read_file(path), when)
        else:  # there is none, or an earlier job left it
            self._change(None, self._context.clock.now_ms())
        self._edition = edition or None

    def _read_file(self, path: str) -> Annotation | None:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or not self._is_the_users(status.st_uid):
                raise Unavailable(f"{path} is not a plain file of the job's user, so it is ignored")
            data = file.read(MAX_BYTES) if status.st_size <= MAX_BYTES else b""
        with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            record = json.loads(data)
            if self._inbox and "sent" in record:  # by omnistat-annotate, to its own job's inbox
                return None
            text, began = record["annotation"], int(float(record.get("timestamp_secs", status.st_mtime)))
            if text != "" and isinstance(text, (str, int, float)) and 0 < began < 2**33:
                return metrics.clean_label(text), began
        raise Unavailable(
            f'{path} cannot be read. Write {{"annotation": "solve", "timestamp_secs": 1700000000}}, '
            f"in UTF-8 and at most {MAX_BYTES >> 10} KiB"
        )

    def _is_the_users(self, uid: int) -> bool:
        if self._context.job:
            return uid == os.geteuid()
        try:
            return pwd.getpwuid(uid).pw_name == self._tags.labels().get("user")
        except KeyError:
            return False

    def _change(self, annotation: Annotation | None, time_ms: int) -> None:
        self._filed, text = annotation, annotation[0] if annotation else None
        if text == self._phase or not self._context.job:
            return
        if self._phase:
            self._context.event(
                metrics.PHASE_END.series(name=self._phase), time_ms, self._rounds[self._phase]
            )
        self._phase = None
        if text and text not in self._rounds and len(self._rounds) >= MAX_NAMES:
            self._context.note(self.name, f"only the file's first {MAX_NAMES} annotations become phases")
        elif text:
            self._phase = text
            self._rounds[text] += 1
            self._context.event(metrics.PHASE_BEGIN.series(name=text), time_ms, self._rounds[text])
