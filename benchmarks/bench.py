"""What every measure works with."""

import contextlib
import functools
import subprocess
import tempfile
import time
from pathlib import Path

from support.gpus import Gpu, ramp, simulate_amd
from support.tool import Tool, reachable_program_folder

from benchmarks.omnistat import Omnistat


class Bench:
    def __init__(self, options, folder):
        self.options = options
        self._folder = Path(folder)

    def size(self, full, quick):
        return quick if self.options.quick else full

    def folder(self):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        folder.chmod(0o777)
        return folder

    @functools.cached_property
    def programs(self):
        return reachable_program_folder(self._folder / "venv")

    def gpus(self, count):
        """The environment that selects them. Their loads move, since constants would pack too well."""
        gpus = [
            Gpu(
                utilization=ramp(20, 100, 7 + card),
                power=ramp(200, 700, 3 + card),
                temperature=ramp(50, 80, 40),
            )
            for card in range(count)
        ]
        return simulate_amd(self.folder() / "rocm", gpus)

    def tool(self, gpus=0):
        tool = Tool(self.programs, self.folder())
        if gpus:
            tool.environ.update(self.gpus(gpus))
        return tool

    def omnistat(self, gpus=0):
        return Omnistat(self.options.omnistat, self.tool(gpus)) if self.options.omnistat else None


class Ours:
    """`run` around an idle command: sampling, journalling and being scraped, without the extras."""

    def __init__(self, tool):
        self.tool = tool

    @contextlib.contextmanager
    def collecting(self, interval):
        idle = ["sh", "-c", "echo started; read nothing || true"]
        run = self.tool.popen(
            "run",
            "--no-report",
            "--stacks",
            "off",
            "--log",
            "off",
            "--config",
            self.tool.configure("[omnistat.usermode]\nfiles = off\nwarn_after = never\n"),
            "--interval",
            interval,
            "--",
            *idle,
            stdin=subprocess.PIPE,
        )
        run.stdout.readline()
        yield
        began = time.monotonic()
        errors = run.communicate(timeout=120)[1]
        self.stop_seconds = time.monotonic() - began
        assert run.returncode == 0, errors

    def ordinary_node(self):
        pids = [*self.tool.processes("omnistat-node"), *self.tool.processes("omnistat-gpu")]
        assert pids, f"no collector is running{self.tool.logs()}"
        return pids

    def first_node(self):
        return [pid for pid, name in self.tool.processes().items() if name != "sh"]

    def query(self, promql):
        return self.tool.query(promql)


def stored(monitor, selector, start, end):
    """How many samples its VictoriaMetrics holds between two Unix times."""
    window = f"[{round(1000 * (end - start))}ms] @ {end:.3f}"
    found = monitor.query(f"sum(count_over_time({selector}{window}) keep_metric_names)")
    return int(found[0]["value"][1]) if found else 0
