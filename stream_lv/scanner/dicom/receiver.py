"""A DICOM storage service that streams every object to disk, and validates it afterwards.

pynetdicom's public interface can neither spool to a chosen directory nor bound a PDU's size, so this module
replaces parts of an association. pyproject.toml bounds the library's version for that reason.
"""

import io
import os
import socket
import ssl
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from stream_lv.errors import InputError
from stream_lv.runtime.network import Address
from stream_lv.scanner.allowlist import PeerAllowlist
from stream_lv.scanner.ingest_queue import IngestQueue
from stream_lv.scanner.logger import log
from stream_lv.scanner.sockets import receive_into, serve_in_thread

AE_TITLE = "STREAM_LV"
STORED, OUT_OF_RESOURCES, NOT_UNDERSTOOD = 0x0000, 0xA700, 0xC000
PDU_BYTES = 2**20
MAX_OBJECT_BYTES = 2**32 + 2**28
MAX_ASSOCIATIONS = 32
TIMEOUT_S = 60.0

_MAX_COMMAND_BYTES = 2**16
_FLUSH_BYTES = 2 * 2**20
_CHECK_DISK_BYTES = 32 * 2**20
_PREFERRED_SYNTAXES = (  # uncompressed, then lossless without an optional codec, then lossless
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)


class DicomReceiver:
    """Answers C-ECHO and C-STORE, for every storage class and transfer syntax.

    Attributes
    ----------
    address
        Where it listens.
    """

    def __init__(
        self,
        address: Address,
        ingest_queue: IngestQueue,
        allowlist: PeerAllowlist,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._ingest_queue, self._allowlist = ingest_queue, allowlist
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        _config.LOG_HANDLER_LEVEL = "none"
        try:
            self._ae = AE(address.name or AE_TITLE)
        except ValueError as error:
            raise InputError(f"--dicom {address}: {error}") from error
        self._ae.add_supported_context(Verification)
        self._ae.maximum_pdu_size, self._ae.maximum_associations = PDU_BYTES, MAX_ASSOCIATIONS
        self._ae.network_timeout = TIMEOUT_S
        handlers: Any = [
            (evt.EVT_CONN_OPEN, self._on_connection_opened),
            (evt.EVT_REQUESTED, self._on_association_requested),
            (evt.EVT_C_STORE, self._on_c_store),
        ]
        try:
            self._server = self._ae.make_server(
                (address.host.strip("[]"), address.port),
                evt_handlers=handlers,
                server_class=_AssociationServer,
                request_handler=partial(_ConnectionHandler, allowlist, tls),
            )
        except OSError as error:
            raise InputError(f"cannot listen on {address.host}:{address.port}: {error.strerror}") from error
        self.address = Address(address.host, self._server.server_address[1], self._ae.ae_title)
        self._stop_serving = serve_in_thread(self._server)

    def poll(self) -> None:
        self._ingest_queue.poll()

    def close(self) -> None:
        self._stop_serving()
        associations = self._server.active_associations
        for association in associations:
            _close_connection(association)
        for association in associations:  # one may be in the middle of storing
            association.join(TIMEOUT_S)
        self._ingest_queue.close()

    def _on_connection_opened(self, event: evt.Event) -> None:
        association: Any = event.assoc
        association.dimse = _SpoolingProvider(association, self._ingest_queue)
        association.dul.socket.recv = partial(_receive_pdu, association.dul.socket.socket)

        def release() -> None:
            association.dimse.discard()
            # Otherwise a peer that disconnects without a request occupies its slot until the timeout.
            association.dul.to_user_queue.put(None)

        association.dul.run = partial(_run_thread, association, association.dul.run, release)
        association.run = partial(_run_thread, association, association.run, lambda: None)

    def _on_association_requested(self, event: evt.Event) -> None:
        requestor: Any = event.assoc.requestor
        if not self._allowlist.is_allowed(requestor.address, title := requestor.primitive.calling_ae_title):
            log.warning(
                "Association rejected: calling AE %r at %s is not in --allow", title, requestor.address
            )
            event.assoc.acse.send_reject(0x01, 0x01, 0x03)
            event.assoc.kill()
        for context in requestor.primitive.presentation_context_definition_list:  # the first is accepted
            context.transfer_syntax = sorted(context.transfer_syntax, key=_rank_transfer_syntax)

    def _on_c_store(self, event: evt.Event) -> int:
        spool, requestor = event.request.DataSet, event.assoc.requestor  # type: ignore[union-attr]
        sender = f"dicom://{requestor.ae_title}@{requestor.address}"
        if not isinstance(spool, _DataSetSpool):
            return NOT_UNDERSTOOD
        try:
            if (path := spool.finish()) is None:
                return NOT_UNDERSTOOD
            self._ingest_queue.accept(path, sender, spool.last_byte_s)
        except OSError as error:
            self._ingest_queue.output.log_outcome(sender, "turned away", error.strerror or str(error))
            return OUT_OF_RESOURCES
        finally:
            spool.discard()
        return STORED


class _AssociationServer(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = MAX_ASSOCIATIONS

    def service_actions(self) -> None:
        """pynetdicom collects garbage here, which would stall a live stream."""


class _ConnectionHandler(RequestHandler):
    """Checks the peer's address and does the TLS handshake on the connection's thread, to block no other."""

    def __init__(self, allowlist: PeerAllowlist, tls: ssl.SSLContext | None, *arguments: Any) -> None:
        self._allowlist, self._tls = allowlist, tls
        super().__init__(*arguments)

    def handle(self) -> None:
        host = self.client_address[0]
        try:
            if not self._allowlist.is_allowed(host):
                raise ConnectionRefusedError("it is not in --allow")
            if len(self.server.active_associations) >= 2 * MAX_ASSOCIATIONS:
                raise ConnectionRefusedError("there are too many connections")
            self.request.settimeout(TIMEOUT_S)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                self.request = self._tls.wrap_socket(self.request, server_side=True)
        except OSError as error:
            log.warning("Connection from %s rejected: %s", host, error)
            self.request.close()
            return
        super().handle()


def _rank_transfer_syntax(syntax: uid.UID) -> int:
    return (*_PREFERRED_SYNTAXES, syntax).index(syntax)


def _run_thread(association: Association, run: Callable[[], None], release: Callable[[], None]) -> None:
    """One of an association's two threads, which pynetdicom lets die when a peer violates the protocol."""
    try:
        run()
    except Exception as error:
        log.warning(
            "Connection from %s closed after an invalid message: %r", association.requestor.address, error
        )
    finally:
        _close_connection(association)
        release()


def _close_connection(association: Any) -> None:
    if connection := association.dul.socket.socket:
        with suppress(OSError):  # beneath any TLS, which another thread may be using
            socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _receive_pdu(connection: socket.socket, size: int) -> bytearray:
    """In place of pynetdicom's reader, which takes 4 kB at a time and trusts any length."""
    buffer = bytearray(size if size <= 16 * PDU_BYTES else 0)
    try:
        receive_into(connection, memoryview(buffer))
    except OSError:
        return bytearray()
    return buffer


class _SpoolingProvider(DIMSEServiceProvider):
    """Gives each incoming message a `_DataSetSpool` for its data set.

    pynetdicom's own spooling uses the system's temporary directory, leaves files behind when a sender
    aborts, and drops the connection when the disk is full.
    """

    def __init__(self, association: Association, ingest_queue: IngestQueue) -> None:
        super().__init__(association)
        self._ingest_queue = ingest_queue
        self._spool: _DataSetSpool | None = None

    def receive_primitive(self, primitive: Any) -> None:
        if self.message is None:
            self.message = DIMSEMessage()
            self.message.data_set = self._spool = _DataSetSpool(self.message, self.assoc, self._ingest_queue)
        if self.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
            raise ValueError("its command set exceeds 64 kB")
        super().receive_primitive(primitive)
        if self.message is None:
            self._spool = None

    def discard(self) -> None:
        """Delete the partial file of an unfinished object."""
        if self._spool is not None:
            self._spool.discard()
        self.message = self._spool = None


class _DataSetSpool(io.BytesIO):
    """Writes a data set to a private file. After an error it discards the rest, so that a status is sent."""

    def __init__(self, message: DIMSEMessage, association: Association, ingest_queue: IngestQueue) -> None:
        super().__init__()
        self._get_command = lambda: (message.command_set, message.context_id)
        self._association, self._ingest_queue = association, ingest_queue
        self._file: IO[bytes] | None = None
        self._path: Path | None = None
        self._size = self._checked_size = self._flushed_size = 0
        self._error: OSError | None = None
        self.last_byte_s = 0.0

    def write(self, data: Any) -> int:
        if self._error is None:
            try:
                if self._file is None or self._size - self._checked_size >= _CHECK_DISK_BYTES:
                    self._check_free_space()
                file = self._file or self._open_file()
                self._size += file.write(data)
                if self._size - self._flushed_size >= _FLUSH_BYTES and hasattr(os, "posix_fadvise"):
                    # This starts the write to disk, so that little is left to wait for at the end.
                    os.posix_fadvise(file.fileno(), self._flushed_size, 0, os.POSIX_FADV_DONTNEED)
                    self._flushed_size = self._size
            except OSError as error:
                self._error = error
                self.discard()
        self.last_byte_s = time.time()
        return len(data)

    def finish(self) -> Path | None:
        if self._error:
            raise self._error
        if self._file:
            self._file.close()
        return self._path

    def discard(self) -> None:
        if self._file and self._path:
            with suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
        self._file = self._path = None

    def __del__(self) -> None:
        self.discard()

    def _check_free_space(self) -> None:
        self._checked_size = self._size
        if self._size > MAX_OBJECT_BYTES:
            raise OSError("the object is larger than 4 GiB")
        if not self._ingest_queue.output.has_free_space():
            raise OSError(self._ingest_queue.output.disk_full_message)

    def _open_file(self) -> IO[bytes]:
        command, context_id = self._get_command()
        (context,) = (
            context for context in self._association.accepted_contexts if context.context_id == context_id
        )
        meta = create_file_meta(
            sop_class_uid=command.AffectedSOPClassUID,
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
        )
        descriptor, name = tempfile.mkstemp(dir=self._ingest_queue.incoming)
        self._path, self._file = Path(name), os.fdopen(descriptor, "wb")
        self._file.write(bytes(128) + b"DICM" + encode_file_meta(meta))
        return self._file
