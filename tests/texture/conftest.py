from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Evidence
from stream_lv.core.surface import Ventricle
from stream_lv.tracking.surface_sampling import voxelise_surface

GRID = Geometry((1.4, 1.5, 1.3), (-52.0, -51.0, -16.0))
SHAPE = (91, 69, 81)


@pytest.fixture(scope="session")
def make_phantom(make_half_ellipsoids):
    """Makes the evidence of a speckled cup, whose guide may be displaced from the truth."""
    truth = make_half_ellipsoids()
    cavity, inside = (voxelise_surface(wall, GRID, SHAPE) for wall in (truth.endo, truth.epi))

    def make(seed=0, time_s=0.0, shift=(0, 0, 0), gray=(40, 130, 80), noise=18, reach_mm=6.0):
        mean = np.where(cavity, gray[0], np.where(inside, gray[1], gray[2]))
        voxels = np.random.default_rng(seed).normal(mean, noise).clip(1, 255).astype(np.uint8)
        guide = Ventricle(*(replace(wall, base=wall.base + shift) for wall in (truth.endo, truth.epi)))
        return Evidence(seed, 0.0, Frame(voxels, time_s, GRID), guide, reach_mm, False)

    return make
