from pathlib import Path

import numpy as np
import pytest

from stream_lv.core.surface import RAYS, Surface, Ventricle

ECHO = Path(__file__).resolve().parents[2] / "shared" / "echo"


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's own state directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def echo_directory():
    """The directory of sample loops, which lies beside the checkout."""
    if not ECHO.is_dir():
        pytest.skip("the sample loops are not at ../shared/echo")
    return ECHO


@pytest.fixture(scope="session")
def make_half_ellipsoids():
    """Makes a ventricle of two half ellipsoids along +z. The cavity holds ⅔·π·radius²·length."""

    def make(radius=25.0, length=85.0, wall=9.0, base=(0.0, 0.0, 0.0)):
        def make_surface(offset):
            axes = np.diag([radius + offset, radius + offset, length + offset])
            return Surface(np.array(base, float), axes, np.ones(len(RAYS)))

        return Ventricle(make_surface(0.0), make_surface(wall))

    return make
