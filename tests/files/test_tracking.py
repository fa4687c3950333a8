"""How a loop is stored changes neither its measures nor where its meshes lie on the image."""

from dataclasses import replace

import numpy as np
import pytest

from stream_lv import Tracker
from stream_lv.core.frame import Geometry
from stream_lv.files import read, write
from stream_lv.simulate import SimulatedLoop


def track_frames(frames):
    with Tracker() as tracker:
        return [tracker.update(frame) for frame in frames]


@pytest.fixture(scope="module")
def tracked_beat():
    frames = list(SimulatedLoop(frames=4, shape=(64, 56, 64), frame_rate=12.5))
    return frames, track_frames(frames)


@pytest.mark.parametrize(
    ("name", "gain"),
    [
        ("a.dcm", np.uint8(1)),
        ("enhanced", np.uint16(16)),
        ("a.nrrd", np.uint16(257)),
        ("a.nii", np.float32(1 / 255)),
    ],
)
def test_the_same_volumes_and_times(tmp_path, tracked_beat, sample_builders, name, gain):
    frames, expected = tracked_beat
    scaled = [replace(frame, voxels=frame.voxels * gain) for frame in frames]
    if name == "enhanced":
        sample_builders.build_enhanced_us(scaled).save_as(tmp_path / name, enforce_file_format=True)
    else:
        write(tmp_path / name, scaled)
    results = track_frames(read(tmp_path / name))
    assert [result.endo_ml for result in results] == pytest.approx(
        [each.endo_ml for each in expected], rel=0.01
    )
    assert [result.time_s for result in results] == pytest.approx([each.time_s for each in expected])


@pytest.mark.parametrize("name", ["a.nrrd", "a.nii"])
def test_meshes_follow_rotated_axes_and_an_offset_origin(tmp_path, tracked_beat, tilted_loop, name):
    frames, expected = tracked_beat
    original, rotated = frames[0].geometry, tilted_loop[0].geometry
    geometry = Geometry(original.spacing_mm, rotated.origin_mm, rotated.direction)
    write(tmp_path / name, [replace(frame, geometry=geometry) for frame in frames])
    for result, upright in zip(track_frames(read(tmp_path / name)), expected, strict=True):
        expected_vertices = geometry.to_mm(original.to_index(upright.endo.vertices))
        assert np.linalg.norm(result.endo.vertices.mean(0) - expected_vertices.mean(0)) < 1.5
        assert result.endo_ml == pytest.approx(upright.endo_ml, rel=0.01)


@pytest.fixture(scope="module")
def fine_tracked_beat():
    frames = list(SimulatedLoop(frames=4, shape=(128, 112, 128), frame_rate=12.5))
    return frames, track_frames(frames)


@pytest.mark.parametrize("format_name", ["philips", "kretz", "echoxflow"])
def test_beam_space_formats_give_the_cartesian_volumes(
    tmp_path, fine_tracked_beat, beam_space_files, write_beam_space, format_name
):
    frames, expected = fine_tracked_beat
    depth_mm = frames[0].spacing_mm[0] * (len(frames[0].voxels) - 1)
    # The simulated image is already blurred by its own beams, so these must be denser to keep it the same.
    sector = beam_space_files.Sector((128, 128, 256), (0.8, 0.8), (0, depth_mm))
    scene, times_s = beam_space_files.create_loop_scene(frames), [frame.time_s for frame in frames]
    results = track_frames(
        read(write_beam_space(tmp_path, format_name, scene, times_s, sector), frame_rate=12.5)
    )
    assert [result.endo_ml for result in results] == pytest.approx(
        [each.endo_ml for each in expected], rel=0.04
    )


def test_slabs_of_a_heart_are_stitched_in_order(tmp_path, tracked_beat, beam_space_files):
    """The sector is wider than the simulated one, so that its two outer edges look alike."""
    frames = tracked_beat[0]
    sector = beam_space_files.Sector((48, 48, 96), (0.75, 0.75), (0, 150))
    arguments = beam_space_files.create_loop_scene(frames), np.arange(16) / 4, range(5), sector
    expected = read(beam_space_files.write_echoxflow(tmp_path / "whole.zarr", *arguments))
    stitched = read(
        beam_space_files.write_echoxflow(
            tmp_path / "slabs.zarr", *arguments, stitch_beat_count=4, first_slab=2
        )
    )
    np.testing.assert_array_equal(stitched[1].voxels, expected[1].voxels)
