from __future__ import annotations

import click

from omnistat_lite.cli import options
from omnistat_lite.errors import OmnistatError

DEFAULT_PORT = 5000


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"0 takes a free one. [default: {DEFAULT_PORT}]",
)
@click.option(
    "--listen", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="Whoever reaches it can read."
)
@options.interval
@options.config
def collector(port: int | None, listen: str, interval: str | None, config: str | None) -> None:
    """Serve this node's latest sample at /metrics, tagged as the job file says.

    \b
    Example:
      omnistat-lite collector --port 8001
    """
    from omnistat_lite.collector.exporter.standalone import run_exporter
    from omnistat_lite.web import server

    settings = options.settings(config, "/", interval)  # it has no data folder
    try:
        listener = server.listen(listen, settings.port or DEFAULT_PORT if port is None else port)
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Choose another --port or --listen.") from None
    run_exporter(settings, listener, lambda url: print(url, flush=True))
