"""Jobs on a real NFS mount, in the virtual machine, whose server can be slowed or stalled."""

import tempfile
import time
from pathlib import Path

import pytest
from support.cluster import Jobs
from support.confined import PARTS, ConfinedCluster
from support.folders import open_folder
from support.profiles import findings_of
from support.record import tick_times
from support.tool import SUPPORT, Tool
from support.waiting import wait_for

pytestmark = [
    pytest.mark.confined,
    pytest.mark.root,
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("nfs"),
]
RUN = "omnistat-lite run --no-report --"
MIB = 1 << 20


@pytest.fixture(scope="module")
def cluster(program_folder):
    with open_folder() as folder, ConfinedCluster(folder, "v2", program_folder=program_folder) as made:
        made.ask("bash", SUPPORT / "confined_nfs", PARTS)
        yield made


@pytest.fixture
def tool(cluster, program_folder):
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    folder.chmod(0o777)
    return Tool(program_folder, folder)


def shape_link(cluster, *netem):
    cluster.ask("tc", "qdisc", "replace", "dev", "to-server", "root", "netem", *netem)


@pytest.fixture
def slurm(cluster, tool):
    yield Jobs(cluster, tool)
    shape_link(cluster, "loss", "0")
    cluster.cancel_all()


def test_a_slow_server_gives_its_counters_and_takes_the_blame(cluster, slurm, tool):
    cluster.ask("sh", "-c", "head -c 100M /dev/zero >/export/input")
    shape_link(cluster, "delay", "200ms")
    slurm.run(f"{RUN} dd if=/nfs/input of=/dev/null bs=1M iflag=direct", "-c1 --mem=1500M")
    summary = tool.report()
    (server,) = summary["file_servers"]
    assert server["read_requests"] * server["mean_read_bytes"] == pytest.approx(100 * MIB, rel=0.02)
    assert server["read_requests"] >= 100 and server["metadata_requests"] > 0 == server["write_requests"]
    assert 0.2 <= server["data_delay_seconds"] < summary["job"]["seconds"] / 100
    file = summary["files"][0]
    assert (file["path"], file["file_system"]) == ("/nfs/input", "NFS")
    assert file["read_bytes"] == pytest.approx(100 * MIB, rel=0.15)
    finding = findings_of(summary)["io-bound"]
    assert "The server took" in finding["message"] and "not your program's fault" in finding["advice"]


EPOCHS = """import os
for _ in range(12):
    for number in range(50):
        with open(f"/nfs/images/{number}.jpg", "rb") as file:
            file.read(); os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
"""


def test_small_files_that_are_read_each_epoch_belong_on_the_node(cluster, slurm, tool):
    cluster.ask(
        "sh", "-c", "mkdir /export/images; head -c 1000000 /dev/zero | split -b 20000 -da3 - /export/images/"
    )
    cluster.ask("sh", "-c", "cd /export/images; for each in *; do mv $each $(expr $each + 0).jpg; done")
    (tool.folder / "app.py").write_text(EPOCHS)
    shape_link(cluster, "delay", "40ms")
    # Emulation makes each look so dear that the usual budget allows too few.
    slurm.run("omnistat-lite run --no-report --stacks 1 -- python3 -S app.py", "-c1 --mem=1500M")
    summary = tool.report()
    assert summary["file_servers"][0]["metadata_requests"] >= 50
    finding = findings_of(summary)["io-bound"]
    assert "/nfs/images/*.jpg" in finding["message"]
    assert "Pack them" in finding["advice"] and "the node's own disk" in finding["advice"]


def test_a_stalled_server_costs_no_sample(cluster, slurm, tool):
    writer = "touch started; until [ -e over ]; do echo line; sync /nfs/out; done >/nfs/out"
    job = slurm.submit(f"{RUN} bash -c '{writer}'", "-c1 --mem=1500M")
    wait_for((tool.folder / "started").exists, "the application", 180, 0.2)
    time.sleep(5)
    shape_link(cluster, "loss", "100%")
    size = cluster.ask("stat", "-c", "%s", "/export/out")
    time.sleep(30)
    assert cluster.ask("stat", "-c", "%s", "/export/out") == size != "0"
    shape_link(cluster, "loss", "0")
    (tool.folder / "over").touch()
    slurm.wait(job)
    summary, times = tool.report(), tick_times(tool.job_folder)
    assert summary["coverage"]["gaps"] == [] and len(times) >= summary["job"]["seconds"] >= 35
    assert not [each for each in summary["unavailable"] if each["source"].startswith(("file", "job"))]
