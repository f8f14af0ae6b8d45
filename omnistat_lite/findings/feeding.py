"""Why a node's GPUs dip: what its cores and its files did at those times."""

from __future__ import annotations

import numpy as np

from omnistat_lite.analysis.readings import Mask, Readings, Values, quantile
from omnistat_lite.analysis.summary import ProcessUsage
from omnistat_lite.findings.evidence import Cause, Starvation

DIP_PERCENT = 70
_NOTHING_PERCENT = 10
_DEEP = 0.4  # of the level at which the GPUs work
_SATURATED = 0.9  # of the physical cores
_ONE_CORE = 0.7  # a process that is never held up uses at least this
_FULL_KERNELS, _SMALL_KERNELS = 0.5, 0.3  # SM activity over utilisation
# No file system tells its limit. I/O is taken to be at it when heavy, and either rising in the dips or huge.
_SOME_READING, _HEAVY, _HUGE = 0.2e6, 50e6, 500e6  # bytes a second


def deep_dips(readings: Readings) -> Mask:
    """The rows in which the node's GPUs together did far less than they do at other times."""
    busy = _node_mean(readings.of_gpus("busy"))
    level = quantile(busy, 0.9)
    return (busy < _DEEP * level) & (level >= 50)


def _flips(gpus: Values) -> Mask:
    """The rows in which a GPU does next to nothing that at other times works at full speed."""
    levels = np.array([quantile(own[own >= 1], 0.5) for own in gpus])[:, None]
    return np.asarray(((gpus < _NOTHING_PERCENT) & (levels >= DIP_PERCENT)).any(axis=0))


def starvation(
    readings: Readings, deep: Mask, cores: float, processes: list[ProcessUsage]
) -> tuple[Starvation | None, Mask]:
    """Finds the main cause of the dips, and the rows that have any cause."""
    gpus = readings.of_gpus("busy")
    busy, cpu = _node_mean(gpus), readings.of_node("cpu")
    dips = (gpus < DIP_PERCENT).any(axis=0)
    read, written = (
        readings.of_node(f"storage_{key}" if readings.has(f"storage_{key}") else key)
        for key in ("read", "write")
    )
    io, any_read = read + written, readings.of_node("read")
    otherwise = quantile(io[~dips], 0.5)
    heavy = io >= max(_HEAVY, 0.5 * quantile(io, 0.9), _HUGE if np.isnan(otherwise) else 1.5 * otherwise)

    mean_busy = float(readings.mean(busy))
    fullness = float(readings.mean(_node_mean(readings.of_gpus("sm")))) / max(mean_busy, 1e-9)
    seconds = readings.widths.sum()
    busy_helpers = any(p.max_gpu_memory_bytes for p in processes) and any(
        not p.max_gpu_memory_bytes and (p.cpu_seconds or 0) >= _ONE_CORE * seconds for p in processes
    )
    # A host that is busy launching small kernels holds nothing back.
    flips = _flips(gpus)
    fed_slowly = deep | flips | (mean_busy < DIP_PERCENT and (fullness >= _FULL_KERNELS or busy_helpers))
    waiting = (
        (gpus < DIP_PERCENT).sum(axis=0) if sum(bool(p.max_gpu_memory_bytes) for p in processes) > 1 else 1
    )
    causes = {
        Cause.WRITING: heavy & (written > 2 * read),
        Cause.SATURATED: (cpu >= _SATURATED * cores) & (not fullness < _SMALL_KERNELS),
        Cause.HEAVY_IO: heavy,
        Cause.SLOW_STORAGE: (cpu < _ONE_CORE) & bool(readings.mean(any_read) >= _SOME_READING),
        Cause.FEW_LOADERS: fed_slowly & (cpu >= _ONE_CORE * np.maximum(waiting, 1)),
        Cause.UNKNOWN: flips,
    }
    lost, explained = np.nan_to_num(1 - busy / 100) * readings.widths, np.zeros(len(busy), bool)
    weights = {}
    for name, rows in causes.items():
        weights[name] = lost @ (rows & dips & ~explained)
        explained |= rows & dips
    if not explained.any():
        return None, explained
    cause = max(weights, key=weights.__getitem__)
    host = np.array(
        [cpu, readings.of_node("runnable"), any_read if cause == Cause.SLOW_STORAGE else read, written]
    )
    return Starvation(cause, *readings.mean(host, causes[cause] & dips).tolist()), explained


def _node_mean(values: Values) -> Values:
    known = values == values
    return np.asarray(
        np.where(known, values, 0).sum(axis=0) / np.where(known.any(axis=0), known.sum(axis=0), np.nan)
    )
