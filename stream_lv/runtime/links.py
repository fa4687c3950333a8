"""Edges at run time: a bounded queue over `inproc://`, and the two ends of one that crosses TCP."""

import asyncio
import struct
import uuid
from collections import deque
from contextlib import suppress
from typing import Any, NoReturn

import zmq
import zmq.asyncio

from stream_lv.runtime.errors import LinkLostError, WireError
from stream_lv.runtime.graph import Edge
from stream_lv.runtime.status import NodeMetrics
from stream_lv.runtime.wire import Codec

END: Any = object()
"""Follows the last message on every edge."""

HEARTBEAT_INTERVAL_S = 0.25
"""The interval between heartbeats on an idle TCP link."""
HEARTBEAT_TIMEOUT_S = 2.0
"""A link or process without a heartbeat for this long has failed."""

_MESSAGE, _HEARTBEAT, _END = range(3)
_PREFIX = struct.Struct("<BQ")  # the kind, and the number of messages sent before
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)


class Link:
    """An edge within one process. The socket carries a notification; the message is passed by reference.

    Passing each array to ZeroMQ instead, even without a copy, would cost more than some stages do. The loop
    polls the socket directly, which is faster than going through `zmq.asyncio`.
    """

    def __init__(self, context: zmq.Context, edge: Edge, meter: NodeMetrics) -> None:
        self.edge, self._meter = edge, meter
        self._messages: deque[Any] = deque()
        self._dequeued, self._readable = asyncio.Event(), asyncio.Event()
        self._sender, self._receiver = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        self._sender.linger, self._sender.sndhwm = 0, 0  # `wait_for_capacity` enforces the bound
        self._receiver.bind(f"inproc://{uuid.uuid4()}")
        self._sender.connect(self._receiver.getsockopt_string(zmq.LAST_ENDPOINT))
        asyncio.get_running_loop().add_reader(self._receiver.FD, self._update_readable)
        self._update_readable()

    @property
    def queued(self) -> int:
        return len(self._messages)

    async def wait_for_capacity(self) -> None:
        """Wait until `put` would not block."""
        while len(self._messages) >= self.edge.queue and self.edge.policy == "block":
            self._dequeued.clear()
            await self._dequeued.wait()

    async def put(self, message: Any) -> None:
        if message is not END:
            await self.wait_for_capacity()
        self._messages.append(message)
        if message is not END and len(self._messages) > self.edge.queue:
            self._messages.popleft()
            self._meter.dropped += 1
        else:
            self._sender.send(b"")

    async def wait_until_readable(self, timeout_s: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._readable.wait()
        return self._readable.is_set()

    async def get(self) -> Any:
        await self._readable.wait()
        self._receiver.recv()
        self._readable.clear()
        self._update_readable()
        self._dequeued.set()
        return self._messages.popleft()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._receiver.FD)
        self._sender.close()
        self._receiver.close()

    def _update_readable(self) -> None:
        """ZeroMQ signals only changes, so this must also follow every receive."""
        if self._receiver.get(_EVENTS) == _READABLE:
            self._readable.set()


async def send_messages(link: Link, socket: zmq.asyncio.Socket, token: bytes, compress: bool) -> NoReturn:
    """Forward a link's messages over TCP. Each has a sequence number, so that a loss is detected."""
    codec: Codec[Any] = Codec(link.edge.kind, compress=compress)
    sent_count = 0
    frames: list[Any]
    while True:
        if not await link.wait_until_readable(HEARTBEAT_INTERVAL_S):
            kind, frames = _HEARTBEAT, []
        elif (message := await link.get()) is END:
            kind, frames = _END, []
        else:
            kind, frames = _MESSAGE, codec.encode(message)
        try:
            await socket.send_multipart([token, _PREFIX.pack(kind, sent_count), *frames], copy=False)
        except zmq.Again as error:  # the connection broke between two parts
            raise LinkLostError(f"Connection to {link.edge.name} was reset") from error
        sent_count += kind != _HEARTBEAT


async def receive_messages(link: Link, socket: zmq.asyncio.Socket, token: bytes, meter: NodeMetrics) -> None:
    """Feed a link from TCP until its end. Messages without this run's token are ignored."""
    codec: Codec[Any] = Codec(link.edge.kind)
    received_count = 0
    while await socket.poll(int(1000 * HEARTBEAT_TIMEOUT_S)):
        try:
            frames = [frame.buffer for frame in await socket.recv_multipart(zmq.NOBLOCK, copy=False)]
        except zmq.Again:  # a peer's CURVE credential makes the socket readable, but is no message
            continue
        if len(frames) < 2 or frames[0] != token:
            continue
        if frames[1] == _PREFIX.pack(_END, received_count):
            return await link.put(END)
        if frames[1] == _PREFIX.pack(_MESSAGE, received_count):
            received_count += 1
            meter.received_bytes += sum(frame.nbytes for frame in frames)
            try:
                await link.put(codec.decode(frames[2:]))
            except WireError as error:
                raise WireError(f"{link.edge.name} {error}") from error
        elif frames[1] != _PREFIX.pack(_HEARTBEAT, received_count):
            raise LinkLostError(f"Connection to {link.edge.name} lost a message")
    raise LinkLostError(f"Connection to {link.edge.name} timed out: no heartbeat for {HEARTBEAT_TIMEOUT_S} s")
