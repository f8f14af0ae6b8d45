"""omnistat-monitor: `collector`, for a scraper that `allowed_ips` names."""

from __future__ import annotations

import ipaddress
import logging
from dataclasses import replace

from omnistat_lite.cli.options import settings as read_settings
from omnistat_lite.compat import options
from omnistat_lite.compat.parser import new_parser
from omnistat_lite.errors import OmnistatError

LOOPBACK = "127.0.0.1"


def listen_address(allowed_ips: str) -> str:
    """The address to listen on. Other hosts can reach it only if one of them is allowed."""
    networks = [ipaddress.ip_network(each, strict=False) for each in allowed_ips.split(",")]
    return LOOPBACK if all(network.is_loopback for network in networks) else "0.0.0.0"


def main(words: list[str]) -> None:
    parser = new_parser(
        "omnistat-monitor", "Serve this node's sample at /metrics.", "--configfile omnistat.config"
    )
    options.add_configfile(parser)
    settings = read_settings(parser.parse_args(words).configfile, "/")  # it has no data folder

    from omnistat_lite.exporter.standalone import run_exporter
    from omnistat_lite.web import server

    allowed = settings.allowed_ips or LOOPBACK
    logging.getLogger().setLevel(options.log_level())
    try:
        listener = server.listen(listen_address(allowed), settings.port or options.DEFAULT_PORT)
    except OmnistatError as error:
        raise OmnistatError(f"{error}. Set another port in the configuration file.") from None
    run_exporter(replace(settings, allowed_ips=allowed), listener, lambda url: print(url, flush=True))
