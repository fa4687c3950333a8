"""Parse a DICOM file incrementally, without loading its bulk data."""

import os
import re
import struct
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset, read_sequence_item
from pydicom.valuerep import DT

from stream_lv.errors import InputError
from stream_lv.files.dicom_streams import BulkSkippingReader, InflatingReader
from stream_lv.files.recording import TruncatedFileError

PER_FRAME_GROUPS = 0x52009230
PIXEL_DATA = 0x7FE00010
UNDEFINED_LENGTH = 0xFFFFFFFF

STUDY_ATTRIBUTES = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
    "StudyInstanceUID",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_INSTANCE_ATTRIBUTES = (
    "SeriesInstanceUID",
    "SOPClassUID",
    "SOPInstanceUID",
    "FrameOfReferenceUID",
    "InstanceNumber",
    "AcquisitionDateTime",
    "FrameTime",
    "TriggerTime",
    "ManufacturerModelName",
)
_NUMERIC_ATTRIBUTES = ("PatientSize", "PatientWeight", "FrameTime", "TriggerTime")
_TEXT_VRS = (None, "UN", "LO", "SH", "IS", "DS")
_MAX_TRAILER_BYTES = 2**20

# Scanners often violate the rules on value lengths and characters, which does not affect a volume.
warnings.filterwarnings("ignore", module=r"pydicom\.(valuerep|charset|filereader|values)")


class DicomFile:
    """A DICOM file, parsed up to its per-frame groups or its pixel data.

    Attributes
    ----------
    header
        The top-level elements that have been parsed.
    position
        The offset at which parsing stopped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        with path.open("rb") as file:
            file.seek(132 if file.read(132)[128:] == b"DICM" else 0)
            meta = read_dataset(
                _skip_bulk_values(file), False, True, stop_when=lambda tag, *_: tag >> 16 != 2
            )
            self.position = file.tell()
        self.syntax = uid.UID(meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
        self._inflater = None
        if self.is_deflated:
            self._inflater, self.position = InflatingReader(path, self.position), 0
        self.byte_order = ">" if self.syntax == uid.ExplicitVRBigEndian else "<"
        self._is_implicit = self.syntax == uid.ImplicitVRLittleEndian
        self.header = self._read_until(lambda tag: tag in (PER_FRAME_GROUPS, PIXEL_DATA))
        self._is_implicit = bool(self.header.original_encoding[0])
        self.sop_class = str(self.header.get("SOPClassUID") or meta.get("MediaStorageSOPClassUID") or "")

    @property
    def is_deflated(self) -> bool:
        return bool(self.syntax == uid.DeflatedExplicitVRLittleEndian)

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """The bytes that offsets refer to."""
        if self._inflater is None:
            with self.path.open("rb") as file:
                yield file
        else:
            with self._lock:
                yield cast(IO[bytes], self._inflater)

    def expect_pixel_bytes(self, byte_count: int) -> None:
        """Stop decompressing a deflated file shortly after `byte_count` bytes from `position`."""
        if self._inflater is not None:
            self._inflater.limit = self.position + byte_count + _MAX_TRAILER_BYTES

    def get_size(self) -> int:
        with self.open_stream() as file:
            return file.seek(0, os.SEEK_END)

    def _read_until(self, stop: Callable[[int], bool]) -> Dataset:
        """Continue parsing, up to the first top-level tag for which `stop` is true."""
        with self.open_stream() as file:
            file.seek(self.position)
            elements = read_dataset(
                _skip_bulk_values(file),
                self._is_implicit,
                self.byte_order == "<",
                stop_when=lambda tag, *_: stop(tag),
            )
            self.position = file.tell()
        return elements

    def extend_header(self, stop: Callable[[int], bool] = lambda _: False) -> None:
        """Parse further elements into `header`. They stay raw, so that they keep their offsets."""
        parsed = Dataset(dict(self.header.items()) | dict(self._read_until(stop).items()))
        parsed.set_original_encoding(
            self._is_implicit, self.byte_order == "<", self.header.original_character_set
        )
        self.header = parsed

    def seek_value(self, tag: int) -> int | None:
        """If the next element is `tag`, advance to its value and return its length."""
        size = 8 if self._is_implicit else 12
        with self.open_stream() as file:
            file.seek(self.position)
            prefix = file.read(size)
        if len(prefix) < size or prefix[:4] != struct.pack(f"{self.byte_order}HH", tag >> 16, tag & 0xFFFF):
            return None
        self.position += size
        return int(struct.unpack(f"{self.byte_order}I", prefix[-4:])[0])

    def seek_pixel_data(self) -> int:
        """Advance to the value of Pixel Data, and return its declared length."""
        self.extend_header(lambda tag: tag >= PIXEL_DATA)
        if (length := self.seek_value(PIXEL_DATA)) is None:
            raise TruncatedFileError("it ends before its pixel data. Copy or export it again.")
        return length

    def iterate_items(self, length: int) -> Iterator[Dataset]:
        """Parse the items of the sequence whose value starts at `position`."""
        with self.open_stream() as file:
            file.seek(self.position)
            yield from self._parse_items(file, length, is_bounded_per_item=True)
            self.position = file.tell()

    def read_items(self, elements: Dataset, tag: int) -> list[Dataset]:
        """The items of a sequence in `elements`, at any depth. Their bulk values keep their file offsets."""
        element = elements.get_item(tag, keep_deferred=True)
        if not isinstance(element, RawDataElement):
            return [] if element is None else list(element.value)
        with self.open_stream() as file:
            file.seek(element.value_tell)
            return list(self._parse_items(file, element.length, is_bounded_per_item=False))

    def _parse_items(self, file: IO[bytes], length: int, *, is_bounded_per_item: bool) -> Iterator[Dataset]:
        end, reader = file.tell() + length, _skip_bulk_values(file)
        while length == UNDEFINED_LENGTH or file.tell() < end:
            reader = _skip_bulk_values(file) if is_bounded_per_item else reader
            item = read_sequence_item(reader, self._is_implicit, self.byte_order == "<", "iso8859")
            if item is None:
                return
            yield item

    def read_bytes(self, offset: int, length: int) -> bytes:
        with self.open_stream() as file:
            file.seek(offset)
            data = file.read(length)
        if len(data) != length:
            raise TruncatedFileError(f"it ends before byte {offset + length}. Copy or export it again.")
        return data

    def attributes(self) -> dict[str, str]:
        """The non-empty study, patient and instance attributes, by keyword. Invalid values are omitted."""
        values = {}
        for keyword in (*STUDY_ATTRIBUTES, *_INSTANCE_ATTRIBUTES):
            if keyword in _NUMERIC_ATTRIBUTES:
                numbers = get_numbers(self.header, keyword)
                values[keyword] = f"{numbers[0]:.10g}" if len(numbers) else ""
            else:
                value = self.header.get(keyword)
                values[keyword] = "" if value is None else str(value)
        age = values["PatientAge"].upper().zfill(4)
        values["PatientAge"] = age if re.fullmatch(r"[0-9]{3}[DWMY]", age) else ""
        if not values["AcquisitionDateTime"] and (time := self.header.get("AcquisitionTime")):
            date = self.header.get("AcquisitionDate") or values["StudyDate"]
            values["AcquisitionDateTime"] = f"{date}{time}" if date else ""
        return {keyword: value for keyword, value in values.items() if value}


def _skip_bulk_values(file: IO[bytes]) -> BinaryIO:
    return cast(BinaryIO, BulkSkippingReader(file))


def locate_value(elements: Dataset, tag: int) -> tuple[int, int]:
    """The file offset and the length of an element that has not been decoded."""
    element = elements.get_item(tag, keep_deferred=True)
    if not isinstance(element, RawDataElement) or element.length == UNDEFINED_LENGTH:
        raise InputError(f"its element ({tag >> 16:04X},{tag & 0xFFFF:04X}) is missing or is not binary data")
    return element.value_tell, element.length


def get_text(elements: Dataset, tag: int | str) -> str:
    """An ASCII value without its padding, whatever VR it was stored with. Empty if it is absent."""
    element = elements.get_item(tag, keep_deferred=True)
    value = None if element is None else element.value
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip(" \0")


def get_numbers(elements: Dataset, tag: int | str) -> np.ndarray:
    """An element's values as float64. Empty if it is absent, or if any value is not a finite number."""
    element = elements.get_item(tag, keep_deferred=True)
    if element is None:
        return np.empty(0)
    with suppress(ValueError, TypeError):
        if element.VR in _TEXT_VRS and isinstance(element.value, bytes):
            numbers = np.array(get_text(elements, tag).replace(",", ".").split("\\"), float)
        else:
            numbers = np.array(elements[element.tag].value, float).reshape(-1)
        if np.isfinite(numbers).all():
            return numbers
    return np.empty(0)


def find_private_tag(elements: Dataset, group: int, creator: str, element: int) -> int | None:
    """The tag of a private element, in the block that `creator` reserves. None if it is absent."""
    for block, name in get_private_creators(elements, group).items():
        if name == creator.lower() and (tag := group << 16 | block << 8 | element) in elements:
            return tag
    return None


def get_private_value(elements: Dataset, group: int, creator: str, element: int) -> Any:
    tag = find_private_tag(elements, group, creator, element)
    return None if tag is None else elements[tag].value


def get_private_creators(elements: Dataset, group: int) -> dict[int, str]:
    """The lower-case creator of each private block in `group`."""
    tags = [tag for tag in elements.keys() if tag.group == group and tag.is_private_creator]  # noqa: SIM118
    return {tag.element: get_text(elements, tag).lower() for tag in tags}


def get_instance_number(attributes: dict[str, str]) -> int | None:
    number = attributes.get("InstanceNumber", "")
    return int(number) if re.fullmatch(r"[+-]?[0-9]{1,12}", number) else None


def get_instance_time_s(attributes: dict[str, str], first: dict[str, str]) -> float | None:
    """The acquisition time of an instance that holds one volume, relative to the `first` of its series."""
    timestamp, first_timestamp = _get_precise_timestamp(attributes), _get_precise_timestamp(first)
    number, first_number = get_instance_number(attributes), get_instance_number(first)
    if timestamp and first_timestamp and timestamp != first_timestamp:
        return (timestamp - first_timestamp).total_seconds()
    with suppress(KeyError, ValueError):
        if number is not None and first_number is not None and 0 < float(attributes["FrameTime"]) < 1000:
            return round((number - first_number) * float(attributes["FrameTime"]) / 1000, 6)
    return 0.0 if timestamp and first_timestamp and number == first_number else None


def _get_precise_timestamp(attributes: dict[str, str]) -> datetime | None:
    """Acquisition DateTime, unless it is in whole seconds and Frame Time can be used instead."""
    text = attributes.get("AcquisitionDateTime", "")
    return parse_timestamp(text) if "." in text or "FrameTime" not in attributes else None


def parse_timestamp(text: str) -> datetime | None:
    """A DT value that has at least whole seconds."""
    if len(text) >= 14:
        with suppress(ValueError, OverflowError):
            timestamp = cast(DT, DT(text))
            return datetime.combine(timestamp.date(), timestamp.time(), timestamp.tzinfo or UTC)
    return None
