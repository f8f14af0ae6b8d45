"""Gives a reader what is known of a job's output. The scheduler's last words come after we have stopped."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial

from omnistat_lite.analysis.listing import state_of
from omnistat_lite.job.ending import ending_of
from omnistat_lite.job.folder import Recording
from omnistat_lite.logs import inquest
from omnistat_lite.logs.record import Record
from omnistat_lite.process import within


def output_of(recording: Recording) -> Record | None:
    """The record of its output, after another look at the logs of a job that did not end well."""
    folders = (recording.folder, *(recording.other_parts or ()))
    saved = [(own, each) for each in reversed(folders) if (own := Record.load(each))]
    if not saved:
        return None
    record, folder = max(saved, key=lambda each: each[0].is_settled)
    ending = ending_of(replace(recording.job, state=state_of(recording)))
    if record.logs and ending not in (None, "completed"):
        with contextlib.suppress(OSError):
            cause = within(inquest.SECONDS + 1, partial(inquest.search_again, record, recording.job, ending))
            if cause and cause != record.cause:  # kept, since the log may be deleted
                record.cause = cause
                record.save(folder)
    return record
