import json
from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv.core.frame import Frame, Geometry
from stream_lv.measures.summary import summarise
from stream_lv.tracking.surface_sampling import contains_points

LOOPS = ["tee.dcm", "apical.seq.nrrd"]
MISSING_WALLS = "a known miss: this loop's walls are missing in systole, so its ESV depends on the pose"


def transpose_frame(frame, order, flips=()):
    spacing = tuple(frame.spacing_mm[axis] for axis in order)
    return Frame(np.flip(frame.voxels.transpose(order), flips), frame.time_s, Geometry(spacing))


def remap_gray(change):
    return lambda frame: replace(frame, voxels=change(frame.voxels))


CHANGES = {
    "depth along x": lambda frame: transpose_frame(frame, (2, 1, 0)),
    "depth along y, reversed": lambda frame: transpose_frame(frame, (2, 0, 1), (1,)),
    "mirrored": lambda frame: transpose_frame(frame, (0, 1, 2), (2,)),
    "gain": remap_gray(lambda gray: gray // 2),
    "gamma 0.75": remap_gray(lambda gray: (255 * (gray / 255) ** 0.75).round().astype(np.uint8)),
    "gamma 1.33": remap_gray(lambda gray: (255 * (gray / 255) ** 1.33).round().astype(np.uint8)),
    "background": remap_gray(lambda gray: (30 + 0.85 * gray).astype(np.uint8)),
}


@pytest.fixture(scope="module", params=LOOPS)
def real_loop(request, echo_directory, track_frames):
    frames = list(stream_lv.read(echo_directory / "real" / request.param))
    return request.param, frames, track_frames(frames)


def count_misplaced_points(endo, echo, name):
    """How many of frame 0's labelled points are on the wrong side of the wall."""
    points = json.loads((echo / "real" / "points.json").read_text())[name]
    inside, outside = (contains_points(endo, np.array(points[side], float)) for side in ("inside", "outside"))
    return np.count_nonzero(~inside) + np.count_nonzero(outside)


def test_the_labelled_points_are_on_their_right_sides(real_loop, echo_directory, track_frames):
    name, frames, refined = real_loop
    for first in (refined[0], track_frames(frames[:1], causal=True)[0]):
        assert count_misplaced_points(first.endo, echo_directory, name) == 0
    assert all(result.endo is not None for result in refined)


@pytest.mark.parametrize("change", CHANGES)
def test_volumes_do_not_depend_on_axes_or_gray_scale(real_loop, track_frames, change, request):
    name, frames, plain = real_loop
    if name == "apical.seq.nrrd" and change in ("gain", "gamma 1.33"):
        request.applymarker(pytest.mark.xfail(reason=MISSING_WALLS))
    before, after = (
        [r.endo_ml for r in each] for each in (plain, track_frames(list(map(CHANGES[change], frames))))
    )
    assert (max(after), min(after)) == pytest.approx((max(before), min(before)), rel=0.05)


def test_an_aortic_root_is_not_a_ventricle(echo_directory, track_frames):
    assert (
        summarise(track_frames(list(stream_lv.read(echo_directory / "real" / "aortic-root.seq.nrrd")))).status
        == "no-lv"
    )


def test_a_long_stream_converges_to_the_cavity(real_loop, echo_directory, track_frames):
    name, frames, _ = real_loop
    back_and_forth = frames + frames[-2:0:-1]
    stream = [
        replace(back_and_forth[n % len(back_and_forth)], time_s=n / 15)
        for n in range(12 * len(back_and_forth))
    ]
    results = track_frames(stream, causal=True)
    thirds = np.reshape([result.endo_ml for result in results], (3, -1)).max(axis=1)
    assert thirds[2] == pytest.approx(thirds[1], rel=0.05)
    assert count_misplaced_points(results[-len(back_and_forth)].endo, echo_directory, name) == 0


def assign_timestamps(frames, interval_s):
    return [replace(frame, time_s=n * interval_s) for n, frame in enumerate(frames)]


def compute_ef(results):
    volumes = [result.endo_ml for result in results]
    return 100 - 100 * min(volumes) / max(volumes)


def compute_muscle_ml(results):
    ed = max(results, key=lambda result: result.endo_ml)
    return ed.epi_ml - ed.endo_ml


@pytest.fixture(scope="module")
def live_laps(real_loop, track_frames):
    """The first and the last of six laps."""
    _, frames, _ = real_loop
    results = track_frames(assign_timestamps(frames * 6, frames[1].time_s - frames[0].time_s), causal=True)
    return results[: len(frames)], results[-len(frames) :]


def test_six_live_laps_do_not_drift(live_laps):
    first, last = live_laps
    assert [r.endo_ml for r in last] == pytest.approx([r.endo_ml for r in first], rel=0.03)


def test_live_and_file_results_agree(real_loop, live_laps, request):
    name, _, refined = real_loop
    if name == "apical.seq.nrrd":
        request.applymarker(pytest.mark.xfail(reason=MISSING_WALLS))
    assert compute_ef(live_laps[1]) == pytest.approx(compute_ef(refined), abs=3)
    assert compute_muscle_ml(live_laps[1]) == pytest.approx(compute_muscle_ml(refined), rel=0.05)


def test_ef_does_not_depend_on_the_starting_frame(real_loop, track_frames):
    _, frames, _ = real_loop
    interval_s = frames[1].time_s - frames[0].time_s
    rotations = (frames[n:] + frames[:n] for n in range(0, len(frames), 2))
    assert np.ptp([compute_ef(track_frames(assign_timestamps(each, interval_s))) for each in rotations]) <= 2


def test_repeated_updates_with_one_frame_keep_the_shape(real_loop, track_frames):
    results = track_frames(assign_timestamps(real_loop[1] + real_loop[1][-1:] * 30, 0.08), causal=True)[-30:]
    assert results[-1].endo.radii[0] > 0.9
    assert results[-1].endo_ml == pytest.approx(results[10].endo_ml, rel=0.01)
