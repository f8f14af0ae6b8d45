"""What the library for NVIDIA's GPUs needs of a machine, and which CUPTI it brings into a program."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support.cuda import HEADERS, Cuda
from support.nvidia import Gpu
from support.tool import SUPPORT

from omnistat_lite.tracing.cupti import build_library, injection_variables

WHEEL = "lib/python3.9/site-packages/nvidia/cuda_cupti/lib"


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    "flags", [[], ["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong"]]
)
def test_the_library_offers_one_function_and_needs_only_glibc_2_17(tmp_path, flags):
    library = build_library(tmp_path, os.environ, flags)
    wanted = output("nm", "-D", "--undefined-only", library)
    assert output("nm", "-D", "--defined-only", library).split()[2::3] == ["InitializeInjection"]
    assert not any(f" {name}" in wanted for name in ("sigaction", "signal", "cupti"))
    versions = re.findall(r"Name: GLIBC_(\S+)", output("readelf", "--version-info", library))
    assert max(tuple(map(int, each.split("."))) for each in versions) <= (2, 17), wanted
    needed = set(re.findall(r"NEEDED.*\[(lib.*)\]", output("readelf", "--dynamic", library)))
    assert needed == {"libc.so.6", "libdl.so.2", "libpthread.so.0"}


@pytest.fixture
def cuda(tool):
    return Cuda(tool, [Gpu()], 12)


def put_cupti(folder, version):
    folder.mkdir(parents=True)
    name = f"libcupti.so.{13 if version > 1000 else 12}"
    flags = [f"-DVERSION={version}", f"-Wl,-soname,{name}", *(f"-I{each}" for each in HEADERS[12])]
    output("gcc", "-shared", "-fPIC", *flags, SUPPORT / "libcupti.c", "-o", folder / name)
    return folder


def empty_library(path, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    output("gcc", "-shared", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", *flags, "-o", path)
    return path


def version_at_a_later_import(cuda, own, variables, app=None, loaded=""):
    """A script starts the program, so `trace` does not know of its environment."""
    module = empty_library(own / "module.so", *own.glob("libcupti.so.*"), "-Wl,-rpath,$ORIGIN")
    usual, script = cuda.program("copies", f"import {module}", "copies", cupti="").split()
    environ = {**cuda.tool.environ, "PATH": "/usr/bin:/bin", **cuda.environ, **variables}
    environ |= injection_variables("nobody", ["sh"], environ)
    done = subprocess.run([app or usual, script, loaded], env=environ, capture_output=True, text=True)
    before, version, after = done.stdout.splitlines()
    assert (done.returncode, before, after) == (7, "1 of CUPTI", "1 of CUPTI"), done.stderr
    return int(version)


@pytest.mark.parametrize(("own", "other"), [(28, 22), (22, 28)])
@pytest.mark.parametrize("known_by", ["its path", "a loaded module"])
def test_the_programs_own_cupti_comes_before_the_machines(cuda, tmp_path, own, other, known_by):
    wheel = put_cupti(tmp_path / "venv" / WHEEL, own)
    variables = {"CUDA_HOME": str(put_cupti(tmp_path / "toolkit/lib64", other).parent)}
    if known_by == "its path":
        (tmp_path / "venv/bin").mkdir()
        (tmp_path / "venv/bin/python").symlink_to(cuda.folder / "app")
        program = {"app": tmp_path / "venv/bin/python"}
    else:
        program = {"loaded": empty_library(wheel.parents[2] / "numba/helper.so")}
    assert version_at_a_later_import(cuda, wheel, variables, **program) == own


@pytest.mark.parametrize("newest", ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME"])
def test_of_the_machines_copies_the_newest_is_loaded(cuda, tmp_path, newest):
    places = {
        "PATH": (f"conda/{WHEEL}", "conda/bin"),
        "PYTHONPATH": ("more/nvidia/cuda_cupti/lib", "more"),
        "LD_LIBRARY_PATH": ("module/lib", "module/lib"),
        "CUDA_HOME": ("toolkit/extras/CUPTI/lib64", "toolkit"),
    }
    own, old = put_cupti(tmp_path / places[newest][0], 28), put_cupti(tmp_path / "old", 22)
    for name in places.keys() - {newest}:
        shutil.copytree(old, tmp_path / places[name][0])
    (tmp_path / "conda/bin").mkdir()
    (tmp_path / "conda/bin/python3").symlink_to(sys.executable)
    variables = {name: str(tmp_path / value) for name, (_, value) in places.items()}
    assert version_at_a_later_import(cuda, own, variables) == 28


def test_the_cupti_of_the_programs_own_cuda_release_comes_before_a_later_one(cuda, tmp_path):
    wheel = put_cupti(tmp_path / WHEEL, 26)
    put_cupti(wheel.parents[1] / "cu13/lib", 130001)
    runtime = empty_library(wheel.parents[1] / "cuda_runtime/lib/libcudart.so.12")
    variables = {"DRIVER_VERSION": "13000", "LD_PRELOAD": str(runtime)}
    assert version_at_a_later_import(cuda, wheel, variables) == 26
