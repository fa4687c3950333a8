import numpy as np
import pytest

from stream_lv.core.messages import Result

# The ejected fraction of the stroke volume, through ejection, early filling, diastasis and atrial systole.
PHASES = [0, 0.05, 0.12, 0.22, 0.31, 0.38, 0.44, 0.5, 0.58, 0.66, 0.82, 0.9, 0.96, 1]
EJECTED = [0, 0.05, 0.3, 0.72, 0.94, 1, 0.97, 0.75, 0.36, 0.25, 0.2, 0.1, 0.02, 0]


@pytest.fixture(scope="session")
def make_beat_results(make_half_ellipsoids):
    """Makes results at given phases. Radius falls 25% and length 16%, so EF is 52.75%."""

    def make(phases, step_s=0.04, scale=1.0, **fields):
        results = []
        for n, phase in enumerate(phases):
            ejected = np.interp(phase % 1, PHASES, EJECTED)
            heart = make_half_ellipsoids(
                scale * 25 * (1 - 0.25 * ejected),
                scale * 85 * (1 - 0.16 * ejected),
                scale * 9 * (1 + 0.4 * ejected),
            )
            time_s = None if step_s is None else n * step_s
            arguments = {"status": "tracking", "septum": (0.9, 0.0), "outflow": (0.6, -0.6)} | fields
            results.append(Result(n, time_s, endo=heart.endo, epi=heart.epi, confidence=0.9, **arguments))
        return results

    return make
