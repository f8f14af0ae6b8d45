"""Tells which of a writer's profile blocks are lost, from the blocks that are left."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Loss(NamedTuple):
    """A stretch whose blocks are lost. None is the recording's start or end."""

    since_ms: int | None
    until_ms: int | None


@dataclass
class Chain:
    """What is left of one writer's blocks, in its own file and wherever they were forwarded to."""

    # For each block's stamp, that of the block before it: 0 for the first, and None in an older folder
    follows: dict[int, int | None] = field(default_factory=dict)
    continued: set[int] = field(default_factory=set)  # full blocks, whose time the next one covers too
    damage: set[Loss] = field(default_factory=set)  # the blocks on either side of bytes that are none
    # From the writer's last checkpoint
    began_ms: int | None = None
    written_ms: int = 0

    def losses(self) -> Iterator[Loss]:
        """The stretches whose blocks are lost.

        Damage alone is no loss, since a block that the folder refused has gone another way.
        """
        previous, settled = 0, self.began_ms
        for stamp, before in sorted(self.follows.items()):
            if before is None and Loss(previous or None, stamp) in self.damage:
                yield Loss(settled, stamp)
            elif before and before != previous:
                yield Loss(settled, before)
            previous, settled = stamp, settled if stamp in self.continued else stamp
        if Loss(previous or None, None) in self.damage:
            yield Loss(settled, None)
        elif self.written_ms > previous:
            yield Loss(settled, self.written_ms)

    def shortfall(self, whole: Loss) -> list[Loss]:
        """Where blocks may be lost that `losses` does not show, given that some are known to be."""
        if any(self.losses()):
            return []
        if None in self.follows.values():  # in an older folder they may be anywhere
            return [whole]
        return [Loss(max(self.follows.keys() - self.continued, default=whole.since_ms), whole.until_ms)]
