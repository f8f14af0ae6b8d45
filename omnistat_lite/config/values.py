"""Turn one setting's text into its value. A ValueError's message tells the user what to write."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import shlex
import shutil
from collections.abc import Mapping

MIN_INTERVAL = 0.01
MAX_INTERVAL = 3600.0
DEFAULT_WAIT = 600.0

_SECONDS_PER_UNIT = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_YES = ("true", "yes", "y", "on", "enable", "enabled")
_NO = ("false", "no", "n", "off", "disable", "disabled", "never", "none", "0")


def text(value: str, environ: Mapping[str, str]) -> str:
    return value


def switch(value: str, environ: Mapping[str, str]) -> bool:
    if value.lower() in (*_YES, "1"):
        return True
    if value.lower() in _NO:
        return False
    raise ValueError("write True or False")


def port(value: str, environ: Mapping[str, str]) -> int | None:
    if value.lower() == "auto":
        return None
    if re.fullmatch(r"[0-9]{1,5}", value) and int(value) <= 65535:
        return int(value) or None
    raise ValueError("write a number from 1 to 65535, or auto")


def networks(value: str, environ: Mapping[str, str]) -> str:
    words = value.replace(",", " ").split()
    for word in words or [value]:
        try:
            ipaddress.ip_network(word, strict=False)
        except ValueError:
            raise ValueError(
                f"{word[:50]!r} is no address; write addresses or networks, such as 127.0.0.1, 10.1.0.0/16"
            ) from None
    return ",".join(words)


def core(value: str, environ: Mapping[str, str]) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", value):
        raise ValueError("write the number of one core, such as 0")
    return int(value)


def interval(value: str, environ: Mapping[str, str]) -> float | None:
    value = value.strip().lower()
    if value == "auto":
        return None
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]*)", value)
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise ValueError("write auto, seconds such as 10 or 0.5, or a time such as 500ms or 1m")
    seconds = round(float(match[1]) * _SECONDS_PER_UNIT[match[2]], 6)
    if not MIN_INTERVAL <= seconds <= MAX_INTERVAL:
        raise ValueError("choose an interval from 10ms to 1h")
    return seconds


def stacks(value: str, environ: Mapping[str, str]) -> str:
    value = value.strip().lower()
    if value in ("auto", *_YES):
        return "auto"
    if value in _NO:
        return "off"
    if re.fullmatch(r"[0-9]{1,3}", value) and 1 <= int(value) <= 100:
        return value
    raise ValueError("write auto, off, or the samples a second, from 1 to 100")


def files(value: str, environ: Mapping[str, str]) -> str:
    value = value.strip().lower().replace("_", "-")
    if value not in ("auto", "no-paths", *_YES, *_NO):
        raise ValueError("write auto, no-paths or off")
    return "off" if value in _NO else "auto" if value in _YES else value


def wait(value: str, environ: Mapping[str, str]) -> float:
    """A wait in seconds, where 0 is never. A bare number could be seconds or minutes, so it is refused."""
    value = value.strip().lower()
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]*)?)\s*(s|sec|m|min|h)", value)
    if value in _NO:
        return 0
    if value in _YES:
        return DEFAULT_WAIT
    if not match or (seconds := float(match[1]) * _SECONDS_PER_UNIT[match[2]]) < 1:
        raise ValueError("write a time with its unit, such as 90s, 10m or 1h, or never")
    return seconds


def time_limit(value: str, environ: Mapping[str, str]) -> float:
    with contextlib.suppress(ValueError):
        if seconds := interval(value, environ):
            return seconds
    raise ValueError("write seconds, from 0.01 to 3600")


def factor(value: str, environ: Mapping[str, str]) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+", value):
        raise ValueError("write a number such as 350 or 0.25, with a point and no unit")
    return float(value)


def detection_mode(value: str, environ: Mapping[str, str]) -> str:
    if value.lower() not in ("file-based", "squeue"):
        raise ValueError("write file-based")
    return value.lower()


def pattern(value: str, environ: Mapping[str, str]) -> str:
    try:
        re.compile(value)
    except (re.error, RecursionError, OverflowError):
        raise ValueError("write a regular expression, such as login.*") from None
    return value


def line_pattern(value: str, environ: Mapping[str, str]) -> str:
    """A pattern that is tried on a log's lines. Some would take hours on one, and hold up the job's end."""
    pattern(value, environ)
    bare = re.sub(r"\\.|\[(?:\\.|[^]])+\]", "x", value)
    if len(value) > 200 or re.search(r"\)[*+{]", bare) or len(re.findall(r"\.[*+]", bare)) > 2:
        raise ValueError("write at most 200 characters, repeat no group, and use .* no more than twice")
    return value


def progress_pattern(value: str, environ: Mapping[str, str]) -> str:
    if "done" not in re.compile(line_pattern(value, environ)).groupindex:
        raise ValueError(r"name the count, as in: solved (?P<done>\d+) of (?P<total>\d+)")
    return value


def log(value: str, environ: Mapping[str, str]) -> str:
    if value.strip().lower() in ("auto", *_YES):
        return "auto"
    return "off" if value.strip().lower() in _NO else path(value, environ)


def url(value: str, environ: Mapping[str, str]) -> str:
    if "@" in value:
        raise ValueError("keep credentials out of it; a server's go into external_credentials_file")
    if not re.fullmatch(r"https?://(\[[0-9A-Fa-f:]+\]|[\w.-]+)(:[0-9]{1,5})?(/[^\s?#]*)?", value):
        raise ValueError("write an address such as https://metrics.example.org:8428")
    if "/api/v1" in value:
        raise ValueError("leave out /api/v1 and what follows it")
    return value.rstrip("/")


def address(value: str, environ: Mapping[str, str]) -> str:
    return url(value if "://" in value else f"http://{value}", environ)


def path(value: str, environ: Mapping[str, str]) -> str:
    if not value:
        raise ValueError("give a path")
    if value.partition("/")[0] == "~" and environ.get("HOME"):
        value = environ["HOME"] + value[1:]
    try:
        return os.path.abspath(os.path.expanduser(value))
    except FileNotFoundError:
        raise ValueError("the working folder has been deleted; change to another") from None


def program(value: str, environ: Mapping[str, str]) -> str:
    on_path = None if "/" in value else shutil.which(value, path=environ.get("PATH", os.defpath))
    return path(on_path or value, environ)


def command(value: str, environ: Mapping[str, str]) -> str:
    try:
        words = shlex.split(value)
    except ValueError:
        raise ValueError("close every quote, and end with no backslash") from None
    if not words:
        raise ValueError("name a program")
    return shlex.join([program(words[0], environ), *words[1:]])
