import numpy as np
import pytest

from stream_lv.texture.denoise import denoise_volume
from stream_lv.texture.stages import DenoiseSettings, DenoiseStage

IN_PLANE = ["median2d", "total_variation", "squeeze_box"]


@pytest.mark.parametrize("method", [*IN_PLANE, "median3d"])
def test_noise_falls_while_the_edge_and_the_sector_stay(method):
    clean = np.where(np.arange(48) < 24, 60, 160) * np.ones((8, 40, 1))
    noisy = np.random.default_rng(0).normal(clean, 20).clip(1, 255).astype(np.uint8)
    noisy[:, :5] = 0
    smooth = denoise_volume(noisy, method)
    assert smooth.dtype == np.uint8 and smooth.flags.c_contiguous
    np.testing.assert_array_equal(smooth == 0, noisy == 0)
    assert np.std((smooth - clean)[:, 10:]) < 11
    assert smooth[:, 10:, 25].mean() - smooth[:, 10:, 22].mean() > 70


@pytest.mark.parametrize("method", IN_PLANE)
def test_the_stage_filters_each_short_axis_slice_alone(make_phantom, method):
    evidence = make_phantom()
    evidence.region.voxels[:] = np.where(np.arange(91) % 2, 50, 200)[:, None, None]
    smooth = DenoiseStage(DenoiseSettings(method=method)).process(evidence)
    np.testing.assert_array_equal(smooth.region.voxels, evidence.region.voxels)
