from __future__ import annotations

import os
import sys

import click

from omnistat_lite.cli import options
from omnistat_lite.errors import printable, tell


@click.command()
@click.option("--install", is_flag=True, help="Fetch VictoriaMetrics into your cache, if it is not found.")
@options.data
@options.config
def doctor(install: bool, data: str | None, config: str | None) -> None:
    """Say what works on this machine, what does not, and the fix.

    \b
    Example, on a login node before the first job:
      omnistat-lite doctor --install
    """
    from omnistat_lite.launcher.checkup import Verdict, check_machine
    from omnistat_lite.store.binary import find_binary
    from omnistat_lite.store.install import install_binary

    settings = options.settings(config, data or ("." if install else None))
    if install and not find_binary(settings, os.environ):
        install_binary(os.environ, tell)
    failed = False
    for check in check_machine(settings, with_data_folder=not install):
        print(f"{check.verdict.value:5} {check.subject:16} {printable(check.finding)}", flush=True)
        failed |= check.verdict is Verdict.FAILED
    sys.exit(1 if failed else 0)
