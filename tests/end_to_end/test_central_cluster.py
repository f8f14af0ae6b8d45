"""A real VictoriaMetrics cluster that loses a storage node while 50 jobs send to it.

VICTORIA_CLUSTER names the folder that holds vminsert, vmselect and vmstorage.
"""

import time

import pytest
from support.central import Central
from support.waiting import wait_for

from omnistat_lite.collector.sender import Sender
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.reading.opening import opened_job
from omnistat_lite.rms.base import user_name
from omnistat_lite.store.external import HIDDEN_SECONDS

pytestmark = [pytest.mark.replicas, pytest.mark.timeout(900)]

JOBS, TICKS = 50, 40
SERIES = ("omnistat_info", *(f'gauge{{number="{number}"}}' for number in range(30)))


class Running:
    """A job on one node, whose journal the collectors' own sender sends."""

    def __init__(self, data, job_id, settings, start_ms):
        self.job = Job(job_id, user_name(), "slurm", {"n0": Allocation(cores=1)}, launched_ms=start_ms)
        self.job.start_ms = start_ms
        self.folder = next(each for each in JobFolder.candidates(data, self.job) if each.create())
        writer = new_writer_id()
        self._packer, self._segment = Packer(writer), SegmentWriter(self.folder.journal, "n0", writer)
        self._sender = Sender(settings, self.job, self._segment.path)
        self._sender.add_facts(self.job)

    def tick(self, at):
        labels = {"instance": "n0", "jobid": self.job.id, "user": self.job.user}
        self._segment.append(self._packer.pack(labels, [Table(SERIES, [at], [1] * len(SERIES))]))

    def end(self, at):
        self.job.state, self.job.end_ms, self.job.exit_code = "finished", at, 0
        self.folder.save(self.job, Settings())
        self._segment.close()
        self._sender.add_facts(self.folder.load())
        self._sender.close()


def settings_for(cluster, tool):
    addresses = {"external_write_url": cluster.write_url, "external_read_url": cluster.read_url}
    config = "[omnistat.usermode]\n" + "".join(f"{key} = {url}\n" for key, url in addresses.items())
    tool.environ["OMNISTAT_CONFIG"] = tool.configure(config)
    return Settings(external_victoria=True, victoria_datadir=str(tool.folder / "elsewhere"), **addresses)


def run_jobs(cluster, tool, settings):
    """Kills the first storage node half-way, and returns the jobs' ids."""
    cluster.hides = True  # so that it has samples in memory to lose
    start_ms = 1000 * round(time.time())
    jobs = [Running(tool.data, str(100 + number), settings, start_ms) for number in range(JOBS)]
    for tick in range(TICKS):
        time.sleep(max(start_ms / 1000 + tick - time.time(), 0))
        for job in jobs:
            job.tick(start_ms + 1000 * tick)
        if tick == TICKS // 2:
            cluster.kill_storage_node(0)
    for job in jobs:
        job.end(start_ms + 1000 * (TICKS - 1))
    cluster.hides = False
    time.sleep(4 * HIDDEN_SECONDS)  # until then a reader waits for what may be late
    return [each.job.id for each in jobs]


def read(settings, job_id):
    """Whether the report, made from the server alone, calls itself whole, and the samples that PromQL counts."""
    with opened_job(settings, job_id) as job:
        summary, _ = job.review()
        count = 'sum(count_over_time({__name__=~"gauge|omnistat_info"}[1h]))'
        (row,) = job.client.query(count, round(1000 * time.time()))["result"]
    return not summary.coverage.lost_on, int(row["value"][1])


def test_with_two_copies_every_report_is_whole_and_counts_each_sample_once(tool, tmp_path):
    with Central(tmp_path, replicas=2) as cluster:
        settings = settings_for(cluster, tool)
        ids = run_jobs(cluster, tool, settings)
        whole = [(True, TICKS * len(SERIES))] * JOBS
        assert [read(settings, each) for each in ids] == whole
        assert tool("push").stdout.count("already there") == JOBS

        cluster.kill_storage_node(1)
        alone = tool("report", "--data", "elsewhere", "--job", ids[0], status=1)
        assert (alone.stdout, "Traceback" in alone.stderr) == ("", False)
        with_folder = tool("report", "--job", ids[0])
        assert "Reading the job's folder instead" in with_folder.stderr
        assert f"{TICKS} samples stored of {TICKS} expected" in with_folder.stdout

        cluster.restart_storage_node(0)
        cluster.restart_storage_node(1)
        wait_for(lambda: tool("jobs", "--data", "elsewhere", status=None).returncode == 0, "the cluster")
        assert [read(settings, each) for each in ids] == whole


def test_with_one_copy_a_report_says_what_is_lost_and_push_restores_it(tool, tmp_path, record_property):
    with Central(tmp_path, replicas=1) as cluster:
        settings = settings_for(cluster, tool)
        ids = run_jobs(cluster, tool, settings)
        for each in ids:
            with pytest.raises(OmnistatError):
                read(settings, each)

        cluster.restart_storage_node(0)
        wait_for(lambda: tool("jobs", "--data", "elsewhere", status=None).returncode == 0, "the cluster")
        found = [read(settings, each) for each in ids]
        short = [count for _, count in found if count < TICKS * len(SERIES)]
        record_property(
            "result", f"a storage node without a copy took samples of {len(short)} of {JOBS} jobs"
        )
        assert short
        assert all(count == TICKS * len(SERIES) for is_whole, count in found if is_whole)

        tool("push", timeout=600)
        assert [read(settings, each) for each in ids] == [(True, TICKS * len(SERIES))] * JOBS
