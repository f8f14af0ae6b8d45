"""Finds the bytes in a user's file that are not UTF-8."""

from __future__ import annotations

import re


def is_undecoded(text: str) -> bool:
    """Whether text that was decoded with `surrogateescape` holds bytes that are no text."""
    return bool(re.search("[\0\udc80-\udcff]", text))


def line_of(error: UnicodeDecodeError) -> int:
    return error.object.count(b"\n", 0, error.start) + 1
