"""Stretches in which a node got nothing done: its start-up, its last moments, and stalls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from omnistat_lite.analysis.geometry import Indices
from omnistat_lite.analysis.readings import Mask, Readings, quantile
from omnistat_lite.analysis.summary import GpuUsage
from omnistat_lite.config.settings import Thresholds
from omnistat_lite.findings.life import IDLE_BYTES_PER_SECOND, QUIET_LINK, Stretch, gpus_work

BRIEF_SECONDS = 60  # no rest that is shorter than this is worth a user's time
FATAL_PAUSE_SECONDS = (
    600  # a job that is silent for so long and never completes has hung, however long it ran
)
HEAVY_WRITING = 10e6
NEARLY_ALL = 0.9  # of a pause; the scan that spans its start still finds the work before it
_AT_REST = 0.08  # of the level at which it works
_LEAST_SHARE = 0.05  # of the job: less is no matter, however long
_LEAST_CPU_SECONDS = 0.3  # less is a shell that starts `sleep`


@dataclass
class Pause:
    """One stretch in which a node got nothing done."""

    kind: str  # "start", "rest", or "hang" where the GPUs looked busy
    start: float  # seconds into the job
    end: float
    seconds: float  # that were sampled
    final: bool  # no work followed
    cores: float  # these are typical values
    io_rate: float
    write_rate: float
    busy: float
    watts: list[float]  # of each working GPU
    spun: list[bool]  # likewise
    is_write: bool = False  # the job waited for one rank's writing
    shared_seconds: float = 0  # in which the whole job paused
    reported: bool = False
    stalled: Stretch | None = None  # the part of it in which the job showed no life, if that is a stall


def is_long(seconds: float, hung: bool, job_seconds: float, limits: Thresholds) -> bool:
    """Whether a pause is too long for a checkpoint."""
    percent = 100 * seconds / job_seconds
    if percent >= limits.wait_percent and (hung or percent >= 50 or seconds >= BRIEF_SECONDS):
        return True
    return seconds >= 60 * limits.wait_minutes and percent >= 100 * _LEAST_SHARE


def stir_seconds(readings: Readings) -> float:
    """The time for which a program may stir a GPU by opening it, which is not yet work."""
    return max(float(readings.widths.max()) * 1.01, min(0.01 * readings.window.seconds, 10))


def spinning(readings: Readings, gpus: Sequence[GpuUsage], several_nodes: bool) -> Mask:
    """Whether each GPU spins in each row.

    A kernel that waits for a peer counts as busy, but draws little and moves nothing.
    """
    busy, watts = readings.of_gpus("busy"), readings.of_gpus("watts")
    suspect = (busy >= 90) & ~gpus_work(readings, gpus)
    if not suspect.any():
        return np.asarray(suspect)
    caps = np.array([gpu.power_cap_watts or np.nan for gpu in gpus])[:, None]
    working_watts = quantile(np.where(busy > 5, watts, np.nan), 0.98)
    channels = [readings.of_gpus("link"), readings.of_gpus("pcie")]
    if several_nodes:
        channels.append(np.broadcast_to(readings.of_node("network"), busy.shape))

    # Either its power and traffic have collapsed,
    in_use = [each for each in channels if quantile(each, 0.98) > QUIET_LINK]
    collapsed = suspect & (watts < (0.6 if in_use else 0.45) * working_watts)
    for traffic in in_use:
        collapsed &= ~(traffic > max(0.2 * quantile(np.where(collapsed, np.nan, traffic), 0.75), QUIET_LINK))
    # or its memory is known to rest, which needs no earlier work to compare with.
    at_rest = (readings.of_gpus("memory_bandwidth") >= 0) | (
        (readings.of_gpus("memory_busy") >= 0) & (watts < 0.3 * caps)
    )
    return np.asarray(collapsed | (suspect & (busy >= 98) & (watts < caps) & at_rest))


def gpu_pauses(readings: Readings, spins: Mask, limits: Thresholds) -> tuple[list[Pause], Mask]:
    """The pauses of GPUs that work at other times, and the rows that those take."""
    busy = readings.of_gpus("busy")
    # Utilisation is a glance, which can miss a burst that the mean SM activity holds.
    work = np.maximum(busy, np.nan_to_num(readings.of_gpus("sm"))) if readings.has("sm") else busy
    resting = work < max(_AT_REST * quantile(work[work >= 1], 0.9), 0.5)
    heard = (busy == busy).sum(axis=0)
    stopped = (resting | spins).sum(axis=0) >= 0.9 * heard
    return _pauses(readings, heard > 0, stopped, spins, stir_seconds(readings), limits)


def cpu_pauses(readings: Readings, limits: Thresholds) -> tuple[list[Pause], Mask]:
    cpu, io = readings.of_node("cpu"), readings.of_node("read") + readings.of_node("write")
    heard, nowhere = cpu == cpu, np.zeros(len(cpu), bool)
    if np.nan_to_num(cpu) @ readings.widths < _LEAST_CPU_SECONDS:
        return [], nowhere
    level = quantile(cpu[cpu >= 0.03], 0.9)
    silent = (cpu < min(max(_AT_REST * level, 0.03), 0.25)) & ~(io > IDLE_BYTES_PER_SECOND)
    silent[1:] &= ~(np.abs(np.diff(readings.of_node("memory"))) > IDLE_BYTES_PER_SECOND * readings.widths[1:])
    # A program imports and reads its input on one core, before its threads start.
    for attempt in np.unique(readings.attempts):
        rows = np.flatnonzero(heard & (readings.attempts == attempt))
        starting = rows[np.logical_and.accumulate(cpu[rows] < level / 2)]
        silent[starting] = readings.widths[starting].sum() <= BRIEF_SECONDS
    return _pauses(readings, heard, silent, np.zeros((0, len(cpu)), bool), 0, limits)


def _pauses(
    readings: Readings, heard: Mask, stopped: Mask, spins: Mask, stir: float, limits: Thresholds
) -> tuple[list[Pause], Mask]:
    """The pauses, and the rows that they take. A gap in the samples neither breaks one nor adds to it."""
    pauses, taken = [], np.zeros(len(heard), bool)
    for attempt in np.unique(readings.attempts[stopped & heard]):
        rows = np.flatnonzero(heard & (readings.attempts == attempt))
        for kind, own in _stretches(readings, rows, stopped, spins.sum(axis=0) > 0, stir, limits):
            pauses.append(_pause(readings, kind, own, spins, final=own[-1] == rows[-1]))
            taken[own] = True
    return pauses, taken


def _stretches(
    readings: Readings, rows: Indices, stopped: Mask, hung: Mask, stir: float, limits: Thresholds
) -> Iterator[tuple[str, Indices]]:
    """The kind and the rows of each pause of one attempt.

    Rests that come again and again are the job's way of working, and no pauses.
    """
    flags = np.concatenate([[False], stopped[rows], [False]])
    edges = np.flatnonzero(flags[1:] != flags[:-1])
    passed = np.concatenate([[0], readings.widths[rows].cumsum()])
    starts, ends = edges[::2], edges[1::2]
    lengths = passed[ends] - passed[starts]
    early = passed[starts] - (lengths.cumsum() - lengths) <= stir
    flicker = 100 * (passed[starts[1:]] - passed[ends[:-1]]) <= np.minimum(lengths[:-1], lengths[1:])
    apart = ~(early[1:] | flicker)
    starts, ends = (
        np.concatenate([[0 if early[0] else starts[0]], starts[1:][apart]]),
        ends[np.r_[apart, True]],
    )
    lengths = passed[ends] - passed[starts]
    usual = np.sort(lengths)[-3] if len(lengths) >= 3 else 0
    for index in np.flatnonzero((lengths > 2 * usual) | (lengths >= 60 * limits.wait_minutes)):
        own = rows[starts[index] : ends[index]]
        first, last = starts[index] == 0, ends[index] == len(rows)
        hangs = hung[own].any() and hung[own[hung[own].argmax() :]].mean() > 0.5
        if first and last:
            if hangs:  # it hung before its first work
                begun = hung[own].argmax()
                yield from [("start", own[:begun])] if begun else ()
                yield "hang", own[begun:]
        elif first:
            yield "start", own
        elif last or is_long(lengths[index], bool(hangs), readings.window.seconds, limits):
            yield "hang" if hung[own].mean() > 0.5 else "rest", own


def _pause(readings: Readings, kind: str, rows: Indices, spins: Mask, final: bool) -> Pause:
    during = np.zeros(len(readings.times), bool)
    during[rows] = True
    host = np.array([readings.of_node(key) for key in ("cpu", "read", "write")])
    cores, read, written = readings.mean(host, during).tolist()
    first, last = readings.window.elapsed(readings.times[rows[[0, -1]]]).tolist()
    return Pause(
        kind,
        max(first - float(readings.widths[rows[0]]) / 2, 0),
        last + float(readings.widths[rows[-1]]) / 2,
        float(readings.seconds(during)),
        bool(final),
        cores,
        read + written,
        written,
        quantile(readings.of_gpus("busy")[:, rows], 0.75),
        readings.mean(readings.of_gpus("watts"), during).tolist(),
        (spins[:, rows].mean(axis=1) > 0.5).tolist(),
    )
