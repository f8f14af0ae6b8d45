"""What tells a job's processes apart: a rank, and a Python program's main script. No argument is kept."""

from __future__ import annotations

import os
import re

# Programs that start or serve the ranks, and are none themselves
LAUNCHERS = frozenset(
    {
        *("srun", "slurmstepd", "flux", "flux-shell", "pbsdsh", "pbs_tmrsh", "ssh", "sshd", "palsd", "aprun"),
        *("mpirun", "mpiexec", "orterun", "orted", "prte", "prted", "prterun", "hydra_pmi_proxy"),
    }
)
# The innermost launcher comes first. A variable counts only beside its second, if it has one.
_RANK_VARIABLES = (
    (b"RANK", b"LOCAL_RANK"),
    (b"OMPI_COMM_WORLD_RANK",),
    (b"PMI_RANK",),
    (b"PMIX_RANK",),
    (b"PALS_RANKID",),
    (b"MV2_COMM_WORLD_RANK",),
    (b"FLUX_TASK_RANK",),
    (b"SLURM_PROCID", b"SLURM_STEP_ID"),
)
_RANK = re.compile(rb"([A-Z2_]*RANK(?:ID)?|SLURM_PROCID|SLURM_STEP_ID)=([0-9]{1,9})")
_PYTHON = re.compile(rb"python[0-9.]*[dt]?")
_SCRIPT = re.compile(rb"[^\s=]+\.py")
_OPTION = re.compile(rb"-[bBdEiIOPqRsSuvx]*([cmWX]?)(.*)", re.DOTALL)


def is_launcher(name: str) -> bool:
    return name.partition(".")[0] in LAUNCHERS


def rank_in(environ: list[bytes]) -> tuple[int | None, bytes]:
    """A process's rank, and the variable that gives it."""
    found = {match[1]: match[2] for match in map(_RANK.fullmatch, environ) if match}
    ranks = ((int(found[names[0]]), names[0]) for names in _RANK_VARIABLES if all(map(found.get, names)))
    return next(ranks, (None, b""))


def script_in(arguments: list[bytes], working_folder: bytes = b".") -> str | None:
    """The file or module that a Python runs.

    None for another program, for code given with -c, and for a word that may be a misplaced argument.
    """
    if not arguments or not _PYTHON.fullmatch(os.path.basename(arguments[0])):
        return None
    words = iter(arguments[1:])
    for word in words:
        if not (option := _OPTION.fullmatch(word)):
            is_script = _SCRIPT.fullmatch(word) or os.path.exists(os.path.join(working_folder, word))
            return os.path.basename(word).decode(errors="replace") if is_script else None
        if option[1] == b"c" or word == b"-":
            return None
        value = (option[2] or next(words, b"")) if option[1] else b""
        if option[1] == b"m":
            module = value.decode(errors="replace")
            return module if re.fullmatch(r"[\w.-]+", module) else None
    return None
