"""Moments at which all of a job's nodes do their background work.

Ranks that keep step all wait for whichever is interrupted. So the interruptions of a thousand nodes add up,
unless they come at the same time.
"""

from __future__ import annotations

import math
import random

from omnistat_lite.process import Clock


def shared_moment(clock: Clock, began: float, rest: float) -> float:
    """The end of a rest, at a moment that every node with a like rest may choose too.

    Times are in seconds after boot. The rest becomes about a fifth longer, and never a quarter shorter.
    Each slot of time has one moment, at a random place, or the moments could keep step with the program.
    """
    slot = 2.0 ** math.floor(math.log2(max(rest, 1e-3) / 2))
    offset = clock.offset_ms / 1000
    number = round((began + rest + offset) / slot)
    return (number + random.Random(number).random()) * slot - offset
