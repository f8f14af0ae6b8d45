"""The rules on a job that failed, or whose own figures went wrong."""

from __future__ import annotations

import signal

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.failure import (
    NOT_MEMORY,
    cite_cause,
    cite_full_disks,
    cite_last_sight,
    cite_memory,
)
from omnistat_lite.findings.found import Found, Ongoing, few
from omnistat_lite.findings.pausing import into_the_job
from omnistat_lite.findings.rule import Caveats, Rule
from omnistat_lite.findings.rules.gpu_memory import GpuOutOfMemory

HEADING = "How the job ended"
_SEE_OUTPUT = "The job's output should say why."
_SIGNALS = {128 + each: each.name for each in signal.Signals}  # as a shell and srun pass them on
_TOLD_ELSEWHERE = {
    "time-limit": "it reached its time limit",
    "out-of-memory": "it ran out of memory",
    "cancelled": "it was cancelled",
    "preempted": "it was preempted",
}
_CODES = {
    124: ("That is the code of the timeout command.", "If timeout ended it, allow more time there."),
    126: ("That means that the program could not be run.", "Check that it is executable."),
    127: ("That means that a command or library was not found.", "Check PATH and the modules."),
}
_MEANINGS = {
    "SIGSEGV": (
        "That is a segmentation fault: it used memory that was not its own.",
        "Run it under a debugger, and check that ulimit -s is large enough.",
    ),
    "SIGBUS": (
        "That is a bus error: a mapped file or shared memory had no room, or went away.",
        "Check the free space in /dev/shm, and that nothing replaced the program while it ran.",
    ),
    "SIGILL": (
        "That is an illegal instruction.",
        "Build the program for these nodes' CPUs, not the login node's.",
    ),
    "SIGFPE": ("That is an arithmetic error, such as a division by zero.", "Run it under a debugger."),
    "SIGABRT": ("The program aborted itself, as after a failed assertion.", ""),
    "SIGKILL": (
        "That comes from Linux when memory runs out, or from a launcher once a rank has aborted.",
        "If no rank says in the output that it aborted, ask for more memory.",
    ),
}


class JobFailed(Rule):
    """The command failed or crashed, or one of its nodes did. Example: "The job was ended by SIGSEGV." The
    finding quotes the [line that says why](output.md#why-it-failed), if there is one, and gives the fix for
    its kind. Ignore it if your program uses that code for success.
    """

    name = "job-failed"
    topic = "how it ended"
    about_efficiency = False
    vouches = True

    def check(self, seen: Evidence) -> Found | None:
        ending, job = seen.ending(), seen.summary.job
        if ending in _TOLD_ELSEWHERE:
            raise NotApplicable(_TOLD_ELSEWHERE[ending])
        if ending == "completed":
            if job.exit_code is None:
                raise NotChecked("only 'run' learns the exit code")
            return None
        found, after = Found("critical", is_the_ending=True), f"after {show(job.run_seconds, 'seconds')}"
        if ending == "stalled":
            return found.say(
                f"omnistat-lite ended the job {after}, as --stop-on asked: it had been stalled for"
                f" {show(job.stalled_seconds, 'seconds')}.",
                "stacks.txt in the job's folder shows where each process was.",
            )
        if ending == "node-failure":
            avoid = seen.scheduler.exclusion_words(",".join(job.failed_nodes)) if job.failed_nodes else ""
            return found.say(
                f"The scheduler ended the job {after}, because {few(job.failed_nodes) or 'a node'} failed.",
                f"Run it again, from a checkpoint if it has one, and tell your site. {avoid}".strip(),
            )
        code = job.exit_code or 0
        if name := _SIGNALS.get(code):
            found.say(f"The job was ended by {name} {after} (exit code {code}).")
        else:
            found.say(f"The job failed{f' with exit code {code}' if code else ''} {after}.")
        if GpuOutOfMemory.name in seen.found:
            return found.advise(f"See the finding {GpuOutOfMemory.name}.")
        return cite_full_disks(
            cite_cause(found, seen, job.cause) if job.cause else _by_code(found, seen, code), seen
        )


def _by_code(found: Found, seen: Evidence, code: int) -> Found:
    """Says what the exit code alone tells, for a job whose output gives no reason."""
    name, output = _SIGNALS.get(code), seen.summary.output
    meaning, advice = _MEANINGS.get(name or "") or _CODES.get(code) or ("", "")
    if meaning:
        found.say(meaning)
    if name == "SIGKILL" and cite_memory(found, seen):
        advice = NOT_MEMORY
    if code not in _CODES and cite_last_sight(found, seen) and name == "SIGSEGV":
        advice += " python -X faulthandler shows the line."
    if output and output.unread:
        found.say(f"Its output was not read: {output.unread}.")
    elif output:
        found.say("No line of its output says why.")
    return found.advise(
        advice or ("Read the end of its output." if output and not output.unread else _SEE_OUTPUT)
    )


class Diverged(Rule):
    """A [figure of merit](phases.md) stopped being a number. Example: "The figure of merit loss became NaN or
    infinite." Lower the learning rate or time step. Ignore it if the figure recovered and your program
    skipped those steps.
    """

    name = "diverged"
    topic = "figures of merit"
    caveats = Caveats(gpu_busy="but the job diverged")
    about_efficiency = False
    is_grave = outlasts_any_limit = True

    def check(self, seen: Evidence) -> Found | None:
        if not seen.summary.figures_of_merit:
            raise NotApplicable("the job gave no figure of merit")
        broken = [merit for merit in seen.summary.figures_of_merit if merit.not_finite]
        if not broken:
            return None
        broken = [merit for merit in broken if merit.last is None] or broken
        first, *others = sorted(broken, key=lambda merit: merit.not_finite_after_seconds or 0)
        since, values = first.not_finite_after_seconds or 0, first.count + first.not_finite
        figure, when = f'The figure of merit "{first.name}"', f"{into_the_job(seen, since)} into the job"
        if first.last is None:
            found = Found("critical", ongoing=Ongoing(seen.summary.job.seconds - since)).say(
                f"{figure} became NaN or infinite {when}, and stayed so.",
                "Do not trust the results from then on. Lower the learning rate or the time step, check the"
                " input, and have the program stop at the first such value.",
            )
        else:
            found = Found("warning" if first.not_finite >= 0.05 * values else "info").say(
                f"{figure} was NaN or infinite in {first.not_finite:,} of {values:,} values, first {when}."
                " Its last value was finite.",
                "Check that the program skipped those steps, as a loss scaler does.",
            )
        names = [f'"{merit.name}"' for merit in others]
        return found.say(f"So did {few(names)}.") if names else found
