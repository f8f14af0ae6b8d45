"""Adds rocprofv3's files to a job's journal, each as a segment that is named by its rows."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.config.settings import Settings
from omnistat_lite.demangling import readable
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder, replacing
from omnistat_lite.journal import profile
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.kernel_totals import HEAVIEST, KERNEL_NS, Tally
from omnistat_lite.journal.profile import KernelPacker
from omnistat_lite.journal.segment import SUFFIX, SegmentWriter, read_segment
from omnistat_lite.profiling.kernel_rows import KernelSums
from omnistat_lite.tracing.files import KERNELS, Row, TraceFile
from omnistat_lite.tracing.nodes import Node

UNKNOWN_CARD = "?"
MAX_AGENTS_TIMES_COUNTERS = 2000
_MAX_SAMPLES = 500  # of one series
_SLACK_MS = 2000
_WEIGHED_BYTES = 16 << 20
_SEGMENT = re.compile(r"trace-([a-z]+)-(\w+)-(\w+)-(\d+)\.(\w+)")


class _Added(NamedTuple):
    """An earlier import, as its segment's name tells."""

    holds: str  # "kernels", "counters" or "both"
    head: str  # a digest of the file's first row
    run: str  # one of its earliest dispatch, which a process's two files have in common
    rows: str
    digest: str  # of that many rows


@dataclass
class _Survey:
    """What a first reading of a file finds."""

    rows: int = 0
    added_rows: int = 0  # before, when the file was shorter
    digest: str = ""
    run: str = ""
    first_ns: int = 1 << 64
    last_ns: int = 0
    agents: set[str] = field(default_factory=set)
    heaviest: list[str] = field(default_factory=list)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _survey(file: TraceFile, earlier: Collection[_Added]) -> _Survey:
    survey, content = _Survey(), hashlib.sha256()
    marks = {int(each.rows) for each in earlier}
    kinds: set[tuple[str, str]] = set()
    weights: dict[str, int] = {}
    size = 0
    for survey.rows, row in enumerate(file.rows(), 1):
        content.update(ascii(row[:]).encode())
        if survey.rows in marks and any(each.digest == content.hexdigest()[:12] for each in earlier):
            survey.added_rows = survey.rows
        if row.start_ns < survey.first_ns:
            survey.first_ns, survey.run = row.start_ns, _digest((row.thread, row.dispatch, row.start_ns))
        survey.last_ns = max(survey.last_ns, row.end_ns)
        kinds.add((row.agent, row.counter))
        if len(kinds) > MAX_AGENTS_TIMES_COUNTERS:
            raise OmnistatError(
                f"{file.path} has over {MAX_AGENTS_TIMES_COUNTERS} pairs of agent and counter. Collect fewer"
            )
        if row.kernel not in weights:
            if size > _WEIGHED_BYTES:  # only the choice of names can suffer, never a total
                weights, size = dict(Counter(weights).most_common(2 * HEAVIEST)), 0
            weights[row.kernel] = 0
            size += len(row.kernel) + 150
        weights[row.kernel] += row.end_ns - row.start_ns
    survey.digest, survey.agents = content.hexdigest()[:12], {agent for agent, _ in kinds}
    survey.heaviest = [kernel for kernel, _ in Counter(weights).most_common(HEAVIEST)]
    return survey


class Importer:
    """Adds trace files to one job.

    `last_ms` is the latest time for a sample. `node` is given where the files' origin is certain.

    What the journals of the job's `others` recordings hold is not added again.
    """

    def __init__(
        self,
        journal: Path,
        job: Job,
        last_ms: int,
        note: Callable[[str], None],
        node: str | None = None,
        others: Sequence[Path] = (),
    ) -> None:
        self._journal, self._job, self._note = journal, job, note
        self._first_ms = job.start_ms or job.launched_ms
        self._last_ms = max(last_ms, self._first_ms + 1)
        self._names = [node] if node else list(job.nodes)
        self._node = functools.cache(functools.partial(Node.read, journal))
        paths = (path for each in (journal, *others) for path in each.glob(f"trace-*{SUFFIX}"))
        names = (_SEGMENT.match(path.name) for path in paths)
        self._added = [_Added(*found.groups()) for found in names if found]
        self._segments: list[Path] = []
        self.dispatches = self.counter_values = self.known_files = 0

    def add(self, path: Path) -> None:
        file = TraceFile(path)
        head = _digest(next(file.rows(), None))
        earlier = [each for each in self._added if each.head == head]
        survey = _survey(file, earlier)
        if file.broken_rows:
            self._note(f"{path}: {file.broken_rows} cut-off or damaged row(s) left out")
        if not survey.rows:
            return
        holds = self._what_it_adds(file, survey)
        is_cut_copy = any(int(each.rows) > survey.rows for each in earlier)
        if not holds or survey.added_rows == survey.rows or is_cut_copy:
            self.known_files += 1
            return
        added = _Added(holds, head, survey.run, str(survey.rows), survey.digest)
        node, boot_ms = self._place(file, survey)
        labels = {"instance": (node.name if node else self._names[0]), "jobid": self._job.id}
        packer = Packer(int(survey.digest, 16))
        # Whole or not at all, so that the name can stand for the rows.
        segment = self._journal / f"trace-{'-'.join(added[:-1])}.{survey.digest}{SUFFIX}"
        kernels, profiles = (
            KernelPacker(labels, int(survey.digest, 16)),
            JobFolder(self._journal.parent).profiles,
        )
        with replacing(segment) as draft, draft.open("xb") as output:
            profiles.mkdir(exist_ok=True)
            beside = SegmentWriter(profiles, labels["instance"], kernels.writer).path
            with replacing(beside) as profile_draft, profile_draft.open("xb") as profile_output:
                for rows, blocks in self._sum(file, survey, holds, self._cards(file, survey, node), boot_ms):
                    profile_output.writelines(block.data for block in kernels.pack(rows))
                    output.writelines(
                        packer.pack({**labels, "user": self._job.user}, each).data for each in blocks
                    )
        self._added.append(added)
        self._segments.append(segment)

    def send(self, settings: Settings) -> None:
        """Send the import to an external server, if there is one.

        Collectors send it only their own blocks.
        """
        if not settings.external_victoria:
            return
        from omnistat_lite.store.external import ExternalClient

        try:
            server = ExternalClient(settings)
            for segment in self._segments:
                for block in filter(None, read_segment(segment)):
                    server.import_text(block.exposition())
        except OmnistatError as error:
            push = shlex.join(["omnistat-lite", "push", "--data", str(self._journal.parent)])
            self._note(f"the external server lacks this trace: {error}. To send it: {push}")

    def _what_it_adds(self, file: TraceFile, survey: _Survey) -> str | None:
        """What a file adds to the job. A process's dispatches count from one of its two files only."""
        counted = {each.holds for each in self._added if each.run == survey.run}
        if not file.has_counters:
            return None if "both" in counted else "kernels"
        if "both" in counted:
            return "both"
        has_trace = "kernels" in counted or file.sibling(KERNELS).is_file()
        return "both" if file.has_times and not has_trace else "counters"

    def _place(self, file: TraceFile, survey: _Survey) -> tuple[Node | None, float | None]:
        """A file's node and that node's boot time, as far as they can be told."""
        # By default rocprofv3 writes into a folder that is named after the host.
        by_host = {name.split(".")[0]: name for name in self._names}
        hosts = (part.split(".")[0] for part in reversed(file.path.absolute().parts))
        names = [by_host[host] for host in hosts if host in by_host][:1] or self._names
        earliest_ms = self._job.launched_ms - _SLACK_MS
        latest_ms = self._last_ms + _SLACK_MS + (0 if self._job.end_ms else 1000 * self._job.interval_seconds)
        fitting = {
            name: boot_ms
            for name in (names if file.has_times else ())
            for boot_ms in self._node(name).boots_ms
            if earliest_ms <= boot_ms + survey.first_ns / 1e6 and boot_ms + survey.last_ns / 1e6 <= latest_ms
        }
        if len(fitting) == 1:
            name, boot_ms = fitting.popitem()
            return self._node(name), boot_ms
        if len(names) > 1:
            reason = f"no folder in its path is named after a node, so it is listed under {names[0]}"
        else:
            reason = "its times do not lie in the job's" if file.has_times else "it has no timestamps"
        self._note(
            f"{file.path} cannot be matched to the job's clock, and only its totals are kept: {reason}"
        )
        return (self._node(names[0]) if len(names) == 1 else None), None

    def _cards(self, file: TraceFile, survey: _Survey, node: Node | None) -> dict[str, str]:
        addresses = file.addresses(survey.agents)
        cards = {agent: node.card_at(addresses.get(agent)) if node else None for agent in survey.agents}
        if None in cards.values():
            reason = (
                "its GPU is not one that the job recorded" if addresses else "no agent file names its GPU"
            )
            self._note(f'{file.path} has rows that go under card "{UNKNOWN_CARD}": {reason}')
        return {agent: card or UNKNOWN_CARD for agent, card in cards.items()}

    def _sum(
        self, file: TraceFile, survey: _Survey, holds: str, cards: dict[str, str], boot_ms: float | None
    ) -> Iterator[tuple[Iterator[profile.Row], list[list[Table]]]]:
        """Profile rows and the index's blocks, a portion at a time."""
        step = round(1000 * self._job.interval_seconds)
        since_ms, until_ms, zero_ms = self._first_ms, self._last_ms, round(boot_ms or 0)
        if boot_ms is not None:
            first_ms, last_ms = (zero_ms + each // 1_000_000 for each in (survey.first_ns, survey.last_ns))
            step *= math.ceil((last_ms - first_ms + 1) / step / _MAX_SAMPLES)
            since_ms = min(max(since_ms, (first_ms - 1) // step * step), until_ms - 1)
            until_ms = min(until_ms, last_ms + -last_ms % step)
        tally = Tally(
            survey.digest[:8],
            step,
            since_ms,
            named=list(map(readable, survey.heaviest)),
            unmatched=boot_ms is None,
        )
        sums = KernelSums(survey.digest[:8], tally, timed=boot_ms is not None)
        zero_ns = zero_ms * 1_000_000 if boot_ms is not None else since_ms * 1_000_000 - survey.first_ns
        rows = _noting_new_dispatches(file) if file.has_counters else zip(file.rows(), itertools.repeat(True))
        for row, is_new in itertools.islice(rows, survey.added_rows, survey.rows):
            card, end_ms = cards[row.agent], zero_ms + row.end_ns // 1_000_000
            if file.has_counters:
                self.counter_values += 1
                tally.add_counter(card, row.counter, end_ms, row.value)
                if is_new and file.has_times:
                    tally.add_counter(card, KERNEL_NS, end_ms, row.end_ns - row.start_ns)
            if is_new and holds != "counters":
                self.dispatches += 1
                sums.add_dispatch(card, readable(row.kernel), zero_ns + row.start_ns, zero_ns + row.end_ns)
                if sums.full:
                    yield sums.take_rows(), tally.take()
        yield sums.take_rows(), tally.finish(until_ms)


def _noting_new_dispatches(file: TraceFile) -> Iterator[tuple[Row, bool]]:
    # A dispatch has a row for each counter. That of its agent's first counter stands for it.
    first_counters: dict[str, str] = {}
    previous: dict[str, Sequence[object]] = {}
    for row in file.rows():
        is_new = first_counters.setdefault(row.agent, row.counter) == row.counter
        if is_new:
            is_new, previous[row.agent] = previous.get(row.agent) != row[:6], row[:6]
        yield row, is_new
