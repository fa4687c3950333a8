"""TCP sockets that are either on loopback or encrypted, with CURVE and a list of allowed keys."""

import ipaddress
import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self

import zmq
from filelock import FileLock
from platformdirs import user_state_path

from stream_lv.errors import InputError
from stream_lv.runtime.wire import MAX_BYTES

KEYS_VARIABLE = "STREAM_LV_KEYS"
LOOPBACK = "127.0.0.1"
SECRET_FILE = "curve.key_secret"
ALLOWED_KEYS_DIRECTORY = "allowed"

_DOMAIN = "stream-lv"
_ADDRESS = re.compile(r"(?:tcp://)?(?:([^\\\x00-\x1f\x7f]+)@)?(?:([\w.-]+|\[[0-9a-fA-F:]+\]):)?(\d{1,5})")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Address:
    """`[NAME@][HOST:]PORT`. NAME is the key name of the listening machine, or a DICOM AE title."""

    host: str
    port: int
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match[3]) > 65535:
            raise InputError(f"{text!r} is not an address. Write HOST:PORT, or NAME@HOST:PORT with keys")
        return cls(LOOPBACK if match[2] in (None, "localhost") else match[2], int(match[3]), match[1])

    def __str__(self) -> str:
        return f"{self.name}@{self.host}:{self.port}" if self.name else f"{self.host}:{self.port}"


def get_keys_directory(directory: Path | str | None) -> Path | None:
    """`directory`, or else the one that the environment names."""
    directory = directory or os.environ.get(KEYS_VARIABLE)
    if directory and not Path(directory).exists():
        raise InputError(
            f"the keys directory {directory} does not exist. Check --keys or {KEYS_VARIABLE}, "
            "or create it with `stream-lv keys`"
        )
    return Path(directory) if directory else None


@dataclass(frozen=True)
class CurveKeys:
    """A key pair, its name, and the public keys of the peers that it trusts, by name."""

    name: str | None
    public: bytes
    secret: bytes = field(repr=False)
    allowed: dict[str | None, bytes]

    @classmethod
    def load_machine_keys(cls, directory: Path) -> Self:
        from zmq.auth import load_certificate

        invalid = f"{directory} is not one machine's directory from `stream-lv keys`"
        if not (directory / SECRET_FILE).is_file():
            raise InputError(f"{invalid}: it has no {SECRET_FILE}")
        try:
            public, secret = load_certificate(directory / SECRET_FILE)
            files = (directory / ALLOWED_KEYS_DIRECTORY).glob("*.key")
            allowed: dict[str | None, bytes] = {file.stem: load_certificate(file)[0] for file in files}
            return cls({key: name for name, key in allowed.items()}[public], public, secret or b"", allowed)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{invalid} ({error})") from error

    @classmethod
    def load_user_keys(cls) -> Self:
        """A key pair that only this user can read, and that trusts only itself. Created on first use."""
        path = user_state_path("stream-lv", appauthor=False) / "loopback.key"
        public, secret = zmq.curve_keypair()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with NamedTemporaryFile(dir=path.parent, delete=False) as file:  # mode 0600
                        file.write(secret)
                        file.flush()
                        os.fsync(file.fileno())
                    os.replace(file.name, path)
            public = zmq.curve_public(secret := path.read_bytes())
        except OSError as error:  # a service may have no writable home, and must still run
            logging.getLogger(__name__).warning("no viewer can connect without --keys: %s", error)
        except ValueError as error:
            raise InputError(f"{path} is not a key. Delete it, and a new one is created") from error
        return cls(None, public, secret, {None: public})

    def callback(self, _domain: str, key: bytes) -> bool:
        """Whether a peer may connect. This is the interface of pyzmq's authenticator."""
        return key in self.allowed.values()


class Network:
    """A ZeroMQ context. With `keys`, every socket that it binds is encrypted; off loopback they are required.

    With `same_user`, loopback sockets without a key name accept only processes of the same user.
    """

    def __init__(self, keys: Path | str | None = None, *, same_user: bool = False) -> None:
        directory = get_keys_directory(keys)
        self._keys = CurveKeys.load_machine_keys(directory) if directory else None
        self._same_user = same_user
        self._authenticator: Any = None
        self.context = zmq.Context()

    def bind(self, socket: zmq.Socket, host: str, port: int = 0) -> Address:
        """Listen on `port`, or with 0 on any free port. Returns the address that a peer connects to."""
        if keys := self._select_keys(host, needs_machine_keys=bool(self._keys) or not is_loopback(host)):
            self._start_authenticator(keys)
            socket.curve_secretkey, socket.curve_server = keys.secret, True
            socket.zap_domain = _DOMAIN.encode()
        _configure_socket(socket, host)
        try:
            socket.bind(f"tcp://{host}:{port or '*'}")
        except zmq.ZMQError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        port = int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        return Address(host, port, keys.name if keys else None)

    def connect(self, socket: zmq.Socket, address: Address) -> None:
        if keys := self._select_keys(str(address), bool(address.name) or not is_loopback(address.host)):
            if address.name not in keys.allowed:
                raise InputError(
                    f"write the address as NAME@{address.host}:{address.port}, where NAME is that "
                    f"machine's key: one of {', '.join(sorted(map(str, keys.allowed)))}"
                )
            socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
            socket.curve_serverkey = keys.allowed[address.name]
        _configure_socket(socket, address.host)
        socket.connect(f"tcp://{address.host}:{address.port}")

    def close(self) -> None:
        """Call this after closing the sockets, so that none listens without its authenticator."""
        if self._authenticator:
            self._authenticator.stop()
        self.context.destroy(linger=0)

    def _select_keys(self, peer: str, needs_machine_keys: bool) -> CurveKeys | None:
        if not needs_machine_keys:
            return CurveKeys.load_user_keys() if self._same_user else None
        if self._keys is None:
            raise InputError(
                f"traffic with {peer} must be encrypted. Create keys with `stream-lv keys`, "
                f"and give this machine's directory as --keys or {KEYS_VARIABLE}"
            )
        return self._keys

    def _start_authenticator(self, keys: CurveKeys) -> None:
        from zmq.auth.thread import ThreadAuthenticator

        if self._authenticator is None:
            self._authenticator = ThreadAuthenticator(self.context)
            self._authenticator.configure_curve_callback(_DOMAIN, keys)
            self._authenticator.start()


def _configure_socket(socket: zmq.Socket, host: str) -> None:
    socket.linger, socket.maxmsgsize, socket.ipv6 = 0, MAX_BYTES, ":" in host
    # With TCP's default timeouts, a broken link would reconnect many seconds late, or never.
    socket.connect_timeout = 1000
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 1
