"""The token, Host and Origin checks that every request passes, and the response headers."""

import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class AccessControl:
    """ASGI middleware. The token comes from the query, a bearer header, or the cookie that the query sets.

    Parameters
    ----------
    host_names
        The accepted values of the Host header, besides IP addresses. Checking names prevents DNS rebinding.
    cookie_name
        It includes the port, because browsers share cookies between the ports of a host.
    """

    def __init__(self, app: ASGIApp, token: str, host_names: Collection[str], cookie_name: str) -> None:
        self._app, self._token, self._cookie_name = app, token, cookie_name
        self._host_names = {name.lower() for name in host_names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
                if not refusal and self._is_token(connection.query_params.get("token")):
                    secure = "; Secure" if scope["scheme"] == "https" else ""
                    headers.append(
                        "set-cookie",
                        f"{self._cookie_name}={self._token}; Path=/; HttpOnly; SameSite=Lax{secure}",
                    )
            await send(message)

        if (refusal := self._find_refusal(connection)) is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})  # before the handshake, this gives 403
        else:
            await PlainTextResponse(refusal, 403)(scope, receive, send_with_headers)

    def _find_refusal(self, connection: HTTPConnection) -> str | None:
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        if not self._is_allowed_host(host):
            return "The Host header is not a name of this server. Add the name with --allow-host."
        scheme = "https" if connection.scope["scheme"] in ("https", "wss") else "http"
        if origin not in (None, f"{scheme}://{host}"):
            return "Cross-origin requests are refused."
        bearer = connection.headers.get("authorization", "").partition(" ")[2]
        if self._is_token(connection.query_params.get("token")) or self._is_token(bearer):
            return None
        # A browser attaches the cookie to any page's request, so it authorizes a change only with an Origin.
        is_read = connection.scope.get("method") in ("GET", "HEAD")
        if self._is_token(connection.cookies.get(self._cookie_name)) and (is_read or origin):
            return None
        return "The token is missing or invalid. Open the URL that stream-lv printed when it started."

    def _is_token(self, candidate: str | None) -> bool:
        return secrets.compare_digest((candidate or "").encode(errors="replace"), self._token.encode())

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False
