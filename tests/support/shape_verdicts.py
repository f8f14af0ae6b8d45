"""What an expert would say of each shape. These verdicts are model-labelled."""

import re

from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings import review
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.store.journal_reader import opened_journals
from support import shapes

_OF_A_FULL_GPU = {"job-failed", "gpu-memory-growth", "starved-gpu", "low-gpu-use"}
# The rule that must be found, those that may be, and what the advice must and must not say
VERDICTS = {
    "gpu-full": ("gpu-out-of-memory", _OF_A_FULL_GPU, "probably ran out.*smaller batch", "larger batch"),
    "rank0-checkpoint": (
        "one-writer",
        (),
        "rank of node1 GPU 0 wrote.*sharded.*asynchronously.*less often",
        "never ends",
    ),
    "real-hang": ("stall", {"job-failed", "time-limit"}, "Only node1 GPU 0 rested", "--time"),
    "bursts": ("starved-gpu", (), "waiting for", "larger batch|One process .* with [4-9]"),
    "true-leak": ("gpu-memory-growth", (), "pid 500", None),
    "short-parallel-phase": (
        "serial-code",
        (),
        "serial stretch was from.*split the job.*would take",
        "cpus-per-task",
    ),
    "model-split": ("gpus-take-turns", (), "pipeline.*tensor.*data parallelism", "larger batch|workers"),
    "model-loaded-idle": ("idle-gpu", (), "the model or data is there", "moves its model"),
    "mi300x-idle": ("idle-gpu", (), "Give each GPU a rank", "GPU 0"),
    **dict.fromkeys(
        ("gpu-full-healthy", "sawtooth-memory", "healthy-training", "healthy-mpi"), (None, (), "", None)
    ),
}


def summary_of(name, data, seed):
    folder = JobFolder(shapes.write(name, data, seed))
    with opened_journals([recording := Recording(folder, folder.load())]) as reader:
        return review(reader, [recording.job], Thresholds())[0]


def is_right(name, summary):
    rule, allowed, wanted, unwanted = VERDICTS[name]
    findings = [each for each in summary.findings if not each.rule.endswith("-request")]
    words = " ".join(f"{each.message} {each.advice}" for each in findings)
    rules = {each.rule for each in findings} - set(allowed)
    return (
        rules == {rule} - {None}
        and bool(re.search(wanted, words))
        and not (unwanted and re.search(unwanted, words))
    )
