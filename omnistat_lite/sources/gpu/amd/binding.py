"""Load the amdsmi binding that belongs to a given library."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from omnistat_lite.errors import describe
from omnistat_lite.sources.base import Unavailable
from omnistat_lite.sources.gpu.amd.rocm import LIBRARY, OVERRIDE

_FIX = "set rocm_path to a complete ROCm, or install the amdsmi release that matches it"


class Mismatch(Unavailable):
    """The binding loaded, but lays its structures out differently from the library."""


class Binding(NamedTuple):
    """A loaded amdsmi, with the means to call it and to name its errors."""

    api: Any  # the documented functions
    raw: Any  # the C functions, structures and constants
    names: str  # the binding and the library, for messages

    def ask(self, function: str, *arguments: object) -> Any:
        """The answer to `amdsmi_get_<function>`; None if this release lacks it or the device refuses."""
        call = getattr(self.api, f"amdsmi_get_{function}", None)
        try:
            return call(*arguments) if call else None
        except (self.api.AmdSmiException, ValueError):  # ValueError: the binding could not parse a string
            return None

    def status_name(self, status: int) -> str:
        return str(self.raw.amdsmi_status_t__enumvalues.get(status, f"status {status}"))

    def unloadable(self, error: Exception) -> Unavailable:
        """The error for a binding whose library did not load.

        From ROCm 7.14 on, a binding is imported whatever became of its library, and fails when called.
        """
        return Unavailable(
            f"{self.names} cannot be loaded together ({' '.join(str(error).split())[:120]}); {_FIX}"
        )

    def mismatch(self, evidence: str) -> Mismatch:
        return Mismatch(f"{self.names} do not match ({evidence}); {_FIX}")


def load(library: Path | None) -> Binding:
    """Load amdsmi, which changes `os.environ` and `sys.path`.

    With no `library`, the dynamic linker has to find one.
    """
    # By default the library shares a lock with other programs, any of which could stall our reads.
    os.environ.setdefault("RSMI_MUTEX_THREAD_ONLY", "1")
    if library:
        root = library.parent.parent
        # Releases differ in which of the two they obey.
        os.environ["ROCM_PATH"] = os.environ["ROCM_HOME"] = str(root)
        if os.path.isfile(root / "share/amd_smi/amdsmi/__init__.py"):
            sys.path.insert(0, str(root / "share/amd_smi"))

    library_name = str(library or f"the system's {LIBRARY}")
    spec = importlib.util.find_spec("amdsmi")
    if spec is None or spec.origin is None:
        raise Unavailable(f"there is no amdsmi binding for {library_name}; {_FIX}")
    if library and not any(Path(spec.origin).parent.glob("libamd_smi_python.so*")):  # a wheel has its own
        os.environ[OVERRIDE] = str(library)
    names = f"the amdsmi binding in {Path(spec.origin).parent} and {library_name}"

    # A binding that cannot open the library prints the reason, and then raises a bare KeyError.
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            return Binding(
                importlib.import_module("amdsmi"), importlib.import_module("amdsmi.amdsmi_wrapper"), names
            )
    except Exception as error:
        cause = printed.getvalue().partition("\n")[0] or describe(error)
        raise Unavailable(f"{names} cannot be loaded together ({cause}); {_FIX}") from error
