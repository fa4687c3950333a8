"""`stream-lv compare` measures the scale and handedness of a native file against a Cartesian export."""

import json
import re

import numpy as np
import pytest
from scipy import ndimage

from stream_lv.core.frame import Frame, Geometry
from stream_lv.files import read, write

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 40, 40, 40)), (0, 1.2, 1.2, 1.2))


def draw_texture(points_mm, index):
    indices = np.moveaxis((points_mm + np.array([60, 60, 10])) / 3, -1, 0)
    values = ndimage.map_coordinates(TEXTURE[0] + 0.4 * index * TEXTURE[1], indices, order=1)
    return (120 + 400 * values).clip(1, 255).astype("u1")


@pytest.fixture
def native_path(tmp_path, monkeypatch, write_beam_space, beam_space_files):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    sector = beam_space_files.Sector((32, 32, 48), (0.55, 0.55), (1, 90))
    return write_beam_space(tmp_path, "philips", draw_texture, [0, 0.05], sector)


def write_export(path, *, scale=1.0, mirrored=False, frame_indices=(0, 1), warp_mm=0.0):
    """The scene with depth along y, and with another origin and gray scale than the native file's."""
    y, z, x = np.meshgrid(
        np.arange(-50, 50, 1.7), np.arange(0, 92, 1.5), np.arange(-48, 51, 1.6), indexing="ij"
    )
    is_inside = (np.abs(np.arctan2(y, z)) < 0.55) & (np.abs(np.arctan2(x, np.hypot(y, z))) < 0.55)
    is_inside &= np.sqrt(x**2 + y**2 + z**2) < 90
    points_mm = np.stack([x + warp_mm * (y / 40) ** 2, y if mirrored else -y, z], axis=-1)
    geometry = Geometry(tuple(scale * np.array([1.7, 1.5, 1.6])))
    volumes = [
        ((0.7 * draw_texture(points_mm, index) + 20) * is_inside).astype("u1") for index in frame_indices
    ]
    write(path, [Frame(voxels, 0.05 * index, geometry) for index, voxels in enumerate(volumes)])
    return path


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_matching_export_confirms_the_format(tmp_path, native_path, run_command, mirrored):
    export_path = write_export(
        tmp_path / "export.dcm", mirrored=mirrored, frame_indices=(1, 0) if mirrored else (0, 1)
    )
    assert "stream-lv compare" in read(native_path).context.review_reasons[0]
    status, output = run_command("compare", native_path, export_path, "--json", "--confirm")
    report = json.loads(output)
    assert (status, report["mirrored"], report["export_frame"]) == (0, mirrored, int(mirrored))
    assert report["scale_xyz"] == pytest.approx([1, 1, 1], abs=0.005)
    context = read(native_path).context
    assert (context.review_reasons, context.handedness_known) == ((), not mirrored)
    assert "confirmed" in context.notes[0]


@pytest.mark.parametrize(
    ("options", "volume_ratio", "cause"),
    [({"scale": 1.1}, 1.1**3, "the scales differ"), ({"warp_mm": 7.0}, None, "the distortion exceeds")],
)
def test_a_differing_export_confirms_nothing(
    tmp_path, native_path, run_command, options, volume_ratio, cause
):
    export_path = write_export(tmp_path / "export.dcm", **options)
    status, output = run_command("compare", native_path, export_path, "--confirm")
    assert status == 1
    assert cause in output
    if volume_ratio:
        assert float(re.search(r"Volume +([0-9.]+)", output)[1]) == pytest.approx(volume_ratio, rel=0.01)
    assert read(native_path).context.review_reasons
