"""Running the application on a socket."""

import secrets
import socket
import ssl
import threading
from typing import Self

import uvicorn

from stream_lv.errors import InputError
from stream_lv.results.stored import has_result, load
from stream_lv.runtime.network import Address, is_loopback
from stream_lv.web.app import ReviewApplication
from stream_lv.web.security import AccessControl
from stream_lv.web.settings import WebSettings

_SHUTDOWN_TIMEOUT_S = 3


def check_settings(settings: WebSettings) -> None:
    if not settings.directory.is_dir():
        raise InputError(
            f"{settings.directory} is not a directory. Give a result, a batch or a listener's --out."
        )
    if not settings.tls_cert and not is_loopback(settings.host):
        raise InputError(f"serving on {settings.host}, which is not loopback, needs TLS. Give --tls-cert.")
    if settings.tls_key and not settings.tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    if settings.live_address:
        Address.parse(settings.live_address)
    if settings.images:
        if not has_result(settings.directory):
            raise InputError(f"--images applies to a single result, and {settings.directory} is not one")
        load(settings.directory, settings.images)


class WebServer:
    """Serves on a background thread from construction until `close`. `url` includes the token."""

    def __init__(self, settings: WebSettings) -> None:
        check_settings(settings)
        self._application, self.token = ReviewApplication(settings), secrets.token_urlsafe(32)
        host = settings.host.strip("[]")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, settings.port), family=family)
        except OSError as error:
            raise InputError(f"cannot serve on {settings.host}:{settings.port}: {error.strerror}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        host_names = [
            "localhost",
            host,
            *settings.allowed_hosts,
            *[socket.gethostname()] * (not is_loopback(host)),
        ]
        config = uvicorn.Config(
            AccessControl(self._application.asgi, self.token, host_names, f"stream-lv-{self.port}"),
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            lifespan="off",
            log_config=None,
            log_level="warning",  # requests are logged below this level, and their URLs hold the token
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws_max_size=1024,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            self._socket.close()
            raise InputError(
                f"cannot load the TLS certificate and key from {settings.tls_cert}: {error}"
            ) from error
        shown_host = (
            socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        )
        self.url = (
            f"{'https' if settings.tls_cert else 'http'}://{shown_host}:{self.port}/?token={self.token}"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), name="web")
        self._thread.start()
        threading.Thread(target=self._application.worklist.read_json, name="worklist", daemon=True).start()

    def wait(self) -> None:
        """Block until the server stops, or Ctrl-C raises `KeyboardInterrupt`."""
        while self._thread.is_alive():
            self._thread.join(0.5)

    def close(self) -> None:
        """Stop serving, and write the pending corrected results."""
        self._server.should_exit = True
        self._thread.join()
        self._socket.close()
        self._application.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
