"""The jobs of each name taken together, such as the tasks of one rule in a workflow."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TextIO

from omnistat_lite.analysis.arrays import spreads
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.analysis.needs import in_words, workflow_needs
from omnistat_lite.analysis.units import counted, number, show
from omnistat_lite.report.listing import FORMAT, spread_table
from omnistat_lite.report.sections.words import some
from omnistat_lite.report.tables import Section, without_blank_columns
from omnistat_lite.report.terminal import Terminal
from omnistat_lite.report.text import INDENT, print_sections


def _by_name(jobs: Sequence[ListedJob]) -> dict[str, list[ListedJob]]:
    groups = defaultdict(list)
    for each in jobs:
        groups[each.job.name or ""].append(each)
    return groups


def _known(tasks: Sequence[ListedJob], figure: str) -> list[float]:
    return [value for task in tasks if (value := getattr(task.figures, figure)) is not None]


def _group(name: str, tasks: Sequence[ListedJob]) -> dict[str, Any]:
    needs = workflow_needs(tasks)
    unused = [
        max(each.memory_allocated_bytes - each.max_memory_bytes, 0)
        for each in (task.figures for task in tasks)
        if each.memory_allocated_bytes and each.max_memory_bytes
    ]
    wasted = {key: _known(tasks, key) for key in ("wasted_gpu_hours", "wasted_core_hours")}
    return {
        "name": name,
        "count": len(tasks),
        "failed": sum(task.failed for task in tasks),
        "failures": [task.id for task in tasks if task.failed],
        **{
            key: max(_known(tasks, key), default=None) for key in ("max_memory_bytes", "max_gpu_memory_bytes")
        },
        "spread": {figure: asdict(each) if each else None for figure, each in spreads(tasks).items()},
        **{key: sum(hours) if hours else None for key, hours in wasted.items()},
        "unused_memory_bytes": min(unused, default=None),
        "advice": in_words(needs, tasks),
        "snakemake": needs.for_snakemake(name),
        "nextflow": needs.for_nextflow(name),
    }


def groups_json(jobs: Sequence[ListedJob]) -> dict[str, Any]:
    return {"format": FORMAT, "groups": [_group(name, tasks) for name, tasks in _by_name(jobs).items()]}


def print_groups(jobs: Sequence[ListedJob], file: TextIO) -> None:
    out = Terminal(file)
    for name, tasks in _by_name(jobs).items():
        group = _group(name, tasks)
        failures = f", {group['failed']:,} failed ({some(group['failures'])})" if group["failed"] else ""
        if diverged := [task.id for task in tasks if task.figures.diverged]:
            failures += f", {len(diverged):,} diverged ({some(diverged)})"
        title = f"{name or 'No name'}: {counted(len(tasks), 'task')}{failures}"
        lines = [*_waste(group, tasks), group["advice"]]
        print_sections(out, [Section(title, without_blank_columns(spread_table(tasks)), lines)])
        for tool in ("Snakemake", "Nextflow"):
            if request := group[tool.lower()]:
                out.line(out.text(f"{INDENT}{tool + ':':<11}{request}"))  # unbroken, so that it can be pasted


def _waste(group: dict[str, Any], tasks: Sequence[ListedJob]) -> list[str]:
    lines = []
    if peak := group["max_gpu_memory_bytes"]:
        lines.append(f"GPU memory peaked at {show(peak, 'bytes')}.")
    hours = {"GPU-hours": group["wasted_gpu_hours"], "core-hours": group["wasted_core_hours"]}
    if amounts := [f"{number(amount)} {unit}" for unit, amount in hours.items() if amount]:
        lines.append(f"Wasted: {', '.join(amounts)}.")
    if unused := group["unused_memory_bytes"]:
        lines.append(f"Each task left at least {show(unused, 'bytes')} of its granted memory unused.")
    if rules := Counter(task.figures.finding_rule for task in tasks if task.figures.finding_rule):
        lines.append(f"Worst findings: {', '.join(f'{rule} ({n:,})' for rule, n in rules.most_common(3))}.")
    return [" ".join(lines)] if lines else []
