import numpy as np
import pytest
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.tracking.surface_sampling import voxelise_surface

GRID, SHAPE = Geometry((1.5, 1.5, 1.5), (-60.0, -60.0, -30.0)), (94, 80, 80)


@pytest.fixture(scope="session")
def render_ventricle():
    """Draws a ventricle with a dark cavity, a bright wall and a closed valve, in noise."""

    def make(ventricle, time_s=0.0, noise=12):
        cavity, inside = (voxelise_surface(wall, GRID, SHAPE) for wall in (ventricle.endo, ventricle.epi))
        wall = inside | np.roll(inside, -3, axis=0)
        mean = ndimage.gaussian_filter(np.where(cavity, 40.0, np.where(wall, 160.0, 90.0)), 0.6)
        return Frame(np.random.default_rng(0).normal(mean, noise).clip(1, 255).astype(np.uint8), time_s, GRID)

    return make
