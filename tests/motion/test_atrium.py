import pytest

from stream_lv.core.messages import LEFT_ATRIUM, Result
from stream_lv.pipeline.config import load_config
from stream_lv.pipeline.refinement import add_derived_results
from stream_lv.pipeline.tracker import Tracker
from stream_lv.simulate import SimulatedLoop


@pytest.fixture(scope="module")
def loop():
    return SimulatedLoop(seed=2, frames=1, shape=(80, 68, 84), start_phase=0)


@pytest.fixture(scope="module")
def frame(loop):
    return loop[0]


def test_the_graph_and_the_refining_pass_add_the_same_atrium(loop, frame):
    with Tracker(mesh_only=False) as tracker:
        causal = tracker.update(frame, loop.ventricle(0))
    bare = Result(0, 0.0, "tracking", causal.endo, causal.epi)
    refined, lost = add_derived_results("default", [frame], [bare, Result(1, 0.1, "lost")])
    assert causal.chambers[LEFT_ATRIUM].volume_ml == pytest.approx(loop.compute_atrium(0).volume_ml, rel=0.25)
    assert refined.chambers[LEFT_ATRIUM].vertices == pytest.approx(causal.chambers[LEFT_ATRIUM].vertices)
    assert lost.chambers == {}
    assert add_derived_results("paper", [frame], [bare])[0].chambers == {}


def test_an_atrium_outside_the_image_is_none(loop, frame):
    walls = loop.ventricle(0)
    depth = int(frame.geometry.to_index(walls.endo.base)[0]) + 5
    cropped = type(frame)(frame.voxels[:depth], 0.0, frame.geometry)
    (result,) = add_derived_results("default", [cropped], [Result(0, 0.0, "tracking", walls.endo, walls.epi)])
    assert result.chambers == {LEFT_ATRIUM: None}


def test_a_config_that_replaces_the_mesh_node_still_loads():
    inputs = {"evidence": "ellipses"}
    rerouted = {name: {"inputs": {"result": "own"}} for name in ("publisher", "measure", "recorder")}
    graph = load_config(
        {
            "extends": "default",
            "mesh": {"enabled": False},
            "own": {"type": "mesh", "inputs": inputs},
            "locate": {"inputs": {"feedback": "own"}},
            **rerouted,
        }
    )
    assert not {"motion", "atrium"} & graph.nodes.keys()
