import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import stream_lv
from stream_lv.core.contours import read_contours
from stream_lv.core.frame import Frame, Geometry
from stream_lv.core.messages import Arrival
from stream_lv.errors import InputError
from stream_lv.evaluate.metrics import compare_surface
from stream_lv.simulate import SimulatedLoop
from stream_lv.tracking.published.initialization_stage import PaperStartSettings, PaperStartStage
from stream_lv.tracking.published.space_carving import carve_ventricle, fit_closed_meshes
from stream_lv.tracking.published.template_matching import initialize_from_template
from stream_lv.tracking.surface_sampling import contains_points


@pytest.fixture(scope="module")
def loop():
    return SimulatedLoop("normal", "good", seed=41, frames=12, shape=(80, 72, 80), start_phase=0)


def views(endo, sectors=(0, 12), rings=()):
    """Long-axis outlines through opposite sectors of a ringed mesh, and short-axis ones."""
    grid = endo[1:-1].reshape(-1, 48, 3)
    return [np.vstack([grid[::-1, n], endo[:1], grid[:, n + 24]]) for n in sectors] + [grid[n] for n in rings]


@pytest.mark.parametrize(("axis", "step"), [(0, 1), (1, -1), (2, 1)])
def test_the_template_takes_any_axis_as_depth(loop, axis, step):
    frame, grid = loop[0], loop.geometry
    order = np.roll(range(3), axis)
    origin = grid.to_mm(np.array([79.0 * (step < 0), 0, 0]))
    direction = (np.array(grid.direction) * [[step], [1], [1]])[order]
    turned = Geometry(tuple(np.array(grid.spacing_mm)[order]), tuple(origin), tuple(map(tuple, direction)))
    start = initialize_from_template(Frame(frame.voxels[::step].transpose(order), 0.0, turned))
    assert compare_surface(start.endo, loop.truth(0)[0], loop.faces).dice > 0.82
    axes = start.endo.axes[2], loop.ventricle(0).endo.axes[2]
    assert axes[0] @ axes[1] > np.cos(np.radians(8)) * np.prod(np.linalg.norm(axes, axis=1))


def test_the_template_finds_nothing_in_blank_noisy_or_tiny_volumes():
    noise = np.random.default_rng(0).integers(0, 255, (50, 50, 50), np.uint8)
    for voxels in (0 * noise, noise, noise[:1, :3, :2]):
        assert initialize_from_template(Frame(voxels, 0.0, Geometry((2.0, 2.0, 2.0)))) is None


@pytest.mark.parametrize(
    "drawn", [{}, {"sectors": (0, 8, 16)}, {"sectors": (5,), "rings": (31,)}, {"rings": (31,)}]
)
def test_carving_recovers_a_turned_half_ellipsoid(make_half_ellipsoids, drawn):
    truth = make_half_ellipsoids().endo
    truth = replace(
        truth, base=np.array([40.0, -9, 100]), axes=truth.axes @ Rotation.random(random_state=3).as_matrix()
    )
    carved = carve_ventricle(views(truth.vertices, **drawn))
    one_long_view = drawn.get("sectors") == (5,)
    assert carved.endo.volume_ml == pytest.approx(truth.volume_ml, 0.15 if one_long_view else 0.07)
    assert np.linalg.norm([carved.endo.apex - truth.apex, carved.endo.base - truth.base], axis=1).max() < 3
    assert contains_points(carved.epi, carved.endo.vertices[:-49]).all()


def test_any_closed_mesh_gives_its_base_and_walls(loop):
    endo, epi = loop.truth(0)
    found = fit_closed_meshes(endo, loop.faces, epi)
    assert compare_surface(found.endo, endo, loop.faces).dice > 0.97
    assert compare_surface(found.epi, epi, loop.faces).dice > 0.97


def test_bad_outlines_are_named(make_half_ellipsoids):
    one, other = views(make_half_ellipsoids().endo.vertices)
    cases = {
        "2 to 32 views": [one],
        "parallel": [one, np.add(one, (0, 5, 0))],
        "hardly overlap": [one, np.add(other, (0, 0, 200))],
        "outline 2 is not flat": [one, np.vstack([one, other])],
        "outline 1 encloses no area": [one * (0, 0, 1), other],
        "outline 2 needs 3": [one, other[:2]],
        "not a length": [one, other * np.nan],
    }
    for cause, outlines in cases.items():
        with pytest.raises(InputError, match=cause):
            carve_ventricle(outlines)


def test_own_and_slicer_files_give_the_same_outlines(tmp_path, make_half_ellipsoids):
    outline = views(make_half_ellipsoids(base=(1, 2, 3)).endo.vertices)[0]
    own, slicer = tmp_path / "mine.json", tmp_path / "CC.mrk.json"
    own.write_text(
        json.dumps({"format": 1, "outlines": [outline.tolist()]}, indent=1), "utf-8-sig", newline="\r\n"
    )
    points = [{"id": "1", "position": [-x, -y, z]} for x, y, z in outline]
    slicer.write_text(
        json.dumps({"markups": [{"type": "ClosedCurve", "coordinateSystem": "RAS", "controlPoints": points}]})
    )
    np.testing.assert_array_equal(read_contours(own), [outline])
    np.testing.assert_array_equal(read_contours(slicer), [outline])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Invalid JSON"),
        ('{"format": 2, "outlines": []}', "format"),
        ('{"format": 1, "outlines": [[[1, 2]]]}', r"outlines\.0\.0"),
    ],
)
def test_bad_files_are_named(tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_contours(tmp_path / "bad.json")


def saved(tmp_path, outlines):
    path = tmp_path / "outlines.json"
    path.write_text(json.dumps({"format": 1, "outlines": [outline.tolist() for outline in outlines]}))
    return str(path)


def test_outlines_outside_the_image_are_refused(tmp_path, loop, make_half_ellipsoids):
    outlines = saved(tmp_path, views(make_half_ellipsoids(base=(-90, 0, 0)).endo.vertices))
    with pytest.raises(InputError, match="outside the image"):
        PaperStartStage(PaperStartSettings(outlines=outlines)).process(Arrival(0, loop[0]), None)


@pytest.mark.parametrize(
    ("config", "changes", "manual"),
    [
        ("paper", {}, False),
        ("paper", {"mesh.kind": "conic", "denoise.method": "median2d"}, True),
        ("default", {"locate.type": "paper-start"}, True),
        ("default", {"mesh.type": "paper-mesh"}, False),
    ],
)
def test_starts_and_meshes_combine_by_config(tmp_path, loop, config, changes, manual):
    if manual:
        changes = changes | {"locate.outlines": saved(tmp_path, views(loop.ventricle(0).endo.vertices))}
    with stream_lv.Tracker(config, changes) as tracker:
        results = [tracker.update(frame) for frame in loop[:3]]
    for n, result in enumerate(results):
        assert compare_surface(result.endo, loop.truth(n)[0], loop.faces).dice > 0.78
    assert results[2].endo_ml < 0.9 * results[0].endo_ml
