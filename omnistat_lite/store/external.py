"""Talks to a site's own VictoriaMetrics, single-node or cluster, which holds many jobs."""

from __future__ import annotations

import copy
import functools
import gzip
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from omnistat_lite import metrics
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError, describe
from omnistat_lite.job.facts import END_OF_TIME_MS, Job
from omnistat_lite.store.client import Client

CREDENTIALS_VARIABLE = "OMNISTAT_EXTERNAL_CREDENTIALS"
HIDDEN_SECONDS = 15.0  # a server may hide what it has taken for so long
_CONNECT_SECONDS = 5
# By version: "-retentionPeriod=1 ", "-retentionPeriod=744h0m0s," and "retention 31.000 days".
_RETENTION = re.compile(r"allowed (?:-retentionPeriod=|retention )([\d.]+)( days|[hdwMy]?)")
_HOURS = {"h": 1, "d": 24, " days": 24, "w": 7 * 24, "": 31 * 24, "M": 31 * 24, "y": 365 * 24}
_MARGIN_SECONDS = 3600  # the oldest time moves on while we read, and a query looks back a little
_FUTURE_MS = 47 * 3_600_000  # a server takes no sample from over two days ahead
_CREDENTIALS_FIX = f"Check external_credentials_file or {CREDENTIALS_VARIABLE}"


class NotTaken(OmnistatError):
    """The server surely stored nothing of a request. After any other failure it may have."""


class ExternalClient(Client):
    """A client of a central server, with its credentials and its two addresses."""

    poll_seconds = 0.5
    may_repeat = True
    on_loopback = False

    def __init__(self, settings: Settings, environ: Mapping[str, str] = os.environ) -> None:
        if not settings.external_write_url:
            raise UsageError(
                "no external server is configured. In a file that --config names, "
                "set external_write_url under [omnistat.usermode]"
            )
        super().__init__(settings.external_read_url or settings.external_write_url, "")
        self.write_url = settings.external_write_url
        self._labels: list[str] = []
        self._wanted = (1, END_OF_TIME_MS)
        self._oldest_ms = functools.cache(self._ask_for_oldest)  # shared with its views
        session = self._session
        session.auth = None
        session.headers["Accept-Encoding"] = "gzip"
        session.verify = settings.external_ca_file or True
        if settings.external_ca_file and not os.access(settings.external_ca_file, os.R_OK):
            raise UsageError(f"cannot read external_ca_file {settings.external_ca_file}; name a PEM file")
        if settings.external_proxy:
            session.proxies = dict.fromkeys(("http", "https"), settings.external_proxy)
        user, colon, password = _credentials(settings, environ).partition(":")
        if colon:
            session.auth = requests.auth.HTTPBasicAuth(user.encode(), password.encode())
        elif user:
            session.headers["Authorization"] = f"Bearer {user}"

    def about(self, job: Job, span: tuple[int, int]) -> ExternalClient:
        """A view of one job alone. Ids repeat, between users and over the years."""
        view = copy.copy(self)
        view._labels = [f"jobid={metrics.clean_label(job.id)}", f"user={metrics.clean_label(job.user)}"]
        view._wanted = span
        return view

    @property
    def span(self) -> tuple[int, int]:
        """The span in which to look, within what the server keeps, since it may refuse any other look-up."""
        last = min(self._wanted[1], round(1000 * time.time()) + _FUTURE_MS)
        first = max(self._wanted[0], self._oldest_ms())
        return first, max(first + 1, last)

    def _ask_for_oldest(self) -> int:
        """The oldest time that the server keeps.

        Only a refusal tells of it, and there a bare number is months.
        """
        form = {"match[]": f'{{__name__="{metrics.JOB_FACTS.name}",jobid="?"}}', "start": 1, "end": 2}
        answer = self.request("/api/v1/export", data=form)
        if answer.ok or not (period := _RETENTION.search(answer.text)):
            return 1
        hours = float(period[1]) * _HOURS[period[2]]
        return round(1000 * (time.time() + _MARGIN_SECONDS - 3600 * hours))

    def request(self, path: str, method: str = "POST", **options: Any) -> requests.Response:
        # A cluster that lacks a storage node would otherwise answer with what the others hold.
        params = {"extra_label": self._labels, "latency_offset": "1ms", "deny_partial_response": 1}
        return self._exchange(
            method, self.url, path, **{"timeout": (_CONNECT_SECONDS, 330), **options, "params": params}
        )

    def import_text(self, text: str, seconds: float = 60) -> None:
        response = self._exchange(
            "POST",
            self.write_url,
            "/api/v1/import/prometheus",
            data=gzip.compress(text.encode(), 1),
            headers={"Content-Encoding": "gzip"},
            timeout=(_CONNECT_SECONDS, seconds),
        )
        if not response.ok:
            raise OmnistatError(
                f"{self.write_url} answered {response.status_code}: {response.text[:200].strip()}. "
                "Check external_write_url, or try again later"
            )

    def flush(self) -> None:
        """Do nothing, since a shared server is not ours to flush, and a cluster has no such route."""

    def _exchange(self, method: str, url: str, path: str, **options: Any) -> requests.Response:
        try:
            response = self._session.request(method, url + path, allow_redirects=False, **options)
        except requests.exceptions.SSLError:
            raise OmnistatError(
                f"no trusted TLS connection to {url}. Name its authority's certificate in external_ca_file"
            ) from None
        except OSError as error:  # which those of requests are
            kind = NotTaken if _never_connected(error) else OmnistatError
            raise kind(
                f"no answer from {url} ({type(error).__name__}). "
                "Check the address and external_proxy, or try again later"
            ) from None
        if response.status_code in (401, 403):
            raise NotTaken(f"{url} does not let you in ({response.status_code}). {_CREDENTIALS_FIX}")
        if 300 <= response.status_code < 400:
            raise NotTaken(f"{url} redirects elsewhere. Configure the address that it leads to")
        return response


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, (ConnectionRefusedError, requests.ConnectTimeout)):
        error = error.__context__
    return error is not None


def _credentials(settings: Settings, environ: Mapping[str, str]) -> str:
    text = environ.get(CREDENTIALS_VARIABLE, "")
    if not text and settings.external_credentials_file:
        try:
            text = Path(settings.external_credentials_file).read_text("utf-8", "replace")
        except OSError as error:
            raise UsageError(f"cannot read the credentials ({describe(error)}). {_CREDENTIALS_FIX}") from None
    text = text.strip()
    if not text.isprintable() or not re.fullmatch(r".*:.*|[!-~]*", text):
        raise UsageError(f"the credentials must be one line, user:password or a token. {_CREDENTIALS_FIX}")
    return text
