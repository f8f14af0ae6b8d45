"""SLURM, 22.05 and later."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Component, Job, Step
from omnistat_lite.process import Stat, short_hostname
from omnistat_lite.rms import slurm_request, slurm_text
from omnistat_lite.rms.base import Launch, RemoteCommand, Scheduler, outermost_with, user_name
from omnistat_lite.rms.request import Request
from omnistat_lite.rms.slurm_tasks import FIRST_SPECIAL_STEP, SlurmTasks, gpus_of_step

STEP_NAME = "omnistat-lite"
# Any other inherited SLURM_ or SRUN_ variable can change our step, or have it refused.
_KEPT_VARIABLE = re.compile(r"SLURM_(CONF|CONF_SERVER|JOB_ID|HET_SIZE|JOB_ID_HET_GROUP_\d+)")
_STEP_OPTIONS = (
    "--ntasks-per-node=1",
    "--kill-on-bad-exit=0",
    "--no-kill",  # or one node's failure would end the collectors of all, also in a job that outlives it
    "--wait=0",
    "--mpi=none",
    "--cpu-bind=none",  # all the job's cores, so that a collector can be pinned to any of them
    "--input=all",
    "--export=ALL",
    "--chdir=/",
    f"--job-name={STEP_NAME}",
)
_DECLINES_SLOTS = (23, 2)
_MPI_DAEMON = re.compile(r"orted|prted|hydra_\w+|pmi_proxy")  # what mpirun starts on each node


class Slurm(Scheduler):
    """The SLURM scheduler."""

    name = "slurm"
    directive = "#SBATCH"
    binding_command = "srun --cpu-bind=cores"
    exclusion_flag = "--exclude="
    array_task = re.compile(r"(\d+)_\d+")

    def present(self) -> bool:
        return bool(self.job_id())

    def job_id(self) -> str | None:
        return self.environ.get("SLURM_JOB_ID")

    def scope(self) -> str:
        cluster = [self.environ.get(name) for name in ("SLURM_CLUSTER_NAME", "SLURM_CONF")]
        return repr([*cluster, self._step, self.environ.get("SLURM_RESTART_COUNT")])

    def cluster(self) -> str | None:
        return self.environ.get("SLURM_CLUSTER_NAME")

    @property
    def _step(self) -> str | None:
        """The step that this process is a task of. A shell from `srun --pty` stands for the whole job."""
        step = self.environ.get("SLURM_STEP_ID", "")
        is_task = step.isdecimal() and int(step) < FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in self.environ
        return step if is_task else None

    def task_of(self) -> tuple[str, int] | None:
        if self._step is None:
            return None
        tasks = slurm_text.counts(self.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
        return self._step, (tasks[int(self.environ.get("SLURM_NODEID", 0)) :] or [1])[0]

    def in_parallel_step(self) -> bool:
        return self._step is not None and self.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"

    @functools.cached_property
    def _missing_command(self) -> str | None:
        path = self.environ.get("PATH")
        return next((name for name in ("srun", "scontrol") if not shutil.which(name, path=path)), None)

    def describe(self) -> Job:
        environ, job_id = self.environ, self.environ["SLURM_JOB_ID"]
        job = Job(
            job_id,
            user_name(),
            self.name,
            {},
            name=environ.get("SLURM_JOB_NAME"),
            partition=environ.get("SLURM_JOB_PARTITION"),
            batch="SLURMD_NODENAME" in environ and "SLURM_PTY_PORT" not in environ,
            process_marks={"SLURM_JOB_ID": job_id, "SLURMD_NODENAME": "{node}"},
            cgroup="above-step",
            step_variable="SLURM_STEP_ID",
            aliases=slurm_text.aliases(environ),
            cluster=self.cluster(),
            restarts=int(environ.get("SLURM_RESTART_COUNT") or 0),
            allocation=environ.get("SLURM_JOB_START_TIME"),  # from 23.02 on
            tasks_per_node=self._tasks_per_node(""),
            components=[Component(flags=slurm_request.flags_used(environ, "", ""))],
        )
        if job.cluster:
            job.process_marks["SLURM_CLUSTER_NAME"] = job.cluster
        if self._step is not None or self._missing_command:
            self._describe_from_here(job)
            return job
        job.nodes = {node: Allocation() for nodes in self._components for node in nodes}
        if len(job.nodes) < sum(map(len, self._components)):
            job.cgroup = None  # a node in two components has a cgroup for each
        try:
            self._add_details(job)
        except OmnistatError as error:
            job.notes.append(f"SLURM did not say what the job was granted ({error}).")
        if len(job.nodes) > 1 and self._on_slingshot and self._version < _DECLINES_SLOTS:
            job.notes.append(
                "Before SLURM 23.02 a step on several nodes cannot decline one of the job's Slingshot "
                "network slots, so each node's collector ran as a step of its own."
            )
        return job

    def _tasks_per_node(self, suffix: str) -> int | None:
        counts = slurm_text.counts(self.environ.get(f"SLURM_TASKS_PER_NODE{suffix}", ""))
        return max(counts, default=None) if f"SLURM_NTASKS{suffix}" in self.environ else None

    def _describe_from_here(self, job: Job) -> None:
        """Describe the job without the controller, which is out of reach, or which every node would ask."""
        node = self.collector_node(job)
        if self._step is not None:
            job.cgroup, job.process_marks["SLURM_STEP_ID"] = "step", self._step
            job.notes.append(
                f"This covers step {self._step} alone, since omnistat-lite was started inside it."
            )
        if not self._missing_command:
            job.nodes = {
                name: Allocation() for name in self._expand([self.environ["SLURM_STEP_NODELIST"]])[0]
            }
            job.shared_by = self.scope() if len(job.nodes) > 1 else None
        else:
            job.notes.append(
                f"There is no {self._missing_command} here, as in a container, so only {node} is monitored."
            )
        granted = job.nodes[node] = slurm_text.own_allocation(self.environ)
        if granted.gpus and len(granted.gpus) < (count := int(self.environ.get("SLURM_GPUS_ON_NODE") or 0)):
            granted.gpus = gpus_of_step(self.environ, count)
            if len(granted.gpus) < count:
                job.notes.append(
                    f"The step holds {count} GPUs on {node}, but its tasks named only {len(granted.gpus)}. "
                    "To record them all, put omnistat-lite before srun."
                )

    @functools.cached_property
    def _components(self) -> list[list[str]]:
        """The nodes of each part of a heterogeneous job. Any other job has one part."""
        size = int(self.environ.get("SLURM_HET_SIZE", 0))
        names = [f"SLURM_JOB_NODELIST_HET_GROUP_{group}" for group in range(size)] or ["SLURM_JOB_NODELIST"]
        if absent := [name for name in names if name not in self.environ]:
            raise OmnistatError(f"SLURM_JOB_ID is set but {absent[0]} is not. Give --scheduler local")
        return self._expand([self.environ[name] for name in names])

    @functools.cached_property
    def _grants(self) -> list[dict[str, Allocation]]:
        return [{} for _ in self._components]

    def _add_details(self, job: Job) -> None:
        text = self.ask("scontrol", "--details", "show", "job", slurm_text.exact_id(self.environ))
        job.time_limit_seconds = slurm_text.time_limit(text)
        job.allocation = job.allocation or slurm_text.submitted(text)
        job.components = self._requests(text)
        rows = slurm_text.grants(text)
        for nodes, (group, _, grant) in zip(self._expand([row[1] for row in rows]), rows):
            for node in job.nodes.keys() & nodes:
                self._grants[group][node] = grant
                job.nodes[node] = slurm_text.together(job.nodes[node], grant)
        if without := [node for node, granted in job.nodes.items() if not granted.gpus]:
            # A job that was granted no GPU holds none, but only where SLURM is what hands them out.
            listing = self.ask("sinfo", "--noheader", "--all", "--Node", "--format=%N %G")
            for node in slurm_text.nodes_with_whole_gpus(listing).intersection(without):
                job.nodes[node].gpus = []

    def _requests(self, details: str) -> list[Component]:
        if len(self._components) == 1:
            return [Component(flags=slurm_request.flags_used(self.environ, details, ""))]
        texts = {
            int(found[1]): found[0]
            for found in re.finditer(r"(?s)HetJobOffset=(\d+).*?(?=\nJobId=|\Z)", details)
        }
        return [
            Component(
                nodes,
                self._tasks_per_node(suffix),
                slurm_request.flags_used(self.environ, texts.get(place, ""), suffix),
            )
            for place, nodes in enumerate(self._components)
            for suffix in [f"_HET_GROUP_{place}"]
        ]

    @functools.cached_property
    def _hostnames(self) -> Callable[[str], str]:
        return functools.lru_cache(8)(functools.partial(self.ask, "scontrol", "show", "hostnames"))

    def _expand(self, hostlists: list[str]) -> list[list[str]]:
        """The names in several host lists.

        scontrol keeps their order, so with a made-up name between them one call does.
        """
        if not any("[" in hostlist for hostlist in hostlists):
            return [hostlist.split(",") for hostlist in hostlists]
        divider = "omnistat-divider"
        names = self._hostnames(f",{divider},".join(hostlists))
        return [part.split() for part in names.split(divider)]

    def launches(self, job: Job, nodes: Sequence[str], remote: RemoteCommand) -> list[Launch]:
        if self._step is not None or self._missing_command:
            return self.launch_here(nodes, remote)
        environ = {
            name: value
            for name, value in self.environ.items()
            if _KEPT_VARIABLE.fullmatch(name) or not name.startswith(("SLURM_", "SRUN_"))
        }
        # A step sees only the GPUs that it asks for, and must ask for the same number on each of its nodes.
        apart = self._on_slingshot and self._version < _DECLINES_SLOTS  # a step on one node takes no slot
        alike: dict[tuple[int, int, str | None, str], list[str]] = defaultdict(list)
        component_of = {node: group for group, members in enumerate(self._components) for node in members}
        for node in nodes:
            group = component_of[node]
            grant = self._grants[group].get(node, Allocation())
            alike[group, len(grant.gpus or ()), grant.gpu_share, node if apart else ""].append(node)
        launches = []
        for (group, gpus, share, _), members in alike.items():
            srun = ["srun", f"--nodes={len(members)}", f"--ntasks={len(members)}", *_STEP_OPTIONS]
            if len(self._components) > 1:
                srun.append(f"--het-group={group}")
            if len(members) < len(self._components[group]):
                srun.append(f"--nodelist={','.join(members)}")
            commands = [
                [*srun, *recipe, *remote.command] for recipe in self._recipes(gpus, share, len(members))
            ]
            launches.append(Launch(members, commands, {**environ, **remote.variables}))
        return launches

    def _recipes(self, gpus: int, share: str | None, nodes: int) -> list[list[str]]:
        """The ways to get a step that takes nothing from the user's, best first."""
        overlap = ["--overlap", "--mem=0"]
        # On Slingshot a step takes one of a node's few network slots. An external launcher cannot decline.
        if self._on_slingshot and self._version >= _DECLINES_SLOTS:
            overlap.append("--network=no_vni")
        # A job that asked for a total by --gpus may have the first of these refused.
        asks = [f"--gres=gpu:{gpus}", f"--gpus={gpus * nodes}"] if gpus else []
        if share:
            asks = [f"--gres={share}"]
        return [
            *([["--external-launcher"]] if self._version >= (23, 11) and not self._on_slingshot else []),
            *([*overlap, ask] for ask in (*asks, "--gres=none")),
        ]

    @functools.cached_property
    def _version(self) -> tuple[int, ...]:
        with contextlib.suppress(OmnistatError):
            if version := re.search(r"(\d+)\.(\d+)", self.ask("srun", "--version")):
                return int(version[1]), int(version[2])
        return ()

    @functools.cached_property
    def _on_slingshot(self) -> bool:
        with contextlib.suppress(OmnistatError):
            return bool(
                re.search(r"(?m)^SwitchType\s*= \S*slingshot", self.ask("scontrol", "show", "config"))
            )
        return os.path.isdir("/sys/class/cxi")

    def output_files(self) -> list[str]:
        with contextlib.suppress(OmnistatError):
            details = self.ask("scontrol", "show", "job", slurm_text.exact_id(self.environ))
            return list(dict(re.findall(r"(?m)^ +(StdOut|StdErr)=(/.*)$", details)).values())
        return []

    def steps(self, job: Job) -> list[Step]:
        if self._step is not None or self._missing_command:
            return []
        fields = "--format=JobIDRaw,Start,End,NodeList,JobName"
        try:
            table = self.ask(
                "env", "SLURM_TIME_FORMAT=%s", "sacct", "-nP", fields, f"--jobs={job.scheduler_id}", seconds=2
            )
        except (
            OmnistatError
        ):  # the site keeps no accounts, or they are slow: the collectors saw the steps too
            return []
        rows = [
            row for row in slurm_text.accounted_steps(table, job.scheduler_id) if row[0].name != STEP_NAME
        ]
        if self._version >= (
            23,
            11,
        ):  # the accounts give such a step the job's start; the collectors saw its own
            rows = [row for row in rows if not _MPI_DAEMON.fullmatch(row[0].name)]
        for (step, _), nodes in zip(rows, self._expand([hostlist for _, hostlist in rows])):
            step.nodes = nodes
        return [step for step, _ in rows]

    def this_node(self, job: Job) -> str | None:
        return self.environ.get("SLURMD_NODENAME") or (short_hostname() if self._missing_command else None)

    def supervisor_address(self) -> str | None:
        return self.environ.get("SLURM_LAUNCH_NODE_IPADDR")

    def ended_nodes(self, line: str) -> list[str]:
        found = re.match(r"srun: error: (\S+): tasks? [\d,-]+: ", line)
        return self._expand([found[1]])[0] if found else []

    def tells_of_oom(self, line: str) -> bool:
        return line.endswith(": Out Of Memory")

    def tasks(self, job: Job, root: int | None) -> SlurmTasks:
        return SlurmTasks(job, root)

    def ending(self, job: Job, time_ms: int, script_ran: bool) -> str:
        for pause in (0, 0.5, 1):  # the controller hears of the script's end a moment after we do
            time.sleep(pause)
            try:
                details = self.ask("scontrol", "show", "job", job.scheduler_id, seconds=3)
            except OmnistatError:
                return "unknown"
            if (ending := slurm_text.ending(details, script_ran)) not in ("completed", "unknown"):
                break
        # A job that is requeued for a node's failure shows no reason.
        is_requeued = ending != "preempted" and slurm_text.restarts(details) > (job.restarts or 0)
        if ending == "node-failure" or is_requeued:
            self.failed_nodes = self._failed_nodes(job, details)
        return "node-failure" if self.failed_nodes else ending

    def _failed_nodes(self, job: Job, details: str) -> list[str]:
        """The job's nodes that have failed. Before 23.02 the job's own record does not name one."""
        if (named := slurm_text.failed_node(details)) in job.nodes:
            return [named]
        with contextlib.suppress(OmnistatError):
            down = self.ask(
                "sinfo", "--noheader", "--all", "--Node", "--states=down", "--format=%N", seconds=3
            )
            return sorted(job.nodes.keys() & down.split())
        return []

    def is_aside(self, line: str) -> bool:
        return re.match(r"srun: (?!error|fatal)", line) is not None

    def script(self) -> Stat:
        return outermost_with("SLURM_JOB_ID", self.environ["SLURM_JOB_ID"])

    def flags(self, request: Request) -> list[str]:
        return slurm_request.flags(request)

    def short_flags(self, request: Request) -> str:
        if request.changed != {"cores"}:
            return super().short_flags(request)
        return " ".join(slurm_request.core_flags(request))

    def pasting_words(self, requests: Sequence[Request]) -> str:
        words = super().pasting_words(requests)
        if any("exclusive" in each.flags_used and each.changed - {"minutes", "nodes"} for each in requests):
            return f"{words} Take out --exclusive, unless your site gives only whole nodes."
        return words
