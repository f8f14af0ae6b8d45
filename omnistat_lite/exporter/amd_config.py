"""Reads the config.json of AMD's Device Metrics Exporter."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from omnistat_lite.config.ini import excerpt, read_bytes, read_text
from omnistat_lite.errors import UsageError
from omnistat_lite.exporter.amd_names import CLOCK_LABELS, EMPTY_LABELS, FIELDS, LABELS, AmdNames
from omnistat_lite.text import line_of

T = TypeVar("T")

MAX_CUSTOM_LABELS = 10
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_BUILT_IN = {*LABELS, *EMPTY_LABELS, *CLOCK_LABELS}
_KINDS = {dict: "an object, in { }", list: "a list, in [ ]", str: "text, in quotes", int: "a whole number"}


def is_amd_config(file: str) -> bool:
    """Whether a file is AMD's. A pipe can be read only once, so it goes by its name alone."""
    return file.lower().endswith(".json") or (
        os.path.isfile(file) and read_text(file).lstrip().startswith("{")
    )


class _Object:
    """One object of the JSON file.

    As in AMD's exporter, keys match in any case, and null is the same as no key.
    """

    def __init__(self, file: str, path: str, members: dict[str, Any]) -> None:
        self._file = file
        self._path = path
        self._members = {key.strip().lower(): (key, value) for key, value in members.items()}

    def take(self, key: str, kind: type[T]) -> T:
        value = self._members.pop(key.lower(), (key, None))[1]
        if value is None:
            return kind()
        if type(value) is not kind:
            raise self.refusal(key, value, f"write {_KINDS[kind]}")
        return value

    def inner(self, key: str) -> _Object:
        return _Object(self._file, f"{key}.", self.take(key, dict))

    def names(self, key: str) -> list[str]:
        names = self.take(key, list)
        for name in names:
            if not isinstance(name, str):
                raise self.refusal(key, name, "list names, each in quotes")
        return list(dict.fromkeys(name.strip().lower() for name in names))

    def refusal(self, key: str, value: object, fix: str) -> UsageError:
        shown = excerpt(value if isinstance(value, str) else json.dumps(value))
        return UsageError(f"{self._file}: {self._path}{key} cannot hold {shown}; {fix}")

    def untaken(self) -> list[str]:
        return [self._path + key for key, _ in self._members.values()]


def read_amd_config(file: str, warn: Callable[[str], None]) -> AmdNames:
    top = _Object(file, "", _load(file))
    common, gpu = top.inner("CommonConfig"), top.inner("GPUConfig")
    port = top.take("ServerPort", int)
    if not 0 <= port <= 65535:
        raise top.refusal("ServerPort", port, "write a number from 1 to 65535")
    prefix = common.take("MetricsFieldPrefix", str)
    if prefix and not _NAME.fullmatch(prefix):
        warn(f"{file}: no metric's name can start with {excerpt(prefix)}, so MetricsFieldPrefix is ignored")
        prefix = ""
    fields, labels, selector = gpu.names("Fields"), gpu.names("Labels"), _selector(gpu)
    custom, refused = _custom_labels(gpu)
    for what, names in {
        "these fields are not exported": [name.upper() for name in fields if name not in FIELDS],
        "these labels have no value here": [
            name.upper() for name in labels if name not in LABELS and name not in custom
        ],
        f"these custom labels are built in, or past the first {MAX_CUSTOM_LABELS}, and ignored": refused,
        "these keys have no effect here": [*top.untaken(), *common.untaken(), *gpu.untaken()],
    }.items():
        if names:
            warn(f"{file}: {what}: {', '.join(names)}")
    return AmdNames(port or None, prefix, frozenset(fields or FIELDS), frozenset(labels), custom, selector)


def _load(file: str) -> dict[str, Any]:
    try:
        document = json.loads(read_bytes(file))
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}, line {line_of(error)} is not UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{file}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}); correct it there. "
            "JSON has straight double quotes, no comments, and no comma before } or ]"
        ) from None
    except (RecursionError, ValueError):
        raise UsageError(f"{file} nests too deeply or has a huge number; is it the right file?") from None
    if not isinstance(document, dict):
        raise UsageError(f'{file} is no JSON object; write one, such as {{"ServerPort": 5000}}')
    return document


def _selector(gpu: _Object) -> tuple[range, ...]:
    text, spans = gpu.take("Selector", str).strip(), []
    for part in text.split(",") if text else ():
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise gpu.refusal("Selector", text, 'write GPU numbers and ranges, such as "0,2-3"')
        spans.append(span)
    return tuple(spans)


def _custom_labels(gpu: _Object) -> tuple[dict[str, str], list[str]]:
    """The custom labels that are kept, and the names of the others."""
    kept: dict[str, str] = {}
    refused = []
    for key, value in gpu.take("CustomLabels", dict).items():
        name = key.strip().lower()
        if not _NAME.fullmatch(name) or name.startswith("__"):
            raise gpu.refusal("CustomLabels", key, "name a label with letters, digits and _, a letter first")
        if not isinstance(value, str):
            raise gpu.refusal(f"CustomLabels.{key}", value, f"write {_KINDS[str]}")
        if name in _BUILT_IN or len(kept) >= MAX_CUSTOM_LABELS:
            refused.append(key)
        else:
            kept[name] = value
    return kept, refused
