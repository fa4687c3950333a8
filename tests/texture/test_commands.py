from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv import files
from stream_lv.cli import main
from stream_lv.simulate import SimulatedLoop
from stream_lv.texture.tissue_model import TissueModel
from stream_lv.tracking.surface_sampling import voxelise_surface


def run_command(*arguments):
    with pytest.raises(SystemExit) as raised:
        main([str(argument) for argument in arguments])
    return raised.value.code or 0


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled")
    loop = SimulatedLoop("normal", "good", seed=9, frames=14, shape=(72, 64, 72))
    frames, labels = loop[:2], []
    for n, frame in enumerate(frames):
        truth = loop.ventricle(n)
        endo, epi = (
            voxelise_surface(wall, loop.geometry, loop.shape).astype(np.uint8)
            for wall in (truth.endo, truth.epi)
        )
        labels.append(replace(frame, voxels=endo + epi))
    files.write(directory / "heart.seq.nrrd", frames)
    files.write(directory / "heart_gt.seq.nrrd", labels)
    return directory, frames, labels


def test_maps_lie_on_the_recordings_grid(labelled, tmp_path, capsys):
    directory, frames, labels = labelled
    assert run_command("maps", directory / "heart.seq.nrrd", "--out", tmp_path) == 0
    maps = {
        name: stream_lv.read(tmp_path / f"{name}.seq.nrrd")
        for name in ("hurst", "dimension", "residual", "classes")
    }
    for found in maps.values():
        assert (len(found), found.shape) == (2, frames[0].voxels.shape)
        assert found.geometry.spacing_mm == pytest.approx(frames[0].spacing_mm)
    hurst = stream_lv.hurst_map(frames[1].voxels, spacing_mm=frames[1].spacing_mm)
    np.testing.assert_array_equal(maps["hurst"][1].voxels, hurst)
    np.testing.assert_array_equal(maps["dimension"][1].voxels, 3 - hurst)
    assert maps["residual"][1].voxels.min() >= 0 < maps["residual"][1].voxels.max()
    found, true = maps["classes"][1].voxels == 2, labels[1].voxels == 2
    assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.75
    assert run_command("maps", directory / "heart.seq.nrrd", "--out", tmp_path) == 2
    assert "--force" in capsys.readouterr().err


def test_one_frame_of_chosen_maps_as_nifti(labelled, tmp_path):
    command = "maps", labelled[0] / "heart.seq.nrrd", "--out", tmp_path, "--map", "blood", "--format", "nifti"
    assert run_command(*command, "--frame", 2) == 2
    assert run_command(*command, "--frame", 1) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["blood.nii.gz"]
    (blood,) = stream_lv.read(tmp_path / "blood.nii.gz")
    assert blood.voxels[labelled[2][1].voxels == 1].mean() < 0.35


def test_maps_of_a_blank_recording_report_no_ventricle(labelled, tmp_path):
    files.write(
        tmp_path / "blank.seq.nrrd", [replace(frame, voxels=0 * frame.voxels) for frame in labelled[1]]
    )
    assert run_command("maps", tmp_path / "blank.seq.nrrd", "--out", tmp_path) == 3
    assert not stream_lv.read(tmp_path / "classes.seq.nrrd")[0].voxels.any()


def test_a_trained_model_is_used_by_the_tracker(labelled, tmp_path):
    directory, frames, labels = labelled
    path = tmp_path / "new" / "mine.npz"
    assert run_command("train", directory, "--out", path) == 0
    model = TissueModel.load(str(path))
    assert model.mean[0, 6] < model.mean[1, 6] - 1  # blood is darker
    assert model.weight.min() >= 0 < model.weight[6:].max()
    blood = []
    for name in ("default", str(path)):
        with stream_lv.Tracker(overrides={"classify.model": name}) as tracker:
            result = tracker.update(frames[0])
            blood.append(tracker.evidence.classes.blood)
    assert not np.array_equal(*blood)
    assert result.endo_ml == pytest.approx(
        (labels[0].voxels == 2).sum() * np.prod(frames[0].spacing_mm) / 1000, 0.25
    )
    assert run_command("train", directory, "--out", path) == 2


def test_training_as_published_from_cavity_labels_alone(labelled, tmp_path):
    directory, _, labels = labelled
    files.write(
        tmp_path / "cavity.nii.gz", [replace(each, voxels=255 * (each.voxels // 2)) for each in labels]
    )
    inputs = directory / "heart.seq.nrrd", "--labels", tmp_path / "cavity.nii.gz"
    assert run_command("train", *inputs, "--config", "paper", "--out", tmp_path / "five.npz") == 0
    assert TissueModel.load(str(tmp_path / "five.npz")).weight.tolist() == [1] * 5 + [0] * 3


def test_training_without_labels_says_where_they_belong(tmp_path, capsys):
    assert run_command("train", tmp_path, "--out", tmp_path / "model.npz") == 2
    assert "--labels" in capsys.readouterr().err
