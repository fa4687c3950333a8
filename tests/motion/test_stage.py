from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.frame import Frame
from stream_lv.core.messages import Result
from stream_lv.motion.stage import MotionStage
from stream_lv.pipeline.config import load_config
from stream_lv.runtime.wire import Codec


def process_stream(frames, results):
    stage = MotionStage()
    return [stage.process(frame, result) for frame, result in zip(frames, results, strict=True)]


def test_each_beat_of_a_stream_is_measured_across_the_wire(phantom, measure_curves):
    codec = Codec(Result)
    results = [codec.decode(codec.encode(each)) for each in process_stream(*phantom.record(range(5, 41)))]
    contraction = phantom.get_contraction(np.arange(10))
    for ed in (5, 15, 25):
        curves = measure_curves(results[ed : ed + 10], results[ed + 10])
        assert curves.global_percent[:, 0] == pytest.approx(-100 * phantom.shortening * contraction, abs=1)
        assert curves.twist_deg == pytest.approx(phantom.twist_deg * contraction, abs=1)
        assert curves.drift_mm < 0.7


def test_tracking_restarts_after_a_lost_frame_a_gap_and_a_new_grid(phantom):
    frames, results = phantom.record(range(9))
    results[2] = Result(2, results[2].time_s, "lost")
    results[5:] = [replace(result, time_s=result.time_s + 1) for result in results[5:]]
    frames[7:] = [Frame(frame.voxels[:-1], frame.time_s, frame.geometry) for frame in frames[7:]]
    results = process_stream(frames, results)
    assert [each.motion and each.motion.previous_index for each in results] == [
        0,
        0,
        None,
        3,
        3,
        None,
        5,
        7,
        7,
    ]
    assert "1.06 s apart" in results[5].motion_reason


def test_stationary_speckle_gives_a_reason(make_phantom):
    assert "clutter" in process_stream(*make_phantom(speckle="stationary").record(range(6)))[5].motion_reason


@pytest.mark.parametrize("depth", [1, 30])
def test_a_wall_outside_the_image_has_no_quality(phantom, depth):
    frames, results = phantom.record(range(3))
    frames = [
        Frame(frame.voxels[:depth].astype(np.float32), frame.time_s, frame.geometry) for frame in frames
    ]
    points = process_stream(frames, results)[-1].motion
    assert np.isfinite(points.positions).all()
    assert points.quality[:4].max() < 0.05
    assert (points.quality[-2:].min() > 0.3) == (depth == 30)


@pytest.mark.parametrize("name", ["default", "paper", "processes", "remote", "hurst-apart"])
def test_shipped_graphs_track_motion_behind_the_mesh(name):
    graph = load_config(name)
    assert "motion" in graph.upstream("recorder") & graph.upstream("measure")
    assert "motion" not in graph.upstream("mesh")
    assert "mesh" in load_config(name, {"motion.enabled": False}).upstream("recorder")
