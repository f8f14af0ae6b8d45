"""What a shell offers for a value. Click's own scripts ask for it, and complete commands and flags."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from omnistat_lite.config.load import load_settings
from omnistat_lite.config.mistakes import Tolerance
from omnistat_lite.errors import OmnistatError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


# Not click.Path, whose check would refuse a job over a slip that costs it only a warning.
def files(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return click.Path().shell_complete(ctx, param, typed)


def folders(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    return click.Path(file_okay=False).shell_complete(ctx, param, typed)


def job_ids(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """The names of the jobs' folders, which serve as ids and need no file to be read."""
    from omnistat_lite.job.folder import list_folders

    # The shell has expanded nothing yet.
    config, data = (
        os.path.expanduser(os.path.expandvars(text)) if isinstance(text, str) else None
        for text in map(ctx.params.get, ("config", "data"))
    )
    try:
        settings = load_settings(
            config, os.environ, data=data, warn=lambda warning: None, tolerance=Tolerance.IF_DATA_FOLDER_KNOWN
        )
        found = list_folders(Path(settings.victoria_datadir), f"{glob.escape(typed)}*")
    except (OmnistatError, OSError, ValueError, NotImplementedError):  # the last is glob's, for "/"
        return []
    # Bash puts a name on the command line unquoted.
    names = [each.path.name for each in reversed(found) if re.fullmatch(r"[\w.-]+", each.path.name)]
    return [name for name in names if name.startswith(typed)]


def job_ids_or_folders(
    ctx: click.Context, param: click.Parameter, typed: str
) -> list[str] | list[CompletionItem]:
    return job_ids(ctx, param, typed) or folders(ctx, param, typed)
