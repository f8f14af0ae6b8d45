"""Keeps the secrets that a collector tells the supervisor out of the files that a launch's output reaches."""

from __future__ import annotations

import re

# The secrets are in hexadecimal. Half of a token is enough to match, since a scheduler may cut a line in two.
_SECRET = re.compile(rb"[0-9a-f]{20,}")


def redact(output: bytes) -> bytes:
    """The output without its secrets. It is as long as before, so it can take its place in a file."""
    return _SECRET.sub(lambda found: b"*" * len(found[0]), output)
