"""A real VictoriaMetrics as a site runs it, without deduplication, and a gateway to stand before it.

With VICTORIA_CLUSTER naming a folder that holds vminsert, vmselect and vmstorage, it is a cluster.
"""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import requests

from support.waiting import wait_for

DIRECT = requests.Session()
DIRECT.trust_env = False


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Central:
    def __init__(self, folder, flags=("-retentionPeriod=100y",), replicas=None):
        """With `replicas` it is a cluster of three storage nodes, set up as the manual says."""
        self._flags, self._replicas = flags, replicas
        self._commands = {}
        self._folder, self._processes, self._stores = folder, [], []
        self.hides = False  # new samples, for as long as it likes; otherwise tests need not wait for that
        self._closed = threading.Event()

    def __enter__(self):
        try:
            if self._replicas or "VICTORIA_CLUSTER" in os.environ:
                self._start_cluster(Path(os.environ["VICTORIA_CLUSTER"]))
            else:
                self.write_url = self.read_url = self._start_store(Path(sys.prefix, "bin/victoria-metrics"))
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._keep_flushing, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        for process in self._processes:
            process.kill()
            process.wait()

    def _start_cluster(self, programs):
        shards = [(free_address(), free_address()) for _ in range(3 if self._replicas else 2)]
        copies = [f"-replicationFactor={self._replicas or 1}"]
        once = ["-dedup.minScrapeInterval=1ms"] * bool(self._replicas)
        for insert, select in shards:
            ports = f"-vminsertAddr={insert}", f"-vmselectAddr={select}"
            self._start_store(programs / "vmstorage", *ports, *once)
        inserts, selects = (f"-storageNode={','.join(each)}" for each in zip(*shards))
        self.write_url = self._start(programs / "vminsert", inserts, *copies) + "/insert/0/prometheus"
        self.read_url = self._start(programs / "vmselect", selects, *copies, *once) + "/select/0/prometheus"

    def kill_storage_node(self, number):
        process = next(each for each in reversed(self._processes) if each.args == self._command_of(number))
        process.kill()
        process.wait()

    def restart_storage_node(self, number):
        self._run(self._stores[number])

    def _command_of(self, number):
        return self._commands[self._stores[number]]

    def _start_store(self, program, *flags):
        storage = f"-storageDataPath={self._folder}/{len(self._stores)}"
        self._stores.append(self._start(program, storage, *self._flags, *flags))
        return self._stores[-1]

    def _start(self, program, *flags):
        address = free_address()
        command = [program, f"-httpListenAddr={address}", "-loggerLevel=FATAL", *flags]
        self._commands[f"http://{address}"] = command
        return self._run(f"http://{address}")

    def _run(self, url):
        self._processes.append(subprocess.Popen(self._commands[url], cwd=self._folder))

        def answers():
            with contextlib.suppress(requests.ConnectionError):
                return DIRECT.get(f"{url}/health").ok

        wait_for(answers, self._commands[url][0].name)
        return url

    def _keep_flushing(self):
        while not self._closed.wait(0.25):
            for store in () if self.hides else self._stores:
                with contextlib.suppress(requests.RequestException):
                    DIRECT.get(f"{store}/internal/force_flush")

    def samples(self, job_id, user):
        """(node, metric, time) of each sample as often as it is stored, less receipts and facts."""
        others = f"omnistat_journal_block_samples|omnistat_job_facts|x{os.urandom(4).hex()}"  # never cached
        match = f'{{jobid="{job_id}",user="{user}",__name__!~"{others}"}}'
        answer = DIRECT.post(f"{self.read_url}/api/v1/export", data={"match[]": match, "start": 1})
        answer.raise_for_status()
        return sorted(
            (row["metric"]["instance"], row["metric"]["__name__"], time_ms)
            for row in map(json.loads, answer.text.splitlines())
            for time_ms in row["timestamps"]
        )


class Gateway:
    """Passes requests on to `central`, also as an HTTP proxy. It refuses connections until it is opened."""

    def __init__(self, central, authorization=None, certificate=None):
        self.imports = []  # the path of each that had samples, as it was asked for
        self.mishaps = []  # for the next imports: "request lost" or "answer lost"
        self.spoil = lambda path, content: content  # what becomes of an answer
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Authorization") != authorization:
                    return self.send_error(401)
                url = urlsplit(self.path)
                writes = "/import" in url.path
                mishap = None
                if writes and len(body) > 20:  # the length of nothing, gzipped
                    gateway.imports.append(self.path)
                    mishap = gateway.mishaps.pop(0) if gateway.mishaps else None
                if mishap == "request lost":
                    return None
                host = urlsplit(central.write_url if writes else central.read_url).netloc
                headers = {name: value for name, value in self.headers.items() if name.startswith("Content")}
                answer = DIRECT.post(f"http://{host}{url.path}?{url.query}", data=body, headers=headers)
                if mishap != "answer lost":
                    self.send_response(answer.status_code)
                    content = gateway.spoil(url.path, answer.content)
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)
                return None

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.server_bind()
        self._certificate = certificate
        self._serving = False
        self.address = f"127.0.0.1:{self._server.server_port}"
        base = f"{'https' if certificate else 'http'}://{self.address}"
        self.write_url = base + urlsplit(central.write_url).path
        self.read_url = base + urlsplit(central.read_url).path

    def open(self):
        self._server.server_activate()
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._certificate, self._certificate.with_suffix(".key"))
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._serving = True
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._serving:
            self._server.shutdown()
        self._server.server_close()


def make_certificate(folder):
    certificate = folder / "site.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", "/CN=site", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", certificate.with_suffix(".key")]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return certificate
