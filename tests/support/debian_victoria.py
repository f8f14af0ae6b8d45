"""The VictoriaMetrics of a Debian release, fetched once through an apt list of its own."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def debian_victoria(release):
    program = Path(sys.prefix, "debian", release, "victoria-metrics")
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            _fetch(release, Path(scratch)).replace(program)
    return program


def _fetch(release, scratch):
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    known = subprocess.run(targets, capture_output=True, text=True, check=True).stdout.split()
    mirrors = [uri for uri in known if uri.endswith("/debian/")]
    assert mirrors, "this test needs a Debian mirror among apt's sources"
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (scratch / "sources.list").write_text(f"deb [signed-by={keys}] {mirrors[0]} {release} main\n")
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{scratch}/sources.list"; Dir::Etc::SourceParts "-";\n'
        f'Dir::State::Lists "{scratch}/lists"; Dir::State::status "/dev/null"; Dir::Cache "{scratch}";\n'
        'Acquire::Languages "none";\n'
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    for action in (["update"], ["download", "victoria-metrics"]):
        subprocess.run(["apt-get", "-qq", f"-c{scratch}/apt.conf", *action], cwd=scratch, check=True)
    subprocess.run(["dpkg", "-x", *scratch.glob("*.deb"), scratch / "root"], check=True)
    return Path(shutil.copy(scratch / "root/usr/bin/victoria-metrics", scratch))
