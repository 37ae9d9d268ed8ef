"""Listens on the loopback port to which a GoogleTest process sends its events."""

import socket
from collections.abc import Iterator
from contextlib import suppress

from harness.system.process import LineSplitter

_BEGIN = b"event=TestProgramStart"
_CHUNK = 256 * 1024
_CHUNKS_AT_ONCE = 64


class GtestEventListener:
    """A loopback server that receives GoogleTest's stream of events."""

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self._connections: dict[socket.socket, LineSplitter] = {}
        self._main: socket.socket | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self._server.getsockname()[1]}"

    def events(self) -> Iterator[bytes]:
        """Yield the events that have arrived from the first program that began its tests."""
        # Death tests and nested programs connect too, and fail if nobody takes what they send.
        with suppress(OSError):
            while True:
                connection = self._server.accept()[0]
                connection.setblocking(False)
                self._connections[connection] = LineSplitter()
        for connection, lines in list(self._connections.items()):
            for chunk in self._chunks(connection):
                events = lines.add(chunk)
                if not self._main and _BEGIN in events:
                    self._main = connection
                if connection is self._main:
                    yield from events

    def close(self) -> None:
        for connection in [*self._connections, self._server]:
            connection.close()

    def _chunks(self, connection: socket.socket) -> Iterator[bytes]:
        # The loop is bounded, so that a case that never stops failing still meets its time limit.
        for _ in range(_CHUNKS_AT_ONCE):
            try:
                chunk = connection.recv(_CHUNK)
            except BlockingIOError:
                return
            except OSError:
                chunk = b""
            if not chunk:
                del self._connections[connection]
                connection.close()
                return
            yield chunk
