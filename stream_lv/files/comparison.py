"""Compare a beam-space file with the vendor's Cartesian export of the same loop."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from stream_lv.core.frame import Frame, Triple
from stream_lv.files.recording import Recording
from stream_lv.files.registration import AffineFit, VolumeRegistration, compute_correlation

MIN_CORRELATION = 0.9
MIN_HANDEDNESS_MARGIN = 0.05
MAX_SCALE_ERROR = 0.02
MAX_DISTORTION_MM = 1.5
MAX_RATE_ERROR = 0.05
_MAX_SEARCHED_FRAMES = 200


@dataclass(frozen=True)
class FormatAgreement:
    """The registration of the native file's first volume to the export.

    Attributes
    ----------
    export_frame
        The index of the matching frame.
    correlation, opposite_correlation
        Of the gray values, for the best fit and for the best fit of the opposite handedness.
    scale_xyz, volume_ratio, frame_rate_ratio
        The export's value divided by the native file's. The scales are along the native axes.
    distortion_mm
        The largest local shift that no affine map explains.
    disagreements
        The limits that are exceeded. Mirroring is not one, as it changes no volume.
    """

    export_frame: int
    correlation: float
    opposite_correlation: float
    scale_xyz: Triple
    volume_ratio: float
    distortion_mm: float
    mirrored: bool | None
    frame_rate_ratio: float | None
    disagreements: tuple[str, ...]


def compare_recordings(native: Recording, export: Recording) -> FormatAgreement:
    """`mirrored` is None in the result if the image is too symmetric to show its handedness."""
    fixed = native[0]
    registration, best, opposite = _register_frames(fixed, export[0])
    frame_index = _find_matching_frame(fixed, export, registration.points_mm, best)
    if frame_index:
        registration, best, opposite = _register_frames(fixed, export[frame_index])
    distortion_mm = registration.measure_distortion_mm(best)
    scale_error = np.abs(np.linalg.svdvals(best.matrix[:3]) - 1).max()
    rate_ratio = export.frame_rate / native.frame_rate if export.frame_rate and native.frame_rate else None
    failures = {
        f"the correlation is below {MIN_CORRELATION}, so these may be different loops": best.correlation
        < MIN_CORRELATION,
        f"the scales differ by more than {MAX_SCALE_ERROR:.0%}": scale_error > MAX_SCALE_ERROR,
        f"the distortion exceeds {MAX_DISTORTION_MM} mm": distortion_mm > MAX_DISTORTION_MM,
        f"the volume rates differ by more than {MAX_RATE_ERROR:.0%}": abs((rate_ratio or 1) - 1)
        > MAX_RATE_ERROR,
    }
    is_decisive = best.correlation >= max(MIN_CORRELATION, opposite.correlation + MIN_HANDEDNESS_MARGIN)
    return FormatAgreement(
        frame_index,
        best.correlation,
        opposite.correlation,
        tuple(np.linalg.norm(best.matrix[:3], axis=1).tolist()),
        abs(best.determinant),
        distortion_mm,
        best.determinant < 0 if is_decisive else None,
        rate_ratio,
        tuple(message for message, has_failed in failures.items() if has_failed),
    )


def _register_frames(fixed: Frame, moving: Frame) -> tuple[VolumeRegistration, AffineFit, AffineFit]:
    """The registration, its best fit, and its best fit of the opposite handedness."""
    registration = VolumeRegistration(fixed, moving)
    fits = (registration.find_best_fit(mirrored=mirrored) for mirrored in (False, True))
    best, opposite = sorted(fits, key=lambda fit: -fit.correlation)
    return registration, best, opposite


def _find_matching_frame(fixed: Frame, export: Recording, points_mm: np.ndarray, fit: AffineFit) -> int:
    def sample(frame: Frame, positions_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(frame.voxels, frame.geometry.to_index(positions_mm).T, float, order=1)

    values, mapped_mm = sample(fixed, points_mm), fit.transform(points_mm)
    indices = range(min(len(export), _MAX_SEARCHED_FRAMES))
    return max(indices, key=lambda index: compute_correlation(values, sample(export[index], mapped_mm)))
