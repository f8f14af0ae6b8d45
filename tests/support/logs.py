"""A log that is written and followed on a made-up clock."""

from pathlib import Path

from omnistat_lite import metrics
from omnistat_lite.config.settings import Settings
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.logs import inquest
from omnistat_lite.logs.watch import Watch
from omnistat_lite.process import Clock, uptime

SAMPLES = Path(__file__).parents[1] / "logs/samples"
_NO_PROCESS = 2**22 + 1


class Followed:
    def __init__(self, folder, before=b"", limit=None, **settings):
        self.path, self.samples, self.seconds = folder / "job.out", [], 0
        self.path.write_bytes(before)
        clock, self._began = Clock(), uptime()
        self.job = Job(
            "7", "ada", "slurm", {"n0": Allocation()}, start_ms=clock.now_ms(), time_limit_seconds=limit
        )
        self.watch = Watch(self.job, Settings(log=str(self.path), **settings), clock)
        self.watch.begin(_NO_PROCESS, None, (), str(folder), list)

    def write(self, text, after=1):
        with self.path.open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        return self.read(after)

    def read(self, after=1):
        self.seconds += after
        self.samples += self.watch.read(self._began + self.seconds)
        return self

    def each(self, texts, every=1):
        for text in texts:
            self.write(text, every)
        return self

    def progress(self):
        """The last count, its total, its rate, and the seconds left at that rate and at the best one."""
        rows = [{name.partition("{")[0]: value for name, value in row.items()} for _, row in self.samples]
        counts = [row for row in rows if metrics.PROGRESS_DONE.name in row]
        return tuple(counts[-1].get(each.name) for each in metrics.PROGRESS) if counts else None

    def losses(self):
        return [
            value
            for _, row in self.samples
            for name, value in row.items()
            if name.startswith("omnistat_fom{")
        ]

    def cause(self, exit_code=1, ending="failed"):
        self.watch.close()
        self.job.exit_code, self.job.end_ms = exit_code, Clock().now_ms()
        return inquest.search(self.watch.record, self.job, ending)
