"""A job's folder, and finding it in a data folder."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from omnistat_lite import __version__
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe, warn
from omnistat_lite.job.ending import take_notices
from omnistat_lite.job.facts import Job
from omnistat_lite.job.recovery import copy_of_facts, recover
from omnistat_lite.journal.segment import SegmentWriter
from omnistat_lite.process import Clock

FORMAT = 1
MAX_FACTS_BYTES = 32 << 20


class NoSuchJob(OmnistatError):
    """The data folder could be read, and the job is not in it."""


class DamagedFacts(OmnistatError):
    """A folder's job.json is missing, or cannot be understood."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path` once it is whole."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _folder_name(job_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", job_id)[:200]


_SCRIPT = re.compile(r"[\w./~-]+( \w[\w./-]*)*\.(sh|py)")  # it may not have been written yet


def _program_of(command: str) -> str | None:
    """The program that a command runs, if it is one.

    Its arguments may hold a secret, and so may a first word that is no program, such as TOKEN=x.
    """
    word = shlex.split(command)[0]
    return word if _SCRIPT.fullmatch(word) or os.path.isfile(word) or shutil.which(word) else None


def _without_version(job: Job) -> dict[str, object]:
    """The job's facts as job.json holds them, where our version is among the `versions`."""
    return {name: value for name, value in asdict(job).items() if name != "version"}


@dataclass(frozen=True)
class JobFolder:
    """The folder of one recording, and the paths in it."""

    path: Path

    @property
    def facts(self) -> Path:
        return self.path / "job.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    @property
    def profiles(self) -> Path:
        return self.path / "profiles"

    @property
    def stacks_request(self) -> Path:
        return self.path / "stacks.request"

    @property
    def findings(self) -> Path:
        return self.path / "findings.json"

    @property
    def index(self) -> Path:
        return self.path / "victoria.tar"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def notices(self) -> Path:
        return self.path / "ending.jsonl"

    @property
    def output(self) -> Path:
        return self.path / "output.json"

    @property
    def pdf(self) -> Path:
        return self.path / "report.pdf"

    @property
    def headline(self) -> Path:
        return self.path / "headline.json"

    @classmethod
    def candidates(cls, data: Path, job: Job) -> Iterator[JobFolder]:
        """The folders that a job may take: `17`, then `17.2` for a second recording of job 17, and so on."""
        name = _folder_name(job.id)
        return (cls(data / (name if number == 1 else f"{name}.{number}")) for number in itertools.count(1))

    def create(self) -> bool:
        """Make the folder, or return False if it exists. mkdir settles a race, on any file system."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.path.mkdir()
        except FileExistsError:
            return False
        self.journal.mkdir()
        self.profiles.mkdir()
        return True

    def save(self, job: Job, settings: Settings) -> None:
        commands = {"script": settings.script, "on_finding": settings.on_finding}
        record = {
            "format": FORMAT,
            **_without_version(job),
            "versions": {"omnistat-lite": __version__, "python": sys.version.split()[0]},
            "settings": {
                **asdict(settings),
                **{key: line and _program_of(line) for key, line in commands.items()},
            },
        }
        self._write(record)

    def amend(self, job: Job) -> None:
        """Save the facts anew, under the versions and settings that they had."""
        block = copy_of_facts(job, Clock().now_ms())
        segment = SegmentWriter(self.journal, "supervisor", block.writer)
        with contextlib.suppress(OSError), contextlib.closing(segment):
            segment.append(block)
        self._write({**json.loads(self.facts.read_bytes()), **_without_version(job)})

    def _write(self, record: dict[str, object]) -> None:
        with replacing(self.facts) as draft:
            draft.write_text(json.dumps(record, indent=1) + "\n", encoding="ascii")

    def load(self) -> Job:
        """The job's facts, from job.json or else from the journals."""
        try:
            return self.load_saved()
        except DamagedFacts:
            if os.access(self.journal, os.R_OK | os.X_OK) and (job := recover(self.journal)):
                return self._with_notices(job)
            raise

    def _with_notices(self, job: Job) -> Job:
        if job.end_ms is None or job.ending == "unknown":  # the scheduler's answer may have come late
            take_notices(self.notices, job)
        return job

    def load_saved(self) -> Job:
        try:
            if self.facts.stat().st_size > MAX_FACTS_BYTES or not self.facts.is_file():
                raise ValueError(f"not a file of at most {MAX_FACTS_BYTES >> 20} MiB")
            record = json.loads(self.facts.read_bytes())
            if record["format"] > FORMAT:
                raise OmnistatError(f"{self.path} was written by a later release. Upgrade omnistat-lite.")
            version = record.get("versions", {}).get("omnistat-lite")
            return self._with_notices(Job.from_json({**record, "version": version}))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DamagedFacts(
                f"cannot read {self.facts} ({describe(error)}). Restore it from a copy of the folder; "
                "'omnistat-lite doctor --job' shows what the rest holds."
            ) from None


NO_FOLDER = JobFolder(Path(os.devnull))  # nothing can be read from it, or saved in it


@dataclass
class Recording:
    """What one `run` or `start` left."""

    folder: JobFolder
    job: Job
    # The other folders that hold a part of its record, once they have been looked for
    other_parts: list[JobFolder] | None = field(default=None, init=False, compare=False)
    unseen_parts: list[str] = field(default_factory=list, init=False, compare=False)


def find_recordings(data: Path, spellings: set[str] | None) -> list[Recording]:
    """One job's recordings, oldest first: the job with one of these ids, else the newest.

    `data` may also be one recording's own folder.
    """
    wanted = spellings or set()
    found = [
        each
        for text in wanted
        for each in _recordings(data, _folder_name(text).replace("_", "[_.]") + "*")
        if each.job.id == text
    ]
    if not found:  # the folder may have been renamed, or the job be known by another of its names
        everything = _recordings(data, "*", warn_of_damage=not wanted)
        named = [each for each in everything if not wanted or wanted & {each.job.id, *each.job.aliases}]
        found = [each for each in named if each.job.id == named[-1].job.id]
        found = found or [each for each in everything if each.folder.path.name in wanted]
    if not found:
        raise not_found(data, " or ".join(sorted(wanted)))
    return found


def is_job_folder(path: Path) -> bool:
    return os.path.exists(JobFolder(path).facts) or any(path.glob("journal/*.journal"))


def list_folders(data: Path, pattern: str = "*") -> list[JobFolder]:
    """The job folders in `data`, including those that have lost their job.json."""
    if is_job_folder(data):
        return [JobFolder(data)]
    folders = [JobFolder(path) for path in sorted(data.glob(pattern))]
    return [each for each in folders if os.path.exists(each.facts) or os.path.isdir(each.journal)]


def survey(data: Path, pattern: str = "*") -> tuple[list[Recording], list[OmnistatError]]:
    """The recordings, oldest first, and what is wrong with the folders that are damaged."""
    found, errors = [], []
    for folder in list_folders(data, pattern):
        try:
            found.append(Recording(folder, folder.load()))
        except OmnistatError as error:
            errors.append(error)
    return sorted(found, key=lambda each: each.job.start_ms), errors


def _recordings(data: Path, pattern: str, warn_of_damage: bool = False) -> list[Recording]:
    """The recordings that can be read. One damaged folder does not hide the others."""
    found, errors = survey(data, pattern)
    if errors and not found:
        raise errors[0]
    if errors and warn_of_damage:
        warn(f"a job that may be newer is passed over: {errors[-1]}")
    return found


def not_found(data: Path, job_id: str, others: Sequence[Recording] = ()) -> OmnistatError:
    """The error for a job that is not in `data`.

    `others` are the recordings in `data` that have no folder.
    """
    if os.path.isdir(data) and not os.access(data, os.R_OK | os.X_OK):
        return OmnistatError(f"you may not read {data}. Ask its owner for access, or for a copy.")
    every = sorted([*_recordings(data, "*"), *others], key=lambda each: -each.job.start_ms)
    newest = list(dict.fromkeys(each.job.id for each in every))[:5]
    if newest:
        return NoSuchJob(f"{data} holds no job {job_id}. Give --job one of its newest: {', '.join(newest)}.")
    return NoSuchJob(f"{data} holds no job. Name the folder that the job wrote to with --data.")
