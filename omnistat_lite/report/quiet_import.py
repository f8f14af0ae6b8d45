"""Imports of matplotlib that the user's settings for it cannot upset."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator


@contextlib.contextmanager
def quiet_import() -> Iterator[None]:
    """Every import of matplotlib stands in this block, since any of them may be the first."""
    backend = os.environ.pop("MPLBACKEND", None)  # one that is not installed fails the import
    log = logging.getLogger("matplotlib")
    level = log.level
    log.setLevel(logging.ERROR)  # it would remark on a stale matplotlibrc, its font cache or a read-only home
    try:
        yield
    finally:
        log.setLevel(level)
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
