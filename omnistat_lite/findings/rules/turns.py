"""The rule on GPUs that wait for one another's turn."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found, by_share, share_of_steady
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Work that is spread unevenly"


class GpusTakeTurns(Rule):
    """Only one of a node's GPUs worked at a time, as when a model is split by its layers. Example: "4 GPUs
    took turns." Use pipeline, tensor or data parallelism. Ignore it if the model needs all their memory, and
    speed does not matter.
    """

    name = "gpus-take-turns"
    topic = "GPU use"
    caveats = Caveats(gpu_busy="one GPU at a time")

    def check(self, seen: Evidence) -> Found | None:
        gpus = [gpu for gpu in seen.steady_gpus() if gpu.node.takes_turns]
        if not gpus:
            return None
        losses = {gpu: gpu.idle for gpu in gpus}
        found = Found(by_share(share_of_steady(seen, losses), 0, critical=0.7), gpus=losses, explains=gpus)
        return found.say(
            f"{found.who} took turns: each was {show(fmean(gpu.busy for gpu in gpus), 'percent')} busy, and"
            " together they did the work of one GPU on each node. A model that is split by its layers does"
            " that,"
            " as with device_map='auto'.",
            "Use pipeline parallelism with several micro-batches, or tensor parallelism. If the model fits"
            " on one"
            " GPU, use data parallelism, with a process for each.",
        )
