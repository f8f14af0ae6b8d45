"""The command `top`, which shows a running job's latest figures."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from pathlib import Path

import click

from omnistat_lite.cli import options
from omnistat_lite.errors import tell

# The terminal's second screen, without a cursor
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"


@click.command()
@options.data
@options.job
@options.config
def top(data: str | None, job_id: str | None, config: str | None) -> None:
    """Watch a running job, from a login node too. Ctrl-C ends it.

    Piped, it prints one screen and exits.

    \b
    Example:
      omnistat-lite top --job 1234
    """
    from omnistat_lite.journal.tail import Tail
    from omnistat_lite.reading.choice import choose_job
    from omnistat_lite.reading.news import News
    from omnistat_lite.report.live import screen

    folder = choose_job(options.settings(config, data), job_id, data_given=bool(data))[-1].folder
    tail, news = Tail(folder.journal), News(folder)

    def refresh(rows: int) -> tuple[str, bool]:
        job = folder.load()
        tail.catch_up()
        state = "interrupted" if job.state == "running" and job.supervisor_alive() is False else job.state
        now_ms = job.end_ms or time.time() * 1000
        remarks = news.remarks(job, tail.nodes, now_ms) if state == "running" else []
        return screen(job, state, tail.nodes, now_ms, rows, remarks), state == "running"

    live = sys.stdout.isatty()
    text, running = refresh(shutil.get_terminal_size().lines if live else 80)
    if live and running:
        print(_ENTER, end="")
        try:
            with contextlib.suppress(KeyboardInterrupt):
                while running:
                    rows = shutil.get_terminal_size().lines
                    print("\x1b[H" + "\x1b[K\n".join(text.splitlines()[:rows]) + "\x1b[J", end="", flush=True)
                    time.sleep(1 + len(tail.nodes) / 200)
                    text, running = refresh(rows)
        finally:
            print(_LEAVE, end="")
    print(text, end="", flush=True)
    if not running and not job_id:
        _name_running_jobs(folder.path.parent)


def _name_running_jobs(data: Path) -> None:
    """Name the jobs that still run, since the newest may have ended before older ones."""
    from omnistat_lite.analysis.listing import state_of
    from omnistat_lite.job.folder import survey

    if running := [each.job.id for each in reversed(survey(data)[0]) if state_of(each) == "running"]:
        tell(f"that job has ended. Give --job one that still runs: {', '.join(running[:5])}")
