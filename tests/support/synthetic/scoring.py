"""Passes a set through journal, VictoriaMetrics and analysis, and counts what the findings got right."""

import os
from dataclasses import dataclass, field

import numpy as np

from omnistat_lite.analysis.summarize import summarize
from omnistat_lite.config.settings import Settings
from omnistat_lite.store.binary import find_binary
from omnistat_lite.store.private import private_server
from support.synthetic.faults import FAULTS
from support.synthetic.recording import write_job
from support.synthetic.scenarios import scenarios


def summarized_jobs(data_folder, seed):
    """Each scenario with its summary."""
    rng = np.random.default_rng(seed)
    chosen = scenarios(rng)
    recordings = [write_job(data_folder, scenario, rng) for scenario in chosen]
    with private_server(find_binary(Settings(), os.environ), recordings) as client:
        return [(scenario, summarize(client, [each.job])[0]) for scenario, each in zip(chosen, recordings)]


@dataclass
class Score:
    jobs: int = 0
    planted: int = 0
    companions: int = 0
    misses: list = field(default_factory=list)
    false_alarms: list = field(default_factory=list)

    @property
    def found(self):
        return self.planted - len(self.misses)

    def headline(self):
        return (
            f"{self.jobs} synthetic jobs: {self.found}/{self.planted} faults found, "
            f"{len(self.false_alarms)} false alarms, {self.companions} allowed companions"
        )

    def __str__(self):
        return "\n".join([self.headline(), *self.misses, *self.false_alarms])


def score(jobs):
    result = Score(len(jobs))
    for scenario, summary in jobs:
        fault, rules = FAULTS.get(scenario.kind), [finding.rule for finding in summary.findings]
        if fault:
            result.planted += 1
            if fault.rule not in rules:
                result.misses.append(f"missed {fault.rule}, gave {rules}: {scenario}")
        for finding in summary.findings:
            if fault and finding.rule in fault.companions:
                result.companions += 1
            elif not fault or finding.rule != fault.rule:
                result.false_alarms.append(f"false alarm {finding.rule} ({finding.message}): {scenario}")
    return result
