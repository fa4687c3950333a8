"""DICOM Enhanced US Volume: one frame for each slice, data type and time, stored in any order."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from pydicom.dataset import Dataset

from stream_lv.errors import InputError
from stream_lv.files.dicom import PER_FRAME_GROUPS, DicomFile, parse_timestamp
from stream_lv.files.dicom_context import read_context
from stream_lv.files.dicom_pixels import apply_polarity, create_slice_reader, get_pixel_dtype
from stream_lv.files.limits import NotVolumetricError, check_size, describe_spacing_conflict
from stream_lv.files.recording import RawRecording, TruncatedFileError

SOP_CLASS = "1.2.840.10008.5.1.4.1.1.6.2"
MAX_SLICES = 500_000

_TEMPORAL_OFFSET_TAG = 0x0020930D
_NON_TEMPORAL_TAGS = (0x00209301, 0x00200032, 0x00189808, 0x00209056, 0x00209057)
_MAX_CACHED_VALUES = 10_000
_EXPORT_AGAIN = "Export it again."
_SLICE_DTYPE = np.dtype(
    [("index", int), ("phase", int), ("time_s", float), ("position_mm", float, 3), ("spacing_mm", float, 2)]
)


class _FunctionalGroups:
    """Looks up an attribute in a frame's functional groups, and then in the shared ones."""

    def __init__(self, header: Dataset) -> None:
        self._shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
        self._cache: dict[tuple[str, bytes | None], Any] = {}

    def get_value(self, frame: Dataset, group: str, keyword: str) -> Any:
        """Most groups repeat between frames, so each distinct encoding is decoded once."""
        element = frame.get_item(group)
        key = (keyword, None if element is None else element.value)
        is_encoded = isinstance(key[1], bytes | None)
        if is_encoded and key in self._cache:
            return self._cache[key]
        items = frame.get(group) or self._shared.get(group)
        value = items[0].get(keyword) if items else None
        if is_encoded and len(self._cache) < _MAX_CACHED_VALUES:
            self._cache[key] = value
        return value

    def get_plane(self, frame: Dataset, system: str) -> tuple[Any, Any]:
        """The position and the orientation in the `Patient` or the `Volume` coordinate system."""
        infix = "Volume" if system == "Volume" else ""
        return (
            self.get_value(frame, f"PlanePosition{infix}Sequence", f"ImagePosition{system}"),
            self.get_value(frame, f"PlaneOrientation{infix}Sequence", f"ImageOrientation{system}"),
        )

    def get_cardiac_value(self, frame: Dataset, keyword: str) -> Any:
        return self.get_value(frame, "CardiacSynchronizationSequence", keyword)


class _SliceTable:
    """The tissue slices of an object, parsed from its per-frame groups.

    Attributes
    ----------
    rows
        (slices,) of `_SLICE_DTYPE`, in stored order.
    axes
        (2, 3) the unit vectors along which y and x increase.
    is_gated
        Whether times count from the R wave.
    """

    def __init__(self, dicom: DicomFile, length: int, stored_count: int) -> None:
        self._groups = groups = _FunctionalGroups(dicom.header)
        pointers = [
            item.get("DimensionIndexPointer") for item in dicom.header.get("DimensionIndexSequence", [])
        ]
        time_dimension = next((k for k, tag in enumerate(pointers) if tag not in _NON_TEMPORAL_TAGS), None)
        self._prefers_offsets = time_dimension is None or pointers[time_dimension] == _TEMPORAL_OFFSET_TAG
        self._first_timestamp: datetime | None = None
        self.is_gated = False
        rows: list[tuple[Any, ...]] = []
        index = -1
        for index, frame in enumerate(dicom.iterate_items(length)):
            if index >= stored_count:
                break
            if groups.get_value(frame, "ImageDataTypeSequence", "DataType") not in (None, "TISSUE_INTENSITY"):
                continue
            if not rows:
                self._read_first_frame(frame)
            position = groups.get_plane(frame, self.system)[0]
            if not position:
                raise InputError(f"frame {index + 1} has no position. {_EXPORT_AGAIN}")
            indices = np.atleast_1d(frame.FrameContentSequence[0].DimensionIndexValues)
            phase = 0 if time_dimension is None else indices[time_dimension]
            spacing = groups.get_value(frame, "PixelMeasuresSequence", "PixelSpacing") or (np.nan, np.nan)
            rows.append((index, phase, self._get_time_s(frame), tuple(position), tuple(spacing)))
        if index + 1 != stored_count:
            raise TruncatedFileError(
                f"it claims {stored_count} frames, but does not describe that many. {_EXPORT_AGAIN}"
            )
        if not rows:
            raise InputError("it holds no TISSUE_INTENSITY frames. Export the gray-scale tissue volume.")
        self.rows = np.array(rows, _SLICE_DTYPE)

    def _read_first_frame(self, frame: Dataset) -> None:
        groups = self._groups
        # Other series and viewers use patient coordinates, which any acquisition geometry may state.
        self.system = "Patient" if all(groups.get_plane(frame, "Patient")) else "Volume"
        if not (cosines := groups.get_plane(frame, self.system)[1]):
            raise InputError(f"its slices have no orientation. {_EXPORT_AGAIN}")
        self.axes = np.array(cosines, float).reshape(2, 3)[::-1]
        self.slice_spacing_mm = float(
            groups.get_value(frame, "PixelMeasuresSequence", "SpacingBetweenSlices") or 0
        )
        self.rr_interval_s = float(groups.get_cardiac_value(frame, "RRIntervalTimeNominal") or 0) / 1000

    def _get_time_s(self, frame: Dataset) -> float:
        """From the first of the standard's attributes that the frame has. NaN if it has none."""
        offset_s = self._groups.get_value(frame, "TemporalPositionSequence", "TemporalPositionTimeOffset")
        if offset_s is not None and self._prefers_offsets:
            return float(offset_s)
        for keyword, seconds_per_unit in (
            ("NominalCardiacTriggerDelayTime", 1e-3),
            ("ActualCardiacTriggerDelayTime", 1e-3),
            ("NominalPercentageOfCardiacPhase", self.rr_interval_s / 100),
        ):
            if seconds_per_unit and (value := self._groups.get_cardiac_value(frame, keyword)) is not None:
                self.is_gated = True
                return float(value) * seconds_per_unit
        if offset_s is not None:
            return float(offset_s)
        content = frame.FrameContentSequence[0]
        text = content.get("FrameReferenceDateTime") or content.get("FrameAcquisitionDateTime") or ""
        if (timestamp := parse_timestamp(str(text))) is None:
            return np.nan
        self._first_timestamp = self._first_timestamp or timestamp
        return (timestamp - self._first_timestamp).total_seconds()


def open_enhanced_us(dicom: DicomFile) -> RawRecording:
    if (length := dicom.seek_value(PER_FRAME_GROUPS)) is None:
        raise TruncatedFileError(f"it has no per-frame functional groups. {_EXPORT_AGAIN}")
    stored_count = int(dicom.header.NumberOfFrames)
    if stored_count > MAX_SLICES:
        raise InputError(f"the header claims {stored_count:,} slices. The limit is {MAX_SLICES:,}.")
    dtype, slice_shape = get_pixel_dtype(dicom), (int(dicom.header.Rows), int(dicom.header.Columns))
    check_size(1, (2, *slice_shape), dtype)

    table = _SliceTable(dicom, length, stored_count)
    grid, slice_step_mm = _sort_slices(table.rows, np.cross(table.axes[1], table.axes[0]))
    count, shape = len(grid), (grid.shape[1], *slice_shape)
    check_size(count, shape, dtype)
    if np.ptp(table.rows["spacing_mm"], axis=0).max() > 1e-4:
        raise InputError(f"its pixel spacing changes from slice to slice. {_EXPORT_AGAIN}")
    read_slice = create_slice_reader(dicom, stored_count, slice_shape, dtype)

    def load(index: int) -> np.ndarray:
        with dicom.open_stream() as file:
            return np.stack(
                [read_slice(file, stored_index) for stored_index in grid["index"][index].tolist()]
            )

    steps_mm = np.vstack([slice_step_mm, table.axes * table.rows["spacing_mm"][0, :, None]])
    spacing_mm = np.linalg.norm(steps_mm, axis=1)
    stated_spacings_mm = {
        "the slice positions": spacing_mm,
        "Spacing Between Slices": np.array([abs(table.slice_spacing_mm), *spacing_mm[1:]]),
    }
    times_s, phases, attributes = grid["time_s"].min(axis=1), grid["phase"][:, 0], dicom.attributes()
    context = read_context(dicom, attributes, float(np.nan_to_num(times_s[0])))
    if table.is_gated and not context.r_wave_times_s:
        context = replace(context, r_wave_times_s=(0.0, table.rr_interval_s)[: 1 + (table.rr_interval_s > 0)])
    if table.system == "Volume" and np.size(apex := dicom.header.get("ApexPosition")) == 3:
        context = replace(context, probe_position_mm=(apex[0], apex[1], apex[2]))
    recording = RawRecording(
        "Enhanced US Volume DICOM",
        count,
        shape,
        dtype,
        load,
        steps_mm,
        grid["position_mm"][0, 0],
        None if np.isnan(times_s).any() else times_s,
        attributes,
        context,
        spacing_error=describe_spacing_conflict(stated_spacings_mm),
        frame_numbers=phases if phases[-1] - phases[0] >= count else None,
    )
    return apply_polarity(recording, dicom)


def _sort_slices(rows: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rows` as a (time, slice) grid, and the (3,) step between slices in mm."""
    _, slice_counts = np.unique(rows["phase"], return_counts=True)
    if slice_counts.max() == 1:
        raise NotVolumetricError
    if slice_counts.min() != slice_counts.max():
        raise InputError(
            f"its volumes have from {slice_counts.min()} to {slice_counts.max()} slices, "
            f"so some are missing or duplicated. {_EXPORT_AGAIN}"
        )
    grid = rows[np.lexsort((rows["position_mm"] @ normal, rows["phase"]))].reshape(len(slice_counts), -1)
    positions_mm = grid["position_mm"] - grid["position_mm"][0, 0]
    step_mm = positions_mm[0, -1] / (slice_counts[0] - 1)
    deviation_mm = np.abs(positions_mm - np.arange(slice_counts[0])[:, None] * step_mm).max()
    if not deviation_mm < 0.1 * np.linalg.norm(step_mm):
        raise InputError(
            f"its slices are not evenly spaced, so some are missing or duplicated. {_EXPORT_AGAIN}"
        )
    return grid, step_mm
