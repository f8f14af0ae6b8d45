"""SLURM, 22.05 and later."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.process import Stat
from omnistat_lite.rms.base import Launch, Scheduler, expand_ids, outermost_with, user_name

STEP_NAME = "omnistat-lite"
# Any other inherited SLURM_ or SRUN_ variable can change our step, or have it refused.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID")
_STEP_OPTIONS = (
    "--ntasks-per-node=1",
    "--overlap",  # takes nothing from the user's own steps
    "--mem=0",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--mpi=none",
    "--input=all",
    "--export=ALL",
    "--chdir=/",
    f"--job-name={STEP_NAME}",
)
_DETAIL = re.compile(r"^ +Nodes=(\S+) CPU_IDs=([\d,-]*) Mem=(\d+) GRES=(\S*)", re.MULTILINE)


class Slurm(Scheduler):
    name = "slurm"

    def present(self) -> bool:
        return bool(self.job_id())

    def job_id(self) -> str | None:
        return self.environ.get("SLURM_JOB_ID")

    def scope(self) -> str:
        return " ".join(self.environ.get(name, "") for name in ("SLURM_CLUSTER_NAME", "SLURM_CONF"))

    def describe(self) -> Job:
        job_id = self.environ["SLURM_JOB_ID"]
        job = Job(
            job_id,
            user_name(),
            self.name,
            {node: Allocation() for node in self._expand([self._hostlist])[0]},
            name=self.environ.get("SLURM_JOB_NAME"),
            partition=self.environ.get("SLURM_JOB_PARTITION"),
            batch="SLURMD_NODENAME" in self.environ and "SLURM_PTY_PORT" not in self.environ,
            process_marks={"SLURM_JOB_ID": job_id, "SLURMD_NODENAME": "{node}"},
            cgroup="above-step",
        )
        try:
            self._add_details(job, self.ask("scontrol", "--details", "show", "job", job_id))
            self._add_empty_grants(job)
        except OmnistatError as error:
            job.notes.append(f"SLURM did not say what the job was granted ({error}).")
        return job

    def _add_details(self, job: Job, text: str) -> None:
        limit = re.search(r"\bTimeLimit=(?:(\d+)-)?(\d+):(\d+):(\d+) TimeMin=", text)
        if limit:
            days, hours, minutes, seconds = (int(part or 0) for part in limit.groups())
            job.time_limit_seconds = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        rows = _DETAIL.findall(text)
        for nodes, (_, cpus, megabytes, gres) in zip(self._expand([row[0] for row in rows]), rows):
            indices = re.findall(r"(?:^|,)gpu[^(,]*\(IDX:([\d,-]+)\)", gres)
            gpus = [str(index) for index in sorted(expand_ids(",".join(indices)))]
            for node in job.nodes.keys() & nodes:
                job.nodes[node] = Allocation(
                    len(expand_ids(cpus)) or None, int(megabytes) << 20 or None, gpus or None
                )

    def _add_empty_grants(self, job: Job) -> None:
        """A job that was granted no GPU holds none, but only where SLURM is what hands them out."""
        if all(held.gpus for held in job.nodes.values()):
            return
        listing = self.ask(
            "sinfo", "--noheader", "--all", "--Node", "--format=%N %G", f"--nodes={self._hostlist}"
        )
        for node, gres in re.findall(r"^(\S+) (\S+)", listing, re.MULTILINE):
            if node in job.nodes and re.search(r"(^|,)gpu:", gres) and not re.search("shard|mps", gres):
                job.nodes[node].gpus = job.nodes[node].gpus or []

    @property
    def _hostlist(self) -> str:
        return self.environ["SLURM_JOB_NODELIST"]

    def _expand(self, hostlists: list[str]) -> list[list[str]]:
        """Several host lists by one call: scontrol keeps their order, so a made-up name can part them."""
        if not any("[" in hostlist for hostlist in hostlists):
            return [hostlist.split(",") for hostlist in hostlists]
        divider = "omnistat-divider"
        names = self.ask("scontrol", "show", "hostnames", f",{divider},".join(hostlists))
        return [part.split() for part in names.split(divider)]

    def launches(
        self, job: Job, nodes: Sequence[str], command: list[str], variables: dict[str, str]
    ) -> list[Launch]:
        environ = {
            name: value
            for name, value in self.environ.items()
            if name in _KEPT_VARIABLES or not name.startswith(("SLURM_", "SRUN_"))
        }
        # A step sees only the GPUs that it asks for, and must ask for the same number on each of its nodes.
        by_gpu_count = defaultdict(list)
        for node in nodes:
            by_gpu_count[len(job.nodes[node].gpus or ())].append(node)
        launches = []
        for count, group in by_gpu_count.items():
            srun = ["srun", f"--nodes={len(group)}", f"--ntasks={len(group)}", *_STEP_OPTIONS]
            if len(group) < len(job.nodes):
                srun.append(f"--nodelist={','.join(group)}")
            asks = [f"--gres=gpu:{count}", "--gres=none"] if count else ["--gres=none"]
            launches.append(Launch(group, [[*srun, ask, *command] for ask in asks], {**environ, **variables}))
        return launches

    def this_node(self, job: Job) -> str | None:
        return self.environ.get("SLURMD_NODENAME")

    def launcher_address(self) -> str | None:
        return self.environ.get("SLURM_LAUNCH_NODE_IPADDR")

    def ended_nodes(self, line: str) -> list[str]:
        found = re.match(r"srun: error: (\S+): tasks? [\d,-]+: ", line)
        return self._expand([found[1]])[0] if found else []

    def script(self) -> Stat:
        return outermost_with("SLURM_JOB_ID", self.environ["SLURM_JOB_ID"])
