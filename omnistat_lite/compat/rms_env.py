"""omnistat-rms-env: writes the job file, or inside a step the step file."""

from __future__ import annotations

import os
from pathlib import Path

from omnistat_lite import rms
from omnistat_lite.cli.options import sparing_the_job
from omnistat_lite.compat import options
from omnistat_lite.compat.parser import new_parser
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job import jobfile
from omnistat_lite.rms.base import Scheduler, user_name

_FIRST_SPECIAL_STEP = 4_000_000_000
_OF_A_TASK = ("FLUX_JOB_ID", "FLUX_KVS_NAMESPACE")


def main(words: list[str]) -> None:
    parser = new_parser("omnistat-rms-env", "Write down which job runs on this node.", "--nostep")
    add = parser.add_argument
    add("--nostep", action="store_true", help="leave the step out")
    add("--localjob", type=options.job_name, metavar="NAME", help="no scheduler: NAME is the job id")
    add("output_file", nargs="?", default=jobfile.DEFAULT_PATH, help="default: %(default)s")
    given = parser.parse_args(words)
    scheduler = rms.detect(os.environ, "local" if given.localjob else None)
    if scheduler.name == "local" and not given.localjob:
        raise OmnistatError("this is not inside a SLURM, Flux or PBS job. Without one, give --localjob NAME.")
    with sparing_the_job("the job file was not written"):
        record = {"RMS_TYPE": scheduler.name, **_record(scheduler, given.localjob)}
        if given.nostep:
            record["RMS_STEP_ID"] = -1
        jobfile.write_shared(Path(given.output_file), record)


def _record(scheduler: Scheduler, local_id: str | None) -> dict[str, object]:
    """The job's record in Omnistat's types, which differ from one scheduler to the next."""
    keys = ("JOB_ID", "JOB_USER", "JOB_PARTITION", "JOB_NUM_NODES", "JOB_BATCHMODE", "STEP_ID", "JOB_NAME")
    values: list[object]
    if local_id:
        values = [local_id, user_name(), "N/A", 1, 0, -1]
    elif scheduler.name == "slurm":  # from the environment alone, since a prolog must not ask the controller
        environ, step = scheduler.environ, scheduler.environ.get("SLURM_STEP_ID", "")
        values = [
            environ["SLURM_JOB_ID"],
            environ.get("SLURM_JOB_USER") or user_name(),
            environ.get("SLURM_JOB_PARTITION"),
            environ.get("SLURM_JOB_NUM_NODES"),
            int("SLURM_PTY_PORT" not in environ),
            int(step) if step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP else -1,
            *([environ["SLURM_JOB_NAME"]] if "SLURM_JOB_NAME" in environ else []),
        ]
    elif scheduler.name == "flux":
        task, _ = scheduler.task_of() or (None, 0)
        if task != scheduler.job_id():  # seen from inside a step, the job has only that step's nodes
            outside = {name: value for name, value in scheduler.environ.items() if name not in _OF_A_TASK}
            scheduler = rms.named("flux", outside)
        job = scheduler.describe()
        values = [job.id, job.user, job.partition, str(len(job.nodes)), int(job.batch), task or -1]
    else:
        job = scheduler.describe()
        values = [job.id, job.user, job.partition, len(job.nodes), int(job.batch), -1]
    return {f"RMS_{key}": value for key, value in zip(keys, values)}
