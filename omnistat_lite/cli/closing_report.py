"""The report that `run` ends with."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from omnistat_lite.cli.report import draw
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import begin_line, describe, share_output, tell
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.process import refuse_huge_pages, set_name
from omnistat_lite.store.fallback import profiles_of

if TYPE_CHECKING:
    from omnistat_lite.store.reader import SampleReader


@contextlib.contextmanager
def _reader(source: str, settings: Settings, recording: Recording) -> Iterator[SampleReader]:
    """`source` is "journal", "external" or the path of VictoriaMetrics."""
    if source == "journal":
        from omnistat_lite.store.journal_reader import opened_journals

        with opened_journals([recording]) as reader:
            yield reader
        return
    from omnistat_lite.store.private import private_server
    from omnistat_lite.store.server_reader import ServerReader

    if source == "external":
        from omnistat_lite.reading.central import open_on_server
        from omnistat_lite.store.external import ExternalClient

        yield ServerReader(open_on_server(ExternalClient(settings), [recording], None)[0])
    else:
        with private_server(Path(source), [recording]) as client:
            yield ServerReader(client)


def main() -> None:
    set_name("omnistat-lite")
    refuse_huge_pages()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a thread for every core, and use none
    gc.set_threshold(100_000)  # the imports ahead make many objects and no garbage
    share_output()
    folder = JobFolder(Path(sys.argv[1]))
    try:
        from omnistat_lite.analysis.headline import save_headline
        from omnistat_lite.findings import review
        from omnistat_lite.report.text import print_brief

        job = folder.load()
        settings = Settings(**json.loads(sys.argv[3]))
        with _reader(sys.argv[2], settings, Recording(folder, job)) as reader:
            summary, timeline = review(
                reader, [job], settings, profiles=profiles_of([Recording(folder, job)])
            )
        save_headline([Recording(folder, job)], summary)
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
