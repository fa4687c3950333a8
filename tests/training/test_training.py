import sys

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import stream_lv
from stream_lv.cli import main
from stream_lv.evaluate.cases import EvaluationCase
from stream_lv.models.onnx_models import OnnxSegmenter
from stream_lv.models.ray_grid import VENTRICLE_RAYS
from stream_lv.simulate import SimulatedLoop
from stream_lv.simulate.saving import save_loop
from stream_lv.texture.hurst import hurst_fit

# Importing Triton segfaults in a process where VTK has loaded Mesa, because both link LLVM. PyTorch treats
# Triton as optional, and CPU training does not use it.
sys.modules["triton"] = None
torch = pytest.importorskip("torch", reason="the train extra is not installed")

from stream_lv.training import checkpoints, examples, fine_tuning, hearts, losses, networks, scenes  # noqa: E402


def test_the_training_texture_equals_the_hurst_nodes():
    noise = gaussian_filter(np.random.default_rng(0).random((30, 32, 34)), 1)
    voxels = (900 * noise - 300).clip(1, 255).astype(np.uint8)
    found = examples.compute_texture(torch.tensor(voxels)[None].float())[0].numpy()
    interior = (slice(None), *[slice(3, -3)] * 3)
    np.testing.assert_allclose(
        found[interior], np.stack(hurst_fit(voxels))[:, ::2, ::2, ::2][interior], atol=1e-3
    )


def test_the_shipped_segmenter_survives_import_and_export(tmp_path):
    (path := tmp_path / "copy.onnx").write_bytes(
        checkpoints.export_network(checkpoints.import_network("default", "segmenter"))
    )
    gray = np.random.default_rng(0).uniform(1, 255, (64, 24, 24)).astype(np.float32)
    shipped, copy = (
        OnnxSegmenter(model, "segmenter", VENTRICLE_RAYS).segment(gray) for model in ("default", str(path))
    )
    np.testing.assert_allclose(copy.crossings, shipped.crossings, atol=1e-5)


@pytest.mark.parametrize("scene_type", [scenes.VolumeScenes, scenes.RotationalScenes])
def test_examples_are_seeded_and_suit_the_shipped_networks(scene_type):
    heart = [torch.as_tensor(array)[None] for array in hearts.generate_heart(1)]
    batches = []
    for _ in range(2):
        torch.manual_seed(3)
        batches.append(examples.build_examples(scene_type(*heart)))
    assert torch.equal(batches[0]["segmenter"]["gray"], batches[1]["segmenter"]["gray"])
    batch = losses.augment_rays(batches[0]["segmenter"]) | {"progress": torch.ones(())}
    trained, untrained = (
        checkpoints.import_network("default", "segmenter"),
        networks.build_network("segmenter"),
    )
    errors = [losses.compute_ray_loss(network.eval(), batch)[1].item() for network in (trained, untrained)]
    assert 0 < errors[0] < 0.5 * errors[1]


def test_a_patients_repeated_scans_are_held_out_together():
    cases = [EvaluationCase(f"MITEA_{n:03}_scan{scan}", None) for n in range(10) for scan in (1, 2)]
    training, held_out = ({case.name[:9] for case in part} for part in fine_tuning.split_cases(cases, 0.2))
    assert (len(training), len(held_out), training & held_out) == (8, 2, set())


def test_train_fine_tunes_scores_held_out_cases_and_the_tracker_uses_the_model(tmp_path, capsys):
    for seed in range(2):
        save_loop(
            tmp_path / f"heart{seed}.seq.nrrd", loop := SimulatedLoop(seed=seed, frames=3, shape=(64, 64, 64))
        )
    with pytest.raises(SystemExit) as raised:
        main(["train", str(tmp_path), "--out", str(model := tmp_path / "mine.onnx"), "--minutes", "0.05"])
    assert not raised.value.code
    output = capsys.readouterr().out
    assert all(text in output for text in ("Trained on 1 case", "Before", "After", "Endo Dice"))
    volumes = []
    for name in ("default", str(model)):
        with stream_lv.Tracker(overrides={"classify.model": name}) as tracker:
            volumes.append(tracker.update(loop[0]).endo_ml)
    assert volumes[1] != volumes[0] == pytest.approx(volumes[1], rel=0.2)
