"""Tries each part that a job would need, on this machine."""

from __future__ import annotations

import enum
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from omnistat_lite import __version__, metrics, rms
from omnistat_lite.collector.core import Collector
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.job.tasks import Tasks
from omnistat_lite.libraries import LIBDW
from omnistat_lite.process import within
from omnistat_lite.profiling import access
from omnistat_lite.profiling.naming import LACKING, NO_LIBDW, has_libdw
from omnistat_lite.sources.base import Context
from omnistat_lite.store.binary import cache_folder, find_binary
from omnistat_lite.store.scratch import make_scratch
from omnistat_lite.store.server import Server
from omnistat_lite.tracing.cupti import build_library, find_library

_GET_LIBDW = (
    "To get it without root, load your site's elfutils module, or run 'conda create -p ~/elfutils -c"
    " conda-forge elfutils' and set 'libdw = ~/elfutils/lib/libdw.so.1' under [omnistat.usermode]."
)


class Verdict(enum.Enum):
    """How one check came out."""

    OK = "ok"
    NOTE = "note"  # a job works, with less in its report
    FAILED = "FAIL"


class Check(NamedTuple):
    """One line of `doctor`'s answer."""

    verdict: Verdict
    subject: str
    finding: str


def check_machine(settings: Settings, installing: bool) -> Iterator[Check]:
    yield Check(
        Verdict.OK, "omnistat-lite", f"{__version__} on Python {platform.python_version()} ({sys.executable})"
    )
    yield _try("VictoriaMetrics", lambda: _victoria(settings))
    if not installing:
        yield _try("data folder", lambda: within(5, lambda: _data_folder(Path(settings.victoria_datadir))))
    yield _try("scheduler", _scheduler)
    yield from _sources(settings)
    if settings.stacks != "off":
        yield from _stacks(settings)
    yield _tracing(installing)


def _tracing(installing: bool) -> Check:
    subject, library = "NVIDIA kernels", find_library(os.environ)
    try:
        library = library or (build_library(cache_folder(os.environ), os.environ) if installing else None)
    except (OmnistatError, OSError) as error:
        return Check(Verdict.NOTE, subject, f"the library for 'trace' cannot be built: {describe(error)}")
    if not library:
        return Check(
            Verdict.NOTE, subject, "'trace' needs a library, which 'omnistat-lite doctor --install' builds"
        )
    return Check(Verdict.OK, subject, f"'trace' will load {library}")


def _stacks(settings: Settings) -> Iterator[Check]:
    if reason := access.why_no_python():
        yield Check(Verdict.NOTE, "Python stacks", f"{reason}, so reports will name no lines of Python")
    else:
        yield Check(Verdict.OK, "Python stacks", "py-spy may read your processes")
    if reason := access.why_no_native():
        yield Check(Verdict.NOTE, "native stacks", f"{reason}, so reports will not tell MPI from computing")
    else:
        counters = "with" if access.has_counters() else "without"
        yield Check(Verdict.OK, "native stacks", f"functions can be sampled, {counters} hardware counters")
    if has_libdw(settings.libdw, os.environ):
        yield Check(Verdict.OK, LIBDW, "compiled code gets its functions, callers and lines")
    else:
        missing = f"{settings.libdw} cannot be loaded as libdw" if settings.libdw else NO_LIBDW
        yield Check(Verdict.NOTE, LIBDW, f"{missing}, {LACKING}. {_GET_LIBDW}")


def _try(subject: str, check: Callable[[], str]) -> Check:
    try:
        return Check(Verdict.OK, subject, check())
    except (OmnistatError, OSError) as error:
        return Check(Verdict.FAILED, subject, describe(error))


def _victoria(settings: Settings) -> str:
    binary = find_binary(settings, os.environ)
    if not binary:
        raise OmnistatError("not found. Run 'omnistat-lite doctor --install' where there is a network.")
    scratch = make_scratch()
    try:
        with open(os.devnull, "wb") as log:
            Server(binary, scratch / "storage", log).kill()
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Name a working one with victoria_binary.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return f"{binary} starts and answers, working in {scratch.parent}"


def _data_folder(data: Path) -> str:
    nearest = next(folder for folder in (data, *data.parents) if os.path.exists(folder))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"probe")
    except OSError as error:
        raise OmnistatError(
            f"cannot write in {nearest} ({error.strerror}). Name another with --data."
        ) from None
    return f"{data} can be written"


def _scheduler() -> str:
    scheduler = rms.detect(os.environ)
    if not scheduler.job_id():
        return "not inside a job, so 'run' and 'start' would monitor this machine alone"
    job = scheduler.describe()
    return " ".join([f"{scheduler.name}, job {job.id}, on {len(job.nodes)} node(s).", *job.notes])


def _sources(settings: Settings) -> Iterator[Check]:
    job = rms.named("local", os.environ).describe()
    context = Context(settings, next(iter(job.nodes)), job, dict(os.environ), tasks=Tasks(job, os.getppid()))
    collector = Collector(context, 1.0)
    collector.prepare()
    collector.run(collector.stop, lambda: 0)
    collector.close()
    working = sorted(name for name, (*_, row) in collector.recorder.rows.items() if row)
    latest = [metrics.split_series(series) for series in collector.recorder.latest()]
    yield Check(
        Verdict.OK, "sources", ", ".join(name for name in working if ":" not in name and name != "clock")
    )
    gpus = [
        f"{vendor} GPU {labels['card']}: {labels.get('type', 'model unknown')}"
        for vendor, names in metrics.GPU.items()
        for name, labels in latest
        if name == names.info.name
    ]
    for gpu in gpus:
        yield Check(Verdict.OK, "GPU", gpu)
    if not gpus:
        yield Check(
            Verdict.NOTE,
            "GPU",
            "none can be read here. On a login node that is usual: ask again inside a job.",
        )
    for source, reason in collector.recorder.reasons():
        yield Check(Verdict.NOTE, source, reason)
