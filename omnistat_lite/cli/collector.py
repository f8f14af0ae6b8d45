"""The command `collector`, which runs a standing exporter."""

from __future__ import annotations

from dataclasses import replace

import click

from omnistat_lite.cli import completion, options
from omnistat_lite.errors import OmnistatError, warn

DEFAULT_PORT = 5000


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"0 takes a free one. [default: {DEFAULT_PORT}]",
)
@click.option(
    "--rdc-port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Serve RDC's REST API there too; 50052 by convention.",
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="0.0.0.0 opens it to other hosts, which needs a token.",
)
@click.option("--no-token", is_flag=True, help="Let other hosts read it although no token is set.")
@options.interval
@click.option(
    "--config",
    metavar="FILE",
    shell_complete=completion.files,
    help="A configuration file, or the config.json of AMD's Device Metrics Exporter.",
)
def collector(
    port: int | None,
    rdc_port: int | None,
    listen: str,
    no_token: bool,
    interval: str | None,
    config: str | None,
) -> None:
    """Serve this node's latest sample at /metrics, for Prometheus.

    It is tagged as the job files say. /containers gives each container's GPUs.
    With OMNISTAT_TOKEN or the setting token_file, every route but /health asks for that bearer token.

    \b
    Example:
      omnistat-lite collector --port 8001
    """
    from omnistat_lite.exporter.amd_config import is_amd_config, read_amd_config
    from omnistat_lite.exporter.standalone import run_exporter
    from omnistat_lite.web import server

    amd = read_amd_config(config, warn) if config and is_amd_config(config) else None
    settings = options.settings(None if amd else config, "/", interval)  # it has no data folder
    if no_token:
        settings = replace(settings, no_token=True)
    if port is None:
        port = (amd.port if amd else None) or settings.port or DEFAULT_PORT
    try:
        listener = server.listen(listen, port)
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Choose another --port or --listen.") from None
    try:
        rdc_listener = None if rdc_port is None else server.listen(listen, rdc_port)
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Choose another --rdc-port.") from None
    run_exporter(settings, listener, lambda url: print(url, flush=True), amd, rdc_listener)
