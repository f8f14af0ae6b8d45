"""The rules on time that goes into files."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.analysis.io_summary import OTHER, SYNCING, WRITING, IoTime, RankIo
from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES
from omnistat_lite.analysis.units import counted, show
from omnistat_lite.findings.evidence import (
    EXPLAINED,
    Evidence,
    GpuEvidence,
    Loss,
    NodeEvidence,
    NotApplicable,
    NotChecked,
)
from omnistat_lite.findings.found import Found, by_share, few
from omnistat_lite.findings.io_causes import Load, diagnose, file_words, line_words
from omnistat_lite.findings.pausing import length
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "Files"
_ALONE = 0.8  # of the bytes that all ranks wrote
_LEAST_SECONDS = 3  # in I/O. Any program may take as long to load
_HELD = 0.7  # of a node's cores, which were busy or had a thread that waited for a file
_SHARDS = "Let every rank write its own part at once, with MPI-IO, parallel HDF5 or a file for each."


def _sole_writer(seen: Evidence) -> RankIo | None:
    ranks = [each for each in seen.summary.io.ranks if each.rank is not None] if seen.summary.io else []
    writer = max(ranks, key=lambda each: each.written_bytes, default=None)
    if (
        len(ranks) < 2
        or not writer
        or writer.written_bytes <= _ALONE * sum(each.written_bytes for each in ranks)
    ):
        return None
    return writer


def _writing_share(time: IoTime) -> float:
    kinds = time.by_kind
    known = time.seconds - kinds[OTHER]
    return time.exposed * (kinds[WRITING] + kinds[SYNCING]) / known if known > 0 else 0


def _explained(found: Found, load: Load) -> Found:
    if load.file:
        found.say(f"That was mostly {file_words(load.file)}{line_words(load.file)}.")
    for cause in diagnose(load):
        found.say(*cause)
    return found


class OneWriter(Rule):
    """For {writer_percent} of the job, one rank wrote while the others waited for it. Example: "The other
    GPUs waited while the rank of node1 GPU 0 wrote, 5 times." Let every rank write its part, or write in the
    background, or less often. Ignore it if this was a trial, with checkpoints far closer than usual.
    """

    name = "one-writer"
    topic = "waits for one writer"
    caveats = Caveats(gpu_busy="waited for one rank's writing", cores="waited for one rank's writing")

    def check(self, seen: Evidence) -> Found | None:
        if seen.cpu_only:
            return self._of_ranks(seen)
        gpus = [gpu for gpu in seen.heard_gpus() if not gpu.unused]
        if len(gpus) < 2:
            raise NotApplicable("the job has no two GPUs")
        return self._of_gpus(seen, gpus)

    def _of_ranks(self, seen: Evidence) -> Found | None:
        in_mpi = {
            each.rank: each.mpi_percent / 100 for each in seen.summary.ranks if each.mpi_percent is not None
        }
        if len(in_mpi) < 2 or not seen.summary.io:
            raise NotApplicable("no two ranks' files and waits were sampled")
        if not (writer := _sole_writer(seen)) or writer.rank not in in_mpi or "stall" in seen.found:
            return None
        own = in_mpi.pop(writer.rank)
        waited, writing = fmean(in_mpi.values()) - own, _writing_share(writer.time)
        share = min(waited, writing)
        if (
            waited < writing / 2
            or 100 * share < seen.limits.writer_percent
            or share * seen.summary.job.run_seconds < 1
        ):
            return None
        nodes = [node for node in seen.nodes if node.usage.node == writer.node]
        found = Found(by_share(share, warning=0.1), nodes, lost_seconds=share * seen.summary.job.run_seconds)
        found.core_seconds = len(in_mpi) * share * seen.summary.job.run_seconds
        found.explains = seen.nodes if writing >= waited / 2 else []
        found.say(
            f"The other ranks waited in MPI while rank {writer.rank} on {writer.node} wrote for all of them,"
            f" for {show(100 * writing, 'percent')} of the time. It wrote"
            f" {show(writer.written_bytes, 'bytes')}.",
            f"{_SHARDS} Or write in the background, or less often.",
        )
        return _explained(found, Load(seen.summary, [writer], [writer.time]))

    def _of_gpus(self, seen: Evidence, gpus: list[GpuEvidence]) -> Found | None:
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


class IoBound(Rule):
    """The job spent {io_percent} of its time on files, and not in large blocks at a good rate. Example: "The
    job spent 99% of its time in I/O. It made 21,000,000 write calls of 8 B each." The finding names the
    [cause](files.md#why-io-is-slow), and gives the advice for it. Ignore it if moving data is the job's
    purpose.
    """

    name = "io-bound"
    topic = "I/O"
    caveats = Caveats(cores="much of it is I/O")

    def check(self, seen: Evidence) -> Found | None:
        seen.need_own_figures()
        summary, least = seen.summary, seen.limits.io_percent / 100
        if not summary.io:
            raise NotApplicable("its files were not sampled")
        if OneWriter.name in seen.found:
            raise NotApplicable(EXPLAINED)
        if not (ranks := [each for each in summary.io.ranks if each.io_percent is not None]):
            raise NotChecked("that needs the job's stacks")
        if summary.job.run_seconds < seen.needed_seconds:
            raise NotChecked(TOO_FEW_SAMPLES)
        # Beside ranks, the other processes are their launchers.
        ranks = [each for each in ranks if each.rank is not None] or ranks
        times, who = [each.time for each in ranks], "The job spent {} of its time in I/O."
        gpus = [gpu for node in seen.nodes for gpu in node.working_gpus if gpu.seconds]
        if gpus and fmean(each.loaders.share for each in ranks) > fmean(each.exposed for each in times):
            times, who = (
                [each.loaders for each in ranks],
                "The workers that load the data spent {} of their time in I/O.",
            )
        share = lost = fmean(each.exposed for each in times)
        if share < least and (writer := _sole_writer(seen)) and _writing_share(writer.time) >= least:
            ranks, times, share = [writer], [writer.time], writer.time.exposed
            who = (
                f"Rank {writer.rank} on {writer.node} wrote for all ranks, and spent {{}} of its time in I/O."
            )
        if gpus:  # a GPU may work on meanwhile
            idle = fmean(1 - gpu.busy / 100 for gpu in gpus)
            lost = min(lost, idle) if 100 * idle >= seen.limits.starved_percent else 0
        if share < least or share * summary.job.run_seconds < _LEAST_SECONDS or not lost:
            return None
        load, is_one = Load(summary, ranks, times), lost < share and not gpus
        if load.is_on_pipes or not (diagnose(load) or is_one):
            return None
        nodes = [node for node in seen.nodes if node.usage.node in load.nodes]
        found = Found(
            by_share(lost, warning=0.2, critical=0.7), nodes, lost_seconds=lost * summary.job.run_seconds
        )
        found.explains = [node for node in nodes if not gpus and _is_held(node, load)]
        return _explained(found.say(who.format(show(100 * share, "percent")), _SHARDS * is_one), load)


def _is_held(node: NodeEvidence, load: Load) -> bool:
    waiting = sum(load.time.blocked.values()) / len(load.nodes) / node.usage.seconds
    return node.mean_cpu + waiting >= _HELD * node.cores
