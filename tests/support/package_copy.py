"""A copy of the package, for tests that edit its code."""

import shutil
import subprocess
import sys
import sysconfig

from support.tool import CHECKOUT


def use_a_copy(tool):
    """Have `tool` run a new copy. Returns the folder that holds the copy's `omnistat_lite`."""
    venv = tool.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(CHECKOUT / "omnistat_lite", packages / "omnistat_lite")
    for program in (*CHECKOUT.glob("scripts/omnistat-lite*"), tool.program.with_name("victoria-metrics")):
        shutil.copy(program, venv / "bin")
    tool.program = venv / "bin/omnistat-lite"
    return packages
