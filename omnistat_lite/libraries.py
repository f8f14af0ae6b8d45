"""What the name of a library or function tells of the code in it."""

from __future__ import annotations

import functools
import os
import re

MPI_LIBRARY = re.compile(r"lib(mpi|mpich|mpichfort|mpichcxx|mpifort|mpicxx|mpiwrapper)[._-]")
# What MPI works through. Other programs use some of these too.
TRANSPORT = re.compile(
    r"h?mca_|.*-fi\.so|lib(open-pal|open-rte|mca_|pmix|pmi2?\.|pals\.|ucp|uct|ucs|ucm|ucc|hcoll|sharp_coll"
    r"|fabric|psm|cxi|ibverbs|mlx5|efa|xpmem|event)"
)
GPU_LIBRARY = re.compile(r"lib(cuda|cudart|nccl|rccl|amdhip64|hsa-runtime64|hsakmt|ze_intel_gpu)[.-]")
FILE_LIBRARY = re.compile(r"lib(hdf5|p?netcdf|adios2|cfitsio)")
FORTRAN_LIBRARY = re.compile(r"libgfortran[.-]")
COUNTER_LIBRARY = re.compile(r"lib(papi|likwid|pfm)")
THREAD_LIBRARY = re.compile(r"lib(gomp|omp|iomp5|nvomp|craymp)[.-]")
TORCH_LIBRARY = re.compile(r"libtorch_cpu\.")
INTERPRETER = re.compile(r"(lib)?python[0-9]")
LIBDW = "libdw"  # the source that names compiled code
KERNEL = "[kernel]"
SYSTEM_LIBRARY = re.compile(r"lib(c|pthread|rt)[.-]|ld-|\[(vdso|kernel)\]")
_LANGUAGE_LIBRARY = re.compile(
    r"lib(m|mvec|stdc\+\+|c\+\+|gcc_s|gfortran|quadmath|ifcore\w*|imf|svml|flang)[.-]"
)
_RUNTIMES = (
    FILE_LIBRARY,
    MPI_LIBRARY,
    TRANSPORT,
    GPU_LIBRARY,
    THREAD_LIBRARY,
    SYSTEM_LIBRARY,
    _LANGUAGE_LIBRARY,
)

# The bindings for C and Fortran, and where they go on to in Open MPI
_MPI_CALL = re.compile(r"(?:P?MPI|p?mpi|ompi_mpi)_([A-Za-z]\w*?)(?:_f08(?:ts)?|_f)?_*")
# The C library's streams, Fortran's READ and WRITE, and HDF5 and NetCDF where they are linked in
_FILE_FUNCTION = re.compile(
    r"_*(IO_|isoc\d\d_)?(f?printf(_chk)?|f?scanf|fputs|fgets|fread|fwrite|getline|getdelim)"
    r"|_gfortran_(st|transfer)_\w+|for_(read|write)_(seq|dir)\w*|_FortranAio\w+|H5[ADF](read|write)|nc_(get|put)_var\w*"
)
_TORCH_COLLECTIVE = re.compile(r"_ZNK?4(c10d|gloo)")
TORCH_DISTRIBUTED = "torch.distributed"


@functools.lru_cache(1024)
def is_runtime(path: str) -> bool:
    """Tells whether a library is one that all programs lean on, so that its time is its caller's."""
    return any(kind.match(os.path.basename(path)) for kind in _RUNTIMES)


@functools.lru_cache(1024)
def handles_files(function: str, library: str) -> bool:
    """Tells whether all the time in a function is I/O, such as that of formatting or compressing."""
    return bool(FILE_LIBRARY.match(os.path.basename(library)) or _FILE_FUNCTION.fullmatch(function))


def mpi_call(function: str, library: str) -> str | None:
    """Returns the standard's name for a function of MPI. In the program itself, only C's names count."""
    if _TORCH_COLLECTIVE.match(function):
        return TORCH_DISTRIBUTED
    found = _MPI_CALL.fullmatch(function)
    if found and ("MPI_" in function or MPI_LIBRARY.match(os.path.basename(library))):
        return f"MPI_{found[1].capitalize()}"
    return None
