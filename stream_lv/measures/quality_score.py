"""The calibrated chance that a measured ejection fraction is right."""

import math

EF_TOLERANCE = 8.0
"""The error, in points of EF, within which `compute_quality_score` counts a result as right."""

MIN_QUALITY_SCORE = 0.6
"""A result with a lower score gets the status `review`."""

MAX_EPI_ERROR = 0.023
"""Mass is withheld where `Quality.epi_error_mm` exceeds this fraction of the cavity's length."""

_POINTS_PER_VOLUME_ERROR = 46.0
"""EF's RMS error on real walls, over the two frames' combined `volume_error`. It hardly varies with EF."""


def compute_quality_score(ed_volume_error: float, es_volume_error: float) -> float:
    """The chance, from 0 to 1, that EF is within `EF_TOLERANCE` points of the truth.

    The errors are `Quality.volume_error` of the end-diastolic and the end-systolic frame.
    """
    sigma = _POINTS_PER_VOLUME_ERROR * math.hypot(ed_volume_error, es_volume_error)
    return math.erf(EF_TOLERANCE / (math.sqrt(2) * max(sigma, 1e-6)))
