"""rocprofv3's CSV files. Their columns vary by release, so they are read by header."""

from __future__ import annotations

import csv
import functools
import math
import operator
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.errors import OmnistatError
from omnistat_lite.sources.gpu.amd.driver import KfdNode

KERNELS, COUNTERS, _AGENTS = "kernel_trace.csv", "counter_collection.csv", "agent_info.csv"
_MAX_LINE_CHARACTERS = 1 << 20
_MAX_AGENTS = 4096
_AGENT = re.compile(r"\s*(Agent |GPU )?\d+\s*")
_TOTAL = re.compile(r"(?i)\s*(grand |sub)?(total|sum)s?:?\s*$")
_TIMES = ("Start_Timestamp", "End_Timestamp")
_COUNTER = ("Counter_Name", "Counter_Value")
_COLUMNS = ("Agent_Id", "Kernel_Name", "Thread_Id", "Dispatch_Id", *_TIMES, *_COUNTER)


class Row(NamedTuple):
    """A dispatch, or one counter of a dispatch. What the file does not have is empty or 0."""

    agent: str
    kernel: str
    thread: str
    dispatch: str
    start_ns: int
    end_ns: int
    counter: str
    value: float


def find_files(folder: Path) -> list[Path]:
    """The trace files beneath a folder, with the kernel traces first."""
    return [path for end in (KERNELS, COUNTERS) for path in sorted(folder.rglob(f"*{end}")) if path.is_file()]


class TraceFile:
    """One CSV file of rocprofv3."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_counters = path.name.endswith(COUNTERS)
        self.has_times = True  # these two are known once the rows have been read
        self.broken_rows = 0

    def sibling(self, end: str) -> Path:
        """Another file of the same process."""
        return self.path.with_name(self.path.name.removesuffix(COUNTERS).removesuffix(KERNELS) + end)

    def rows(self) -> Iterator[Row]:
        """The file's rows that are whole."""
        self.broken_rows = 0
        lines = _lines(self.path)
        header, whole = next(lines, ([], False))
        if not whole:
            return
        needed = ("Agent_Id", "Kernel_Name", *(_COUNTER if self.has_counters else _TIMES))
        if missing := [name for name in needed if name not in header]:
            raise OmnistatError(
                f"{self.path} has no column {missing[0]}. Give the files as rocprofv3 wrote them"
            )
        self.has_times = timed = all(name in header for name in _TIMES)
        width = len(header)
        pick = operator.itemgetter(*(header.index(name) if name in header else width for name in _COLUMNS))
        for cells, whole in lines:
            try:
                if len(cells) != width or (not whole and header[-1] in _COLUMNS):  # it may lack digits
                    raise ValueError
                cells.append("")
                agent, kernel, thread, dispatch, start, end, counter, text = pick(cells)
                # A spreadsheet's total row has sums for times, and its label in one of the first cells.
                if not (kernel and _AGENT.fullmatch(agent)) or (
                    cells[0] != kernel and _TOTAL.match(cells[0])
                ):
                    raise ValueError
                start_ns, end_ns = (int(start), int(end)) if timed else (0, 0)
                value = float(text) if self.has_counters else 0
                if not (0 <= start_ns <= end_ns < 1 << 64 and math.isfinite(value)):
                    raise ValueError
            except ValueError:
                self.broken_rows += 1
            else:
                yield Row(agent, kernel, thread, dispatch, start_ns, end_ns, counter, value)

    def addresses(self, agents: Collection[str]) -> dict[str, str]:
        """The PCI address of each of these agents, if the agent file can tell."""
        gpus = self._gpus()
        # "Agent 4" is a logical number unless --agent-index said otherwise. A bare 4 has meant either.
        found = []
        for column in ("Logical_Node_Id", "Node_Id"):
            known = {
                spelling: address
                for index, (gpu, address) in enumerate(gpus)
                for spelling in (f"GPU {index}", f"Agent {gpu.get(column)}", gpu.get(column))
            }
            if all(agent in known for agent in agents):
                found.append({agent: known[agent] for agent in agents})
        if not found or (found[0] != found[-1] and any(agent.isdecimal() for agent in agents)):
            return {}
        return found[0]

    def _gpus(self) -> list[tuple[dict[str, str], str]]:
        path = self.sibling(_AGENTS)
        if not path.is_file():
            return []
        lines = _lines(path)
        header, gpus = next(lines, ([], False))[0], []
        for _, (cells, _) in zip(range(_MAX_AGENTS), lines):
            agent = dict(zip(header, cells))
            if agent.get("Agent_Type") == "GPU" and len(cells) == len(header):
                place = {key.lower(): agent.get(key, "") for key in ("Domain", "Location_Id")}
                if not all(re.fullmatch("[0-9]{1,20}", text) for text in place.values()):
                    return []
                gpus.append((agent, KfdNode(0, {key: int(text) for key, text in place.items()}).pci))
        return gpus


def _lines(path: Path) -> Iterator[tuple[list[str], bool]]:
    """Each line's cells, and whether it has its end. rocprofv3 escapes no quotes, so each is parsed alone."""
    csv.field_size_limit(_MAX_LINE_CHARACTERS)
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        read = functools.partial(file.readline, _MAX_LINE_CHARACTERS)
        for line in iter(read, ""):
            whole, cells = line[-1] == "\n", []
            if not whole and len(line) == _MAX_LINE_CHARACTERS:
                while (rest := read()) and rest[-1] != "\n":
                    pass
            elif line == "\n":
                continue
            elif "\0" not in line:
                cells = next(csv.reader((line,)))
            yield cells, whole
