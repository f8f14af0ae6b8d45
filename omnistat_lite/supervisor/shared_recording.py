"""One recording that several supervisors share. They meet in the job's folder, and the last one closes it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from urllib.parse import quote

from omnistat_lite.job.ending import ENDINGS
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import JobFolder, replacing

_OUTCOME = ("end_ms", "exit_code", "interruption", "ending", "stalled_seconds")


class SharedRecording:
    """The supervisors' record of who is still monitoring.

    One file a node: empty while it is monitored, and then its outcome. A hidden one orders them to stop.
    """

    def __init__(self, folder: JobFolder, node: str) -> None:
        self._folder = folder.path / "nodes"
        self._node, self._mark, self._order = node, self._mark_of(node), self._folder / ".stop"

    def _mark_of(self, node: str) -> Path:
        return self._folder / quote(node, safe="")

    def join(self) -> None:
        """Enter this node. Raises FileExistsError if this node has been here before."""
        self._folder.mkdir(exist_ok=True)
        self._order.touch()  # NFS would remember for a minute that it was missing
        self._mark.touch(exist_ok=False)

    def count(self) -> int:
        with contextlib.suppress(OSError):
            return sum(not name.startswith(".") for name in os.listdir(self._folder))
        return 0

    def nodes_to_judge(self, nodes: list[str]) -> list[str]:
        """The nodes that have not left, if this node is the first that is still monitored, and else none."""
        staying, passed = [], False
        for node in nodes:
            passed = passed or node == self._node
            try:
                if self._mark_of(node).read_bytes():
                    continue
                if not passed:
                    return []
            except FileNotFoundError:  # it has not come, so its samples count as missing
                pass
            staying.append(node)
        return staying

    def order_stop(self, stalled_seconds: float) -> None:
        self._order.write_text(f"{stalled_seconds}\n")

    def stop_order(self) -> float | None:
        """The seconds for which the job had stalled, once it is to be ended."""
        text = self._order.read_text()
        return float(text) if text.endswith("\n") else None

    def claim(self, duty: str) -> bool:
        """Whether this node is the first that asks for a duty."""
        try:
            (self._folder / f".{duty}").touch(exist_ok=False)
        except OSError:
            return False
        return True

    def leave(self, job: Job) -> bool:
        """Whether this is the last node. `job` then takes on the outcome of them all."""
        with replacing(self._mark) as draft:
            draft.write_text(json.dumps([getattr(job, key) for key in _OUTCOME]))
        try:
            outcomes = [json.loads(path.read_text()) for path in self._folder.glob("[!.]*")]
            closed = self._folder.rename(self._folder.with_name("nodes.closed"))  # which only one can do
        except (ValueError, FileNotFoundError):
            return False
        shutil.rmtree(closed, ignore_errors=True)
        ends, exit_codes, interruptions, endings, stalls = zip(*outcomes)
        job.end_ms = max(ends)
        job.exit_code = next(filter(None, exit_codes), job.exit_code)
        job.interruption = next(filter(None, interruptions), None)
        job.stalled_seconds = next(filter(None, stalls), None)
        job.state = "interrupted" if job.interruption else "finished"
        troubled = [each for each in endings if each != "completed"]
        job.ending = min(troubled, key=ENDINGS.index, default="completed")
        return True
