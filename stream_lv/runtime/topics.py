"""Publish-subscribe messaging, in which a subscriber never blocks the publisher."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from stream_lv.runtime.errors import format_exception
from stream_lv.runtime.network import Address, Network
from stream_lv.runtime.wire import Codec

_POLL_INTERVAL_S = 0.1
_MIN_SEND_INTERVAL_S = 0.02
"""The minimum interval between two rounds of sending, which leaves CPU time to the graph."""

_HEARTBEAT, _HEARTBEAT_INTERVAL_S, _HEARTBEAT_TIMEOUT_S = b"\xffheartbeat", 0.25, 1.5
"""An active subscriber resubscribes to this topic periodically. After the timeout, no message is built."""


class TopicPublisher:
    """Publishes the newest message on each topic, from its own thread.

    A message is given as a factory. That is called only while the topic has a subscriber and some subscriber
    is active, and again for each new subscriber.

    Attributes
    ----------
    address
        The address that subscribers connect to. Without `keys`, only the same user can.
    """

    def __init__(self, address: str = "127.0.0.1:0", keys: Path | str | None = None) -> None:
        parsed_address = Address.parse(address)
        self._network = Network(keys, same_user=True)
        self._socket = self._network.context.socket(zmq.XPUB)
        self._socket.sndhwm, self._socket.xpub_verbose = 2, True
        try:
            self.address = str(self._network.bind(self._socket, parsed_address.host, parsed_address.port))
        except BaseException:
            self._socket.close()
            self._network.close()
            raise
        self._factories: dict[bytes, tuple[Callable[[], Any], float]] = {}
        self._subscribed: set[bytes] = set()
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_publisher, name="publisher", daemon=True)
        self._thread.start()

    def publish(self, topic: str, build_message: Callable[[], Any], every_s: float = float("inf")) -> None:
        """Replace a topic's message factory. With `every_s`, the message is resent at that interval."""
        self._factories[key := topic.encode()] = build_message, every_s
        if key in self._subscribed:
            self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join()
        self._socket.close()
        self._network.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_publisher(self) -> None:
        sent: dict[bytes, tuple[Any, float]] = {}
        last_heartbeat_s = 0.0
        while not self._closing.is_set():
            self._wake.wait(_POLL_INTERVAL_S)
            self._wake.clear()
            while self._socket.poll(0):
                subscription = self._socket.recv()
                (self._subscribed.add if subscription[:1] == b"\1" else self._subscribed.discard)(
                    subscription[1:]
                )
                sent.pop(subscription[1:], None)
                last_heartbeat_s = time.monotonic()
            if time.monotonic() - last_heartbeat_s > _HEARTBEAT_TIMEOUT_S:
                self._closing.wait(_POLL_INTERVAL_S)
                continue
            for topic in self._subscribed.intersection(self._factories.copy()):
                build_message, every_s = self._factories[topic]
                last_factory, sent_s = sent.get(topic, (None, 0.0))
                if build_message is not last_factory or time.monotonic() - sent_s >= every_s:
                    sent[topic] = build_message, time.monotonic()
                    self._send_message(topic, build_message)
            self._closing.wait(_MIN_SEND_INTERVAL_S)

    def _send_message(self, topic: bytes, build_message: Callable[[], Any]) -> None:
        try:
            message = build_message()
            self._socket.send_multipart([topic, *Codec(type(message)).encode(message)])
        except Exception as error:  # a failure to publish must not end the stream
            logging.getLogger(__name__).warning(
                "cannot publish %s: %s", topic.decode(), format_exception(error)
            )


class TopicSubscriber[Message]:
    """Receives one topic of a `TopicPublisher`, without asyncio. It reconnects automatically."""

    def __init__(
        self, address: str, topic: str, message_type: type[Message], keys: Path | str | None = None
    ) -> None:
        parsed_address, self._codec = Address.parse(address), Codec(message_type)
        self._network = Network(keys, same_user=True)
        self._socket = self._network.context.socket(zmq.SUB)
        self._socket.rcvhwm = 2
        self._socket.subscribe(topic.encode())
        self._events = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self._connected, self._next_heartbeat_s = False, 0.0
        try:
            self._network.connect(self._socket, parsed_address)
        except BaseException:
            self.close()
            raise

    @property
    def connected(self) -> bool:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)["event"]
            self._connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return self._connected

    def receive(self, timeout_s: float = 0.0) -> Message | None:
        """The newest message, or None if none comes in time. Raises `WireError` for an invalid one."""
        frames, deadline_s = None, time.monotonic() + timeout_s
        while True:
            if (now_s := time.monotonic()) >= self._next_heartbeat_s:
                self._next_heartbeat_s = now_s + _HEARTBEAT_INTERVAL_S
                self._socket.subscribe(_HEARTBEAT)
                self._socket.unsubscribe(_HEARTBEAT)
            if now_s >= deadline_s or self._socket.poll(
                1 + int(1000 * min(deadline_s - now_s, _HEARTBEAT_INTERVAL_S))
            ):
                break
        while self._socket.poll(0):
            frames = self._socket.recv_multipart(copy=False)
        return self._codec.decode([frame.buffer for frame in frames[1:]]) if frames else None

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._network.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
