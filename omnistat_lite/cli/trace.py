"""The command `trace`, which records one rank's GPU kernels."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from omnistat_lite import marks, metrics
from omnistat_lite.cli import completion, options
from omnistat_lite.errors import OmnistatError, UsageError, describe, tell, warn
from omnistat_lite.process import adopt_orphans, in_background, set_name, uptime, within
from omnistat_lite.signals import STOP_SIGNALS
from omnistat_lite.supervisor.application import Application

if TYPE_CHECKING:
    from omnistat_lite.collector.plan import Plan

_PATIENCE_SECONDS = 5.0
_IMPORT_SECONDS = 60.0  # and a second for each megabyte
_MAX_NOTES = 10


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--counters", metavar="A,B", help="AMD's counters to collect too. They serialise kernels.")
@click.option("--profile", metavar="NAME", help="The counters set in [omnistat.collectors.rocprofiler.NAME].")
@click.option(
    "--import",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run nothing, and add the CSV files that rocprofv3 left in DIR to a job.",
)
@options.data
@options.job
@options.config
@click.argument("command", nargs=-1, type=click.UNPROCESSED, shell_complete=completion.files)
def trace(
    command: tuple[str, ...],
    counters: str | None,
    profile: str | None,
    folder: Path | None,
    data: str | None,
    job_id: str | None,
    config: str | None,
) -> None:
    """Add one rank's GPU kernels to the job, on NVIDIA or AMD.

    Tracing slows a program, most of all one that launches many small kernels. The command keeps its
    input, output, signals and exit status. Where it cannot be traced, it runs untraced.

    \b
    Examples:
      omnistat-lite run -- srun omnistat-lite trace -- ./my_app
      omnistat-lite trace --import rocprof-output --job 1234
    """
    if bool(folder) == bool(command):
        raise click.UsageError("give either a command after -- or --import DIR")
    if sum(each is not None for each in (counters, profile, folder)) > 1:
        raise click.UsageError("give only one of --counters, --profile and --import")
    if folder:
        _import(folder, data, job_id, config)
        _be_counted()
    else:
        _wrap(command, counters, profile, config)


def _wrap(
    command: tuple[str, ...], counters: str | None, profile: str | None, config: str | None
) -> NoReturn:
    set_name("omnistat-run")
    application = Application()
    scratch = traced = None
    with options.sparing_the_job("the command runs untraced"):
        from omnistat_lite.store.scratch import temporary_folders
        from omnistat_lite.tracing.nodes import surrounding_job
        from omnistat_lite.tracing.rocprofv3 import find_profiler, profiled

        plan, node = surrounding_job()
        if not _is_amd(plan):
            _inject(application, command, plan, node, bool(counters or profile))
        profiler = find_profiler(plan.settings.rocm_path)
        if not within(_PATIENCE_SECONDS, lambda: os.access(plan.journal, os.W_OK)):
            raise OmnistatError(f"{node} cannot write to {plan.journal}. Use a shared data folder")
        chosen = _counters(counters, profile, config or plan.config_file)
        if shutil.which(command[0]):  # or the shell's own message and status are the ones to give
            parent = next(each for each in temporary_folders() if os.access(each, os.W_OK))
            scratch = Path(tempfile.mkdtemp(prefix="omnistat-trace-", dir=parent))
            traced = profiled(profiler, chosen, scratch / node, command)
            if chosen:
                warn("counters serialise kernels: the application runs slower, and its times are not typical")
    with contextlib.suppress(OSError, ImportError):
        adopt_orphans()
    application.run(traced or command)
    if scratch:
        set_name("omnistat-trace")  # first, since the collector identifies a process anew when it is renamed
        _be_counted()
        later = shlex.join(["--import", str(scratch), "--data", os.path.dirname(plan.journal)])
        with options.sparing_the_job(f"the trace is left on {node} for 'omnistat-lite trace {later}'"):
            if traced:
                _add_own(scratch, plan, node, application)
            shutil.rmtree(scratch, ignore_errors=True)
    _be_counted()
    application.exit_alike()


def _is_amd(plan: Plan) -> bool:
    from omnistat_lite.sources.base import Context
    from omnistat_lite.sources.gpu import VENDORS
    from omnistat_lite.tracing.rocprofv3 import find_profiler

    context = Context(plan.settings, environ=os.environ)
    if present := {vendor.name for vendor in VENDORS if vendor.suspected(context)}:
        return "nvidia" not in present
    with contextlib.suppress(OmnistatError):
        return bool(find_profiler(plan.settings.rocm_path))
    return False


def _inject(
    application: Application, command: tuple[str, ...], plan: Plan, node: str, with_counters: bool
) -> NoReturn:
    """Becomes the command, with our library loaded into it.

    The library talks to the collector itself, so nothing of ours need wait beside the command.
    """
    from omnistat_lite.tracing.cupti import injection_variables

    variables = injection_variables(
        f"{marks.SOCKET_PREFIX}{marks.job_key()}/{plan.collector_tag(node)}", command, os.environ
    )
    if with_counters:
        warn("--counters and --profile are for AMD's GPUs, so only kernels and copies are traced")
    application.environ.update({os.fsencode(name): os.fsencode(text) for name, text in variables.items()})
    application.become(command)


def _be_counted() -> None:
    """What the collector has not seen us use would pass to our parent, and so count as the job's.

    From here on, what we read and write is not the job's either.
    """
    marks.send("ours", "", 0, linger=0.5)


def _counters(counters: str | None, profile: str | None, config: str | None) -> list[str]:
    from omnistat_lite.config.profiles import are_counters, counter_sets

    if counters is not None:
        if not are_counters(names := counters.replace(",", " ").split()):
            raise UsageError("--counters takes names, like GRBM_COUNT,SQ_WAVES")
        return list(dict.fromkeys(names))
    if profile is None:
        return []
    sets = counter_sets(profile, config, os.environ)
    if len(sets) > 1 and not marks.rank():
        tell(f"rocprofv3 collects one set a process, so the ranks take the {len(sets)} of {profile} in turn")
    return sets[marks.rank() % len(sets)]


def _add_own(scratch: Path, plan: Plan, node: str, application: Application) -> None:
    """Adds this process's trace to the job's.

    It does so in a thread, so that a job that is told to end need not wait for a stalled file system.
    """
    from omnistat_lite.tracing.files import find_files
    from omnistat_lite.tracing.importer import Importer
    from omnistat_lite.tracing.nodes import Node

    files = find_files(scratch)
    if not files:
        warn("rocprofv3 left no trace: the command ran no kernel, or was killed before it could write one")
        return
    results: list[str | None] = []
    notes: list[str] = []
    # A collector that has only just started may not have written down its GPUs yet.
    cards_due = time.monotonic() + min(
        _PATIENCE_SECONDS + plan.sent_ms / 1000 - time.time(), _PATIENCE_SECONDS
    )

    def add() -> None:
        try:
            journal = Path(plan.journal)
            while not Node.read(journal, node).cards and time.monotonic() < cards_due:
                time.sleep(0.1)
            booted_ms = max(Node.read(journal, node).boots_ms, default=1000 * (time.time() - uptime()))
            importer = Importer(journal, plan.job, int(booted_ms + 1000 * uptime()), notes.append, node)
            for file in files:
                importer.add(file)
            results.append(None)
            importer.send(plan.settings)
        except Exception as error:
            results.append(describe(error))

    deadline = time.monotonic() + _IMPORT_SECONDS + sum(file.stat().st_size for file in files) / 1e6
    thread = in_background(add)
    while thread.is_alive() and time.monotonic() < deadline:
        thread.join(0.2)
        if application.take_signals(numbers=STOP_SIGNALS):
            deadline = min(deadline, time.monotonic() + _PATIENCE_SECONDS)
    if failure := results[0] if results else "there was no time to add it":
        raise OmnistatError(failure)
    _show([note.replace(f"{scratch}/", "") for note in notes])


def _import(folder: Path, data: str | None, job_id: str | None, config: str | None) -> None:
    from omnistat_lite.journal.tail import Tail
    from omnistat_lite.reading.choice import choose_job
    from omnistat_lite.tracing.files import COUNTERS, KERNELS, find_files
    from omnistat_lite.tracing.importer import Importer

    settings = options.settings(config, data)
    *earlier, recording = choose_job(settings, job_id, bool(data))
    job, journal = recording.job, recording.folder.journal
    files = find_files(folder)
    if not files:
        raise OmnistatError(
            f"{folder} holds no *{KERNELS} or *{COUNTERS}. Give rocprofv3 --kernel-trace --output-format csv."
        )
    if not os.access(journal, os.W_OK):
        raise OmnistatError(f"you may not write to {journal}. Import into a copy of the job's folder.")
    if earlier:
        tell(f"this goes to the last of job {job.id}'s recordings. For another, give its folder as --data")
    tail = Tail(journal)
    tail.catch_up()
    beats = (
        latest.time_ms
        for node in tail.nodes.values()
        for series, latest in node.items()
        if series.startswith(metrics.HEARTBEAT.name)
    )
    last_ms = max(beats, default=job.end_ms or job.start_ms)
    if not job.end_ms and job.supervisor_alive():
        last_ms = round(1000 * time.time())
    notes: list[str] = []
    importer = Importer(journal, job, last_ms, notes.append, others=[each.folder.journal for each in earlier])
    failed = 0
    for file in files:
        try:
            importer.add(file)
        except (OmnistatError, OSError) as error:
            notes.insert(failed, describe(error))
            failed += 1
    _show(notes)
    notes.clear()
    importer.send(settings)
    _show(notes)
    known = f"; it already had {importer.known_files} of the files" if importer.known_files else ""
    added = f"{importer.dispatches:,} dispatches and {importer.counter_values:,} counter values"
    tell(f"added {added} to job {job.id}{known}")
    if importer.dispatches or importer.counter_values:
        with contextlib.suppress(OSError):
            recording.folder.headline.unlink()  # its finding may have changed
    if failed:
        raise OmnistatError(f"{failed} of the {len(files)} files could not be added")


def _show(notes: list[str]) -> None:
    for note in notes[:_MAX_NOTES]:
        warn(note)
    if len(notes) > _MAX_NOTES:
        warn(f"and {len(notes) - _MAX_NOTES} more like these")
