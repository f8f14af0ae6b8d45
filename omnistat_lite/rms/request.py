"""The allocation that a job should ask for, which each scheduler puts into its own flags."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Request:
    """A whole allocation, and what is new in it. An amount of 0 was not granted, or is not known."""

    nodes: int
    gpus: int = 0  # on each node, as are the next three
    cores: float = 0
    memory: float = 0  # GiB
    tasks: int = 1
    minutes: float = 0
    flags_used: Mapping[str, str] = field(default_factory=dict)  # by the last run, as in its `Component`
    changed: frozenset[str] = frozenset()  # the names of the amounts that differ from the last run's

    def changing(self, amounts: Mapping[str, float]) -> Request:
        """The same request with these amounts, each rounded up."""
        whole: dict[str, Any] = {what: math.ceil(round(amount, 6)) for what, amount in amounts.items()}
        return replace(self, changed=self.changed.union(whole), **whole)

    def fill_in(self, forms: Mapping[str, str]) -> list[str]:
        """The form of each amount that has changed, with that amount in place of `{}`."""
        return [form.format(getattr(self, what)) for what, form in forms.items() if what in self.changed]

    @property
    def clock(self) -> str:
        hours, minutes = divmod(math.ceil(self.minutes), 60)
        return f"{hours:02}:{minutes:02}:00"

    def in_words(self) -> str:
        """What has changed, in no scheduler's terms."""
        forms = {
            "nodes": "{} node" if self.nodes == 1 else "{} nodes",
            "gpus": "{} GPU a node" if self.gpus == 1 else "{} GPUs a node",
            "cores": "{} core a node" if self.cores == 1 else "{} cores a node",
            "memory": "{} GiB of memory a node",
            "minutes": "{} minutes",
        }
        return " and ".join(self.fill_in(forms))
