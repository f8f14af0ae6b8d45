"""A data folder's jobs and an array's tasks, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from rich.text import Text

from omnistat_lite.analysis.arrays import outliers, spreads
from omnistat_lite.analysis.headline import ADDED_FIGURES
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.needs import request_advice
from omnistat_lite.analysis.summary import SEVERITIES
from omnistat_lite.analysis.units import as_time, counted, show
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.report.tables import Row, Section, Table
from omnistat_lite.report.terminal import Terminal
from omnistat_lite.report.text import INDENT, print_sections
from omnistat_lite.store.omnistat.jobs import OmnistatRecording

FORMAT = 1
MOST_LINES = 8
_COLUMNS = {
    "seconds": (("", "Duration"), "seconds"),
    "gpu_utilization_percent": (("GPU", "busy"), "percent"),
    "cpu_cores_mean": (("Cores", "mean"), "cores"),
    "max_memory_bytes": (("Memory", "peak"), "bytes"),
    "energy_joules": (("", "Energy"), "joules as Wh"),
}
_HEADINGS = [heading for heading, _ in _COLUMNS.values()]


def _rows(jobs: Sequence[ListedJob], fold_arrays: bool) -> list[list[ListedJob]]:
    """A job on its own, or all the tasks of an array."""
    rows: dict[object, list[ListedJob]] = {}
    for place, each in enumerate(jobs):
        array = each.array if fold_arrays else None
        rows.setdefault((each.job.cluster, array) if array else place, []).append(each)
    return list(rows.values())


def _outcome(job: ListedJob) -> str:
    ending, code = job.figures.ending, job.job.exit_code
    if ending == "failed" and code:
        return f"exit {code}"
    return job.figures.state if ending in (None, "unknown", "completed") else str(ending)


def _worst(tasks: Sequence[ListedJob]) -> ListedJob | None:
    return next((t for level in SEVERITIES for t in tasks if t.figures.finding_severity == level), None)


def _job_json(job: ListedJob) -> dict[str, Any]:
    figures, last = asdict(job.figures), job.recordings[-1]
    for key in ("longest_attempt_seconds", *ADDED_FIGURES):  # only the advice needs these
        del figures[key]
    finding = {key: figures.pop(f"finding_{key}") for key in ("rule", "severity", "message")}
    return {
        "id": job.id,
        "name": job.job.name,
        "user": job.job.user,
        "folder": str(last.database if isinstance(last, OmnistatRecording) else last.folder.path),
        "recorded_by": job.job.recorded_by,
        "start": as_time(job.start_ms).isoformat(timespec="milliseconds"),
        "attempts": len(job.recordings),
        "exit_code": job.job.exit_code,
        "summarized": job.summarised,
        **figures,
        "finding": finding if finding["rule"] else None,
    }


def _array_json(tasks: Sequence[ListedJob], limits: Thresholds) -> dict[str, Any]:
    return {
        "id": tasks[0].array,
        "name": tasks[0].job.name,
        "spread": {figure: asdict(each) if each else None for figure, each in spreads(tasks).items()},
        "failures": [task.id for task in tasks if task.failed],
        "outliers": [asdict(each) for each in outliers(tasks)],
        "advice": request_advice(tasks, limits),
        "tasks": [_job_json(task) for task in tasks],
    }


def listing_json(jobs: Sequence[ListedJob], limits: Thresholds, *, fold_arrays: bool) -> dict[str, Any]:
    rows = _rows(jobs, fold_arrays)
    return {
        "format": FORMAT,
        "jobs": [
            _array_json(row, limits) if fold_arrays and row[0].array else _job_json(row[0]) for row in rows
        ],
    }


def _job_row(job: ListedJob) -> tuple[list[str], str]:
    figures = [show(getattr(job.figures, figure), unit) for figure, (_, unit) in _COLUMNS.items()]
    attempts = counted(len(job.recordings), "attempt") if len(job.recordings) > 1 else ""
    origin = "by Omnistat: whole nodes" if job.job.whole_nodes_only else ""
    return [job.id, _outcome(job), *figures], "  ".join(filter(None, (attempts, origin)))


def _array_row(tasks: Sequence[ListedJob]) -> tuple[list[str], str]:
    medians = [show(each.median if each else None, _COLUMNS[f][1]) for f, each in spreads(tasks).items()]
    failed, states = sum(task.failed for task in tasks), {task.figures.state for task in tasks}
    state = next((each for each in ("running", "unknown") if each in states), "finished")
    remark = f"median of {counted(len(tasks), 'task')}"
    if (summarised := sum(task.summarised for task in tasks)) < len(tasks):
        remark += f", {summarised:,} summed up"
    return [str(tasks[0].array), f"{failed:,} failed" if failed else state, *medians], remark


def print_listing(jobs: Sequence[ListedJob], file: TextIO, *, fold_arrays: bool) -> None:
    """Two lines a job, since a name and a finding do not fit beside the figures in 80 columns."""
    out, rows = Terminal(file), _rows(jobs, fold_arrays)
    drawn = [_array_row(row) if fold_arrays and row[0].array else _job_row(row[0]) for row in rows]
    headings = zip(("", "Job"), ("", "State"), *_HEADINGS)
    body = ([str(cell) for cell in cells] for cells, _ in drawn)
    upper, lower, *lines = out.aligned([*headings, *body], out.width, words=2)
    out.line(Text(upper, "dim"))
    out.line(Text(lower, "dim"))
    for row, figures, (_, remark) in zip(rows, lines, drawn):
        out.line(Text(figures))
        worst = _worst(row)
        finding = f"{worst.figures.finding_severity}: {worst.figures.finding_rule}" if worst else ""
        words = "  ".join(
            filter(None, (f"{as_time(row[0].start_ms):%Y-%m-%d %H:%M}", row[0].job.name, remark, finding))
        )
        style = "yellow" if worst else "dim"
        if (line := out.text(INDENT + words, style)).cell_len <= out.width:
            out.line(line)  # wrapping is most of what a long listing would cost
        else:
            out.paragraph(words, style, Text(INDENT))


def print_array(tasks: Sequence[ListedJob], limits: Thresholds, file: TextIO) -> None:
    out, name = Terminal(file), tasks[0].job.name
    out.paragraph(f"Array {tasks[0].array}" + (f": {name}" if name else ""), "bold")
    states = Counter("failed" if task.failed else task.figures.state for task in tasks)
    tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    out.paragraph(f"{counted(len(tasks), 'task')} recorded: {tally}.", lead=Text(INDENT))
    failures = [
        f"{task.id}: {_outcome(task)}"
        + (f" ({task.job.interruption})" if task.job.interruption else "")
        + (f" after {show(task.figures.seconds, 'seconds')}" if task.figures.seconds else "")
        for task in tasks
        if task.failed
    ]
    odd = [
        f"{each.task}: {' '.join(heading).strip()} {show(each.value, unit)}, "
        f"against a median of {show(each.median, unit)}"
        for each in outliers(tasks)
        for heading, unit in [_COLUMNS[each.figure]]
    ]
    rules = Counter(task.figures.finding_rule for task in tasks if task.figures.finding_rule)
    findings = [f"{rule}: {counted(count, 'task')}" for rule, count in rules.most_common()]
    sections = [
        Section("Request", lines=[request_advice(tasks, limits)]),
        Section("Spread", spread_table(tasks)),
        Section("Failures", lines=_first_few(failures) or ["None."]),
        Section("Outliers", lines=_first_few(odd) or ["None."]),
    ]
    print_sections(out, sections + [Section("Each task's worst finding", lines=findings)] * bool(findings))


def spread_table(tasks: Sequence[ListedJob]) -> Table:
    found = spreads(tasks)
    rows = [
        Row([label, *(show(getattr(found[f], pick, None), unit) for f, (_, unit) in _COLUMNS.items())])
        for label, pick in (("Lowest", "min"), ("Median", "median"), ("Highest", "max"))
    ]
    counts = Row(["Tasks measured", *(show(each.tasks if each else 0, "count") for each in found.values())])
    return Table([("", ""), *_HEADINGS], [*rows, counts])


def _first_few(lines: list[str]) -> list[str]:
    rest = len(lines) - MOST_LINES
    return lines[:MOST_LINES] + [f"And {rest:,} more; --json has them all."] * (rest > 0)
