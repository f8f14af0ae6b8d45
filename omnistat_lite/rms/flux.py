"""Flux. A job is an instance of the user's own, with a broker on each node. Its steps are that one's jobs."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job, Step
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Stat, ancestors, read_environ, read_strings, short_hostname, written_files
from omnistat_lite.rms import flux_text
from omnistat_lite.rms.base import Launch, RemoteCommand, Scheduler, outermost_with, user_name
from omnistat_lite.rms.request import Request

_BROKER = "OMNISTAT_LITE_BROKER"
_NODE = "OMNISTAT_LITE_NODE"
# `flux exec` tells of a command's death only when all have ended, so a shell stays beside each to say so.
# It holds standard output back until then too, but not standard error.
_WATCH = (
    "exec >&2; printf omnistat-flux >/proc/$$/comm; trap : HUP INT QUIT TERM ALRM USR1 USR2 XCPU; "
    f'{_BROKER}=$PPID "$@" || echo "the collector ended with status $?"'
)
_ENDED = re.compile(r"(\d+): the collector ended with status|flux-exec: Error: rank (\d+):")
_PICKS_GPUS = re.compile(r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_WORDS_OR_EMOJI = re.compile(r"[a-z]+(-+[a-z]+){5}|[^\0-\x7f]+")
_PROGRAM = b"/libexec/flux/"  # in the path of a service, or of a step's shell
_ENDINGS = {  # by exception
    "timeout": "time-limit",
    "cancel": "cancelled",
    "preempt": "preempted",
    "node-failure": "node-failure",
}
_UNANSWERED = (OmnistatError, ValueError, LookupError, TypeError)


class FluxUnit(Tasks):
    """How a job shows in /proc where systemd gives it a unit on each node, NAME-RANK-ID.service."""

    job: Job

    def job_group(self, own: PurePosixPath) -> PurePosixPath | None:
        for group in (own, *own.parents) if self.job.cgroup == "named" else ():
            unit = re.fullmatch(r".+-\d+-(\w+)\.service", group.name.replace(r"\xc6\x92", "f"))
            number = flux_text.id_number(unit[1]) if unit else None
            if number is not None and flux_text.plain_id(number) == self.job.scheduler_id:
                return group
        return None


class FluxTasks(FluxUnit):
    """How a job shows in /proc, where `root` is its own broker."""

    def is_daemon(self, stat: Stat, arguments: list[bytes]) -> bool:
        if stat.parent != self.root:
            return stat.pid == self.root
        # Until its exec is done it has the broker's memory.
        return stat.forked or not arguments or any(_PROGRAM in word for word in arguments[:2])

    def step_of(self, stat: Stat) -> tuple[str, str | None] | None:
        # A broker's services and shells carry the whole job's id, and so does a task until its exec.
        step = super().step_of(stat)
        return step if step and step[0] != self.job.scheduler_id else None


class Flux(Scheduler):
    """The Flux scheduler."""

    name = "flux"
    grants_memory = False
    grants_whole_cores = True
    directive = "#flux:"
    binding_command = "flux run -o cpu-affinity=per-task"
    exclusion_flag = "--requires=-host:"

    def present(self) -> bool:
        if "FLUX_URI" not in self.environ:
            return False
        if not self._has_command:
            return bool(self._path)
        # The site's own instance answers on a login host too, where there is no job.
        owner = self._attributes.get("security.owner")
        return bool(owner and self._step) or owner == str(os.getuid())

    @functools.cached_property
    def _has_command(self) -> bool:
        return bool(shutil.which("flux", path=self.environ.get("PATH")))

    @functools.cached_property
    def _attributes(self) -> dict[str, str]:
        with contextlib.suppress(OmnistatError):
            return dict(re.findall(r"^(\S+) +(.*\S)", self.ask("flux", "lsattr", "-v"), re.MULTILINE))
        return {}

    @property
    def _step(self) -> str | None:
        """The `flux run` that this process is a task of."""
        return self.canonical_id(self.environ.get("FLUX_JOB_ID", "")) or None

    @functools.cached_property
    def _path(self) -> list[str]:
        """The Flux jobs around this process, outermost first. A step counts where it is the only one."""
        known = self._attributes
        text = known.get("jobid-path", "").strip("/") or known.get("jobid")
        text = text or self.environ.get("FLUX_ENCLOSING_ID") or self._step
        return self.canonical_id(text).split("/") if text else []

    @functools.cached_property
    def _outer_id(self) -> str | None:
        """The id of another scheduler's job that started this instance.

        Only the broker keeps SLURM's variables.
        """
        if self._path:
            return None
        broker = read_environ(int(self._attributes.get("broker.pid", 0))) if self._rank is not None else {}
        return broker.get("SLURM_JOB_ID") or self.environ.get("PBS_JOBID", "").partition(".")[0] or None

    @functools.cached_property
    def _rank(self) -> int | None:
        """The rank of this node's broker.

        It is None where the instance is reached from afar, as by `flux proxy`.
        """
        uri = self.environ.get("FLUX_URI", "")
        if found := re.fullmatch(r"local://.*/local-(\d+)", uri):
            return int(found[1])
        return int(self._attributes["rank"]) if uri == self._attributes.get("local-uri") else None

    def job_id(self) -> str | None:
        if self._path:
            return self._path[-1]
        return self._outer_id or os.path.basename(self._attributes.get("rundir", "")) or None

    def scope(self) -> str:
        return repr([self.environ.get("FLUX_URI"), self._step])

    def canonical_id(self, text: str) -> str:
        numbers = [self._number(part) for part in text.removeprefix("/").split("/")]
        ids = [flux_text.plain_id(number) for number in numbers if number is not None]
        return "/".join(ids) if len(ids) == len(numbers) else text

    @staticmethod
    def _number(text: str) -> int | None:
        if _WORDS_OR_EMOJI.fullmatch(text):
            with contextlib.suppress(OmnistatError):
                text = Scheduler(os.environ).ask("flux", "job", "id", "--to=dec", text).strip()
        return flux_text.id_number(text)

    def task_of(self) -> tuple[str, int] | None:
        return (self._step, self._tasks_here) if self._step else None

    def in_parallel_step(self) -> bool:
        return bool(self._step) and self.environ.get("FLUX_JOB_SIZE", "1") != "1"

    @functools.cached_property
    def _tasks_here(self) -> int:
        tasks, nodes = (int(self.environ.get(f"FLUX_JOB_{name}", 1)) for name in ("SIZE", "NNODES"))
        if nodes not in (1, tasks):
            with contextlib.suppress(*_UNANSWERED):
                taskmap = self.ask("flux", "job", "taskmap", str(self._step))
                return flux_text.tasks_beside(taskmap, int(self.environ["FLUX_TASK_RANK"]))
        return tasks // nodes

    @functools.cached_property
    def _resources(self) -> flux_text.Resources:
        question = ("job", "info", self._step, "R") if self._step else ("kvs", "get", "resource.R")
        try:
            return flux_text.Resources(self.ask("flux", *question))
        except (ValueError, LookupError, TypeError):
            raise OmnistatError("Flux's list of nodes is unreadable. Give --scheduler local") from None

    def describe(self) -> Job:
        job = Job(self.job_id() or self.name, user_name(), self.name, {}, step_variable="FLUX_JOB_ID")
        job.cgroup = (
            "named" if self._step in (None, job.scheduler_id) else None
        )  # a step shares its job's unit
        if len(self._path) > 1:
            job.aliases = ["/".join(self._path), self._path[0]]
        broker_words = read_strings(int(self._attributes.get("broker.pid", 0)), "cmdline")
        job.batch = any(b"/jobtmp-" in word for word in broker_words)  # where `flux batch` puts its script
        if self._has_command:
            job.nodes, job.time_limit_seconds = self._resources.nodes, self._resources.seconds
            job.deadline_ms = self._resources.expiration_ms
        else:
            job.nodes = {short_hostname(): Allocation()}
            job.notes.append(
                f"There is no flux here, as in a container, so only {short_hostname()} is monitored."
            )
        if self._step:
            self._narrow_to_step(job)
        elif self._outer_id:  # Flux lists the GPUs that it found, which need not be those granted
            job.nodes = {node: replace(allocation, gpus=None) for node, allocation in job.nodes.items()}
        elif self._path:
            with contextlib.suppress(*_UNANSWERED):
                record = json.loads(self.ask("flux", "--parent", "jobs", "--json", job.scheduler_id))
                job.name, job.partition = record.get("name"), record.get("queue")
        return job

    def _narrow_to_step(self, job: Job) -> None:
        job.process_marks = {"FLUX_JOB_ID": self.environ["FLUX_JOB_ID"]}
        if len(job.nodes) > 1:
            job.shared_by = "_".join([*self._path, str(self._step)])
        if job.scheduler_id != self._step:
            job.notes.append(
                f"This covers step {self._step} alone, since omnistat-lite was started inside it."
            )

    def launches(self, job: Job, nodes: Sequence[str], remote: RemoteCommand) -> list[Launch]:
        if self._step or not self._has_command:
            return self.launch_here(nodes, replace(remote, variables={**remote.variables, _NODE: nodes[0]}))
        # Unlike `flux run`, this goes round the scheduler, and so takes no core from the user's steps.
        wanted = set(nodes)
        ranks = ",".join(str(rank) for rank, node in self._resources.names.items() if node in wanted)
        options = ["--label-io", "--dir=/", f"--rank={'all' if len(nodes) == len(job.nodes) else ranks}"]
        command = ["flux", "exec", *options, "/bin/sh", "-c", _WATCH, "sh", *remote.command]
        return [Launch(list(nodes), [command], {**self.environ, **remote.variables})]

    def ended_nodes(self, line: str) -> list[str]:
        found = _ENDED.match(line)
        return [self._resources.names[int(found[1] or found[2])]] if found else []

    def output_files(self) -> list[str]:
        """The outermost shell of Flux above us copies the job's output into its files."""
        shells = [each.pid for each in ancestors() if each.name == "flux-shell"]
        return written_files(shells[-1]) if shells else []

    def steps(self, job: Job) -> list[Step]:
        if not self._step:
            with contextlib.suppress(*_UNANSWERED):  # the instance may be ending: the collectors saw them too
                listing = self.ask("flux", "jobs", "-a", "-c0", "--json", seconds=4)
                return flux_text.steps(listing, self._resources.names)
        return []

    def this_node(self, job: Job) -> str | None:
        if _NODE in self.environ or not (self._has_command or _BROKER in self.environ):
            return self.environ.get(_NODE, short_hostname())
        if self._rank is None:
            return None
        return self._resources.names[self._rank] if self._step else list(job.nodes)[self._rank]

    def tasks(self, job: Job, root: int | None) -> Tasks:
        if _BROKER not in self.environ:
            return FluxUnit(job, root)
        tasks = FluxUnit(job, root) if job.own_processes_only else FluxTasks(job, int(self.environ[_BROKER]))
        tasks.ours.add(os.getppid())  # the shell that watches the collector
        return tasks

    def ending(self, job: Job, time_ms: int, script_ran: bool) -> str:
        with contextlib.suppress(*_UNANSWERED):
            question = (
                ("job", "info", self._step) if self._step else ("--parent", "job", "info", job.scheduler_id)
            )
            events = map(json.loads, self.ask("flux", *question, "eventlog", seconds=1).splitlines())
            for event in events:
                if event["name"] == "exception" and event["context"]["severity"] == 0:
                    ending = _ENDINGS[event["context"]["type"]]
                    if ending == "node-failure":
                        words = re.findall(r"[\w.-]+", event["context"].get("note", ""))
                        self.failed_nodes = sorted(job.nodes.keys() & words)
                    return ending
        return super().ending(job, time_ms, script_ran)

    def node_marks(self, job: Job) -> dict[str, str]:
        """The broker's address, which a process still carries after it has left the broker's family."""
        return {"FLUX_URI": self.environ["FLUX_URI"]}

    def node_environ(self) -> dict[str, str]:
        """The environment with the broker's choice of GPUs, since `flux exec` copies the supervisor's."""
        if _BROKER not in self.environ:
            return dict(self.environ)
        own = read_environ(int(self.environ[_BROKER]))
        return {
            **{name: value for name, value in self.environ.items() if not _PICKS_GPUS.fullmatch(name)},
            **{name: value for name, value in own.items() if _PICKS_GPUS.fullmatch(name)},
        }

    def script(self) -> Stat:
        mark = "FLUX_JOB_ID" if self._step else "FLUX_URI"
        return outermost_with(mark, self.environ[mark])

    def flags(self, request: Request) -> list[str]:
        flags = request.fill_in({"nodes": "--nodes={}"})
        if request.changed & {"gpus", "cores"}:  # slots are asked for whole, here one to a node
            flags = [f"--nodes={request.nodes}", f"--nslots={request.nodes}"]
            slot = {"cores": request.cores, "gpus": request.gpus}
            flags += [f"--{what}-per-slot={amount}" for what, amount in slot.items() if amount]
        return flags + request.fill_in({"minutes": "--time-limit={}m"})

    def short_flags(self, request: Request) -> str:
        if slot := request.fill_in({"cores": "--cores-per-slot={}", "gpus": "--gpus-per-slot={}"}):
            return f"{' '.join(slot)} for one slot a node"
        return super().short_flags(request)
