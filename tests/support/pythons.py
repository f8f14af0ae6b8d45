"""The Pythons at hand. As a command, `pythons.py 3.9` exits with 0 if that one is among them."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path


def find_pythons() -> dict[tuple[int, int], Path]:
    """By version, those on PATH or in pyenv that can make a virtual environment."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/3*/bin"))]
    found = {sys.version_info[:2]: Path(sys.executable)}
    for folder in folders:
        # pyenv's shims exist for every version, but run only the chosen one.
        if folder.name == "shims" or not os.access(folder, os.R_OK | os.X_OK):
            continue
        for program in folder.glob("python3.*"):
            match = re.fullmatch(r"python3\.(\d+)", program.name)
            if match and (version := (3, int(match[1]))) >= (3, 9) and version not in found:
                check = [str(program), "-I", "-c", "import ensurepip"]
                if os.access(program, os.X_OK) and subprocess.run(check, capture_output=True).returncode == 0:
                    found[version] = program
    return found


if __name__ == "__main__":
    sys.exit(tuple(map(int, sys.argv[1].split("."))) not in find_pythons())
