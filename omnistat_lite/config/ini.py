"""Read an INI file as people and their editors write it.

Not configparser: that forgets line numbers and silently folds an indented key into the value above.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistat_lite.errors import UsageError

MAX_FILE_BYTES = 256 * 1024

_SECTION = re.compile(r"\[\s*([^\W\d][\w .-]*)\]\s*(?:[#;].*)?")
_KEY = re.compile(r"(\w[\w.-]*)\s*([=:])(.*)")
_COMMENT = re.compile(r"\s[#;]")
_MEANT_AS_SECTION = re.compile(r"\[|\W*omnistat\.", re.IGNORECASE)
_QUOTED_OR_COMMENT = re.compile(r"""(\\.|'[^']*'|"(?:[^"\\]|\\.)*")|\s[#;].*""")
_CLOSING_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


class Line(NamedTuple):
    """Some text, and the file and line that it stands in."""

    where: str
    text: str


@dataclass
class Entry:
    """One `key = value` with the indented lines beneath it. Its section and key are in lower case."""

    header: Line | None  # its text is the section's name, or empty if that cannot be read
    key: str
    lines: list[Line]

    @property
    def where(self) -> str:
        return self.lines[0].where

    @property
    def section(self) -> str:
        return self.header.text if self.header else ""

    def filled_lines(self) -> list[Line]:
        return [line for line in self.lines if _COMMENT.split(line.text, maxsplit=1)[0].strip()]

    def value(self) -> str:
        """The first line's value, without quotes or comment. Raises ValueError with the fix."""
        return next((_bare(line.text) for line in self.filled_lines()), "")

    def items(self) -> str:
        """A list, which may run over several lines."""
        return " ".join(_bare(line.text) for line in self.filled_lines())

    def command_line(self) -> str:
        """The value with its quotes, which group a command's words, but without comments."""
        text = "\n".join(_QUOTED_OR_COMMENT.sub(r"\1", line.text) for line in self.lines)
        return re.sub(r"\\?\n", " ", text).strip()


@dataclass
class Contents:
    """What a file holds."""

    entries: list[Entry] = field(default_factory=list)
    unreadable: list[Line] = field(default_factory=list)


def read_ini(file: str) -> Contents:
    contents, text = Contents(), read_text(file)
    header = None
    key_indent = None  # of the key that a further line would continue
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        line = Line(f"{file}, line {number}", raw.strip())
        if not line.text or line.text[0] in "#;":
            continue
        indent = len(raw) - len(raw.lstrip())
        deeper = key_indent is not None and indent > key_indent
        section, key = _SECTION.fullmatch(line.text), _KEY.fullmatch(line.text)
        if section:
            header, key_indent = Line(line.where, section[1].strip().lower()), None
        # A deeper line with a colon may be the rest of a value, such as a URL.
        elif key and (key[2] == "=" or not deeper):
            contents.entries.append(Entry(header, key[1].lower(), [Line(line.where, key[3])]))
            key_indent = indent
        elif deeper:
            contents.entries[-1].lines.append(line)
        else:
            contents.unreadable.append(line)
            key_indent = None
            if is_meant_as_section(line.text):
                header = Line(line.where, "")
    if "\0" in text and not contents.entries:
        raise UsageError(f"{file}, line 1: this is not text in UTF-8; save the file as plain text, in UTF-8")
    return contents


def is_meant_as_section(text: str) -> bool:
    return bool(_MEANT_AS_SECTION.match(text))


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 100 else text[:100] + "...")


def _bare(text: str) -> str:
    value = text.strip()
    closing = _CLOSING_QUOTES.get(value[:1])
    if closing is None:
        return _COMMENT.split(text, maxsplit=1)[0].strip()
    inside, closed, rest = value[1:].partition(closing)
    if not closed or rest.strip()[:1] not in ("", "#", ";"):
        raise ValueError(f"put quotes around the whole of {excerpt(value)}, or none")
    return inside


def read_bytes(file: str) -> bytes:
    try:
        # A pipe that nobody writes to would block an ordinary open for ever.
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            os.set_blocking(stream.fileno(), True)
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the configuration file {file}: {error.strerror}; "
            "name a readable file with --config or OMNISTAT_CONFIG, or none"
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{file} is over {MAX_FILE_BYTES // 1024} KiB; is it really a configuration file?")
    return content


def read_text(file: str) -> str:
    """The file's text. Bytes that are not UTF-8 stay as surrogates, so that they spoil only their line."""
    text = read_bytes(file).decode("utf-8", "surrogateescape")
    # Files joined with cat carry marks in the middle too, and web pages paste no-break spaces.
    return text.replace("\ufeff", "").replace("\xa0", " ").rstrip("\x1a")
