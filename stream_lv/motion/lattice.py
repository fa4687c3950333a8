"""The lattice of material points: (3 layers, RING_COUNT, SECTOR_COUNT, 3) positions in LPS mm."""

import math

import numpy as np

from stream_lv.core.surface import RINGS, SECTORS, Ventricle

STRIDE = 2
"""The lattice takes every second ring and sector of a `Surface`, ending with the ring in the mitral plane."""

RING_COUNT, SECTOR_COUNT = RINGS // STRIDE, SECTORS // STRIDE
ENDO, MID, EPI = range(3)


def seed_lattice(ventricle: Ventricle) -> np.ndarray:
    """The lattice on the endocardium, the mid-wall and the epicardium of `ventricle`."""
    endo, epi = (wall.rings[STRIDE - 1 :: STRIDE, ::STRIDE] for wall in (ventricle.endo, ventricle.epi))
    return np.stack([endo, (endo + epi) / 2, epi])


def align_mid_wall(ventricle: Ventricle, direction: np.ndarray) -> np.ndarray:
    """The mid-wall (rings, sectors, 3) of `ventricle`, with its first sector toward `direction` (3,)."""
    x, y, _ = ventricle.endo.axes @ direction
    whole, fraction = divmod(math.atan2(y, x) * SECTORS / (2 * math.pi), 1)
    rings = (ventricle.endo.rings[STRIDE - 1 :: STRIDE] + ventricle.epi.rings[STRIDE - 1 :: STRIDE]) / 2
    sectors = np.arange(0, SECTORS, STRIDE) + int(whole)
    before, after = (rings.take(sectors + step, axis=1, mode="wrap") for step in (0, 1))
    return before + fraction * (after - before)


def compute_tangents(rings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Central differences of (..., rings, sectors, 3) points, toward the base and counterclockwise."""
    padded = np.concatenate([rings[..., -1:, :], rings, rings[..., :1, :]], axis=-2)
    return np.gradient(rings, axis=-3), (padded[..., 2:, :] - padded[..., :-2, :]) / 2


def compute_area_vectors(rings: np.ndarray) -> np.ndarray:
    """(..., rings, sectors, 3) outward normals, scaled by the area in mm² around each point."""
    return np.cross(*compute_tangents(rings))


def transport_points(points: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Move `points` by the deformation that takes the lattice `source` to `target`.

    All three have the lattice's shape. Each point follows the deformation gradient at the nearest node.
    """

    def compute_frames(lattice: np.ndarray) -> np.ndarray:
        frames = np.stack([np.gradient(lattice, axis=0), *compute_tangents(lattice)], axis=-2)
        return frames.reshape(3, -1, 3, 3)[:, nearest]

    nodes = source[MID].reshape(-1, 3)
    nearest = (points[MID].reshape(-1, 3) @ nodes.T - (nodes**2).sum(axis=1) / 2).argmax(axis=1)
    offsets = points.reshape(3, -1, 1, 3) - source.reshape(3, -1, 1, 3)[:, nearest]
    moved = offsets @ np.linalg.solve(compute_frames(source), compute_frames(target))
    return (moved + target.reshape(3, -1, 1, 3)[:, nearest]).reshape(points.shape)
