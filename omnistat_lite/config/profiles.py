"""Omnistat's named sets of hardware counters, for `trace`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence

from omnistat_lite.config.ini import Entry, excerpt, read_ini
from omnistat_lite.config.load import files_in_force
from omnistat_lite.config.settings import PROFILES
from omnistat_lite.errors import UsageError

_MODES = ("constant", "gpu-id", "periodic")


def are_counters(names: Sequence[object]) -> bool:
    return bool(names) and all(
        isinstance(name, str) and re.fullmatch(r"\w[\w:\[\]]{0,199}", name, re.ASCII) for name in names
    )


def counter_sets(name: str, file: str | None, environ: Mapping[str, str]) -> list[list[str]]:
    profiles: dict[str, dict[str, Entry]] = {}
    for path in files_in_force(file, environ):
        for entry in read_ini(path).entries:
            if entry.section.startswith(PROFILES):
                profiles.setdefault(entry.section.removeprefix(PROFILES), {})[entry.key] = entry
    keys = profiles.get(name.lower(), {})
    if "counters" not in keys:
        known = ", ".join(sorted(each for each in profiles if "counters" in profiles[each])[:20])
        fix = f"choose one of {known}" if known else "name its file with --config or OMNISTAT_CONFIG"
        raise UsageError(f"no section [{PROFILES}{name}] has counters; {fix}")
    sets = _sets(keys["counters"])
    if mode := keys.get("sampling_mode"):
        text = mode.command_line().strip("\"'").lower()
        if text not in _MODES:
            raise UsageError(
                f"{mode.where}: sampling_mode cannot be {excerpt(text)}; use {', '.join(_MODES)}"
            )
    return sets


def _sets(entry: Entry) -> list[list[str]]:
    try:
        listed = json.loads(entry.command_line())
    except (ValueError, RecursionError):
        listed = None
    if isinstance(listed, list):
        sets = listed if listed and all(isinstance(each, list) for each in listed) else [listed]
        if all(map(are_counters, sets)):
            return sets
    raise UsageError(f'{entry.where}: write counters as a JSON list, like ["A", "B"] or [["A"], ["B"]]')
