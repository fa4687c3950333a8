"""Join the sub-volumes of an ECG-gated, multi-beat acquisition into whole volumes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stream_lv.core.acquisition import EcgTrace
from stream_lv.errors import InputError

_MAX_UNCOVERED_FRACTION = 0.1
_SEAM_SAMPLE_FRAMES = 3
_MIN_SIGNAL_FRACTION = 0.02
_MIN_COST_MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class _BeatGroup:
    """Consecutive beats that form one composite beat.

    Attributes
    ----------
    first_beat
        The index of the R wave at which the group starts.
    duration_s
        The R-R interval of its first beat.
    frame_indices
        (frames, beats) the stored sub-volumes of each whole volume.
    """

    first_beat: int
    duration_s: float
    frame_indices: np.ndarray


class BeatStitcher:
    """Each composite beat has the times and the ECG of its first beat, and follows the previous one directly.

    Attributes
    ----------
    times_s
        (frames,) of the whole volumes.
    is_order_ambiguous
        Whether another order of the slabs gives seams that are almost as smooth.
    """

    def __init__(
        self,
        load_slab: Callable[[int], np.ndarray],
        times_s: np.ndarray,
        r_wave_times_s: np.ndarray,
        beat_count: int,
        axis: int,
    ) -> None:
        self._load_slab, self._axis, self._beat_count = load_slab, axis, beat_count
        groups = _find_groups(times_s, r_wave_times_s, beat_count)
        if not groups:
            raise InputError(
                f"it was acquired over {beat_count} beats, but has no {beat_count} consecutive complete "
                "beats to stitch. Use another recording."
            )
        self._starts_s = r_wave_times_s[[group.first_beat for group in groups]]
        self._durations_s = np.array([group.duration_s for group in groups])
        boundaries_s = self._starts_s[0] + np.append(0, np.cumsum(self._durations_s))
        self._shifts_s = boundaries_s[:-1] - self._starts_s
        self.r_wave_times_s: np.ndarray = boundaries_s
        self.times_s: np.ndarray = np.concatenate(
            [
                times_s[group.frame_indices[:, 0]] + shift
                for group, shift in zip(groups, self._shifts_s, strict=True)
            ]
        )
        self._frames = [(group.first_beat, indices) for group in groups for indices in group.frame_indices]
        costs = self._compute_rotation_costs()
        self._rotation = int(costs.argmin())
        self.is_order_ambiguous = bool(np.sort(costs)[1] - costs.min() < _MIN_COST_MARGIN)

    def load_volume(self, index: int) -> np.ndarray:
        first_beat, indices = self._frames[index]
        order = self._get_beat_order(first_beat, self._rotation)
        return np.concatenate([self._load_slab(int(indices[beat])) for beat in order], self._axis)

    def select_ecg(self, ecg: EcgTrace) -> EcgTrace | None:
        group = np.searchsorted(self._starts_s, ecg.times_s, side="right") - 1
        is_kept = (group >= 0) & (ecg.times_s < (self._starts_s + self._durations_s)[group])
        return (
            EcgTrace((ecg.times_s + self._shifts_s[group])[is_kept], ecg.values[is_kept])
            if is_kept.any()
            else None
        )

    def _get_beat_order(self, first_beat: int, rotation: int) -> np.ndarray:
        """The scanner steps backward through the slabs with each beat, from an unrecorded start."""
        return np.argsort(-((first_beat + rotation + np.arange(self._beat_count)) % self._beat_count))

    def _compute_rotation_costs(self) -> np.ndarray:
        """(beats,) the summed seam mismatch of each rotation of the slab order, averaged over some frames."""
        costs = np.zeros(self._beat_count)
        frames = self._frames[:: -(-len(self._frames) // _SEAM_SAMPLE_FRAMES)]
        for first_beat, indices in frames:
            slabs = (self._load_slab(int(index)).swapaxes(0, self._axis) for index in indices)
            borders = [slab[[0, 1, -2, -1]].astype(np.float32) for slab in slabs]
            for rotation in range(self._beat_count):
                for before, after in pairwise(self._get_beat_order(first_beat, rotation)):
                    costs[rotation] += _compute_seam_cost(*borders[before][2:], *borders[after][:2])
        return costs / len(frames)


def _compute_seam_cost(
    inner_before: np.ndarray, before: np.ndarray, after: np.ndarray, inner_after: np.ndarray
) -> float:
    """The mismatch of the four (beam, sample) planes around a seam: 0 if equal, and about 1 if unrelated.

    The sector's two outer edges can resemble each other, by symmetry or by being dark. So the adjacent planes
    are compared only where both have signal, and each is also compared with the other's inner neighbor.
    """
    from scipy import ndimage

    has_signal = ndimage.binary_erosion((before > 0) & (after > 0), border_value=1)
    everywhere = np.ones_like(has_signal)
    distant = _compute_mismatch(inner_before, after, everywhere) + _compute_mismatch(
        before, inner_after, everywhere
    )
    return _compute_mismatch(before, after, has_signal) / 2 + distant / 4


def _compute_mismatch(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """The squared difference within `mask`, relative to the variance about the mean at each range."""
    means = ((first + second) * mask).sum(axis=0) / np.maximum(2 * mask.sum(axis=0), 1)
    variance = (np.square(first - means) + np.square(second - means))[mask].sum()
    has_structure = variance > 1e-3 and mask.mean() > _MIN_SIGNAL_FRACTION
    return float(np.square(first - second)[mask].sum() / variance) if has_structure else 1.0


def _find_groups(times_s: np.ndarray, r_wave_times_s: np.ndarray, beat_count: int) -> list[_BeatGroup]:
    if len(r_wave_times_s) < 2 or len(times_s) < 2:
        return []
    intervals_s = np.diff(r_wave_times_s)
    intervals_s = np.append(intervals_s, np.median(intervals_s))  # the last beat has no closing R wave
    firsts, ends = np.searchsorted(times_s, [r_wave_times_s, r_wave_times_s + intervals_s])
    frame_interval_s = float(np.median(np.diff(times_s)))
    groups, first_beat = [], 0
    while first_beat + beat_count <= len(r_wave_times_s):
        beats = slice(first_beat, first_beat + beat_count)
        delays_s = [
            times_s[first:end] - r_wave_s
            for first, end, r_wave_s in zip(firsts[beats], ends[beats], r_wave_times_s[beats], strict=True)
        ]
        matches = _match_frames(delays_s, intervals_s[beats].min(), frame_interval_s)
        if matches is not None:
            groups.append(_BeatGroup(first_beat, intervals_s[first_beat], matches + firsts[beats]))
        first_beat += 1 if matches is None else beat_count
    return groups


def _match_frames(
    delays_s: list[np.ndarray], duration_s: float, frame_interval_s: float
) -> np.ndarray | None:
    """(frames, beats) indices into each beat's delays since R, or None unless all cover `duration_s`."""
    if not all(map(len, delays_s)):
        return None
    start_s, end_s = max(each[0] for each in delays_s), min(each[-1] for each in delays_s)
    tolerance_s = max(_MAX_UNCOVERED_FRACTION * duration_s, frame_interval_s) + 1e-6
    if start_s > tolerance_s or end_s < duration_s - tolerance_s:
        return None
    # The first beat supplies the timestamps, so its frames are the ones that are matched.
    targets_s = delays_s[0]
    nearest = np.stack(
        [np.rint(np.interp(targets_s, each, np.arange(len(each)))) for each in delays_s], 1
    ).astype(int)
    errors_s = np.abs(np.stack([each[k] for each, k in zip(delays_s, nearest.T, strict=True)]) - targets_s)
    is_matched = errors_s.max(axis=0) <= 0.75 * frame_interval_s
    return nearest[is_matched] if is_matched.any() else None
