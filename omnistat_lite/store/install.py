"""Install the VictoriaMetrics program, without root."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from omnistat_lite.errors import OmnistatError, describe
from omnistat_lite.store.binary import NAMES, cache_folder

VERSION = "v1.155.0"
RELEASES = "https://github.com/VictoriaMetrics/VictoriaMetrics/releases"
_BUILDS = {
    "x86_64": ("amd64", "7180e65913d55ab99c0be8f4a3ad17a0fafe5598a21ff6327fecba3190d7b176"),
    "aarch64": ("arm64", "c6af3f35c597e2cb45c9bbb7a7fc1638c6f1ec10a8198c2861aa14531bf439d7"),
}

SILENCE_SECONDS = 15
COMMAND_SECONDS = 90
DOWNLOAD_SECONDS = 300
MAX_DOWNLOAD_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Release:
    """One official download, and its checksum."""

    url: str
    sha256: str


def pinned_release(machine: str) -> Release | None:
    if machine not in _BUILDS:
        return None
    architecture, sha256 = _BUILDS[machine]
    name = f"victoria-metrics-linux-{architecture}-{VERSION}.tar.gz"
    return Release(f"{RELEASES}/download/{VERSION}/{name}", sha256)


def install_binary(
    environ: Mapping[str, str],
    progress: Callable[[str], None] | None = None,
    into: Path | None = None,
    release: Release | None = None,
) -> Path:
    """Put the program in the folder `into`, by default the user's cache. `progress` is told each step."""
    folder = (into or cache_folder(environ)).absolute()
    release = release or pinned_release(platform.machine())
    ways: dict[str, Callable[[Path], Path]] = {
        "the distribution's package": lambda scratch: _unpack_package(scratch, environ),
        "the official release": lambda scratch: _unpack_release(scratch, release),
    }
    causes = []
    for name, obtain in ways.items():
        if progress:
            progress(f"getting VictoriaMetrics from {name}")
        try:
            with tempfile.TemporaryDirectory(prefix="omnistat-lite-") as scratch:
                return _publish(obtain(Path(scratch)), folder, environ)
        except (OmnistatError, OSError, HTTPException, tarfile.TarError) as error:
            causes.append(f"From {name}: {describe(error).rstrip('.')}.")
    raise OmnistatError(
        f"cannot install VictoriaMetrics in {folder}. {' '.join(causes)} "
        "Run 'omnistat-lite doctor --install' on a node with internet access, "
        f"or download it from {RELEASES} and set victoria_binary"
    )


def _publish(program: Path, folder: Path, environ: Mapping[str, str]) -> Path:
    """Put a copy that has run in place by one rename, so that nobody sees half a program."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=folder) as staging:
        copy = Path(shutil.copyfile(program, Path(staging, NAMES[0])))
        copy.chmod(0o755)
        with copy.open("rb") as written:
            os.fsync(written.fileno())
        _run([str(copy), "--version"], folder, environ)
        return copy.replace(folder / NAMES[0])


def _unpack_package(scratch: Path, environ: Mapping[str, str]) -> Path:
    if not all(shutil.which(tool, path=environ.get("PATH", os.defpath)) for tool in ("apt-get", "dpkg")):
        raise OmnistatError("this system has no apt-get and dpkg")
    apt = ["apt-get", "-qq", f"-oAcquire::http::Timeout={SILENCE_SECONDS}", "-oAcquire::Retries=1"]
    try:
        _run([*apt, "download", "victoria-metrics"], scratch, environ)
    except OmnistatError:
        # The system's lists may be empty or stale, and only root can refresh those.
        (scratch / "lists" / "partial").mkdir(parents=True)
        # The system's hooks tend its own caches, and -o cannot clear a list.
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        (scratch / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
        apt += [f"-c{scratch}/apt.conf", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        refresh_failure = None
        try:
            _run([*apt, "update"], scratch, environ)
        except OmnistatError as error:  # perhaps only of a source that has nothing we need
            refresh_failure = error
        try:
            _run([*apt, "download", "victoria-metrics"], scratch, environ)
        except OmnistatError as error:
            raise refresh_failure or error from None
    for package in scratch.glob("*.deb"):
        _run(["dpkg", "-x", package.name, "unpacked"], scratch, environ)
    return scratch / "unpacked" / "usr" / "bin" / "victoria-metrics"


def _unpack_release(scratch: Path, release: Release | None) -> Path:
    if release is None:
        raise OmnistatError(f"none is pinned for {platform.machine()}")
    archive, program = scratch / "release.tar.gz", scratch / "program"
    try:
        sha256 = _download(release.url, archive)
    except (OSError, HTTPException) as error:
        raise OmnistatError(f"{release.url}: {getattr(error, 'reason', error)}") from None
    if sha256 != release.sha256:
        raise OmnistatError(f"{release.url} has the SHA-256 {sha256}, not the published {release.sha256}")
    with tarfile.open(archive) as tar, program.open("wb") as output:
        for member in tar:
            if os.path.basename(member.name) in NAMES and (content := tar.extractfile(member)):
                shutil.copyfileobj(content, output)
                return program
    raise OmnistatError(f"{release.url} does not hold {NAMES[1]}")


def _download(url: str, file: Path) -> str:
    """Download a file, and return the SHA-256 of what came."""
    digest = hashlib.sha256()
    deadline = time.monotonic() + DOWNLOAD_SECONDS
    with urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as response, file.open("wb") as output:
        while chunk := response.read1(1024 * 1024):
            digest.update(chunk)
            output.write(chunk)
            if output.tell() > MAX_DOWNLOAD_BYTES or time.monotonic() > deadline:
                raise OmnistatError(f"{url}: the download does not end")
        if response.length:
            raise OmnistatError(f"{url}: the download was cut off after {output.tell()} bytes")
    return digest.hexdigest()


def _run(command: list[str], folder: Path, environ: Mapping[str, str]) -> None:
    name = os.path.basename(command[0])
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        try:
            output, _ = child.communicate(timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise OmnistatError(f"{name} did not finish in {COMMAND_SECONDS} s") from None
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)  # apt's download helpers too
    if child.returncode:
        last_words = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise OmnistatError(f"{name} failed: {last_words or f'exit status {child.returncode}'}")
