"""Simulated GPUs beneath the real bindings. Their loads are known functions of Unix time."""

from __future__ import annotations

import functools
import importlib.util
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal
from uuid import uuid4

GIB = 2**30
FIRST_BUS = 0x10
FIRST_KFD_ID = 50000  # plus the bus, as in libamd_smi.c
LOADS = (
    "utilization",
    "memory_busy",
    "memory",
    "power",
    "temperature",
    "memory_temperature",
    "clock",
    "memory_clock",
)
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Load:
    """Repeats every `period` seconds from `origin`. A device rounds it to whole units, except in energy."""

    is_ramp: bool
    low: float
    high: float
    period: float
    duty: float
    origin: float

    def at(self, t: float) -> float:
        part = self._cycles(t) % 1
        return self.low + (self.high - self.low) * (part if self.is_ramp else part < self.duty)

    def integral(self, t0: float, t1: float) -> float:
        raised = self._raised_cycles(t1) - self._raised_cycles(t0)
        return self.low * (t1 - t0) + (self.high - self.low) * self.period * raised

    def mean(self, t0: float, t1: float) -> float:
        return self.integral(t0, t1) / (t1 - t0)

    def peak(self, t0: float, t1: float) -> float:
        if math.floor(self._cycles(t0)) != math.floor(self._cycles(t1)):
            return max(self.low, self.high)  # both ends of a cycle are within reach
        return max(self.at(t0), self.at(t1))

    def _cycles(self, t: float) -> float:
        return (t - self.origin) / self.period

    def _raised_cycles(self, t: float) -> float:
        whole, part = divmod(self._cycles(t), 1)
        return (whole + part**2) / 2 if self.is_ramp else whole * self.duty + min(part, self.duty)


def constant(value: float) -> Load:
    return square(value, value, period=1)


def square(low: float, high: float, period: float, duty: float = 0.5, origin: float = 0) -> Load:
    """`high` for the first `duty` of each period, then `low`."""
    return Load(False, low, high, period, duty, origin)


def ramp(low: float, high: float, period: float, origin: float = 0) -> Load:
    """Goes evenly from `low` to `high` in each period."""
    return Load(True, low, high, period, 0, origin)


@dataclass(frozen=True)
class Fault:
    """In force from `start` to `end` in Unix time, as long as the file `while_exists` does.

    "error", "no-value", "hang" and "segfault" strike the measuring calls. "lost" fails the identifying ones
    too, "no-edge" blanks one sensor, and "no-permission" on the first GPU keeps the library from starting.
    "stuck-energy" stops the energy counter, and "reset-energy" starts it again from 0.
    "rest" makes the utilisation of an AMD GPU 0.
    """

    kind: Literal[
        "error",
        "no-value",
        "hang",
        "segfault",
        "lost",
        "no-edge",
        "no-permission",
        "stuck-energy",
        "reset-energy",
        "rest",
    ]
    start: float = 0
    end: float = math.inf
    while_exists: Path = Path("/")


@dataclass(frozen=True)
class AmdTraits:
    """What only the AMD library simulates. With None, the GPU lacks that figure."""

    device_id: int | None = None  # PCI; None: that of an MI300X or an MI210, by generation
    secondary_die: bool = False  # reads 0 for power, energy and power cap
    partition: int | None = None  # its siblings stand beside it in the list, partition 0 first
    partitions: int = 1  # 2, 4 or 8; 6 on an MI300A
    power_cap_watts: int | None = 750
    compute_units: int | None = 304
    power_throttled: float = 0  # share of the time; "mi200" shows only whether it is above 0
    thermal_throttled: float = 0
    corrected_errors: int | None = 0  # None: ECC is off
    uncorrected_errors: int = 0
    errors_per_second: float = 0  # further corrected ones, since the driver was loaded
    pcie_bandwidth: int | None = None  # its unit is in doubt, so it must show nowhere
    pcie_lanes: int | None = 16  # in use, of 16
    pcie_replays: int = 0
    gfx_errors: int = 0  # those of the corrected ones that are in the graphics block, and not the memory
    deferred_errors: int = 0
    all_dies_in_one_row: bool = False  # as from table 1.9 on
    newer_table: bool = False  # than the library knows
    graphics_version: int = 0x942
    link_read_kib_per_second: float | None = None  # over all XGMI links
    link_written_kib_per_second: float | None = None
    video_percent: int | None = None
    process_pid: int | None = None  # the one process on this GPU
    process_bytes: int = GIB
    process_units: int | None = None  # the compute units that it occupies
    process_percent: float = 0  # of the graphics engine's time


@dataclass(frozen=True)
class Gpu:
    utilization: Load = field(default=constant(80))  # per cent
    memory_busy: Load = field(default=constant(30))  # per cent
    memory: Load = field(default=constant(16 * GIB))  # bytes
    power: Load = field(default=constant(400))  # watts
    temperature: Load = field(default=constant(60))  # Celsius
    memory_temperature: Load = field(default=constant(50))
    clock: Load = field(default=constant(1700))  # MHz
    memory_clock: Load = field(default=constant(1300))
    memory_total: int = 192 * GIB
    model: str = "Simulated MI300X"
    uuid: str = field(default_factory=lambda: str(uuid4()))
    generation: Literal["mi200", "mi300"] = "mi300"  # decides which fields and sensors are filled
    index: int | None = None  # HIP's; None: its place in the list, which is in PCI order
    unsupported: Sequence[str] = ()  # names of C functions
    faults: Sequence[Fault] = ()
    amd: AmdTraits = field(default=AmdTraits())

    def joules(self, t0: float, t1: float) -> float:
        return self.power.integral(t0, t1)


def mi250(package: Gpu, other_die: Gpu | None = None) -> list[Gpu]:
    """Both dies. The first reports `package.power` for the two of them."""
    return [
        replace(
            die,
            generation="mi200",
            model="Simulated MI250X",
            amd=replace(die.amd, device_id=0x7408, secondary_die=die is not package),
        )
        for die in (package, other_die or Gpu())
    ]


def partitioned(parts: Sequence[Gpu]) -> list[Gpu]:
    """One MI300. Each part has its own utilisation and memory; all else is that of the first."""
    return [
        replace(part, amd=replace(part.amd, partition=number, partitions=len(parts)))
        for number, part in enumerate(parts)
    ]


def hip_uuid(gpu: Gpu) -> str:
    return f"GPU-{gpu.uuid.replace('-', '')[:16]}"


def installed_amdsmi() -> Path:
    spec = importlib.util.find_spec("amdsmi")
    assert spec and spec.origin, "the tests need amdsmi: install the extra [test]"
    return Path(spec.origin).parent


def simulate_amd(
    folder: Path,
    gpus: Sequence[Gpu],
    *,
    by_host: Mapping[str, Sequence[Gpu]] | None = None,
    binding: Path | None = None,
) -> dict[str, str]:
    """Make `folder` a ROCm that anyone may read, and return the environment that selects it.

    A host in `by_host` ($SLURMD_NODENAME, else the short host name) has those GPUs instead of `gpus`.
    `binding` is the amdsmi package to build for and to copy in; by default, the installed one.
    """
    binding = binding or installed_amdsmi()
    library = folder / "lib/libamd_smi.so"
    library.parent.mkdir(parents=True)
    library.write_bytes(_amd_library(binding))
    shutil.copytree(binding, folder / "share/amd_smi/amdsmi")
    Path(f"{library}.gpus").write_text(_scenario(gpus))
    for host, its_gpus in (by_host or {}).items():
        Path(f"{library}.gpus.{host}").write_text(_scenario(its_gpus))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return {"ROCM_PATH": str(folder.absolute())}


@functools.cache
def _amd_library(binding: Path) -> bytes:
    with tempfile.TemporaryDirectory() as build:
        wrapper = binding.absolute() / "amdsmi_wrapper.py"
        subprocess.run([sys.executable, "-I", _HERE / "amdsmi_layout.py", wrapper, build], check=True)
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-Wl,-Bsymbolic", "-I."]
        sources = [_HERE / "libamd_smi.c", _HERE / "gpu_scenario.c", Path(build, "unsupported.c")]
        subprocess.run(["gcc", *flags, *sources, "-o", "library", "-lm", "-ldl"], cwd=build, check=True)
        return Path(build, "library").read_bytes()


def _scenario(gpus: Sequence[Gpu]) -> str:
    """One value a line, in the order in which gpu_scenario.c reads them."""
    driver_loaded = time.time() - 86400
    values: list[object] = [len(gpus)]
    for place, gpu in enumerate(gpus):
        values += [gpu.model, gpu.uuid, gpu.generation, f",{','.join(gpu.unsupported)},"]
        values += [place if gpu.index is None else gpu.index, FIRST_BUS + place]
        values += [gpu.memory_total, driver_loaded, len(gpu.faults)]
        for load in (getattr(gpu, name) for name in LOADS):
            values += [int(load.is_ramp), load.low, load.high, load.period, load.duty, load.origin]
        for fault in gpu.faults:
            values += [fault.kind, fault.start, fault.end, fault.while_exists.absolute()]
        traits = asdict(gpu.amd).items()
        values.append("," + "".join(f"{name}={float(value)}," for name, value in traits if value is not None))
    return "".join(f"{value}\n" for value in values)
