"""Detect a file's format from its first bytes, and open it."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from stream_lv.errors import InputError
from stream_lv.files.decoding import GZIP_MAGIC
from stream_lv.files.echoxflow import is_zipped_store, open_echoxflow
from stream_lv.files.limits import NotVolumetricError
from stream_lv.files.recording import RawRecording, TruncatedFileError

FileFormat = Literal["dicom", "nrrd", "nifti", "metaimage", "kretz", "zarr", "picture"]

_PICTURE_MAGIC = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|RIFF....AVI |....ftyp", re.DOTALL)
_METAIMAGE_FIELD = re.compile(rb"^(\xef\xbb\xbf)?\s*(ObjectType|NDims)\s*=", re.MULTILINE)


def detect_format(path: Path) -> FileFormat | None:
    with path.open("rb") as file:
        start = file.read(4096)
    if start[128:132] == b"DICM":
        return "dicom"
    if start.startswith(b"NRRD"):
        return "nrrd"
    if start.startswith(b"KRETZFILE"):
        return "kretz"
    if start.startswith(b"PK\3\4"):
        return "zarr" if is_zipped_store(path) else None
    if start.startswith(GZIP_MAGIC):
        try:
            start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, 348)
        except zlib.error:
            return None
    elif _METAIMAGE_FIELD.search(start[:512]):
        return "metaimage"
    elif re.match(rb"[\x02\x08]\0[\0-\x18]\0([A-Z]{2}|.\0\0\0)", start, re.DOTALL):  # DICOM with no preamble
        return "dicom"
    if start[344:348] in (b"n+1\0", b"ni1\0") or start[4:8] in (b"n+2\0", b"ni2\0"):
        return "nifti"
    return "picture" if _PICTURE_MAGIC.match(start) else None


def open_file(path: Path, wait: Callable[[], bool] | None = None) -> RawRecording:
    """With `wait`, a QLAB file opens before its pixel data is complete."""
    if path.stat().st_size == 0:
        raise TruncatedFileError("the file is empty. Copy or export it again.")
    if path.name.endswith((".img", ".img.gz")):  # the data file of a NIfTI pair
        stem = path.name.rpartition(".img")[0]
        path = next(filter(Path.is_file, (path.with_name(stem + each) for each in (".hdr", ".hdr.gz"))), path)
    match detect_format(path):
        case "dicom":
            return _open_dicom(path, wait)
        case "nrrd":
            from stream_lv.files.nrrd import open_nrrd

            return open_nrrd(path)
        case "nifti":
            from stream_lv.files.nifti import open_nifti

            return open_nifti(path)
        case "metaimage":
            from stream_lv.files.metaimage import open_metaimage

            return open_metaimage(path)
        case "kretz":
            from stream_lv.files.kretz import open_kretz_file

            return open_kretz_file(path)
        case "zarr":
            return open_echoxflow(path)
        case "picture":
            raise NotVolumetricError
    raise InputError(
        "this is not a 3D ultrasound DICOM, NRRD, NIfTI, MetaImage, Kretz or EchoXFlow file. "
        "Export the loop as one of those, and extract it if it is in an archive."
    )


def _open_dicom(path: Path, wait: Callable[[], bool] | None) -> RawRecording:
    from stream_lv.files import enhanced_us, kretz, philips_native, qlab, vendors
    from stream_lv.files.dicom import DicomFile

    dicom = DicomFile(path)
    if qlab.is_qlab(dicom):
        return qlab.open_qlab(dicom, wait)
    if dicom.sop_class == enhanced_us.SOP_CLASS:
        return enhanced_us.open_enhanced_us(dicom)
    if philips_native.is_philips_native(dicom):
        return philips_native.open_philips_native(dicom)
    vendors.read_trailing_elements(dicom)
    if (recording := kretz.open_embedded_kretz(dicom)) is None:
        raise vendors.create_unsupported_error(dicom)
    return recording
