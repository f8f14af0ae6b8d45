"""Finds how many steps LAMMPS is to run, which only its input says."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from omnistat_lite.logs.lines import open_log

_PROGRAM = re.compile(r"lmp(_\w+)?|lammps")
_MOST_BYTES = 1 << 18
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w)")


def input_of(words: Sequence[str]) -> str | None:
    """The input file on a command line, which is empty for the standard input. None if it is not LAMMPS's."""
    start = next((i for i, word in enumerate(words) if _PROGRAM.fullmatch(os.path.basename(word))), None)
    if start is None:
        return None
    return next((file for flag, file in zip(words[start:], words[start + 1 :]) if flag in ("-in", "-i")), "")


def runs_in(path: str, words: Sequence[str]) -> list[int]:
    """The steps of each run. It gives none if loops or formulas decide them."""
    given = {name: value for flag, name, value in zip(words, words[1:], words[2:]) if flag in ("-var", "-v")}
    with open_log(path) as file:
        lines = file.read(_MOST_BYTES).decode(errors="replace").splitlines()
    runs = []
    for line in lines:
        command, *rest = _VARIABLE.sub(
            lambda use: given.get(use[1] or use[2], "?"), line.partition("#")[0]
        ).split() or [""]
        if command == "variable" and len(rest) == 3 and (rest[1] == "equal" or rest[0] not in given):
            given[rest[0]] = rest[2]
        elif (
            command == "run"
            and rest
            and re.fullmatch(r"[0-9]{1,15}", rest[0])
            and not {"upto", "every"} & set(rest)
        ):
            runs.append(int(rest[0]))
        elif (
            command == "run" or command == "jump" or (command == "if" and re.search(r"\b(run|jump)\b", line))
        ):
            return []
    return runs
