"""Philips' native 3D DICOM: beam-space volumes and an ECG, as record streams in private group 200D.

The layout is known only from research code, so every redundancy in it is checked, and a file that fails a
check is rejected.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from isal import isal_zlib
from pydicom.dataset import Dataset

from stream_lv.core.acquisition import EcgTrace
from stream_lv.errors import InputError, LocalFaultError
from stream_lv.files.calibration import apply_confirmation
from stream_lv.files.dicom import DicomFile, find_private_tag, get_numbers, get_text, locate_value
from stream_lv.files.dicom_context import read_context
from stream_lv.files.frustum import Frustum, build_beam_space_recording
from stream_lv.files.limits import MAX_FRAMES, MAX_VOLUME_BYTES, check_size
from stream_lv.files.recording import RawRecording
from stream_lv.files.vendors import PHILIPS_EXPORT_ADVICE

FORMAT = "Philips native 3D DICOM"
VOLUME_STREAM, ECG_STREAM = "UDM_USD_DATATYPE_DIN_3D_ECHO", "UDM_USD_DATATYPE_DIN_PHYSIO"

# Elements of group 200D, by their usual block
_STREAMS, _STREAM_NAME, _STREAM_CONTENT = 0x3CF5, 0x300D, 0x3CF1
_RECORD_COUNT, _RECORD_BYTES, _COMPRESSION, _RECORDS, _RECORD_HEADERS = 0x3010, 0x3011, 0x3CFA, 0x3CF3, 0x3CFB
_COUNTS, _PITCHES, _VOLUME_RATE = 0x3315, 0x3316, 0x3207
_RANGE_BOUNDS, _PLANE_BOUNDS, _BEAM_BOUNDS = (0x3102, 0x3103), (0x3104, 0x3105), (0x3203, 0x3204)
_CREATOR_NUMBERS = {0x30: 33, 0x31: 34, 0x32: 35, 0x33: 36, 0x3C: 45}

_RECORD_HEADER = np.dtype(
    {
        "names": ["time_us", "flags", "payload_bytes"],
        "formats": ["<u8", "<u2", "<u4"],
        "offsets": [0, 14, 16],
        "itemsize": 32,
    }
)
_R_WAVE_FLAG = 0x0040
_MAX_ECG_RECORD_BYTES = 1024
_RATE_TOLERANCE, _HEART_RATE_TOLERANCE = 0.1, 0.25
_RR_RANGE_S = (0.2, 3.0)


def is_philips_native(dicom: DicomFile) -> bool:
    return all(_find_tag(dicom.header, element) in dicom.header for element in (_STREAMS, _COUNTS))


def _find_tag(elements: Dataset, element: int) -> int:
    """The tag in its usual block, or else in the block of its creator."""
    tag, creator = 0x200D0000 | element, f"Philips US Imaging DD {_CREATOR_NUMBERS[element >> 8]:03d}"
    return tag if tag in elements else find_private_tag(elements, 0x200D, creator, element & 0xFF) or tag


def _get_values(elements: Dataset, element: int, count: int = 1) -> np.ndarray:
    values = get_numbers(elements, _find_tag(elements, element))
    _check_format(len(values) == count, f"(200D,{element:04X}) does not hold {count} number(s)")
    return values


def _check_format(condition: object, failure: str) -> None:
    if not condition:
        raise InputError(failure)


@contextmanager
def _add_export_advice() -> Iterator[None]:
    try:
        yield
    except LocalFaultError:
        raise
    except InputError as error:
        raise type(error)(
            f"this is Philips' native 3D format, in a layout that cannot be read: {str(error).rstrip('.')}. "
            f"{PHILIPS_EXPORT_ADVICE}"
        ) from None


class _RecordStream:
    """A sequence of records, each a 32-byte header and a payload.

    Attributes
    ----------
    headers
        (records,) of `_RECORD_HEADER`.
    """

    def __init__(self, dicom: DicomFile, content: Dataset, max_record_bytes: int) -> None:
        self._dicom = dicom
        compression = get_text(content, _find_tag(content, _COMPRESSION))
        _check_format(compression in ("ZLib", "None"), f"its compression is {compression[:20]!r}")
        self._is_compressed = compression == "ZLib"
        self._decoded_bytes = int(_get_values(content, _RECORD_BYTES)[0]) - _RECORD_HEADER.itemsize
        _check_format(
            0 < self._decoded_bytes <= max_record_bytes, f"a record has {self._decoded_bytes} bytes"
        )

        start, length = locate_value(content, _find_tag(content, _RECORDS))
        _check_format(length >= 8, "its record table is empty")
        stated_length, count = struct.unpack("<II", dicom.read_bytes(start, 8))
        table_bytes, header_bytes = 8 + 4 * count, _RECORD_HEADER.itemsize
        _check_format(count == _get_values(content, _RECORD_COUNT)[0], "its two record counts differ")
        _check_format(0 < count <= MAX_FRAMES, f"it claims {count:,} records")
        _check_format(max(stated_length, table_bytes) <= length, "its record table exceeds its element")
        dicom.read_bytes(start + length - 1, 1)  # raises if the file is truncated
        offsets = np.frombuffer(dicom.read_bytes(start + 8, 4 * count), "<u4").astype(np.int64)
        sizes = np.diff(offsets, append=length) - header_bytes
        _check_format(offsets[0] >= table_bytes and sizes.min() > 0, "its record offsets do not increase")
        self._payload_offsets = (start + offsets + header_bytes).tolist()
        # No zlib stream is much longer than its data, and bytes after the stream are padding.
        self._payload_sizes = np.minimum(sizes, self._decoded_bytes * 9 // 8 + 1024).tolist()

        copy_start, copy_length = locate_value(content, _find_tag(content, _RECORD_HEADERS))
        _check_format(copy_length == count * header_bytes, "its record headers are not 32 bytes long")
        copy = dicom.read_bytes(copy_start, copy_length)
        headers = b"".join(
            dicom.read_bytes(offset - header_bytes, header_bytes) for offset in self._payload_offsets
        )
        _check_format(headers == copy, "its record headers differ from their copy")
        self.headers = np.frombuffer(headers, _RECORD_HEADER)
        _check_format(
            self.headers["payload_bytes"].max() <= self._decoded_bytes, "a payload exceeds its record"
        )

    def get_times_s(self, origin_us: int) -> np.ndarray:
        return (self.headers["time_us"].astype(np.int64) - np.uint64(origin_us).astype(np.int64)) / 1e6

    def read_payload(self, index: int) -> bytes:
        data = self._dicom.read_bytes(self._payload_offsets[index], self._payload_sizes[index])
        if not self._is_compressed:
            _check_format(len(data) >= self._decoded_bytes, f"record {index + 1} is too short")
            return data
        stream = isal_zlib.decompressobj()
        try:
            data = stream.decompress(data, self._decoded_bytes + 1)
        except isal_zlib.error:  # type: ignore[misc]
            raise InputError(f"the zlib data of record {index + 1} is damaged") from None
        is_complete = stream.eof and len(data) == self._decoded_bytes
        _check_format(is_complete, f"record {index + 1} does not decompress to {self._decoded_bytes} bytes")
        return data


def open_philips_native(dicom: DicomFile) -> RawRecording:
    with _add_export_advice():
        return apply_confirmation(_open_recording(dicom))


def _open_recording(dicom: DicomFile) -> RawRecording:
    header = dicom.header
    counts, pitches = _decode_sizes(header, _COUNTS), _decode_sizes(header, _PITCHES)
    check_size(1, counts, np.dtype(np.uint8))
    _check_format(
        all(np.less_equal(counts, pitches)), f"its sample counts {counts} exceed their pitches {pitches}"
    )
    sample_count, plane_count, beam_count = counts
    frustum = Frustum(
        _get_axis(header, _PLANE_BOUNDS, plane_count),
        _get_axis(header, _BEAM_BOUNDS, beam_count),
        _get_axis(header, _RANGE_BOUNDS, sample_count),
    )
    volume_content, ecg_content = _find_streams(dicom)
    stored_shape = (beam_count, pitches[1], pitches[0])
    payload_bytes = beam_count * pitches[1] * pitches[0]
    max_record_bytes = min(2 * pitches[0] * pitches[1] * pitches[2] + 2**20, MAX_VOLUME_BYTES)
    volumes = _RecordStream(dicom, volume_content, max_record_bytes)
    _check_format(
        (volumes.headers["payload_bytes"] == payload_bytes).all(),
        f"its volumes do not have the {payload_bytes} bytes that their pitches imply",
    )

    def load_beams(index: int) -> np.ndarray:
        with _add_export_advice():
            stored = np.frombuffer(volumes.read_payload(index), np.uint8, payload_bytes).reshape(stored_shape)
        return stored[:, :plane_count, :sample_count].swapaxes(0, 1)

    volumes.read_payload(0)
    origin_us = int(volumes.headers["time_us"][0])
    times_s = volumes.get_times_s(origin_us)
    _check_volume_times(header, times_s)
    recording = build_beam_space_recording(FORMAT, len(times_s), frustum, load_beams)
    attributes = dicom.attributes()
    attributes.pop("FrameTime", None)  # that of the 2D preview
    context = replace(read_context(dicom, attributes), probe_position_mm=recording.context.probe_position_mm)
    if ecg_content is not None:
        ecg, r_wave_times_s = _read_ecg(_RecordStream(dicom, ecg_content, _MAX_ECG_RECORD_BYTES), origin_us)
        _check_format(
            ecg.times_s[0] <= times_s[-1] and ecg.times_s[-1] >= 0, "its ECG does not overlap its volumes"
        )
        _check_r_waves(header, r_wave_times_s)
        context = replace(
            context, ecg=ecg, r_wave_times_s=tuple(r_wave_times_s.tolist()) or context.r_wave_times_s
        )
    return replace(recording, times_s=times_s, attributes=attributes, context=context)


def _decode_sizes(header: Dataset, element: int) -> list[int]:
    """The sizes along range, plane and beam. Each is stored XORed with a fourth value."""
    *sizes, key = map(int, _get_values(header, element, 4))
    return [size ^ key for size in sizes]


def _get_axis(header: Dataset, bounds: tuple[int, int], count: int) -> np.ndarray:
    low, high = (_get_values(header, element)[0] for element in bounds)
    _check_format(low < high, f"(200D,{bounds[0]:04X}) is not below (200D,{bounds[1]:04X})")
    return np.linspace(low, high, count)


def _find_streams(dicom: DicomFile) -> tuple[Dataset, Dataset | None]:
    """The content of the volume stream, and that of the ECG stream if it has records."""
    items = dicom.read_items(dicom.header, _find_tag(dicom.header, _STREAMS))
    names = [get_text(item, _find_tag(item, _STREAM_NAME)) for item in items]

    def read_content(index: int) -> Dataset | None:
        contents = dicom.read_items(items[index], _find_tag(items[index], _STREAM_CONTENT))
        has_records = contents and get_numbers(contents[0], _find_tag(contents[0], _RECORD_COUNT)).any()
        return contents[0] if has_records else None

    # The name of the volume stream is confirmed only for Cartesian files. Otherwise it is the second stream.
    index = names.index(VOLUME_STREAM) if VOLUME_STREAM in names else 1
    is_tissue = index < len(names) and not any(
        word in names[index] for word in ("2D", "COLOR", "DOPPLER", "PHYSIO")
    )
    if not is_tissue or (volume_content := read_content(index)) is None:
        raise InputError("it has no stream of 3D tissue volumes")
    return volume_content, read_content(names.index(ECG_STREAM)) if ECG_STREAM in names else None


def _check_volume_times(header: Dataset, times_s: np.ndarray) -> None:
    if len(times_s) == 1:
        return
    _check_format((np.diff(times_s) > 0).all(), "its volume timestamps do not increase")
    rate_hz = 1 / np.median(np.diff(times_s))
    _check_format(1 < rate_hz < 1000, f"its timestamps give {rate_hz:.4g} volumes/s")
    for stated_hz in get_numbers(header, _find_tag(header, _VOLUME_RATE))[:1]:
        _check_format(
            stated_hz == 0 or abs(rate_hz / stated_hz - 1) <= _RATE_TOLERANCE,
            f"its timestamps give {rate_hz:.4g} volumes/s, and its header {stated_hz:.4g}",
        )


def _read_ecg(stream: _RecordStream, origin_us: int) -> tuple[EcgTrace, np.ndarray]:
    """The trace and the R-wave times. Each record is one sample of int16 channels, of which ECG is first."""
    times_s = stream.get_times_s(origin_us)
    _check_format((np.diff(times_s) > 0).all(), "its ECG timestamps do not increase")
    _check_format(stream.headers["payload_bytes"].min() >= 2, "its ECG records are empty")
    samples = b"".join(stream.read_payload(index)[:2] for index in range(len(times_s)))
    is_flagged = (stream.headers["flags"] & _R_WAVE_FLAG).astype(bool)
    r_wave_times_s = times_s[is_flagged & ~np.append(False, is_flagged[:-1])]
    return EcgTrace(times_s, np.frombuffer(samples, "<i2").astype(np.float32)), r_wave_times_s


def _check_r_waves(header: Dataset, r_wave_times_s: np.ndarray) -> None:
    if len(r_wave_times_s) < 2:
        return
    interval_s = np.median(np.diff(r_wave_times_s))
    failure = f"its R waves give {60 / interval_s:.0f} beats/min"
    _check_format(_RR_RANGE_S[0] <= interval_s <= _RR_RANGE_S[1], failure)
    for stated_bpm in get_numbers(header, "HeartRate")[:1]:
        is_consistent = stated_bpm == 0 or abs(60 / interval_s / stated_bpm - 1) <= _HEART_RATE_TOLERANCE
        _check_format(is_consistent, f"{failure}, and its Heart Rate is {stated_bpm:.0f}")
