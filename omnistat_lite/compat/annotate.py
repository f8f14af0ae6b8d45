"""omnistat-annotate: `annotate`, and Omnistat's annotation file for a site's own collector."""

from __future__ import annotations

import os
import time
from pathlib import Path

from omnistat_lite import marks, metrics
from omnistat_lite.compat.parser import new_parser
from omnistat_lite.errors import OmnistatError, describe, warn
from omnistat_lite.job.jobfile import write_shared
from omnistat_lite.rms.base import user_name


def main(words: list[str]) -> None:
    parser = new_parser(
        "omnistat-annotate", "Begin or end a named phase of the job.", "--mode start --text solve"
    )
    parser.add_argument("--mode", choices=["start", "stop"], required=True, help="begin the phase, or end it")
    parser.add_argument("--text", help="the phase's name")
    given = parser.parse_args(words)
    if given.mode == "start" and given.text is None:
        parser.error("--mode start needs --text")
    text = given.text if given.mode == "start" else None
    marks.annotate(text)
    path = Path(f"/tmp/omnistat_{os.environ.get('USER') or user_name()}_annotate.json")
    try:
        if text:
            # A job's collector has had it directly, with its exact time, and so passes this file over.
            record = {
                "annotation": metrics.clean_label(text),
                "timestamp_secs": int(time.time()),
                "sent": True,
            }
            write_shared(path, record)
        else:
            path.unlink(missing_ok=True)
    except (OmnistatError, OSError) as error:
        warn(f"a site's collector will not see this annotation: {describe(error)}")
