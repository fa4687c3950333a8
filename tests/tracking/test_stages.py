"""How the stages share the work: what each may know, and that the configuration decides everything."""

from dataclasses import replace

import numpy as np
import pytest

import stream_lv
from stream_lv.core.messages import Arrival
from stream_lv.core.surface import Surface, Ventricle
from stream_lv.errors import InputError
from stream_lv.models.onnx_models import OnnxDetector, resolve_model_path
from stream_lv.tracking.locate_stage import LocateSettings, LocateStage
from stream_lv.tracking.mesh_stage import MeshStage


def scale_width(ventricle, factor):
    walls = (ventricle.endo, ventricle.epi)
    return Ventricle(*(Surface(w.base, w.axes * [[factor], [factor], [1]], w.radii) for w in walls))


def test_the_segmenter_sees_the_pose_and_nothing_else_of_the_previous_surface(simulated_beat):
    loop, frames = simulated_beat
    crossings = []
    for factor in (1.0, 0.5):
        with stream_lv.Tracker() as tracker:
            tracker.update(frames[0], scale_width(loop.ventricle(0), factor))
            crossings.append(tracker.evidence.classes.boundaries.crossings)
    np.testing.assert_allclose(*crossings, atol=1e-4)


@pytest.mark.parametrize("lag", [1, 2, 4])
def test_a_users_start_survives_any_feedback_lag(simulated_beat, lag):
    loop, frames = simulated_beat
    with stream_lv.Tracker(overrides={"locate.inputs.feedback.lag": lag}) as tracker:
        tracker.update(frames[0], loop.ventricle(0))
        for frame in frames[1:7]:
            assert tracker.update(frame).endo is not None
            assert tracker.evidence.trusted and not tracker.evidence.fresh


def test_refinement_runs_the_configured_stages(simulated_beat, track_frames, monkeypatch):
    process = MeshStage.process

    def narrow_result(stage, evidence):
        result, feedback = process(stage, evidence)
        narrow = scale_width(result.ventricle, 0.8)
        return replace(result, endo=narrow.endo, epi=narrow.epi), feedback

    frames = simulated_beat[1][:2]
    plain = track_frames(frames)
    monkeypatch.setattr(MeshStage, "process", narrow_result)
    assert track_frames(frames)[0].endo_ml == pytest.approx(0.64 * plain[0].endo_ml, rel=0.03)


@pytest.mark.parametrize("node", ["hurst", "classify", "ellipses"])
def test_each_stage_contributes_and_can_be_disabled(simulated_beat, track_frames, node):
    frames = simulated_beat[1][:4]
    plain, reduced = (
        track_frames(frames, each, causal=True)[-1] for each in (None, {f"{node}.enabled": False})
    )
    assert reduced.endo_ml == pytest.approx(plain.endo_ml, rel=0.35)
    assert np.abs(reduced.endo.vertices - plain.endo.vertices).max() > 0.1


def test_any_object_with_the_protocols_method_can_be_the_detector(simulated_beat):
    class RejectingDetector:
        def detect(self, gray):
            return OnnxDetector().detect(gray)._replace(presence=np.zeros(1))

    arrival = Arrival(0, simulated_beat[1][0])
    assert LocateStage(LocateSettings()).process(arrival, None).guide is not None
    assert LocateStage(LocateSettings(), RejectingDetector()).process(arrival, None).guide is None


@pytest.mark.parametrize("setting", ["classify.model", "locate.detector", "locate.segmenter"])
def test_a_missing_damaged_or_mismatched_model_is_named(tmp_path, setting):
    (tmp_path / "text.onnx").write_text("not a model")
    for path in (tmp_path / "absent.onnx", tmp_path / "text.onnx", resolve_model_path("default", "atrium")):
        with pytest.raises(InputError, match=path.name):
            stream_lv.Tracker(overrides={setting: str(path)})


def test_the_shipped_weights_stay_under_ten_megabytes():
    directory = resolve_model_path("default", "segmenter").parent
    assert sum(path.stat().st_size for path in directory.iterdir() if path.is_file()) < 10_000_000
