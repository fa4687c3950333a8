import math

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import stream_lv
from stream_lv.cli import main
from stream_lv.core.surface import compute_enclosed_volume_ml
from stream_lv.errors import InputError
from stream_lv.motion.strain import compute_rotations
from stream_lv.simulate import HEARTS, SimulatedLoop
from stream_lv.simulate.atrium import compute_atrium_origins
from stream_lv.simulate.hearts import sample_heart
from stream_lv.simulate.motion import compute_true_walls, deform_points
from stream_lv.simulate.tissue import Tissue, classify_tissue, compute_wall_level_sets
from stream_lv.tracking.surface_sampling import voxelise_surface

SMALL_SHAPE = (56, 48, 52)


def compute_volumes(loop):
    return np.array(
        [[compute_enclosed_volume_ml(wall, loop.faces) for wall in loop.truth(n)] for n in range(len(loop))]
    ).T


@pytest.mark.parametrize("heart", HEARTS)
def test_each_preset_has_its_ejection_fraction_and_constant_wall_volume(heart):
    endo, epi = compute_volumes(SimulatedLoop(heart, seed=1))
    low, high = {"normal": (50, 70), "dilated": (15, 40), "hypertrophic": (55, 75)}.get(heart, (30, 58))
    assert low < 100 * (1 - endo.min() / endo.max()) < high
    assert np.ptp(epi - endo) < 0.03 * np.mean(epi - endo)


def test_the_truth_lies_on_the_rendered_walls_and_moves_with_the_tissue():
    beat = sample_heart(np.random.default_rng(2), HEARTS["rca"])
    origins = []
    for phase in (0, 0.4):
        state = beat.get_state(phase)
        endo, epi = compute_true_walls(beat.anatomy, state)
        assert np.abs(compute_wall_level_sets(beat.anatomy, state, endo[:-1])[:, 0]).mean() < 0.05
        assert np.abs(compute_wall_level_sets(beat.anatomy, state, epi[:-1])[:, 1]).mean() < 0.05
        origins.append(classify_tissue(beat.anatomy, state, endo[500:-1])[1])
    assert np.abs(origins[0] - origins[1]).max() < 0.5


def test_a_heart_has_every_structure():
    beat = sample_heart(np.random.default_rng(0), HEARTS["normal"])
    points = np.moveaxis(np.mgrid[-60:90:1.5, -60:60:1.5, -70:110:1.5], 0, -1)
    present = set(np.unique(classify_tissue(beat.anatomy, beat.get_state(0), points)[0]))
    assert present >= set(Tissue) - {Tissue.EFFUSION, Tissue.TRABECULAE, Tissue.ANNULUS}


def test_an_infarct_moves_less_than_the_opposite_wall():
    loop = SimulatedLoop("lcx", seed=3, start_phase=0)
    rings = np.array([loop.truth(n)[0][1:-1].reshape(48, 48, 3)[34] for n in (0, 8)])
    edges = np.linalg.norm(rings - np.roll(rings, 1, axis=1), axis=-1)
    shortening = 1 - edges[1] / edges[0]
    assert shortening[22:27].mean() < 0.4 * shortening[:3].mean()


@pytest.mark.parametrize(("view", "depth_axis"), [("apical", 0), ("apical", 2), ("tee", 1)])
def test_the_image_is_dark_inside_the_true_cavity(view, depth_axis):
    loop = SimulatedLoop(seed=4, shape=SMALL_SHAPE, view=view, depth_axis=depth_axis)
    frame, truth = loop[3], loop.ventricle(3)
    cavity = voxelise_surface(truth.endo, frame.geometry, SMALL_SHAPE)
    muscle = voxelise_surface(truth.epi, frame.geometry, SMALL_SHAPE) & ~cavity
    assert np.median(frame.voxels[cavity]) < 0.6 * np.median(frame.voxels[muscle])
    assert frame.voxels[0, 0, 0] == 0


def test_speckle_moves_with_the_muscle():
    loop = SimulatedLoop("hypertrophic", seed=5, shape=(160, 150, 150), start_phase=0)
    frames = [loop[0], loop[3]]
    mid_walls = [np.mean(loop.truth(n), axis=0)[600:-200] for n in (0, 3)]

    def sample_texture(frame, points):
        gray = map_coordinates(frame.voxels.astype(float), frame.geometry.to_index(points).T, order=1)
        return np.diff(gray)

    first = sample_texture(frames[0], mid_walls[0])
    following, fixed = (
        np.corrcoef(first, sample_texture(frames[1], points))[0, 1] for points in mid_walls[::-1]
    )
    assert following > fixed + 0.15


def test_the_seed_determines_the_loop():
    first, repeated, other = (SimulatedLoop(seed=seed, shape=SMALL_SHAPE)[1].voxels for seed in (7, 7, 8))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "arguments", [{"heart": "fish"}, {"shape": (4, 4, 4)}, {"frame_rate": 0}, {"seed": -1}]
)
def test_invalid_arguments_are_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments)).replace("_", " ")):
        SimulatedLoop(**arguments)


def test_the_command_writes_a_loop_with_its_truth_and_overwrites_nothing(tmp_path):
    command = ["simulate", str(tmp_path / "a.b.seq.nrrd"), "--frames", "2", "--size", "40,36,32"]
    for status in (0, 2):
        with pytest.raises(SystemExit) as exit_info:
            main(command)
        assert (exit_info.value.code or 0) == status
    assert stream_lv.read(tmp_path / "a.b.seq.nrrd").shape == (32, 36, 40)
    truth = np.load(tmp_path / "a.b.truth.npz")
    assert truth["endo"].shape == truth["mid"].shape == (2, 2306, 3)
    assert compute_enclosed_volume_ml(truth["la"][0], truth["la_faces"]) > 10


def test_the_deformation_inverts_the_rendering_map_everywhere():
    beat = sample_heart(np.random.default_rng(2), HEARTS["rca"])
    state = beat.get_state(0.4)
    points = np.random.default_rng(0).uniform((-60, -60, -50), (60, 60, 75), (2000, 3))
    origins = classify_tissue(beat.anatomy, state, points)[1].astype(float)
    assert np.linalg.norm(deform_points(beat.anatomy, state, origins) - points, axis=1).max() < 0.15


def test_wall_layers_are_material_points():
    loop = SimulatedLoop(seed=2, start_phase=0)
    assert loop.compute_wall_layer(8, 1) == pytest.approx(loop.truth(8)[1])
    start, end = (loop.compute_wall_layer(index, 0.5)[:-1] for index in (0, 8))
    assert np.abs(loop.track_points(start, 0, 8) - end).mean() < 0.02


@pytest.mark.parametrize("twist_deg", [-6, 0, 15])
def test_twist_is_set_independently_of_contraction(twist_deg):
    loop = SimulatedLoop(seed=2, start_phase=0, twist_deg=twist_deg)
    rings = np.array([loop.compute_wall_layer(index, 0.5)[1:-1].reshape(1, 48, 48, 3) for index in range(20)])
    basal, apical, _ = compute_rotations(rings.repeat(3, axis=1))
    endo_ml = compute_volumes(loop)[0]
    assert (apical - basal)[endo_ml.argmin()] == pytest.approx(twist_deg, abs=0.7)
    assert endo_ml == pytest.approx(compute_volumes(SimulatedLoop(seed=2, start_phase=0))[0], rel=0.01)


def test_bundle_branch_block_delays_the_lateral_wall():
    def compute_delay_ms(delay_ms):
        loop = SimulatedLoop(seed=2, frames=50, heart_rate=60, start_phase=0, bundle_branch_delay_ms=delay_ms)
        rings = np.array([loop.truth(index)[0][1:-1].reshape(48, 48, 3)[30] for index in range(50)])
        widths = np.linalg.norm(rings[:, [1, 25]] - rings[:, [-1, 23]], axis=-1)
        return 1000 * np.diff(loop.times_s[widths.argmin(axis=0)]).item()

    assert compute_delay_ms(120) - compute_delay_ms(0) == pytest.approx(120, abs=21)


def test_the_true_atrium_encloses_blood_and_lengthens_in_systole():
    beat = sample_heart(np.random.default_rng(1), HEARTS["normal"])
    rings = compute_atrium_origins(beat.anatomy)[3:-6]
    outward = rings - rings.mean(axis=1, keepdims=True)
    outward /= np.linalg.norm(outward, axis=-1, keepdims=True)
    state = beat.get_state(0.4)
    inside, outside = (
        classify_tissue(beat.anatomy, state, deform_points(beat.anatomy, state, rings + mm * outward))[0]
        for mm in (-0.7, 0.7)
    )
    assert np.mean(inside == Tissue.OTHER_BLOOD) > 0.98
    assert np.mean(outside == Tissue.THIN_WALL) > 0.8  # the rest are the orifices of the veins
    loop = SimulatedLoop(seed=1, start_phase=0)
    ed, es = loop.compute_atrium(0), loop.compute_atrium(8)
    assert 20 < ed.volume_ml < es.volume_ml
    assert math.dist(*es.vertices[[0, -1]]) > math.dist(*ed.vertices[[0, -1]]) + 5
