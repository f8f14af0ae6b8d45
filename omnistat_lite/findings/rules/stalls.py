"""The rules on a job that stops making progress, or runs out of time."""

from __future__ import annotations

from omnistat_lite.analysis.more_time import NO_FORECAST, TIME_LIMIT, minutes_to_ask
from omnistat_lite.analysis.units import rate_words, show
from omnistat_lite.findings.citing import cite_whereabouts
from omnistat_lite.findings.evidence import Evidence, Loss
from omnistat_lite.findings.failure import cite_cause
from omnistat_lite.findings.found import Found, Ongoing, by_share, share_of_allocated, share_of_cores
from omnistat_lite.findings.pauses import FATAL_PAUSE_SECONDS, NEARLY_ALL, is_long
from omnistat_lite.findings.pausing import HANG_ADVICE, Pausing, into_the_job, length, need_work
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.findings.rules.endings import Diverged

HEADING = "Jobs that do not finish"


class Stall(Rule):
    """One pause in the work lasted {wait_percent} of the job, or lasted {wait_minutes} and 5 % of the job. A
    pause of under a minute counts only if it is half of the job, or if the GPU hangs. A GPU or an MPI rank
    that looks busy, but is only waiting in a loop, counts as stopped too. A job that shows any
    [sign of life](warnings.md#signs-of-life) has not stalled. Example: "node1 GPU 0 stopped working after
    19.8 s." Look at the place that the finding names, and consider
    [`--stop-on`](warnings.md#ending-a-stalled-job). Ignore it for a server that awaits requests.
    """

    name = "stall"
    topic = "stalls"
    caveats = Caveats(gpu_busy="but the job stalled", cores="but the job stalled")
    is_grave = shows_stacks = allows_stop = outlasts_any_limit = True

    def check(self, seen: Evidence) -> Found | None:
        need_work(seen)
        pausing = Pausing(seen, lambda pause: pause.stalled)
        gpus_work_on = not pausing.all and any(node.working_gpus for node in seen.nodes)
        if not gpus_work_on and (found := self._deadlock(seen)):
            return found
        return self._pause(seen, pausing) if pausing.all else None

    def _pause(self, seen: Evidence, pausing: Pausing) -> Found:
        if seen.cpu_only:
            nodes = [(node, own) for node, own in pausing.by_node.items() if node.cores > 0]
            lost = sum((node.cores - p.cores) * p.shared_seconds for node, own in nodes for p in own)
            share = share_of_cores(seen, lost) or pausing.seconds / seen.summary.job.run_seconds
            found = Found(by_share(share, warning=0), list(pausing.by_node), core_seconds=lost)
        else:
            losses = pausing.losses()
            found = Found(by_share(share_of_allocated(seen, losses), warning=0), gpus=losses)
        found.say(f"{found.who} stopped working {pausing.when()}.")
        if pausing.main.kind == "hang":
            found.say(f"{pausing.spin()}, as in a kernel that waits for ever.", HANG_ADVICE)
            pausing.cite_odd_ones(found)
        else:
            found.advise(
                "See in the job's output what it waited for. End the job when its work ends or a rank fails."
            )
        if pausing.final:
            found.speeds_up = False
            start, end = (
                max(pause.end - pause.seconds for pause in pausing.final),
                min(p.end for p in pausing.final),
            )
            found.ongoing = _ongoing(seen, start, end)
        return pausing.cite(found)

    def _deadlock(self, seen: Evidence) -> Found | None:
        """Finds ranks that all stood still, some of them inside MPI, while the job showed no life."""
        if not (standstill := seen.standstill):
            return None
        (first, last), nodes, job = standstill.shared, list(standstill.own), seen.summary.job
        start, end = seen.life.longest_lull(first, last)
        if end - start >= NEARLY_ALL * (last - first):
            start, end = first, last
        seconds = end - start
        fatal = job.ending != "completed" and seconds >= FATAL_PAUSE_SECONDS and end >= nodes[0].heard[1] - 60
        if seconds < seen.needed_seconds or not (
            fatal or is_long(seconds, True, job.run_seconds, seen.limits)
        ):
            return None
        gpus = {gpu: Loss(seconds) for node in nodes for gpu in node.working_gpus}
        core_seconds = seconds * sum(node.cores if node.cores > 0 else node.ranks for node in nodes)
        found = Found(
            by_share(seconds / job.run_seconds, warning=0), nodes, gpus, core_seconds, [*nodes, *gpus]
        )
        if standstill.goes_on:
            found.speeds_up = False
            found.ongoing = _ongoing(seen, first, last)
        found.say(
            f"The ranks stopped making progress after {into_the_job(seen, start)},"
            f" for {length(seen, seconds)}. They stayed inside MPI or asleep, and moved no data, as in a"
            " deadlock.",
            "Look for a receive without its send, or a collective that a rank skips. Start with the rank that"
            " is elsewhere, if there is one.",
        )
        return cite_whereabouts(found, seen, standstill.own)


def _ongoing(seen: Evidence, start: float, end: float) -> Ongoing | None:
    """How long a last pause has been lifeless. In a job that has ended, the end itself may stir it."""
    if seen.summary.job.ending:
        first, last = seen.life.longest_lull(start, end)
        return (
            Ongoing(last - first, is_pause=True) if end - last <= (1 - NEARLY_ALL) * (end - start) else None
        )
    return Ongoing(max(end - max(start, seen.life.last_sign), 0), is_pause=True)


class TimeLimit(Rule):
    """The scheduler ended the job. Example: "The job reached its time limit of 2 h." Write checkpoints, or
    ask for more time. The finding says how much if the job's [output](output.md) tells how far it got. Ignore
    it if the job is meant to run to its limit.
    """

    name = TIME_LIMIT
    topic = "how it ended"
    about_efficiency = False

    def check(self, seen: Evidence) -> Found | None:
        if seen.ending() != TIME_LIMIT:
            return None
        job = seen.summary.job
        limit, seconds = job.time_limit_seconds, job.run_seconds
        reached = f"of {show(limit, 'seconds')}" if limit else f"after {show(seconds, 'seconds')}"
        found = Found("critical", is_the_ending=True)
        found.say(f"The job reached its time limit {reached}, and was ended.")
        for rule in (Stall, Diverged):
            if (other := seen.found.get(rule.name)) and other.ongoing:
                return found.advise(f"More time would not help: see the finding {rule.name} first.")
        if (cause := job.cause) and cause.kind != TIME_LIMIT:
            found.advise("More time would not help, since a process had failed and left the others waiting.")
            return cite_cause(found, seen, cause)
        found.advise("Write checkpoints, so that a next job can go on from there.")
        if not (progress := seen.summary.progress):
            return found.advise(f"Or ask for more time. {NO_FORECAST}")
        found.say(f"It had done {progress.count_words()}.")
        if not progress.per_second or not progress.seconds_left:
            return found.advise("Or ask for more time. That count does not tell how much.")
        needed = job.used_seconds + max(progress.seconds_left - progress.age_seconds, 0)
        found.say(f"At {rate_words(progress.per_second, progress.unit)} it needed {show(needed, 'seconds')}.")
        return found.ask_for("minutes", minutes_to_ask(max(needed, limit or 0)))
