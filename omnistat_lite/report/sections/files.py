"""The sections on a job's files, its ranks' I/O and its nodes' file servers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from omnistat_lite.analysis.io_summary import FileServer, FileUsage, RankIo
from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.summary import Summary
from omnistat_lite.analysis.units import ABOUT, show
from omnistat_lite.journal.profile import Frame
from omnistat_lite.mounts import LUSTRE
from omnistat_lite.report.tables import Column, Section, tabulate

MOST_ROWS = 5
_NOTABLE_BYTES, _NOTABLE_PERCENT = 64 << 20, 2  # any program reads some as it starts
_LONGEST_PATH, _MOST_RUNS = 52, 3


def _is_notable(summary: Summary) -> bool:
    ranks = summary.io.ranks if summary.io else []
    return any(
        each.read_bytes + each.written_bytes >= _NOTABLE_BYTES or (each.io_percent or 0) >= _NOTABLE_PERCENT
        for each in ranks
    )


def by_rank(summary: Summary) -> Section | None:
    if not summary.io or not _is_notable(summary):
        return None
    has_ranks = any(each.rank is not None for each in summary.io.ranks)
    whole = sum(each.read_bytes + each.written_bytes for each in summary.io.ranks)
    shown = [
        each
        for each in summary.io.ranks
        if each.rank is not None or not has_ranks or each.read_bytes + each.written_bytes >= 0.05 * whole
    ]
    columns: list[Column[RankIo]] = [
        Column(("Time", "in I/O"), "percent", lambda each: each.io_percent),
        Column(("Bytes", "read"), "bytes", lambda each: each.read_bytes),
        Column(("Read", "calls"), "count", lambda each: each.read_operations),
        Column(("Mean", "read"), "bytes", lambda each: each.mean_read_bytes),
        Column(("Bytes", "written"), "bytes", lambda each: each.written_bytes),
        Column(("Write", "calls"), "count", lambda each: each.write_operations),
        Column(("Mean", "write"), "bytes", lambda each: each.mean_write_bytes),
    ]

    def name(each: RankIo) -> str:
        return f"{'no rank' if each.rank is None else each.rank} ({each.node})" if has_ranks else each.node

    noun = "rank" if has_ranks else "node"
    section = tabulate(f"I/O of each {noun}", noun, shown, name, columns)
    section.lines.append("These calls include cached files, pipes and sockets, but not mapped files.")
    if whole < 0.9 * (counted := (summary.totals.read_bytes or 0) + (summary.totals.written_bytes or 0)):
        section.lines.append(
            f"Only {show(100 * whole / counted, 'percent')} of the bytes are known by their {noun}."
        )
    return section


def _largest(files: list[FileUsage]) -> list[FileUsage]:
    """Those that have a fair part of the bytes or of the time."""
    moved, seconds = sum(each.use.moved_bytes for each in files), sum(each.seconds or 0 for each in files)

    def share(each: FileUsage) -> float:
        return max(each.use.moved_bytes / (moved or 1), (each.seconds or 0) / (seconds or 1))

    return [each for each in sorted(files, key=share, reverse=True)[:MOST_ROWS] if share(each) >= 0.01]


def _brief_path(file: FileUsage) -> str:
    path = file.path or "unnamed files"
    return path if len(path) <= _LONGEST_PATH else f"{path[:12]}...{path[15 - _LONGEST_PATH :]}"


def _table(title: str, noun: str, files: list[FileUsage]) -> Section:
    def mark(each: FileUsage) -> str:
        return ABOUT if each.estimated else ""

    columns: list[Column[FileUsage]] = [
        Column(("Bytes", "read"), "bytes", lambda each: each.read_bytes, mark),
        Column(("Bytes", "written"), "bytes", lambda each: each.written_bytes, mark),
        Column(("Threads'", "time"), "seconds", lambda each: each.seconds or None, lambda each: ABOUT),
    ]
    return tabulate(
        title, noun, files, _brief_path, [each for each in columns if any(map(each.value, files))]
    )


def files(summary: Summary) -> Section | None:
    if not summary.io or not _is_notable(summary):
        return None
    shown = _largest(summary.files)
    section = _table("Files", "file", shown) if shown else Section("Files")
    section.lines += filter(None, map(_users, shown))
    placed, pipes = summary.io.placed_percent, summary.io.pipes_percent
    in_pipes = f", and {show(pipes, 'percent')} in pipes and sockets" if pipes >= 1 else ""
    rest = " The rest may be brief opens, pread and pwrite, pipes or sockets." * (placed + pipes < 95)
    section.lines.append(f"Sampling placed {show(placed, 'percent')} of the bytes in files{in_pipes}.{rest}")
    return section


def _users(file: FileUsage) -> str:
    facts = [f"is on {file.file_system}"] if file.file_system else []
    who = [f"by {rank_words(file.ranks)}"] if file.ranks else []
    who += [f"in {frame_text(Frame(file.function or '', file.file, file.line or 0))}"] if file.file else []
    facts += [f"was used {' '.join(who)}"] if who else []
    return f"{file.path or 'What is unnamed'} {', and '.join(facts)}." if facts else ""


def rank_words(ranks: Iterable[int]) -> str:
    """Names ranks as in "ranks 0-63, 128"."""
    numbers = list(ranks)
    runs = [
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda each: each[1] - each[0])
    ]
    if len(runs) > _MOST_RUNS:
        return f"{len(numbers):,} ranks"
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"rank{'s' * (len(numbers) > 1)} {spans}"


def folders(summary: Summary) -> Section | None:
    """It is left out where it would only repeat the table of files."""
    shown, singles = _largest(summary.folders), [each.use.moved_bytes for each in _largest(summary.files)]
    adds = any(all(abs(each.use.moved_bytes - one) > 0.05 * one for one in singles) for each in shown)
    return _table("Folders", "folder", shown) if adds and len(shown) > 1 and _is_notable(summary) else None


def servers(summary: Summary) -> Section | None:
    used = [
        each
        for each in summary.file_servers
        if each.read_requests or each.write_requests or each.metadata_requests
    ]
    if not used or not _is_notable(summary):
        return None
    columns: list[Column[FileServer]] = [
        Column(("Metadata", "requests"), "count", lambda each: each.metadata_requests),
        Column(("Metadata", "delay"), "brief", lambda each: each.metadata_delay_seconds),
        Column(("Read", "requests"), "count", lambda each: each.read_requests),
        Column(("Mean", "read"), "bytes", lambda each: each.mean_read_bytes),
        Column(("Write", "requests"), "count", lambda each: each.write_requests),
        Column(("Mean", "write"), "bytes", lambda each: each.mean_write_bytes),
        Column(("Data", "delay"), "brief", lambda each: each.data_delay_seconds),
    ]
    title = "Requests to file servers, including other jobs'"
    section = tabulate(title, "client", used, lambda each: f"{each.type} ({each.node})", columns)
    if any(each.type == LUSTRE for each in used):
        section.lines.append(
            "Lustre rounds sizes up to a power of two, and its delays are means since it was mounted."
        )
    if timeouts := sum(each.timeouts or 0 for each in used):
        section.lines.append(f"{show(timeouts, 'count')} of the requests timed out.")
    return section
