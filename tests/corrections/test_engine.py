from dataclasses import replace

import numpy as np
import pytest

from stream_lv.core.messages import Result
from stream_lv.core.summary import NamedFrames, SummaryDocument
from stream_lv.core.surface import compute_enclosed_volume_ml
from stream_lv.corrections.deformation import reframe_ventricle
from stream_lv.corrections.edits import Landmarks, Lock, Offset, Outlines, Phases, Pin, Rotation, Trace
from stream_lv.corrections.engine import CorrectedResult, apply_edit
from stream_lv.corrections.initialization import build_initial_ventricle, fit_mitral_annulus
from stream_lv.errors import InputError
from stream_lv.measures.segments import estimate_orientation
from stream_lv.measures.summary import summarise
from stream_lv.results.reslicing import build_standard_planes
from stream_lv.tracking.surface_sampling import contains_points, interpolate_radii

ED, ES = 0, 5


@pytest.fixture
def make_beats(make_half_ellipsoids):
    """Ten frames a beat. The apex stays at z = 85, the base descends 12 mm and the radius falls to 18 mm."""

    def make(frame_count):
        results = []
        for n in range(frame_count):
            contraction = (1 - np.cos(2 * np.pi * n / 10)) / 2
            walls = make_half_ellipsoids(
                25 - 7 * contraction, 85 - 12 * contraction, base=(0, 0, 12 * contraction)
            )
            directions = {"septum": (0.6, 0.8), "outflow": (1.0, 0.0)}
            results.append(Result(n, n / 10, "tracking", walls.endo, walls.epi, confidence=1.0, **directions))
        return results

    return make


@pytest.fixture
def beat(make_beats):
    return make_beats(10)


def apply_edits(results, *edits, tracked=None):
    """`tracked` stands for the results of tracking again."""

    def build_version(applied, frames, named):
        summary = summarise(frames, named.ed_frame, named.es_frame).to_json() | {"named_frames": named}
        return CorrectedResult(applied, frames, SummaryDocument.model_validate(summary))

    version = build_version((), results, NamedFrames())
    for edit in edits:
        version = build_version(
            (*version.edits, edit), *apply_edit(version, edit, lambda *_: tracked or results)
        )
    return version


def make_trace(radius, base_z, apex_z, azimuth_deg=0):
    """Half an ellipse from hinge to hinge."""
    angles, azimuth = np.linspace(0, np.pi, 60), np.radians(azimuth_deg)
    lateral, heights = radius * np.cos(angles), base_z + (apex_z - base_z) * np.sin(angles)
    return np.column_stack([lateral * np.cos(azimuth), lateral * np.sin(azimuth), heights])


def measure_miss_mm(surface, point):
    local = surface.to_local(np.array(point))
    return np.linalg.norm(point - surface.base) * abs(
        1 - interpolate_radii(surface, local) / np.linalg.norm(local)
    )


def measure_shift_mm(before, after):
    return np.linalg.norm(after.vertices - before.vertices, axis=1)


def assert_valid(results):
    for each in results:
        assert contains_points(
            each.epi, each.endo.base + 0.999 * (each.endo.rings[:-1] - each.endo.base)
        ).all()
        for wall in (each.endo, each.epi):
            assert compute_enclosed_volume_ml(wall.vertices, wall.faces) == pytest.approx(wall.volume_ml)
            assert wall.axes[0] @ wall.axes[1] == pytest.approx(0, abs=1e-6)
            assert wall.radii.min() > 0 and wall.volume_ml > 0


def test_a_drag_is_smooth_and_stays_within_its_radius(beat):
    point = (27.0, 3.0, 41.0)
    after = apply_edits(beat, Pin(frame=ED, point=point, radius_mm=30)).results[ED].endo
    assert measure_miss_mm(after, point) < 1e-6
    shifts = measure_shift_mm(beat[ED].endo, after)
    assert shifts.max() == pytest.approx(measure_miss_mm(beat[ED].endo, point), rel=0.1)
    distances = np.linalg.norm(beat[ED].endo.vertices - beat[ED].endo.vertices[shifts.argmax()], axis=1)
    assert shifts[distances > 33].max() == 0 and shifts[distances < 12].min() > 0.3 * shifts.max()
    assert np.abs(np.diff(shifts[1:-1].reshape(32, 48), 2, axis=1)).max() < 0.2 * shifts.max()


@pytest.mark.parametrize("frame_count", [10, 31])
@pytest.mark.parametrize("shift_mm", [-2, 2])
def test_twelve_es_pins_change_esv_and_not_edv(make_beats, frame_count, shift_mm):
    results = make_beats(frame_count)
    points = results[ES].endo.rings[21, ::4]
    points = points + shift_mm * points * (1, 1, 0) / np.hypot(*points[0, :2])
    before = apply_edits(results)
    after = apply_edits(results, *(Pin(frame=ES, point=point) for point in points.tolist()))
    assert after.summary.edv_ml == pytest.approx(before.summary.edv_ml, rel=1e-3)
    assert np.sign(shift_mm) * (after.summary.esv_ml / before.summary.esv_ml - 1) > 0.08
    assert max(measure_miss_mm(after.results[ES].endo, point) for point in points) < 0.05
    changes = np.abs([after.results[n].endo_ml / results[n].endo_ml - 1 for n in range(ES + 1)])
    assert changes[ED] < 1e-4 and np.all(np.diff(changes) > 0)


def test_a_whole_beat_edit_reaches_every_frame_but_a_locked_one(beat):
    pin = Pin(frame=ES, point=(20, 0, 46), whole_beat=True)
    results = apply_edits(beat, Lock(frame=2), pin, Offset(offset_mm=1)).results
    assert results[2] is beat[2]
    assert measure_shift_mm(beat[ED].endo, results[ED].endo).max() > 4
    with pytest.raises(InputError, match="locked"):
        apply_edits(beat, Lock(frame=ES), pin)
    apply_edits(beat, Lock(frame=ES), Lock(frame=ES, locked=False), pin)


def test_pins_that_disagree_in_different_frames_all_hold(beat):
    pins = [
        Pin(frame=ED, point=(26, 0, 40)),
        Pin(frame=2, wall="epi", point=(-35, 0, 30)),
        Pin(frame=ES, point=(13, 0, 46)),
        Pin(frame=ED, point=(18, 14, 45)),
    ]
    results = apply_edits(beat, *pins).results
    assert max(measure_miss_mm(getattr(results[pin.frame], pin.wall), pin.point) for pin in pins) < 1e-6
    assert_valid(results)


def test_a_nearby_drag_supersedes_a_pin_without_a_kink(beat):
    first, second = Pin(frame=ED, point=(28, 0, 40)), Pin(frame=ED, point=(20, 2, 30))
    endo = apply_edits(beat, first, second).results[ED].endo
    assert measure_miss_mm(endo, second.point) < 1e-6
    assert measure_shift_mm(beat[ED].endo, endo).max() < 1.2 * measure_miss_mm(beat[ED].endo, second.point)


@pytest.mark.parametrize(
    "pin", [Pin(frame=ED, point=(40, 0, 30)), Pin(frame=ED, wall="epi", point=(15, 0, 30))]
)
def test_the_epicardium_stays_outside(beat, pin):
    assert_valid(apply_edits(beat, pin).results)


def test_moving_the_es_base_changes_neither_the_wall_nor_ed(beat):
    results = apply_edits(beat, Pin(frame=ES, wall="base", point=(5, 0, 18))).results
    assert results[ES].endo.base[2] == pytest.approx(18) and results[ED] is beat[ED]
    for before, after in zip(beat, results, strict=True):
        assert max(measure_miss_mm(before.endo, point) for point in after.endo.vertices[:-1:37]) < 0.3
    assert_valid(results)


def test_dragging_a_hinge_tilts_the_mitral_plane_about_the_other(beat):
    pin = Pin(frame=ED, wall="base", point=(22, 0, 9), pivot=(-25, 0, 0))
    endo = apply_edits(beat, pin).results[ED].endo
    for point in (pin.point, pin.pivot):
        assert abs((point - endo.base) @ endo.normal) < 0.05 and measure_miss_mm(endo, point) < 0.2


def test_traces_in_two_views_hold_and_shape_the_wall_between_them(beat):
    traces = [make_trace(21, -5, 79, azimuth_deg) for azimuth_deg in (0, 90)]
    results = apply_edits(beat, *(Trace(frame=ED, points=each.tolist()) for each in traces)).results
    endo = results[ED].endo
    assert max(measure_miss_mm(endo, point) for point in np.vstack(traces)) < 0.3
    assert endo.base[2] == pytest.approx(-5, abs=0.1)
    assert endo.volume_ml == pytest.approx(2 / 3 * np.pi * 21**2 * 84 / 1000, rel=0.02)
    assert results[ES] is beat[ES]
    assert_valid(results)


def test_a_second_trace_in_a_view_replaces_the_first(beat):
    first, second = make_trace(30, 5, 90), make_trace(21, -5, 79)
    endo = (
        apply_edits(beat, *(Trace(frame=ED, points=each.tolist()) for each in (first, second)))
        .results[ED]
        .endo
    )
    assert max(measure_miss_mm(endo, point) for point in second) < 0.3


def test_a_short_axis_trace_holds_and_leaves_the_apex(beat):
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = np.column_stack([19 * np.cos(angles), 19 * np.sin(angles), np.full(40, 30)])
    endo = apply_edits(beat, Trace(frame=ED, points=circle.tolist())).results[ED].endo
    assert max(measure_miss_mm(endo, point) for point in circle) < 0.3
    assert endo.apex[2] == pytest.approx(85, abs=0.5)


def test_outlines_and_their_base_stay_where_they_were_drawn(beat):
    arcs = [make_trace(23, -9, 83, azimuth_deg) for azimuth_deg in (0, 90)]
    outlines = [
        np.roll(np.vstack([arc, np.linspace(arc[-1], arc[0], 12)[1:-1]]), 25, 0).tolist() for arc in arcs
    ]
    endo = apply_edits(beat, Outlines(frame=ED, outlines=outlines)).results[ED].endo
    assert endo.base[2] == pytest.approx(-9, abs=0.2)
    assert max(measure_miss_mm(endo, point) for point in np.vstack(arcs)) < 0.3


def test_an_offset_moves_the_endocardium_of_every_frame_along_its_normals(beat):
    for before, after in zip(beat, apply_edits(beat, Offset(offset_mm=-2)).results, strict=True):
        radius, _, length = np.diag(before.endo.axes)
        angles = np.linspace(0, np.pi / 2, 2000)
        ellipse = np.column_stack([radius * np.cos(angles), length * np.sin(angles)])
        meridian = (after.endo.rings[:, 0] - after.endo.base)[:, [0, 2]]
        assert np.linalg.norm(meridian[:, None] - ellipse, axis=2).min(axis=1) == pytest.approx(2, abs=0.1)
        assert after.endo_ml < before.endo_ml
        assert after.epi_ml == before.epi_ml


def test_named_phases_are_measured_and_become_the_keyframes(beat):
    version = apply_edits(beat, Phases(ed_frame=1, es_frame=4), Pin(frame=4, point=(13, 0, 46)))
    assert (version.summary.ed_frame, version.summary.es_frame) == (1, 4)
    assert version.summary.edv_ml == pytest.approx(beat[1].endo_ml, rel=1e-4)


def get_view_directions(results):
    planes = build_standard_planes(results[ED].ventricle, estimate_orientation(results))
    return np.array([plane.right for plane in planes.values()])


@pytest.mark.parametrize("mirrored_first", [False, True])
def test_a_rotation_turns_the_views_and_a_mirror_keeps_the_four_chamber_view(beat, mirrored_first):
    results = apply_edits(beat, Rotation(mirror=mirrored_first)).results
    before = get_view_directions(results)
    np.testing.assert_allclose(before[0], get_view_directions(beat)[0], atol=1e-9)
    assert estimate_orientation(results).mirrored == mirrored_first
    rotated = get_view_directions(apply_edits(results, Rotation(angle_deg=60)).results)
    np.testing.assert_allclose(rotated[0], before[1], atol=1e-9)


@pytest.mark.parametrize("whole_beat", [False, True])
def test_landmarks_hold_and_tracking_again_never_rotates_the_views(beat, whole_beat):
    tracked = []
    for each in beat:
        endo = each.endo
        walls = reframe_ventricle(
            each.ventricle, endo.base, endo.normal, endo.apex, reference=np.array([0, 1, 0])
        )
        tracked.append(replace(each, endo=walls.endo, epi=walls.epi, septum=(0, -1), outflow=(1, 0)))
    ring = ((17, 0, 10), (-16, 0, 15), (0, 18, 13))
    landmarks = Landmarks(frame=ES, apex=(2, -1, 90), ring=ring, whole_beat=whole_beat)
    results = apply_edits(beat, landmarks, tracked=tracked).results
    endo = results[ES].endo
    np.testing.assert_allclose(endo.apex, landmarks.apex, atol=1e-3)
    assert np.abs(endo.to_local(np.array(ring))[:, 2]).max() * 85 < 0.1
    assert max(measure_miss_mm(endo, point) for point in ring) < 0.1
    assert results[ED].endo.apex[2] > 89 if whole_beat else results[ED] is beat[ED]
    assert (get_view_directions(results) * get_view_directions(beat)).sum(axis=1).min() > 0.99
    assert_valid(results)


def test_landmarks_in_another_chamber_move_every_frame(beat):
    landmarks = Landmarks(frame=ED, apex=(60, 0, 80), ring=((42, 0, 0), (78, 0, 0)))
    results = apply_edits(beat, landmarks).results
    np.testing.assert_allclose(results[ED].endo.apex, landmarks.apex, atol=1e-6)
    assert all(each.endo.base[0] > 40 for each in results)
    assert_valid(results)


@pytest.mark.parametrize("kind", ["trace", "landmarks"])
def test_fixing_an_es_frame_in_another_chamber_leaves_ed(beat, make_half_ellipsoids, kind):
    misplaced, walls = list(beat), make_half_ellipsoids(base=(0, 0, -90))
    misplaced[ES] = replace(beat[ES], endo=walls.endo, epi=walls.epi)
    edit = Trace(frame=ES, points=make_trace(18, 12, 85).tolist())
    if kind == "landmarks":
        edit = Landmarks(frame=ES, apex=(0, 0, 85), ring=((18, 0, 12), (-18, 0, 12)))
    results = apply_edits(misplaced, edit, tracked=beat).results
    assert results[ED] is beat[ED]
    assert results[ES].endo_ml == pytest.approx(beat[ES].endo_ml, rel=0.15)
    assert_valid(results)


def test_landmarks_change_the_annulus_and_leave_the_tracked_wall(beat):
    landmarks = Landmarks(frame=ED, apex=(0, 0, 85), ring=((16, 0, 0), (-16, 0, 0)))
    before, after = beat[ED].endo, apply_edits(beat, landmarks).results[ED].endo
    assert np.linalg.norm(after.rings[-1], axis=1) == pytest.approx(16, abs=0.1)
    assert measure_shift_mm(before, after)[before.vertices[:, 2] > 22].max() < 0.3


def test_an_annulus_is_found_from_points_on_one_side():
    angles = np.radians([0, 70, 160])
    ring = np.stack([17 * np.cos(angles), 17 * np.sin(angles), np.zeros(3)], axis=1)
    center, normal, radius = fit_mitral_annulus(Landmarks(frame=0, apex=(15, 0, 80), ring=ring.tolist()))
    assert np.linalg.norm(center) < 2
    assert normal[2] > 0.9999
    assert radius == pytest.approx(17, abs=1)


def test_an_initial_ventricle_is_plausible_and_has_the_azimuth_of_its_reference(make_half_ellipsoids):
    landmarks = Landmarks(frame=0, apex=(0, 0, 85), ring=((0, 16, 0), (0, -16, 0)))
    reference = build_initial_ventricle(landmarks.model_copy(update={"ring": ((11, 11, 0), (-11, -11, 3))}))
    start = build_initial_ventricle(landmarks, reference)
    assert 70 < start.endo.volume_ml < 140
    assert (
        start.endo.axes[0] @ reference.endo.axes[0] > 0.99 * reference.endo.axes[0] @ reference.endo.axes[0]
    )
    assert_valid([Result(0, 0, "tracking", start.endo, start.epi)])


@pytest.mark.parametrize(
    ("apex", "ring", "cause"),
    [
        ((0, 0, 80), ((1, 0, 0), (1, 0, 0)), "less than 4 mm"),
        ((20, 0, 0), ((0, 0, 80), (-20, 0, 0)), "too near"),
        ((0, 0, 0), ((20, 0, 0), (-20, 0, 0)), "too near"),
    ],
)
def test_landmarks_that_describe_no_ventricle_are_refused(apex, ring, cause):
    with pytest.raises(InputError, match=cause):
        build_initial_ventricle(Landmarks(frame=0, apex=apex, ring=ring))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Pin(frame=3, point=(25, 0, 30)), "no surface"),
        (Phases(es_frame=3), "no surface"),
        (Lock(frame=10), "frame 10"),
        (Pin(frame=ED, point=(0, 0, 0)), "that far"),
        (Pin(frame=ED, wall="epi", point=(900, 0, 0)), "that far"),
        (Pin(frame=ED, wall="base", point=(0, 0, 70)), "that far"),
        (Trace(frame=ED, points=((0, 0, 0), (0, 0, 0), (0, 0, 0))), "no cavity"),
        (Trace(frame=ED, points=((0, 0, 0), (0, 0, 40), (0, 0, 80))), "no cavity"),
        (Trace(frame=ED, points=((0, 0, 0), (40, 0, 0), (0, 40, 0), (0, 0, 40))), "not planar"),
    ],
)
def test_an_edit_that_cannot_hold_is_refused(beat, edit, cause):
    beat[3] = replace(beat[3], status="lost", endo=None, epi=None)
    with pytest.raises(InputError, match=cause):
        apply_edits(beat, edit)
