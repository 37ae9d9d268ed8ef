"""An HTTP proxy on the loopback interface that forwards nothing, and records what was asked for."""

import re
import socket
from contextlib import suppress
from threading import Thread

_REQUEST = re.compile(r"CONNECT (?P<host>\S+) |[A-Z]+ (?P<url>\w+://\S+) ")
_LONGEST_LINE = 2**14
_PATIENCE_SECONDS = 10
_UNUSABLE_PROXY = "offline://"


class RefusingProxy:
    """A proxy that hangs up on every request.

    An error page would be taken for the file by a client that does not look at the status.
    """

    def __init__(self) -> None:
        self.requests: list[str] = []
        """These are the URLs. An encrypted request shows only its host and port."""
        self.url = _UNUSABLE_PROXY
        self._listener: socket.socket | None = None
        # A sandbox may forbid listening. Clients then fail on the address of the proxy.
        with suppress(OSError):
            self._listener = listener = socket.create_server(("127.0.0.1", 0))
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            Thread(target=self._serve, args=[listener], daemon=True).start()

    def close(self) -> None:
        """Stop listening."""
        if self._listener:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)  # On Linux, only this ends an accept.
            self._listener.close()

    def _serve(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._refuse, args=[listener.accept()[0]], daemon=True).start()

    def _refuse(self, connection: socket.socket) -> None:
        """Record the request before hanging up, so that it is known once the client has ended."""
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.settimeout(_PATIENCE_SECONDS)
            if found := _REQUEST.match(stream.readline(_LONGEST_LINE).decode(errors="replace")):
                self.requests.append(found["url"] or found["host"])
