"""The report that `run` ends with."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from omnistat_lite.cli.report import draw
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.errors import describe, tell
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.process import set_name
from omnistat_lite.store.private import private_server


def main() -> None:
    set_name("omnistat-lite")
    folder = JobFolder(Path(sys.argv[1]))
    try:
        from omnistat_lite.analysis.headline import save_headline
        from omnistat_lite.analysis.summarize import summarize
        from omnistat_lite.report.text import print_summary

        job = folder.load()
        with private_server(Path(sys.argv[2]), [Recording(folder, job)]) as client:
            summary, timeline = summarize(client, [job], thresholds=Thresholds(**json.loads(sys.argv[3])))
        save_headline([Recording(folder, job)], summary)
        print_summary(summary, sys.stderr)
        draw(summary, timeline, pdf=folder.pdf)
    except Exception as error:
        tell(describe(error))
        os._exit(1)
    sys.stderr.flush()
    os._exit(0)  # unloading matplotlib would cost the job a tenth of a second
