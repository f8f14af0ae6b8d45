"""A request in the words of the job's scheduler."""

from __future__ import annotations

from omnistat_lite.analysis.findings.evidence import Evidence
from omnistat_lite.analysis.request_words import request_words

_BINDING = {
    "slurm": "srun --cpu-bind=cores",
    "flux": "flux run -o cpu-affinity=per-task",
    "pbs": "mpiexec --bind-to core",
}


def ask(seen: Evidence, what: str, amount: float, lead: str = "Or ask for") -> str:
    """A sentence to add to an advice. None for a step or phase, which does not show what the job needs."""
    if not seen.whole:
        return ""
    return f" {lead} {request_words(seen.summary.job.scheduler, what, amount, len(seen.summary.nodes))}."


def binding(seen: Evidence) -> str:
    command = _BINDING.get(seen.summary.job.scheduler)
    return f"Give each rank its own core ({command})." if command else "Give each process its own core."
