"""Settle each setting: a flag beats the environment, that the user's file, and that the site's."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from omnistat_lite import errors
from omnistat_lite.config import values
from omnistat_lite.config.foreign import is_foreign
from omnistat_lite.config.ini import Entry, excerpt, read_entries
from omnistat_lite.config.places import site_defaults
from omnistat_lite.config.settings import COLLECTORS, KEYS, PROFILES, Settings
from omnistat_lite.errors import UsageError
from omnistat_lite.text import from_windows

Warn = Callable[[str], None]

MAX_UNKNOWN_KEY_WARNINGS = 10
OLD_DATA_VARIABLE = "OMNISTAT_VICSERVER_DATADIR"

_NAMING_FILES = (values.path, values.program, values.command)
_VARIABLES = {
    key: f"OMNISTAT_{key.upper()}"
    for key in ("victoria_datadir", "exporter_corebinding", "victoria_corebinding")
}
_SECTIONS = {name: field.metadata["section"] for name, field in KEYS.items()}
_SECTIONS["enable_rocm_smi"] = COLLECTORS


def load_settings(
    file: str | None,
    environ: Mapping[str, str],
    *,
    data: str | None = None,
    interval: str | None = None,
    flags: Mapping[str, str | None] = {},
    default_data: str = Settings.victoria_datadir,
    warn: Warn = errors.warn,
    name_foreign: bool = True,
) -> Settings:
    """`flags` are by their settings' names.

    `name_foreign` tells of Omnistat's settings that have no effect here.
    """
    entries = _read_files(files_in_force(file, environ), environ, warn, name_foreign)

    overrides = [
        ("victoria_datadir", OLD_DATA_VARIABLE, environ.get(OLD_DATA_VARIABLE) or None),
        *((key, name, environ.get(name) or None) for key, name in _VARIABLES.items()),
        ("victoria_datadir", "--data", data),
        ("interval", "--interval", interval),
        *((key, f"--{key.replace('_', '-')}", text or None) for key, text in flags.items()),
    ]
    given = {key: (origin, text) for key, origin, text in overrides if text is not None}
    # Only the winner is parsed, so a variable that an overridden value names need not be set.
    for key, entry in entries.items():
        if key not in given and (text := _expanded(entry, environ, warn)):
            given[key] = (f"{entry.where}: {key}", text)
    given.setdefault("victoria_datadir", ("the data folder", default_data))
    if "script" in given:  # collectors work in /, where the script's relative arguments would name nothing
        given.setdefault("working_dir", ("the script's working folder", "."))

    chosen = {
        key: _parse(origin, KEYS[key].metadata["parse"], text, environ)
        for key, (origin, text) in given.items()
    }
    if chosen.get("job_detection_mode") == "squeue":
        del chosen["job_detection_mode"]
        if name_foreign:
            warn(
                f"{given['job_detection_mode'][0]} = squeue: the scheduler is never polled; using file-based"
            )
    return _with_external_server(Settings(**chosen))


def files_in_force(file: str | None, environ: Mapping[str, str]) -> list[str]:
    """The site's, then the user's."""
    file = file or environ.get("OMNISTAT_CONFIG")
    files = [site_defaults(), file and _parse("--config", values.path, file, environ)]
    return [name for name in files if name]


def _with_external_server(settings: Settings) -> Settings:
    """Omnistat's endpoint and port become a write URL, but only its switch turns those on."""
    url, on = settings.external_write_url, settings.external_victoria
    if url and on is None:
        on = True
    if not url and (url := settings.external_victoria_endpoint) and settings.external_victoria_port:
        url += f":{settings.external_victoria_port}"
    if not url and (on or settings.external_read_url):
        raise UsageError("the external server has no address; set external_write_url")
    if url and "/insert/" in url and not settings.external_read_url:
        raise UsageError(
            "a cluster is read at another address; set external_read_url, "
            "such as http://vmselect:8481/select/0/prometheus"
        )
    return replace(settings, external_write_url=url, external_victoria=on)


def _parse(
    origin: str, parse: Callable[[str, Mapping[str, str]], Any], text: str, environ: Mapping[str, str]
) -> Any:
    try:
        return parse(text, environ)
    except ValueError as fix:
        if parse in (values.url, values.address):
            text = re.sub(r"[^/].*@", "...@", text)  # it may hold a password
        raise UsageError(f"{origin} cannot be {excerpt(text)}: {fix}") from None


def _read_files(
    files: list[str], environ: Mapping[str, str], warn: Warn, name_foreign: bool
) -> dict[str, Entry]:
    """The entry in force for each of our keys; later files win."""
    in_force: dict[str, Entry] = {}
    others: list[Entry] = []
    for file in files:
        ours: dict[str, Entry] = {}
        for entry in read_entries(file):
            if not entry.section:
                section = _SECTIONS.get(entry.key, COLLECTORS)
                raise UsageError(f"{entry.where}: {entry.key} is in no section; put [{section}] above it")
            if entry.section.startswith(PROFILES) and entry.key in ("counters", "sampling_mode"):
                continue  # `trace` reads them
            if _SECTIONS.get(entry.key) != entry.section:
                others.append(entry)
                continue
            first = ours.setdefault(entry.key, entry)
            if _value(first) != _value(entry):
                raise UsageError(f"{entry.where}: {entry.key} is already set at {first.where}; keep one")
        # Omnistat has two ways to read AMD GPUs, and a file that picks one turns the other off.
        rocm = ours.pop("enable_rocm_smi", None)
        text = _expanded(rocm, environ, warn) if rocm else ""
        if rocm and text and _parse(f"{rocm.where}: {rocm.key}", values.switch, text, environ):
            ours["enable_amd_smi"] = replace(rocm, key="enable_amd_smi")
        in_force.update(ours)
    _warn_of_ignored(others, warn, name_foreign)
    return in_force


def _value(entry: Entry) -> str:
    try:
        return {"script": entry.command_line, "allowed_ips": entry.items}.get(entry.key, entry.value)()
    except ValueError as fix:
        raise UsageError(f"{entry.where}: {entry.key}: {fix}") from None


def _expanded(entry: Entry, environ: Mapping[str, str], warn: Warn) -> str:
    def variable(match: re.Match[str]) -> str:
        for name in (match[1], *(name for name in environ if name.lower() == match[1].lower())):
            if name in environ:
                return environ[name]
        also = " or give --data" if entry.key == "victoria_datadir" else ""
        raise UsageError(
            f"{entry.where}: {entry.key} needs the environment variable {match[1]}; set it{also}"
        )

    text = _value(entry)
    if re.search("[\udc80-\udcff]", text):
        text = from_windows(text)
        warn(f"{entry.where} is not UTF-8; reading it as {excerpt(text)}. Save the file as UTF-8")
    if shell_style := re.search(r"\$\{?([A-Za-z_]\w*)", text):
        warn(f"{entry.where}: ${shell_style[1]} stays as it is; for the variable, write %({shell_style[1]})s")
    if entry.key in KEYS and KEYS[entry.key].metadata["parse"] in _NAMING_FILES:
        text = os.fsdecode(text.encode())  # so that one file names one folder under every locale
    return re.sub(r"%\((\w+)\)s", variable, text)


def _warn_of_ignored(entries: list[Entry], warn: Warn, name_foreign: bool) -> None:
    foreign = {entry.key for entry in entries if is_foreign(entry.section, entry.key)}
    if foreign and name_foreign:
        warn(f"these Omnistat settings have no effect here: {', '.join(sorted(foreign))}")
    unknown = [entry for entry in entries if not is_foreign(entry.section, entry.key)]
    for entry in unknown[:MAX_UNKNOWN_KEY_WARNINGS]:
        nearest = _nearest_key(entry.key)
        section = "" if _SECTIONS[nearest] == entry.section else f" in [{_SECTIONS[nearest]}]"
        warn(
            f"{entry.where}: ignoring the unknown key {excerpt(entry.key)} in [{entry.section[:100]}]; "
            f"the nearest known one is {nearest}{section}"
        )
    if len(unknown) > MAX_UNKNOWN_KEY_WARNINGS:
        warn(f"ignoring {len(unknown) - MAX_UNKNOWN_KEY_WARNINGS} more unknown keys")


def _nearest_key(key: str) -> str:
    import difflib

    return difflib.get_close_matches(key[:100], list(_SECTIONS), n=1, cutoff=0)[0]
