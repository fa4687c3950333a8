import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from stream_lv.cli import main
from stream_lv.core.frame import IDENTITY_DIRECTION, Frame, Geometry


def load_tool(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools/reliability" / name)))


@pytest.fixture(scope="session")
def sample_builders():
    """The builders of other programs' DICOM objects, which the fuzzer shares."""
    return load_tool("sample_files.py")


@pytest.fixture(scope="session")
def beam_space_files():
    """The writers of native Philips, Kretz and EchoXFlow look-alikes."""
    return load_tool("beam_space_files.py")


@pytest.fixture(scope="session")
def write_beam_space(beam_space_files):
    def write(directory, format_name, scene, times_s, sector=beam_space_files.DEFAULT_SECTOR, r_waves_s=()):
        if format_name == "echoxflow":
            return beam_space_files.write_echoxflow(directory / "a.zarr", scene, times_s, r_waves_s, sector)
        if format_name == "kretz":
            (directory / "a.vol").write_bytes(beam_space_files.build_kretz(scene, len(times_s), sector))
            return directory / "a.vol"
        dataset = beam_space_files.build_philips_native(scene, times_s, r_waves_s, sector)
        dataset.save_as(directory / "native.dcm", enforce_file_format=True)
        return directory / "native.dcm"

    return write


@pytest.fixture
def run_command(capsys):
    """Returns the exit status and the output of a `stream-lv` command."""

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        return caught.value.code or 0, "".join(capsys.readouterr())

    return run


@pytest.fixture
def voxels():
    return np.random.default_rng(0).integers(0, 256, (4, 6, 8, 10), dtype=np.uint8)


@pytest.fixture
def loop(voxels):
    return [Frame(volume, k * 0.04, Geometry((0.5, 0.7, 0.9))) for k, volume in enumerate(voxels)]


@pytest.fixture
def tilted_loop(voxels):
    direction = Rotation.from_euler("xyz", [20, -35, 50], degrees=True).apply(np.array(IDENTITY_DIRECTION))
    geometry = Geometry((0.5, 0.7, 0.9), (12.0, -30.0, 7.5), tuple(map(tuple, direction.tolist())))
    return [Frame(volume, k * 0.04, geometry) for k, volume in enumerate(voxels)]


@pytest.fixture(scope="session")
def assert_same_frames():
    def assert_frames_equal(recording, frames, *, timed=True):
        assert len(recording) == len(frames)
        for actual, expected in zip(recording, frames, strict=True):
            np.testing.assert_array_equal(actual.voxels, expected.voxels)
            assert actual.voxels.dtype.isnative
            assert actual.time_s == (pytest.approx(expected.time_s, abs=1e-6) if timed else None)
        np.testing.assert_allclose(recording.geometry.steps, frames[0].geometry.steps, atol=1e-5)
        np.testing.assert_allclose(recording.geometry.origin_mm, frames[0].geometry.origin_mm, atol=1e-4)

    return assert_frames_equal
