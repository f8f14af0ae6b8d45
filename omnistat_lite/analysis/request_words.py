"""Advice in the words of a scheduler. It lies outside `findings`, which loads numpy."""

from __future__ import annotations

from omnistat_lite import rms
from omnistat_lite.rms.request import Request


def binding_words(scheduler: str) -> str:
    return rms.recorded_as(scheduler).binding_words()


def exclusion_words(scheduler: str, node: str) -> str:
    return rms.recorded_as(scheduler).exclusion_words(node)


def request_words(scheduler: str, what: str, amount: float, nodes: int, tasks: int | None = None) -> str:
    return rms.recorded_as(scheduler).request_words(Request(nodes, tasks=tasks or 1).changing({what: amount}))
