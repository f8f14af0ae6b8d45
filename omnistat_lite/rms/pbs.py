"""PBS Pro, OpenPBS and Torque. qstat is asked once at the start, and once if the job is told to end."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import math
import os
import re
import shutil
import socket
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.process import Stat, our_command, short_hostname, within
from omnistat_lite.rms import pbs_bridge, pbs_text
from omnistat_lite.rms.base import Launch, RemoteCommand, Scheduler, outermost_with, user_name
from omnistat_lite.rms.pbs_task import NODE_VARIABLE
from omnistat_lite.rms.request import Request

# By these a collector finds libraries and programs. Each node has its own list of visible GPUs.
_PASSED_ON = ("ROCM_PATH", "ROCM_HOME", "AMDSMI_LIB_OVERRIDE", "LD_LIBRARY_PATH", "PATH")
_CHUNK = {"cores": "ncpus={}", "gpus": "ngpus={}", "memory": "mem={}gb"}
# `17.2` is no server's job but a second recording of job 17.
_ID = re.compile(r"(\d+(?:\[\d+\])?)(?:@.+|\.(?!\d+$).+)")


class PbsTasks(Tasks):
    """How a PBS job shows in /proc."""

    job: Job

    def job_group(self, own: PurePosixPath) -> PurePosixPath | None:
        for group in (own, *own.parents):
            name = group.name.removeprefix("pbspro-").replace(r"\x5b", "[").replace(r"\x5d", "]")  # a slice
            # PBS Pro on v2 respells an array member's id.
            if name.partition(".")[0] == self.job.scheduler_id or group.parent.match("pbs_jobs.service/jobs"):
                return group
        return None


class Pbs(Scheduler):
    """The schedulers PBS Pro, OpenPBS and Torque."""

    name = "pbs"
    directive = "#PBS"
    binding_command = "mpiexec --bind-to core"
    array_task = re.compile(r"(\d+)\[\d+\]")

    def present(self) -> bool:
        return bool(self.job_id())

    def job_id(self) -> str | None:
        return self.environ.get("PBS_JOBID", "").partition(".")[0] or None

    def scope(self) -> str:
        return repr([self.name, self.environ.get("PBS_JOBID")])

    def cluster(self) -> str | None:
        return self.environ.get("PBS_JOBID", "").partition(".")[2] or None

    def canonical_id(self, text: str) -> str:
        """The id without its server, whose name qstat cuts short and Torque may leave out."""
        found = _ID.fullmatch(text)
        return found[1] if found else text

    def describe(self) -> Job:
        environ, full_id = self.environ, self.environ["PBS_JOBID"]
        job_id, limit = self.job_id() or full_id, environ.get("PBS_WALLTIME", "")
        job = Job(
            job_id,
            user_name(),
            self.name,
            self._allocations(),
            name=environ.get("PBS_JOBNAME"),
            partition=environ.get("PBS_QUEUE"),
            batch=environ.get("PBS_ENVIRONMENT") != "PBS_INTERACTIVE",
            time_limit_seconds=int(limit) or None if limit.isdecimal() else None,
            process_marks={"PBS_JOBID": full_id},
            cgroup="named",
            aliases=[full_id] if full_id != job_id else [],
            cluster=self.cluster(),
        )
        if job.nodes and self._head_is_unlisted():
            job.nodes = {short_hostname(): Allocation(), **job.nodes}
        if "PBS_VERSION" not in environ:  # only Torque puts these into variables and files
            job.time_limit_seconds = pbs_text.walltime(self._details)
            for node, allocation in zip(job.nodes, pbs_text.grants(self._details, len(job.nodes))):
                job.nodes[node].cores, job.nodes[node].memory_bytes = (
                    allocation.cores,
                    allocation.memory_bytes,
                )
        if not job.nodes or (len(job.nodes) > 1 and not self._pbsdsh):
            missing, node = "pbsdsh" if job.nodes else "node file", self.collector_node(job)
            job.nodes = {node: job.nodes.get(node, Allocation())}
            job.notes.append(f"There is no {missing} here, as in a container, so only {node} is monitored.")
        return job

    def _head_is_unlisted(self) -> bool:
        """Whether the node file lacks this node, as it does a chunk with mpiprocs=0.

        It may also be there by another name.
        """
        listed = {os.uname().nodename, short_hostname()}.intersection(self._slots)
        if listed or self.environ.get("PBS_NODENUM", "0") != "0":
            return False
        if (chunk := pbs_text.first_chunk(self._details)) is not None:
            return "mpiprocs=0" in chunk
        return _is_another_host(self._listed("PBS_NODEFILE")[0])

    def _ask_for_details(self) -> str:
        """What qstat says of the job, with its long lines unfolded.

        It is empty where this node may not ask.
        """
        with contextlib.suppress(OmnistatError):
            return self.ask("qstat", "-f", self.environ["PBS_JOBID"], seconds=2).replace("\n\t", "")
        return ""

    @functools.cached_property
    def _details(self) -> str:
        return self._ask_for_details()

    @functools.cached_property
    def _pbsdsh(self) -> str | None:
        return shutil.which("pbsdsh", path=self.environ.get("PATH"))

    def _listed(self, variable: str) -> list[str]:
        try:
            return Path(self.environ[variable]).read_text(errors="replace").split()
        except (KeyError, OSError):
            return []

    @functools.cached_property
    def _slots(self) -> list[str]:
        """The node on each line of the node file."""
        hosts = self._listed("PBS_NODEFILE")
        names = _node_names(hosts)
        return [names[host] for host in hosts]

    def _allocations(self) -> dict[str, Allocation]:
        nodes = {node: Allocation() for node in self._slots}
        if "PBS_VERSION" in self.environ:  # Torque has a line for each core, the others for each MPI rank
            for node in self._slots:
                nodes[node].cores = (nodes[node].cores or 0) + 1
        rows = [line.rpartition("-gpu") for line in dict.fromkeys(self._listed("PBS_GPUFILE"))]
        names = _node_names([*self._listed("PBS_NODEFILE"), *(host for host, _, _ in rows)])
        gpus = defaultdict(list)
        for host, _, index in rows:
            gpus[names[host]].append(index)
        if gpus and gpus.keys() <= nodes.keys():  # only then does a node that is not listed hold none
            for node, allocation in nodes.items():
                allocation.gpus = gpus[node]
        return nodes

    def launches(self, job: Job, nodes: Sequence[str], remote: RemoteCommand) -> list[Launch]:
        here = self.this_node(job)
        launches = self.launch_here([here], remote) if here and here in nodes else []
        if others := [node for node in nodes if node != here]:
            first_lines = {node: line for line, node in reversed(list(enumerate(self._slots)))}
            variables = {name: self.environ[name] for name in _PASSED_ON if name in self.environ}
            orders = {"command": remote.command, "variables": {**variables, **remote.variables}}
            command = [*our_command("rms.pbs_bridge"), self._pbsdsh or "pbsdsh", str(remote.folder)]
            command += [f"{first_lines[node]}:{node}" for node in others]
            environ = {**self.environ, pbs_bridge.ORDERS_VARIABLE: json.dumps(orders)}
            launches.append(Launch(others, [command], environ))
        return launches

    def this_node(self, job: Job) -> str | None:
        for name in (self.environ.get(NODE_VARIABLE), os.uname().nodename, short_hostname()):
            if name in job.nodes:
                return name
        # PBS may know a host by the name of another of its interfaces.
        number = self.environ.get("PBS_NODENUM", "")
        nodes = list(job.nodes)[int(number) if number.isdecimal() else 0 :]
        return nodes[0] if nodes else None

    def node_marks(self, job: Job) -> dict[str, str]:
        # mpiexec may copy the first node's number to all ranks, so it counts only where that node's
        # processes are in sight: on it, or where one machine stands for several nodes.
        number = self.environ.get("PBS_NODENUM")
        return {"PBS_NODENUM": number} if number and job.supervisor_alive() is not None else {}

    def tasks(self, job: Job, root: int | None) -> Tasks:
        return PbsTasks(job, root)

    def ending(self, job: Job, time_ms: int, script_ran: bool) -> str:
        """Why the job was told to end. qdel and the time limit send the same signal, so the time decides."""
        details = self._ask_for_details()  # anew, since an operator may have raised the limit
        seconds = pbs_text.walltime(details) or job.time_limit_seconds
        if not seconds and not details:
            return "unknown"
        deadline_ms = job.script_ms + round(1000 * seconds) if seconds and job.script_ms else None
        return super().ending(replace(job, deadline_ms=deadline_ms), time_ms, script_ran)

    def ended_nodes(self, line: str) -> list[str]:
        return [line.removeprefix(pbs_bridge.ENDED)] if line.startswith(pbs_bridge.ENDED) else []

    def script(self) -> Stat:
        return outermost_with("PBS_JOBID", self.environ["PBS_JOBID"])

    def flags(self, request: Request) -> list[str]:
        """The flags for a request.

        A select replaces the old one whole, so there is none unless it can repeat what is to stay.
        """
        flags = []
        if request.changed - {"minutes"} and request.cores:
            amounts = {what: math.ceil(getattr(request, what)) for what in _CHUNK}
            chunk = [_CHUNK[what].format(amount) for what, amount in amounts.items() if amount]
            flags.append(":".join([f"-l select={request.nodes}", *chunk]))
        return flags + request.fill_in({"minutes": f"-l walltime={request.clock}"})

    def pasting_words(self, requests: Sequence[Request]) -> str:
        """A second select is refused, and so is one beside the older words for the same."""
        if any(each.changed - {"minutes"} for each in requests):
            return "These replace your lines with select, nodes, ncpus, mem or ngpus."
        return "This replaces your line with walltime."

    def short_flags(self, request: Request) -> str:
        if flags := self.flags(request):
            return " ".join(flags)
        return (
            ":".join([f"-l select={request.nodes}", *request.fill_in(_CHUNK)]) + ", keeping its other terms"
        )


def _is_another_host(name: str) -> bool:
    """Whether the name is another host's, whose address cannot be bound here. Nothing is sent."""
    if name[0].isdigit():  # a site that lists addresses may translate them
        return False
    try:
        family, *_, address = within(2, lambda: socket.getaddrinfo(name, 0))[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, UnicodeError) as error:
        return getattr(error, "errno", None) == errno.EADDRNOTAVAIL
    return False


def _node_names(hosts: list[str]) -> dict[str, str]:
    """The short name of each host, unless it is an address, or hosts in two domains share that name."""
    domains = defaultdict(set)
    for host in hosts:
        short, _, domain = host.partition(".")
        domains[short].update([domain] if domain else [])
    shorts = {host: host.partition(".")[0] for host in hosts}
    return {
        host: host if short.isdecimal() or len(domains[short]) > 1 else short
        for host, short in shorts.items()
    }
