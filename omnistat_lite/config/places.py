"""Where this copy of the program is installed."""

from __future__ import annotations

import os
import sys


def program_folders() -> list[str]:
    """The running command's folder, then Python's. They differ after `pip install --user` or `--prefix`."""
    programs = [*sys.argv[:1], sys.executable or ""]
    return [os.path.dirname(os.path.abspath(program)) for program in programs if os.path.isfile(program)]


def site_defaults() -> str | None:
    prefixes = [os.path.dirname(folder) for folder in program_folders() if os.path.basename(folder) == "bin"]
    files = (os.path.join(prefix, "etc", "omnistat-lite.config") for prefix in [*prefixes, sys.prefix])
    return next(filter(os.path.exists, files), None)
