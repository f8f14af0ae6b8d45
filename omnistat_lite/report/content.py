"""What a report says, as plain data that every format draws. Users' text in it is not yet made printable."""

from __future__ import annotations

from dataclasses import dataclass, field

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.next_time import NextTime, next_time
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.title import busiest_first, title_of
from omnistat_lite.analysis.units import counted, moment, show
from omnistat_lite.report.sections import SECTIONS
from omnistat_lite.report.sections.words import some
from omnistat_lite.report.tables import Section, without_blanks
from omnistat_lite.report.tiles import Tile, tiles
from omnistat_lite.report.verdict import Verdict

MARKS = {"critical": "■", "warning": "▲", "info": "●"}  # so that colour is not all that tells them apart


@dataclass
class Content:
    """The parts of a report, in the order in which they are read."""

    title: str
    name: str
    verdict: Verdict | None = None
    findings: list[Finding] = field(default_factory=list)
    next_time: NextTime | None = None
    tiles: list[Tile] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    lead: list[str] = field(default_factory=list)  # sentences that stand in place of a verdict


def compose(summary: Summary) -> Content:
    large = tiles(summary)
    in_tiles = [tile.label.replace(",", "") for tile in large if tile.value.is_measured]
    return Content(
        f"Job {summary.job.id}",
        title_of(summary) or "",
        Verdict.of(summary),
        summary.findings,
        next_time(summary),
        large,
        _facts(summary),
        without_blanks([section for build in SECTIONS if (section := build(summary))], in_tiles),
    )


def _facts(summary: Summary) -> list[tuple[str, str]]:
    job = summary.job
    limit = f" (limit {show(job.time_limit_seconds, 'seconds')})" if job.time_limit_seconds else ""
    gpus = f", {counted(len(summary.gpus), 'GPU')}" if summary.gpus else ""
    # What `run` was given is often only a launcher.
    busiest = next(iter(busiest_first(summary)), None)
    facts = {
        "Program": (busiest and (busiest.script or busiest.command)) or job.program,
        "User": job.user,
        "State": job.state + ("" if job.exit_code is None else f", exit code {job.exit_code}"),
        "Size": counted(len(summary.nodes), "node") + gpus,
        "Started": moment(job.start),
        "Ended" if job.state == "finished" else "Last seen": moment(job.end),
        "Duration": show(job.seconds, "seconds") + limit,
        "Progress": summary.progress and str(summary.progress),
        "Sampled": f"every {show(job.interval_seconds, 'seconds')}",
        "Scheduler": ("none" if job.scheduler == "local" else job.scheduler)
        + (f", partition {job.partition}" if job.partition else ""),
        "Also known as": ", ".join(job.aliases[:3]),
        "System": job.system,
        "GPU driver": some(gpu.driver_version for gpu in summary.gpus if gpu.driver_version),
        "Recorded by": job.version and f"omnistat-lite {job.version}",
        "Folder": job.working_folder,
    }
    return [(label, value) for label, value in facts.items() if value]
