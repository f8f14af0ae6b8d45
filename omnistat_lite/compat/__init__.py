"""Omnistat's commands, translated into ours. Each parses with argparse, whose prefixes job scripts use."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable

from omnistat_lite.errors import OmnistatError

COMMANDS = {
    "omnistat-usermode": "usermode",
    "omnistat-query": "query",
    "omnistat-annotate": "annotate",
    "omnistat-rms-env": "rms_env",
    "omnistat-monitor": "monitor",
}
_THEIR_WORDS = {
    "--config": "--configfile",
    "--data": "OMNISTAT_VICTORIA_DATADIR",
    "give --no-token": "set no_token = True in [omnistat.collectors]",
    "--phase": "--marker",
    "'omnistat-lite annotate'": "omnistat-annotate",
}


def in_their_words(message: str) -> str:
    """The message with Omnistat's names for our flags, since a fix must name what these commands take."""
    return re.sub(f"(?:{'|'.join(_THEIR_WORDS)})(?![\\w-])", lambda found: _THEIR_WORDS[found[0]], message)


def load_command(name: str, words: list[str]) -> Callable[[], None]:
    module = importlib.import_module(f"{__name__}.{COMMANDS[name]}")

    def command() -> None:
        try:
            module.main(words)
        except OmnistatError as error:  # Omnistat keeps status 2 for what argparse refuses
            raise OmnistatError(in_their_words(str(error))) from None

    return command
