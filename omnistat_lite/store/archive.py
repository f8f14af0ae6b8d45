"""A VictoriaMetrics storage folder as one file, which spares the user's file-count quota."""

from __future__ import annotations

import io
import json
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from omnistat_lite.job.folder import replacing

FORMAT = 1
_MANIFEST = "omnistat-lite.json"  # a checksum for each file, since VictoriaMetrics keeps none
_LEFT_OUT = ("cache", "tmp", "flock.lock")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _contents(storage: Path) -> dict[str, int | None]:
    paths = {str(path.relative_to(storage)): path for path in sorted(storage.rglob("*"))}
    return {
        name: _checksum(path) if path.is_file() else None
        for name, path in paths.items()
        if name.split("/")[0] not in (*_LEFT_OUT, _MANIFEST)
    }


def pack(storage: Path, target: Path) -> None:
    contents = _contents(storage)
    manifest = json.dumps({"format": FORMAT, "contents": contents}).encode()
    # What killed writers left. A living one that loses its draft fails, and this one takes its place.
    for draft in target.parent.glob(f".{target.name}.*"):
        draft.unlink(missing_ok=True)
    # Whole files for hard links, and no extended headers, which would double the size of a small index.
    with (
        replacing(target) as draft,
        tarfile.open(draft, "w", dereference=True, format=tarfile.GNU_FORMAT) as archive,
    ):
        for name in contents:
            archive.add(storage / name, name, recursive=False)
        header = tarfile.TarInfo(_MANIFEST)
        header.size = len(manifest)
        archive.addfile(header, io.BytesIO(manifest))


def unpack(source: Path, storage: Path) -> bool:
    """Unpack an archive, which may be a stranger's. Unless it is whole, leave nothing and return False."""
    try:
        if source.is_file():
            _extract(source, storage)
            if json.loads((storage / _MANIFEST).read_bytes()) == {
                "format": FORMAT,
                "contents": _contents(storage),
            }:
                return True
    except (OSError, ValueError, tarfile.TarError, RecursionError):
        pass
    shutil.rmtree(storage, ignore_errors=True)
    return False


def _extract(source: Path, storage: Path) -> None:
    with tarfile.open(source, "r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if (
                name.is_absolute()
                or ".." in name.parts
                or member.issparse()
                or not (member.isfile() or member.isdir())
            ):
                raise ValueError(f"{member.name} does not belong in an index")
            path = storage / name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if contents := archive.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(contents, file)
