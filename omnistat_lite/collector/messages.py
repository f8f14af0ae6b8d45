"""What a collector tells the supervisor, a line each."""

from __future__ import annotations

import json
import os
from typing import NamedTuple, Union, get_args

HUNG = "the collector hung"  # a gap's reason
_MARK = "@omnistat-lite "


class Target(NamedTuple):
    """Where to scrape one collector, and the two secrets that it made, which are worthless once it ends."""

    address: str
    token: str  # it asks this of the scraper, so whoever takes its port learns it
    seal: str  # it begins each line of its answer with this, which no request holds

    @classmethod
    def at(cls, address: str) -> Target:
        """A target with new secrets.

        The secrets have the form that `rms.redaction` knows, and the seal can begin a metric's name.
        """
        return cls(address, os.urandom(20).hex(), f"s{os.urandom(12).hex()}")


class Ready(NamedTuple):
    """The message that a collector has begun, and where it can be scraped."""

    pid: int
    target: Target | None
    warning: str | None


class Alive(NamedTuple):
    """A message every few seconds, so that a collector that hangs is noticed."""


class Signalled(NamedTuple):
    """The message that a collector got a signal."""

    number: int


class Resumed(NamedTuple):
    """The message that a collector had been stopped, and lacks samples from this time on."""

    missed_from_ms: int


class Yielded(NamedTuple):
    """The message that memory is short on a node, so its collector serves no HTTP."""

    reason: str


class BlockPiece(NamedTuple):
    """Part of a block that the collector could not write itself."""

    text: str
    first: bool
    last: bool


class Logged(NamedTuple):
    """A line for the job's log."""

    text: str


class Stopped(NamedTuple):
    """The message that a collector has taken its last sample."""

    unsent: str | None  # why it could not send all to the external server
    oom_kills: int | None
    failure: str | None = None  # the error that ended it, if it was not told to stop


Message = Union[Ready, Alive, Signalled, Resumed, Yielded, BlockPiece, Logged, Stopped]
_KINDS = {kind.__name__: kind for kind in get_args(Message)}


def format_message(node: str, message: Message) -> bytes:
    return (
        f"{_MARK}{json.dumps({'node': node, 'kind': type(message).__name__, **message._asdict()})}\n".encode()
    )


def parse_message(line: str) -> tuple[str, Message] | None:
    """A line's node and message, or None for other lines, such as the scheduler's or a library's."""
    try:
        fields = json.loads(line.partition(_MARK)[2])
        if fields.get("target"):
            fields["target"] = Target(*fields["target"])
        return fields.pop("node"), _KINDS[fields.pop("kind")](**fields)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
