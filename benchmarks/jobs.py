"""Generated jobs with the series that both tools report on, and what reading them costs."""

import subprocess
import time

import numpy as np
from support.synthetic import Scenario, recording
from support.synthetic.activity import Activity

from benchmarks.meters import cost_of
from omnistat_lite import metrics
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id
from omnistat_lite.store import archive

JOB_ID = "1"
LONGEST_SECONDS = 800
NOTE = (
    "Reports read generated jobs with 6 varying series a GPU, fewer than a collector records, from an "
    "index that is already built. Our time includes starting a server; Omnistat finds one running. "
    "Peak memory is the summed PSS of the reader and its server."
)
_GPU = metrics.GPU["amd"]
_GPU_SERIES = tuple(
    metric.name + "{"
    for metric in (_GPU.utilization, _GPU.memory_used, _GPU.power, _GPU.temperature, _GPU.clock)
)


def write_job(tool, nodes, gpus, ticks, interval, ticks_per_block, job_id=JOB_ID):
    """Journals alone, as a killed job leaves them. Returns how many samples they hold."""
    scenario = Scenario(
        job_id, "training", vendor="amd", nodes=nodes, gpus=gpus, samples=ticks, interval=interval
    )
    activity = Activity(scenario, np.random.default_rng(1))
    times = 1000 * (int(time.time()) // 60 * 60 - 600 + interval * np.arange(-ticks, 0))
    job = recording._facts(scenario, times, 0)
    folder = next(each for each in JobFolder.candidates(tool.data, job) if each.create())
    folder.save(job, Settings())
    samples = 0
    for node, name in enumerate(job.nodes):
        varying, constant = _columns(activity, node)
        rows = np.column_stack(list(varying.values()))
        writer = new_writer_id()
        packer, segment = Packer(writer), SegmentWriter(folder.journal, name, writer)
        for first in range(0, ticks, ticks_per_block):
            part = slice(first, first + ticks_per_block)
            tables = [Table(tuple(varying), times[part].tolist(), rows[part].ravel().tolist())]
            for edge, event in ((0, metrics.COLLECTOR_STARTED), (ticks - 1, metrics.COLLECTOR_STOPPED)):
                if first <= edge < first + ticks_per_block:
                    tables.append(Table((*constant, event.name), [int(times[edge])], [*constant.values(), 1]))
                    samples += len(constant) + 1
            segment.append(packer.pack({"instance": name, "jobid": job.id, "user": job.user}, tables))
        segment.close()
        samples += rows.size
    return samples


def _columns(activity, node):
    scenario = activity.scenario
    columns = recording._node_columns(activity, node)
    for card in range(scenario.gpus):
        gpu = recording._gpu_columns(activity, node, card)
        columns.update(
            {name: each for name, each in gpu.items() if name.startswith(_GPU_SERIES) or not np.ndim(each)}
        )
        columns[_GPU.memory_used_percent.series(card=card)] = (100 * activity.gpu_memory[node, card]).round(2)
    # Omnistat joins these at every step.
    always = np.ones(scenario.samples)
    columns[f'rmsjob_info{{nodes="{scenario.nodes}",partition="batch",jobstep="-1",type="slurm"}}'] = always
    columns[_GPU.count.name] = scenario.gpus * always
    for metric in (metrics.HOST_MEMORY_TOTAL, metrics.HOST_LOGICAL_CORES):
        columns[metric.name] = columns[metric.name] * always
    columns[metrics.HOST_MEMORY_FREE.name] = columns[metrics.HOST_MEMORY_AVAILABLE.name]
    varying = {name: each for name, each in columns.items() if np.ndim(each)}
    return varying, {name: each for name, each in columns.items() if name not in varying}


def recovery(tool):
    """The first query builds the index from the journals, and saves it."""
    return cost_of(tool, lambda: tool("query", "count(rocm_num_gpus)", timeout=LONGEST_SECONDS))


def our_pdf(tool):
    _list_fonts(tool.python, tool)
    cost = cost_of(tool, lambda: tool("report", "--pdf", "report.pdf", timeout=LONGEST_SECONDS))
    assert (tool.folder / "report.pdf").stat().st_size
    return cost


def omnistat_pdf(omnistat, tool, interval):
    """From a copy of our index, so that both read the very same samples."""
    assert archive.unpack(tool.job_folder / "victoria.tar", omnistat.storage), "the job has no index"
    arguments = ("--job", JOB_ID, "--interval", interval, "--pdf", "report.pdf")
    _list_fonts(omnistat.python, omnistat.tool)
    with omnistat.serving():
        cost = cost_of(omnistat.tool, lambda: omnistat.command("omnistat-query", *arguments))
    assert (omnistat.tool.folder / "report.pdf").stat().st_size
    return cost


def _list_fonts(python, tool):
    """Matplotlib lists the fonts once for each home folder, which is no part of a report's cost."""
    subprocess.run([python, "-c", "import matplotlib.font_manager"], env=tool.environ, check=True)
