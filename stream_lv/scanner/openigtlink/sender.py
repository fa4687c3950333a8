"""Serve OpenIGTLink messages to clients, none of which can block the others or the tracker."""

import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stream_lv.core.messages import Result
from stream_lv.runtime.network import Address
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.openigtlink.protocol import pack_polydata
from stream_lv.scanner.sockets import ThreadedServer

MAX_CLIENTS = 16
_SEND_TIMEOUT_S = 10.0

Packer = Callable[[], list[Any]]


class IgtlSender:
    """Each client has a queue of `queue_size` messages, and loses the oldest when it falls behind.

    Attributes
    ----------
    connected
        Set once a client has connected.
    """

    def __init__(self, address: Address, allowlist: PeerAllowlist, queue_size: int = 1) -> None:
        self._allowlist, self._queue_size = allowlist, queue_size
        self._clients: dict[threading.Thread, deque[Packer]] = {}
        self._condition = threading.Condition()
        self._closing = False
        self.connected = threading.Event()
        self._server = ThreadedServer(address, self._serve)
        self.address = self._server.address

    def send(self, pack: Packer) -> None:
        """Never blocks. `pack` makes the buffers to send, on each client's own thread."""
        with self._condition:
            for queue in self._clients.values():
                queue.append(pack)
            self._condition.notify_all()

    def send_meshes(self, result: Result) -> None:
        """As the POLYDATA devices `LV_endo` and `LV_epi`."""

        def pack() -> list[Any]:
            walls = ("LV_endo", result.endo), ("LV_epi", result.epi)
            timestamp_s = result.received_s or time.time()
            messages = (
                pack_polydata(wall.vertices, wall.faces, name, timestamp_s) for name, wall in walls if wall
            )
            return [b"".join(part for message in messages for part in message)]

        if result.endo is not None:
            self.send(pack)

    def close(self) -> None:
        """Send the queued messages, and stop."""
        with self._condition:
            self._closing = True
            self._condition.notify_all()
            threads = list(self._clients)
        self._server.stop()
        for thread in threads:
            thread.join(2)

    def _serve(self, connection: socket.socket, address: tuple) -> None:
        queue: deque[Packer] = deque(maxlen=self._queue_size)
        with self._condition:
            if not self._allowlist.is_allowed(address[0]) or len(self._clients) >= MAX_CLIENTS:
                return
            self._clients[threading.current_thread()] = queue
        self.connected.set()
        try:
            with suppress(OSError):
                connection.settimeout(_SEND_TIMEOUT_S)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while _is_connected(connection) and (queue or not self._closing):
                    with self._condition:
                        self._condition.wait_for(lambda: queue or self._closing, 1)
                        pack = queue.popleft() if queue else list
                    for buffer in pack():
                        connection.sendall(buffer)
        finally:
            with self._condition:
                del self._clients[threading.current_thread()]


def _is_connected(connection: socket.socket) -> bool:
    """Discards what the client has sent, such as 3D Slicer's status messages."""
    return not select.select([connection], [], [], 0)[0] or bool(connection.recv(2**20))
