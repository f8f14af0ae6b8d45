"""Find the VictoriaMetrics program."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from omnistat_lite.config.places import program_folders
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import UsageError

NAMES = ("victoria-metrics", "victoria-metrics-prod")  # Debian's, and the official release's


def find_binary(settings: Settings, environ: Mapping[str, str]) -> Path | None:
    """The program that `victoria_binary` names, else the first beside ours, on PATH or in the cache."""
    if settings.victoria_binary:
        named = Path(settings.victoria_binary)
        if not _is_program(named):
            problem = "is not an executable file" if os.path.exists(named) else "does not exist"
            raise UsageError(
                f"victoria_binary {named} {problem}; correct it, or remove the setting "
                "and run 'omnistat-lite doctor --install'"
            )
        return named
    # A relative entry of PATH would run whatever lies in the working folder.
    on_path = filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep))
    folders = [*program_folders(), *on_path, str(cache_folder(environ))]
    return next(filter(_is_program, (Path(folder, name) for folder in folders for name in NAMES)), None)


def cache_folder(environ: Mapping[str, str]) -> Path:
    cache = environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(cache):
        cache = os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".cache")
    return Path(cache, "omnistat-lite")


def _is_program(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.X_OK)
