"""Makes a line of a log fit to be stored: short, on one line, and without what looks like a credential."""

from __future__ import annotations

import re

from omnistat_lite.errors import printable
from omnistat_lite.logs.record import MAX_TEXT_CHARACTERS

MASK = "***"
_NAME = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|api[_ -]?key|[_-]key|signature|sig"
    r"|authorization|cookie)"
)
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|(?:(?:bearer|basic|token) )?[^\s,;&)\]}'"]+)"""
# Of each, all but the first group is masked.
_SECRETS = [
    re.compile(each)
    for each in (
        r"(://)[^/\s]+(?=@)",
        rf"""(?i)({_NAME}(?:[_-]\w{{1,20}})?["']? ?[=:] ?){_VALUE}""",
        rf"(?i)([\s\x27]--?[\w-]{{0,30}}{_NAME}(?:\x27,)?\s+|\bbearer\s+|\s(?:-u|--user)\s+(?=\S+:)){_VALUE}",
        r"""(?i)(\b(?:password|secret|token|api[_ -]?key)(?: is| provided:)? )(?:["'][^"']{6,}["']"""
        r"""|(?=\S*\d)\S{6,})""",
        r"()\b(?:hf_|sk-|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ|wandb_)[\w.-]{12,}",
        r"()-----BEGIN [A-Z ]*PRIVATE KEY.*",
        # A long word that mixes letters and digits as no name does
        r"()(?<![A-Za-z0-9+])(?=(?:[A-Za-z+]*[0-9]){4})(?=[0-9+]*[A-Za-z])[A-Za-z0-9+]{28,}={0,2}",
    )
]


def quotable(line: str, around: int = 0) -> str:
    """Of a long line, it keeps the part that begins shortly before that place."""
    for secret in _SECRETS:
        shorter = secret.sub(rf"\g<1>{MASK}", line)
        line, around = shorter, max(around - (len(line) - len(shorter)), 0)
    if len(line.strip()) > MAX_TEXT_CHARACTERS and around > MAX_TEXT_CHARACTERS // 2:
        line = "..." + line[around - MAX_TEXT_CHARACTERS // 6 :]
    line = " ".join(printable(line).split())
    return line if len(line) <= MAX_TEXT_CHARACTERS else line[: MAX_TEXT_CHARACTERS - 3] + "..."
