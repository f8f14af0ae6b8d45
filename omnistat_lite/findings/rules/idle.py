"""The rules on nodes and GPUs that were held and did nothing."""

from __future__ import annotations

from statistics import fmean

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_life, cite_lines
from omnistat_lite.findings.evidence import (
    EXPLAINED,
    SHARED,
    Evidence,
    GpuEvidence,
    NotApplicable,
    NotChecked,
)
from omnistat_lite.findings.found import Found, Ongoing, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.life import IDLE_BYTES_PER_SECOND
from omnistat_lite.findings.pauses import BRIEF_SECONDS, HEAVY_WRITING, is_long
from omnistat_lite.findings.pausing import HANG_ADVICE, Pausing, length, need_work
from omnistat_lite.findings.rule import Caveats, Live, Rule

HEADING = "Idle time"
_SOME_SECONDS = 90  # a start-up of less is about what imports take on a busy file system
_BUSY_CORES = 0.5
_A_MODEL_BYTES = 2 << 30  # merely opening a GPU takes less


class IdleNode(Rule):
    """A node used almost no CPU, I/O or GPU. Example: "node2 did no work." Start the program with a parallel
    launcher, or ask for fewer nodes. A job that only waits, as for a service, and ends well is told to ask
    for one core. Ignore it for a deliberate spare.
    """

    name = "idle-node"
    topic = "idle nodes"
    caveats = Caveats(gpu_busy="a node went unused")
    live = Live.OVER_THE_WAIT
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        if seen.summary.job.shares_allocation:
            raise NotApplicable(SHARED)
        if not (idle := [node for node in seen.heard_nodes() if node.idle and not node.code.has_ranks]):
            return None
        seen.need_all_cpu_time()
        everywhere = len(idle) == len(seen.nodes)
        if everywhere and (seen.gpus or any(pause.reported for node in idle for pause in node.pauses)):
            raise NotApplicable(EXPLAINED)
        if everywhere and not any(node.cores > 0 for node in idle):
            raise NotChecked("no scheduler granted cores")
        cores = fmean(node.mean_cpu for node in idle)
        gpus = {gpu: gpu.unused for node in idle for gpu in node.gpus if gpu.unused}
        core_seconds = sum((node.cores - cores) * node.cpu_heard_seconds for node in idle if node.cores > 0)
        share = share_of_allocated(seen, gpus) if gpus else share_of_cores(seen, core_seconds)
        found = Found(
            by_share(share or len(idle) / len(seen.nodes)), idle, gpus, core_seconds, [*idle, *gpus]
        )
        use, whole = f"{show(cores, 'cores')} cores busy on average", (0, seen.summary.job.seconds)
        found.speeds_up = not everywhere
        if everywhere and seen.summary.job.ending == "completed":
            return self._waits(found.say(f"{found.who} mostly waited: {use}."), seen)
        if everywhere and seen.life.signs_during(*whole):
            return cite_life(found.say(f"{found.who} was nearly idle: {use}."), seen, whole)
        found.say(f"{found.who} did no work: {use}.")
        if gpus:
            found.say("No GPU there was in use.")
        if everywhere:
            return found.advise("Check that the program starts, and is not waiting for something.")
        found.advise("Start the program on every node, with a parallel launcher.")
        return found.ask_for("nodes", len(seen.nodes) - len(idle))

    def _waits(self, found: Found, seen: Evidence) -> Found:
        """A job that ended well did its work, however little that took."""
        found.advise("A program that waits for a service, a timer or another job needs next to no CPU time.")
        busiest = max(found.nodes, key=lambda node: node.cores if node.cores > 0 else 0)
        if (enough := max(busiest.ranks, 1)) < busiest.cores:
            found.ask_for("cores", enough, "Ask for {}.", seen.slower_on(busiest, enough))
        return cite_lines(found)


class IdleGpu(Rule):
    """A GPU was under 1 % busy. Example: "node1 GPU 3 went unused." Give each GPU a rank, or ask for fewer.
    Ignore it if you can only get whole nodes.

    It is also reported for GPUs that had worked, and then rested or spun for as long as a [stall](#stall)
    takes, while the job showed life. Example: "node1 GPU 0 rested after 10 min, for 30 min." Move that stage
    to a job without GPUs.
    """

    name = "idle-gpu"
    topic = "GPU use"
    caveats = Caveats(gpu_busy="a GPU went unused")
    live = Live.OVER_THE_WAIT
    by_component = True

    def check(self, seen: Evidence) -> Found | None:
        return self._unused(seen) or self._waiting(seen) or self._spinning(seen)

    def _unused(self, seen: Evidence) -> Found | None:
        idle = {gpu: gpu.unused for gpu in seen.heard_gpus() if gpu.unused and gpu not in seen.explained}
        if not idle:
            return None
        in_use = max(sum(gpu.ours and not gpu.unused for gpu in node.gpus) for node in seen.nodes)
        allocated = max(sum(gpu.ours for gpu in node.gpus) for node in seen.nodes)
        job = seen.summary.job
        if not in_use and seen.whole and job.ending != "completed" and job.run_seconds < BRIEF_SECONDS:
            raise NotChecked("the GPUs had not begun to work")
        found = Found(by_share(share_of_allocated(seen, idle)), gpus=idle, explains=list(idle))
        seconds = show(max(gpu.heard_seconds for gpu in idle), "seconds")
        found.say(f"{found.who} went unused: under 1% busy in {seconds} of samples.")
        found.speeds_up = bool(in_use)
        if in_use:
            found.advise("Give each GPU a rank, and check that the ranks do not all pick the same one.")
            return found.ask_for("gpus", in_use) if in_use < allocated else found
        found.may_be_start_up = not all(node.idle for node in seen.nodes)
        if min(map(_held_bytes, idle)) >= _A_MODEL_BYTES:
            return self._loaded(found)
        found.advise(
            "Check that the program was built for GPUs, finds them, and moves its model and data to them."
        )
        return found.advise("If it needs none, ask for none.") if seen.whole else found

    def _loaded(self, found: Found) -> Found:
        """For GPUs that hold the program's data, and so have been found by it."""
        held, cores = fmean(map(_held_bytes, found.gpus)), fmean(gpu.node.mean_cpu for gpu in found.gpus)
        found.say(
            f"{show(held, 'bytes')} was in use on each, so the model or data is there, but gets no work."
        )
        if not cores >= _BUSY_CORES:
            return found.advise(
                "See what the program waits for. If it is a server, end it when no requests come."
            )
        found.say(
            f"The job kept {show(cores, 'cores')} cores busy meanwhile.",
            "Find the step that runs on the CPU, and run it on the GPU, or in a job of its own without GPUs.",
        )
        return cite_lines(found)

    def _waiting(self, seen: Evidence) -> Found | None:
        """Finds GPUs that all paused together, while the job showed life."""
        pausing = Pausing(seen, lambda pause: pause.kind != "start" and not pause.stalled)
        if not pausing.all:
            return None
        main, losses = pausing.main, pausing.losses()
        computes = main.kind == "rest" and main.cores >= _BUSY_CORES
        host_works = computes or (main.kind == "rest" and main.io_rate > IDLE_BYTES_PER_SECOND)
        one_off = host_works and pausing.seconds < BRIEF_SECONDS and seen.summary.job.ending == "completed"
        found = Found("info" if one_off else by_share(share_of_allocated(seen, losses), 0), gpus=losses)
        lasted = min((pause.seconds for pause in pausing.final), default=0)
        found.speeds_up = not pausing.final or host_works
        found.ongoing = Ongoing(lasted, is_pause=True, may_be_a_stage=host_works)
        if main.kind == "hang":
            found.say(f"{found.who} did no work {pausing.when()}. {pausing.spin()}, as in a wait for a peer.")
        else:
            found.say(f"{found.who} rested {pausing.when()}.")
        if main.write_rate >= HEAVY_WRITING:
            found.say(
                f"The job wrote {show(main.write_rate, 'bytes/s')} meanwhile.",
                "Write less, from more ranks, or in the background.",
            )
        elif computes:
            found.say(
                f"The job kept {show(main.cores, 'cores')} cores busy meanwhile.",
                "If that is a stage on the CPU, run it in a job without GPUs. If not, see what the program"
                " is doing.",
            )
        else:
            cite_life(found, seen, (main.start, main.end))
        return pausing.cite(found)

    def _spinning(self, seen: Evidence) -> Found | None:
        """Finds GPUs that hang again and again, or while others on their node work on."""
        writing = max(sum(each.seconds for each in node.writes) for node in seen.nodes)
        losses = {
            gpu: gpu.spinning
            for gpu in seen.gpus
            if gpu.spinning.seconds >= seen.needed_seconds
            and is_long(
                gpu.spinning.seconds - writing * (not gpu.node.writes),
                True,
                seen.summary.job.run_seconds,
                seen.limits,
            )
        }
        if not losses:
            return None
        found = Found(by_share(share_of_allocated(seen, losses), 0), gpus=losses, explains=list(losses))
        found.ongoing = Ongoing(max(gpu.spinning_lately for gpu in losses), is_pause=True)
        return found.say(
            f"{found.who} looked busy but did no work for {length(seen, max(losses.values()).seconds)}:"
            " little power, and no traffic. A GPU that waits for a peer looks like that.",
            HANG_ADVICE,
        )


def _held_bytes(gpu: GpuEvidence) -> float:
    return gpu.usage.memory_bytes.mean if gpu.usage.memory_bytes else 0


class IdleStart(Rule):
    """The GPUs waited for their first work for {wait_percent} of the job, or for {wait_minutes}. Example:
    "node1 GPU 0 waited 20 min before the first work." Prepare the data in a job without GPUs. Ignore it if
    later runs reuse the result.
    """

    name = "idle-start"
    topic = "stalls"
    caveats = Caveats(gpu_busy="after a long wait")

    def check(self, seen: Evidence) -> Found | None:
        seen.our_gpus()
        need_work(seen)
        if not (pausing := Pausing(seen, lambda pause: pause.kind == "start")).all:
            return None
        losses = pausing.losses()
        severity = by_share(share_of_allocated(seen, losses)) if pausing.seconds >= _SOME_SECONDS else "info"
        found = Found(severity, gpus=losses)
        found.say(
            f"{found.who} waited {length(seen, pausing.seconds, 'the time')} before the first work.",
            "Do the preparing (staging data, compiling, installing) in a job without GPUs, or keep its result"
            " for the next run.",
        )
        return cite_lines(found, lambda code: code.start, "{share} of that wait is in {line}.")
