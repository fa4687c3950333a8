"""The wall's deformation from a reference lattice, as a function of a few coefficients."""

import numpy as np

from stream_lv.core.frame import Geometry
from stream_lv.core.kernels import kernel
from stream_lv.motion.basis import build_basis, get_modes
from stream_lv.motion.lattice import ENDO, EPI, MID
from stream_lv.motion.patch_statistics import FORCE, INFORMATION
from stream_lv.motion.wall_sampling import PATCH_DEPTHS, get_sample_pattern

_MID_MODE_COUNT, _TRANSMURAL_MODE_COUNT = 36, 8
_MID_PRIOR_MM, _TRANSMURAL_PRIOR_MM = 0.8, 0.15
"""The prior standard deviations of one frame's displacement, beyond affine motion and twist."""

_UPPER_ROWS, _UPPER_COLUMNS = np.triu_indices(3)
_SYMMETRIC_INDICES = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


class WallModel:
    """A smooth displacement of the mid-wall, with a nearly incompressible wall around it.

    Coefficients are (coefficient_count, 3), along the LPS axes, and their change in one frame has unit prior
    variance. The first rows move the mid-wall. The others shear and compress the wall across its thickness.

    Parameters
    ----------
    reference
        The undeformed lattice.
    scale
        The heart's size relative to an adult's.
    """

    def __init__(self, reference: np.ndarray, scale: float) -> None:
        self.reference, self.scale = reference, scale
        self._mid_basis = build_basis(reference[MID], _MID_MODE_COUNT) * (_MID_PRIOR_MM * scale)
        self._transmural_basis = get_modes()[:, :_TRANSMURAL_MODE_COUNT] * (_TRANSMURAL_PRIOR_MM * scale)
        cell_nodes = get_sample_pattern().cell_nodes
        mid, transmural = (
            basis[cell_nodes].mean(axis=1) for basis in (self._mid_basis, self._transmural_basis)
        )
        halves = [np.hstack([mid, depth * transmural]) for depth in PATCH_DEPTHS]
        self.coefficient_count = halves[0].shape[1]
        self._design = np.stack(halves, axis=1, dtype=np.float32).reshape(-1, self.coefficient_count).T.copy()
        self._mid_count = mid.shape[1]
        gram = self._mid_basis.T @ self._mid_basis
        self._mid_projection = np.linalg.solve(gram + 0.1 * scale**2 * np.eye(len(gram)), self._mid_basis.T)

        frames = np.empty((*reference.shape[1:], 3))
        self._areas = np.empty(reference.shape[:3])
        for layer in (ENDO, EPI, MID):
            _compute_frames((reference[layer] + reference[MID]) / 2, frames, self._areas[layer])
        self._offsets = (
            (reference - reference[MID])[..., None, :] @ np.linalg.inv(frames + 1e-9 * np.eye(3))
        )[..., 0, :].copy()

    def project_displacement(self, displacement_mm: np.ndarray) -> np.ndarray:
        """The coefficients nearest to a displacement (nodes, 3) of the mid-wall."""
        coefficients = np.zeros((self.coefficient_count, 3))
        coefficients[: self._mid_count] = self._mid_projection @ displacement_mm
        return coefficients

    def build_lattice(self, coefficients: np.ndarray) -> np.ndarray:
        """The deformed lattice for `coefficients`."""
        lattice, shape = np.empty_like(self.reference), self.reference.shape[1:]
        lattice[MID] = self.reference[MID] + (self._mid_basis @ coefficients[: self._mid_count]).reshape(
            shape
        )
        _extrude_mid_wall(lattice, self._offsets, self._areas)
        transmural = (self._transmural_basis @ coefficients[self._mid_count :]).reshape(shape)
        lattice[ENDO] -= transmural
        lattice[EPI] += transmural
        return lattice

    def compute_gradient(self, sums: np.ndarray, weights: np.ndarray, geometry: Geometry) -> np.ndarray:
        """The log likelihood's gradient (coefficient_count, 3), from the sums of `compare_samples`."""
        forces = (sums[..., FORCE] * weights[..., None]).reshape(-1, 3)
        return self._design @ forces @ geometry.inverse_steps.T

    def compute_information(self, sums: np.ndarray, weights: np.ndarray, geometry: Geometry) -> np.ndarray:
        """The log likelihood's curvature, a square matrix over the flattened coefficients."""
        steps, count = geometry.inverse_steps.astype(np.float32), self.coefficient_count
        to_lps = (steps[_UPPER_ROWS, :, None] * steps[_UPPER_COLUMNS, None, :]).reshape(6, 9)
        patches = to_lps @ (sums[..., INFORMATION] * weights[..., None]).reshape(-1, 9).T
        blocks = (patches[:, None] * self._design).reshape(6 * count, -1) @ self._design.T
        information = blocks.reshape(6, count, count)[_SYMMETRIC_INDICES].transpose(2, 0, 3, 1)
        return information.astype(float, order="C").reshape(3 * count, -1)


@kernel
def _compute_frames(rings: np.ndarray, frames: np.ndarray, areas: np.ndarray) -> None:
    """Fill `frames` (rings, sectors, 3, 3) with two tangents and the unit normal, and `areas` in mm²."""
    ring_count, sector_count, _ = rings.shape
    for ring in range(ring_count):
        above, below = max(ring - 1, 0), min(ring + 1, ring_count - 1)
        for sector in range(sector_count):
            frame, after = frames[ring, sector], sector + 1 if sector + 1 < sector_count else 0
            for k in range(3):
                frame[0, k] = (rings[below, sector, k] - rings[above, sector, k]) / (below - above)
                frame[1, k] = (rings[ring, after, k] - rings[ring, sector - 1, k]) / 2
            for k in range(3):
                frame[2, k] = frame[0, k - 2] * frame[1, k - 1] - frame[0, k - 1] * frame[1, k - 2]
            areas[ring, sector] = np.sqrt(frame[2, 0] ** 2 + frame[2, 1] ** 2 + frame[2, 2] ** 2 + 1e-12)
            for k in range(3):
                frame[2, k] /= areas[ring, sector]


@kernel
def _extrude_mid_wall(lattice: np.ndarray, offsets: np.ndarray, reference_areas: np.ndarray) -> None:
    """Fill the outer layers of `lattice` so that each half of the wall keeps its volume.

    `offsets` are the layers' reference positions in the frames of the mid-wall's nodes. `reference_areas` are
    measured halfway between each layer and the mid-wall.
    """
    _, ring_count, sector_count, _ = lattice.shape
    frames, half_frames = (
        np.empty((ring_count, sector_count, 3, 3)),
        np.empty((ring_count, sector_count, 3, 3)),
    )
    areas, half_areas = np.empty((ring_count, sector_count)), np.empty((ring_count, sector_count))
    _compute_frames(lattice[MID], frames, areas)
    for layer in (ENDO, EPI):
        # The first pass estimates the surface halfway to the layer, whose area then sets the thickness.
        for fraction in (0.5, 1.0):
            for ring in range(ring_count):
                for sector in range(sector_count):
                    stretch = reference_areas[MID, ring, sector] / areas[ring, sector]
                    if fraction == 1:
                        corrected = reference_areas[layer, ring, sector] / half_areas[ring, sector]
                        stretch = min(max(corrected, 0.75 * stretch), 1.33 * stretch)
                    offset, frame = offsets[layer, ring, sector], frames[ring, sector]
                    for k in range(3):
                        moved = offset[0] * frame[0, k] + offset[1] * frame[1, k]
                        moved += offset[2] * frame[2, k] * min(stretch, 3.0)
                        lattice[layer, ring, sector, k] = lattice[MID, ring, sector, k] + fraction * moved
            if fraction < 1:
                _compute_frames(lattice[layer], half_frames, half_areas)
