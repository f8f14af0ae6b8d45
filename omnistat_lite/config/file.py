"""The settings that one configuration file gives, and the mistakes in it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from omnistat_lite.config import values
from omnistat_lite.config.foreign import is_foreign
from omnistat_lite.config.ini import Entry, excerpt, read_ini
from omnistat_lite.config.mistakes import NOT_UTF8, Mistake, keys_meant_by, nearest, why_unreadable
from omnistat_lite.config.settings import COLLECTORS, KEYS, PROFILES
from omnistat_lite.text import is_undecoded

ROCM_SMI = "enable_rocm_smi"

PARSERS = {name: each.metadata["parse"] for name, each in KEYS.items()}
PARSERS[ROCM_SMI] = values.switch
_SECTIONS = {name: each.metadata["section"] for name, each in KEYS.items()} | {ROCM_SMI: COLLECTORS}
_NAMING_FILES = (values.path, values.program, values.command)
_MOST_GUESSES, _ANY_KEY = 100, frozenset(KEYS)
_OVER_LINES = {values.command: Entry.command_line, values.networks: Entry.items}


@dataclass
class Given:
    """One setting's text, as a flag, a variable or a line of a file gives it."""

    origin: str
    text: str
    where: str = ""  # its file and line, if it has those


@dataclass
class Layer:
    """What one file, the environment or the flags give. Of a setting's texts, the first sound one counts."""

    given: dict[str, list[Given]] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    foreign: set[str] = field(default_factory=set)  # Omnistat's keys that have no effect here

    @property
    def is_flooded(self) -> bool:
        """Whether it has so many mistakes that guessing what each one meant would delay the job."""
        return len(self.mistakes) >= _MOST_GUESSES

    def keys_meant_by(self, text: str) -> frozenset[str]:
        return _ANY_KEY if self.is_flooded else keys_meant_by(text)


def read_layer(file: str) -> Layer:
    contents = read_ini(file)
    layer = Layer()
    for line in contents.unreadable:
        layer.mistakes.append(Mistake(why_unreadable(line), layer.keys_meant_by(line.text)))
    for entry in contents.entries:
        if entry.section.startswith(PROFILES) and entry.key in ("counters", "sampling_mode"):
            continue  # `trace` reads them
        if is_foreign(entry.section, entry.key):
            layer.foreign.add(entry.key)
        elif _is_ours(entry, layer):
            _take(entry, layer)
    return layer


def _is_ours(entry: Entry, layer: Layer) -> bool:
    # No two sections share a key, so a fault in a section's name need not cost the keys beneath it.
    section = _SECTIONS.get(entry.key)
    if section == entry.section or (section and entry.header and not entry.section):
        return True
    if section and not entry.header:
        fault = f"{entry.where}: {entry.key} is in no section; put [{section}] above it"
        layer.mistakes.append(Mistake(fault, consequence="Going on as if it were there"))
        return True
    if (
        section
        and entry.header
        and entry.section not in _SECTIONS.values()
        and nearest(entry.section, [section])
    ):
        fault = f"{entry.header.where}: [{entry.section[:100]}] is unknown; write [{section}]"
        layer.mistakes.append(Mistake(fault, consequence="Going on as if you had", refusable=False))
        return True
    fault = f"{entry.where}: the key {excerpt(entry.key)} is unknown in [{entry.section[:100]}]"
    if not layer.is_flooded and (known := nearest(entry.key, _SECTIONS, cutoff=0)):
        place = "" if _SECTIONS[known] == entry.section else f" in [{_SECTIONS[known]}]"
        fault += f"; the nearest known one is {known}{place}"
    layer.mistakes.append(Mistake(fault, layer.keys_meant_by(entry.key), refusable=False))
    return False


def _take(entry: Entry, layer: Layer) -> None:
    key, read = entry.key, _OVER_LINES.get(PARSERS[entry.key])
    for line in [] if read else entry.filled_lines()[1:]:
        fault = (
            f"{line.where}: the indented line {excerpt(line.text)} continues {key}, which must fit on one "
            "line; write it as name = value, or put # before it"
        )
        layer.mistakes.append(Mistake(fault, layer.keys_meant_by(line.text) | {key}))
    try:
        text = (read or Entry.value)(entry)
    except ValueError as fix:
        layer.mistakes.append(Mistake(f"{entry.where}: {key}: {fix}", frozenset([key])))
        return
    if is_undecoded(text):
        where = next(line.where for line in entry.lines if is_undecoded(line.text))
        layer.mistakes.append(Mistake(f"{where}: {key}: {NOT_UTF8}", frozenset([key])))
    elif text not in [each.text for each in layer.given.get(key, [])]:
        layer.given.setdefault(key, []).append(Given(f"{entry.where}: {key}", text, entry.where))


def expanded(key: str, given: Given, environ: Mapping[str, str], warn: Callable[[str], None]) -> str:
    """A line's text with its variables filled in. Raises KeyError with the name of one that is not set."""

    def variable(match: re.Match[str]) -> str:
        alike = (name for name in environ if name.lower() == match[1].lower())
        return environ[match[1] if match[1] in environ else next(alike, match[1])]

    text, parse = given.text, PARSERS[key]
    unquoted = re.sub("'[^']*'", "", text) if parse is values.command else text  # as in sh -c '...'
    if shell_style := re.search(r"\$\{?([A-Za-z_]\w*)", unquoted):
        warn(f"{given.where}: ${shell_style[1]} stays as it is; for the variable, write %({shell_style[1]})s")
    if parse in _NAMING_FILES:
        text = os.fsdecode(text.encode())  # so that one file names one folder under every locale
    return re.sub(r"%\((\w+)\)s", variable, text)
