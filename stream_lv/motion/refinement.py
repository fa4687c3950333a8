"""Material points for a finished recording, whose beats are known in advance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from stream_lv.core.frame import Frame
from stream_lv.core.messages import MaterialPoints, Result
from stream_lv.motion.lattice import EPI, align_mid_wall, seed_lattice, transport_points
from stream_lv.motion.sequential import STATIONARY, SequentialTracker
from stream_lv.motion.settings import MotionSettings, check_interval, check_resolution
from stream_lv.motion.speckle import MEAN_FRACTION, choose_bins, extract_speckle, find_crop_box
from stream_lv.motion.trajectories import check_drift, remove_drift
from stream_lv.tracking.region import IntensityWindow

MIN_FRAMES_PER_BEAT = 8
TOO_FEW_FRAMES = f"speckle tracking needs {MIN_FRAMES_PER_BEAT} or more volumes per beat"

_MARGIN_MM = 3.0
_MESH_ERROR_MM = 2.0
_MEAN_FRAME_COUNT = 24
"""The most frames that estimate one beat's stationary clutter. They stay in memory while it is tracked."""

_MIN_AMPLITUDE = 0.04
"""A smaller relative change of the cavity's volume is noise, and has no beats."""


def add_material_points(
    frames: Sequence[Frame], results: Sequence[Result], settings: MotionSettings | None = None
) -> list[Result]:
    """`results` with `motion` or `motion_reason` computed anew from their surfaces.

    `results[i]` belongs to `frames[results[i].index]`. Points are seeded on the wall at each end diastole,
    and each whole beat's drift is removed. Lost and dropped frames get no points.
    """
    updated = {result.index: replace(result, motion=None, motion_reason=None) for result in results}
    present = [result for result in results if result.status != "dropped"]
    runs: list[list[Result]] = []
    reasons: dict[int, str] = {}
    for earlier, result in pairwise([None, *present]):
        if result is None or result.ventricle is None:
            continue
        if earlier is None or earlier.ventricle is None:
            runs.append([])
        elif reason := check_interval(earlier, result):
            reasons[earlier.index] = reasons[result.index] = reason
            runs.append([])
        runs[-1].append(result)
    is_whole = len(runs) == 1 and len(results) == len(frames)
    for run in runs:
        recording = _FrameSequence(frames, run, settings or MotionSettings())
        reason = check_resolution(frames[run[0].index], recording.scale)
        if not reason and len(run) < MIN_FRAMES_PER_BEAT // 2:
            reason = reasons.get(run[0].index) or reasons.get(run[-1].index) or TOO_FEW_FRAMES
        points = [reason] * len(run) if reason else recording.track_beats(is_whole=is_whole)
        for result, each in zip(run, points, strict=True):
            motion, reason = (None, each) if isinstance(each, str) else (each, None)
            updated[result.index] = replace(result, motion=motion, motion_reason=reason)
    return list(updated.values())


def find_end_diastoles(volumes_ml: np.ndarray) -> list[int]:
    """The index of the maximum of each interval of high volume, between intervals of low volume."""
    if np.ptp(volumes_ml) < _MIN_AMPLITUDE * volumes_ml.max():
        return [int(volumes_ml.argmax())]
    levels = (volumes_ml - volumes_ml.min()) / np.ptp(volumes_ml)
    extremes = np.flatnonzero(np.abs(levels - 0.5) > 0.15).tolist()
    groups = groupby(extremes, key=lambda index: levels[index] > 0.5)
    return [max(group, key=levels.__getitem__) for is_high, group in groups if is_high]


def _link_beats(
    before: MaterialPoints | str,
    before_index: int,
    arrived: MaterialPoints | str,
    seeded: MaterialPoints | str,
) -> MaterialPoints | str:
    """The points `seeded` at an ED, with their positions in the frame before it.

    `before` and `arrived` are the preceding beat's points, in that frame and at this ED.
    """
    if isinstance(before, str) or isinstance(arrived, str) or isinstance(seeded, str):
        return seeded
    previous = transport_points(*(each.positions.astype(float) for each in (seeded, arrived, before)))
    return replace(seeded, previous_positions=previous.astype(np.float32), previous_index=before_index)


class _PointTrack(NamedTuple):
    """The first frame's points (n, *lattice) in each of n frames, and their quality (n, rings, sectors)."""

    positions: np.ndarray
    quality: np.ndarray
    is_stationary: bool

    def split_frames(self, drift_mm: float | None) -> list[MaterialPoints | str]:
        return [
            STATIONARY if self.is_stationary else MaterialPoints(positions, quality, drift_mm=drift_mm)
            for positions, quality in zip(self.positions.astype(np.float32), self.quality, strict=True)
        ]


class _FrameSequence:
    """Consecutive tracked frames. Methods take positions in `results`, not frame indices."""

    def __init__(self, frames: Sequence[Frame], results: Sequence[Result], settings: MotionSettings) -> None:
        self._frames, self._indices = frames, [result.index for result in results]
        self._ventricles = [ventricle for result in results if (ventricle := result.ventricle)]
        self._volumes_ml = np.array([ventricle.endo.volume_ml for ventricle in self._ventricles])
        self.scale = self._ventricles[self._volumes_ml.argmax()].scale
        self._voxel_mm = settings.voxel_mm * self.scale

    def track_beats(self, *, is_whole: bool) -> list[MaterialPoints | str]:
        """Each frame's points, or why it has none. Only a run that `is_whole` recording can be a loop."""
        count = len(self._indices)
        # From the smallest volume, no beat's maximum is split between the two ends of a loop.
        first = int(self._volumes_ml.argmin())
        eds = [first + ed for ed in find_end_diastoles(np.roll(self._volumes_ml, -first))]
        ends = [*eds[1:], eds[0] + count]
        lengths = np.subtract(ends, eds)
        is_loop = is_whole and np.ptp(lengths) <= max(1, 0.15 * lengths.max()) and self._has_continuous_seam()
        if not is_loop:
            eds = find_end_diastoles(self._volumes_ml)
            ends = [*eds[1:], count - 1]

        paths = [
            [position % count for position in range(ed, end + 1)] for ed, end in zip(eds, ends, strict=True)
        ]
        points: dict[int, MaterialPoints | str] = {}
        if not is_loop and eds[0] > 0:
            head = range(eds[0], -1, -1)
            points |= zip(head, self._track_part(head), strict=True)
        arrivals = points.copy()  # at each ED, the points of the frames before it
        for path in paths:
            # A maximum at the edge of an open clip may lie anywhere on the slope.
            is_beat = is_loop or 0 < path[0] < path[-1] < count - 1
            *tracked, last = self._track_beat(path) if is_beat else self._track_part(path)
            points |= zip(path, tracked, strict=False)
            if tracked:
                arrivals[path[-1]] = last
        if not is_loop:
            points[count - 1] = last if tracked or len(eds) > 1 else arrivals[count - 1]

        if len(eds) > 1:
            for ed in arrivals.keys() & {path[0] for path in paths}:
                before = (ed - 1) % count
                points[ed] = _link_beats(points[before], self._indices[before], arrivals[ed], points[ed])
        if not is_loop and (len(eds) > 1 or not is_whole) and isinstance(start := points[0], MaterialPoints):
            points[0] = replace(start, previous_positions=start.positions, previous_index=self._indices[0])
        return [points[position] for position in range(count)]

    def _has_continuous_seam(self) -> bool:
        """Whether the last frame leads into the first, by the wall's displacement and by the speckle."""
        direction = self._ventricles[0].endo.axes[0]
        walls = np.array([align_mid_wall(ventricle, direction) for ventricle in self._ventricles])
        steps_mm = np.linalg.norm(walls - np.roll(walls, 1, axis=0), axis=-1).mean(axis=(1, 2))
        if steps_mm[0] > 1.5 * steps_mm[1:].max() + _MESH_ERROR_MM * self.scale:
            return False
        fastest = 1 + int(steps_mm[1:].argmax())
        seam_quality, lowest_quality = (self._track([each - 1, each]).quality.mean() for each in (0, fastest))
        return bool(seam_quality > 0.7 * lowest_quality)

    def _track_beat(self, path: Sequence[int]) -> list[MaterialPoints | str]:
        """The points in each frame of `path`, which runs from one ED to the next, without drift."""
        if len(path) <= MIN_FRAMES_PER_BEAT:
            return [TOO_FEW_FRAMES] * len(path)
        track = self._track(path)
        closed, drift_mm = remove_drift(track.positions, is_first_frame=path[0] == path[-1])
        return track._replace(positions=np.concatenate([closed, closed[:1]])).split_frames(drift_mm)

    def _track_part(self, path: Sequence[int]) -> list[MaterialPoints | str]:
        """The points in each frame of `path`, which is no whole beat. A return trip checks their drift."""
        track = self._track([*path, *path[-2::-1]])
        if reason := check_drift(remove_drift(track.positions, is_first_frame=True)[1]):
            return [reason] * len(path)
        return track.split_frames(None)[: len(path)]

    def _track(self, path: Sequence[int]) -> _PointTrack:
        speckles = self._extract_speckles(path)
        previous = next(speckles)
        tracker = SequentialTracker(previous, self._ventricles[path[0]])
        positions, quality = [tracker.lattice], []
        for position, speckle in zip(path[1:], speckles, strict=True):
            quality.append(tracker.advance(previous, speckle, self._ventricles[position]))
            positions.append(tracker.lattice)
            previous = speckle
        first_quality = quality[0] if quality else np.zeros(tracker.lattice.shape[1:3], np.float32)
        return _PointTrack(np.array(positions), np.array([first_quality, *quality]), tracker.is_stationary)

    def _extract_speckles(self, path: Sequence[int]) -> Iterator[Frame]:
        """The speckle volumes of `path` on one grid, less a part of their mean."""
        first = self._frames[self._indices[path[0]]]
        walls = np.array([seed_lattice(self._ventricles[position])[EPI] for position in path])
        box = find_crop_box(first, walls, _MARGIN_MM * self.scale, choose_bins(first, self._voxel_mm))
        window = IntensityWindow.from_voxels(first.voxels)

        def extract(position: int) -> Frame:
            return extract_speckle(self._frames[self._indices[position]], box, window)

        distinct = sorted(set(path))
        cached = {
            position: extract(position) for position in distinct[:: -(-len(distinct) // _MEAN_FRAME_COUNT)]
        }
        clutter = np.zeros_like(cached[distinct[0]].voxels)
        for speckle in cached.values():
            clutter += speckle.voxels
        clutter *= MEAN_FRACTION / max(len(cached), MIN_FRAMES_PER_BEAT)
        for position in path:
            speckle = cached.get(position) or extract(position)
            yield replace(speckle, voxels=speckle.voxels - clutter)
