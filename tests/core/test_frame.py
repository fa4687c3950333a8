import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stream_lv.core.frame import UNTIMED_STEP_S, Frame, Geometry, compute_elapsed_s
from stream_lv.errors import InputError


def test_a_file_with_no_orientation_has_x_along_its_columns():
    assert Geometry((3.0, 2.0, 1.0)).to_mm(np.array([1, 10, 100])).tolist() == [100, 20, 3]


def test_an_oblique_subgrid_lands_on_its_parent():
    direction = tuple(map(tuple, Rotation.from_rotvec((0.3, -1, 0.2)).as_matrix()))
    geometry = Geometry((0.6, 0.9, 0.7), (5.0, -3.0, 8.0), direction)
    coarse = geometry.subgrid(np.array([0.5, 4, 1]), np.array([2, 1, 3]))
    assert geometry.to_index(coarse.to_mm(np.array([2, 2, 2]))) == pytest.approx([4.5, 6, 7])


@pytest.mark.parametrize("spacing", [(1, 1), (1, 0, 1), (1, np.nan, 1)])
def test_impossible_spacing_is_refused(spacing):
    with pytest.raises(InputError, match="spacing_mm"):
        Geometry(spacing)


@pytest.mark.parametrize("voxels", [np.zeros((4, 4)), np.zeros((0, 4, 4)), np.zeros((4, 4, 4), complex)])
def test_a_frame_needs_a_real_volume(voxels):
    with pytest.raises(InputError, match="frame needs"):
        Frame(voxels, 0.0, Geometry((1, 1, 1)))


def test_elapsed_time_falls_back_on_frame_numbers():
    assert compute_elapsed_s((0, 1.0), (5, 1.5)) == 0.5
    assert (
        compute_elapsed_s((0, None), (3, None)) == compute_elapsed_s((0, 2.0), (3, 2.0)) == 3 * UNTIMED_STEP_S
    )
