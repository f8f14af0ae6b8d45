"""The command `serve`, which offers a job as a read-only Prometheus API."""

from __future__ import annotations

import select
import signal
import sys
import time
from collections.abc import Iterable

import click

from omnistat_lite.cli import options
from omnistat_lite.errors import OmnistatError, tell
from omnistat_lite.reading.opening import Source, opened_job
from omnistat_lite.signals import signal_pipe

_REFRESH_SECONDS = 5.0


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Where to listen. [default: a free one]",
)
@options.data
@options.job
@options.attempt
@options.config
def serve(port: int, data: str | None, job_id: str | None, attempt: int | None, config: str | None) -> None:
    """Serve a job to Grafana or curl, as a read-only Prometheus API.

    The first line of output is the URL. Only you can connect, from this machine or through an ssh tunnel.

    \b
    Example:
      omnistat-lite serve --job 1234 --port 9090
    """
    from omnistat_lite.web import access, proxy, server

    try:
        listener = server.listen(server.LOOPBACK, port)
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Choose another --port, or leave it out.") from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    settings = options.settings(config, data)
    with opened_job(settings, job_id, attempt, sources=Source.PRIVATE, data_given=bool(data)) as opened:
        client, job = opened.client, opened.jobs[-1]

        def ask(path: str, arguments: list[tuple[str, str]]) -> tuple[int, str, Iterable[bytes]]:
            # Left to itself the server looks at the last few minutes, long after the job.
            given = {name for name, _ in arguments}
            if path.endswith("/query") and "time" not in given:
                arguments.append(("time", str(last_ms / 1000)))
            elif "query" not in path and "start" not in given:
                arguments.append(("start", str(first_ms / 1000)))
            try:
                response = client.request(path, data=arguments, stream=True)
                if not response.ok and "duplicate time series" in response.text:
                    # When its step changes, the old rmsjob_info lingers beside the new and spoils a join.
                    lookback = ("max_lookback", f"{round(1200 * max(job.interval_seconds, 0.1))}ms")
                    response = client.request(path, data=[*arguments, lookback], stream=True)
            except OmnistatError as error:
                return 502, "text/plain", [str(error).encode()]
            return (
                response.status_code,
                response.headers.get("Content-Type", ""),
                response.iter_content(1 << 16),
            )

        first_ms, last_ms = client.sample_range(job) or (job.start_ms, job.start_ms)
        first_ms = min(first_ms, opened.jobs[0].launched_ms)
        app = proxy.make_proxy(ask)
        access.admit_only_owner(app, listener.getsockname()[1])
        server.serve_in_background(app, listener, threads=4)
        stopped = signal_pipe(signal.SIGTERM, signal.SIGINT)
        print(f"http://{server.authority(listener)}", flush=True)
        when = (
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each / 1000)) for each in (first_ms, last_ms)
        )
        tell(f"serving job {job.id}, sampled from {' to '.join(when)}. Ctrl-C ends this")
        while not select.select([stopped], [], [], None if job.end_ms else _REFRESH_SECONDS)[0]:
            grown = opened.catch_up()
            job = opened.jobs[-1]
            if grown:
                _, last_ms = client.sample_range(job) or (first_ms, last_ms)
