"""A data folder's jobs and an array's tasks, as text and as JSON."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from rich.text import Text

from omnistat_lite.analysis.arrays import NOTICEABLE, outliers, spreads
from omnistat_lite.analysis.figures import FIGURES
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.needs import request_advice
from omnistat_lite.analysis.summary import SEVERITIES
from omnistat_lite.analysis.units import Quantity, as_time, counted, show
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.logs.kinds import VAGUE
from omnistat_lite.report.run_table import outcome, run_section
from omnistat_lite.report.sections.words import first_few, some
from omnistat_lite.report.tables import Cell, Row, Section, Table, two_lines
from omnistat_lite.report.terminal import Terminal
from omnistat_lite.report.text import INDENT, print_sections
from omnistat_lite.store.omnistat.jobs import OmnistatRecording

FORMAT = 1
_MOST_CAUSES = 2
_PARTICULARS = re.compile(r"'[^']*'|\S*[\d/]\S*")
_HEADINGS = {key: two_lines(FIGURES[key].heading) for key in NOTICEABLE}
_HEADINGS["gpu_utilization_percent"] = ("GPU", "busy")  # here no title says that it is the GPUs'
_PUBLISHED = (
    "state",
    *NOTICEABLE,
    "memory_allocated_bytes",
    "ending",
    "diverged",
    "nodes",
    "cores",
    "gpus",
    "rate",
    "rate_unit",
)


def _rows(jobs: Sequence[ListedJob], fold_arrays: bool) -> list[list[ListedJob]]:
    """Group the jobs into rows, each of one job or of all the tasks of an array."""
    rows: dict[object, list[ListedJob]] = {}
    for place, each in enumerate(jobs):
        array = each.array if fold_arrays else None
        rows.setdefault((each.job.cluster, array) if array else place, []).append(each)
    return list(rows.values())


def _worst(tasks: Sequence[ListedJob]) -> ListedJob | None:
    """The task whose finding matters most. One that failed or diverged comes before any that only wasted."""
    found = [task for task in tasks if task.figures.finding_severity in SEVERITIES]
    return min(
        found,
        key=lambda task: (
            not (task.failed or task.figures.diverged),
            SEVERITIES.index(task.figures.finding_severity),
        ),
        default=None,
    )


def _causes(tasks: Sequence[ListedJob]) -> list[list[ListedJob]]:
    """Group the tasks that failed alike, commonest first. Their lines may differ in numbers and names."""
    groups: dict[object, list[ListedJob]] = {}
    for task in tasks:
        if cause := task.figures.cause:
            words = _PARTICULARS.sub("", cause[1:].rpartition('"')[0])
            kind = task.figures.cause_kind
            groups.setdefault((kind, words if kind in VAGUE else ""), []).append(task)
    return sorted(groups.values(), key=len, reverse=True)


def _cause_words(tasks: Sequence[ListedJob]) -> str:
    return f"{counted(len(tasks), 'task')} ({some(task.id for task in tasks)}): {tasks[0].figures.cause}"


def job_json(job: ListedJob) -> dict[str, Any]:
    figures, last = asdict(job.figures), job.recordings[-1]
    finding = {key: figures[f"finding_{key}"] for key in ("rule", "severity", "message")}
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
        **{key: value for key, value in figures.items() if key in _PUBLISHED},
        "finding": finding if finding["rule"] else None,
        "figures_of_merit": [{"name": name, "last": last} for name, last in job.figures.merits.items()],
        "cause": job.figures.cause,
        "cause_kind": job.figures.cause_kind,
    }


def _array_json(tasks: Sequence[ListedJob], limits: Thresholds) -> dict[str, Any]:
    return {
        "id": tasks[0].array,
        "name": tasks[0].job.name,
        "spread": {figure: asdict(each) if each else None for figure, each in spreads(tasks).items()},
        "failures": [task.id for task in tasks if task.failed],
        "causes": [
            {"cause": own[0].figures.cause, "kind": own[0].figures.cause_kind, "tasks": [t.id for t in own]}
            for own in _causes(tasks)
        ],
        "outliers": [asdict(each) for each in outliers(tasks)],
        "advice": request_advice(tasks, limits),
        "tasks": [job_json(task) for task in tasks],
    }


def listing_json(jobs: Sequence[ListedJob], limits: Thresholds, *, fold_arrays: bool) -> dict[str, Any]:
    rows = _rows(jobs, fold_arrays)
    return {
        "format": FORMAT,
        "jobs": [
            _array_json(row, limits) if fold_arrays and row[0].array else job_json(row[0]) for row in rows
        ],
    }


def _job_row(job: ListedJob) -> tuple[list[Cell], str]:
    figures = [job.figures.quantity(key) for key in NOTICEABLE]
    attempts = counted(len(job.recordings), "attempt") if len(job.recordings) > 1 else ""
    spun = job.figures.gpu_spinning_percent or 0
    spinning = f"GPUs only spun for {show(spun, 'percent')}" if spun >= 1 else ""
    origin = "by Omnistat: whole nodes" if job.job.whole_nodes_only else ""
    return [job.id, outcome(job), *figures], "  ".join(filter(None, (attempts, origin, spinning)))


def _array_row(tasks: Sequence[ListedJob]) -> tuple[list[Cell], str]:
    medians = _of_spread(tasks, "median")
    failed, states = sum(task.failed for task in tasks), {task.figures.state for task in tasks}
    state = next((each for each in ("running", "unknown") if each in states), "finished")
    remark = f"median of {counted(len(tasks), 'task')}"
    if diverged := [task.id for task in tasks if task.figures.diverged]:
        remark, state = f"{remark}, of which {some(diverged)} diverged", f"{len(diverged):,} diverged"
    if (summarised := sum(task.summarised for task in tasks)) < len(tasks):
        remark += f", {summarised:,} summed up"
    return [str(tasks[0].array), f"{failed:,} failed" if failed else state, *medians], remark


def print_listing(jobs: Sequence[ListedJob], file: TextIO, *, fold_arrays: bool) -> None:
    """Print two lines a job, since a name and a finding do not fit beside the figures in 80 columns."""
    out, rows = Terminal(file), _rows(jobs, fold_arrays)
    drawn = [_array_row(row) if fold_arrays and row[0].array else _job_row(row[0]) for row in rows]
    headings = zip(("", "Job"), ("", "State"), *_HEADINGS.values())
    body = ([str(cell) for cell in cells] for cells, _ in drawn)
    upper, lower, *lines = out.aligned([*headings, *body], out.width, words=2)
    out.line(Text(upper, "dim"))
    out.line(Text(lower, "dim"))
    for row, figures, (_, remark) in zip(rows, lines, drawn):
        out.line(Text(figures))
        worst = _worst(row)
        finding = f"{worst.figures.finding_severity}: {worst.figures.finding_rule}" if worst else ""
        words = "  ".join(
            filter(None, (f"{as_time(row[0].start_ms):%Y-%m-%d %H:%M}", row[0].title, remark, finding))
        )
        style = "yellow" if worst else "dim"
        if (line := out.text(INDENT + words, style)).cell_len <= out.width:
            out.line(line)  # wrapping is most of what a long listing would cost
        else:
            out.paragraph(words, style, Text(INDENT))
        for own in _causes(row)[:_MOST_CAUSES]:
            cause = _cause_words(own) if len(row) > 1 else str(own[0].figures.cause)
            out.paragraph(cause, "yellow", Text(INDENT), hang=2)


def print_runs(jobs: Sequence[ListedJob], file: TextIO, sorted_by: str) -> None:
    out = Terminal(file)
    print_sections(out, [run_section(f"Jobs by {sorted_by}", "Job", jobs, out.width, sorted_by)])


def print_array(tasks: Sequence[ListedJob], limits: Thresholds, file: TextIO, sorted_by: str = "") -> None:
    out, name = Terminal(file), tasks[0].title
    out.paragraph(f"Array {tasks[0].array}" + (f": {name}" if name else ""), "bold")
    states = Counter("failed" if task.failed else outcome(task) for task in tasks)
    tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    out.paragraph(f"{counted(len(tasks), 'task')} recorded: {tally}.", lead=Text(INDENT))
    failures = [
        f"{task.id}: {outcome(task)}"
        + (f" ({task.job.interruption})" if task.job.interruption else "")
        + (f" after {show(task.figures.seconds, 'seconds')}" if task.figures.seconds else "")
        for task in tasks
        if task.failed or task.figures.diverged
    ]
    odd = [
        f"{each.task}: {' '.join(_HEADINGS[each.figure]).strip()} {show(each.value, unit)}, "
        f"against a median of {show(each.median, unit)}"
        for each in outliers(tasks)
        for unit in [FIGURES[each.figure].unit]
    ]
    rules = Counter(task.figures.finding_rule for task in tasks if task.figures.finding_rule)
    findings = [f"{rule}: {counted(count, 'task')}" for rule, count in rules.most_common()]
    sections = [
        Section("Request", lines=[request_advice(tasks, limits)]),
        Section("Spread", spread_table(tasks)),
        Section("Failures", lines=first_few(failures, "--json") or ["None."]),
        Section("Outliers", lines=first_few(odd, "--json") or ["None."]),
    ]
    if causes := _causes(tasks):
        sections.insert(
            3, Section("Why they failed", lines=first_few(list(map(_cause_words, causes)), "--json"))
        )
    if findings:
        sections.append(Section("Each task's worst finding", lines=findings))
    print_sections(out, [run_section("Tasks", "Task", tasks, out.width, sorted_by), *sections])


def _of_spread(tasks: Sequence[ListedJob], pick: str) -> list[Quantity]:
    """Return the "min", "median" or "max" of each figure. One lower bound among the tasks makes it one."""
    short = any(task.figures.short_of_cpu_time for task in tasks)
    return [FIGURES[key].quantity(getattr(each, pick, None), short) for key, each in spreads(tasks).items()]


def spread_table(tasks: Sequence[ListedJob]) -> Table:
    picks = {"Lowest": "min", "Median": "median", "Highest": "max"}
    rows = [Row([label, *_of_spread(tasks, pick)]) for label, pick in picks.items()]
    counts = (Quantity(each.tasks if each else 0, "count") for each in spreads(tasks).values())
    return Table([("", ""), *_HEADINGS.values()], [*rows, Row(["Tasks measured", *counts])])
