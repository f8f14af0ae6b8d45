"""What Omnistat's tracing library posts: a JSON array of [gpu, "kernel", start_ns, end_ns]."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

# Its buffer holds about 1,300 dispatches, and a name from templates runs to kilobytes.
MAX_BYTES = 16 << 20
MAX_DISPATCHES = 100_000

_OPENING = re.compile(r"\s*\[\s*(\]?)")
_BEFORE_NAME = re.compile(r'\s*\[\s*([0-9]{1,10})\s*,\s*(?=")')
_AFTER_NAME = re.compile(r"\s*,\s*([0-9]{1,20})\s*,\s*([0-9]{1,20})\s*\]\s*(?:,|(\]))")
_FORM = 'send a JSON array of [gpu, "kernel", start_ns, end_ns]'


class Dispatch(NamedTuple):
    """One run of a kernel."""

    gpu: int  # rocprofiler-sdk's index
    kernel: str
    start_ns: int  # since boot
    end_ns: int


def parse(body: bytes) -> list[Dispatch]:
    """The dispatches of a post.

    Raises ValueError. It goes record by record, since one call of json.loads would hold up the sampler.
    """
    text = body.decode(errors="replace")
    decode = json.JSONDecoder(strict=False).raw_decode  # the library escapes nothing
    dispatches: list[Dispatch] = []
    match = _OPENING.match(text)
    closed = match and match[1]
    while match and not closed:
        if len(dispatches) == MAX_DISPATCHES:
            raise ValueError(
                f"send at most {MAX_DISPATCHES:,} dispatches at once: lower OMNISTAT_TRACE_BUFFER_SIZE"
            )
        if not (before := _BEFORE_NAME.match(text, match.end())):
            raise ValueError(_FORM)
        try:
            kernel, position = decode(text, before.end())
        except ValueError:
            raise ValueError(_FORM) from None
        if match := _AFTER_NAME.match(text, position):
            dispatches.append(Dispatch(int(before[1]), kernel, int(match[1]), int(match[2])))
            closed = match[3]
    if not match or text[match.end() :].strip():
        raise ValueError(_FORM)
    return dispatches
