"""A small phantom: a speckled half-ellipsoidal shell that contracts and twists by known amounts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Result
from stream_lv.core.surface import RAYS, Surface, Ventricle
from stream_lv.measures.segments import RING_LEVELS, Orientation, compute_cell_fractions
from stream_lv.motion.strain import compute_speckle_curves

GEOMETRY = Geometry((1.6, 1.6, 1.6), (-40.0, -40.0, -10.0))
SHAPE = (68, 51, 51)
POINTS = GEOMETRY.to_mm(np.moveaxis(np.indices(SHAPE), 0, -1))
ENDO_AXES, EPI_AXES = np.array([23.0, 23.0, 78.0]), np.array([33.0, 33.0, 86.0])


def make_speckle(seed):
    speckle = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 0.7)
    return 20 * speckle / speckle.std()


@dataclass(frozen=True)
class Phantom:
    """One beat of `frame_count` frames. Frame 0 is ED, and at ES every length is shorter by `shortening`."""

    frame_count: int = 10
    shortening: float = 0.12
    twist_deg: float = 8.0
    speckle: str = "moving"  # or "stationary", or "independent"

    def get_contraction(self, phase_index):
        return np.sin(np.pi * phase_index / self.frame_count) ** 2

    @cached_property
    def volumes(self):
        return [self._render(index) for index in range(self.frame_count)]

    def _render(self, index):
        contraction = self.get_contraction(index)
        origins = POINTS / (1 - self.shortening * contraction)
        angle = np.radians(self.twist_deg) * contraction * (origins[..., 2] / 41 - 1)
        rotated = (origins[..., 0] + 1j * origins[..., 1]) * np.exp(-1j * angle)
        origins[..., 0], origins[..., 1] = rotated.real, rotated.imag
        endo, epi = (np.linalg.norm(origins / axes, axis=-1) for axes in (ENDO_AXES, EPI_AXES))
        speckle = make_speckle(1 + index if self.speckle == "independent" else 0)
        if self.speckle == "moving":
            speckle = ndimage.map_coordinates(
                speckle, np.moveaxis(GEOMETRY.to_index(origins), -1, 0), order=1
            )
        gray = np.where((endo > 1) & (epi < 1), 130, 80) + speckle + 0.4 * make_speckle(100 + index)
        return gray.clip(1, 255).astype(np.uint8)

    def record(self, phase_indices, step_s=0.06):
        """Frames at these indices of the repeating beat, and results that hold the true walls."""
        frames, results = [], []
        for index, phase_index in enumerate(phase_indices):
            scale = 1 - self.shortening * self.get_contraction(phase_index)
            walls = Ventricle(
                *(
                    Surface(np.zeros(3), np.diag(scale * axes), np.ones(len(RAYS)))
                    for axes in (ENDO_AXES, EPI_AXES)
                )
            )
            frames.append(Frame(self.volumes[phase_index % self.frame_count], index * step_s, GEOMETRY))
            results.append(Result(index, index * step_s, "tracking", walls.endo, walls.epi))
        return frames, results


@pytest.fixture(scope="session")
def phantom():
    return Phantom()


@pytest.fixture(scope="session")
def make_phantom(phantom):
    return lambda **changes: replace(phantom, **changes)


@pytest.fixture(scope="session")
def measure_curves():
    """The curves of a beat's results, ED first, or the reason that there are none."""

    def measure(results, next_ed=None):
        reasons = [result.motion_reason for result in results if result.motion_reason]
        return (
            reasons[0]
            if reasons
            else compute_speckle_curves(
                [result.motion for result in results],
                [result.index for result in results],
                next_ed=next_ed and next_ed.motion,
                cell_fractions=compute_cell_fractions(Orientation()),
                ring_levels=RING_LEVELS,
                mirrored=False,
            )
        )

    return measure
