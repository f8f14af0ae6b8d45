"""Keeps a client to the server on loopback that it first reached, which must be this user's."""

from __future__ import annotations

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from omnistat_lite.store.listener import our_listener


def pinning_adapter() -> HTTPAdapter:
    """An adapter that talks to one server of ours alone.

    It checks after connecting, since the port could change hands after an earlier look.
    """
    pinned: int | None = None

    class Connection(HTTPConnection):
        """A connection that sends nothing to any other server."""

        def connect(self) -> None:
            nonlocal pinned
            super().connect()
            listener = our_listener(self.port)
            pinned = pinned or listener
            if not listener or listener != pinned:
                self.close()
                raise ConnectionRefusedError("another program has taken the server's port")

    class Pool(HTTPConnectionPool):
        """A pool of such connections."""

        ConnectionCls = Connection

    adapter = HTTPAdapter()
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    return adapter
