"""Settle each setting: a flag beats the environment, that the user's file, and that the site's.

A value that cannot be used counts as not given, so a mistake costs nothing but its own line.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from omnistat_lite import errors
from omnistat_lite.config import values
from omnistat_lite.config.file import PARSERS, ROCM_SMI, Given, Layer, expanded, read_layer
from omnistat_lite.config.ini import excerpt
from omnistat_lite.config.mistakes import Mistake, Tolerance
from omnistat_lite.config.places import site_defaults
from omnistat_lite.config.settings import KEYS, Settings
from omnistat_lite.errors import UsageError

Warn = Callable[[str], None]

MAX_MISTAKES_TOLD = 10

_VARIABLES = {
    "OMNISTAT_VICTORIA_DATADIR": "victoria_datadir",
    "OMNISTAT_VICSERVER_DATADIR": "victoria_datadir",
    "OMNISTAT_EXPORTER_COREBINDING": "exporter_corebinding",
    "OMNISTAT_VICTORIA_COREBINDING": "victoria_corebinding",
}
_NAMING_A_SERVER = (
    "external_write_url",
    "external_victoria_endpoint",
    "external_read_url",
    "external_victoria",
)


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
    tolerance: Tolerance = Tolerance.NONE,
) -> Settings:
    """The settings in force. `flags` go by their settings' names.

    `name_foreign` tells of Omnistat's settings that have no effect here.
    """
    flagged = [("victoria_datadir", "--data", data), ("interval", "--interval", interval)]
    flagged += [(key, f"--{key.replace('_', '-')}", text or None) for key, text in flags.items()]
    layers = [Layer({key: [Given(flag, text)] for key, flag, text in flagged if text is not None})]
    layers += [
        Layer({key: [Given(name, environ[name])]}) for name, key in _VARIABLES.items() if environ.get(name)
    ]
    layers += [_file_layer(name, tolerance) for name in reversed(files_in_force(file, environ))]

    choice = _Choice(environ, warn)
    for layer in layers:
        choice.add(layer)
    choice.add_default("victoria_datadir", Given("the data folder", default_data))
    if "script" in choice.values:  # collectors work in /, where its relative arguments would name nothing
        choice.add_default("working_dir", Given("the script's working folder", "."))
    if choice.values.pop("job_detection_mode", None) == "squeue" and name_foreign:
        origin = choice.origins["job_detection_mode"]
        warn(f"{origin} = squeue: the scheduler is never polled; using file-based")
    if name_foreign and (foreign := sorted({key for layer in layers for key in layer.foreign})):
        warn(f"these Omnistat settings have no effect here: {', '.join(foreign)}")

    settings = Settings(**choice.values, warn_after_unreadable="warn_after" in choice.doubted)
    try:
        settings = _with_external_server(settings)
    except ValueError as fix:
        origin = next(choice.origins[key] for key in _NAMING_A_SERVER if choice.values.get(key))
        choice.mistakes.append(Mistake(f"{origin}: {fix}", consequence="Going on without that server"))
        settings = replace(settings, external_victoria=False, external_write_url=None, external_read_url=None)
    _tell(choice.mistakes, tolerance, warn)
    return settings


def files_in_force(file: str | None, environ: Mapping[str, str]) -> list[str]:
    """The site's, then the user's."""
    file = file or environ.get("OMNISTAT_CONFIG")
    files = [site_defaults(), file and _parse("--config", values.path, file, environ)]
    return [name for name in files if name]


def _file_layer(file: str, tolerance: Tolerance) -> Layer:
    try:
        return read_layer(file)
    except UsageError as error:
        if tolerance is not Tolerance.ALL:
            raise
        return Layer(mistakes=[Mistake(str(error), frozenset(KEYS), "Going on without this file")])


class _Choice:
    """The values chosen so far, from layers that are added strongest first."""

    def __init__(self, environ: Mapping[str, str], warn: Warn) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}  # also of the settings that were left empty, for their default
        self.mistakes: list[Mistake] = []  # each with only the keys that its layer left unset
        self.doubted: set[str] = set()  # the keys for which a lost line may have meant another value
        self._environ, self._warn = environ, warn

    def add(self, layer: Layer) -> None:
        settled = set(self.origins)
        mistakes = list(layer.mistakes)
        for key, texts in layer.given.items():
            if key not in settled:  # so a variable that an overridden value names need not be set
                mistakes += self._choose(key, texts)
        self.doubted |= {key for mistake in mistakes for key in mistake.keys} - settled
        self.mistakes += [replace(each, keys=each.keys.difference(self.origins)) for each in mistakes]
        # Omnistat has two ways to read AMD GPUs, and a file that picks one turns the other off.
        origin = self.origins.pop(ROCM_SMI, "")
        if self.values.pop(ROCM_SMI, False) and "enable_amd_smi" not in settled:
            self.values["enable_amd_smi"], self.origins["enable_amd_smi"] = True, origin

    def add_default(self, key: str, given: Given) -> None:
        if key not in self.values:
            self.values[key] = _parse(given.origin, PARSERS[key], given.text, self._environ)

    def _choose(self, key: str, texts: list[Given]) -> list[Mistake]:
        mistakes, chosen = [], None
        for given in texts:
            try:
                if chosen:
                    raise UsageError(f"{given.origin} is already set at {chosen.where}; keep one")
                text = self._text(key, given)
                if text or not given.where:  # an empty value in a file restores the default
                    self.values[key] = _parse(given.origin, PARSERS[key], text, self._environ)
                self.origins[key], chosen = given.origin, given
            except UsageError as error:
                # A lost line break may have made another setting a part of this value.
                meant = frozenset(re.findall(r"(\w+)\s*=", given.text.lower()))
                lost = "this line" if given.where else given.origin
                mistakes.append(Mistake(str(error), meant | {key}, f"Going on without {lost}"))
        return mistakes

    def _text(self, key: str, given: Given) -> str:
        try:
            return expanded(key, given, self._environ, self._warn) if given.where else given.text
        except KeyError as unset:
            also = " or give --data" if key == "victoria_datadir" else ""
            raise UsageError(
                f"{given.origin} needs the environment variable {unset.args[0]}; set it{also}"
            ) from None


def _with_external_server(settings: Settings) -> Settings:
    # Omnistat's endpoint and port become a write URL, but only its switch turns those on.
    url, on = settings.external_write_url, settings.external_victoria
    if url and on is None:
        on = True
    if not url and (url := settings.external_victoria_endpoint) and settings.external_victoria_port:
        url += f":{settings.external_victoria_port}"
    if not url and (on or settings.external_read_url):
        raise ValueError("the external server has no address; set external_write_url")
    if url and "/insert/" in url and not settings.external_read_url:
        raise ValueError(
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


def _tell(mistakes: list[Mistake], tolerance: Tolerance, warn: Warn) -> None:
    if refused := next(filter(tolerance.refuses, mistakes), None):
        raise UsageError(refused.message)
    warnings = list(dict.fromkeys(f"{each.message}. {each.consequence}" for each in mistakes))
    for warning in warnings[:MAX_MISTAKES_TOLD]:
        warn(warning)
    if len(warnings) > MAX_MISTAKES_TOLD:
        warn(f"going on without {len(warnings) - MAX_MISTAKES_TOLD} more lines that have mistakes")
