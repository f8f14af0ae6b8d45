"""The report that `run` ends with."""

from __future__ import annotations

import gc
import json
import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from omnistat_lite.analysis.headline import save_headline
from omnistat_lite.cli.report import draw
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import begin_line, describe, share_output, tell
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.process import refuse_huge_pages, set_name
from omnistat_lite.reading.opening import Source, opened_job

# The supervisor names one of these, or else gives the path of VictoriaMetrics.
_SOURCES = {"journal": Source.JOURNALS, "external": Source.CENTRAL}


def main() -> None:
    set_name("omnistat-lite")
    refuse_huge_pages()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a thread for every core, and use none
    gc.set_threshold(100_000)  # the imports ahead make many objects and no garbage
    share_output()
    folder = JobFolder(Path(sys.argv[1]))
    try:
        from omnistat_lite.report.text import print_brief

        settings, source = Settings(**json.loads(sys.argv[3])), _SOURCES.get(sys.argv[2], Source.PRIVATE)
        if source == Source.PRIVATE:
            settings = replace(settings, victoria_binary=sys.argv[2])
        with opened_job(settings, [Recording(folder, folder.load())], sources=source) as job:
            summary, timeline = job.review()
        save_headline(job.recordings, summary)
        try:
            begin_line()
            print_brief(summary, f"omnistat-lite report --data {shlex.quote(str(folder.path))}", sys.stderr)
        finally:  # the file is wanted even if nobody reads the text
            if "pdf" in sys.argv[4:]:
                draw(summary, timeline, pdf=folder.pdf)
    except Exception as error:
        tell(describe(error))
        os._exit(1)
    sys.stderr.flush()
    os._exit(0)  # unloading matplotlib would cost the job a tenth of a second
