"""Puts off the import of standard modules that our resident processes seldom use.

Under a small memory limit we promise to need only 40 MiB. Without this, a node with GPUs needs 5 MiB more.
"""

from __future__ import annotations

import importlib
import sys
import types

# Other standard modules import these for their rarer functions.
_SELDOM_USED = ("ipaddress", "locale", "tempfile", "shutil", "traceback", "copy")


class _Deferred(types.ModuleType):
    """A stand-in that imports the real module when something of it is first used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)
        return getattr(importlib.import_module(self.__name__), name)


class _Inspect(_Deferred):
    """A stand-in for `inspect` that answers the two questions that `dataclasses` always asks."""

    def signature(self, of: type) -> str:
        return ""

    def get_annotations(self, of: type) -> object:
        return vars(of).get("__annotations__", {})


def defer_standard_modules(*others: str) -> None:
    for name in (*_SELDOM_USED, *others):
        sys.modules.setdefault(name, _Deferred(name))
    if "inspect" not in sys.modules:
        sys.modules["inspect"] = _Inspect("inspect")
        importlib.import_module("dataclasses")
        sys.modules.pop("inspect", None)  # all others get the real one
