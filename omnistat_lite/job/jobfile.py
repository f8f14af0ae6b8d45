"""The job file: Omnistat's small JSON file that tells a collector which job runs on its node."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Job
from omnistat_lite.job.folder import replacing
from omnistat_lite.text import line_of

DEFAULT_PATH = "/tmp/omni_rmsjobinfo"
MAX_BYTES = 64 << 10


class Tags(NamedTuple):
    """The tags of a job file, named as the labels that they become."""

    jobid: str
    user: str
    partition: str
    nodes: str
    batchflag: str
    jobstep: str
    type: str

    @classmethod
    def of(cls, job: Job) -> Tags:
        batch = str(int(job.batch))
        return cls(job.id, job.user, job.partition or "", str(len(job.nodes)), batch, "-1", job.scheduler)


_KEYS = (
    "RMS_JOB_ID",
    "RMS_JOB_USER",
    "RMS_JOB_PARTITION",
    "RMS_JOB_NUM_NODES",
    "RMS_JOB_BATCHMODE",
    "RMS_STEP_ID",
    "RMS_TYPE",
)


def read_job_file(path: str) -> Tags | None:
    found = read_job_and_gpus(path)
    return found[0] if found else None


def read_job_and_gpus(path: str) -> tuple[Tags, tuple[str, ...] | None] | None:
    """A job file's tags and GPUs, or None if there is no file.

    It lies in a shared folder, so only our own or root's is believed.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise OmnistatError(
            f"{path}: {error.strerror}. The job file must be a readable file, not a link."
        ) from None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid not in (0, os.geteuid()):
            raise OmnistatError(
                f"{path} is not a plain file of yours or root's. Name another job_detection_file."
            )
        if status.st_size > MAX_BYTES:
            raise OmnistatError(f"{path} is over {MAX_BYTES >> 10} KiB. Name the right job_detection_file.")
        return _parse(os.read(descriptor, MAX_BYTES), path)
    finally:
        os.close(descriptor)


def _parse(data: bytes, path: str) -> tuple[Tags, tuple[str, ...] | None]:
    fix = 'Write one JSON object, such as {"RMS_JOB_ID": "17", "RMS_JOB_USER": "me"}.'
    try:
        record = json.loads(data)
    except UnicodeDecodeError as error:
        raise OmnistatError(f"{path}, line {line_of(error)}: not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise OmnistatError(f"{path}, line {getattr(error, 'lineno', 1)}: not whole JSON. {fix}") from None
    values = {key.strip().upper(): value for key, value in record.items()} if isinstance(record, dict) else {}
    tags = Tags(*(_text(values.get(key)) for key in _KEYS))
    if not tags.jobid:
        raise OmnistatError(f"{path} has no RMS_JOB_ID. {fix}")
    gpus = values.get("RMS_JOB_GPUS")
    if gpus is None:
        return tags, None
    names = map(_text, gpus if isinstance(gpus, list) else _text(gpus).split(","))
    return tags, tuple(filter(None, names))


def _text(value: object) -> str:
    if isinstance(value, (int, float)) and value % 1 == 0:  # true, 17 and 17.0 alike
        return str(int(value))
    return value.strip() if isinstance(value, str) else ""


def create_job_file(path: str, tags: Tags) -> None:
    """Write a job file only where there is none, since one that exists may be another job's."""
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(json.dumps(dict(zip(_KEYS, tags)), indent=1) + "\n")


def write_shared(path: Path, record: dict[str, object]) -> None:
    """Write a job file whole or not at all, since a step's tasks write at once.

    In /tmp a link may be anyone's.
    """
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise OmnistatError(f"{path} is not a plain file. Remove it, or name another")
    try:
        with replacing(path) as draft, draft.open("x", encoding="ascii") as file:
            os.fchmod(file.fileno(), 0o644)  # a site's collector runs as a user of its own
            file.write(json.dumps(record, indent=4) + "\n")
    except OSError as error:
        raise OmnistatError(f"cannot write {path}: {error.strerror}") from None
