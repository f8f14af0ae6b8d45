"""The rule on threads that wait for one another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from omnistat_lite.analysis.stacks import frame_text
from omnistat_lite.analysis.summary import TOO_FEW_SAMPLES, Team
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.citing import cite_lines
from omnistat_lite.findings.evidence import EXPLAINED, Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, by_share
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.journal.profile import Frame

HEADING = "Work that is spread unevenly"
_UNEVEN_ADVICE = "Divide the work more evenly among the threads"


class ThreadWait(Rule):
    """The threads of a job without GPUs spent {thread_wait_percent} or more of their time waiting for one
    another, spinning or asleep. The finding tells uneven work from a serial section, and names the line.
    Example: "The 8 threads waited for one another in OpenMP for 47% of their time." Balance the loop, or make
    the serial part parallel. Ignore it if speed matters more than cost.
    """

    name = "thread-wait"
    topic = "waits between threads"
    caveats = Caveats(cores="threads waited for each other")
    vouches = True  # a thread that spins looks busy

    def check(self, seen: Evidence) -> Found | None:
        teams = _teams(seen)
        whole = sum(team.seconds * len(team.useful) for team in teams)
        # While one thread is in MPI the others wait for it, which is another rule's matter.
        lost = sum(max(team.waiting - (len(team.useful) - 1) * team.in_mpi, 0) for team in teams)
        least = seen.limits.thread_wait_percent / 100 * max(whole, _all_threads_seconds(seen))
        if lost < least:
            return None
        nodes = [node for node in seen.nodes if any(team.node == node.usage.node for team in teams)]
        if "stall" in seen.found or any(
            node in seen.explained or seen.waits_for_cores(node) for node in nodes
        ):
            raise NotApplicable(EXPLAINED)
        if lost - sum((len(team.useful) - 1) * team.held_up for team in teams) < least:
            raise NotChecked("its threads also waited for cores, which holds up the others")
        found = Found(
            by_share(lost / whole, warning=0, critical=0.7), nodes, core_seconds=lost, explains=nodes
        )
        found.lost_seconds = (
            lost
            / whole
            * min(
                sum(each.seconds for each in teams) / max(sum(t.is_mpi for t in teams), 1),
                seen.summary.job.run_seconds,
            )
        )
        threads, uses_openmp = (
            max(len(team.useful) for team in teams),
            any(team.uses_openmp for team in teams),
        )
        owner = "each rank" if sum(team.is_mpi for team in teams) > 1 else teams[0].program
        whose = f"The {threads:,} threads of {owner}"
        found.say(
            f"{whose} waited for one another {'in OpenMP' if uses_openmp else 'at barriers or locks'} for"
            f" {show(100 * lost / whole, 'percent')} of their time."
        )
        if sum((len(team.useful) - 1) * sum(team.serial.values()) for team in teams) >= lost / 2:
            share = sum(sum(team.serial.values()) for team in teams) / sum(team.seconds for team in teams)
            found.say(
                f"One thread works alone in a serial section for {show(100 * share, 'percent')} of the run.",
                "Make that part parallel, or run with fewer threads.",
            )
            return _cite(found, (team.serial for team in teams), "Its hottest place is {}.")
        most, fewest = (
            100 * sum(pick(t.useful) * t.seconds for t in teams) / sum(t.seconds for t in teams)
            for pick in (max, min)
        )
        if most - fewest < seen.limits.thread_wait_percent:
            found.say(
                "Each waits about as long, so they take turns, or meet very often.",
                f"{_UNEVEN_ADVICE}, in larger pieces and with fewer locks and barriers."
                " Or run with fewer threads.",
            )
            return cite_lines(found)
        found.say(
            f"The work is uneven: the busiest thread worked for {show(most, 'percent')} of the time, and the"
            f" idlest for {show(fewest, 'percent')}.",
            f"{_UNEVEN_ADVICE}{', such as with schedule(dynamic) on that loop' if uses_openmp else ''}.",
        )
        return _cite(found, (team.uneven for team in teams), "The extra work is in {}.")


def _teams(seen: Evidence) -> list[Team]:
    """The teams whose threads work in step."""
    if not seen.cpu_only:
        raise NotApplicable("a job with GPUs is judged by those")
    if any(not team.useful and team.threads > 1 for team in seen.summary.teams):
        raise NotChecked("the threads' functions could not be sampled")
    if not (teams := [team for team in seen.summary.teams if len(team.useful) > 1]):
        raise NotApplicable("no threads were seen to work in step")
    if sum(team.seconds for team in teams) < seen.needed_seconds:
        raise NotChecked(TOO_FEW_SAMPLES)
    return teams


def _all_threads_seconds(seen: Evidence) -> float:
    """So that a brief threaded program is not taken for the job."""
    return sum(team.running + team.queued for team in seen.summary.teams)


def _cite(found: Found, places: Iterable[dict[Frame, float]], sentence: str) -> Found:
    if any(
        node.runs_python and any(place.frame.file.endswith(".py") for place in node.code.steady.places)
        for node in found.nodes
    ):
        return cite_lines(found)
    seconds: Counter[Frame] = Counter()
    for own in places:
        seconds.update(own)
    frame = max((each for each in seconds if each.function), key=seconds.__getitem__, default=None)
    return found.say(sentence.format(frame_text(frame))) if frame else found
