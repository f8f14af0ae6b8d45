"""What Omnistat's commands share: their settings, its data folder and its log level."""

from __future__ import annotations

import argparse
import contextlib
import logging
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from omnistat_lite.compat import in_their_words
from omnistat_lite.config.load import Warn, load_settings
from omnistat_lite.config.mistakes import Tolerance
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import UsageError, warn
from omnistat_lite.process import short_hostname
from omnistat_lite.store.binary import cache_folder, find_binary

DEFAULT_DATA = "data_prom"  # scripts go on to move or pack a folder of this name
DEFAULT_PORT = 8001  # and post their figures of merit to this port


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text[:40]!r}: write a number, such as 10 or 0.5")


def job_name(text: str) -> str:
    if not (0 < len(text) <= 200 and text.isprintable()):
        raise argparse.ArgumentTypeError("write a name of 1 to 200 printable characters")
    return text


def add_configfile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--configfile", metavar="FILE", help="default: $OMNISTAT_CONFIG. None is needed")


def log_level() -> int:
    level = logging.getLevelName(os.environ.get("OMNISTAT_LOG_LEVEL", "").upper() or "INFO")
    if isinstance(level, int):
        return level
    warn("OMNISTAT_LOG_LEVEL is ignored; set it to DEBUG, INFO, WARNING or ERROR")
    return logging.INFO


def find_slurm() -> None:
    """Find SLURM's commands in the folder that SLURM_PATH names, for when PATH lacks them."""
    if folder := os.environ.get("SLURM_PATH"):
        os.environ["PATH"] = os.environ.get("PATH", os.defpath) + os.pathsep + os.path.abspath(folder)


def usable_settings(config: str | None, environ: Mapping[str, str], say: Warn) -> Settings:
    """The settings that hold here.

    A site's file may name what exists only in a job, or on another machine.
    """
    warnings: list[str] = []
    settings = load_settings(
        config, environ, default_data=DEFAULT_DATA, warn=warnings.append, tolerance=Tolerance.ALL
    )
    try:
        find_binary(settings, environ)
    except UsageError:
        warnings.append(f"victoria_binary {settings.victoria_binary} is no program here, so it has no effect")
        settings = replace(settings, victoria_binary=None)
    for warning in dict.fromkeys(warnings):
        say(in_their_words(warning))
    return settings


def served_note() -> Path:
    """The file in which `--startserver` notes its folder, since Omnistat's query need not know that."""
    return cache_folder(os.environ) / f"served-on-{short_hostname()}"
