import numpy as np
import pytest
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.signature import (
    SIGNATURE_SIZE,
    compute_block_centers,
    compute_dissimilarity,
    compute_signature,
    get_block_means,
)


def make_volume(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48, 40, 56)), 1.5)
    return (100 + 400 * noise).clip(0, 255).astype(np.uint8)


def compute_volume_signature(voxels):
    return compute_signature(Frame(voxels, None, Geometry((1, 1, 1))))


def test_dissimilarity_ignores_gain_and_offset_but_not_content():
    first = compute_volume_signature(make_volume(0))
    assert (first.shape, first.dtype) == ((SIGNATURE_SIZE,), np.float16)
    assert compute_dissimilarity(first, compute_volume_signature(make_volume(0) // 2 + 20)) < 0.02
    assert compute_dissimilarity(first, compute_volume_signature(make_volume(1))) == pytest.approx(
        2**0.5, abs=0.1
    )


def test_the_brightest_block_is_at_the_bright_voxels():
    geometry = Geometry((1.0, 2.0, 0.5), (-40.0, 10.0, 300.0))
    voxels = np.zeros((48, 32, 64), np.uint8)
    voxels[6:9, 20:22, 40:44] = 255
    signature = compute_signature(Frame(voxels, None, geometry))
    center_mm = compute_block_centers(signature)[get_block_means(signature).argmax()]
    assert center_mm == pytest.approx(geometry.to_mm(np.array([7, 20.5, 41.5])), abs=0.2)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 30, 3), (20, 20, 300)])
def test_uniform_volumes_of_any_shape_have_zero_block_means(shape):
    assert not get_block_means(compute_volume_signature(np.full(shape, 7, np.uint8))).any()
