"""Derives operations and memory traffic from AMD's counters, by the formulas that docs/kernels.md cites."""

from __future__ import annotations

from collections.abc import Mapping

from omnistat_lite.analysis.summary import CounterRate
from omnistat_lite.journal.kernel_totals import KERNEL_NS

Writer = tuple[str, ...]  # one trace on one GPU

_LANES = 64
_VECTOR = {"ADD": _LANES, "MUL": _LANES, "TRANS": _LANES, "FMA": 2 * _LANES}


def _vector(precision: str) -> dict[str, int]:
    return {f"SQ_INSTS_VALU_{kind}_{precision}": weight for kind, weight in _VECTOR.items()}


def _matrix(precision: str) -> dict[str, int]:
    return {f"SQ_INSTS_VALU_MFMA_MOPS_{precision}": 512}


# name, unit, and what one of each counter is worth
_FORMULAS = [
    ("FP64 vector", "flop", _vector("F64")),
    ("FP64 matrix", "flop", _matrix("F64")),
    ("FP32 vector", "flop", _vector("F32")),
    ("FP32 matrix", "flop", _matrix("F32")),
    ("FP16 vector", "flop", _vector("F16")),
    ("FP16 matrix", "flop", _matrix("F16")),
    ("BF16 matrix", "flop", _matrix("BF16")),
    ("FP8 matrix", "flop", _matrix("F8")),
    ("Memory read", "bytes", {"FETCH_SIZE": 1024}),
    ("Memory written", "bytes", {"WRITE_SIZE": 1024}),
]


def writer_of(labels: Mapping[str, str]) -> Writer:
    return tuple(labels.get(key, "") for key in ("instance", "card", "trace", "clock"))


def counter_rates(writers: Mapping[Writer, Mapping[str, float]]) -> list[CounterRate]:
    """Returns each rate over the writers that have all its counters, since others counted other kernels."""
    rates = []
    for name, unit, weights in _FORMULAS:
        complete = {writer: found for writer, found in writers.items() if weights.keys() <= found.keys()}
        if complete:
            total = sum(found[key] * weight for found in complete.values() for key, weight in weights.items())
            times = [found.get(KERNEL_NS, 0) for found in complete.values()]
            seconds = sum(times) / 1e9 if all(times) else None
            rate = total / seconds if seconds else None
            gpus = {writer[:2] for writer in complete}
            known = all(card[:1].isdecimal() for _, card in gpus)
            rates.append(CounterRate(name, unit, total, seconds, rate, len(gpus) if known else None))
    return rates
