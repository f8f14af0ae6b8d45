"""The rules on GPUs that wait for one another's turn, or for one rank's writing."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.analysis.units import counted, show
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotApplicable
from omnistat_lite.findings.found import Found, by_share, few, share_of_steady
from omnistat_lite.findings.pausing import length
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Work that is spread unevenly"


class OneWriter(Rule):
    """For {writer_percent} of the job, one rank wrote while the others waited for it. Example: "The other
    GPUs waited while the rank of node1 GPU 0 wrote, 5 times." Write the checkpoint in shards, in the
    background, or less often. Ignore it if this was a trial, with checkpoints far closer than usual.
    """

    name = "one-writer"
    topic = "waits for one writer"
    caveats = Caveats(gpu_busy="waited for one rank's writing")

    def check(self, seen: Evidence) -> Found | None:
        gpus = [gpu for gpu in seen.heard_gpus() if not gpu.unused]
        if len(gpus) < 2:
            raise NotApplicable("the job has no two GPUs")
        writing = [node for node in seen.nodes if node.writes]
        node = max(writing, key=lambda node: sum(each.seconds for each in node.writes), default=None)
        seconds = sum(each.seconds for each in node.writes) if node else 0
        share = seconds / seen.summary.job.run_seconds
        if not node or 100 * share < seen.limits.writer_percent:
            return None
        # Another node is held up only as far as its GPUs were seen to stop.
        losses = {gpu: _held_up(gpu, seconds) for gpu in gpus}
        found = Found(by_share(share), gpus={gpu: loss for gpu, loss in losses.items() if loss.seconds})
        writers = dict.fromkeys(node.working_gpus[each.writer].usage.name for each in node.writes)
        rounds, size = len(node.writes), fmean(each.written_bytes for each in node.writes)
        return found.say(
            f"The other GPUs waited while the rank of {few(list(writers))} wrote,"
            f" {counted(rounds, 'time')} and"
            f" for {length(seen, seconds)} in all. It wrote {show(size, 'bytes')} each time, at"
            f" {show(rounds * size / seconds, 'bytes/s')}. The others looked busy meanwhile, but only spun.",
            "Write sharded checkpoints, from every rank at once (torch.distributed.checkpoint). Or write them"
            " asynchronously, or less often.",
        )


def _held_up(gpu: GpuEvidence, seconds: float) -> Loss:
    if gpu.node.writes:
        return gpu.writing
    paused = sum(pause.seconds for pause in gpu.node.pauses if pause.is_write)
    return Loss(min(gpu.spinning.seconds + paused, seconds))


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
