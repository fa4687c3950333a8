from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Result
from stream_lv.motion.refinement import add_material_points, find_end_diastoles


def assert_matches_phantom(curves, phantom, phase_indices):
    contraction = phantom.get_contraction(np.array(phase_indices))
    scales = 1 - phantom.shortening * contraction
    for component in (0, 1):
        assert curves.global_percent[:, component] == pytest.approx(100 * (scales / scales[0] - 1), abs=1)
    assert curves.twist_deg == pytest.approx(phantom.twist_deg * (contraction - contraction[0]), abs=1)


@pytest.mark.parametrize("first", [0, 3, 7])
def test_a_loop_is_measured_from_any_phase(phantom, measure_curves, first):
    results = add_material_points(*phantom.record(range(first, first + 10)))
    curves = measure_curves(results[-first:] + results[:-first])
    assert_matches_phantom(curves, phantom, range(10))
    assert curves.drift_mm < 0.5


@pytest.mark.parametrize(("first", "count"), [(4, 20), (6, 27), (7, 24)])
def test_beats_are_linked_so_that_any_frame_can_start_one(phantom, measure_curves, first, count):
    results = add_material_points(*phantom.record(range(first, first + count)))
    for start in (9, 10, 18):
        beat = results[start - first : start - first + 6]
        assert_matches_phantom(measure_curves(beat), phantom, range(start, start + 6))


def test_the_beat_that_wraps_around_a_loop_of_two_is_measured(phantom, measure_curves):
    results = add_material_points(*phantom.record(range(3, 23)))
    assert_matches_phantom(measure_curves(results[17:] + results[:7]), phantom, range(10))


@pytest.mark.parametrize("phase_indices", [range(6), range(5, 11)])
def test_half_a_beat_is_not_closed_into_a_loop(phantom, measure_curves, phase_indices):
    results = add_material_points(*phantom.record(phase_indices))
    curves = measure_curves(results if phase_indices[0] == 0 else results[::-1])
    assert_matches_phantom(curves, phantom, range(6))
    assert curves.drift_mm is None


def test_a_frozen_image_has_no_strain(phantom, measure_curves):
    curves = measure_curves(add_material_points(*phantom.record([0] * 10)))
    assert np.abs(curves.global_percent).max() < 1
    assert np.abs(curves.twist_deg).max() < 0.2


@pytest.mark.parametrize(("speckle", "expected"), [("stationary", "clutter"), ("independent", "track")])
def test_speckle_that_does_not_follow_the_tissue_gives_a_reason(
    make_phantom, measure_curves, speckle, expected
):
    assert expected in measure_curves(add_material_points(*make_phantom(speckle=speckle).record(range(10))))


def test_unsupported_acquisitions_give_reasons(phantom):
    def collect_reasons(frames, results):
        return " ".join({result.motion_reason for result in add_material_points(frames, results)})

    assert "0.15 s apart" in collect_reasons(*phantom.record(range(10), step_s=0.15))
    assert "volumes per beat" in collect_reasons(*phantom.record(range(0, 10, 2)))
    assert "volumes per beat" in collect_reasons(*phantom.record([0, 5]))
    frames, results = phantom.record(range(10))
    coarse = [Frame(frame.voxels[::3, ::3, ::3], frame.time_s, Geometry((4.8,) * 3)) for frame in frames]
    assert "4.8 mm" in collect_reasons(coarse, results)


def test_a_dropped_frame_is_bridged_and_a_lost_one_interrupts(phantom, measure_curves):
    frames, results = phantom.record(range(10), step_s=0.04)
    for status in ("dropped", "lost"):
        results[8] = Result(8, results[8].time_s, status)
        tracked = add_material_points(frames, results)
        assert [result.motion is None for result in tracked[:9]] == [False] * 8 + [True]
        curves = measure_curves([*tracked[:8], tracked[9]])
        assert isinstance(curves, str) == (status == "lost")


def test_the_start_of_the_mesh_rings_does_not_affect_twist(phantom, measure_curves):
    frames, results = phantom.record(range(10))
    quarter_turn = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    for index in (3, 4):
        endo, epi = (
            replace(wall, axes=wall.axes @ quarter_turn) for wall in (results[index].endo, results[index].epi)
        )
        results[index] = replace(results[index], endo=endo, epi=epi)
    assert_matches_phantom(measure_curves(add_material_points(frames, results)), phantom, range(10))


def test_end_diastoles_ignore_the_pause_in_filling():
    assert find_end_diastoles(np.array([90, 100, 70, 40, 60, 85, 82, 101, 75, 42, 55.0])) == [1, 7]


def test_pieces_of_a_recording_are_not_joined_as_if_they_had_the_same_points(phantom, measure_curves):
    frames, results = phantom.record(range(3, 23))
    pieces = add_material_points(frames, results[:10]) + add_material_points(frames, results[10:])
    assert "interrupted" in measure_curves(pieces[7:17])


def test_a_jump_of_the_mesh_does_not_move_the_points(phantom, measure_curves):
    frames, results = phantom.record(range(10))
    endo, epi = (replace(wall, base=np.array([3.0, 0, 7])) for wall in (results[3].endo, results[3].epi))
    results[3] = replace(results[3], endo=endo, epi=epi)
    assert_matches_phantom(measure_curves(add_material_points(frames, results)), phantom, range(10))
