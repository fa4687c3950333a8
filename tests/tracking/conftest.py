import pytest

import stream_lv
from stream_lv.pipeline.refinement import refine_results
from stream_lv.simulate import SimulatedLoop


@pytest.fixture(scope="package")
def track_frames():
    """The results of a recording, refined unless `causal`."""

    def track(frames, overrides=None, causal=False):
        with stream_lv.Tracker(overrides=overrides) as tracker:
            results = [tracker.update(frame) for frame in frames]
        return results if causal else list(refine_results(tracker.graph, frames, results))

    return track


@pytest.fixture(scope="package")
def simulated_beat():
    """One simulated beat of 20 frames in 0.8 s: the loop, and its frames."""
    loop = SimulatedLoop("normal", "good", seed=31, heart_rate=75, start_phase=0)
    return loop, list(loop)
