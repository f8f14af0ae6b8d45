"""The rules on a job that failed, or whose own figures went wrong."""

from __future__ import annotations

import signal

from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found, Ongoing, few
from omnistat_lite.findings.pausing import into_the_job
from omnistat_lite.findings.rule import Caveats, Rule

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
        "Run it under a debugger or with python -X faulthandler, and check that ulimit -s is large enough.",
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
    "SIGABRT": ("The program aborted itself, as after a failed assertion.", _SEE_OUTPUT),
    "SIGKILL": (
        "That comes from outside, and most often from Linux when a node is out of memory.",
        "Compare the peak memory below with what the node had free.",
    ),
}


class JobFailed(Rule):
    """The command failed or crashed. Example: "The job was ended by SIGSEGV." Follow the advice for that
    signal or exit code. Ignore it if your program uses that code for success.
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
        if not (code := job.exit_code):
            return found.say(f"The job failed {after}.", _SEE_OUTPUT)
        if name := _SIGNALS.get(code):
            found.say(f"The job was ended by {name} {after} (exit code {code}).")
            return found.say(*_MEANINGS[name]) if name in _MEANINGS else found.advise(_SEE_OUTPUT)
        found.say(f"The job failed with exit code {code} {after}.", _SEE_OUTPUT)
        return found.say(*_CODES[code]) if code in _CODES else found


class Diverged(Rule):
    """A [figure of merit](phases.md) stopped being a number. Example: "The figure of merit loss became NaN or
    infinite." Lower the learning rate or time step. Ignore it if the figure recovered and your program
    skipped those steps.
    """

    name = "diverged"
    topic = "figures of merit"
    caveats = Caveats(gpu_busy="but the job diverged")
    about_efficiency = False
    outlasts_any_limit = True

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
