"""The one request that would have fitted all the tasks of an array, or all the jobs of one name."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from omnistat_lite import rms
from omnistat_lite.analysis.listing import ListedJob
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.rms.request import Request

HEADROOM = 1.25
NEAR_LIMIT = 0.9
_OUR_BYTES = 64 << 20  # what we hold beside a task counts against its limit too
_LEAST_MINUTES = 5
_CORE_NOISE = 0.25
_SHORT_OF = {"memory": "out-of-memory", "time": "time-limit"}


@dataclass
class Needs:
    """What a set of jobs needed. None stands for what is not known. The caveats then say why."""

    memory_bytes: float | None = None  # on one node
    seconds: float | None = None
    cores: int | None = None  # on one node
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, tasks: Sequence[ListedJob], least_bytes: float = 0, least_seconds: float = 0) -> Needs:
        """The needs of these tasks, each with a quarter to spare, or the least that is given."""
        needs = cls()
        memory = [(_with_mapped_files(task), task.figures.memory_allocated_bytes) for task in tasks]
        times = [(task.figures.longest_attempt_seconds, task.job.time_limit_seconds) for task in tasks]
        needs.memory_bytes = needs._enough("memory", tasks, memory, least_bytes)
        needs.seconds = needs._enough("time", tasks, times, least_seconds)
        peaks = [task.figures.max_cpu_cores for task in tasks if task.figures.max_cpu_cores is not None]
        if peaks and all(task.figures.max_cpu_cores is not None or task.failed for task in tasks):
            needs.cores = max(math.ceil(max(peaks) - _CORE_NOISE), 1)
        if (needs.memory_bytes or needs.seconds) and any(task.failed for task in tasks):
            needs.caveats.append("Tasks that failed may need more to finish.")
        return needs

    def _enough(
        self,
        what: str,
        tasks: Sequence[ListedJob],
        uses: Sequence[tuple[float | None, float | None]],
        spare: float,
    ) -> float | None:
        known = [used for used, _ in uses if used is not None]
        stopped = [
            task.id
            for task, (used, limit) in zip(tasks, uses)
            if task.figures.ending == _SHORT_OF[what]
            or (task.failed and used and limit and used >= NEAR_LIMIT * limit)
        ]
        if stopped:  # what it would have needed was never seen
            self.caveats.append(f"Ask for more {what}: {stopped[0]} failed near its limit.")
        elif what == "memory" and any(task.figures.uncounted_memory for task in tasks):
            self.caveats.append("Part of the memory of some tasks could not be counted.")
        elif not all(used is not None or task.failed for task, (used, _) in zip(tasks, uses)) or not known:
            self.caveats.append(f"The {what} of some tasks was not measured.")
        else:
            sufficed = max(*(limit or math.inf for _, limit in uses), *known)
            return min(max(HEADROOM * max(known), max(known) + spare), sufficed)
        return None

    def _rounded(self) -> tuple[int | None, int | None, int | None]:
        """The needs in whole cores, MiB and minutes."""
        megabytes = math.ceil(self.memory_bytes / 2**20) if self.memory_bytes else None
        return self.cores, megabytes, math.ceil(self.seconds / 60) if self.seconds else None

    def for_snakemake(self, name: str) -> str | None:
        cores, megabytes, minutes = self._rounded()
        words = ["--set-threads", f"{name}={cores}"] if cores else []
        resources = [f"{name}:{key}={n}" for key, n in (("mem_mb", megabytes), ("runtime", minutes)) if n]
        if resources:
            words += ["--set-resources", *resources]
        return shlex.join(words) or None

    def for_nextflow(self, name: str) -> str | None:
        forms = ("cpus = {}", "memory = '{} MB'", "time = '{}m'")
        settings = "; ".join(form.format(n) for form, n in zip(forms, self._rounded()) if n)
        # The name is a regular expression inside a Groovy string.
        pattern = re.sub(r"[^\w:/ -]", r"\\\g<0>", name).replace("\\", "\\\\").replace("'", "\\'")
        return f"withName: '{pattern}' {{ {settings} }}" if settings else None


def _with_mapped_files(task: ListedJob) -> float | None:
    peak, figures = task.figures.max_memory_bytes, task.figures
    return peak and peak + (figures.max_mapped_bytes or 0)


def why_no_advice(tasks: Sequence[ListedJob]) -> str | None:
    unknown = sum(not task.summarised or task.figures.state == "running" for task in tasks)
    return f"No advice yet: {unknown:,} of the tasks still run or are not summed up." if unknown else None


def workflow_needs(tasks: Sequence[ListedJob]) -> Needs:
    """The needs of a workflow's tasks.

    They may be tiny, and a quarter more would not cover their start-up.
    """
    if reason := why_no_advice(tasks):
        return Needs(caveats=[reason])
    return Needs.of(tasks, 2 * _OUR_BYTES, 60 * _LEAST_MINUTES)


def request_advice(tasks: Sequence[ListedJob], limits: Thresholds) -> str:
    if reason := why_no_advice(tasks):
        return reason
    if max(task.figures.longest_attempt_seconds or 0 for task in tasks) < 60 * limits.request_minutes:
        return f"No advice: no task ran for {limits.request_minutes:g} minutes."
    return in_words(Needs.of(tasks), tasks)


def _request_of(job: Job) -> Request:
    held = next(iter(job.nodes.values()), Allocation())
    flags = job.components[0].flags if job.components else {}
    return Request(
        len(job.nodes), len(held.gpus or ()), held.cores or 0, tasks=job.tasks_per_node or 1, flags_used=flags
    )


def in_words(needs: Needs, tasks: Sequence[ListedJob]) -> str:
    job = tasks[0].job
    scheduler, before = rms.recorded_as(job.scheduler), _request_of(job)
    amounts = {"memory": (needs.memory_bytes or 0) / 2**30, "minutes": (needs.seconds or 0) / 60}
    fits = [scheduler.request_words(before.changing({what: n})) for what, n in amounts.items() if n]
    advice = [f"Every recorded task would have fitted in {' and '.join(fits)}."] if fits else []
    return " ".join(advice + needs.caveats)
