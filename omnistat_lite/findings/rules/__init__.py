"""The rules, in the order in which they are checked."""

from __future__ import annotations

from types import ModuleType

from omnistat_lite.findings.rule import Rule
from omnistat_lite.findings.rules import (
    balance,
    binding,
    cpu_use,
    ecc,
    endings,
    file_io,
    gaps,
    gpu_memory,
    gpu_use,
    gpu_waits,
    idle,
    memory,
    mpi,
    pace,
    requests,
    stalls,
    threads,
    throttling,
    turns,
)

# Causes come before their symptoms: what one rule explains is hidden from those after it.
# Each module has the HEADING under which the manual lists its rules.
MODULES = (
    *(gpu_memory, endings, gaps, ecc, idle, stalls, throttling, binding, file_io, mpi, threads),
    *(turns, gpu_waits, balance, gpu_use, cpu_use, memory, pace, requests),
)


def rules_in(module: ModuleType) -> list[Rule]:
    """One of each rule that it defines, from the top down."""
    return [kind() for kind in Rule.__subclasses__() if kind.__module__ == module.__name__]


RULES = [rule for module in MODULES for rule in rules_in(module)]
