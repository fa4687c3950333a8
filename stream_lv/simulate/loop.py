"""A simulated recording, with its true surfaces."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import overload

import numpy as np
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import ChamberMesh
from stream_lv.core.surface import Ventricle
from stream_lv.errors import InputError
from stream_lv.simulate.acoustics import QUALITIES, Acoustics, sample_acoustics
from stream_lv.simulate.atrium import compute_atrium_origins
from stream_lv.simulate.hearts import HEARTS, sample_heart
from stream_lv.simulate.motion import (
    TRUTH_FACES,
    DeformationState,
    close_rings,
    compute_true_walls,
    compute_wall_origins,
    deform_points,
)
from stream_lv.simulate.probe import BEAM_SHAPE, VIEWS, sample_probe
from stream_lv.simulate.tissue import classify_tissue
from stream_lv.tracking.shape_model import fit_meshes

FULL_SIZE = (208, 176, 224)
MAX_VOXELS = 2**28
MAX_TWIST_DEG = 30
MAX_DELAY_MS = 250


class SimulatedLoop(Sequence[Frame]):
    """A beating heart as a scanner would record it. Frames are rendered on demand, deterministically.

    Parameters
    ----------
    heart, quality, view
        Keys of `HEARTS`, `QUALITIES` and `VIEWS`.
    frames
        The number of volumes.
    shape
        The (z, y, x) size of each. The spacing follows, so that the sector fills the box.
    frame_rate
        Volumes per second. By default the frames cover exactly one beat.
    heart_rate, start_phase
        Beats per minute, and where in the beat (0 is end diastole) to start. Random by default.
    depth_axis
        The array axis along which the probe is directed.
    scale
        The size of the heart and the sector relative to an adult's.
    twist_deg
        The peak mid-wall twist. By default it is random, from 2° to 7°.
    bundle_branch_delay_ms
        The delay of the lateral wall's radial contraction after the septum's, as in left bundle branch block.
    """

    faces = TRUTH_FACES

    def __init__(
        self,
        heart: str = "normal",
        quality: str = "good",
        seed: int = 0,
        frames: int = 20,
        shape: tuple[int, int, int] = (104, 88, 112),
        *,
        view: str = "apical",
        frame_rate: float | None = None,
        heart_rate: float | None = None,
        start_phase: float | None = None,
        depth_axis: int = 0,
        scale: float = 1.0,
        twist_deg: float | None = None,
        bundle_branch_delay_ms: float = 0.0,
    ) -> None:
        _check_choice("heart", heart, HEARTS)
        _check_choice("quality", quality, QUALITIES)
        _check_choice("view", view, VIEWS)
        _check_choice("depth axis", depth_axis, (0, 1, 2))
        if min(shape) < 16 or math.prod(shape) > MAX_VOXELS:
            raise InputError(f"shape {shape} must be 16 or more each way, and at most {MAX_VOXELS} voxels")
        positive_values = {
            "frames": frames,
            "frame rate": frame_rate,
            "heart rate": heart_rate,
            "scale": scale,
        }
        for name, value in positive_values.items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be positive, not {value}")
        if seed < 0:
            raise InputError(f"seed must be 0 or more, not {seed}")
        if twist_deg is not None and not abs(twist_deg) <= MAX_TWIST_DEG:
            raise InputError(f"twist must be within ±{MAX_TWIST_DEG} degrees, not {twist_deg}")
        if not 0 <= bundle_branch_delay_ms <= MAX_DELAY_MS:
            raise InputError(
                f"bundle branch delay must be from 0 to {MAX_DELAY_MS} ms, not {bundle_branch_delay_ms}"
            )
        rng = np.random.default_rng([seed, list(HEARTS).index(heart)])
        self.shape, self._frame_count, self._seed, self._quality = shape, frames, seed, quality
        self._beat = sample_heart(rng, HEARTS[heart])
        self._probe = sample_probe(
            rng, view, compute_true_walls(self._beat.anatomy, self._beat.get_state(0))[1]
        )
        sampled_rate, sampled_phase = rng.uniform(55, 90), rng.random()
        self.heart_rate = heart_rate or sampled_rate
        self._beat = self._beat.delay_lateral_wall(bundle_branch_delay_ms * self.heart_rate / 60_000)
        if twist_deg is not None:
            self._beat = self._beat.replace_twist(twist_deg)
        self.frame_rate = frame_rate or frames * self.heart_rate / 60
        self.times_s = np.arange(frames) / self.frame_rate
        self._phases = (
            sampled_phase if start_phase is None else start_phase
        ) + self.times_s * self.heart_rate / 60

        # A cyclic change of axes keeps the heart's handedness.
        probe_axes = np.roll([2, 1, 0], depth_axis)
        low, high = self._probe.get_bounds()
        spacing = (high - low)[probe_axes] / (np.array(shape) - 1)
        z, y, x = map(tuple, np.eye(3)[probe_axes].tolist())
        self._grid = Geometry(tuple(spacing.tolist()), tuple(low.tolist()), (z, y, x))
        self.geometry = Geometry(tuple((spacing * scale).tolist()))

    def __len__(self) -> int:
        return self._frame_count

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        labels, origins = classify_tissue(self._beat.anatomy, self._get_state(index), self._points)
        beams = self._acoustics.render(labels, origins, np.random.default_rng([self._seed, 2, index]))
        # Voxels coarser than the beams average them, as a scanner's export does.
        sample_mm = self._probe.depth_mm / BEAM_SHAPE[2]
        coarseness = 0.3 * min(self._grid.spacing_mm) / sample_mm
        if coarseness > 0.8:
            beams = ndimage.gaussian_filter(beams, (coarseness / 2, coarseness / 2, coarseness))
        voxels = self._probe.scan_convert(beams, self._grid, self.shape)
        return Frame(voxels, float(self.times_s[index]), self.geometry)

    def truth(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Endo and epi vertices in mm, for `faces`: the apex, 48 rings of 48, and the base center.

        They are material points. The first of each ring is at the mid septum, and the rings run on
        through the inferior, lateral and anterior walls.
        """
        endo, epi = compute_true_walls(self._beat.anatomy, self._get_state(index))
        return self._to_image(endo), self._to_image(epi)

    def ventricle(self, index: int) -> Ventricle:
        """The true walls, fitted with the tracker's surface model."""
        return fit_meshes(*self.truth(index))

    def compute_wall_layer(self, index: int, depth: float) -> np.ndarray:
        """Material points in mm, ordered as in `truth`, at a `depth` from 0 (endo) to 1 (epi)."""
        endo, epi = compute_wall_origins(self._beat.anatomy)
        return self._deform_rings(index, endo + depth * (epi - endo))

    def compute_atrium(self, index: int) -> ChamberMesh:
        """The left atrium's true cavity, without the pulmonary veins and the appendage."""
        return ChamberMesh(self._deform_rings(index, self._atrium_origins), self._atrium_origins.shape[1])

    def track_points(self, points_mm: np.ndarray, source_index: int, target_index: int) -> np.ndarray:
        """The true positions in `target_index` of the tissue at `points_mm` (..., 3) in `source_index`."""
        points = self._grid.to_mm(self.geometry.to_index(points_mm)) @ self._probe.axes + self._probe.position
        origins = classify_tissue(self._beat.anatomy, self._get_state(source_index), points)[1].astype(float)
        return self._to_image(deform_points(self._beat.anatomy, self._get_state(target_index), origins))

    def _get_state(self, index: int) -> DeformationState:
        return self._beat.get_state(self._phases[index])

    def _deform_rings(self, index: int, origins: np.ndarray) -> np.ndarray:
        return self._to_image(close_rings(deform_points(self._beat.anatomy, self._get_state(index), origins)))

    def _to_image(self, points: np.ndarray) -> np.ndarray:
        return self.geometry.to_mm(self._grid.to_index((points - self._probe.position) @ self._probe.axes.T))

    @cached_property
    def _points(self) -> np.ndarray:
        return self._probe.compute_beam_points()

    @cached_property
    def _atrium_origins(self) -> np.ndarray:
        return compute_atrium_origins(self._beat.anatomy)

    @cached_property
    def _acoustics(self) -> Acoustics:
        return sample_acoustics(np.random.default_rng([self._seed, 1]), QUALITIES[self._quality])


def _check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")
