"""The sections on what went on inside the GPUs."""

from __future__ import annotations

import re
from functools import partial

from omnistat_lite.analysis.summary import GpuTimeSplit, GpuUsage, KernelUsage, Summary
from omnistat_lite.analysis.units import AT_LEAST, Quantity, counted, gpu_name, show
from omnistat_lite.journal.kernel_totals import OTHER
from omnistat_lite.report.sections.words import mean, share, some, whole_percents
from omnistat_lite.report.tables import Column, Row, Section, Table, tabulate

MOST_ROWS = 10
_NAME_CHARACTERS, _LONGEST_NAME = 44, 76
_ACTIVITIES = {
    "sm": ("SMs", "active"),
    "occupancy": ("Warp", "occupancy"),
    "tensor": ("", "Tensor"),
    "fp64": ("", "FP64"),
    "fp32": ("", "FP32"),
    "fp16": ("", "FP16"),
    "memory_bandwidth": ("Memory", "traffic"),
}


def _shared_start(name: str, other: str) -> str:
    return name[: next((i for i, (a, b) in enumerate(zip(name, other)) if a != b), len(other))]


def _short(name: str, others: list[str]) -> str:
    """Shorten a kernel's name. Instances of one template begin alike, so those show where they part."""
    if len(name) <= _NAME_CHARACTERS:
        return name
    name = _without_parameters(name)
    if len(name) > _NAME_CHARACTERS and "<" in name:
        function, _, template = name.partition("<")
        rivals = (
            other.partition("<")[2]
            for other in map(_without_parameters, others)
            if other != name and other.startswith(f"{function}<")
        )
        alike = max((_shared_start(template, rival) for rival in rivals), key=len, default="")
        start = len(re.sub(r"\w{1,24}$", "", alike))  # back to where that word begins
        name = f"{function.rpartition('::')[2]}<{'...' if start else ''}{template[start:]}"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _without_parameters(name: str) -> str:
    name = name.replace("(anonymous namespace)::", "")
    depth = 0
    for place in range(len(name) - 1, 0, -1) if name.endswith(")") else ():
        depth += {")": 1, "(": -1}.get(name[place], 0)
        if not depth:
            return name[:place]
    return name


def _bound(usage: KernelUsage) -> str:
    return AT_LEAST if usage.at_least else ""


def top_kernels(summary: Summary) -> Section | None:
    if not summary.kernels:
        return None
    shown = [each for each in summary.kernels[:MOST_ROWS] if each.name != OTHER]
    if rest := summary.kernels[len(shown) :]:
        shown.append(KernelUsage(OTHER, sum(k.count for k in rest), sum(k.seconds for k in rest)))
    seconds, count = sum(each.seconds for each in shown), sum(each.count for each in shown)
    whole = [each.name.removeprefix("void ") for each in shown]
    names = [_short(name, whole) for name in whole]
    percents = whole_percents([share(100 * each.seconds, seconds) for each in shown])

    def row(name: str, kernel: KernelUsage, percent: float | None) -> Row:
        part, mark = share(kernel.seconds, seconds), _bound(kernel)
        cells = [
            # A bound on a share that is shown as "<1%" would say nothing.
            Quantity(percent, "percent", mark if percent and percent >= 1 else ""),
            Quantity(kernel.seconds, "brief", mark),
            Quantity(kernel.count, "count", mark),
            Quantity(share(kernel.seconds, kernel.count), "brief"),
        ]
        return Row([name, *cells], part)

    headings = [("", "Kernel"), ("", "Share"), ("", "Time"), ("", "Runs"), ("Mean", "run")]
    lines = [f"{counted(count, 'run')} took {show(seconds, 'brief')}, added up over the traced GPUs."]
    if any(each.at_least for each in shown):
        lines.append('>= is "at least": more of this kernel may be under "other", or have been left out.')
    if len(rest) > 1 or names != whole:
        lines.append("--json has room for more kernels, and for their full names.")
    return Section(
        "Kernels that took the most time", Table(headings, list(map(row, names, shown, percents))), lines
    )


def gpu_time(summary: Summary) -> Section | None:
    if not summary.gpu_time_splits:
        return None

    def part(place: int, gpu: GpuTimeSplit) -> float | None:
        parts = gpu.compute_percent, gpu.communication_percent, gpu.copies_percent, gpu.idle_percent
        return whole_percents(parts)[place]

    headings = {0: ("", "Compute"), 1: ("Communi-", "cation")}
    if summary.copies:
        idle, headings[2], headings[3] = "Idle", ("", "Copies"), ("", "Idle")
    else:  # AMD's tracers do not report them
        idle, headings[3] = "Idle or copying", ("Idle or", "copying")
    columns = [Column(heading, "percent", partial(part, place)) for place, heading in headings.items()]
    columns.append(Column(("Time", "traced"), "brief", lambda gpu: gpu.seconds))
    section = tabulate(
        "How the traced GPUs spent their time",
        "GPU",
        summary.gpu_time_splits,
        lambda gpu: gpu_name(gpu.node, gpu.card),
        columns,
        bar=lambda gpu: gpu.compute_percent / 100,
    )
    section.lines.append(
        f"This runs from each GPU's first kernel to its last. What overlaps computing counts as compute."
        f" {idle} includes the cost of tracing."
    )
    return section


def copies(summary: Summary) -> Section | None:
    if not summary.copies:
        return None
    columns: list[Column[KernelUsage]] = [
        Column(("", "Time"), "brief", lambda copy: copy.seconds, _bound),
        Column(("", "Copies"), "count", lambda copy: copy.count, _bound),
        Column(("Mean", "copy"), "brief", lambda copy: share(copy.seconds, copy.count)),
    ]
    return tabulate(
        "Copies of memory", "direction", summary.copies, lambda copy: copy.name, columns, longest=12
    )


def achieved(summary: Summary) -> Section | None:
    if not summary.counters:
        return None
    title = "Work counted by the GPUs"
    lines = [f"Counted: {some(summary.counters)}. query gives each as omnistat_hardware_counter."]
    if not summary.counter_rates:
        return Section(
            title, lines=[*lines, "These counters are not enough to give FLOP/s or memory bandwidth."]
        )
    headings = [("", "Work"), ("Rate", "per GPU"), ("", "Total"), ("Kernel", "time"), ("", "GPUs")]
    rows = [
        Row(
            [
                each.name,
                Quantity(each.per_second, f"{each.unit}/s"),
                Quantity(each.total, each.unit),
                Quantity(each.seconds, "brief"),
                Quantity(each.gpus, "count"),
            ]
        )
        for each in summary.counter_rates
    ]
    over = (
        "Rates are over the time in which the counted kernels ran. Work that is not listed was not counted."
    )
    return Section(title, Table(headings, rows), [over, *lines])


def _activity(key: str, gpu: GpuUsage) -> float | None:
    return mean(gpu.activity_percent.get(key))


def activity(summary: Summary) -> Section | None:
    gpus = [gpu for gpu in summary.gpus if gpu.activity_percent]
    if not gpus:
        return None
    columns: list[Column[GpuUsage]] = [
        Column(heading, "percent", partial(_activity, key)) for key, heading in _ACTIVITIES.items()
    ]
    section = tabulate("Hardware activity of each GPU", "GPU", gpus, lambda g: g.name, columns)
    section.lines.insert(0, "Means over all the time, idle or not, in per cent of what the GPU can do.")
    return section
