"""One seeded case of each degradation in `tools.reliability.degraded_loops`, through the whole graph."""

import runpy
from pathlib import Path

import numpy as np
import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "reliability" / "degraded_loops.py"))


@pytest.fixture(scope="module")
def loops():
    return [TOOL["simulate_loop"](number, 12) for number in (0, 3)]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(TOOL["DEGRADATIONS"])))
def test_a_degraded_loop_is_right_or_not_ok(loops, seed, kind):
    case = TOOL["build_case"](kind, np.random.default_rng(seed), loops)
    summary = TOOL["track_case"](case)
    assert not TOOL["is_undetected_error"](case, summary)
    assert summary["status"] == "ok" or (kind != "intact" and summary["reasons"])
