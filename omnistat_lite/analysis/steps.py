"""The user's steps: what the collectors saw of them, and what the scheduler told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from omnistat_lite import metrics
from omnistat_lite.analysis.summary import StepUsage
from omnistat_lite.analysis.totals import known_sum
from omnistat_lite.analysis.units import as_time
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.store.reader import SampleReader, Selector


@dataclass
class _Sighting:
    """What one node's collector saw of a step."""

    name: str
    start_ms: int
    end_ms: int
    cpu_seconds: float | None = None


@dataclass
class JobStep:
    """One step of the job, over all its nodes."""

    id: str
    attempt: int
    name: str
    start_ms: int
    end_ms: int
    cpu_seconds: dict[str, float | None] = field(default_factory=dict)  # by node

    def usage(self) -> StepUsage:
        return StepUsage(
            self.id,
            self.name,
            as_time(self.start_ms),
            as_time(self.end_ms),
            (self.end_ms - self.start_ms) / 1000,
            list(self.cpu_seconds),
            known_sum(self.cpu_seconds.values()),
            self.attempt,
        )


def find_steps(reader: SampleReader, job: Job, attempt: int, bounds: tuple[int, int]) -> list[JobStep]:
    """The job's steps in the order of their starts, cut to the time that was monitored."""
    assert job.end_ms is not None
    wanted = (metrics.STEP_START, metrics.STEP_END, metrics.STEP_CPU_SECONDS)
    rows = reader.read(Selector(job.id, wanted, bounds=bounds))
    sightings: dict[str, dict[tuple[str, bool], _Sighting]] = {}
    for labels, _, values in sorted(rows, key=lambda row: row.times[-1]):
        key = (labels["instance"], "told" in labels)
        seen = sightings.setdefault(labels["step"], {}).setdefault(key, _Sighting("", job.end_ms, 0))
        seen.name = labels.get("name", "")
        if labels["__name__"] == metrics.STEP_START.name:
            seen.start_ms = min(seen.start_ms, int(values.min()))
        elif labels["__name__"] == metrics.STEP_END.name:
            seen.end_ms = max(seen.end_ms, int(values.max()))
        else:
            seen.cpu_seconds = max(seen.cpu_seconds or 0, float(values.max()))

    steps = []
    for step, by_node in sightings.items():
        told = [each for (_, by_scheduler), each in by_node.items() if by_scheduler]
        watched = [each for (_, by_scheduler), each in by_node.items() if not by_scheduler]
        # SLURM's accounts keep whole seconds.
        timed = told if not watched or any(each.start_ms % 1000 for each in told) else watched
        start, end = min(each.start_ms for each in timed), max(each.end_ms for each in timed)
        if start < job.end_ms and end >= job.start_ms // 1000 * 1000:
            start = max(start, job.start_ms)
            cpu = {node: None for node, _ in by_node} | {
                n: s.cpu_seconds for (n, t), s in by_node.items() if not t
            }
            cpu = {node: cpu[node] for node in job.nodes if node in cpu}
            steps.append(
                JobStep(
                    step, attempt, (told or watched)[0].name, start, min(max(end, start), job.end_ms), cpu
                )
            )
    return sorted(steps, key=lambda step: step.start_ms)


def choose_step(steps: Sequence[JobStep], spellings: set[str], job_id: str) -> JobStep:
    """The step that the user named. Where a requeued job has several with that id, it is the last."""
    wanted = spellings | {text.rpartition(".")[2] for text in spellings}
    for step in reversed(steps):
        if step.id in wanted:
            return step
    known = ", ".join(step.id for step in steps[:20]) + (", ..." if len(steps) > 20 else "")
    raise OmnistatError(
        f"job {job_id} has no such step. "
        + (f"Give --step one of: {known}" if steps else "Leave --step out.")
    )
