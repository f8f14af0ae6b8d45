"""Where samples lie in time. A node's series share their times, so each answer here is worked out once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
F = TypeVar("F", bound=Callable[..., Any])

_REMEMBERED = 24
_FEW_PIECES = 8
_LONG = 10_000  # samples; of such arrays only the last answer is kept


def once_per_array(function: F) -> F:
    """A cache like lru_cache for arrays that nobody changes. It tells them apart by identity."""
    answers: dict[tuple[object, ...], tuple[object, Any]] = {}

    @functools.wraps(function)
    def remembering(*arrays: Array, **numbers: float) -> Any:
        key = (*map(id, arrays), *numbers.values())
        # The arrays are kept with the answer, so that their ids cannot pass to others.
        if not (known := answers.get(key)):
            if len(answers) >= (_REMEMBERED if len(arrays[0]) < _LONG else 1):
                answers.clear()
            known = answers[key] = arrays, function(*arrays, **numbers)
        return known[1]

    return cast(F, remembering)


@once_per_array
def around(times: Array, *, gap_ms: float, interval_ms: int) -> tuple[Array, Array]:
    """Each sample's reach: half-way to its neighbours, or half an interval into a gap."""
    spacing = np.concatenate([[np.inf], times[1:] - times[:-1], [np.inf]])
    reach = np.where(spacing <= gap_ms, spacing, interval_ms) / 2
    return times - reach[:-1], times + reach[1:]


@once_per_array
def instants(times: Array) -> tuple[Array, Array]:
    """The times just before and after each sample, so that one on a span's edge is on neither side."""
    return times - 0.5, times + 0.5


@once_per_array
def before(times: Array, *, gap_ms: float, interval_ms: int) -> Array:
    """The start of the time that each sample sums up."""
    spacing = np.diff(times, prepend=-np.inf)
    return times - np.where(spacing <= gap_ms, spacing, interval_ms)


@once_per_array
def between(times: Array) -> tuple[Array, Array, Array]:
    """The starts, ends and seconds of the stretches from each sample to the next."""
    return times[:-1], times[1:], np.diff(times) / 1000


@once_per_array
def longest_ms(starts: Array, ends: Array) -> float:
    return float((ends - starts).max(initial=0))


class Overlap(NamedTuple):
    """How some stretches of time fall on a curve's pieces."""

    piece_seconds: Array
    pieces: Indices  # the piece at each stretch's start (first row) and end (second row)
    seconds_left: Array  # of that piece, from there on
    seconds: Array  # of each stretch, on any piece
    ranges: Indices  # for reduceat: each stretch's first piece and the one after its last
    empty: NDArray[np.bool_]
    members: Indices | None  # a column of each stretch's pieces, where they are too few for reduceat to pay


@once_per_array
def overlap(piece_starts: Array, piece_ends: Array, starts: Array, ends: Array) -> Overlap:
    piece_seconds = (piece_ends - piece_starts) / 1000
    edges = np.array([starts, ends])
    pieces = np.minimum(np.searchsorted(piece_ends, edges), len(piece_ends) - 1)
    left = np.clip((piece_ends[pieces] - edges) / 1000, 0, piece_seconds[pieces])
    passed = piece_seconds.cumsum()[pieces] - left
    first = np.searchsorted(piece_ends, starts, side="right")
    beyond = np.searchsorted(piece_starts, ends, side="left")
    empty = first >= beyond
    seconds = np.where(empty, 0, passed[1] - passed[0])
    most, members = max((beyond - first).max(initial=0), 1), None
    if most <= _FEW_PIECES:
        members = np.minimum(first + np.arange(most)[:, None], np.maximum(beyond - 1, 0))
    ranges = np.column_stack([first, beyond]).ravel()
    return Overlap(piece_seconds, pieces, left, seconds, ranges, empty, members)


@once_per_array
def seconds_inside(piece_starts: Array, piece_ends: Array, starts: Array, ends: Array) -> Array:
    """How much of each piece lies in spans that do not overlap."""
    edges, passed = np.column_stack([starts, ends]).ravel(), (ends - starts).cumsum()
    so_far = np.column_stack([passed - (ends - starts), passed]).ravel()
    return np.asarray((np.interp(piece_ends, edges, so_far) - np.interp(piece_starts, edges, so_far)) / 1000)


@once_per_array
def pieces_at(piece_starts: Array, piece_ends: Array, times: Array) -> tuple[Indices, Indices]:
    """The piece in which each time lies, and the places of the times that lie in none."""
    pieces = np.minimum(np.searchsorted(piece_ends, times), len(piece_ends) - 1)
    return pieces, np.flatnonzero((times < piece_starts[pieces]) | (times > piece_ends[pieces]))


class OwnPieces(NamedTuple):
    """A curve's pieces, cut to some spans."""

    starts: Array
    ends: Array
    spans: Indices
    pieces: Indices  # from which each was cut
    sources: Indices  # the nearest piece that was measured wholly inside the span
    shrunk_by: Array


@once_per_array
def own_pieces(*arrays: Array) -> OwnPieces:
    piece_starts, piece_ends, since, until, starts, ends, own_from, own_until = arrays
    first_own, beyond_own = np.searchsorted(since, own_from), np.searchsorted(until, own_until, "right")
    first, beyond = np.searchsorted(piece_ends, starts, "right"), np.searchsorted(piece_starts, ends)
    counts = np.where((first_own < beyond_own) & (starts < ends), np.maximum(beyond - first, 0), 0)
    spans = np.repeat(np.arange(len(starts)), counts)
    pieces = np.arange(len(spans)) + (first - counts.cumsum() + counts)[spans]
    sources = np.minimum(np.maximum(pieces, first_own[spans]), beyond_own[spans] - 1)
    cut_starts = np.maximum(piece_starts[pieces], starts[spans])
    cut_ends = np.minimum(piece_ends[pieces], ends[spans])
    shrunk_by = (piece_ends - piece_starts)[pieces] / np.maximum(cut_ends - cut_starts, 1e-6)
    return OwnPieces(cut_starts, cut_ends, spans, pieces, sources, shrunk_by)


@once_per_array
def within_one_span(times: Array, starts: Array, ends: Array) -> NDArray[np.bool_]:
    """For each sample but the first, whether it and the one before touch the same span."""
    return np.asarray(np.searchsorted(starts, times[1:]) - np.searchsorted(ends, times[:-1], "right") == 1)


def among(values: NDArray[Any], ordered: Sequence[float] | NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value is among the ordered ones. numpy's `isin` sorts both, and is ten times slower."""
    known = np.asarray(ordered)
    return np.asarray(known.searchsorted(values) < known.searchsorted(values, "right"))
