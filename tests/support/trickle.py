"""A server on loopback that gives each caller ten bytes a second."""

import contextlib
import socketserver
import threading
import time


class _Trickle(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            while True:
                self.request.sendall(b".")
                time.sleep(0.1)


@contextlib.contextmanager
def trickling_port():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Trickle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
