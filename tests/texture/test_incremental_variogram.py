from dataclasses import replace

import numpy as np
import pytest

from stream_lv.texture.hurst import hurst_fit
from stream_lv.texture.stages import HurstSettings, HurstStage
from stream_lv.tracking.surface_sampling import voxelise_surface


def with_voxels(evidence, voxels):
    return replace(evidence, region=replace(evidence.region, voxels=voxels))


def assert_equals_full(evidence, stride, window=7):
    texture, region = evidence.texture, evidence.region
    full = hurst_fit(region.voxels, region.spacing_mm, window=window)
    assert texture.band.any()
    for found, whole in zip((texture.hurst, texture.level, texture.residual), full, strict=True):
        np.testing.assert_array_equal(found[texture.band], whole[::stride, ::stride, ::stride][texture.band])


@pytest.mark.parametrize(("stride", "window"), [(1, 7), (2, 7), (3, 5), (2, 13), (4, 3)])
def test_incremental_equals_full_bit_for_bit(make_phantom, stride, window):
    rng = np.random.default_rng(stride)
    stage = HurstStage(HurstSettings(stride=stride, window=window, blend=0))
    voxels = make_phantom().region.voxels
    for step in range(10):
        voxels = voxels.copy()
        corner = rng.integers(voxels.shape)
        box = tuple(slice(first, first + rng.choice([1, 1, 9, 40])) for first in corner)
        voxels[box] = rng.integers(0, 256, voxels[box].shape) * (step % 3 > 0)
        evidence = make_phantom(shift=rng.normal(0, 9, 3) * (step % 2), reach_mm=rng.uniform(2, 12))
        assert_equals_full(stage.process(with_voxels(evidence, voxels)), stride, window)


def test_strongly_anisotropic_voxels_also_equal_the_full_map(make_phantom):
    evidence = make_phantom()
    geometry = replace(evidence.region.geometry, spacing_mm=(1.4, 1.5, 0.45))
    evidence = replace(evidence, region=replace(evidence.region, geometry=geometry))
    assert_equals_full(HurstStage(HurstSettings()).process(evidence), 2)


def test_unchanged_blocks_are_not_computed_again(make_phantom):
    stage, evidence = HurstStage(HurstSettings()), make_phantom()
    stage.process(evidence)
    whole = stage.fit.computed_block_count
    stage.process(with_voxels(evidence, evidence.region.voxels.copy()))
    assert stage.fit.computed_block_count == 0
    wedge = evidence.region.voxels.copy()
    wedge[:, :15] //= 2
    stage.process(with_voxels(evidence, wedge))
    assert 0 < stage.fit.computed_block_count < whole / 3


def test_the_band_covers_both_walls_and_depends_on_the_pose_alone(make_phantom, make_half_ellipsoids):
    evidence = make_phantom()
    other_shape = replace(evidence, guide=make_half_ellipsoids(radius=15, wall=4), reach_mm=1.0)
    band, other_band = (
        HurstStage(HurstSettings(stride=1)).process(e).texture.band for e in (evidence, other_shape)
    )
    np.testing.assert_array_equal(band, other_band)
    assert band[
        voxelise_surface(make_half_ellipsoids(wall=15).epi, evidence.region.geometry, band.shape)
    ].all()
    assert not band[0, 0, 0] and not band[-1, -1, -1]


def test_running_sums_lower_the_noise_of_a_still_wall(make_phantom):
    noise = []
    for blend in (0, 0.6):
        stage = HurstStage(HurstSettings(blend=blend))
        for n in range(6):
            texture = stage.process(make_phantom(n, n / 30, gray=(100, 100, 100))).texture
        noise.append(texture.hurst[texture.band].std())
    assert noise[1] < 0.7 * noise[0]


@pytest.mark.parametrize("change", ["motion", "gap", "fresh", "grid"])
def test_running_sums_are_reset(make_phantom, change):
    stage = HurstStage(HurstSettings())
    stage.process(make_phantom(0))
    evidence = make_phantom(1, 60.0 if change == "gap" else 0.02, shift=(0, 0, 7 * (change == "motion")))
    evidence = replace(evidence, fresh=change == "fresh")
    if change == "grid":
        evidence = with_voxels(evidence, evidence.region.voxels[:-4])
    assert_equals_full(stage.process(evidence), 2)


def test_earlier_maps_are_never_written_to(make_phantom):
    stage = HurstStage(HurstSettings())
    first = stage.process(make_phantom(0)).texture
    kept = first.hurst.copy()
    stage.process(make_phantom(1, 0.03))
    np.testing.assert_array_equal(first.hurst, kept)


def test_coarse_voxels_are_not_subsampled(make_phantom):
    evidence = make_phantom()
    geometry = replace(evidence.region.geometry, spacing_mm=(5.0, 5.0, 5.0))
    evidence = replace(evidence, region=replace(evidence.region, geometry=geometry))
    assert_equals_full(HurstStage(HurstSettings()).process(evidence), 1)
