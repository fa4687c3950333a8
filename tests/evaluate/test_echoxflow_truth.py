"""An EchoXFlow look-alike's meshes become the ground truth of its volumes."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from stream_lv.errors import InputError
from stream_lv.evaluate.cases import find_cases

writers = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "tools/reliability/beam_space_files.py"))
)

CENTER_MM = np.array([10.0, -20.0, 80.0])
SCALES = np.array([1.0, 0.9, 0.8, 0.85, 0.95, 0.98])
# A cube of quadrilaterals whose last face is missing, as the base of an LV mesh may be.
CORNERS_MM = 20.0 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
OPEN_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4]])


def write_stores(directory, recording_id="volume", volume_directory=None):
    """Two beats of 5 frames after 2 frames of a partial beat. The meshes have their own clock."""
    writers.write_echoxflow(
        (volume_directory or directory) / "volume.zarr",
        lambda points_mm, _: np.ones(points_mm.shape[:-1], "u1"),
        np.arange(12) * 0.2,
        (0.4, 1.4, 2.4),
        writers.Sector((6, 6, 8)),
    )
    vertices_mm = CENTER_MM + SCALES[:, None, None] * CORNERS_MM
    mesh_times_s = np.linspace(0, 0.8, 6)
    return writers.write_echoxflow_mesh(
        directory / "mesh.zarr", recording_id, vertices_mm, OPEN_FACES, mesh_times_s
    )


def assert_matches_meshes(cases):
    (case,) = cases
    truth = case.open().truth
    assert (case.name, truth.ed_frame, truth.es_frame) == ("volume", 2, 4)
    for frame_index, scale in ((2, 1.0), (4, 0.8)):
        endo = truth.walls[frame_index].endo
        assert endo.volume_ml == pytest.approx(64 * scale**3, rel=1e-4)
        assert endo.vertices[:8].mean(axis=0) == pytest.approx(CENTER_MM, abs=1e-3)


def test_linked_mesh_from_any_of_its_paths(tmp_path):
    mesh_path = write_stores(tmp_path)
    for path in (tmp_path, mesh_path, tmp_path / "volume.zarr"):
        assert_matches_meshes(find_cases([path]))
    assert_matches_meshes(find_cases([tmp_path / "volume.zarr"], labels=mesh_path))


def test_link_in_the_catalog(tmp_path):
    write_stores(tmp_path / "annotations", None, tmp_path / "images")
    with pytest.raises(InputError, match="was not found"):
        find_cases([tmp_path])[0].open()
    tables = {
        "recordings": [
            {"recordings/recording_id": "v", "recordings/zarr_path": "images/volume.zarr"},
            {"recordings/recording_id": "m", "recordings/zarr_path": "annotations/mesh.zarr"},
        ],
        "recording_links": [
            {"recording_links/source_recording_id": "m", "recording_links/linked_recording_id": "v"}
        ],
    }
    record_sets = [{"@id": name, "data": rows} for name, rows in tables.items()]
    (tmp_path / "croissant.json").write_text(json.dumps({"recordSet": record_sets}))
    assert_matches_meshes(find_cases([tmp_path]))
