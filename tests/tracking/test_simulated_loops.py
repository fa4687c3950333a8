from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv.core.surface import compute_enclosed_volume_ml
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.measures.summary import summarise
from stream_lv.pipeline.refinement import refine_results
from stream_lv.simulate import SimulatedLoop
from stream_lv.tracking.atrium import segment_atrium
from stream_lv.tracking.quality import BASE_OUTSIDE
from stream_lv.tracking.surface_sampling import contains_points


def compare_with_truth(loop, result):
    return compare_surface(result.endo, loop.truth(result.index)[0], loop.faces)


def assign_timestamps(volumes, rate=25):
    return [replace(frame, time_s=n / rate) for n, frame in enumerate(volumes)]


def test_a_good_loop_is_followed_closely(simulated_beat, track_frames):
    loop, frames = simulated_beat
    for results in (track_frames(frames), track_frames(frames, causal=True)):
        assert {result.status for result in results} == {"tracking"}
        assert np.mean([compare_with_truth(loop, result).mean_mm for result in results[::4]]) < 1.0
        assert all(contains_points(r.epi, r.endo.vertices[:-49]).all() for r in results)
    truth = [compute_enclosed_volume_ml(loop.truth(n)[0], loop.faces) for n in range(len(loop))]
    assert summarise(results).values["ef_percent"] == pytest.approx(
        100 - 100 * min(truth) / max(truth), abs=4
    )


def test_an_independent_simulation_is_followed_too(echo_directory, track_frames):
    results = track_frames(list(stream_lv.read(echo_directory / "simulated" / "normal-good.seq.nrrd")))
    truth = np.load(echo_directory / "simulated" / "normal-good.truth.npz")
    scores = [compare_surface(r.endo, truth["endo"][r.index], truth["faces"]) for r in results[::3]]
    assert min(score.dice for score in scores) > 0.88
    assert max(score.mean_mm for score in scores) < 2


@pytest.mark.parametrize(
    "settings",
    [
        {"frame_rate": 9, "frames": 8},
        {"frame_rate": 60, "frames": 16, "start_phase": 0.05},
        {"scale": 0.55, "heart_rate": 120, "frames": 8},
        {"scale": 0.3, "frames": 1},
        {"scale": 0.7, "shape": (400, 140, 120), "frames": 3, "frame_rate": 30},
        {"view": "tee", "depth_axis": 2, "frames": 6},
    ],
    ids=["9 a second", "60 a second", "child", "lone fetal volume", "thin voxels", "transoesophageal"],
)
def test_other_rates_sizes_and_views(settings, track_frames):
    loop = SimulatedLoop(seed=32, **settings)
    assert min(compare_with_truth(loop, result).dice for result in track_frames(list(loop))) > 0.9


def test_two_runs_are_identical(simulated_beat, track_frames):
    frames = assign_timestamps(simulated_beat[1] * 3)  # long enough for a background check
    for one, other in zip(track_frames(frames, causal=True), track_frames(frames, causal=True), strict=True):
        assert np.array_equal(one.endo.vertices, other.endo.vertices)


def test_volumes_do_not_drift(simulated_beat, track_frames):
    volumes = np.array(
        [r.endo_ml for r in track_frames(assign_timestamps(simulated_beat[1] * 30), causal=True)]
    ).reshape(30, -1)
    assert volumes[-1].max() == pytest.approx(volumes[1].max(), rel=0.01)


@pytest.mark.parametrize("filling", ["noise", "blank", "noisy sector"])
def test_an_image_with_no_heart_has_no_surfaces(simulated_beat, track_frames, filling):
    rng, like = np.random.default_rng(0), simulated_beat[1][0]
    keep = {"noise": True, "blank": False, "noisy sector": like.voxels > 0}[filling]
    frames = [
        replace(like, voxels=rng.integers(1, 255, like.voxels.shape, np.uint8) * keep) for _ in range(6)
    ]
    assert {result.status for result in track_frames(assign_timestamps(frames, rate=5))} == {"lost"}


def test_a_lifted_probe_is_lost_and_the_heart_is_found_again(simulated_beat, track_frames):
    loop, frames = simulated_beat
    air = replace(frames[0], voxels=(frames[0].voxels > 0) * np.uint8(8))
    results = track_frames(assign_timestamps([*frames[:10], *[air] * 10, *frames]), causal=True)
    assert {result.status for result in results[10:20]} == {"lost"}
    assert all(compare_with_truth(loop, replace(r, index=r.index - 20)).dice > 0.9 for r in results[26::4])


def test_the_track_follows_a_jump_of_the_probe(simulated_beat, track_frames):
    loop, frames = simulated_beat
    flipped = [replace(frame, voxels=frame.voxels[::-1]) for frame in frames]
    results = track_frames(assign_timestamps([*flipped[:10], *frames[10:], *frames]), causal=True)
    assert all(compare_with_truth(loop, replace(r, index=r.index - 20)).dice > 0.9 for r in results[30::3])


def test_refining_recovers_frames_before_the_start(simulated_beat, track_frames):
    loop, frames = simulated_beat
    with stream_lv.Tracker() as tracker:
        blank = replace(frames[0], voxels=0 * frames[0].voxels)
        causal = [tracker.update(frame) for frame in [blank, *frames[1:]]]
    assert causal[0].status == "lost"
    assert compare_with_truth(loop, next(refine_results(tracker.graph, frames, causal))).dice > 0.92


def test_an_apex_outside_the_image_is_named(simulated_beat, track_frames):
    loop, frames = simulated_beat
    cut = round(loop.geometry.to_index(loop.truth(0)[0][0])[0]) + 6
    results = track_frames([replace(frame, voxels=frame.voxels[cut:]) for frame in frames[:3]])
    assert "apex outside the sector" in results[0].reasons


def test_the_expected_error_is_larger_where_the_wall_is_hidden(simulated_beat, track_frames):
    loop, frames = simulated_beat
    center = loop.truth(0)[0][1 + 30 * 48 + 24]
    points = loop.geometry.to_mm(np.moveaxis(np.indices(loop.shape), 0, -1))
    hidden = np.linalg.norm(points - center, axis=-1) < 24
    result = track_frames([replace(frames[0], voxels=np.where(hidden, np.uint8(60), frames[0].voxels))])[0]
    near = np.linalg.norm(result.endo.rings - center, axis=-1) < 12
    assert result.quality.error_mm[near].mean() > 1.3 * result.quality.error_mm[~near].mean()


def test_a_base_outside_the_image_is_named(simulated_beat, track_frames):
    loop, frames = simulated_beat
    depth = round(loop.geometry.to_index(loop.truth(0)[0][-1])[0] - 20 / loop.geometry.spacing_mm[0])
    results = track_frames([replace(frame, voxels=frame.voxels[:depth]) for frame in frames[:3]])
    assert all(result.status == "lost" or BASE_OUTSIDE in result.reasons for result in results)


def test_an_inverted_gray_scale_is_not_tracked(simulated_beat, track_frames):
    frames = [replace(frame, voxels=255 - frame.voxels) for frame in simulated_beat[1][::4]]
    assert "tracking" not in {result.status for result in track_frames(frames)}


def test_an_atrium_that_leaves_the_image_has_no_mesh(simulated_beat):
    loop, frames = simulated_beat
    ventricle = loop.ventricle(7)
    base_depth = round(loop.geometry.to_index(ventricle.endo.base)[0])
    assert segment_atrium(replace(frames[7], voxels=frames[7].voxels[: base_depth + 8]), ventricle) is None
