"""Finds the files to which a job's output goes, from its processes' descriptors and command lines."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from omnistat_lite.process import read_small, read_stat, read_strings

TERMINAL = "it went to a terminal"
NO_FILE = "it went to no file"
_MOST_PROCESSES = 128
_OUTPUT_FLAG = re.compile(r"(?:-[oe]|--(?:output|error)=?)(.*)")
_FLAGS_WITH_VALUES = re.compile(
    r"-[A-Za-z]|--(?!label$|exclusive$|overlap$|unbuffered$|exact$|pty$|verbose$)[\w-]+"
)
_ARRAY = {"A": "SLURM_ARRAY_JOB_ID", "a": "SLURM_ARRAY_TASK_ID"}
_FIELD = re.compile(r"%\d*([A-Za-z%])|\{\{[\w.]+\}\}")


class Stream(NamedTuple):
    """A file that some process has as its output."""

    path: str
    way: str  # through /proc, which leads there even if it has no name
    inode: int
    size: int


class Pattern(NamedTuple):
    """The files that a launcher gives its ranks."""

    template: str
    appends: bool

    def files(self, job_id: str) -> Iterator[tuple[str, int | None]]:
        """Yields each file that fits, with its rank."""
        wildcard, exact, last = "", "", 0
        for field in _FIELD.finditer(self.template):
            text, last = self.template[last : field.start()], field.end()
            own = {
                "j": f"0*{re.escape(job_id)}",
                "J": rf"0*{re.escape(job_id)}\.\d+",
                "t": r"(\d+)",
                "%": "%",
            }
            wildcard, exact = (
                f"{wildcard}{glob.escape(text)}*",
                exact + re.escape(text) + own.get(field[1], "[^/]*"),
            )
            if field[1] in ("A", "a"):
                exact = exact.removesuffix("[^/]*") + re.escape(os.environ.get(_ARRAY[field[1]], job_id))
        rest = self.template[last:]
        for path in glob.iglob(wildcard + glob.escape(rest)):
            if found := re.fullmatch(exact + re.escape(rest), path):
                yield path, int(found[1]) if found.groups() else None


def stream_of(pid: int, descriptor: int) -> Stream | None:
    way = f"/proc/{pid}/fd/{descriptor}"
    with contextlib.suppress(OSError):
        path = os.readlink(way)
        if (
            path.startswith("/")
            and not path.startswith("/dev/pts/")
            and stat.S_ISREG((found := os.stat(way)).st_mode)
        ):
            return Stream(path, way, found.st_ino, found.st_size)
    return None


def _target(pid: int, descriptor: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def is_terminal(pid: int) -> bool:
    return any(_target(pid, each).startswith(("/dev/pts/", "/dev/tty")) for each in (1, 2))


def streams_of(pid: int) -> list[Stream]:
    """Its output and its errors. `tee` has its own file open beside those."""
    is_tee = (found := read_stat(pid)) and found.name == "tee"
    return [each for descriptor in ((1, 2, 3) if is_tee else (1, 2)) if (each := stream_of(pid, descriptor))]


def children_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, read_small(f"/proc/{pid}/task/{pid}/children").split()))
    return []


def readers_of(pid: int) -> list[int]:
    """The later stages of the pipeline that a process is in."""
    siblings = children_of(found.parent)[-_MOST_PROCESSES:] if (found := read_stat(pid)) else []
    inputs, readers, pipes = (
        {_target(each, 0): each for each in siblings},
        [],
        [_target(pid, 1), _target(pid, 2)],
    )
    for pipe in pipes:
        if pipe.startswith("pipe:") and (reader := inputs.pop(pipe, None)):
            readers.append(reader)
            pipes.append(_target(reader, 1))
    return readers


def descendants(roots: Iterable[int]) -> list[int]:
    """The first of them, nearest first."""
    found = list(roots)
    for pid in found:
        found += children_of(pid)[: _MOST_PROCESSES - len(found)] if len(found) < _MOST_PROCESSES else []
    return found


def written_by(pid: int) -> int:
    """How many bytes a process has written anywhere, which bounds its part of a file that it appends to."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        return int(read_small(f"/proc/{pid}/io").split()[3])
    return 0


def appends(stream: Stream) -> bool:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return bool(int(read_small(stream.way.replace("/fd/", "/fdinfo/")).split()[3], 8) & os.O_APPEND)
    return True


def command_of(pid: int) -> list[str]:
    return [os.fsdecode(word) for word in read_strings(pid, "cmdline")[:200]]


def patterns_in(words: Sequence[str], folder: str) -> list[Pattern]:
    """The files in the options of `srun` or `flux run`. Those after the program's name are its own."""
    name = os.path.basename(words[0]) if words else ""
    options = iter(
        words[1:] if name == "srun" else words[2:] if name == "flux" and words[1:2] == ["run"] else ()
    )
    templates = []
    for word in options:
        if not word.startswith("-") or word == "--":
            break
        output = _OUTPUT_FLAG.fullmatch(word) if name == "srun" or word.startswith("--") else None
        takes_value = _FLAGS_WITH_VALUES.fullmatch(word) and word not in (
            "-l",
            "-u",
            "-v",
            "-K",
            "-k",
            "-O",
            "-Q",
            "-s",
            "-E",
        )
        value = next(options, "") if takes_value else ""
        if (
            output
            and (template := output[1] or value) not in ("", "all", "none")
            and not template.isdecimal()
        ):
            templates.append(os.path.join(folder.replace("%", "%%"), template))
    return [Pattern(each, any("append" in word for word in words)) for each in templates]
