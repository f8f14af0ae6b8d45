"""Which of a node's GPUs the job holds. The vendors' monitoring libraries show them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from omnistat_lite.sources.base import Context

T = TypeVar("T")

# Each group picks from what the one before it left. Within a group the first that is set counts.
_VARIABLES = {
    "amd": (("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")),
    "nvidia": (("CUDA_VISIBLE_DEVICES",),),
}


@dataclass(frozen=True)
class Candidate(Generic[T]):
    """A GPU, partition or slice that this process may open. One that a cgroup hides is no candidate."""

    card: str  # its index in the order of the vendor's runtime; a MIG slice is "gpu/slice"
    names: tuple[str, ...]  # every UUID and PCI address by which it, or the GPU it is part of, can be named
    handle: T
    package: str | None = None  # of AMD's partitions, which some drivers give one UUID and address


def how_allocated(vendor: str, context: Context) -> str:
    """What says that a GPU is the job's: the "allocation", the "environment", or nothing ("unknown")."""
    if not context.job:
        return ""
    if context.allocation.gpus:
        return "allocation"
    return "environment" if _lists(vendor, context) else "unknown"


def allocated_gpus(vendor: str, candidates: Sequence[Candidate[T]], context: Context) -> list[Candidate[T]]:
    """The job's GPUs.

    `candidates` come in the runtime's order. Those returned have their node-wide index as `card`.
    """
    granted, lists = context.allocation.gpus, _lists(vendor, context)
    if not context.job or not candidates:
        return list(candidates)
    if granted:
        chosen = _granted(candidates, granted, lists)
        if len(chosen) < len(granted):
            context.note(vendor, f"only {len(chosen)} of the {len(granted)} GPUs granted here can be seen")
        if context.job.visible_gpus:  # a named task has chosen some of them
            own = _picked_by(_lists(vendor, replace(context, environ=context.job.visible_gpus)), candidates)
            return [each for each in chosen if any(each.handle is other.handle for other in own)]
        return chosen
    if granted is not None and not lists:
        return []
    return _picked_by(lists, candidates)


def _picked_by(lists: list[list[str]], candidates: Sequence[Candidate[T]]) -> list[Candidate[T]]:
    chosen = list(candidates)
    for entries in lists:
        if entries == lists[0] and entries is not lists[0] and len(chosen) == len(entries):
            continue  # schedulers set every variable to the same list
        chosen = _pick(chosen, entries)
    return [candidate for candidate in candidates if candidate in chosen]


def _lists(vendor: str, context: Context) -> list[list[str]]:
    groups = (
        [context.environ[name] for name in group if name in context.environ] for group in _VARIABLES[vendor]
    )
    return [[entry.strip() for entry in values[0].split(",")] for values in groups if values]


def _granted(
    candidates: Sequence[Candidate[T]], granted: list[str], lists: list[list[str]]
) -> list[Candidate[T]]:
    # A UUID is the same in every numbering, and is how a scheduler names MIG slices.
    for entries in (granted, *lists):
        if not any(entry.isdigit() for entry in entries) and len(
            named := _pick(candidates, entries, entries is granted)
        ) >= len(granted):
            return named
    if not all(entry.isdigit() for entry in granted):
        return _pick(candidates, granted, whole=True)
    indices = sorted(granted, key=int)
    if len(candidates) == len(indices):  # a cgroup hides the others, and these were numbered from 0 again
        whole = all(candidate.card.isdigit() for candidate in candidates)
        return [replace(each, card=index) if whole else each for each, index in zip(candidates, indices)]
    if len(candidates) < len(indices):  # it hides some of the job's too
        return list(candidates)
    return [candidates[int(index)] for index in indices if int(index) < len(candidates)]


def _pick(candidates: Sequence[Candidate[T]], entries: list[str], whole: bool = False) -> list[Candidate[T]]:
    """The GPUs that a list names. As for the runtimes, an entry that is wrong or repeated ends the list.

    HIP takes a name that a package's partitions share for the first of them. A scheduler means the `whole`.
    """
    gpus = list(dict.fromkeys(candidate.card.partition("/")[0] for candidate in candidates))
    picked: list[Candidate[T]] = []
    for entry in entries:
        if entry.isdecimal():
            found = [each for each in candidates if [each.card.partition("/")[0]] == gpus[int(entry) :][:1]]
        else:
            found = [
                each
                for each in candidates
                if any(name.lower().startswith(entry.lower()) for name in each.names)
            ]
        if (
            not entry
            or len({each.package or each.card.partition("/")[0] for each in found}) != 1
            or found[0] in picked
        ):
            break
        picked += found[:1] if found[0].package and not whole else found
    return picked
