"""Philips QLAB's Cartesian DICOM export: a whole loop in one private object."""

import math
import struct
from collections.abc import Callable
from datetime import datetime
from io import BytesIO
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from stream_lv.core.frame import IDENTITY_DIRECTION, Triple
from stream_lv.errors import InputError
from stream_lv.files.dicom import (
    STUDY_ATTRIBUTES,
    UNDEFINED_LENGTH,
    DicomFile,
    get_numbers,
    get_private_value,
)
from stream_lv.files.dicom_context import read_context
from stream_lv.files.dicom_pixels import apply_polarity, check_pixel_length, get_pixel_dtype
from stream_lv.files.limits import check_size, describe_spacing_conflict
from stream_lv.files.recording import RawRecording, Shape
from stream_lv.files.voxel_blocks import check_length, read_array

SOP_CLASS = "1.2.840.113543.6.6.1.3.10002"
MANUFACTURER = "PMS QLAB Cart Export"
FORMAT = "Philips QLAB Cartesian DICOM"
_CENTIMETERS = 3


def is_qlab(dicom: DicomFile) -> bool:
    manufacturer = str(dicom.header.get("Manufacturer", ""))
    return dicom.sop_class == SOP_CLASS or manufacturer.strip().lower() == MANUFACTURER.lower()


def open_qlab(dicom: DicomFile, wait: Callable[[], bool] | None = None) -> RawRecording:
    """With `wait`, the pixel data may be incomplete, and loading a volume blocks until it is complete."""
    declared_bytes = dicom.seek_pixel_data()
    header, offset = dicom.header, dicom.position
    if declared_bytes == UNDEFINED_LENGTH:
        raise InputError("this QLAB export was compressed later, which loses its volumes. Use the original.")
    slice_count = _get_private_number(dicom, 0x01, "I")
    if slice_count is None:
        raise InputError(
            "this QLAB export has no slice count, (3001,1001), as happens when an anonymizer removes "
            "private tags. Keep group 3001."
        )
    dtype = get_pixel_dtype(dicom)
    count, shape = int(header.get("NumberOfFrames", 1)), (slice_count, header.Rows, header.Columns)
    check_size(count, shape, dtype)
    volume_bytes = math.prod(shape) * dtype.itemsize
    check_pixel_length(dicom, declared_bytes, count * volume_bytes, is_growing=wait is not None)

    def load(index: int) -> np.ndarray:
        while wait and (available_bytes := dicom.get_size() - offset) < (index + 1) * volume_bytes:
            if not wait():
                check_length(available_bytes, count * volume_bytes)
        with dicom.open_stream() as file:
            return read_array(file, offset + index * volume_bytes, shape, dtype)

    spacing_cm = [
        _get_private_number(dicom, 0x03, "d"),
        header.get("PhysicalDeltaY"),
        header.get("PhysicalDeltaX"),
    ]
    spacing_mm, attributes = 10 * np.array(spacing_cm, float), dicom.attributes()
    recording = RawRecording(
        FORMAT,
        count,
        shape,
        dtype,
        load,
        np.array(IDENTITY_DIRECTION) * spacing_mm[:, None],
        times_s=_parse_times(header, count),
        attributes=attributes,
        context=read_context(dicom, attributes),
        spacing_error=_find_spacing_error(header, spacing_mm),
    )
    return apply_polarity(recording, dicom)


def _get_private_number(dicom: DicomFile, element: int, struct_code: str) -> Any:
    value = get_private_value(dicom.header, 0x3001, "Philips3D", element)
    if value is None and (tag := 0x30011000 + element) in dicom.header:
        value = dicom.header[tag].value
    return struct.unpack("<" + struct_code, value)[0] if isinstance(value, bytes) else value


def _find_spacing_error(header: Dataset, spacing_mm: np.ndarray) -> str | None:
    """A conflict with Pixel Spacing, which converters add. Their default of 1 mm states nothing."""
    pixel_spacing_mm = get_numbers(header, "PixelSpacing")
    if len(pixel_spacing_mm) != 2 or (pixel_spacing_mm == 1).all():
        return None
    stated_mm = np.append(spacing_mm[0], pixel_spacing_mm)
    return describe_spacing_conflict({"Physical Delta": spacing_mm, "Pixel Spacing": stated_mm})


def _parse_times(header: Dataset, count: int) -> np.ndarray | None:
    if len(increments_ms := get_numbers(header, "FrameTimeVector")) == count and increments_ms.any():
        return np.cumsum(increments_ms) / 1000
    interval_ms = get_numbers(header, "FrameTime")[:1]
    return np.arange(count) * interval_ms / 1000 if interval_ms.any() else None


def create_instance(sop_class: str, attributes: dict[str, str]) -> Dataset:
    """An ultrasound object with `attributes`, and with new UIDs for those that they omit."""
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    for key in STUDY_ATTRIBUTES:
        setattr(dataset, key, "")
    for key in ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"):
        setattr(dataset, key, uid.generate_uid(prefix=None))
    dataset.InstanceNumber = dataset.SeriesNumber = 1
    for key, value in attributes.items():
        setattr(dataset, key, value)
    now = datetime.now()
    dataset.ContentDate, dataset.ContentTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.SOPClassUID, dataset.Modality = sop_class, "US"
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 8, 8, 7, 0
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def build_dataset(
    count: int, shape: Shape, spacing_mm: Triple, times_s: list[float] | None, attributes: dict[str, str]
) -> Dataset:
    """A new export's elements, without its uint8 voxels, whose count must be even."""
    if count * math.prod(shape) >= UNDEFINED_LENGTH:
        raise InputError(
            "a DICOM object holds less than 4 GiB. Use .seq.nrrd, or send a volume per instance."
        )
    dataset = create_instance(SOP_CLASS, attributes)
    dataset.Manufacturer, dataset.ImageType = MANUFACTURER, ["DERIVED", "PRIMARY"]
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = count, shape[1], shape[2]
    if times_s is not None and count > 1:
        intervals_ms = np.diff(times_s) * 1000
        dataset.FrameTime = f"{intervals_ms.mean():.10g}"
        if np.ptp(intervals_ms) > 0.002 and count <= 5000:  # a longer vector overflows its length field
            dataset.FrameTimeVector = ["0", *(f"{interval:.3f}" for interval in intervals_ms)]
    dataset.PhysicalUnitsXDirection = dataset.PhysicalUnitsYDirection = _CENTIMETERS
    dataset.PhysicalDeltaX, dataset.PhysicalDeltaY = spacing_mm[2] / 10, spacing_mm[1] / 10
    block = dataset.private_block(0x3001, "Philips3D", create=True)
    block.add_new(0x01, "UL", shape[0])
    block.add_new(0x02, "US", _CENTIMETERS)
    block.add_new(0x03, "FD", spacing_mm[0] / 10)
    block.add_new(0x04, "UI", uid.generate_uid(prefix=None))
    return dataset


def build_header(dataset: Dataset) -> bytes:
    """The bytes that precede the voxels."""
    size = dataset.NumberOfFrames * dataset[0x30011001].value * dataset.Rows * dataset.Columns
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue() + struct.pack("<HH2sHI", 0x7FE0, 0x0010, b"OB", 0, size)


def pad_shape_to_even(count: int, shape: Shape) -> Shape:
    """`shape`, with an empty slice added if the loop would need a pad byte, which misleads SlicerHeart."""
    return (shape[0] + count * shape[0] * shape[1] * shape[2] % 2, shape[1], shape[2])
