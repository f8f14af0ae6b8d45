"""One round of judging a running job, on up to a thousand nodes."""

import json
import os
import re
import shutil
import subprocess
import time
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import jobs
from benchmarks.table import compared
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.folder import find_recordings
from omnistat_lite.process import our_command
from omnistat_lite.supervisor.watchdog_rounds import Round

_ROUNDS, _PAUSE_SECONDS, _INTERVAL = 8, 240, 10


def _round(tool, recording, now_ms):
    """Its CPU seconds and its peak MiB."""
    job, folder = replace(recording.job, state="running", end_ms=None), recording.folder
    places = str(folder.path), [str(folder.journal)], str(tool.folder), "/", os.devnull
    orders = Round(asdict(job), asdict(Settings()), *places, now_ms, False)
    with subprocess.Popen(
        our_command("watchdog.round"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    ) as child:
        child.stdin.write(f"{json.dumps(orders._asdict())}\n".encode())
        child.stdin.close()
        # The peak that wait4 gives would include this process's own.
        while peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            kibibytes = int(peak[1])
            time.sleep(0.01)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, kibibytes / 1024


def measure(bench):
    for nodes in bench.size((1, 100, 1000), (1,)):
        tool, ticks = bench.tool(), _ROUNDS * _PAUSE_SECONDS // _INTERVAL
        jobs.write_job(tool, nodes, gpus=8, ticks=ticks, interval=_INTERVAL, ticks_per_block=1)
        (recording,) = find_recordings(tool.data, None)
        whole = shutil.copytree(recording.folder.journal, tool.folder / "whole")
        for done in range(1, _ROUNDS + 1):
            for path in whole.iterdir():
                so_far = path.read_bytes()[: path.stat().st_size * done // _ROUNDS]
                (recording.folder.journal / path.name).write_bytes(so_far)
            now_ms = recording.job.end_ms - 1000 * _PAUSE_SECONDS * (_ROUNDS - done)
            seconds, memory = _round(tool, recording, now_ms)
        yield compared(f"A round of judging, {nodes:,} nodes x 8 GPUs at 10 s", "s of CPU", seconds)
        yield compared("Its resident memory", "MiB", memory)
    yield "The journals grow between rounds. The last round reads 4 new minutes, and judges 30."
