"""The image, built by Podman and run in the virtual machine beside real containers. The GPUs are simulated.

No registry need be in reach: the base is a Debian with Python, made from this machine's own package sources.
"""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
from support import gpus as amd
from support import nvidia
from support.confined import ConfinedCluster
from support.folders import open_folder
from support.tool import CHECKOUT
from support.waiting import wait_for

pytestmark = [
    pytest.mark.podman,
    pytest.mark.root,
    pytest.mark.timeout(1800),
    pytest.mark.xdist_group("podman"),
]

GIB = 1 << 30
_ENGINE = ["podman", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=crun"]
# What Compose gives the collector
_CONFINED = "--network=host --uts=host --read-only --cap-drop=ALL --security-opt=no-new-privileges"


def build(folder):
    """Builds the image into the store in `folder`. Its mounts are private, and it makes no cgroup."""

    def run(*command):
        environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
        apart = ["unshare", "--mount", "--propagation=private", *map(str, command)]
        done = subprocess.run(apart, cwd=CHECKOUT, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
        return done.stdout

    site = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Identifier: Packages")
    release = re.search(r"VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text())[1]
    authorities = ssl.get_default_verify_paths().cafile
    run(
        *("mmdebstrap", "--variant=apt", "--include=python3-venv,ca-certificates"),
        f"--customize-hook=upload {authorities} /etc/ssl/certs/ca-certificates.crt",
        *(release, folder / "base.tar", site.split()[0]),
    )
    podman = [*_ENGINE, "--storage-driver=overlay", f"--root={folder}/images"]
    podman += [f"--runroot={folder}/run", f"--tmpdir={folder}/run"]
    run(*podman, "import", folder / "base.tar", "localhost/base")
    (folder / "base.tar").unlink()
    flags = ["--from=localhost/base", "--pull-never", "--isolation=chroot", "--layers=false"]
    run(*podman, "build", *flags, "-f", "deploy/Dockerfile", "-t", "omnistat-lite", ".")


class Node:
    """The virtual machine, with Podman."""

    def __init__(self, machine, images):
        self.machine, self.folder = machine, machine.folder
        self._store = ["--root=/scratch/store", "--storage-driver=overlay"]
        self._store += [f"--storage-opt=overlay.imagestore={images}"]

    def podman(self, words, check=True):
        return self.machine.ask(*_ENGINE, *self._store, *shlex.split(words), check=check)

    def start(self, words):
        return self.podman(f"run --detach --pull=never {words}")

    def pid_of(self, container):
        return int(self.podman(f"inspect --format={{{{.State.Pid}}}} {container}"))

    def get(self, port, path, token=""):
        """The status and the text."""
        words = ["curl", "-s", "-w", "%{http_code}", "-H", f"Authorization: Bearer {token}"]
        text = self.machine.ask(*words, f"http://127.0.0.1:{port}{path}", check=False)
        return int(text[-3:]), text[:-3]

    def await_exporter(self, container, port):
        def is_up():
            state = self.podman(f"inspect --format={{{{.State.Status}}}} {container}")
            assert state == "running", self.machine.login(
                [*_ENGINE, *self._store, "logs", container], "/", user="root"
            )
            return self.get(port, "/health")[0] == 200

        wait_for(is_up, "the exporter", 300, 2)


@pytest.fixture(scope="module")
def images():
    with open_folder() as folder:
        build(folder)
        yield folder / "images"


@pytest.fixture(scope="module", params=["v2", "v1"])
def node(request, images, program_folder):
    with (
        open_folder() as folder,
        ConfinedCluster(folder / "c", request.param, program_folder=program_folder) as machine,
    ):
        yield Node(machine, images)


def test_the_image_serves_each_containers_own_gpus(node):
    listings = [node.folder / f"processes-{card}" for card in (0, 1)]
    cards = [nvidia.Gpu(utilization=amd.constant(40 + card), processes=listings[card]) for card in (0, 1)]
    first, second = (node.start("--network=none --entrypoint=sleep omnistat-lite 3000") for _ in range(2))
    on_host = int(node.machine.ask("cat", "/run/slurm/node1.pid"))
    used = [[(node.pid_of(first), 2), (on_host, 7)], [(node.pid_of(first), 3), (node.pid_of(second), 5)]]
    for listing, processes in zip(listings, used):
        listing.write_text("".join(str(nvidia.Process(pid, size * GIB)) for pid, size in processes))
    nvidia.simulate_nvidia(node.folder / "nvidia", cards)
    driver = f"-v {node.folder}:{node.folder}:ro -e LD_LIBRARY_PATH={node.folder}/nvidia"

    # Kubernetes gives a privileged pod the host's cgroups, and an engine by itself does not.
    for port, cgroups in ((5001, "host"), (5002, "private")):
        flags = f"{_CONFINED} {driver} --pid=host --cgroupns={cgroups} -e OMNISTAT_TOKEN=s3cret"
        exporter = node.start(f"{flags} omnistat-lite --port {port}")
        node.await_exporter(exporter, port)
        assert node.get(port, "/containers", "wrong")[0] == 401

        def listed(port=port):
            return json.loads(node.get(port, "/containers", "s3cret")[1])

        found = wait_for(listed, "the containers", 120, 2)
        keys = "gpu_idx", "gpu_memory_used_mb", "gpu_usage"
        assert {name: [tuple(map(gpu.get, keys)) for gpu in gpus] for name, gpus in found.items()} == {
            first: [(0, 2048, 40), (1, 3072, 41)],
            second: [(1, 5120, 41)],
        }
        text = node.get(port, "/metrics", "s3cret")[1]
        pattern = rf'^container_accelerator_memory_used_bytes{{.*instance="login".*name="{second}".*}} (\S+)'
        assert float(re.search(pattern, text, re.MULTILINE)[1]) == 5 * GIB
        node.podman(f"stop --time=60 {exporter}")
        assert node.podman(f"inspect --format={{{{.State.ExitCode}}}} {exporter}") == "0"

    exporter = node.start(f"{_CONFINED} {driver} omnistat-lite --listen 127.0.0.1 --port 5003")
    node.await_exporter(exporter, 5003)
    assert json.loads(node.get(5003, "/containers")[1]) == {}  # its pids are not the driver's
    node.podman(f"stop --time=60 {exporter}")
    assert node.podman(f"inspect --format={{{{.State.ExitCode}}}} {exporter}") == "0"


def test_the_image_reads_amds_gpus_through_the_mounted_rocm(node):
    amd.simulate_amd(node.folder / "rocm", [amd.Gpu(utilization=amd.constant(42))])
    shutil.rmtree(node.folder / "metrics", ignore_errors=True)
    (node.folder / "metrics").mkdir()
    (node.folder / "metrics/config.json").write_text('{"CommonConfig": {"MetricsFieldPrefix": "site_"}}')
    mounts = f"-v {node.folder}/rocm:/opt/rocm:ro -v {node.folder}/metrics:/etc/metrics:ro"
    exporter = node.start(f"{_CONFINED} --pid=host {mounts} omnistat-lite --listen 127.0.0.1 --port 5004")
    node.await_exporter(exporter, 5004)
    pattern = r'^site_gpu_gfx_activity{.*hostname="login".*} 42'
    wait_for(lambda: re.search(pattern, node.get(5004, "/metrics")[1], re.MULTILINE), "the GPU", 60, 2)
    node.podman(f"stop --time=60 {exporter}")


def test_the_image_does_not_open_its_port_without_a_token(node):
    refused = node.start(f"{_CONFINED} omnistat-lite")
    assert node.podman(f"wait {refused}") == "2"
