"""Smoothing a run of ventricles through time, in both directions.

Most of the heart's motion is in phase with its volume. That part is found by regression over about
a beat, so it keeps its amplitude, and only the residual is smoothed.
"""

from collections.abc import Sequence

import numpy as np

from stream_lv.core.surface import Surface, Ventricle, build_plane_axes
from stream_lv.tracking.shape_model import enforce_wall_thickness

VOLUME_S = 0.035
RESIDUAL_S = 0.1
BEAT_S = 0.8
"""The time scales for the volume, for motion out of phase with it, and for what changes only slowly."""

MUSCLE_GAIN = 0.7
"""The fraction of a frame's deviation from the beat's muscle volume that is removed.

The epicardium takes the whole correction: it is the less certain wall, and on real images any part given to
the cavity made EF worse.
"""

_DIASTOLIC_POWER = 8
"""Frames count towards the muscle's volume by this power of their cavity's, since mass is defined at ED."""


def smooth_track(ventricles: Sequence[Ventricle], times_s: np.ndarray) -> list[Ventricle]:
    """Smooth an unbroken track. Peaks keep their height, and the muscle's volume is held nearly constant."""
    cavity, total = np.array([(each.endo.volume_ml, each.epi.volume_ml) for each in ventricles]).T
    weights = (cavity / cavity.max()) ** _DIASTOLIC_POWER + 1e-9
    muscle = average_over_beat(weights * (total - cavity), times_s) / average_over_beat(weights, times_s)
    muscle += (1 - MUSCLE_GAIN) * (total - cavity - muscle)
    cavity = np.exp(_fit_local_polynomial(np.log(cavity), times_s, VOLUME_S, degree=2))

    def smooth_series(values: list) -> np.ndarray:
        raw = np.array(values)
        in_phase = _fit_local_polynomial(raw, times_s, BEAT_S, degree=1, regressor=cavity / cavity.mean())
        return in_phase + _fit_local_polynomial(raw - in_phase, times_s, RESIDUAL_S, degree=1)

    base = smooth_series([each.endo.base for each in ventricles])
    across = smooth_series([each.endo.axes[:2] / np.linalg.norm(each.endo.axes[0]) for each in ventricles])
    axis = smooth_series([each.endo.axes[2] for each in ventricles])
    length_ratio = smooth_series(
        [np.linalg.norm(each.epi.axes[2]) / np.linalg.norm(each.endo.axes[2]) for each in ventricles]
    )
    radii = smooth_series([(each.endo.radii, each.epi.radii) for each in ventricles]).clip(0.3)

    def build_ventricle(n: int) -> Ventricle:
        plane = build_plane_axes(np.cross(*across[n]), across[n, 0])[:2]

        def build_surface(along: np.ndarray, shape: np.ndarray, volume_ml: float) -> Surface:
            width = np.sqrt(volume_ml / Surface(base[n], np.vstack([plane, along]), shape).volume_ml)
            return Surface(base[n], np.vstack([plane * width, along]), shape)

        endo = build_surface(axis[n], radii[n, 0], cavity[n])
        return enforce_wall_thickness(
            endo, build_surface(axis[n] * length_ratio[n], radii[n, 1], cavity[n] + muscle[n])
        )

    return [build_ventricle(n) for n in range(len(ventricles))]


def average_over_beat(values: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """The Gaussian-weighted mean of `values` (n, ...) around each of their times."""
    return _fit_local_polynomial(values, times_s, BEAT_S, degree=0)


def _fit_local_polynomial(
    values: np.ndarray, times_s: np.ndarray, scale_s: float, degree: int, regressor: np.ndarray | None = None
) -> np.ndarray:
    """At each time, a polynomial in time (or in `regressor`) fitted to its Gaussian-weighted neighbors."""
    fitted = np.empty_like(values)
    firsts, lasts = np.searchsorted(times_s, [times_s - 4 * scale_s, times_s + 4 * scale_s])
    variable = times_s / scale_s if regressor is None else regressor
    for n, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        design = np.vander(variable[first:last] - variable[n], degree + 1, increasing=True)
        weighted = design.T * np.exp(-0.5 * ((times_s[first:last] - times_s[n]) / scale_s) ** 2)
        weights = np.linalg.solve(weighted @ design + np.diag([0, 1e-5, 1e-5][: degree + 1]), weighted)[0]
        fitted[n] = np.tensordot(weights, values[first:last], 1)
    return fitted
