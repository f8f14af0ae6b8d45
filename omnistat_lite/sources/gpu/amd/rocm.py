"""Find ROCm and AMD's driver by looking at files, without loading anything."""

from __future__ import annotations

import glob
import os
import re
from pathlib import Path

from omnistat_lite.sources.base import Context
from omnistat_lite.sources.gpu.amd import driver

LIBRARY = "libamd_smi.so"
OVERRIDE = "AMDSMI_LIB_OVERRIDE"  # the one variable that bindings obey from ROCm 7.14 on
STANDARD_PARENT = Path("/opt")


def suspected(context: Context) -> bool:
    return context.settings.enable_amd_smi and bool(
        context.settings.rocm_path or has_driver(context) or named_library(context) or standard_library()
    )


def has_driver(context: Context) -> bool:
    compute = os.path.exists(context.dev / "kfd") or os.path.exists(context.sys / "class/kfd/kfd")
    return compute or bool(driver.cards(context.sys))


def named_library(context: Context) -> Path | None:
    """The library that the user's settings or environment point to."""
    if context.settings.rocm_path:
        return _first_library([Path(context.settings.rocm_path, "lib")])
    if os.path.isfile(chosen := context.environ.get(OVERRIDE, "")):
        return Path(chosen).absolute()
    roots = [context.environ.get(name) for name in ("ROCM_PATH", "ROCM_HOME")]
    searched = context.environ.get("LD_LIBRARY_PATH", "").split(":")
    return _first_library(
        [Path(root, "lib") for root in roots if root] + [Path(folder) for folder in searched if folder]
    )


def standard_library() -> Path | None:
    """The library of /opt/rocm, or else of the newest /opt/rocm-VERSION."""
    releases = sorted(STANDARD_PARENT.glob("rocm-*"), key=_release_number, reverse=True)
    return _first_library([root / "lib" for root in (STANDARD_PARENT / "rocm", *releases)])


def _release_number(root: Path) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", root.name)]


def _first_library(folders: list[Path]) -> Path | None:
    """The first library in these folders. Some installations have only the name with a version."""
    # Unlike pathlib, these do not raise at a folder that we may not enter.
    patterns = (os.path.join(glob.escape(str(folder.absolute())), f"{LIBRARY}*") for folder in folders)
    return next((Path(each) for p in patterns for each in sorted(glob.glob(p)) if os.path.isfile(each)), None)
