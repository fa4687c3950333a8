import numpy as np
import pytest
from scipy import ndimage

from stream_lv.errors import InputError
from stream_lv.texture.hurst import hurst_fit, hurst_map
from stream_lv.texture.variogram import VariogramKernel


def compute_reference_fit(voxels, steps=(1, 1, 1), widths=(7, 7, 7)):
    pad = 40
    padded = np.pad(voxels.astype(float), pad, mode="symmetric")
    logs = []
    for r in range(1, 5):
        pooled = sum(
            abs(np.roll(padded, r // 2 * step, axis) - np.roll(padded, -((r + 1) // 2) * step, axis))
            for axis, step in enumerate(steps)
        )
        logs.append(np.log(ndimage.uniform_filter(pooled / 3, widths)[pad:-pad, pad:-pad, pad:-pad]).ravel())
    (slope, level), residual, *_ = np.polyfit(np.log([1, 2, 3, 4]), logs, 1, full=True)
    return [part.reshape(voxels.shape) for part in (slope, level, residual)]


def generate_brownian_field(hurst, shape, spacing=(1, 1, 1), seed=0):
    """Isotropic fractional Brownian motion, as a sum of plane waves whose amplitudes follow its power law."""
    rng = np.random.default_rng(seed)
    frequency = np.geomspace(1e-5, 1e5, 3000)
    wave = rng.normal(size=(3, len(frequency)))
    wave *= frequency / np.linalg.norm(wave, axis=0)
    z, y, x = (
        np.exp(1j * np.outer(step * np.arange(n), k)) for n, step, k in zip(shape, spacing, wave, strict=True)
    )
    z *= frequency**-hurst * np.exp(2j * np.pi * rng.random(len(frequency)))
    return np.stack([((y * plane) @ x.T).real for plane in z])


def speckle(shape, seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 0.8)
    return np.interp(smooth, (smooth.min(), smooth.max()), (0, 255)).astype(np.uint8)


@pytest.mark.parametrize("hurst", [0.2, 0.5, 0.8])
def test_brownian_fields_give_their_exponent(hurst):
    found = [hurst_map(generate_brownian_field(hurst, (32, 32, 32), seed=seed)).mean() for seed in range(3)]
    assert np.mean(found) == pytest.approx(hurst, abs=0.03)


def test_anisotropic_brownian_field_gives_its_exponent():
    spacing = (0.85, 0.85, 0.25)
    fields = [generate_brownian_field(0.4, (24, 24, 80), spacing, seed) for seed in range(3)]
    assert np.mean([hurst_map(f, spacing_mm=spacing).mean() for f in fields]) == pytest.approx(0.4, abs=0.03)


def test_a_ramp_is_smooth_and_white_noise_is_rough():
    ramp = np.indices((24, 24, 24)).sum(axis=0)
    hurst, level, residual = (part[6:-6, 6:-6, 6:-6] for part in hurst_fit(2.5 * ramp))
    np.testing.assert_allclose(hurst, 1, atol=1e-4)
    np.testing.assert_allclose(level, np.log(2.5), atol=1e-4)
    np.testing.assert_allclose(residual, 0, atol=1e-6)
    assert hurst_map(np.random.default_rng(0).random((40, 40, 40))).mean() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("shape", [(20, 33, 47), (1, 30, 30), (3, 2, 5), (9, 130, 250)])
def test_the_fit_matches_a_plain_reference(shape):
    voxels = speckle(shape)
    for found, expected in zip(hurst_fit(voxels), compute_reference_fit(voxels), strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize(
    ("options", "steps", "widths"),
    [
        ({"window": 3}, (1, 1, 1), (3, 3, 3)),
        ({"window": 13}, (1, 1, 1), (13, 13, 13)),
        ({"spacing_mm": (0.6, 0.9, 0.7)}, (1, 1, 1), (7, 7, 7)),
        ({"spacing_mm": (0.85, 0.85, 0.25)}, (1, 1, 3), (7, 7, 21)),
        ({"spacing_mm": (0.25, 0.4, 0.85)}, (3, 2, 1), (21, 15, 7)),
        ({"spacing_mm": (0.6, 0.9, 0.7), "window_mm": 5.0}, (1, 1, 1), (9, 5, 7)),
    ],
)
def test_windows_and_spacings_match_the_reference(options, steps, widths):
    voxels = speckle((22, 25, 31))
    np.testing.assert_allclose(
        hurst_map(voxels, **options), compute_reference_fit(voxels, steps, widths)[0], atol=5e-5
    )


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("i1", 1, -128),
        ("u2", 200, 9),
        (">i2", 100, -20000),
        ("i8", 1, 10**12),
        ("f2", 1, 0),
        ("f4", 1e-20, 0),
        ("f8", 0.01, 1e6),
    ],
)
def test_type_gain_and_offset_change_only_the_level(dtype, gain, offset):
    voxels = speckle((16, 18, 20))
    hurst, level, _ = hurst_fit((voxels.astype(float) * gain + offset).astype(dtype))
    expected = hurst_fit(voxels)
    np.testing.assert_allclose(hurst, expected[0], atol=5e-5)
    np.testing.assert_allclose(level, expected[1] + np.log(gain), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_flat_windows_give_zero_and_threads_change_nothing(dtype):
    voxels = speckle((40, 20, 20)).astype(dtype)
    voxels[15:] = 3
    single = hurst_map(voxels, threads=1)
    assert np.isfinite(single).all()
    assert not single[20:].any()
    np.testing.assert_array_equal(hurst_map(np.asfortranarray(voxels), threads=3), single)


@pytest.mark.parametrize(
    ("voxels", "options", "cause"),
    [
        (np.zeros((4, 4)), {}, "shape"),
        (np.zeros((0, 4, 4)), {}, "shape"),
        (np.zeros((4, 4, 4), complex), {}, "real"),
        (np.full((4, 4, 4), np.nan), {}, "NaN"),
        (np.zeros((4, 4, 4)), {"spacing_mm": (1, 0, 1)}, "spacing_mm"),
        (np.zeros((4, 4, 4)), {"spacing_mm": 1.0}, "spacing_mm"),
        (np.zeros((4, 4, 4)), {"window": 6}, "odd"),
        (np.zeros((4, 4, 4)), {"window": 1001}, "limit"),
        (np.zeros((4, 4, 4)), {"window_mm": 5}, "needs spacing_mm"),
        (np.zeros((4, 4, 4)), {"threads": 0}, "threads"),
    ],
)
def test_bad_input_is_named(voxels, options, cause):
    with pytest.raises(InputError, match=cause):
        hurst_map(voxels, **options)


@pytest.mark.parametrize("background", [0, 40])
@pytest.mark.parametrize("spacing", [None, (1, 1, 0.3)])
def test_skipping_the_background_changes_nothing(background, spacing):
    z, y, x = np.indices((130, 60, 70))
    sector = (abs(y - 25) < z / 6 - 3) & (abs(x - 40) < z / 5 - 3)
    voxels = np.where(sector, speckle(sector.shape), background).astype(np.uint8)
    voxels[3, 58, 1] = 255
    whole, rows = np.empty((3, *voxels.shape), np.float32), np.tile((0, 60), (130, 1))
    VariogramKernel.choose(spacing, 7, None).sweep(voxels, whole, rows, (0, 70))
    for threads in (1, 3):
        np.testing.assert_array_equal(hurst_fit(voxels, spacing, threads=threads), whole)
    assert not hurst_map(np.full_like(voxels, background), threads=2).any()
