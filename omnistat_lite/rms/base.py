"""What the supervisor, the collectors and a report's advice need of a scheduler."""

from __future__ import annotations

import os
import pwd
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.facts import Job, Step
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Stat, ancestors, read_strings, short_hostname
from omnistat_lite.rms.request import Request

ANSWER_SECONDS = 8.0
_EARLY_MS = 2000  # the scheduler's clock is not ours


@dataclass
class RemoteCommand:
    """What is to run on each node."""

    command: list[str]
    variables: dict[str, str]
    folder: Path  # the job's, for a scheduler that can pass output on only through files


@dataclass
class Launch:
    """One process that starts collectors, joins their standard streams to its own and ends when they do."""

    nodes: list[str]
    commands: list[list[str]]  # the next is tried if one ends before any collector is ready
    environ: dict[str, str]


class Scheduler:
    """The interface of a scheduler: which job this is, what it was granted, and how to reach its nodes."""

    name: str
    grants_memory = True
    grants_whole_cores = False  # and not hardware threads
    directive = ""  # begins a line of a job's script that holds a flag
    binding_command: str | None = None  # gives each rank a core of its own
    exclusion_flag: str | None = None  # keeps a job off the node whose name follows
    failed_nodes: Sequence[str] = ()
    array_task: re.Pattern[str] | None = None  # matches a task's id, with the array's as its group

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ

    def present(self) -> bool:
        """Whether this process is inside one of its jobs."""
        raise NotImplementedError

    def job_id(self) -> str | None:
        """The surrounding job's id. Every command asks, so this must be cheap."""
        raise NotImplementedError

    def scope(self) -> str:
        """What job ids are unique within. One host can reach several clusters."""
        return self.name

    def cluster(self) -> str | None:
        """The name of the cluster or server that gave out the job's id."""
        return None

    def describe(self) -> Job:
        raise NotImplementedError

    def canonical_id(self, text: str) -> str:
        """A job id as it is stored, from any spelling that this scheduler has for it."""
        return text

    def launches(self, job: Job, nodes: Sequence[str], remote: RemoteCommand) -> list[Launch]:
        """How to run the command once on each of `nodes`."""
        raise NotImplementedError

    def launch_here(self, nodes: Sequence[str], remote: RemoteCommand) -> list[Launch]:
        return [Launch(list(nodes), [remote.command], {**self.environ, **remote.variables})]

    def task_of(self) -> tuple[str, int] | None:
        """The parallel step that this process is in, and how many tasks it has on this node.

        There each node sees to itself.
        """
        return None

    def in_parallel_step(self) -> bool:
        """Whether other tasks of the same step have been started with this one."""
        return False

    def steps(self, job: Job) -> list[Step]:
        """The user's steps, where the scheduler keeps them. Asked once, at the end."""
        return []

    def output_files(self) -> list[str]:
        """The files of the job's output. Asked only if the job's script does not have them open itself."""
        return []

    def tasks(self, job: Job, root: int | None) -> Tasks:
        """How the job shows in a collector's /proc. `root` is its script, if that runs on this node."""
        return Tasks(job, root)

    def ending(self, job: Job, time_ms: int, script_ran: bool) -> str:
        """Why the job was told to end at that time. `script_ran`: its script was still running then.

        Where it answers "node-failure", it also sets `failed_nodes`.
        """
        if job.deadline_ms and time_ms >= job.deadline_ms - _EARLY_MS:
            return "time-limit"
        return "cancelled" if script_ran else "unknown"

    def node_environ(self) -> dict[str, str]:
        """A collector's environment, with the choice of GPUs that the job's processes here get."""
        return dict(self.environ)

    def node_marks(self, job: Job) -> dict[str, str]:
        """The marks to add to `Job.process_marks`, whose values only a collector's own node knows."""
        return {}

    def this_node(self, job: Job) -> str | None:
        """Which of the job's nodes this process is on. None on a login host."""
        return short_hostname() if short_hostname() in job.nodes else None

    def collector_node(self, job: Job) -> str:
        return self.this_node(job) or short_hostname()

    def supervisor_address(self) -> str | None:
        """Where a collector finds the supervisor, if the scheduler knows better than the name service."""
        return None

    def ended_nodes(self, line: str) -> list[str]:
        """The nodes whose collector has died, if this line of a launch's output says so."""
        return []

    def tells_of_oom(self, line: str) -> bool:
        """Whether this line of a launch's output says that the kernel killed a collector for memory."""
        return False

    def is_aside(self, line: str) -> bool:
        """Whether this line of a launch's output is a remark that explains no failure."""
        return False

    def script(self) -> Stat:
        """The process whose end is the end of the job, for a `start` that no `stop` follows."""
        return calling_script()

    def flags(self, request: Request) -> list[str]:
        """The flags that turn the last run's request into this one."""
        return []

    def short_flags(self, request: Request) -> str:
        """The flags as a sentence of advice quotes them."""
        return " ".join(self.flags(request))

    def script_lines(self, request: Request) -> list[str]:
        return [f"{self.directive} {flag}" for flag in self.flags(request)]

    def pasting_words(self, requests: Sequence[Request]) -> str:
        """Where those lines go in the script."""
        return f"Put these after your other {self.directive} lines, or in place of those with the same flags."

    def request_words(self, request: Request) -> str:
        flags = self.short_flags(request)
        return f"{request.in_words()} ({flags})" if flags else request.in_words()

    def binding_words(self) -> str:
        if self.binding_command:
            return f"Give each rank its own core ({self.binding_command})."
        return "Give each process its own core."

    def exclusion_words(self, node: str) -> str:
        return f"Until then, avoid the node ({self.exclusion_flag}{node})." if self.exclusion_flag else ""

    def ask(self, *command: str, seconds: float = ANSWER_SECONDS) -> str:
        try:
            done = subprocess.run(
                command, env=self.environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise OmnistatError(f"{command[0]} did not answer within {seconds:g} s") from None
        except OSError as error:
            raise OmnistatError(describe(error)) from None
        if done.returncode:
            raise OmnistatError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return os.environ.get("USER") or str(os.getuid())


def calling_script(subshells: bool = False) -> Stat:
    """The nearest ancestor that is no wrapper, such as `timeout`, around us. A subshell counts if asked."""
    chain = list(ancestors())
    if not chain:
        raise OmnistatError("cannot see which process called this command. Use 'omnistat-lite run'.")
    lines = [b" ".join(read_strings(stat.pid, "cmdline")) for stat in chain]
    words = sys.argv[1:]  # Omnistat's commands have their own name first
    ours = os.fsencode(" ".join(words if words[:1] == ["omnistat-usermode"] else ["omnistat-lite", *words]))
    for stat, line, parents_line in zip(chain, lines, lines[1:]):
        subshell = not subshells and stat.forked and line == parents_line and stat.name.endswith("sh")
        if not subshell and not line.replace(b"'", b"").replace(b'"', b"").endswith(ours):
            return stat
    return chain[-1]


def outermost_with(name: str, value: str) -> Stat:
    """The top ancestor that has this variable, such as a job's script or `salloc`'s shell."""
    mark = os.fsencode(f"{name}={value}")
    marked = [stat for stat in ancestors() if mark in read_strings(stat.pid, "environ")]
    return marked[-1] if marked else calling_script()


def expand_ids(text: str) -> list[int]:
    """The numbers in a set such as `0-2,5`."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return [number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)]
