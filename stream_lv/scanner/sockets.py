"""Socket utilities for DICOM and OpenIGTLink."""

import os
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stream_lv.errors import InputError
from stream_lv.runtime.network import Address


def receive_into(connection: socket.socket, buffer: memoryview) -> None:
    """Fill the buffer, or raise `ConnectionError`."""
    while len(buffer):
        if not (size := connection.recv_into(buffer)):
            raise ConnectionError("the peer closed the connection")
        buffer = buffer[size:]


def serve_in_thread(server: socketserver.BaseServer) -> Callable[[], None]:
    """Returns the function that stops it."""
    threading.Thread(target=server.serve_forever, args=(0.2,), name="accept", daemon=True).start()

    def stop() -> None:
        socketserver.BaseServer.shutdown(server)
        server.server_close()

    return stop


class ThreadedServer(socketserver.ThreadingTCPServer):
    """Calls `serve(connection, peer)` on a thread for each connection, and closes it afterwards."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # on Windows it would let two listeners share a port

    def __init__(self, address: Address, serve: Callable[[socket.socket, tuple], None]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        handler: Any = lambda connection, peer, _: serve(connection, peer)  # noqa: E731
        try:
            super().__init__((address.host.strip("[]"), address.port), handler)
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from error
        self.address = Address(address.host, self.server_address[1])
        self.stop = serve_in_thread(self)


def create_tls_context(
    certificate: Path | None, key: Path | None, authority: Path | None, *, server: bool
) -> ssl.SSLContext:
    """From PEM files. A server with an `authority` asks every peer for a certificate that it signed."""
    purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        files = ", ".join(str(path) for path in (certificate, key, authority) if path)
        raise InputError(f"cannot load the TLS certificate and key from {files}: {error.strerror}") from error
    if authority:
        context.verify_mode = ssl.CERT_REQUIRED
    return context
