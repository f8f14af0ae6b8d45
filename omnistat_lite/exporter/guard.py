"""Who may read the exporter."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping

from flask import Flask

from omnistat_lite.config.ini import read_text
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import UsageError
from omnistat_lite.web import access

TOKEN_VARIABLE = "OMNISTAT_TOKEN"
HEALTH_PATH = "/health"
MAX_TOKEN_CHARACTERS = 4096


def read_token(settings: Settings, environ: Mapping[str, str]) -> str | None:
    """The token that readers must give.

    A token that is asked for and cannot be used is an error: the door must not stay open instead.
    """
    if environ.get(TOKEN_VARIABLE):
        origin, token = TOKEN_VARIABLE, environ[TOKEN_VARIABLE].strip()
    elif origin := settings.token_file or "":
        try:
            token = read_text(origin).strip()
        except UsageError:
            raise UsageError(
                f"cannot read the token in {origin}; set token_file to a readable text file"
            ) from None
    else:
        return None
    if not re.fullmatch(r"[!-~]+", token) or len(token) > MAX_TOKEN_CHARACTERS:
        raise UsageError(
            f"{origin} must hold only the token: one word of at most {MAX_TOKEN_CHARACTERS} ASCII "
            "characters, such as `openssl rand -hex 32` prints"
        )
    return token


def refuse_open_door(address: str, settings: Settings, token: str | None) -> None:
    """Refuse to serve everyone beyond loopback, unless the user has chosen that."""
    if ipaddress.ip_address(address).is_loopback or token or settings.no_token or _names_readers(settings):
        return
    raise UsageError(
        f"on {address}, anyone who can reach this node could read its jobs' and users' names. "
        f"Give a token in {TOKEN_VARIABLE} or token_file, such as `openssl rand -hex 32` prints, "
        "or list only your scrapers in allowed_ips. To go without either, give --no-token"
    )


def _names_readers(settings: Settings) -> bool:
    # A list that admits everyone is no choice: sites' files hold 0.0.0.0, and users copy those files.
    words = settings.allowed_ips.split(",") if settings.allowed_ips else []
    networks = [ipaddress.ip_network(word, strict=False) for word in words]
    return bool(words) and "0.0.0.0" not in words and all(network.prefixlen for network in networks)


def guard(app: Flask, settings: Settings, token: str | None) -> Flask:
    """The app with its readers limited. Every app of the exporter goes through here."""
    if settings.allowed_ips:
        access.admit_only_addresses(app, settings.allowed_ips)
    if token:
        access.require_token(app, token, HEALTH_PATH)
    return app
