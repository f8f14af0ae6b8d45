"""omnistat-lite: what a batch job did with its hardware. Every submodule is internal."""

from __future__ import annotations

import importlib

from omnistat_lite.marks import fom, phase

__all__ = ["OmnistatError", "fom", "open_job", "phase"]
__version__ = "0.1.0"

# An application that only marks its phases must not pay for the rest.
_LAZY = {"open_job": "api", "OmnistatError": "errors"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
