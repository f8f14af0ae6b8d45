"""Write a file so that nobody ever sees half of it."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from omnistat_lite.errors import OmnistatError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    temporary = None
    try:
        if path.exists() and not path.is_file():  # a pipe or /dev/null must not be renamed over
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".{uuid.uuid4().hex}.part")
        with temporary.open("xb") as file:
            yield file
        temporary.replace(target)
    except OSError as error:
        raise OmnistatError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary:
            with contextlib.suppress(OSError):
                temporary.unlink()
