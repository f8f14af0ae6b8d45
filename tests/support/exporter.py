"""A running `omnistat-lite collector`, as a scraper sees it."""

import contextlib
import subprocess

import requests
from prometheus_client.parser import text_string_to_metric_families


def samples_in(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def format_errors(text):
    """What Prometheus's own parser refuses. Its advice on names is left aside: they are Omnistat's and AMD's."""
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    return "" if done.returncode in (0, 3) else done.stderr or "promtool failed"


class Scraper:
    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.url = process.stdout.readline().strip().removesuffix("/metrics")
        assert self.url, log.read_text()
        self.web = requests.Session()
        self.web.trust_env = False

    def get(self, path, **options):
        return self.web.get(self.url + path, timeout=30, **options)

    def samples(self, name=""):
        response = self.get("/metrics")
        response.raise_for_status()
        return [each for each in samples_in(response.text) if name in ("", each.name)]


@contextlib.contextmanager
def exporting(tool, *arguments, env=None, port=("--port", 0)):
    log = tool.folder / "exporter.out"
    with (
        log.open("w") as stderr,
        tool.popen("collector", *port, "--interval", "0.1", *arguments, env=env, stderr=stderr) as process,
    ):
        try:
            yield Scraper(process, log)
        finally:
            process.terminate()
    assert (process.returncode, "Traceback" in log.read_text()) == (0, False), log.read_text()
