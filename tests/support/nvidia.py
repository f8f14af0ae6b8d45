"""Simulated NVIDIA GPUs beneath the real binding. Their loads are known functions of Unix time."""

from __future__ import annotations

import functools
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from uuid import uuid4

from support.gpus import FIRST_BUS, GIB, Fault, Load, constant

RESERVED_BYTES = GIB // 2  # the driver's own, which the older memory call counts as used


@dataclass(frozen=True)
class Slice:
    sevenths: int = 3  # of the GPU's multiprocessors
    memory: Load = field(default=constant(4 * GIB))
    memory_total: int = 40 * GIB
    uuid: str = field(default_factory=lambda: f"MIG-{uuid4()}")
    hidden: bool = False  # as by a cgroup
    split: bool = False  # another compute instance shares its GPU instance
    busy_multiprocessors: Load = field(default=constant(25))  # per cent
    processes: Path | None = None


@dataclass(frozen=True)
class Gpu:
    """Faults: "error", "no-value", "hang" and "segfault" strike the measuring calls, and "lost" all calls.

    "no-permission" refuses the handle, "stuck-energy" stops the counter, "process-error" and
    "process-layout" spoil the list of processes, and "host-pids" renumbers their utilisation samples.
    On the first GPU, "no-driver" and "mismatch" keep the library from starting.
    """

    utilization: Load = field(default=constant(80))  # per cent
    memory_busy: Load = field(default=constant(30))
    memory: Load = field(default=constant(16 * GIB))  # bytes
    power: Load = field(default=constant(400))  # watts
    temperature: Load = field(default=constant(60))  # Celsius
    memory_temperature: Load = field(default=constant(50))
    clock: Load = field(default=constant(1700))  # MHz
    memory_clock: Load = field(default=constant(2600))
    power_cap: Load = field(default=constant(700))
    clock_events: Load = field(default=constant(0))  # NVML's bits
    decoder: Load = field(default=constant(12))  # per cent
    encoder: Load = field(default=constant(7))
    busy_multiprocessors: Load = field(default=constant(25))  # per cent; this and the next six are GPM's
    warps: Load | None = field(default=constant(15))  # None: that metric has an error status
    tensor: Load | None = field(default=constant(9))
    fp64: Load | None = field(default=constant(1))
    fp32: Load | None = field(default=constant(6))
    fp16: Load | None = field(default=constant(3))
    bandwidth: Load | None = field(default=constant(18))
    pcie_rx: Load = field(default=constant(3000))  # KiB a second
    pcie_tx: Load = field(default=constant(1000))
    pcie_lanes: Load = field(default=constant(16))  # in use, of 16
    pcie_replays: Load = field(default=constant(0))  # a second
    nvlink_rx: Load = field(default=constant(50000))
    nvlink_tx: Load = field(default=constant(20000))
    ecc_corrected: Load = field(default=constant(0))  # errors a second
    ecc_uncorrected: Load = field(default=constant(0))
    memory_total: int = 80 * GIB
    multiprocessors: int = 132
    hopper: bool = True  # else an A100, which has no GPM and half the cores in a multiprocessor
    model: str = "Simulated H100"
    uuid: str = field(default_factory=lambda: f"GPU-{uuid4()}")
    processes: Path | None = None  # a file of `Process` lines, read anew at every call
    graphics_processes: Path | None = None  # likewise
    mps_processes: Path | None = None
    device_file: Path | None = None  # the handle is refused if a cgroup forbids opening it
    accounting: bool = False
    slices: Sequence[Slice] = ()  # any turns MIG on
    unsupported: Sequence[str] = ()  # names of C functions
    faults: Sequence[Fault] = ()

    def joules(self, t0: float, t1: float) -> float:
        return self.power.integral(t0, t1)


@dataclass(frozen=True)
class Process:
    """As text, one line of a `processes` file. A workload may leave off all after the third figure."""

    pid: int
    memory: int = GIB  # -1: not available
    utilization: int = 50
    peak_memory: int = 2 * GIB  # this and the rest are its accounting record
    lifetime_utilization: int = 40
    started: float = field(default_factory=time.time)
    running: bool = True

    def __str__(self) -> str:
        return (
            f"{self.pid} {self.memory} {self.utilization} {self.peak_memory} "
            f"{self.lifetime_utilization} {self.started} {self.running:d}\n"
        )


def simulate_nvidia(
    folder: Path,
    gpus: Sequence[Gpu],
    *,
    by_host: Mapping[str, Sequence[Gpu]] | None = None,
    old_driver: bool = False,
    ledger: Path | None = None,
) -> dict[str, str]:
    """Put a library that anyone may read in `folder`, and return the environment that selects it.

    A host in `by_host` ($SLURMD_NODENAME, else the short host name) has those GPUs instead of `gpus`.
    An old driver lacks the newer symbols. Each call costs the CPU time that it took on a real driver,
    and is entered in `ledger`, for `driver_calls`.
    """
    library = folder / "libnvidia-ml.so.1"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o755)
    library.write_bytes(_library(old_driver))
    Path(f"{library}.gpus").write_text(_scenario(gpus) + (f"0 ledger {ledger}\n" if ledger else ""))
    for host, its_gpus in (by_host or {}).items():
        Path(f"{library}.gpus.{host}").write_text(_scenario(its_gpus))
    for path in folder.glob(f"{library.name}*"):
        path.chmod(0o644)
    return {"LD_LIBRARY_PATH": str(folder.absolute())}


def driver_calls(ledger: Path) -> list[tuple[float, str, float]]:
    """The Unix time, function and CPU milliseconds of each call."""
    rows = (line.split() for line in ledger.read_text().splitlines())
    return [(float(when), function, int(microseconds) / 1000) for when, _, function, microseconds in rows]


@functools.cache
def _library(old_driver: bool) -> bytes:
    with tempfile.TemporaryDirectory() as build:
        flags = [
            "-O2",
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
            "-Wl,-Bsymbolic",
            f"-DOLD_DRIVER={old_driver:d}",
        ]
        sources = [Path(__file__).with_name(name) for name in ("libnvidia-ml.c", "nvidia_scenario.c")]
        subprocess.run(["gcc", *flags, *sources, "-o", "library", "-lm", "-ldl"], cwd=build, check=True)
        return Path(build, "library").read_bytes()


def _scenario(gpus: Sequence[Gpu]) -> str:
    """Lines of device, key and value. Devices are numbered as nvidia_scenario.h says."""
    lines = [f"0 count {len(gpus)}", f"0 loaded {time.time() - 86400}", f"0 reserved {RESERVED_BYTES}"]
    for index, gpu in enumerate(gpus):
        device = 100 * (index + 1)
        lines += [
            *_facts(device, gpu),
            f"{device} bus {FIRST_BUS + index}",
            f"{device} mig {len(gpu.slices)}",
        ]
        lines += [f"{device} {function} unsupported" for function in gpu.unsupported]
        lines += [f"{device} {f.kind} {f.start} {f.end} {f.while_exists.absolute()}" for f in gpu.faults]
        for place, its_slice in enumerate(gpu.slices):
            lines += _facts(device + place + 1, its_slice)
    return "".join(f"{line}\n" for line in lines)


def _facts(device: int, owner: Gpu | Slice) -> Iterator[str]:
    for key in (each.name for each in fields(owner)):
        value = getattr(owner, key)
        if isinstance(value, Load):
            shape = f"{value.is_ramp:d} {value.low} {value.high} {value.period} {value.duty} {value.origin}"
            yield f"{device} {key} {shape}"
        elif isinstance(value, int):
            yield f"{device} {key} {value:d}"
        elif isinstance(value, (str, Path)):
            yield f"{device} {key} {value}"
