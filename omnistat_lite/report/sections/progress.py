"""The sections on what the application marked: its phases and figures of merit."""

from __future__ import annotations

from omnistat_lite.analysis.io_summary import per_call
from omnistat_lite.analysis.summary import Merit, PhaseTotal, Summary
from omnistat_lite.analysis.units import counted
from omnistat_lite.journal.profile import IO
from omnistat_lite.report.tables import Column, Section, tabulate

MOST_ROWS = 12


def phases(summary: Summary) -> Section | None:
    totals = summary.phase_totals()
    if not totals:
        return None
    columns: list[Column[PhaseTotal]] = [
        Column(("", "Duration"), "seconds", lambda p: p.seconds),
        Column(("", "Times"), "count", lambda p: p.count),
        Column(("Cores", "mean"), "cores", lambda p: p.cpu_cores),
        Column(("Memory", "peak"), "bytes", lambda p: p.max_memory_bytes),
    ]
    if summary.job.whole_nodes_only:
        del columns[2:]
    if summary.gpus:
        columns += [
            Column(("GPU busy", "mean"), "percent", lambda p: p.gpu_utilization_percent),
            Column(("GPU", "energy"), "joules as Wh", lambda p: p.energy_joules),
        ]
    shown = _longest(totals)
    section = tabulate("Phases", "phase", shown, lambda p: p.name, columns, longest=MOST_ROWS)
    if len(shown) < len(totals):
        section.lines.append(f"These are the longest of {len(totals):,}. --json lists every one.")
    if any(each.seconds < 2 * each.count * summary.job.interval_seconds for each in shown):
        section.lines.append("A phase that is shorter than two sampling intervals may lack some figures.")
    return section


def _longest(totals: list[PhaseTotal]) -> list[PhaseTotal]:
    longest = sorted(totals, key=lambda p: -p.seconds)[:MOST_ROWS]
    return [each for each in totals if each in longest]


def phases_io(summary: Summary) -> Section | None:
    shown = _longest(summary.phase_totals())
    if all(count is None for phase in shown for count in phase.counts.values()):
        return None
    in_io = {each.phase: each.percent[IO] for each in summary.time_splits}
    columns: list[Column[PhaseTotal]] = [
        Column(("Time", "in I/O"), "percent", lambda p: in_io.get(p.name)),
        Column(("Bytes", "read"), "bytes", lambda p: p.counts["read_bytes"]),
        Column(("Read", "calls"), "count", lambda p: p.counts["read_operations"]),
        Column(
            ("Mean", "read"), "bytes", lambda p: per_call(p.counts["read_bytes"], p.counts["read_operations"])
        ),
        Column(("Bytes", "written"), "bytes", lambda p: p.counts["written_bytes"]),
        Column(("Write", "calls"), "count", lambda p: p.counts["write_operations"]),
        Column(
            ("Mean", "write"),
            "bytes",
            lambda p: per_call(p.counts["written_bytes"], p.counts["write_operations"]),
        ),
        Column(("Processes", "started"), "count", lambda p: p.counts["processes_started"]),
    ]
    section = tabulate("I/O of each phase", "phase", shown, lambda p: p.name, columns, longest=MOST_ROWS)
    section.lines.append(
        "Pipes and sockets count too. Linux counts"
        " new processes only by node, so that figure includes threads and other jobs."
    )
    return section


def merits(summary: Summary) -> Section | None:
    if not summary.figures_of_merit:
        return None
    columns: list[Column[Merit]] = [
        Column(("", "Last"), "merit", lambda m: m.last),
        Column(("", "Mean"), "merit", lambda m: m.mean),
        Column(("", "Lowest"), "merit", lambda m: m.min),
        Column(("", "Highest"), "merit", lambda m: m.max),
        Column(("", "Values"), "count", lambda m: m.count),
    ]
    shown = summary.figures_of_merit[:MOST_ROWS]
    section = tabulate("Figures of merit", "figure", shown, lambda m: m.name, columns, longest=MOST_ROWS)
    section.lines += [
        f"{each.name} was NaN or infinite {counted(each.not_finite, 'time')}"
        + (", which includes its last value." if each.last is None else ".")
        for each in shown
        if each.not_finite
    ]
    if len(shown) < len(summary.figures_of_merit):
        section.lines.append(
            f"These are the first of {len(summary.figures_of_merit):,}. --json lists every one."
        )
    return section
