"""Omnistat, with its packaged settings.

It listens on all interfaces and stops its server by `pkill -f`, so it runs only in a network namespace that
leads nowhere, and finds a `pkill` that does nothing.
"""

import configparser
import contextlib
import socket
import subprocess
import time

import requests
from support.waiting import wait_for

PORT = 8001
_SERVER_PORT = 9090
_SERVER = f"http://127.0.0.1:{_SERVER_PORT}"
_SERVER_FLAGS = (  # those that omnistat-usermode gives
    "-memory.allowedPercent=10",
    "-retentionPeriod=10y",
    "-search.disableCache",
    "-search.latencyOffset=0",
    "-search.maxPointsPerTimeseries=90000",
)
_NEVER_MINUTES = 10**7
# Omnistat asks for it once, at start, and the simulated library has none.
_LIBRARY_VERSION = "\namdsmi_get_lib_version = lambda: dict(major=26, minor=0, release=0)\n"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Omnistat:
    def __init__(self, source, tool):
        routes = subprocess.check_output(["ip", "route"], text=True)
        assert not routes, "Omnistat may run only in a private network namespace"
        self.source, self.tool = source, tool
        self.python = source / ".venv/bin/python"
        self.storage = tool.folder / "storage"
        self._victoria = tool.program.with_name("victoria-metrics")
        self._stand_ins = tool.folder / "bin"
        self._stand_ins.mkdir()
        self.stand_in("pkill", "exit 0")
        self.config = self.configure(PORT)
        if rocm := tool.environ.get("ROCM_PATH"):
            with open(f"{rocm}/share/amd_smi/amdsmi/__init__.py", "a") as binding:
                binding.write(_LIBRARY_VERSION)
        tool.environ.update(
            PATH=f"{self._stand_ins}:{tool.environ['PATH']}",
            PYTHONPATH=str(source),
            OMNISTAT_CONFIG=str(self.config),
        )

    def stand_in(self, name, script):
        (self._stand_ins / name).write_text(f"#!/bin/bash\n{script}\n")
        (self._stand_ins / name).chmod(0o755)

    def configure(self, port):
        config = configparser.ConfigParser(interpolation=None)
        config.read(self.source / "omnistat/config/omnistat.default")
        config["omnistat.collectors"].update(port=str(port), rocm_path=self.tool.environ.get("ROCM_PATH", ""))
        config["omnistat.collectors.rms"]["job_detection_file"] = str(self.tool.folder / "job")
        config["omnistat.usermode"]["victoria_binary"] = str(self._victoria)
        path = self.tool.folder / f"{port}.config"
        with path.open("w") as file:
            config.write(file)
        return path

    def command(self, name, *arguments):
        words = [self.python, self.source / name, *map(str, arguments)]
        done = subprocess.run(
            words, cwd=self.tool.folder, env=self.tool.environ, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{name}: {done.stdout[-1000:]}{done.stderr[-2000:]}"

    @contextlib.contextmanager
    def _running(self, command, port, **environ):
        log = self.tool.folder / f"{port}.out"
        with log.open("w") as file:
            process = subprocess.Popen(
                command, cwd=self.tool.folder, env=self.tool.environ | environ, stdout=file, stderr=file
            )
        try:
            wait_for(lambda: listens(port) or process.poll() is not None, f"port {port}", 90)
            assert process.poll() is None, log.read_text()[-2000:]
            yield process
        finally:
            process.terminate()
            process.wait(120)

    @contextlib.contextmanager
    def serving(self):
        place = [f"-storageDataPath={self.storage}", f"-httpListenAddr=127.0.0.1:{_SERVER_PORT}"]
        with self._running(
            [self._victoria, *place, *_SERVER_FLAGS], _SERVER_PORT, GOMAXPROCS="4"
        ) as self._server:
            wait_for(lambda: requests.get(f"{_SERVER}/ready", timeout=30).ok, "Omnistat's server")
            yield

    @contextlib.contextmanager
    def collecting(self, interval, wrapper=(), port=PORT):
        """It pushes only at the end: by default it does so at a random time, in some runs and not others."""
        self.command("omnistat-rms-env", "--localjob=1", self.tool.folder / "job")
        timing = [f"--interval={interval}", f"--pushinterval={_NEVER_MINUTES}"]
        with self._running(
            [*wrapper, self.python, "-m", "omnistat.standalone", *timing],
            port,
            OMNISTAT_CONFIG=str(self.configure(port)),
        ) as self._collector:
            yield

    def ordinary_node(self):
        return [self._collector.pid]

    def first_node(self):
        return [self._collector.pid, self._server.pid]

    def query(self, promql):
        requests.get(f"{_SERVER}/internal/force_flush", timeout=60)
        time.sleep(1.5)  # new series show a moment later
        answer = requests.get(f"{_SERVER}/api/v1/query", {"query": promql}, timeout=60)
        return answer.json()["data"]["result"]
