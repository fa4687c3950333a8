"""The limits on a volume's size and geometry, for files and for network messages."""

import math
from collections.abc import Sequence

import numpy as np

from stream_lv.core.frame import IDENTITY_DIRECTION, Geometry, Triple
from stream_lv.errors import InputError

MAX_SIDE = 2048
MAX_VOLUME_BYTES = 512 * 2**20
MAX_FRAMES = 200_000
MAX_LOOP_BYTES = 64 * 2**30
MAX_HEADER_BYTES = 8 * 2**20
MIN_SIDE = 2
SPACING_RANGE_MM = (0.1, 8.0)  # from a fetal scan to a thumbnail
MAX_FIELD_MM = 600.0

COLOR_MESSAGE = "its voxels are colors or vectors. Export only the gray-scale tissue volume."
SPACING_REMEDY = "Give the voxel size in mm with --spacing X,Y,Z."
PLACEHOLDER_SPACING_MESSAGE = (
    "the voxel spacing is missing: 1 × 1 × 1 mm is the default that ITK, 3D Slicer and PLUS write."
)


class NotVolumetricError(InputError):
    """The input is a 2D image or clip."""

    def __init__(
        self, message: str = "this is a 2D image or clip, with no volume. Export a 3D or 4D loop instead."
    ) -> None:
        super().__init__(message)


def check_size(count: int, shape: Sequence[int], dtype: np.dtype) -> None:
    """Reject a header that is 2D or exceeds the limits, before anything is allocated for it."""
    claim = f"the header claims {count:,} volumes of {' × '.join(map(str, reversed(shape)))} voxels"
    if dtype.kind not in "uif":
        raise InputError(COLOR_MESSAGE)
    if min(count, *shape) < 1:
        raise InputError(f"{claim}, which is no data. Export it again.")
    if min(shape) < MIN_SIDE:
        raise NotVolumetricError
    volume_bytes = math.prod(shape) * dtype.itemsize
    if (
        max(shape) > MAX_SIDE
        or volume_bytes > MAX_VOLUME_BYTES
        or count > MAX_FRAMES
        or count * volume_bytes > MAX_LOOP_BYTES
    ):
        raise InputError(
            f"{claim}. The limits are {MAX_SIDE:,} voxels per side, {MAX_VOLUME_BYTES >> 20} MiB per volume, "
            f"{MAX_FRAMES:,} volumes and {MAX_LOOP_BYTES >> 30} GiB in total. Crop or split the recording."
        )


def check_overrides(spacing_mm: Triple | None, frame_rate: float | None) -> None:
    if frame_rate is not None and not 0 < frame_rate <= 10_000:
        raise InputError(f"--frame-rate must be above 0 and at most 10,000 per second, not {frame_rate:g}")
    if spacing_mm is not None:
        build_validated_geometry((1, 1, 1), None, np.zeros(3), spacing_mm)


def has_unit_spacing(steps_mm: np.ndarray) -> bool:
    """Whether every row of the (3, 3) `steps_mm` is 1 mm long."""
    return bool(np.allclose(np.linalg.norm(steps_mm, axis=1), 1, rtol=0, atol=1e-6))


def is_default_geometry(steps_mm: np.ndarray, origin_mm: np.ndarray) -> bool:
    """Whether this is the geometry that imaging libraries give an array: 1 mm, unrotated, at the origin."""
    return has_unit_spacing(steps_mm) and np.count_nonzero(steps_mm) == 3 and not origin_mm.any()


def describe_spacing_conflict(spacings_mm: dict[str, np.ndarray]) -> str | None:
    """A message if two spacings, by source and in array order, differ by more than 1%.

    An element that is zero or NaN is not stated, and is not compared.
    """
    (first_name, first), (second_name, second) = spacings_mm.items()
    stated = (first > 0) & (second > 0)
    if np.allclose(first[stated], second[stated], rtol=0.01, atol=0):
        return None
    return (
        f"its two spacings disagree: {_format_lengths(first)} mm in {first_name}, "
        f"and {_format_lengths(second)} mm in {second_name}."
    )


def build_validated_geometry(
    shape: Sequence[int], steps_mm: np.ndarray | None, origin_mm: np.ndarray, spacing_mm: Triple | None = None
) -> Geometry:
    """The geometry of (3, 3) voxel steps, whose rows are in array order. Raises if no heart scan has it.

    `spacing_mm` replaces the lengths of the steps, and keeps their directions if they have any.
    """
    lengths = np.zeros(3) if steps_mm is None else np.linalg.norm(steps_mm, axis=1)
    if steps_mm is not None and np.all(np.isfinite(lengths) & (lengths > 0)):
        direction = steps_mm / lengths[:, None]
    elif spacing_mm is None:
        raise InputError(f"the voxel spacing is missing. {SPACING_REMEDY}")
    else:
        direction = np.array(IDENTITY_DIRECTION)
    spacing = lengths if spacing_mm is None else np.broadcast_to(np.array(spacing_mm, float), 3)
    field = spacing * shape
    low, high = SPACING_RANGE_MM
    if not (spacing.min() >= low * 0.999 and spacing.max() <= high and field.max() <= MAX_FIELD_MM):
        raise InputError(
            f"a spacing of {_format_lengths(spacing)} mm, for a field of {_format_lengths(field)} mm, is "
            f"impossible for a heart scan (voxels of {low:g} to {high:g} mm, a field of up to "
            f"{MAX_FIELD_MM:g} mm). Its unit is probably wrong. {SPACING_REMEDY}"
        )
    if not (abs(np.linalg.det(direction)) > 0.1 and np.all(np.abs(origin_mm) < 1e5)):
        raise InputError("its axes are coplanar, or its origin is not within 100 m. Export it again.")
    z, y, x = (tuple(axis) for axis in (direction + 0.0).tolist())
    lengths_mm, position_mm = (tuple(row) for row in np.array([spacing, origin_mm + 0.0]).tolist())
    return Geometry(lengths_mm, position_mm, (z, y, x))


def _format_lengths(lengths: np.ndarray) -> str:
    return " × ".join(f"{length:.4g}" for length in lengths[::-1])
