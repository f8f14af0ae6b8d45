"""The rules on GPUs that wait for the host."""

from __future__ import annotations

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_idling_lines, cite_lines
from omnistat_lite.findings.evidence import (
    Cause,
    Evidence,
    GpuEvidence,
    Loss,
    NodeEvidence,
    NotChecked,
    Starvation,
    traces_of,
)
from omnistat_lite.findings.found import Found, by_share, share_of_steady
from omnistat_lite.findings.io_causes import busiest_file
from omnistat_lite.findings.links import cite_narrow_links
from omnistat_lite.findings.rule import Caveats, Rule

HEADING = "GPUs"
_UNPROVEN = (
    Cause.FEW_LOADERS,
    Cause.SLOW_STORAGE,
    Cause.UNKNOWN,
)  # a node that waits for another shows the same
_ONE_PROCESS = 1.3  # runnable ones for each GPU
_SHORT_KERNEL_SECONDS, _LEAST_KERNELS = 30e-6, 1000
_ADD_WORKERS = (
    "Add workers first, so that loading overlaps the GPU's work (num_workers in a PyTorch DataLoader)."
)


def percent_lost(losses: Mapping[GpuEvidence, Loss]) -> float:
    return 100 * sum(loss.seconds for loss in losses.values()) / sum(gpu.seconds for gpu in losses)


def waiting(seen: Evidence, losses: Mapping[GpuEvidence, Loss]) -> Found:
    """The result for GPUs that lose so much of their steady time to waiting."""
    return Found(by_share(share_of_steady(seen, losses), warning=0.25), gpus=losses, explains=list(losses))


def _lost(found: Found, percent: float | None = None) -> str:
    share = show(percent_lost(found.gpus) if percent is None else percent, "percent")
    return f"{found.who} lost {share} of the time after start-up"


class TransferBound(Rule):
    """A GPU lost {starved_percent} of its time to copies between it and the host. Example: "node1 GPU 0 lost
    90% of the time after start-up to copies." Keep the data on the GPU, or copy from pinned memory. It also
    says if the PCIe link ran at less than its width. Ignore it if each byte is needed only once.
    """

    name = "transfer-bound"
    topic = "copies"
    caveats = Caveats(gpu_busy="held back by copies")

    def check(self, seen: Evidence) -> Found | None:
        gpus = seen.steady_gpus()
        # A trace times the copies themselves. PCIe traffic only hints at them.
        copying = {gpu: gpu.copying for gpu in gpus if gpu.copy_rate >= 0} | {
            gpu: gpu.traced_loss(trace.copying / trace.seconds)
            for gpu, trace in traces_of(gpus).items()
            if trace.top_copy and trace.seconds >= gpu.seconds / 2
        }
        if not copying:
            raise NotChecked("the GPUs do not report their PCIe traffic")
        least = seen.limits.starved_percent
        losses = {gpu: loss for gpu, loss in copying.items() if 100 * loss.seconds >= least * gpu.seconds > 0}
        if not losses:
            return None
        found = waiting(seen, losses)
        found.say(
            f"{_lost(found)} to copies between the host and the GPU.",
            "Keep the data on the GPU, or copy less of it. Copy the rest from pinned memory, while the GPU"
            " computes (pin_memory and non_blocking in PyTorch).",
        )
        if rates := [gpu.copy_rate for gpu in losses if gpu.copy_rate > 0]:
            found.say(f"They moved {show(fmean(rates), 'bytes/s')}.")
        if top := next((trace.top_copy for trace in traces_of(losses).values() if trace.top_copy), None):
            name, count, seconds = top[0], top[1].count, show(top[1].seconds, "brief")
            found.say(f"Most of that is {count:,.0f} copies from {name}, which took {seconds}.")
        return cite_narrow_links(cite_lines(found), seen, losses)


class LaunchBound(Rule):
    """A [traced](kernels.md) GPU spent {launch_gap_percent} of its time between tiny kernels. Example: "node1
    GPU 0 lost 60% of the time after start-up in short gaps." Use larger batches, `torch.compile` or CUDA
    graphs. Ignore it for a scaled-down trial.
    """

    name = "launch-bound"
    topic = "gaps between kernels"
    caveats = Caveats(gpu_busy="held back by launches")

    def check(self, seen: Evidence) -> Found | None:
        gpus, least = seen.steady_gpus(), seen.limits.launch_gap_percent / 100
        traces = traces_of(gpus)
        if not traces and any(gpu.busy <= 100 * (1 - least) for gpu in gpus):
            raise NotChecked("that needs omnistat-lite trace")
        bound = {
            gpu: trace
            for gpu, trace in traces.items()
            if trace.gaps >= least * trace.seconds
            and trace.kernels.count >= _LEAST_KERNELS
            and trace.kernels.seconds <= _SHORT_KERNEL_SECONDS * trace.kernels.count
        }
        if not bound:
            return None
        count, seconds = sum(t.kernels.count for t in bound.values()), sum(t.seconds for t in bound.values())
        gaps, running = sum(t.gaps for t in bound.values()), sum(t.kernels.seconds for t in bound.values())
        found = waiting(seen, {gpu: gpu.traced_loss(t.gaps / t.seconds) for gpu, t in bound.items()})
        found.say(
            f"{_lost(found, 100 * gaps / seconds)} in short gaps between {count / seconds:,.0f}"
            f" kernels a second, which took {show(running / count, 'brief')} each.",
            "The host cannot launch them any faster."
            f" Use {'larger batches, ' if seen.has_room_on_gpus else ''}torch.compile or CUDA graphs.",
        )
        return cite_lines(found)


class StarvedGpu(Rule):
    """The GPUs lost {starved_percent} of their time to waiting for the host, as it loaded, read or wrote. A
    GPU that flips between nothing and full speed counts, whatever the cause. Example: "node1 GPU 0 lost 88%
    of the time after start-up waiting for input." Add loader workers, or use the node's own disk, as the
    finding advises. Ignore it if only the first epoch is slow.
    """

    name = "starved-gpu"
    topic = "GPU use"
    caveats = Caveats(gpu_busy="waited for input")
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        gpus, least = seen.steady_gpus(), seen.limits.starved_percent
        seen.heard_nodes()
        by_node: dict[NodeEvidence, dict[GpuEvidence, Loss]] = defaultdict(dict)
        for gpu in gpus:
            by_node[gpu.node][gpu] = gpu.starved
        # A node's cores feed all its GPUs, so one GPU's dips have another cause.
        starved = {
            node: node.starvation
            for node, losses in by_node.items()
            if node.starvation
            and percent_lost(losses) >= least
            and all(percent_lost({gpu: gpu.starved}) >= least / 2 for gpu in losses)
        }
        if len(starved) < 0.75 * len(by_node):
            starved = {node: why for node, why in starved.items() if why.cause not in _UNPROVEN}
        if not starved:
            return None
        found = waiting(seen, {gpu: loss for node in starved for gpu, loss in by_node[node].items()})
        found.explains = [*found.gpus, *starved]
        cause = Counter(why.cause for why in starved.values()).most_common(1)[0][0]
        node, why = next((node, why) for node, why in starved.items() if why.cause is cause)
        # With its input at hand, a GPU would lose its shallow dips too.
        found.lost_seconds = sum(gpu.idle.seconds for gpu in found.gpus) / len(seen.gpus)
        if cause in (Cause.SATURATED, Cause.FEW_LOADERS) and why.runnable <= _ONE_PROCESS * len(
            by_node[node]
        ):
            users = sum(bool(each.max_gpu_memory_bytes) for each in node.processes) or round(why.runnable)
            who = "One process does all the" if users <= 1 else f"Each of {users:,} processes does its own"
            found.say(
                f"{_lost(found)} waiting for input. {who} loading, with {show(why.cores, 'cores')} cores"
                f" busy."
            )
            self._add_workers(found, node, why, seen)
        else:
            evidence, advice = self._words(why, node)
            found.say(f"{_lost(found)} {evidence}", advice)
            if cause is Cause.SATURATED:
                self._ask_for_cores(found, node, seen)
            elif cause is Cause.FEW_LOADERS:
                self._add_workers(found, node, why, seen)
        reads = cause is not Cause.WRITING
        if (file := busiest_file(seen.summary, set(found.node_names), reads)) and file.path:
            where = posixpath.dirname(file.path) + (f" on {file.file_system}" if file.file_system else "")
            found.say(f"It {'read its input from' if reads else 'wrote to'} {where}.")
        return cite_idling_lines(found)

    def _add_workers(self, found: Found, node: NodeEvidence, why: Starvation, seen: Evidence) -> None:
        """The loading must fit into the time for which the GPUs work."""
        gpus = [gpu for gpu in found.gpus if gpu.node is node]
        busy = max(fmean(gpu.busy for gpu in gpus) / 100, 0.01)
        workers = math.ceil(round(max(node.cpu / len(gpus) - busy, 1 - busy) / busy, 1))
        fitted = node.usage.whole_node.physical_cores or math.nan
        if workers > fitted / len(gpus):
            found.advise(
                f"{_ADD_WORKERS} It would take about {workers:,} for each GPU to keep up, which is more"
                f" than the"
                " node has cores for. So make the loading cheaper too."
            )
        else:
            found.advise(f"{_ADD_WORKERS} About {workers:,} for each GPU would keep up.")
        if found.lost_seconds and fitted > 0:  # more workers do not make the loading itself cheaper
            loading = max(node.cpu - busy * len(gpus), 0)
            found.lost_seconds = min(found.lost_seconds, node.seconds * (1 - loading / fitted))
        if node.cores < (enough := min(len(gpus) * (workers + 1), fitted)):
            found.ask_for("cores", node.as_granted(enough), "Ask for {} for them.")

    def _words(self, why: Starvation, node: NodeEvidence) -> tuple[str, str]:
        allocated = node.cores if node.cores > 0 else node.usage.whole_node.physical_cores
        return {
            Cause.FEW_LOADERS: (
                f"waiting for input, while the job kept {show(why.cores, 'cores')} of"
                f" {show(allocated, 'cores')} cores busy.",
                "",
            ),
            Cause.UNKNOWN: (
                "waiting for the host, between bursts at full speed."
                f" The job kept only {show(why.cores, 'cores')} cores busy meanwhile.",
                "Find what the program waits for, such as files or a server, and let that overlap the"
                " GPU's work.",
            ),
            Cause.SATURATED: (
                "in dips while the job's cores were saturated.",
                "Make preparing the input cheaper, or move it to the GPUs.",
            ),
            Cause.HEAVY_IO: (
                f"in dips while the job read and wrote {show(why.read_rate + why.write_rate, 'bytes/s')}"
                " a node.",
                "Copy the data to the node's own disk, read ahead, and write in the background.",
            ),
            Cause.WRITING: (
                f"in dips while the job wrote {show(why.write_rate, 'bytes/s')} a node.",
                "Write checkpoints and results less often, or in the background.",
            ),
            Cause.SLOW_STORAGE: (
                f"waiting for input. The job read only {show(why.read_rate, 'bytes/s')} with its cores idle,"
                " so it seems to wait on slow storage.",
                "Copy the data to the node's own disk, pack small files into a few large ones, and read with"
                " more workers.",
            ),
        }[why.cause]

    def _ask_for_cores(self, found: Found, node: NodeEvidence, seen: Evidence) -> None:
        """Asks for as many as would keep the GPUs fed, and no more."""
        granted, whole = node.usage.cpu_cores_allocated, node.usage.whole_node
        fitted = whole.physical_cores if seen.scheduler.grants_whole_cores else whole.logical_cores
        if granted and fitted and granted < fitted:
            enough = math.ceil(granted / max(1 - percent_lost(found.gpus) / 100, 0.1))
            found.ask_for("cores", min(enough, fitted), "Or run more loaders, and ask for {}.")
