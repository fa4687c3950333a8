"""Receive OpenIGTLink images, as a client that reconnects or as a server."""

import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Protocol

import numpy as np

from stream_lv.core.frame import Frame, Triple
from stream_lv.errors import InputError
from stream_lv.files.limits import has_unit_spacing
from stream_lv.pipeline.feeds import LiveFeed
from stream_lv.runtime.network import Address
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.logger import log
from stream_lv.scanner.openigtlink.frame_clock import FrameClock
from stream_lv.scanner.openigtlink.protocol import (
    HEADER,
    MAX_BODY_BYTES,
    MessageHeader,
    VolumeAssembler,
    unpack_image,
    unpack_transform_scale,
)
from stream_lv.scanner.settings import MAX_LIVE_STREAMS, ListenSettings
from stream_lv.scanner.sockets import ThreadedServer, receive_into

RECONNECT_INTERVAL_S = 0.5
STALL_TIMEOUT_S = 5.0
"""A connection that stops for this long in the middle of a message is dropped."""

_POLL_INTERVAL_S = 0.2
_MAX_LOGGED_CAUSES = 20
_MAX_TRANSFORM_BYTES = 2**16

PLACEHOLDER_SPACING_REASON = (
    "the stream's voxel spacing of exactly 1 mm is probably a placeholder, so sizes may be wrong; "
    "give the voxel size in mm with --spacing X,Y,Z"
)
ARRIVAL_TIMES_NOTE = "The sender's timestamps are missing or too coarse, so times of arrival were used."


class FrameSink(Protocol):
    """Receives one device's frames, until its idle timeout."""

    def put(self, frame: Frame, received_s: float) -> None: ...

    def add_remarks(self, reasons: Sequence[str], notes: Sequence[str]) -> None:
        """Reasons for review and notes that apply to the frame that was put last."""

    def stop(self) -> None: ...


OpenSink = Callable[[str, Counter[str]], FrameSink | None]
"""Takes a device's name and the counts of its sender's skipped messages. None ignores it."""


class _Device:
    """The state of one device name. `lost_timestamps_s` are those of invalid images since the last frame."""

    def __init__(self, sink: FrameSink, frame_rate: float | None) -> None:
        self.sink, self.assembler, self._clock = sink, VolumeAssembler(), FrameClock(frame_rate)
        self.last_message_s, self.has_placeholder_spacing = 0.0, False
        self.lost_timestamps_s: set[float | None] = set()

    def put(self, frame: Frame, received_s: float) -> None:
        lost_count, self.lost_timestamps_s = len(self.lost_timestamps_s), set()
        time_s = self._clock.advance(frame.time_s, time.monotonic(), lost_count)
        self.sink.put(replace(frame, time_s=time_s), received_s)
        reasons = [PLACEHOLDER_SPACING_REASON] if self.has_placeholder_spacing else []
        notes = [ARRIVAL_TIMES_NOTE] if self._clock.used_arrival else []
        if reasons or notes:
            self.sink.add_remarks(reasons, notes)


class PeerConnection:
    """One sender's devices, each a separate stream. A stream survives a reconnection within its timeout."""

    def __init__(self, name: str, open_sink: OpenSink, settings: ListenSettings) -> None:
        self.name, self._open_sink, self._settings = name, open_sink, settings
        self._devices: dict[str, _Device] = {}
        self._skipped_counts: Counter[str] = Counter()
        self._logged_causes: set[str] = set()
        self._transform_spacing_mm: Triple | None = None

    def listen(self, connection: socket.socket, stop: threading.Event) -> None:
        """Receive messages until the connection or the listener ends."""
        connection.settimeout(STALL_TIMEOUT_S)
        _enable_keepalive(connection)
        try:
            while not stop.is_set():
                if select.select([connection], [], [], _POLL_INTERVAL_S)[0]:
                    self._receive_message(connection)
                self.end_streams(self._settings.idle_s)
        except OSError as error:
            log.info("%s: disconnected (%s)", self.name, error.strerror or error)

    def end_streams(self, idle_s: float = 0.0) -> None:
        for name, device in list(self._devices.items()):
            if time.monotonic() - device.last_message_s >= idle_s:
                if device.assembler.has_complete_volume:
                    for frame in device.assembler.flush():
                        device.put(frame, time.time())
                self._devices.pop(name).sink.stop()

    def _receive_message(self, connection: socket.socket) -> None:
        receive_into(connection, head := memoryview(bytearray(HEADER.size)))
        header = MessageHeader.unpack(head)
        if header.size > MAX_BODY_BYTES:
            self._skip_message("bad", f"it claims {header.size} bytes")
            raise ConnectionError("the start of the next message cannot be found")
        is_calibration = header.kind == "TRANSFORM" and header.device.startswith("ImageTo")
        if is_calibration and header.size <= _MAX_TRANSFORM_BYTES:  # PLUS sends ImageToProbe and the like
            receive_into(connection, transform := memoryview(bytearray(header.size)))
            try:
                self._transform_spacing_mm = unpack_transform_scale(header, transform)
            except InputError as error:
                self._skip_message("bad", str(error))
            return
        if header.kind != "IMAGE":
            discard_buffer = memoryview(bytearray(min(header.size, 2**20)))
            for offset in range(0, header.size, 2**20):
                receive_into(connection, discard_buffer[: header.size - offset])
            self._skip_message("other", f"only IMAGE is read, not {header.kind!r}")
            return
        body = np.empty(header.size, np.uint8).data
        device = self._devices.get(header.device)
        try:
            receive_into(connection, body)
            received_s = time.time()
            sub_volume = unpack_image(header, body, self._settings.spacing_mm, self._transform_spacing_mm)
            if device is None and len(self._devices) >= MAX_LIVE_STREAMS:
                raise InputError("there are too many devices")
        except (InputError, OSError) as error:
            self._skip_message("bad", str(error))
            if device:
                device.assembler.invalidate(header.timestamp_s)
                device.lost_timestamps_s.add(header.timestamp_s)
            if isinstance(error, OSError):
                raise
            return
        if device is None:
            sink = self._open_sink(f"{self.name}/{header.device}", self._skipped_counts)
            if sink is None:
                return self._skip_message("other", f"only the first device is read, not {header.device!r}")
            device = self._devices[header.device] = _Device(sink, self._settings.frame_rate)
        is_unit_spacing = has_unit_spacing(sub_volume.grid[1].steps)
        device.has_placeholder_spacing = self._settings.spacing_mm is None and is_unit_spacing
        for frame in device.assembler.add(sub_volume):
            device.put(frame, received_s)
        device.last_message_s = time.monotonic()

    def _skip_message(self, kind: str, cause: str) -> None:
        self._skipped_counts[kind] += 1
        if cause not in self._logged_causes and len(self._logged_causes) < _MAX_LOGGED_CAUSES:
            self._logged_causes.add(cause)
            log.warning("%s: skipped a message: %s", self.name, cause)


def _enable_keepalive(connection: socket.socket) -> None:
    """Detect a sender that was powered off without closing, within about 20 s."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in ("TCP_KEEPIDLE", 5), ("TCP_KEEPALIVE", 5), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3):
        with suppress(AttributeError, OSError):  # each platform has only some of these
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class IgtlClient:
    """Connects to a server such as PLUS, and again whenever the connection is lost."""

    def __init__(self, address: Address, open_sink: OpenSink, settings: ListenSettings) -> None:
        self.address = address
        self._peer = PeerConnection(f"igtl://{address}", open_sink, settings)
        self._idle_s = settings.idle_s
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="igtl", daemon=True)
        self._thread.start()

    def poll(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("the OpenIGTLink client has failed")

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        peer, has_logged = self._peer, False
        try:
            while not self._closing.is_set():
                try:
                    connection = socket.create_connection(
                        (self.address.host.strip("[]"), self.address.port), 2
                    )
                except OSError as error:
                    if not has_logged:
                        log.info("%s: waiting for the server (%s)", peer.name, error.strerror or error)
                    has_logged = True
                else:
                    with connection:
                        if connection.getsockname() != connection.getpeername():  # a TCP self-connection
                            log.info("%s: connected", peer.name)
                            has_logged = False
                            peer.listen(connection, self._closing)
                peer.end_streams(self._idle_s)
                self._closing.wait(RECONNECT_INTERVAL_S)
        finally:
            peer.end_streams()


class IgtlServer:
    """Waits for senders. Each connection is its own set of streams."""

    def __init__(
        self, address: Address, allowlist: PeerAllowlist, open_sink: OpenSink, settings: ListenSettings
    ) -> None:
        self._allowlist, self._open_sink, self._settings = allowlist, open_sink, settings
        self._closing = threading.Event()
        self._threads: set[threading.Thread] = set()
        self._server = ThreadedServer(address, self._serve)
        self.address = self._server.address

    def poll(self) -> None:
        """Each connection's thread handles its own timeouts."""

    def close(self) -> None:
        self._closing.set()
        self._server.stop()
        for thread in self._threads.copy():
            thread.join()

    def _serve(self, connection: socket.socket, address: tuple) -> None:
        if not self._allowlist.is_allowed(address[0]) or len(self._threads) >= 4 * MAX_LIVE_STREAMS:
            log.warning(
                "Connection from %s rejected: it is not in --allow, or there are too many", address[0]
            )
            return
        peer = PeerConnection(f"igtl://{address[0]}:{address[1]}", self._open_sink, self._settings)
        self._threads.add(threading.current_thread())
        try:
            peer.listen(connection, self._closing)
        finally:
            peer.end_streams()
            self._threads.discard(threading.current_thread())


def receive_frames(
    address: str, feed: LiveFeed, spacing_mm: Triple | None = None, frame_rate: float | None = None
) -> None:
    """Put the volumes of a server's first device into `feed`, as one stream, until the feed is stopped."""
    sinks: Iterator[FrameSink] = iter([feed])
    settings = ListenSettings(idle_s=float("inf"), spacing_mm=spacing_mm, frame_rate=frame_rate)
    with closing(IgtlClient(Address.parse(address), lambda *_: next(sinks, None), settings)) as client:
        while not feed.stopped.wait(_POLL_INTERVAL_S):
            client.poll()
