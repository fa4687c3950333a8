import numpy as np
import pytest

from stream_lv.core.messages import MaterialPoints
from stream_lv.core.surface import RAYS, Surface, Ventricle
from stream_lv.measures.segments import RING_LEVELS, Orientation, compute_cell_fractions
from stream_lv.motion.lattice import seed_lattice
from stream_lv.motion.strain import compute_speckle_curves

LATTICE = seed_lattice(
    Ventricle(
        *(Surface(np.zeros(3), np.diag(axes), np.ones(len(RAYS))) for axes in ([22, 22, 80], [31, 31, 88]))
    )
)
QUALITY = np.full(LATTICE.shape[1:3], 0.8)
CONTRACTION = np.sin(np.linspace(0, np.pi, 9)) ** 2  # ED, ES at index 4, and the next ED


def twist_points(points, degrees):
    """Rotate about z by `degrees` for each half of the mid-wall's length."""
    rotated = (points[..., 0] + 1j * points[..., 1]) * np.exp(1j * np.radians(degrees) * points[..., 2] / 42)
    return np.stack([rotated.real, rotated.imag, points[..., 2]], axis=-1)


def compute_curves(points, frame_indices=None, mirrored=False, next_ed=None):
    return compute_speckle_curves(
        points,
        frame_indices or range(len(points)),
        next_ed=next_ed,
        cell_fractions=compute_cell_fractions(Orientation()),
        ring_levels=RING_LEVELS,
        mirrored=mirrored,
    )


def make_causal_points(twists_deg, shift_mm=0.0):
    """Points that are seeded anew in each frame, on a wall that only twists and shifts."""
    steps = [
        MaterialPoints(LATTICE, QUALITY, twist_points(LATTICE, -step) - [0, 0, shift_mm], index)
        for index, step in enumerate(np.diff(twists_deg))
    ]
    return [MaterialPoints(LATTICE, 0 * QUALITY, LATTICE, 0), *steps]


def test_uniform_scaling_gives_its_strain_in_every_segment():
    curves = compute_curves([MaterialPoints(LATTICE * scale, QUALITY) for scale in (1, 0.9)])
    assert curves.global_percent[1] == pytest.approx([-10, -10, -10, -19])
    assert curves.segment_percent[1] == pytest.approx(np.tile([-10, -10, -10, -19], (17, 1)))
    assert curves.twist_deg == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize(("mirrored", "expected"), [(False, 8), (True, -8)])
def test_twist_is_counterclockwise_seen_from_the_apex(mirrored, expected):
    points = [MaterialPoints(twist_points(LATTICE, degrees), QUALITY) for degrees in (0, 8)]
    curves = compute_curves(points, mirrored=mirrored)
    assert curves.twist_deg[1] == pytest.approx(expected, abs=0.1)
    assert curves.torsion_deg_cm[1] == pytest.approx(expected / 4.2, abs=0.02)


def test_causal_steps_accumulate_and_drift_is_removed():
    *points, next_ed = make_causal_points(10 * CONTRACTION + np.linspace(0, 1, 9))
    curves = compute_curves(points, next_ed=next_ed)
    assert curves.twist_deg == pytest.approx(10 * CONTRACTION[:-1], abs=0.2)
    assert 0.2 < curves.drift_mm < 0.6


def test_a_causal_loop_that_wraps_is_followed_backward():
    points = make_causal_points(10 * np.roll(CONTRACTION[:-1], 5))
    order = [5, 6, 7, 0, 1, 2, 3, 4]
    curves = compute_curves([points[index] for index in order], order)
    assert curves.twist_deg == pytest.approx(10 * CONTRACTION[:-1], abs=0.2)


def test_excessive_drift_and_missing_frames_give_reasons():
    *points, next_ed = make_causal_points(np.linspace(0, 12, 9))
    assert "miss their start" in compute_curves(points, next_ed=next_ed)
    assert "interrupted" in compute_curves([*points[:3], None, *points[4:]])


def test_a_translation_between_beats_is_not_drift():
    *points, next_ed = make_causal_points(CONTRACTION, shift_mm=0.25)
    assert compute_curves(points, next_ed=next_ed).drift_mm < 0.05


def test_unmatched_segments_are_null():
    quality = QUALITY.copy()
    quality[:4] = 0
    curves = compute_curves([MaterialPoints(LATTICE, quality)] * 2)
    assert np.isnan(curves.segment_percent[1, :, 0]).tolist() == [False] * 16 + [True]
    assert "0 of 17" in compute_curves([MaterialPoints(LATTICE, 0 * quality)] * 2)
