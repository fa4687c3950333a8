"""The probe's pose and its pyramid of beams."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel

VIEWS = ("apical", "tee")
BEAM_SHAPE = (80, 88, 224)
"""Beams in elevation and in azimuth, and samples along each."""


@dataclass(frozen=True, eq=False)
class Probe:
    """A probe directed along its own +z. A point p of its frame is `position + p @ axes` in the heart's."""

    position: np.ndarray
    axes: np.ndarray
    half_angles: tuple[float, float]
    depth_mm: float

    def compute_beam_points(self) -> np.ndarray:
        """(*BEAM_SHAPE, 3) every sample's position in the heart's coordinates."""
        y = np.tan(np.linspace(-1, 1, BEAM_SHAPE[0]) * self.half_angles[1])[:, None]
        x = np.tan(np.linspace(-1, 1, BEAM_SHAPE[1]) * self.half_angles[0])
        beams = np.stack(np.broadcast_arrays(x, y, 1.0), axis=-1)
        beams = beams / np.linalg.norm(beams, axis=-1, keepdims=True) @ self.axes
        ranges = np.linspace(0, self.depth_mm, BEAM_SHAPE[2])
        return (self.position + beams[:, :, None] * ranges[:, None]).astype(np.float32)

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a box around the sector, in the probe's frame. It clips the widest tips."""
        x, y = (0.88 * self.depth_mm * math.sin(angle) for angle in self.half_angles)
        return np.array([-x, -y, 0.0]), np.array([x, y, self.depth_mm])

    def scan_convert(self, beams: np.ndarray, grid: Geometry, shape: tuple[int, int, int]) -> np.ndarray:
        """Resample beam data onto a uint8 grid laid out in the probe's frame. Outside the sector is 0."""
        voxels = np.zeros(shape, np.uint8)
        _scan_convert(beams, np.array(grid.origin_mm), grid.steps, self.half_angles, self.depth_mm, voxels)
        return voxels


def sample_probe(rng: np.random.Generator, view: str, epi: np.ndarray) -> Probe:
    """A random pose for `view` whose sector approximately contains the vertices `epi` (n, 3)."""
    apex, base = epi[0], epi[-1]
    axis = (apex - base) / np.linalg.norm(apex - base)
    lateral = np.cross(axis, rng.normal(size=3))
    if view == "apical":
        position, extra_depth_mm = apex + axis * rng.uniform(12, 22) + 3.5 * lateral, rng.uniform(25, 50)
    else:
        position, extra_depth_mm = base - axis * rng.uniform(45, 60) + 9 * lateral, rng.uniform(8, 25)
    view_direction = (apex + base) / 2 + rng.normal(0, 2.5, 3) - position
    rotation = Rotation.align_vectors([view_direction], [[0, 0, 1]])[0] * Rotation.from_euler(
        "z", rng.uniform(0, 2 * math.pi)
    )
    axes = rotation.as_matrix().T
    local_epi = (epi - position) @ axes.T
    min_half_angle = np.arctan2(np.abs(local_epi[:, :2]).max(initial=0, axis=1), local_epi[:, 2]).max()
    half_angles = (min_half_angle + rng.uniform(-0.02, 0.12, 2)).clip(0.55, 0.78)
    return Probe(
        position, axes, tuple(half_angles.tolist()), np.linalg.norm(local_epi, axis=1).max() + extra_depth_mm
    )


@kernel
def _scan_convert(
    beams: np.ndarray,
    origin: np.ndarray,
    steps: np.ndarray,
    half_angles: tuple[float, float],
    depth: float,
    voxels: np.ndarray,
) -> None:
    rows, columns, samples = beams.shape
    max_x_slope, max_y_slope = math.tan(half_angles[0]) * 0.9999, math.tan(half_angles[1]) * 0.9999
    for k in range(voxels.shape[0]):
        for j in range(voxels.shape[1]):
            for i in range(voxels.shape[2]):
                x = origin[0] + k * steps[0, 0] + j * steps[1, 0] + i * steps[2, 0]
                y = origin[1] + k * steps[0, 1] + j * steps[1, 1] + i * steps[2, 1]
                z = origin[2] + k * steps[0, 2] + j * steps[1, 2] + i * steps[2, 2]
                w = math.sqrt(x * x + y * y + z * z) / depth * (samples - 1)
                if abs(x) >= max_x_slope * z or abs(y) >= max_y_slope * z or w >= samples - 1:
                    continue
                u = (math.atan(y / z) / half_angles[1] + 1) * (rows - 1) / 2
                v = (math.atan(x / z) / half_angles[0] + 1) * (columns - 1) / 2
                a, b, c = int(u), int(v), int(w)
                gray = 0.5
                for da in range(2):
                    for db in range(2):
                        near, far = beams[a + da, b + db, c], beams[a + da, b + db, c + 1]
                        weight = (1 - abs(a + da - u)) * (1 - abs(b + db - v))
                        gray += weight * (near + (w - c) * (far - near))
                voxels[k, j, i] = min(gray, 255.0)
