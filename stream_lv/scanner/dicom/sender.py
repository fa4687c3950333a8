"""Send DICOM objects by C-STORE."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from pydicom import dcmread, uid
from pydicom.dataset import Dataset
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, _config
from pynetdicom.association import Association

from stream_lv.errors import InputError
from stream_lv.runtime.network import Address
from stream_lv.scanner.sockets import create_tls_context

_OPTIONS = ("per", "from", "ca", "cert", "key")


class DicomDestination:
    """`dicom://[AE@]HOST:PORT`, or `dicoms://` for TLS.

    The query may hold `from` (our AE title), `per` (`loop` or `volume`), and the PEM files `ca`,
    `cert` and `key`.
    """

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.rpartition("://")
        location, _, query = rest.partition("?")
        self.options = dict(parse_qsl(query, keep_blank_values=True))
        is_valid = scheme in ("", "dicom", "dicoms") and set(self.options) <= set(_OPTIONS)
        if not is_valid or self.options.get("per", "loop") not in ("loop", "volume"):
            raise InputError(
                f"{url!r}: write dicom://[AE@]HOST:PORT, with ?per=volume for a volume per instance"
            )
        self.address = Address.parse(unquote(location.rstrip("/")))
        self._tls = None
        if scheme == "dicoms":
            certificate, key, authority = (
                Path(self.options[name]) if name in self.options else None for name in ("cert", "key", "ca")
            )
            self._tls = (
                create_tls_context(certificate, key, authority, server=False),
                self.address.host.strip("[]"),
            )

    @contextmanager
    def connect(self, contexts: Iterable[tuple[str, str]]) -> Iterator[Association]:
        """An association for these pairs of SOP class and transfer syntax."""
        _config.STORE_SEND_CHUNKED_DATASET = True
        _config.LOG_HANDLER_LEVEL = "none"
        address = self.address
        try:
            ae = AE(self.options.get("from", "STREAM_LV_SEND"))
            ae.connection_timeout, ae.dimse_timeout, ae.network_timeout = 10, 300, None
            for sop_class, syntax in dict.fromkeys(contexts):
                ae.add_requested_context(sop_class, syntax)
                ae.add_requested_context(
                    sop_class, uid.ImplicitVRLittleEndian
                )  # the default that every SCP supports
            association = ae.associate(
                address.host.strip("[]"),
                address.port,
                ae_title=address.name or "STREAM_LV",
                tls_args=self._tls,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot send to {address}: {error}") from error
        if association.is_rejected:
            raise InputError(
                f"{address} rejected the association. Check its AE title, and that it allows {ae.ae_title}."
            )
        if association.rejected_contexts and not association.accepted_contexts:
            raise InputError(f"{address} does not store this kind of object. Enable its SOP class there.")
        if not association.is_established:
            raise InputError(
                f"no DICOM service answers at {address}. Check that it runs and allows this host."
            )
        transport: Any = association.dul.socket
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            yield association
        except BaseException:
            association.abort()
            raise
        association.release()

    def send(self, association: Association, item: Path | Dataset) -> None:
        if isinstance(item, Path):
            context = _read_context(item)
            if context not in [
                (accepted.abstract_syntax, accepted.transfer_syntax[0])
                for accepted in association.accepted_contexts
            ]:
                item = dcmread(item)
        try:
            status = association.send_c_store(item).get("Status")
        except ValueError as error:
            raise InputError(f"{self.address} does not store this kind of object: {error}") from error
        except RuntimeError:
            status = None
        if status is None:
            raise InputError(f"{self.address} closed the connection before it had stored the object.")
        if status and status >> 12 != 0xB:  # B is stored, with a warning
            cause = "is out of disk space" if status >> 8 == 0xA7 else "refused the object"
            raise InputError(f"{self.address} {cause} (DICOM status {status:04X}).")


def send_files(paths: Iterable[Path], url: str) -> None:
    """Send files to a `DicomDestination`. Raises `InputError` unless every one is stored."""
    destination, files = DicomDestination(url), [Path(path) for path in paths]
    with destination.connect(map(_read_context, files)) as association:
        for path in files:
            destination.send(association, path)


def _read_context(path: Path) -> tuple[str, str]:
    meta = read_file_meta_info(path)
    return meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID
