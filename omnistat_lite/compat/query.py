"""omnistat-query: `report`, and the CSV export."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path

from omnistat_lite import __version__, rms
from omnistat_lite.analysis.headline import save_headline
from omnistat_lite.cli.report import draw
from omnistat_lite.compat import options
from omnistat_lite.compat.parser import new_parser
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, tell, warn
from omnistat_lite.job.folder import NoSuchJob
from omnistat_lite.reading.opening import OpenedJob, Source, opened_job
from omnistat_lite.supervisor.session import find_session

DEFAULT_INTERVAL = 30.0


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "omnistat-query", "Report on a job, and export its samples.", "--job 1234 --pdf 1234.pdf"
    )
    add = parser.add_argument
    add("-v", "--version", action="version", version=f"omnistat-lite, version {__version__}")
    add("--job", required=True, type=options.job_name, metavar="ID", help="which job")
    add("--step", metavar="ID", help="only the time and nodes of one srun or flux run")
    add("--marker", metavar="TEXT", help="only the time of one annotation, in all its rounds")
    add("--interval", type=options.seconds, metavar="S", help="seconds between exported rows (default: 30)")
    options.add_configfile(parser)
    add("--output", metavar="FILE", help="append the report to this file; do nothing unless it exists")
    add("--pdf", metavar="FILE", help="also write a PDF")
    add("--export", nargs="?", const=".", metavar="DIR", help="also write CSV files (default: here)")
    return parser


def main(words: list[str]) -> None:
    given = _parser().parse_args(words)
    if given.output and not os.path.isfile(given.output):
        tell(f"nothing is done, since --output appends only to a file that exists: {given.output}")
        return
    if given.export and os.path.exists(given.export) and not os.path.isdir(given.export):
        raise OmnistatError(f"{given.export} is not a folder. Give --export a folder, which may be new.")
    step, marker = given.step if given.step != "-1" else None, given.marker or None  # -1 is "no step"
    if step and marker:
        warn("--step has no effect beside --marker")
        step = None

    from omnistat_lite.report.text import print_summary

    with contextlib.ExitStack() as stack:
        job = _open(stack, given.job, given.configfile)
        summary, timeline = job.review(step, marker)
        if not step and not marker:
            save_headline(job.recordings, summary)
        file = stack.enter_context(open(given.output, "a", errors="replace")) if given.output else sys.stdout
        try:
            print_summary(summary, file)
            file.flush()
        finally:  # the file is wanted even if nobody reads the text
            if given.export:
                from omnistat_lite.compat.export import export

                seconds = given.interval or DEFAULT_INTERVAL
                written = export(job.client, job.jobs[-1], summary, marker, seconds, Path(given.export))
                tell(f"exported to {given.export}: {', '.join(written) or 'nothing, for want of samples'}")
            elif given.interval and given.interval != summary.job.interval_seconds:
                warn("--interval has no effect without --export: the report uses every sample")
            draw(summary, timeline, Path(given.pdf) if given.pdf else None)


def _open(stack: contextlib.ExitStack, job_id: str, config: str | None) -> OpenedJob:
    """Open the job in the first folder that holds it. The script may have moved since `--start`."""
    running = find_session(rms.detect(os.environ), "", job_id)
    # Where a site's data folder is named after the job, it is this job's that is meant.
    environ = {**os.environ, "SLURM_JOB_ID": job_id, "FLUX_ENCLOSING_ID": job_id}
    # `--start` has already said what is amiss in the file.
    settings = options.usable_settings(config, environ, (lambda warning: None) if running else warn)
    first = [os.path.dirname(running[1].folder)] if running else []
    with contextlib.suppress(OSError):
        first.append(os.fsdecode(options.served_note().read_bytes()))
    errors = {}
    for data in dict.fromkeys(
        [*first, settings.victoria_datadir, os.path.abspath(Settings.victoria_datadir)]
    ):
        try:
            there = replace(settings, victoria_datadir=data)
            return stack.enter_context(opened_job(there, job_id, sources=Source.SERVER))
        except NoSuchJob as error:
            errors[data] = error
    raise next((errors[data] for data in errors if os.path.exists(data)), errors[settings.victoria_datadir])
