"""Lustre's and NFS's counters, in made-up trees, and the mounts that make the count of storage too low."""

import mmap

import pytest
from support.trees import context_at, reading_of, write_tree

from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.sources.host import file_servers
from omnistat_lite.sources.usage import source as usage

JOB = Job("17", "me", "local", {"n": Allocation()})
MDC, OSC = "proc/fs/lustre/mdc/fs-MDT0000-mdc-ff", "proc/fs/lustre/osc/fs-OST000{}-osc-ff"


def mount(kind, folder="/scratch", device=50, mode="rw"):
    return (
        f"{device}{len(folder)} 1 0:{device} / {folder} {mode},relatime shared:1 - {kind} server:/a {mode}\n"
    )


def lustre(opens, large_reads, small_writes, wait):
    sizes = (
        "read RPCs in flight:  0\n\n\t\t\tread\t\t\twrite\npages per rpc         rpcs   % cum % |       rpcs   % cum %\n"
        f"1:\t\t         0   0   0   | {small_writes:10} 100 100\n256:\t\t{large_reads:10} 100 100   |          0   0 100\n"
        "\n\t\t\tread\t\t\twrite\nrpcs in flight        rpcs   % cum % |       rpcs   % cum %\n"
        f"1:\t\t{large_reads:10} 100 100   | {small_writes:10} 100 100\n"
    )
    state = f"import:\n    state: FULL\n    rpcs:\n       inflight: 0\n       timeouts: 0\n       avg_waittime: {wait} usecs\n"
    return {
        "proc/self/mountinfo": mount("lustre"),
        f"{MDC}/md_stats": f"snapshot_time 17.5 secs.nsecs\nclose {opens} samples [reqs]\nintent_lock {opens} samples [reqs]\n",
        f"{MDC}/import": state,
        **{
            f"{OSC.format(n)}/{name}": text
            for n in (0, 1)
            for name, text in (("rpc_stats", sizes), ("import", state))
        },
    }


def figure(reading, name, kind, operation):
    return reading.get(f'omnistat_file_server_{name}{{operation="{operation}",type="{kind}"}}')


def servers_at(root, notes=None):
    note = lambda source, reason: notes.add(reason)  # noqa: E731
    return file_servers.discover(context_at(root, job=JOB, note=note))[0]


def test_lustres_requests_are_summed_over_its_targets_from_the_jobs_start(tmp_path):
    write_tree(tmp_path, lustre(500, 70, 30, 900))
    reading_of(source := servers_at(tmp_path))
    write_tree(tmp_path, lustre(600, 110, 40, 1500))
    reading = reading_of(source)
    requests = [figure(reading, "requests_total", "Lustre", each) for each in ("metadata", "read", "write")]
    assert requests == [200, 80, 20]
    assert figure(reading, "bytes_total", "Lustre", "read") == 80 * 256 * mmap.PAGESIZE
    assert figure(reading, "bytes_total", "Lustre", "write") == 20 * mmap.PAGESIZE
    assert figure(reading, "mean_wait_seconds", "Lustre", "data") == 0.0015


def test_what_a_new_lustre_hides_is_absent_with_the_reason(tmp_path):
    write_tree(
        tmp_path,
        {
            name: text
            for name, text in lustre(1, 1, 1, 1).items()
            if "rpc_s" not in name and "import" not in name
        },
    )
    reading = reading_of(servers_at(tmp_path, notes := set()))
    assert list(reading) == ['omnistat_file_server_requests_total{operation="metadata",type="Lustre"}']
    assert notes and all("only to root" in each for each in notes)


def nfs(reads):
    operations = (
        f"\tper-op statistics\n\t        READ: {reads} {reads} 0 0 {4096 * reads} 1 {3 * reads} 9 0\n"
    )
    mounts = {"/home": 50, "/same\\040home": 50, "/data": 51}
    return {
        "proc/self/mountinfo": "".join(mount("nfs4", *each) for each in mounts.items()),
        "proc/self/mountstats": "device proc mounted on /proc with fstype proc\n"
        + "".join(
            f"device s:/a mounted on {each} with fstype nfs4 statvers=1.1\n{operations}\n" for each in mounts
        ),
    }


def test_an_nfs_that_is_mounted_twice_counts_once(tmp_path):
    write_tree(tmp_path, nfs(100))
    reading_of(source := servers_at(tmp_path))
    write_tree(tmp_path, nfs(110))
    reading = reading_of(source)
    names = ("requests_total", "bytes_total", "wait_seconds_total")
    assert [figure(reading, name, "NFS", "read") for name in names] == pytest.approx([20, 20 * 4096, 0.06])


@pytest.mark.parametrize(
    ("kind", "mode", "name"),
    [
        ("ext4", "rw", None),
        ("nfs4", "rw", None),
        ("beegfs", "rw", None),
        ("lustre", "ro", "Lustre"),
        ("gpfs", "rw", "GPFS"),
    ],
)
def test_storage_is_not_counted_beside_a_file_system_that_bypasses_the_count(tmp_path, kind, mode, name):
    write_tree(tmp_path, {"proc/self/io": "", "proc/self/mountinfo": mount(kind, mode=mode)})
    events = []
    share, *_ = usage.discover(
        context_at(tmp_path, job=JOB, node="n", event=lambda series, *_: events.append(series))
    )
    reading = reading_of(share)
    assert "omnistat_job_written_bytes_total" in reading
    assert ("omnistat_job_storage_written_bytes_total" in reading) == (name is None)
    assert events == ([f'omnistat_job_storage_uncounted{{type="{name}"}}'] if name else [])
