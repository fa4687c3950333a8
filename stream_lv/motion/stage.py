"""The motion stage: causal speckle tracking behind the mesh."""

from collections import deque
from dataclasses import replace

import numpy as np

from stream_lv.core.frame import Frame, compute_elapsed_s
from stream_lv.core.messages import MaterialPoints, Result
from stream_lv.core.surface import Ventricle
from stream_lv.motion.lattice import transport_points
from stream_lv.motion.sequential import STATIONARY, SequentialTracker
from stream_lv.motion.settings import MotionSettings, check_interval, check_resolution
from stream_lv.motion.speckle import choose_bins, extract_speckle, find_crop_box, subtract_running_mean
from stream_lv.tracking.region import IntensityWindow

_MARGIN_MM = 6.0
_MEMORY_S = 2.0
"""About the longest beat: the span of the volume history, and the longest time between two seedings."""

_CLUTTER_MEMORY_S = 0.7
_ED_TOLERANCE = 0.15
"""A rising volume within this fraction of the recent range below the maximum may be end diastole."""


class MotionStage:
    """Adds material points to each result, in constant memory."""

    def __init__(self, settings: MotionSettings | None = None) -> None:
        self._settings = settings or MotionSettings()
        self._track: _CausalTrack | None = None

    def process(self, frame: Frame, result: Result) -> Result:
        track, self._track = self._track, None
        if (ventricle := result.ventricle) is None:
            return result
        if reason := check_resolution(frame, ventricle.scale):
            return replace(result, motion_reason=reason)
        reason = check_interval(track.result, result) if track else None
        if track is None or reason or not track.has_grid_of(frame):
            self._track = _CausalTrack(frame, result, ventricle, self._settings)
            return (
                replace(result, motion_reason=reason) if reason else replace(result, motion=self._track.start)
            )
        self._track = track
        points = track.advance(frame, result, ventricle)
        return replace(result, motion=points) if points else replace(result, motion_reason=STATIONARY)


class _CausalTrack:
    """An uninterrupted sequence of frames. Its points are seeded again at each possible end diastole."""

    _window: IntensityWindow
    _speckle: Frame
    _mean: np.ndarray

    def __init__(self, frame: Frame, result: Result, ventricle: Ventricle, settings: MotionSettings) -> None:
        self.result, self._frame = result, frame
        self._scale = ventricle.scale
        self._bins = choose_bins(frame, settings.voxel_mm * self._scale)
        self._reset_box(ventricle)
        self._tracker = SequentialTracker(self._speckle, ventricle)
        self._time_s = self._seed_time_s = 0.0
        self._volumes = deque([(0.0, ventricle.endo.volume_ml)], maxlen=512)
        positions = self._tracker.lattice.astype(np.float32)
        self.start = MaterialPoints(
            positions, np.zeros(positions.shape[1:3], np.float32), positions, result.index
        )

    def has_grid_of(self, frame: Frame) -> bool:
        return (frame.voxels.shape, frame.geometry) == (self._frame.voxels.shape, self._frame.geometry)

    def advance(self, frame: Frame, result: Result, ventricle: Ventricle) -> MaterialPoints | None:
        """The points in the next frame, or None if they do not follow the wall."""
        previous_index = self.result.index
        elapsed_s = compute_elapsed_s((previous_index, self.result.time_s), (result.index, result.time_s))
        needed = find_crop_box(frame, ventricle.epi.vertices[::7], 0.0, self._bins)
        if np.less(needed.low, self._box.low).any() or np.greater(needed.high, self._box.high).any():
            self._reset_box(ventricle)
        speckle = extract_speckle(frame, self._box, self._window)
        subtract_running_mean(speckle.voxels, self._mean, min(elapsed_s / _CLUTTER_MEMORY_S, 1.0))
        before = self._tracker.lattice
        quality = self._tracker.advance(self._speckle, speckle, ventricle)
        self.result, self._frame, self._speckle = result, frame, speckle
        self._time_s += elapsed_s
        is_stationary = self._tracker.is_stationary
        if self._record_volume(ventricle.endo.volume_ml) or self._time_s > self._seed_time_s + _MEMORY_S:
            tracked, self._tracker = self._tracker.lattice, SequentialTracker(speckle, ventricle)
            before, self._seed_time_s = transport_points(self._tracker.lattice, tracked, before), self._time_s
            self._window = IntensityWindow.from_voxels(frame.voxels)
        positions = self._tracker.lattice.astype(np.float32)
        return (
            None
            if is_stationary
            else MaterialPoints(positions, quality, before.astype(np.float32), previous_index)
        )

    def _reset_box(self, ventricle: Ventricle) -> None:
        """Crop around `ventricle` from now on, starting with the latest frame."""
        self._box = find_crop_box(self._frame, ventricle.epi.vertices, _MARGIN_MM * self._scale, self._bins)
        self._window = IntensityWindow.from_voxels(self._frame.voxels)
        self._speckle = extract_speckle(self._frame, self._box, self._window)
        self._mean = np.zeros_like(self._speckle.voxels)

    def _record_volume(self, volume_ml: float) -> bool:
        """Add the latest frame's cavity volume to the history, and return whether it may be end diastole."""
        while len(self._volumes) > 1 and self._volumes[0][0] < self._time_s - _MEMORY_S:
            self._volumes.popleft()
        recent = [volume for _, volume in self._volumes]
        self._volumes.append((self._time_s, volume_ml))
        return volume_ml > max(recent[-1], max(recent) - _ED_TOLERANCE * (max(recent) - min(recent)))
